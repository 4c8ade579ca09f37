"""What an export's file name says: which part of a model it is, and in what precision."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import PurePath

_FULL = r"fp?32|float32"
_REDUCED = "|".join(
    [
        r"b?fp?16|b?float16|half",
        r"q?u?int\d\w*?|q\d\w*?|quant(?:i[sz]ed)?|qdq",
        r"(?:mx|nv)?fp[468]|float[48]\w*?|nf4|bnb[48]|w(?:[1-8]|16)(?:a\d+)?|[1-8]-?bits?|awq|gptq",
        r"O[1-4]|(?<=[_.-])opt|optimi[sz]ed",
    ]
)
# More after `model`. transformers.js puts only `merged` and `with_past` there.
_SUFFIX_AFTER_MODEL = re.compile(r"(?:^|_)model[_.-](?!merged$|with_past$)")
_ROLES = r"encoder|decoder|embed|with_past|merged|text|vision|audio"
_PRECISION = re.compile(rf"(?:^|[_.-])(?:(?P<full>{_FULL})|{_REDUCED})(?=$|[_.-])", re.IGNORECASE)
_TRANSFORMERS_JS = {
    "": "fp32",
    "_quantized": "q8",
    **{f"_{dtype}": dtype for dtype in "fp16 int8 uint8 q4 q4f16 q2 q2f16 q1 q1f16 bnb4".split()},
}


def is_model(path: str | PurePath) -> bool:
    return PurePath(path).suffix.lower() in (".onnx", ".ort")


def part_of(path: str) -> str:
    """The part of a model that the file is an export of.

    That is `decoder_model` for `onnx/decoder_model_q4.onnx`, and `unet/model` for `unet/fp16/model.onnx`.
    """
    pieces = (_before_precision(piece) for piece in _pieces(path) if piece.lower() != "onnx")
    return "/".join(filter(None, pieces)) or "model"


def is_original(path: str) -> bool:
    """Whether nothing in the name speaks of a lower precision or of an optimiser."""
    return all(found["full"] for piece in _pieces(path) for found in _PRECISION.finditer(piece))


def roles_in(path: str) -> set[str]:
    """The words that tell the graphs of one model apart."""
    return set(re.findall(_ROLES, path.lower()))


def has_unknown_suffix(path: str, others: Sequence[str]) -> bool:
    """Whether the name is a model's with more after it, as `model_x.onnx` is, or `net_x.onnx` beside `net.onnx`."""
    own = part_of(path)
    shorter = (part for part in map(part_of, others) if re.match(rf"{re.escape(part)}[_.-]", own))
    return bool(_SUFFIX_AFTER_MODEL.search(own.rpartition("/")[2])) or any(
        roles_in(part) == roles_in(own) for part in shorter
    )


def originals(paths: Sequence[str]) -> list[str]:
    return [path for path in paths if is_original(path)]


def dtype_of(path: str) -> str | None:
    """The `dtype` that selects this file in transformers.js, or None if it is not named as that library asks."""
    file = PurePath(path)
    part = _before_precision(file.stem)
    if not part or file.suffix != ".onnx" or _SUFFIX_AFTER_MODEL.search(part):
        return None
    if any(map(_PRECISION.search, file.parent.parts)):
        return None
    return _TRANSFORMERS_JS.get(file.stem.removeprefix(part))


def shards_of(name: str) -> list[str]:
    """Every file of a .gguf model that is split, from the name of any one; else that name alone."""
    found = re.fullmatch(r"(.*)-\d{5}-of-(?!0{5})(\d{5})(\.gguf)", name, re.IGNORECASE)
    if not found:
        return [name]
    stem, count, suffix = found.groups()
    return [f"{stem}-{number:05}-of-{count}{suffix}" for number in range(1, int(count) + 1)]


def _pieces(path: str) -> tuple[str, ...]:
    return PurePath(path).with_suffix("").parts


def _before_precision(piece: str) -> str:
    found = _PRECISION.search(piece)
    return piece[: found.start()] if found else piece
