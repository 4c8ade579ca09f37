"""A language model's folder, as onnxruntime-genai, Optimum and transformers.js lay it out."""

from __future__ import annotations

from dataclasses import dataclass, replace
from pathlib import Path

from parity.model import genai_config, hub
from parity.model.descriptions import Descriptions
from parity.records.errors import UsageError
from parity.records.genai import CONFIG
from parity.records.lists import first_few

_EXPECTED = (
    f"Expected a folder with onnx/model*.onnx, tokenizer.json and config.json, one with {CONFIG}, or a .gguf file."
)
# In order of preference. `decoder_model` has no cache, and `decoder_with_past_model` cannot take the prompt.
_MODEL_NAMES = ("model", "decoder_model_merged", "decoder_model")


@dataclass(frozen=True)
class ModelFolder(Descriptions):
    model: Path


def find_folder(given: str | Path) -> ModelFolder:
    """From a path, or from a name on Hugging Face."""
    name = hub.parse(given)
    return read_folder(_fetch(name) if name else Path(given))


def _fetch(name: hub.HubName) -> Path:
    """Download the named file, or the repository's model.onnx, with the files that describe it."""
    if not name.names_a_model:
        name = _genai_decoder(name) or replace(name, path=f"{name.path or 'onnx'}/model.onnx")
    hub.descriptions(name)
    return hub.download(name)


def _genai_decoder(name: hub.HubName) -> hub.HubName | None:
    folders = hub.for_webgpu(hub.genai_folders(name, hub.sizes(name)))
    if len(folders) > 1:
        raise UsageError(f"{name} holds several models. Name one: {first_few(list(map(str, folders)), 5)}.")
    if not folders:
        return None
    parts = hub.genai_parts(folders[0])
    _require_one_part(folders[0], list(parts))
    return parts[genai_config.DECODER]


def _require_one_part(folder: object, parts: list[str]) -> None:
    if parts != [genai_config.DECODER]:
        raise UsageError(
            f"{folder} is a model of the parts {', '.join(parts)}, and generating takes a lone decoder. "
            f"Check it part by part: parity check {folder}"
        )


def read_folder(given: Path) -> ModelFolder:
    """Find the model and its descriptions, from the model's folder, its onnx/ folder or the .onnx file."""
    if not given.exists():
        raise UsageError(f"{given}: no such file or folder. {_EXPECTED}")
    if given.is_file() and given.suffix.lower() != ".onnx":
        raise UsageError(f"{given} is no model to generate with. {_EXPECTED}")
    root = _root_of(given)
    if genai_config.has_config(root):
        config = genai_config.read_config(root)
        _require_one_part(root, list(config.parts))
        models = [given] if given.is_file() else list(genai_config.files_of(config).values())
    else:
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
    if folder.absolute().name == "onnx" and not _has_a_config(folder):
        return folder.absolute().parent
    return folder


def _has_a_config(folder: Path) -> bool:
    return (folder / "config.json").is_file() or genai_config.has_config(folder)


def _require_files(root: Path, models: list[Path]) -> None:
    missing = []
    if not models:
        missing.append("onnx/model*.onnx")
    if not (root / "tokenizer.json").is_file():
        missing.append("tokenizer.json")
    if not _has_a_config(root):
        missing.append(f"config.json or {CONFIG}")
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
