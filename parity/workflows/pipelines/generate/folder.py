"""A language model's folder, as Optimum and transformers.js lay it out."""

from __future__ import annotations

from dataclasses import dataclass, replace
from pathlib import Path

from parity.model import hub
from parity.model.descriptions import Descriptions
from parity.records.errors import UsageError

_EXPECTED = "Expected a folder with onnx/model*.onnx, tokenizer.json and config.json, or a .gguf file."
# An export without the cache's inputs comes last, and a `with_past` one cannot take the prompt.
_MODEL_NAMES = ("model", "decoder_model_merged", "decoder_model")


@dataclass(frozen=True)
class ModelFolder(Descriptions):
    model: Path


def fetch(name: hub.HubName) -> Path:
    """A repository's model, or the file that was named, with the files that describe it."""
    name = name if name.names_a_model else replace(name, path=f"{name.path or 'onnx'}/model.onnx")
    model = hub.download(name)
    hub.descriptions(name)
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
    folder = ModelFolder(root, models[0])
    if folder.config.get("is_encoder_decoder"):
        raise UsageError(f"{root} holds an encoder and a decoder. Write its loop as a function for `parity pipeline`.")
    if len(models) > 1:
        raise UsageError(f"{root} has several models and no model.onnx. Name one: {', '.join(map(str, models))}.")
    return folder


def _models_in(root: Path) -> list[Path]:
    """The float32 file, which transformers.js takes for WebGPU; else all of the other precisions."""
    for pattern in (*(f"{name}.onnx" for name in _MODEL_NAMES), *(f"{name}*.onnx" for name in _MODEL_NAMES)):
        for folder in (root / "onnx", root):
            if found := sorted(folder.glob(pattern)):
                return found
    return []
