"""Whether a replacement's results are the original's, to rounding.

The verdict's limits forgive what a GPU may do, such as an absolute error near zero. A rewrite gets no such room: a
Softplus of 0 in place of 1e-13 is within them, and makes the Log after it infinite.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping

import ml_dtypes
import numpy as np

from parity.graph import nudging
from parity.records.jobs import Array, Tensors
from parity.workflows.faults.fix.proof import undefined

_RELATIVE = 1e-4
_RELATIVE_IN_HALF = 1e-2
_MOVEMENTS = 8  # So many times as far as rounding the inputs otherwise moves the original.
_MOVEMENTS_IN_HALF = 2


def difference(op: str, new: Tensors, old: Tensors, nudged: Iterable[Tensors]) -> str:
    """In words, or empty for none. `nudged` gives the original's results on inputs that are a few ulps off."""
    for name, array in old.items():
        if new[name].shape != array.shape:
            return f"shape {list(new[name].shape)} in place of {list(array.shape)}"
        if new[name].dtype != array.dtype:
            return f"{new[name].dtype.name} in place of {array.dtype.name}"
    floats = {name: array for name, array in old.items() if nudging.can_nudge(array)}
    room = {name: np.where(undefined.elements(op, new[name], array), np.inf, 0.0) for name, array in floats.items()}
    runs = iter(nudged)
    while found := _first_difference(new, old, room):
        if (run := next(runs, None)) is None:
            break
        for name, array in floats.items():
            if run[name].shape == array.shape:
                factor = _MOVEMENTS_IN_HALF if array.dtype.itemsize == 2 else _MOVEMENTS
                room[name] = np.maximum(room[name], factor * _distance(run[name], array))
    return found


def _first_difference(new: Tensors, old: Tensors, room: Mapping[str, Array]) -> str:
    for name, array in old.items():
        if new[name].tobytes() == array.tobytes():
            continue
        is_float = nudging.can_nudge(array)
        off = _distance(new[name], array) > _rounding(array) + room[name] if is_float else new[name] != array
        if np.any(off):
            place = int(np.argmax(off))
            ours, theirs = (each.reshape(-1)[place : place + 1].tolist()[0] for each in (new[name], array))
            return f"{ours:.6g} in place of {theirs:.6g}" if is_float else f"{ours} in place of {theirs}"
    return ""


def _distance(one: Array, other: Array) -> Array:
    """Infinite where only one of the two is finite, or they are not the same infinity or NaN."""
    with np.errstate(all="ignore"):
        a = one.astype("f8")
        b = other.astype("f8")
        alike = (a == b) | (np.isnan(a) & np.isnan(b))
        return np.where(alike, 0.0, np.nan_to_num(np.abs(a - b), nan=np.inf, posinf=np.inf))


def _rounding(array: Array) -> Array:
    """A share of each element and of a typical one, as a sum that cancels is only as good as its terms."""
    sizes = np.nan_to_num(np.abs(array.astype("f8")), nan=0, posinf=0)
    typical = float(np.median(sizes[sizes > 0])) if sizes.any() else 0.0
    share = _RELATIVE_IN_HALF if array.dtype.itemsize == 2 else _RELATIVE
    return np.asarray(share * (sizes + typical) + float(ml_dtypes.finfo(array.dtype).smallest_normal))
