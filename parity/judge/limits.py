"""How far a result may be off: every such number, with its reason.

The error `e` of a tensor is the largest `|got - ref| / (|ref| + scale)`, where `scale` is the reference's RMS.
docs/reference/performance.md has the measurements that the reasons rest on.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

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
# Twice the worst healthy architecture's `e`. An element of typical size that is 40% wrong has an `e` of 0.2, and
# fits in too, so every node must be judged.
HALF_WIDE_BUDGET = Budget(0.25)


def narrow_budget(traits: Traits, output: str) -> Budget:
    """What passes with no replay, and how far the CPU may be from stored outputs."""
    return HALF_NARROW_BUDGET if output in traits.half_outputs else FLOAT32_BUDGET


def wide_budget(traits: Traits, output: str) -> Budget:
    """What passes once replay has found every node right."""
    return HALF_WIDE_BUDGET if output in traits.half_outputs else FLOAT32_BUDGET


# A first look at whether the reference's exposed run parts from its plain one. Exposing tensors flips quantisers,
# which moves the logits of a sound 4-bit language model by under half of this.
PLAINLY_APART = Budget(math.inf, relative_l2=0.25)


# When an output is sensitive, as a quantised one is: its narrow budget is a match, and its wide one is measured

MODEL_NUDGES = 4  # Nudged runs of a whole model. Each costs a run of the reference, and the worst one counts.
MODEL_MOVEMENTS = 8  # Every node rounds, so a model drifts up to so many times as far as nudging its inputs moves it.
DRIFTS = 4  # Times the worst hard nudge's drift. Healthy int8 architectures use a quarter of that, and float16 half.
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

# When a half-precision node that is past its limit has an effect on an output

NOISE_PEAKS = 6  # Times the RMS of the other nodes' rounding. Among millions of elements, that has no higher peak.
FAINT_EFFECT = HALF_WIDE_BUDGET.error / FAR_NEARER  # Of `e`. Less cannot be why an output is past the wide budget.
MOST = 0.5  # Of the elements. A tipped tie explains a few tokens, and chance up to a fifth of the others.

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
# The hard nudge in half precision: what a right node may be off by in a typical element. A GPU rounds every partial
# sum, and the CPU only the result, so a few ulps move a language model a fifth as far as a GPU does.
HALF_NUDGE = 2 * FLOAT16.relative
NODE_NUDGES = 8  # Nudged runs of one node: enough that each element has been moved both ways.
# Times sqrt(n) roundings at the size of its partial sums: what INEXACT_SHARE of a half-precision sum's elements get.
# That is about five standard deviations. The trained layers of SmolLM2, ViT and Whisper use under half of it.
PARTIAL_SUM_ROUNDINGS = 2
SUM_PARTS = 4  # A sum is measured after each such part of its terms. A smooth one peaks near one of those places.
SIGN_DRAWS = 16  # Runs that measure the norm of its terms. They find under a third of it for one element in 200,000.
QUANTISED_ACTIVATIONS_L2 = 0.05  # MatMulNBits at `accuracy_level=4` may round its input to 8 bits, in blocks.
LARGEST_DIVISOR = 2.0**126  # WGSL promises nothing for a larger one.
COORDINATE_ULPS = 4  # An interpolation computes each coordinate in float32, in a few operations.

# When an export is faithful. docs/guides/compare.md has the figures of healthy exports.


@dataclass(frozen=True)
class Resemblance:
    """What an export's output must keep of its original's."""

    correlation: float  # The least. It is the cosine once the means are taken off.
    spread: float  # The factor within which the standard deviation stays.
    shift: float  # How far the mean may move, in standard deviations. A large mean may move twice as far.
    resolution: float  # A relative L2 error that the number format alone can cause, and that is never a departure.
    faint: float  # A pattern along one axis that is under this share of the whole may be lost.


# Healthy 8-bit and 4-bit exports lie inside these, and a wrong mode, sign or scale outside.
QUANTISED_EXPORT = Resemblance(correlation=0.9, spread=1.25, shift=0.5, resolution=2e-3, faint=0.01)
# Activations that are quantised too add noise of their own: healthy ResNet-18 reaches a spread of 1.27.
SENSITIVE_EXPORT = replace(QUANTISED_EXPORT, spread=1.4)
# Healthy float16 exports have correlations over 0.9999. The resolution is two ulps.
FLOAT16_EXPORT = Resemblance(correlation=0.98, spread=1.05, shift=0.05, resolution=2e-3, faint=2e-3)
# Beside its budget, which a faint pattern on a large mean would pass. As wide as a sensitive model needs.
LOSSLESS_EXPORT = replace(SENSITIVE_EXPORT, resolution=MATCH, faint=MATCH)
MEAN_GAIN = 0.1  # Rounded weights scale a large mean, such as that of GPT-2's logits, by up to this share.
SURELY_A_MASK = -1e9  # Float16 has to shorten such a value, and it is left out as it would outweigh all else.
FEWEST_FOR_A_PATTERN = 8  # Elements. Any two numbers have a correlation of 1 or -1.
FEWEST_ALONG_AN_AXIS = 32  # Degrees of freedom. With fewer, chance gives a healthy output a low correlation.
AXIS_CORRELATION = 0.5  # Added noise alone takes the correlation this low only when it doubles the spread,
AXIS_SPREAD = 1.5  # so under this factor the pattern itself is gone.
SOFTMAX_SUM = 0.01  # How far from 1 the probabilities of a softmax add up, in float16.
LEAST_PROBABILITY = 1e-7  # Float16 holds none that is smaller.
EQUAL_LABELS = 0.9  # The share. It is the cosine of their one-hot codes.
EQUAL_RARE_LABELS = 0.5  # Of those that are not the background, which a blank mask gets right too.
MEAN_KL = 0.5  # In nats. docs/guides/language-models.md has the figures of sound and ruined exports.
LARGEST_EXPONENT = 700  # A float holds e to this power.
MOST_LABELS = 100  # Narrow integers with more values are the levels of a picture or a sound.
