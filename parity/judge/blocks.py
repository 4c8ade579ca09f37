"""Working through large tensors in blocks that fit the processor's cache, with no copy of the whole."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from parity.judge.limits import MASK_BELOW
from parity.records.jobs import Array

BLOCK = 2**16


def is_float(array: Array) -> bool:
    """Goes by name, so that the types which ml_dtypes adds count too."""
    return array.dtype.kind == "f" or "float" in array.dtype.name


def plain_number(value: Array) -> int | float:
    return float(value) if is_float(value) else int(value)


def blocks(*tensors: Array, size: int = BLOCK) -> Iterator[tuple[int, list[Array]]]:
    """Offset and flat pieces, as float32 where that is exact and else as float64."""
    narrow = all(is_float(tensor) and tensor.itemsize <= 4 for tensor in tensors)
    flat = [tensor.reshape(-1) for tensor in tensors]
    for start in range(0, flat[0].size, size):
        yield (
            start,
            [each[start : start + size].astype("f4" if narrow else "f8", copy=False) for each in flat],
        )


def square_sum(values: Array) -> float:
    total = float(np.dot(values, values))
    if 1e-25 < total < math.inf:
        return total
    wide = values.astype("f8")
    return float(np.dot(wide, wide))


def scale_of(reference: Array) -> float:
    """The RMS of the finite elements above the mask values, or 1 where that is zero."""
    total = 0.0
    count = 0
    for _, (block,) in blocks(reference):
        if not (block.min() > MASK_BELOW and block.max() < math.inf):
            block = block[(block > MASK_BELOW) & (block < math.inf)]
        total += square_sum(block)
        count += block.size
    scale = math.sqrt(total / count) if count else 0.0
    return scale if 0 < scale < math.inf else 1.0


def identical(a: Array, b: Array) -> bool:
    """Whether they are equal bit for bit. Stops at the first block that differs."""
    if a.shape != b.shape or a.dtype != b.dtype:
        return False
    raw = [np.ascontiguousarray(each).reshape(-1).view(np.uint8) for each in (a, b)]
    step = 4 * BLOCK
    return all(np.array_equal(raw[0][at : at + step], raw[1][at : at + step]) for at in range(0, len(raw[0]), step))


def errors_of(got: Array, reference: Array, scale: float) -> tuple[Array, Array]:
    """A block's absolute and relative errors. Both are infinite where a NaN or infinity is misplaced."""
    distance = np.abs(got - reference)
    errors = np.abs(reference)
    errors += scale
    np.divide(distance, errors, out=errors)
    if errors.max() < math.inf and 1e-30 < scale < 1e30:
        return distance, errors
    got = got.astype("f8")
    reference = reference.astype("f8")
    alike = (got == reference) | (np.isnan(got) & np.isnan(reference))
    finite = np.isfinite(got) & np.isfinite(reference)
    distance = np.where(alike, 0.0, np.where(finite, np.abs(got - reference), math.inf))
    return distance, distance / (np.where(finite, np.abs(reference), 0.0) + scale)
