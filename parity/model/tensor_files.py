"""Tensors from the files that users have. A tensor that its file does not name comes under ""."""

from __future__ import annotations

import base64
import io
import json
import math
import zipfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import IO, Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import numpy_helper

from parity.model import dtypes
from parity.model.skeleton import read_tensor_header
from parity.records import file_list
from parity.records.errors import UsageError
from parity.records.jobs import Array
from parity.records.limits import MAX_JSON_TENSOR_FILE_BYTES, require_tensor_fits, size_text

Named = dict[str, Array]
# Takes a tensor's name, shape and item size, and raises if it is too large.
SizeCheck = Callable[[str, Sequence[int], int], None]
_LONGEST_HEADER = 10**8  # Of a .safetensors file, by that format's own rule.
_SAFETENSORS_TYPES = {
    "BOOL": "bool",
    "BF16": "bfloat16",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E5M2": "float8_e5m2",
    **{f"F{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **{f"I{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"U{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
}


def read_tensor_file(path: Path, fed_as: Callable[[str], str | None] = lambda name: None) -> list[Named]:
    """The data sets in a file: one, but for JSON, which can hold several.

    A tensor that is too large, as it is or in the type that it will be `fed_as`, is refused before it is read.
    """

    def check_size(name: str, shape: Sequence[int], item_size: int) -> None:
        label = f"'{name}' in {path}" if name else str(path)
        require_tensor_fits(label, shape, item_size)
        dtype = fed_as(name)
        if dtype not in (None, "string"):
            require_tensor_fits(f"{label}, converted to {dtype},", shape, dtypes.dtype_of(dtype).itemsize)

    file_list.reads(path, "a file of tensors")
    reader = _READERS.get(path.suffix.lower())
    try:
        with path.open("rb") as file:
            head = file.read(32)
        if reader is None:
            raise ValueError(f"its extension is none of {', '.join(_READERS)}")
        if not head:
            raise ValueError("it is empty")
        if head.startswith(b"version https://git-lfs"):
            raise ValueError("it is a Git LFS pointer; run `git lfs pull`")
        return reader(path, check_size)
    except UsageError:
        raise
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror or error}.") from error
    except Exception as error:  # Each format's parser has errors of its own for a damaged file.
        raise UsageError(f"Cannot read {path}: {str(error).rstrip('.') or type(error).__name__}.") from error


def _array_from(file: IO[bytes], name: str, check_size: SizeCheck) -> Array:
    version = np.lib.format.read_magic(file)
    read_header = np.lib.format.read_array_header_1_0 if version == (1, 0) else np.lib.format.read_array_header_2_0
    shape, _, dtype = read_header(file)
    if dtype.hasobject:
        raise ValueError("it holds pickled objects, which are never loaded; save plain numeric arrays")
    check_size(name, shape, dtype.itemsize)
    file.seek(0)
    return np.lib.format.read_array(file, allow_pickle=False)


def _npy(path: Path, check_size: SizeCheck) -> list[Named]:
    with path.open("rb") as file:
        return [{"": _array_from(file, "", check_size)}]


def _npz(path: Path, check_size: SizeCheck) -> list[Named]:
    arrays = {}
    with zipfile.ZipFile(path) as archive:
        for member in archive.namelist():
            name = member.removesuffix(".npy")
            with archive.open(member) as file:
                arrays[name] = _array_from(file, name, check_size)
    return [arrays]


def _pb(path: Path, check_size: SizeCheck) -> list[Named]:
    require_tensor_fits(str(path), [path.stat().st_size], 1)
    try:
        header = read_tensor_header(path)
        dtype = dtypes.name_of(header.data_type)
        if dtype is None or header.data_location == onnx.TensorProto.EXTERNAL:
            raise ValueError("it is no ONNX tensor with its data inside")
        check_size(header.name, header.dims, 1 if dtype == "string" else dtypes.dtype_of(dtype).itemsize)
        return [{header.name: numpy_helper.to_array(onnx.TensorProto.FromString(path.read_bytes()))}]
    except DecodeError:
        raise ValueError("it is no ONNX tensor, or is truncated") from None


def _safetensors(path: Path, check_size: SizeCheck) -> list[Named]:
    from safetensors import deserialize

    with path.open("rb") as file:
        length = int.from_bytes(file.read(8), "little")
        if length > min(_LONGEST_HEADER, path.stat().st_size):
            raise ValueError("it has no safetensors header, or is truncated")
        header = {name: entry for name, entry in json.loads(file.read(length)).items() if name != "__metadata__"}
    for name, entry in header.items():
        check_size(name, entry["shape"], dtypes.dtype_of(_SAFETENSORS_TYPES[entry["dtype"]]).itemsize)
    if 8 + length + max((entry["data_offsets"][1] for entry in header.values()), default=0) != path.stat().st_size:
        raise ValueError("it is not as long as its header says")
    entries: Any = deserialize(path.read_bytes())
    return [{name: dtypes.from_raw(_SAFETENSORS_TYPES[e["dtype"]], e["shape"], e["data"]) for name, e in entries}]


def _json(path: Path, check_size: SizeCheck) -> list[Named]:
    if path.stat().st_size > MAX_JSON_TENSOR_FILE_BYTES:
        raise ValueError(f"it is past the limit of {size_text(MAX_JSON_TENSOR_FILE_BYTES)} for JSON; save it as .npz")
    try:
        data = json.loads(path.read_bytes(), object_pairs_hook=_without_repeats)
    except json.JSONDecodeError as error:
        raise ValueError(f"it is not valid JSON ({error})") from None
    holds_several = isinstance(data, list) and data and all(isinstance(each, dict) for each in data)
    data_sets = data if holds_several else [data]
    return [_json_data_set(each, check_size) for each in data_sets]


def _json_data_set(data: Any, check_size: SizeCheck) -> Named:
    if isinstance(data, dict) and not _is_tensor(data):
        return {name: _json_tensor(name, value, check_size) for name, value in data.items()}
    return {"": _json_tensor("the tensor", data, check_size)}


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    merged = dict(pairs)
    if len(merged) < len(pairs):
        raise ValueError("a key stands twice in one object")
    return merged


def _is_tensor(value: dict[str, Any]) -> bool:
    return "polygraphy_class" in value or "ort_tensor" in value or ("dims" in value and "type" in value)


def _json_tensor(name: str, value: Any, check_size: SizeCheck) -> Array:
    if not isinstance(value, dict):
        return _numbers(name, value)
    if "polygraphy_class" in value:
        return _array_from(io.BytesIO(base64.b64decode(value["array"])), name, check_size)
    if "ort_tensor" in value:  # transformers.js wraps onnxruntime-web's tensor.
        return _json_tensor(name, value["ort_tensor"], check_size)
    if not _is_tensor(value):
        return _numbers(name, _typed_array_values(name, value))
    return _web_tensor(name, value)


def _web_tensor(name: str, value: dict[str, Any]) -> Array:
    """A tensor of onnxruntime-web, as {type, dims, data}."""
    data = value.get("data", value.get("cpuData"))
    if data is None:
        raise ValueError(f"'{name}' has no data")
    dtype = dtypes.dtype_of(value["type"])
    dims = [int(size) for size in value["dims"]]
    if dims != value["dims"]:
        raise ValueError(f"the dims of '{name}' are not whole numbers")
    items = _typed_array_values(name, data) if isinstance(data, dict) else data
    if dtype.kind in "iu":  # JSON.stringify refuses a BigInt, so people write it as text.
        items = [int(item.removesuffix("n")) if isinstance(item, str) else item for item in items]
    flat = _numbers(name, items)
    if flat.size != math.prod(dims):
        raise ValueError(f"'{name}' has {flat.size} values, but its dims {dims} need {math.prod(dims)}")
    return _with_type(name, flat, dtype).reshape(dims)


def _with_type(name: str, flat: Array, dtype: np.dtype[Any]) -> Array:
    if dtype == np.float16 and flat.dtype.kind == "i" and flat.max(initial=0) > 2048 and flat.min() >= 0:
        raise ValueError(f"'{name}' may hold float16 values or their Uint16Array bits; write it as float32")
    with np.errstate(all="ignore"):
        typed = flat.astype(dtype)
    if dtype.kind in "iub" and not np.array_equal(typed, flat):
        raise ValueError(f"'{name}' has values that {dtype.name} cannot hold")
    return typed


def _typed_array_values(name: str, indexed: dict[str, Any]) -> list[Any]:
    """The values of a typed array as JSON.stringify writes it."""
    try:
        return [indexed[str(index)] for index in range(len(indexed))]
    except KeyError:
        raise ValueError(f"'{name}' is neither nested lists nor {{type, dims, data}}") from None


def _numbers(name: str, nested: Any) -> Array:
    try:
        array = np.array(nested)
    except ValueError:
        raise ValueError(f"the lists of '{name}' differ in length") from None
    if array.dtype.kind not in "iufb":
        raise ValueError(f"'{name}' holds something that is no number, such as null or text")
    return array


_READERS: dict[str, Callable[[Path, SizeCheck], list[Named]]] = {
    ".npy": _npy,
    ".npz": _npz,
    ".pb": _pb,
    ".safetensors": _safetensors,
    ".json": _json,
}
