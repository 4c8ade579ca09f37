"""Awkward values for a tensor of a given type and shape."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import ml_dtypes
import numpy as np
from numpy.random import Generator

from parity.records.jobs import Array

Draw = Callable[[Array, Generator], Array]  # Gives new values in the type and shape of an array.
_NUDGE = 1e-6
_PAST_FLOAT32 = 2**25  # Float32 does not hold every whole number up to here.


def _normal(mean: float, deviation: float, in_half: tuple[float, float] | None = None) -> Draw:
    """`in_half` is the mean and deviation for float16, whose range and precision are too small for some."""

    def draw(like: Array, random: Generator) -> Array:
        centre, spread = in_half if in_half and like.dtype.itemsize == 2 else (mean, deviation)
        return np.asarray(random.standard_normal(like.shape, np.float32) * spread + centre).astype(like.dtype)

    return draw


ordinary = _normal(0, 1)


def _halves(like: Array, random: Generator) -> Array:
    return np.asarray(random.integers(-5, 6, like.shape) / 2).astype(like.dtype)


def _filled(value: float) -> Draw:
    return lambda like, random: np.full(like.shape, value, like.dtype)


def _scattered(array: Array, value: float, random: Generator) -> Array:
    """The value in a few places. Most results must stay ordinary, to show that none is spoilt."""
    if array.size:
        array.flat[random.integers(array.size, size=min(1 + array.size // 32, 8))] = value
    return array


def _with(value: float) -> Draw:
    return lambda like, random: _scattered(ordinary(like, random), value, random)


def _masked_row(*, finite: bool) -> Draw:
    """As an attention mask hides every key from a padding token."""

    def draw(like: Array, random: Generator) -> Array:
        array = ordinary(like, random)
        if array.ndim and array.size:
            array.reshape(-1, array.shape[-1])[0] = ml_dtypes.finfo(like.dtype).min if finite else -np.inf
        return array

    return draw


def _integers(most: int) -> Draw:
    def draw(like: Array, random: Generator) -> Array:
        limits = ml_dtypes.iinfo(like.dtype)
        low = max(int(limits.min), -most)
        high = min(int(limits.max), most)
        return np.asarray(random.integers(low, high, like.shape, endpoint=True)).astype(like.dtype)

    return draw


def _with_extreme(*, lowest: bool) -> Draw:
    def draw(like: Array, random: Generator) -> Array:
        limits = ml_dtypes.iinfo(like.dtype)
        return _scattered(_integers(3)(like, random), int(limits.min if lowest else limits.max), random)

    return draw


def _flags(like: Array, random: Generator) -> Array:
    return np.asarray(random.random(like.shape) < 0.5).astype(like.dtype)


# Each is named as a refusal puts it: "on large values".
FINITE: dict[str, Draw] = {
    "ordinary values": ordinary,
    "values far from zero": _normal(3000, 1, in_half=(300, 4)),
    "values around 30": _normal(30, 3),
    "values around -30": _normal(-30, 3),
    "widely spread values": _normal(0, 100, in_half=(0, 30)),
    "large values": _normal(0, 1e5, in_half=(0, 300)),
    "tiny values": _normal(0, 1e-9, in_half=(0, 1e-2)),
    "ties": _halves,
    "zeros": _filled(0),
}
# Their squares overflow and underflow.
BEYOND_SQUARES: dict[str, Draw] = {
    "huge values": _normal(0, 1e21, in_half=(0, 1e3)),
    "minute values": _normal(0, 1e-25, in_half=(0, 1e-4)),
}
INFINITE: dict[str, Draw] = {
    "an infinity": _with(np.inf),
    "a negative infinity": _with(-np.inf),
    "a row of negative infinities": _masked_row(finite=False),
}
MASKS: dict[str, Draw] = {
    "a negative infinity": _with(-np.inf),
    "a row of negative infinities": _masked_row(finite=False),
    "a row of the lowest value": _masked_row(finite=True),
}
NAN: dict[str, Draw] = {"a NaN": _with(np.nan)}
INTEGERS: dict[str, Draw] = {"small integers": _integers(3), "large integers": _integers(_PAST_FLOAT32)}
EXTREMES: dict[str, Draw] = {
    "the lowest integer": _with_extreme(lowest=True),
    "the highest integer": _with_extreme(lowest=False),
}
FLAGS: dict[str, Draw] = {"random flags": _flags, "flags that are all off": _filled(0)}
INDICES: dict[str, Draw] = {"indices from the other end": lambda like, random: np.asarray(-1 - like, like.dtype)}


def nudged(array: Array, random: Generator) -> Array:
    """Each element moved by a few ulps. Unlike the verdict's nudge, it moves huge ones too."""
    share = max(_NUDGE, 3 * float(ml_dtypes.finfo(array.dtype).eps))
    with np.errstate(all="ignore"):
        moved = np.asarray(array.astype("f8") * (1 + share * random.uniform(-1, 1, array.shape))).astype(array.dtype)
    return np.where(np.isfinite(moved), moved, array)


def resized(array: Array, shape: Sequence[int]) -> Array:
    """Cut off or repeated along each axis, so that indices and masks keep their meaning."""
    if not array.size:
        return np.zeros(shape, array.dtype)
    for axis, size in enumerate(shape):
        if size != array.shape[axis]:
            array = array.take(np.arange(size), axis, mode="wrap")
    return array
