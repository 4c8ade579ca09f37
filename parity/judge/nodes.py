"""One node's output against the CPU's, computed from the same inputs. Error cannot pile up, so limits are tight."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from parity.judge.blocks import BLOCK, blocks, identical, is_float
from parity.judge.limits import BFLOAT16, FLOAT16, FLOAT32, MASK_BELOW, Precision
from parity.judge.pictures import element_at
from parity.records.jobs import Array
from parity.records.results import Element


@dataclass(frozen=True)
class Allowance:
    """What a node may be off by: `relative * (|expected| + median) + floor + extra`, element by element."""

    relative: float = 0.0
    floor: float = 0.0
    extra: Array | float = 0.0
    span: tuple[float, float] = (-np.inf, np.inf)  # All past an end is alike: an overflow may saturate.


@dataclass(frozen=True)
class Fault:
    reason: str
    worst: Element | None = None
    share_off: float | None = None


def precision_of(*tensors: Array) -> Precision:
    names = {tensor.dtype.name for tensor in tensors}
    return BFLOAT16 if "bfloat16" in names else FLOAT16 if "float16" in names else FLOAT32


def find_fault(got: Array, expected: Array, allowance: Allowance) -> Fault | None:
    if got.shape != expected.shape:
        return Fault(f"wrong shape: {list(got.shape)}, expected {list(expected.shape)}")
    if got.dtype != expected.dtype:
        return Fault(f"wrong type: {got.dtype.name}, expected {expected.dtype.name}")
    if identical(got, expected):
        return None
    with np.errstate(all="ignore"):
        count, place = (
            _floats_off(got, expected, allowance) if is_float(got) else _integers_off(got, expected, allowance)
        )
    if not count:
        return None
    return Fault(
        "wrong values" if is_float(got) else "wrong integers",
        element_at(got, expected, place),
        count / got.size,
    )


def _integers_off(got: Array, expected: Array, allowance: Allowance) -> tuple[int, int]:
    # Large neighbours are equal as floats, so an element that differs is off by 1 at least.
    distance = np.maximum(np.abs(got.astype("f8") - expected.astype("f8")), got != expected)
    excess = np.where(distance > allowance.extra, distance, 0)
    return int(np.count_nonzero(excess)), int(np.argmax(excess))


def _floats_off(got: Array, expected: Array, allowance: Allowance) -> tuple[int, int]:
    typical = median_size(expected) if allowance.relative else 0.0
    extras = np.broadcast_to(allowance.extra, got.shape).reshape(-1)
    count = 0
    worst = 0.0
    place = 0
    for start, (ours, theirs) in blocks(got, expected):
        room = allowance.floor + (extras[start : start + BLOCK] if np.ndim(allowance.extra) else allowance.extra)
        near = np.abs(ours - theirs) <= allowance.relative * (np.abs(theirs) + typical) + room
        if not (doubtful := np.flatnonzero(~(near & np.isfinite(theirs)))).size:
            continue
        # Only these get the slow look, which knows of NaN and of the span.
        ours, theirs = (np.clip(each[doubtful].astype("f8"), *allowance.span) for each in (ours, theirs))
        limit = allowance.relative * (np.abs(np.nan_to_num(theirs)) + typical) + allowance.floor
        distance = movement_between(ours, theirs)
        excess = np.where(distance > limit + extras[start + doubtful], distance, 0.0)
        count += int(np.count_nonzero(excess))
        if excess.max() > worst:
            worst = float(excess.max())
            place = start + int(doubtful[excess.argmax()])
    return count, place


def finite_sizes(array: Array) -> Array:
    """The size of each element, with 0 for NaN and infinity."""
    size: Array = np.abs(array.astype("f8"))
    return np.where(size < np.inf, size, 0)


def median_size(expected: Array) -> float:
    """The median size of the ordinary elements. The RMS would let one outlier hide the rest."""
    flat = expected.reshape(-1)
    sample = flat[:: (flat.size // 16381) | 1].astype("f8")
    ordinary = np.abs(sample[(sample > MASK_BELOW) & (sample < np.inf) & (sample != 0)])
    return float(np.median(ordinary)) if ordinary.size else 0.0


def movement_between(got: Array, expected: Array) -> Array | float:
    """How far each element is from the expected one. Infinite where only one is NaN, or the shapes differ."""
    if got.shape != expected.shape:
        return np.inf
    with np.errstate(all="ignore"):
        ours = got.astype("f8")
        theirs = expected.astype("f8")
        alike = (ours == theirs) | (np.isnan(ours) & np.isnan(theirs))
        return np.where(alike, 0.0, np.nan_to_num(np.abs(ours - theirs), nan=np.inf, posinf=np.inf))
