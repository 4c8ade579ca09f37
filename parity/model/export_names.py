"""What an export's file name says: which part of a model it is, and in what precision."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import PurePath

_FULL = r"fp?32|float32"
_REDUCED = r"b?fp?16|b?float16|half|q?u?int\d\w*?|q\d\w*?|bnb4|quant(?:i[sz]ed)?|qdq|O[1-4]|(?<=[_.-])opt|optimi[sz]ed"
_PRECISION = re.compile(rf"(?:^|[_.-])(?:(?P<full>{_FULL})|{_REDUCED})(?=$|[_.-])", re.IGNORECASE)
_TRANSFORMERS_JS = {
    "": "fp32",
    "_quantized": "q8",
    **{f"_{dtype}": dtype for dtype in "fp16 int8 uint8 q4 q4f16 q2 q2f16 q1 q1f16 bnb4".split()},
}


def is_model(path: str | PurePath) -> bool:
    return PurePath(path).suffix.lower() in (".onnx", ".ort")


def part_of(path: str) -> str:
    """`onnx/decoder_model_q4.onnx` is an export of `decoder_model`, and `unet/fp16/model.onnx` of `unet/model`."""
    pieces = (_before_precision(piece) for piece in _pieces(path) if piece.lower() != "onnx")
    return "/".join(filter(None, pieces)) or "model"


def is_original(path: str) -> bool:
    """Whether nothing in the name speaks of a lower precision or of an optimiser."""
    return all(found["full"] for piece in _pieces(path) for found in _PRECISION.finditer(piece))


def originals(paths: Sequence[str]) -> list[str]:
    return [path for path in paths if is_original(path)]


def dtype_of(path: str) -> str | None:
    """What selects this file in transformers.js, where it is named as that library asks."""
    file = PurePath(path)
    part = _before_precision(file.stem)
    follows = part and file.suffix == ".onnx" and not any(map(_PRECISION.search, file.parent.parts))
    return _TRANSFORMERS_JS.get(file.stem.removeprefix(part)) if follows else None


def shards_of(name: str) -> list[str]:
    """Every file of a .gguf model that is split, from the name of any one; else that name alone."""
    found = re.fullmatch(r"(.*)-\d{5}-of-(?!0{5})(\d{5})(\.gguf)", name, re.IGNORECASE)
    return [f"{found[1]}-{n + 1:05}-of-{found[2]}{found[3]}" for n in range(int(found[2]))] if found else [name]


def _pieces(path: str) -> tuple[str, ...]:
    return PurePath(path).with_suffix("").parts


def _before_precision(piece: str) -> str:
    return piece[: found.start()] if (found := _PRECISION.search(piece)) else piece
