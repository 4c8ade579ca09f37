"""One output of an export against its original's: the cosine, and the mean, spread and pattern that it cannot see."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from parity.judge import limits
from parity.judge.blocks import blocks, is_float
from parity.judge.compare import compare
from parity.judge.limits import Resemblance
from parity.records.fidelity import Likeness, cosine_text, too_unlike
from parity.records.jobs import Array


@dataclass(frozen=True)
class _Moments:
    """Sums over the elements of both tensors, without masks and what is not finite."""

    count: int
    ours: float
    theirs: float
    our_squares: float
    their_squares: float
    products: float

    @property
    def cosine(self) -> float:
        return _cosine(self.products, self.our_squares, self.their_squares)

    @property
    def magnitude(self) -> float:
        return _root_ratio(self.our_squares, self.their_squares)

    @property
    def relative_l2(self) -> float:
        apart = self.our_squares + self.their_squares - 2 * self.products
        return _root_ratio(apart, self.their_squares) if apart > 0 else 0.0

    def less(self, our_means: Array, their_means: Array) -> _Moments:
        """The sums once each group of elements has had its mean taken off. The groups are of one size."""
        group = self.count / our_means.size
        return _Moments(
            self.count - our_means.size,
            0.0,
            0.0,
            max(self.our_squares - group * float(np.vdot(our_means, our_means)), 0.0),
            max(self.their_squares - group * float(np.vdot(their_means, their_means)), 0.0),
            self.products - group * float(np.vdot(our_means, their_means)),
        )

    def centred(self) -> _Moments:
        """Its cosine is the correlation, and its magnitude the ratio of the standard deviations."""
        return self.less(np.array(self.ours / self.count), np.array(self.theirs / self.count))


def _cosine(products: float, our_squares: float, their_squares: float) -> float:
    if not (our_squares and their_squares):
        return float(our_squares == their_squares)
    return max(-1.0, min(1.0, products / math.sqrt(our_squares) / math.sqrt(their_squares)))


def _root_ratio(squares: float, other_squares: float) -> float:
    if not other_squares:
        return math.inf if squares else 1.0
    return math.sqrt(squares / other_squares)


def _moments_of(got: Array, original: Array) -> _Moments | None:
    """None where NaN or infinity lie in other places."""
    count = 0
    sums = np.zeros(5)
    for _, (our_block, their_block) in blocks(got, original):
        same_mask = (our_block == their_block) | (their_block <= limits.SURELY_A_MASK)
        kept = ~((our_block <= limits.MASK_BELOW) & same_mask)
        ours = our_block[kept].astype("f8")
        theirs = their_block[kept].astype("f8")
        finite = np.isfinite(ours) & np.isfinite(theirs)
        if not np.array_equal(ours[~finite], theirs[~finite], equal_nan=True):
            return None
        ours = ours[finite]
        theirs = theirs[finite]
        count += ours.size
        sums += (ours.sum(), theirs.sum(), ours @ ours, theirs @ theirs, ours @ theirs)
    return _Moments(count, *map(float, sums))


def likeness(name: str, got: Array, original: Array) -> Likeness:
    """The figures that reports show. What cannot be laid over the original has a cosine of 0."""
    if got.shape != original.shape:
        return Likeness(name, 0.0, defect=f"has shape {list(got.shape)}, and the original's {list(original.shape)}")
    if not got.size:
        return Likeness(name, 1.0)
    if not (is_float(got) or is_float(original)):  # Labels have no angle, but their one-hot codes have this cosine.
        share = float(np.mean(got == original))
        return Likeness(name, share, share, got.size, classes=True)
    moments = _moments_of(got, original)
    if moments is None:
        return Likeness(name, 0.0, defect="has NaN or infinity in other places than the original")
    found = Likeness(name, moments.cosine, magnitude=moments.magnitude if moments.their_squares else 1.0)
    if moments.count >= limits.FEWEST_FOR_A_PATTERN and _varies(moments.centred(), moments, limits.MATCH):
        centred = moments.centred()
        found = replace(found, correlation=centred.cosine, spread=centred.magnitude)
    if got.ndim == 0 or got.shape[-1] < 2:
        return found
    agrees = got.argmax(-1) == original.argmax(-1)
    classes = compare(name, original, original).top_class_agrees is not None
    return replace(found, top1=float(np.mean(agrees)), rows=agrees.size, classes=classes)


@dataclass(frozen=True)
class Departure:
    """A way in which an output is unlike its original's."""

    text: str  # To follow the output's name.
    correlation: float | None = None  # Where it is the pattern that departs.


def departures(got: Array, original: Array, kept: Resemblance) -> list[Departure]:
    """What an output has lost of its original's mean, spread and pattern. The two have one shape."""
    if not (is_float(got) or is_float(original)):
        return _of_integers(got, original, kept)
    found = _of_numbers(got, original, kept)
    axis = _softmax_axis(got, original) if found else None
    # Softmax turns a small change of a logit into a large one of a probability, so the logits are asked too.
    if axis is not None and not _of_numbers(_logits(got, axis), _logits(original, axis), kept):
        return []
    return found


def _of_numbers(got: Array, original: Array, kept: Resemblance) -> list[Departure]:
    moments = _moments_of(got, original)
    if moments is None:
        return [Departure("has NaN or infinity in other places than the original")]
    if not moments.count or moments.relative_l2 <= kept.resolution:
        return []
    centred = moments.centred()
    if moments.count < limits.FEWEST_FOR_A_PATTERN or not _varies(centred, moments, kept.resolution):
        return list(_as_a_whole(moments, kept))
    found = [*_of_pattern(centred, kept), *_of_spread(centred, kept), *_of_mean(moments, centred, kept)]
    if not found and moments.count == got.size:
        found += _along_axes(got, original, moments, kept)
    return found


def _varies(part: _Moments, whole: _Moments, resolution: float) -> bool:
    """Whether the original has more in that part than rounding would leave."""
    return part.their_squares > whole.their_squares * resolution**2


def _as_a_whole(moments: _Moments, kept: Resemblance) -> Iterator[Departure]:
    """For a few numbers, or a constant, which have no pattern or spread of their own."""
    if moments.cosine < kept.correlation:
        yield Departure(too_unlike(moments.cosine, kept.correlation), moments.cosine)
    if not 1 / kept.spread <= moments.magnitude <= kept.spread:
        yield Departure(f"is {moments.magnitude:.3g} times as large as the original's")


def _of_pattern(centred: _Moments, kept: Resemblance) -> Iterator[Departure]:
    if centred.cosine < kept.correlation:
        text = f"has another pattern: its correlation is {cosine_text(centred.cosine)}, below {kept.correlation:g}"
        yield Departure(text, centred.cosine)


def _of_spread(centred: _Moments, kept: Resemblance) -> Iterator[Departure]:
    if not 1 / kept.spread <= centred.magnitude <= kept.spread:
        yield Departure(f"has {centred.magnitude:.3g} times the original's standard deviation")


def _of_mean(moments: _Moments, centred: _Moments, kept: Resemblance) -> Iterator[Departure]:
    our_mean = moments.ours / moments.count
    their_mean = moments.theirs / moments.count
    shift = kept.shift * math.sqrt(centred.their_squares / moments.count)
    allowed = shift + min(limits.MEAN_GAIN * abs(their_mean), shift) + kept.resolution * abs(their_mean)
    if abs(our_mean - their_mean) > allowed:
        yield Departure(f"has a mean of {our_mean:.4g}, and the original's is {their_mean:.4g}")


def _along_axes(got: Array, original: Array, moments: _Moments, kept: Resemblance) -> Iterator[Departure]:
    """Each channel or row may have a large mean of its own, which hides the pattern inside it.

    Noise that drowns a faint pattern adds to its spread. A pattern that was replaced has none added.
    """
    for axis in (axis for axis, size in enumerate(got.shape) if 1 < size < got.size):
        inside = moments.less(got.mean(axis, dtype="f8"), original.mean(axis, dtype="f8"))
        if inside.count < limits.FEWEST_ALONG_AN_AXIS or not _varies(inside, moments, kept.faint):
            continue
        if inside.cosine < limits.AXIS_CORRELATION and inside.magnitude < limits.AXIS_SPREAD:
            text = f"has another pattern along its axis {axis}: the correlation is {cosine_text(inside.cosine)}"
            yield Departure(text, inside.cosine)
            return


def _softmax_axis(got: Array, original: Array) -> int | None:
    """The axis along which both are probabilities that add up to 1."""
    if not (got.min() >= 0 and original.min() >= 0):
        return None
    for axis in (axis for axis, size in enumerate(got.shape) if size > 1):
        if all(np.allclose(each.sum(axis, dtype="f8"), 1, atol=limits.SOFTMAX_SUM) for each in (got, original)):
            return axis
    return None


def _logits(probabilities: Array, axis: int) -> Array:
    logs = np.log(np.maximum(probabilities.astype("f4"), limits.LEAST_PROBABILITY))
    return np.asarray(logs - logs.mean(axis, keepdims=True))


def _of_integers(got: Array, original: Array, kept: Resemblance) -> list[Departure]:
    """Labels must mostly be equal, also apart from the commonest one. The levels of a picture need only be near."""
    equal = float(np.mean(got == original))
    if equal == 1:
        return []
    labels, counts = np.unique(original, return_counts=True)
    if original.itemsize <= 2 and labels.size > limits.MOST_LABELS:
        return _of_numbers(got, original, kept)
    if equal < limits.EQUAL_LABELS:
        return [Departure(f"is equal in {equal:.1%} of its elements, below {limits.EQUAL_LABELS:.0%}", equal)]
    background = labels[counts.argmax()]
    marked = (got != background) | (original != background)
    overlap = float(np.mean(got[marked] == original[marked]))
    if np.count_nonzero(marked) >= limits.FEWEST_ALONG_AN_AXIS and overlap < limits.EQUAL_RARE_LABELS:
        return [Departure(f"is equal in only {overlap:.1%} of the elements that are not {background}", overlap)]
    return []
