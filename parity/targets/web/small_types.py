"""Stands for ml_dtypes under Pyodide, for which that package has no wheel. onnx does not import without it.

Each type has its name and its size, so that a weight or an input of it can be described and handed to a worker. It has
no arithmetic: any cast raises.
"""

from typing import Any

import numpy as np
from numpy._core import _dtype

finfo = np.finfo
iinfo = np.iinfo

_ONE_BYTE = """
    float8_e4m3fn float8_e4m3fnuz float8_e5m2 float8_e5m2fnuz float8_e8m0fnu float6_e2m3fn float6_e3m2fn
    float4_e2m1fn int4 uint4 int2 uint2
""".split()
_BYTES = {"bfloat16": 2, **dict.fromkeys(_ONE_BYTE, 1)}
_TYPES = {name: np.dtype([(name, f"V{size}")]) for name, size in _BYTES.items()}
_name_in_numpy = _dtype._name_get


def _name_of(dtype: np.dtype[Any]) -> str:
    """parity tells types by `dtype.name`, which for a record would be "void8"."""
    if dtype.names and dtype.names[0] in _TYPES:
        return dtype.names[0]
    return str(_name_in_numpy(dtype))


_dtype._name_get = _name_of
globals().update(_TYPES)
