"""What a function returned, as flat arrays and texts. It needs numpy alone, as it also runs under Pyodide."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

ROOT = "result"
FlatValues = dict[str, NDArray[Any] | str]
_MAX_DEPTH = 64


def flatten(value: Any) -> FlatValues:
    """Return the leaves of nested lists and dicts, by paths such as `result.boxes[0]`.

    Raises TypeError for a leaf that cannot be compared.
    """
    flat_values: FlatValues = {}
    for path, leaf in _walk(ROOT, value, 0):
        while path in flat_values:  # The keys 1 and "1" read alike.
            path += "'"
        flat_values[path] = leaf
    return flat_values


def _walk(path: str, value: Any, depth: int) -> Iterator[tuple[str, NDArray[Any] | str]]:
    if depth > _MAX_DEPTH:
        raise TypeError(f"{path[:40]}... contains itself")
    if isinstance(value, str):
        yield path, str(value)
    elif value is None or isinstance(value, bytes):
        yield path, repr(value)
    elif isinstance(value, Mapping):
        if not value:
            yield path, "{}"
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
    """Return True if a list can become one array. An integer among floats must stay apart, to be compared exactly."""
    all_integers = all(isinstance(item, int | np.integer | np.bool_) for item in items)
    all_floats = all(isinstance(item, float | np.floating) for item in items)
    return all_integers or all_floats


def _comparable(array: NDArray[Any]) -> NDArray[Any] | str:
    """Return the array in a form that `compare` takes, and that is the same on every platform."""
    if array.dtype.kind in "OUSMm" or array.dtype.names:  # Objects, strings, times and records.
        return repr(array.tolist())
    if array.dtype.kind == "c":
        return np.stack([array.real, array.imag], axis=-1)
    if array.dtype.kind in "iu":  # Only values count: numpy's default width is the platform's.
        fits_int64 = array.max(initial=0).item() < 2**63
        return array.astype(np.int64 if fits_int64 else np.uint64)
    if array.dtype.kind == "f":
        return array.astype(array.dtype.newbyteorder("="))
    return array
