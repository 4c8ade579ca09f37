"""What a function returned, as flat arrays and texts. It needs numpy alone, as it also runs under Pyodide."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

ROOT = "result"
FlatValues = dict[str, NDArray[Any] | str]
_DEEPEST = 64


def flatten(value: Any) -> FlatValues:
    """By paths such as `result.boxes[0]`. Raises TypeError for what cannot be compared."""
    flat_values: FlatValues = {}
    for path, leaf in _walk(ROOT, value, 0):
        while path in flat_values:  # The keys 1 and "1" read alike.
            path += "'"
        flat_values[path] = leaf
    return flat_values


def _walk(path: str, value: Any, depth: int) -> Iterator[tuple[str, NDArray[Any] | str]]:
    if depth > _DEEPEST:
        raise TypeError(f"{path[:40]}... contains itself")
    if isinstance(value, str):
        yield path, str(value)
    elif value is None or isinstance(value, bytes):
        yield path, repr(value)
    elif isinstance(value, Mapping):
        yield from () if value else [(path, "{}")]
        for key, item in value.items():
            yield from _walk(f"{path}.{key}", item, depth + 1)
    elif isinstance(value, list | tuple) and not _all_of_a_kind(value):
        for index, item in enumerate(value):
            yield from _walk(f"{path}[{index}]", item, depth + 1)
    elif isinstance(value, list | tuple | np.ndarray | np.generic | int | float | complex):
        yield path, _comparable(np.array(value))
    else:
        raise TypeError(f"{path} is of type {type(value).__name__}")


def _all_of_a_kind(items: list[Any] | tuple[Any, ...]) -> bool:
    """Such a list is one array. An integer among floats stays apart, as it must be exact."""
    kinds = ((int, np.integer, np.bool_), (float, np.floating))
    return any(all(isinstance(item, kind) for item in items) for kind in kinds)


def _comparable(array: NDArray[Any]) -> NDArray[Any] | str:
    if array.dtype.kind in "OUSMm" or array.dtype.names:
        return repr(array.tolist())
    if array.dtype.kind == "c":
        return np.stack([array.real, array.imag], axis=-1)
    if array.dtype.kind in "iu":  # Only values count: numpy's default width is the platform's.
        return array.astype(np.int64 if array.max(initial=0).item() < 2**63 else np.uint64)
    return array.astype(array.dtype.newbyteorder("=")) if array.dtype.kind == "f" else array
