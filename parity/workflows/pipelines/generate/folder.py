"""A language model's folder, as Optimum and transformers.js lay it out."""

from __future__ import annotations

from dataclasses import dataclass, replace
from pathlib import Path

from parity.model import hub
from parity.model.descriptions import Descriptions
from parity.records.errors import UsageError

_EXPECTED = "Expected a folder with onnx/model*.onnx, tokenizer.json and config.json, or a .gguf file."
# In order of preference. `decoder_model` has no cache, and `decoder_with_past_model` cannot take the prompt.
_MODEL_NAMES = ("model", "decoder_model_merged", "decoder_model")


@dataclass(frozen=True)
class ModelFolder(Descriptions):
    model: Path


def fetch(name: hub.HubName) -> Path:
    """Download the named file, or the repository's model.onnx, with the files that describe it."""
    if not name.names_a_model:
        folder = name.path or "onnx"
        name = replace(name, path=f"{folder}/model.onnx")
    model = hub.download(name)
    hub.descriptions(name)
    return model


def read_folder(given: Path) -> ModelFolder:
    """Find the model and its descriptions, from the model's folder, its onnx/ folder or the .onnx file."""
    if not given.exists():
        raise UsageError(f"{given}: no such file or folder. {_EXPECTED}")
    if given.is_file() and given.suffix.lower() != ".onnx":
        raise UsageError(f"{given} is no model to generate with. {_EXPECTED}")
    root = _root_of(given)
    models = [given] if given.is_file() else _models_in(root)
    _require_files(root, models)
    folder = ModelFolder(root, models[0])
    if folder.config.get("is_encoder_decoder"):
        raise UsageError(f"{root} holds an encoder and a decoder. Write its loop as a function for `parity pipeline`.")
    if len(models) > 1:
        raise UsageError(f"{root} has several models and no model.onnx. Name one: {', '.join(map(str, models))}.")
    return folder


def _root_of(given: Path) -> Path:
    """Return the folder that should hold config.json. It is usually the one above onnx/."""
    folder = given if given.is_dir() else given.parent
    if folder.absolute().name == "onnx" and not (folder / "config.json").is_file():
        return folder.absolute().parent
    return folder


def _require_files(root: Path, models: list[Path]) -> None:
    missing = []
    if not models:
        missing.append("onnx/model*.onnx")
    for name in ("tokenizer.json", "config.json"):
        if not (root / name).is_file():
            missing.append(name)
    if missing:
        raise UsageError(f"{root} has no {' and no '.join(missing)}. {_EXPECTED}")


def _models_in(root: Path) -> list[Path]:
    """Return the float32 file, which transformers.js takes for WebGPU, or else the files of all other precisions."""
    float32 = [f"{name}.onnx" for name in _MODEL_NAMES]
    any_precision = [f"{name}*.onnx" for name in _MODEL_NAMES]
    for pattern in float32 + any_precision:
        for folder in (root / "onnx", root):
            found = sorted(folder.glob(pattern))
            if found:
                return found
    return []
