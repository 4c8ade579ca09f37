"""How far a result may be off: every such number, with its reason.

The error `e` of a tensor is the largest `|got - ref| / (|ref| + scale)`, where `scale` is the reference's RMS.
docs/reference/performance.md has the measurements that the reasons rest on.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

from parity.records.graph import Noise, Traits
from parity.records.results import OutputDiff

# When an output matches

MATCH = 1e-4  # Of `e`. Healthy float32 models stay under 3e-5.
OWN_SIZE = 1e-3  # An element that is off by this share of itself is inexact, though large neighbours may hide it.
INEXACT_SHARE = 0.01  # Sums that cancel make a few elements inexact in any healthy output, but not more than this.
MASK_BELOW = -1e4  # Attention masks hold such values, which would hide every other element's error.

# When an output that differs is rounding


@dataclass(frozen=True)
class Budget:
    """How far an output may be off: in its worst element, and as a whole."""

    error: float
    relative_l2: float = math.inf

    def holds(self, output: OutputDiff) -> bool:
        """False also for a difference that rounding never excuses, such as a wrong shape."""
        if output.defect or output.error is None:
            return False
        return output.error <= self.error and (output.relative_l2 or 0.0) <= self.relative_l2


# WGSL lets sine and cosine be off by 5e-4, and a model adds up several such errors.
FLOAT32_BUDGET = Budget(5e-3)
# What passes with no replay. On a GPU, 40 of 43 healthy float16 architectures are inside it.
HALF_NARROW_BUDGET = Budget(0.1, relative_l2=0.02)
# Twice the worst healthy architecture's `e`. A kernel that is 40% wrong fits in too, so every node must be judged.
HALF_WIDE_BUDGET = Budget(0.25)


def narrow_budget(traits: Traits, output: str) -> Budget:
    """What passes with no replay, and how far the CPU may be from stored outputs."""
    return HALF_NARROW_BUDGET if output in traits.half_outputs else FLOAT32_BUDGET


def wide_budget(traits: Traits, output: str) -> Budget:
    """What passes once replay has found every node right."""
    return HALF_WIDE_BUDGET if output in traits.half_outputs else FLOAT32_BUDGET


# When an output amplifies rounding, so that its budget is measured

MODEL_NUDGES = 4  # Nudged runs of a whole model. Each costs a run of the reference, and the worst one counts.
MODEL_MOVEMENTS = 8  # Every node rounds, so a model drifts up to so many times as far as nudging its inputs moves it.
DRIFTS = 4  # Times the worst hard nudge's drift. Healthy int8 architectures use under a quarter of that.
LARGEST_ENVELOPE = 0.5  # Of the relative L2 error. Past it, an output has little to do with the reference's.
MAGNITUDES = 2  # An output that drifts too far to have an envelope must still keep its norm within this factor.


def measured_envelope(noise: Noise) -> float | None:
    """The relative L2 error that a sensitive output may have. None where rounding alone comes near the cap."""
    if noise.drift > LARGEST_ENVELOPE / 2:
        return None
    return min(DRIFTS * noise.drift, LARGEST_ENVELOPE)


def noise_budget(noise: Noise, narrow: Budget, *, sensitive: bool) -> Budget:
    """How far the CPU may be from stored outputs, which were computed with other rounding, as float32's are."""
    relative_l2 = min(DRIFTS * noise.drift, LARGEST_ENVELOPE)
    if sensitive:  # A flipped step can take one element anywhere.
        return Budget(math.inf, relative_l2)
    return Budget(max(narrow.error, DRIFTS * noise.error), max(narrow.relative_l2, relative_l2))


# When two errors differ

NEARER = 2  # Two runs that differ only in rounding are about as far from the reference, within this factor.
FAR_NEARER = 10  # An order of magnitude, which chance does not give.
CLOSER_WHEN_EXPOSED = 100  # Inside the budget it takes more, as a fusion may rightly round ten times worse.

# When a node is right


@dataclass(frozen=True)
class Precision:
    """A node may be off by `relative * (|ref| + median) + floor`, and by `movements` times what nudging does to it."""

    unit: float  # Half an ulp of 1.
    relative: float  # Fitted on sound kernels that were fed awkward values.
    movements: float  # Fewer in half precision, where one nudge is already 0.3%.
    floor: float  # WGSL lets denormals be flushed to zero.
    transcendental_floor: float  # WGSL bounds their error absolutely near zero.
    trigonometric_floor: float  # WGSL promises sine and cosine only an absolute error of 2^-11, or 2^-7 in float16.
    largest: float


FLOAT32 = Precision(2**-24, 1e-4, 16, 1e-37, 1e-6, 1e-3, 3.4028234e38)
FLOAT16 = Precision(2**-11, 5e-3, 2, 6.2e-5, 6e-3, 8e-3, 65504.0)
BFLOAT16 = Precision(2**-8, 3e-2, 2, 1e-37, 1e-2, 1e-2, 3.38e38)
NODE_NUDGES = 8  # Nudged runs of one node: enough that each element has been moved both ways.
QUANTISED_ACTIVATIONS_L2 = 0.05  # MatMulNBits at `accuracy_level=4` may round its input to 8 bits, in blocks.
LARGEST_DIVISOR = 2.0**126  # WGSL promises nothing for a larger one.
COORDINATE_ULPS = 4  # An interpolation computes each coordinate in float32, in a few operations.
