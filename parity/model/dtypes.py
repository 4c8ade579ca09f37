"""Element types by their numpy names, and their raw bytes as ONNX lays them out."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from typing import Any

import ml_dtypes
import numpy as np

from parity.records.jobs import Array

_PACKED = ("int4", "uint4", "float4_e2m1fn", "int2", "uint2")  # ONNX stores several of these in a byte.


def dtype_of(name: str) -> np.dtype[Any]:
    return np.dtype(object if name == "string" else getattr(ml_dtypes, name, name))


@cache
def name_of(onnx_type: int) -> str | None:
    """The numpy name of an ONNX element type, or None if this version of onnx does not know it."""
    from onnx import helper

    try:
        name = helper.tensor_dtype_to_np_dtype(onnx_type).name
    except KeyError:
        return None
    return "string" if name == "object" else name


def onnx_type_of(name: str) -> int:
    from onnx import helper

    return int(helper.np_dtype_to_tensor_dtype(dtype_of(name)))


def to_raw(array: Array) -> memoryview:
    if array.dtype.name in _PACKED:
        from onnx import numpy_helper

        return memoryview(numpy_helper.from_array(array).raw_data)
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8).data


def from_raw(dtype: str, shape: Sequence[int], data: memoryview | bytes) -> Array:
    if dtype in _PACKED:
        from onnx import TensorProto, numpy_helper

        return numpy_helper.to_array(TensorProto(data_type=onnx_type_of(dtype), dims=shape, raw_data=bytes(data)))
    return np.frombuffer(data, dtype_of(dtype)).reshape(shape)
