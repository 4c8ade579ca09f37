"""Raw tensors to the runtime's values and back, also in the types that numpy lacks."""

from __future__ import annotations

import ctypes
from typing import Any

import numpy as np
import onnxruntime as ort
from wire import Blob

# By the runtime's name: the protocol's name, and ONNX's number.
_TYPES = {
    "float": ("float32", 1),
    "uint8": ("uint8", 2),
    "int8": ("int8", 3),
    "uint16": ("uint16", 4),
    "int16": ("int16", 5),
    "int32": ("int32", 6),
    "int64": ("int64", 7),
    "bool": ("bool", 9),
    "float16": ("float16", 10),
    "double": ("float64", 11),
    "uint32": ("uint32", 12),
    "uint64": ("uint64", 13),
    "bfloat16": ("bfloat16", 16),
    "float8e4m3fn": ("float8_e4m3fn", 17),
    "float8e4m3fnuz": ("float8_e4m3fnuz", 18),
    "float8e5m2": ("float8_e5m2", 19),
    "float8e5m2fnuz": ("float8_e5m2fnuz", 20),
    "uint4": ("uint4", 21),
    "int4": ("int4", 22),
    "float4e2m1": ("float4_e2m1fn", 23),
    "float8e8m0": ("float8_e8m0fnu", 24),
    "uint2": ("uint2", 25),
    "int2": ("int2", 26),
}
_NUMBERS = dict(_TYPES.values())
_NAMES = {number: name for name, number in _NUMBERS.items()}
_LAST_NUMPY_TYPE = 13


def signature(arguments: Any) -> list[dict[str, Any]]:
    def dtype(declared: str) -> str | None:
        known = _TYPES.get(declared.removeprefix("tensor(").removesuffix(")"))
        return known[0] if known else None

    return [
        {"name": each.name, "dtype": dtype(each.type), "shape": ["" if n is None else n for n in each.shape]}
        for each in arguments
    ]


def type_number(dtype: str) -> int:
    return _NUMBERS[dtype]


def zeros(shape: list[int], number: int) -> Any:
    value = ort.OrtValue.ortvalue_from_shape_and_type(shape, number)
    if size := value.tensor_size_in_bytes():
        ctypes.memset(value.data_ptr(), 0, size)
    return value


def numpy_holds(arguments: Any) -> bool:
    return all(each["dtype"] and _NUMBERS[each["dtype"]] <= _LAST_NUMPY_TYPE for each in signature(arguments))


def to_value(blob: Blob) -> Any:
    if _NUMBERS[blob.dtype] <= _LAST_NUMPY_TYPE:
        return ort.OrtValue.ortvalue_from_numpy(np.frombuffer(blob.data, blob.dtype).reshape(blob.shape))
    value = ort.OrtValue.ortvalue_from_shape_and_type(blob.shape, _NUMBERS[blob.dtype])
    if blob.data.nbytes:
        ctypes.memmove(value.data_ptr(), bytes(blob.data), blob.data.nbytes)
    return value


def to_blob(name: str, value: Any) -> Blob:
    number = value.element_type()
    if number <= _LAST_NUMPY_TYPE:
        data = value.numpy().reshape(-1).view(np.uint8).data
    else:
        size = value.tensor_size_in_bytes()
        data = memoryview(ctypes.string_at(value.data_ptr(), size) if size else b"")
    return Blob(name, _NAMES[number], tuple(value.shape()), data)
