"""From a path to a Model, with a message that names the cause where that fails."""

from __future__ import annotations

import hashlib
from dataclasses import replace
from pathlib import Path, PureWindowsPath

import onnx
from google.protobuf.message import DecodeError

from parity.model import walk
from parity.model.decoder import for_genai
from parity.model.genai_config import config_beside
from parity.model.genai_fit import require_config_to_fit
from parity.model.model import Model, external_place, file_stamp, name_nodes
from parity.model.skeleton import OWN_FILE, read_skeleton
from parity.records import file_list
from parity.records.errors import UsageError
from parity.records.genai import CONFIG
from parity.records.jobs import ModelFiles
from parity.records.limits import MAX_MODEL_FILE_BYTES, size_text

_LFS_POINTER = b"version https://git-lfs"
_OTHER_FORMATS = {
    _LFS_POINTER: "is a Git LFS pointer, not the model. Fetch it with `git lfs pull`",
    b"GGUF": "is a GGUF model. Check it with `parity generate MODEL.gguf --prompt TEXT`",
    b"PK\x03\x04": "is a zip archive, such as a PyTorch checkpoint, not an ONNX model. Export it to ONNX",
    b"\x1f\x8b": "is compressed with gzip, not an ONNX model. Unpack it",
    b"<": "is an HTML or XML page, not an ONNX model. Download the raw file",
}


def read_model(source: Path | bytes) -> Model:
    if isinstance(source, bytes):
        return _from_bytes(source)
    try:
        model = _from_file(source)
    except FileNotFoundError as error:
        raise UsageError(f"{source}: no such file or folder.") from error
    except OSError as error:
        raise UsageError(f"Cannot read {source}: {error.strerror}.") from error
    model.path = source.absolute()
    return model


def model_in(files: ModelFiles) -> Model:
    """The graph that a worker would be given."""
    if isinstance(files.source, Path):
        return Model(read_skeleton(files.source), {**files.weights, OWN_FILE: files.source})
    return Model(onnx.ModelProto.FromString(files.source), files.weights)


def weight_locations(path: Path) -> list[str]:
    """The files that a model names for its external weights, whether or not they are there."""
    return list(_extents(_parse(path, path), path))


def is_built_for_genai(path: Path) -> bool:
    """Whether onnxruntime-genai's builder wrote the model, or a tool that keeps its attention."""
    proto = _parse(path, path)
    return "genai" in proto.producer_name or any(node.op_type == "GroupQueryAttention" for node in proto.graph.node)


def list_model_files(path: Path) -> None:
    """Lists a model and its weights ahead of reading them, so that a clash is found before any work."""
    if not file_list.current().overwrites_anything:
        return
    file_list.reads(path, "the model")
    file_list.reads(path.with_name(CONFIG), "a file that describes the model")
    try:
        locations = weight_locations(path)
    except (UsageError, OSError):  # Reading it says what is wrong.
        return
    for location in locations:
        file_list.reads(path.parent / location, "the model's external weights")


def stamps(path: Path, model: Model) -> list[str]:
    """Texts that change when any of the model's files does."""
    files = (path.absolute(), path.absolute().with_name(CONFIG), *model.weight_files.values())
    return [file_stamp(each) for each in files if each.is_file()]


def _from_bytes(data: bytes) -> Model:
    proto = _parse(data, "The model")
    if _extents(proto, "The model"):
        raise UsageError("A model with external weights must be given as a path.")
    unnamed = name_nodes(proto)
    return Model(proto, {}, unnamed=unnamed)


def _from_file(given: Path) -> Model:
    file_list.reads(given, "the model")
    config = config_beside(given)
    path = given.absolute()
    size = given.stat().st_size
    with path.open("rb") as file:
        head = file.read(64)
    if not head:
        raise UsageError(f"{given} is empty.")
    for start, what in _OTHER_FORMATS.items():
        if head.startswith(start):
            raise UsageError(f"{given} {what}.")
    if size > MAX_MODEL_FILE_BYTES:
        limit = size_text(MAX_MODEL_FILE_BYTES)
        raise UsageError(f"{given} is past the limit of {limit} for a model file. Use external weights.")
    if head[4:8] == b"ORTM":
        return _ort_format_model(path)
    proto = _parse(path, given)
    weights = {location: _weight_file(given, location, extent) for location, extent in _extents(proto, given).items()}
    unnamed = name_nodes(proto)
    loads_as_it_is = _is_utf8(path) and not unnamed and all(_in_models_folder(path, each) for each in weights.values())
    files = _as_files(path, weights) if loads_as_it_is else None
    model = Model(proto, {**weights, OWN_FILE: path}, files, unnamed, config)
    if config:
        require_config_to_fit(model, config, given.name)
        model.files = replace(model.files, key=model.files.key + file_stamp(config.path), decoder=for_genai(model))
    return model


def _ort_format_model(path: Path) -> Model:
    files = _as_files(path, {})
    if not _is_utf8(path):
        files = replace(files, source=path.read_bytes())
    return Model(onnx.ModelProto(), {}, files)


def _is_utf8(path: Path) -> bool:
    """True if the path is valid UTF-8. The native runtime opens no other, and must be sent the bytes."""
    return not any("\ud800" <= character <= "\udfff" for character in str(path))


def _in_models_folder(model: Path, weights: Path) -> bool:
    """True unless a link leads the weights out of the model's folder, as in a Hugging Face cache.

    onnxruntime up to 1.31 refuses such weights.
    """
    return any(weights.resolve().is_relative_to(folder) for folder in (model.parent.resolve(), model.resolve().parent))


def _as_files(path: Path, weights: dict[str, Path]) -> ModelFiles:
    paths = [path, *weights.values()]
    key = hashlib.sha256(repr([file_stamp(each) for each in paths]).encode()).hexdigest()
    return ModelFiles(key, path, weights, sum(each.stat().st_size for each in paths))


def _parse(source: Path | bytes, label: Path | str) -> onnx.ModelProto:
    try:
        proto = read_skeleton(source) if isinstance(source, Path) else onnx.ModelProto.FromString(source)
    except DecodeError as error:
        raise UsageError(f"{label} is not an ONNX model, or is truncated: it does not parse.") from error
    if not (proto.ir_version and proto.graph.output and (proto.opset_import or proto.ir_version < 3)):
        raise UsageError(f"{label} is not an ONNX model, or is truncated: it lacks a graph or an opset.")
    return proto


def _extents(proto: onnx.ModelProto, label: Path | str) -> dict[str, int]:
    """How many bytes each external file must hold."""
    extents: dict[str, int] = {}
    for tensor in walk.all_tensors(proto):
        try:
            place = external_place(tensor)
        except (KeyError, ValueError) as error:
            raise UsageError(f"{label} has a damaged entry for the weight '{tensor.name}'.") from error
        if place is None or place[0] == OWN_FILE:
            continue
        location, offset, length = place
        # Judged as text, and by Windows' wider rules: a Hugging Face cache holds its files behind links.
        parts = PureWindowsPath(location)
        if not location or parts.anchor or ".." in parts.parts or "\0" in location:
            raise UsageError(f"{label} names external weights outside its own folder: '{location}'.")
        extents[location] = max(extents.get(location, 0), offset + length)
    return extents


def _weight_file(model: Path, location: str, extent: int) -> Path:
    path = model.absolute().parent / location
    if not path.is_file():
        raise UsageError(f"{model} needs its external weights '{location}', which are missing beside it.")
    file_list.reads(path, "the model's external weights")
    with path.open("rb") as file:
        if file.read(len(_LFS_POINTER)) == _LFS_POINTER:
            raise UsageError(f"{path} is a Git LFS pointer, not the weights. Fetch it with `git lfs pull`.")
    if path.stat().st_size < extent:
        raise UsageError(f"{path} is truncated: the model needs {extent:,} bytes of external weights from it.")
    return path
