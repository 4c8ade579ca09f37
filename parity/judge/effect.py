"""Does a fault explain an output's error? One measurement, element by element."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from parity.judge import limits
from parity.judge.compare import distance_and_spread
from parity.judge.nodes import median_size, movement_between, precision_of
from parity.records.jobs import Array


@dataclass(frozen=True)
class Effect:
    """What a fault does to one output."""

    explains_an_element: bool  # Some element's error is mostly the fault's, and above rounding.
    error: float  # How far the fault alone moves the output: its `e`, and its relative L2 error.
    relative_l2: float
    share_explained: float = 1.0  # Of the elements that differ at all: those whose error is mostly the fault's.


NO_EFFECT = Effect(False, 0.0, 0.0, 0.0)
# For a fault that rounding cannot excuse, or that cannot be measured. It counts wherever the graph lets it reach.
FULL_EFFECT = Effect(True, math.inf, math.inf)


def effect_on(got: Array, expected: Array, with_fault: Array, without_fault: Array, *, half: bool) -> Effect:
    """Holds the target's error against what the fault does to the reference. All four are floats of one shape."""
    with np.errstate(all="ignore"):
        predicted = _predicted(expected, with_fault, without_fault)
        error = movement_between(got, expected)
        faults_share = movement_between(predicted, expected)
        left_without_it = movement_between(got, predicted)
        size = np.nan_to_num(np.abs(expected.astype("f8")), posinf=0)
        rounding = _half_rounding(expected, size, left_without_it) if half else limits.OWN_SIZE * size
        mostly_the_faults = left_without_it * limits.NEARER < error
        above_rounding = np.minimum(error, faults_share) > rounding
    moves_by, relative_l2, _ = distance_and_spread(with_fault, without_fault)
    share = int(np.count_nonzero(mostly_the_faults)) / max(int(np.count_nonzero(error)), 1)
    return Effect(bool(np.any(mostly_the_faults & above_rounding)), moves_by, relative_l2, share)


def _predicted(expected: Array, with_fault: Array, without_fault: Array) -> Array:
    """What the target would give if this fault were its only error."""
    right, faulty, sound = (array.astype("f8") for array in (expected, with_fault, without_fault))
    unchanged = movement_between(faulty, sound) == 0
    finite = np.isfinite(faulty) & np.isfinite(sound)
    shifted = np.where(finite, right + (faulty - sound), faulty)
    return np.where(unchanged, right, shifted)


def _half_rounding(expected: Array, size: Array, left_without_fault: Array | float) -> Array:
    """What one node may be off by, or the peaks of the noise that all the other nodes make, if those are higher."""
    precision = limits.BFLOAT16 if precision_of(expected) is limits.BFLOAT16 else limits.FLOAT16
    scale = size + median_size(expected)
    shares = np.ravel(left_without_fault / scale)
    shares = shares[np.isfinite(shares)]
    noise = math.sqrt(np.mean(shares**2)) if shares.size else 0.0
    return np.asarray(max(precision.relative, limits.NOISE_PEAKS * noise) * scale + precision.floor)
