"""A language model's folder, as Optimum and transformers.js lay it out."""

from __future__ import annotations

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from parity.model import hub
from parity.records.errors import UsageError

_EXPECTED = "Expected a folder with onnx/model*.onnx, tokenizer.json and config.json, or a .gguf file."
# An export without the cache's inputs comes last, and a `with_past` one cannot take the prompt.
_MODEL_NAMES = ("model", "decoder_model_merged", "decoder_model")
_DESCRIPTIONS = ("tokenizer*.json", "*config.json", "special_tokens_map.json", "chat_template.*")


@dataclass(frozen=True)
class ModelFolder:
    root: Path
    model: Path
    config: dict[str, Any]

    def optional(self, name: str) -> dict[str, Any]:
        return _read_json(self.root / name) if (self.root / name).is_file() else {}

    def size(self, *names: str) -> int | None:
        """The first that config.json has, as each architecture has its own word for a size."""
        text_config = self.config.get("text_config")
        tables = (text_config if isinstance(text_config, dict) else {}, self.config)
        values = (table.get(name) for table in tables for name in names)
        return next((value for value in values if type(value) is int and value > 0), None)

    def special_tokens(self, name: str) -> list[int]:
        value = self.optional("generation_config.json").get(name)
        value = self.config.get(name) if value is None else value
        return [each for each in (value if isinstance(value, list) else [value]) if type(each) is int]


def fetch(name: str) -> Path:
    """hf:OWNER/NAME, or one model file of it, with the files that describe it."""
    from huggingface_hub import snapshot_download

    parts = name.removeprefix(hub.PREFIX).strip("/").split("/")
    model = hub.download(hub.PREFIX + "/".join([*parts, *(["onnx/model.onnx"] if len(parts) == 2 else [])]))
    try:
        snapshot_download("/".join(parts[:2]), allow_patterns=list(_DESCRIPTIONS))
    except Exception as error:  # The client raises its HTTP library's errors as well as its own.
        raise UsageError(f"Cannot fetch the tokenizer of {name}: {' '.join(str(error).split())[:300]}") from error
    return model


def read_folder(given: Path) -> ModelFolder:
    if not given.exists():
        raise UsageError(f"{given}: no such file or folder. {_EXPECTED}")
    if given.is_file() and given.suffix.lower() != ".onnx":
        raise UsageError(f"{given} is no model to generate with. {_EXPECTED}")
    start = given if given.is_dir() else given.parent
    above = start.absolute().name == "onnx" and not (start / "config.json").is_file()
    root = start.absolute().parent if above else start
    models = [given] if given.is_file() else _models_in(root)
    lacking = ["onnx/model*.onnx"] * (not models)
    lacking += [name for name in ("tokenizer.json", "config.json") if not (root / name).is_file()]
    if lacking:
        raise UsageError(f"{root} has no {' and no '.join(lacking)}. {_EXPECTED}")
    config = _read_json(root / "config.json")
    if config.get("is_encoder_decoder"):
        raise UsageError(f"{root} holds an encoder and a decoder. Write its loop as a function for `parity pipeline`.")
    if len(models) > 1:
        raise UsageError(f"{root} has several models and no model.onnx. Name one: {', '.join(map(str, models))}.")
    return ModelFolder(root, models[0], config)


def _models_in(root: Path) -> list[Path]:
    """The float32 file, which transformers.js takes for WebGPU; else all of the other precisions."""
    for pattern in (*(f"{name}.onnx" for name in _MODEL_NAMES), *(f"{name}*.onnx" for name in _MODEL_NAMES)):
        for folder in (root / "onnx", root):
            if found := sorted(folder.glob(pattern)):
                return found
    return []


def read_text(path: Path) -> str:
    try:
        text = path.read_text("utf-8-sig")
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from error
    except UnicodeError as error:
        raise UsageError(f"{path} is not UTF-8 text.") from error
    if text.startswith("version https://git-lfs"):
        raise UsageError(f"{path} is a Git LFS pointer. Fetch the file with `git lfs pull`.")
    return text


def _read_json(path: Path) -> dict[str, Any]:
    text = read_text(path)
    try:
        data = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path} is not JSON: {error}.") from error
    if not isinstance(data, dict):
        raise UsageError(f"{path} must hold a JSON object.")
    return data
