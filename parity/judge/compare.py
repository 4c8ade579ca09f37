"""One tensor against its reference."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from parity.judge.blocks import BLOCK, blocks, errors_of, identical, is_float, scale_of, square_sum
from parity.judge.limits import FLOAT32, MASK_BELOW, MATCH, OWN_SIZE
from parity.judge.pictures import Pictures, element_at
from parity.records.jobs import Array, Tensors
from parity.records.results import Defect, OutputDiff

Tolerance = tuple[float, float]  # The user's rtol and atol.
_NOTES = {
    "nan": "has NaN in other places",
    "infinity": "has infinities in other places",
    "integers": "differs, and must be exact",
}
_QUANTILES = (0.5, 0.75)
_SAMPLED = 4096  # Elements, whose quantiles are within a few percent of the whole tensor's.
_NO_CLASSES = ("embed", "hidden", "pool", "box", "coord", "keypoint", "landmark", "anchor", "rois")


def compare_all(
    got: Tensors, reference: Tensors, tolerance: Callable[[str], Tolerance | None] = lambda name: None
) -> tuple[OutputDiff, ...]:
    return tuple(
        compare(name, got[name], reference[name], tolerance(name))
        if name in got
        else OutputDiff(name, "mismatch", defect="missing", note="is missing")
        for name in reference
    )


def compare(name: str, got: Array, reference: Array, tolerance: Tolerance | None = None) -> OutputDiff:
    """`match` or `mismatch`. Whether a difference is rounding takes more facts: see `status_of`."""
    diff = OutputDiff(name, "mismatch", dtype=got.dtype.name, shape=got.shape)
    if got.shape != reference.shape:
        return replace(diff, defect="shape", note=f"has shape {list(got.shape)}, expected {list(reference.shape)}")
    if got.dtype.name != reference.dtype.name:
        return replace(diff, defect="type", note=f"has type {got.dtype.name}, expected {reference.dtype.name}")
    with np.errstate(all="ignore"):
        if identical(got, reference):
            diff = replace(diff, status="match", error=0.0, max_abs=0.0, cosine=1.0 if got.size else None)
        else:
            diff = _measure(diff, got, reference)
        if tolerance:
            within = (diff.status == "match" and not diff.max_abs) or _within(got, reference, tolerance)
            diff = replace(diff, status="match" if within else "mismatch", within_tolerance=within)
        return replace(diff, top_class_agrees=_top_class_agrees(name, got, reference))


def distance(got: Array, reference: Array) -> float:
    """The error alone, and infinite for a difference that rounding never excuses."""
    if got.shape != reference.shape or got.dtype.name != reference.dtype.name:
        return math.inf
    if identical(got, reference):
        return 0.0
    if not is_float(reference):
        return math.inf
    with np.errstate(all="ignore"):
        scale = scale_of(reference)
        return max(float(errors_of(ours, theirs, scale)[1].max()) for _, (ours, theirs) in blocks(got, reference))


def spread(got: Array, reference: Array) -> tuple[float, float]:
    """The relative L2 error and the ratio of the norms, without masks. Both are infinite for a wrong shape or NaN."""
    if got.shape != reference.shape:
        return math.inf, math.inf
    squares = _Squares()
    with np.errstate(all="ignore"):
        for _, (ours, theirs) in blocks(got, reference):
            squares.add(ours, theirs)
    return squares.spread


def common_distances(got: Array, reference: Array) -> tuple[float, ...]:
    """The errors that half and a quarter of the elements exceed, relative to the RMS. A few tokens move neither."""
    if got.shape != reference.shape or not got.size:
        return (math.inf,) * len(_QUANTILES)
    sample = np.random.default_rng(0).integers(got.size, size=_SAMPLED)
    ours, theirs = (each.reshape(-1)[sample].astype("f8") for each in (got, reference))
    with np.errstate(all="ignore"):
        scale = scale_of(theirs)
        distances, _ = errors_of(ours, theirs, scale)
    return tuple(float(each) / scale for each in np.quantile(distances, _QUANTILES, method="lower"))


def distance_and_spread(got: Array, reference: Array) -> tuple[float, float, float]:
    """Both in one pass. Widening float16 is most of what either costs."""
    if got.shape != reference.shape or got.dtype != reference.dtype or not is_float(reference):
        return distance(got, reference), *spread(got, reference)
    if identical(got, reference):
        return 0.0, 0.0, 1.0
    error = 0.0
    squares = _Squares()
    with np.errstate(all="ignore"):
        scale = scale_of(reference)
        for _, (ours, theirs) in blocks(got, reference):
            error = max(error, float(errors_of(ours, theirs, scale)[1].max()))
            squares.add(ours, theirs)
    return error, *squares.spread


@dataclass
class _Squares:
    """The sums that `spread` is made of."""

    apart: float = 0.0
    got: float = 0.0
    reference: float = 0.0

    def add(self, got: Array, reference: Array) -> None:
        if not (reference.min() > MASK_BELOW and reference.max() < math.inf):
            ordinary = (reference > MASK_BELOW) & (reference < math.inf)
            got = got[ordinary]
            reference = reference[ordinary]
        self.apart += square_sum(got - reference)
        self.got += square_sum(got)
        self.reference += square_sum(reference)

    @property
    def spread(self) -> tuple[float, float]:
        if not self.apart:
            return 0.0, 1.0
        if not (math.isfinite(self.apart) and self.reference):
            return math.inf, math.inf
        return math.sqrt(self.apart / self.reference), math.sqrt(self.got / self.reference)


def distance_of(diff: OutputDiff) -> float:
    return math.inf if diff.defect or diff.error is None else diff.error


@dataclass
class _Totals:
    """What the blocks of two tensors add up to. NaN and infinity count only as a defect."""

    error: float = 0.0
    max_abs: float = 0.0
    inexact: int = 0
    product: float = 0.0
    got_square: float = 0.0
    reference_square: float = 0.0
    defect: Defect | None = None

    def add(self, got: Array, reference: Array, distances: Array, errors: Array) -> None:
        if errors.dtype == "f8":  # `errors_of` took its careful path, so there may be NaN or infinity.
            finite = np.isfinite(got) & np.isfinite(reference)
            if (np.isnan(got) != np.isnan(reference)).any():
                self.defect = "nan"
            elif errors[~finite].any():
                self.defect = self.defect or "infinity"
            got, reference, distances, errors = (x[finite].astype("f8") for x in (got, reference, distances, errors))
        self.error = max(self.error, float(errors.max(initial=0)))
        self.max_abs = max(self.max_abs, float(distances.max(initial=0)))
        self.inexact += int(np.count_nonzero(distances > OWN_SIZE * np.abs(reference) + FLOAT32.floor))
        self.product += float(np.dot(got, reference))
        self.got_square += square_sum(got)
        self.reference_square += square_sum(reference)

    @property
    def cosine(self) -> float | None:
        norms = math.sqrt(self.got_square) * math.sqrt(self.reference_square)
        if not (0 < norms < math.inf and math.isfinite(self.product)):
            return None
        return max(-1.0, min(1.0, self.product / norms))


def _measure(diff: OutputDiff, got: Array, reference: Array) -> OutputDiff:
    scale = scale_of(reference)
    pictures = Pictures(got.shape)
    totals = _Totals()
    squares = _Squares()
    for start, (ours, theirs) in blocks(got, reference, size=pictures.block_size):
        distances, errors = errors_of(ours, theirs, scale)
        pictures.add(start, errors, float(errors.max()))
        totals.add(ours, theirs, distances, errors)
        squares.add(ours, theirs)
    worst = pictures.worst(got, reference)
    off = pictures.count_above(MATCH)
    if not is_float(got):  # Counted apart, as float64 cannot tell large integers from their neighbours.
        unequal = got != reference
        off = int(np.count_nonzero(unequal))
        worst = worst or (element_at(got, reference, int(np.argmax(unequal))),)
        totals.defect = "integers"
        totals.max_abs = max(totals.max_abs, 1.0)
    diff = replace(
        diff,
        error=totals.error,
        max_abs=totals.max_abs,
        cosine=totals.cosine,
        worst_index=worst[0].index if worst else None,
        share_inexact=totals.inexact / got.size,
    )
    matches = totals.defect is None and totals.error <= MATCH
    if not matches or totals.inexact:
        relative_l2, magnitude = squares.spread
        diff = replace(diff, relative_l2=relative_l2, magnitude=magnitude)
    if matches:
        return replace(diff, status="match")
    return replace(
        diff,
        defect=totals.defect,
        note=_NOTES[totals.defect] if totals.defect else "",
        share_off=off / got.size,
        worst=worst,
        histogram=pictures.histogram(),
        heatmap=pictures.heatmap(),
    )


def _within(got: Array, reference: Array, tolerance: Tolerance) -> bool:
    if not is_float(got) and not any(tolerance):
        return identical(got, reference)
    return all(
        np.isclose(ours.astype("f8"), theirs.astype("f8"), *tolerance, equal_nan=True).all()
        for _, (ours, theirs) in blocks(got, reference)
    )


def _top_class_agrees(name: str, got: Array, reference: Array) -> bool | None:
    """Asked only of what is named like logits, or shaped like a batch of class scores."""
    if not is_float(got) or got.ndim == 0 or got.size == 0 or got.shape[-1] < 2:
        return None
    named = any(word in name.lower() for word in ("logit", "prob", "score", "class", "softmax"))
    if not named and (got.ndim != 2 or any(word in name.lower() for word in _NO_CLASSES)):
        return None
    classes = got.shape[-1]
    rows = blocks(got, reference, size=max(BLOCK // classes, 1) * classes)  # Argmax is 100 times slower in float16.
    return all(np.array_equal(*(each.reshape(-1, classes).argmax(-1) for each in pair)) for _, pair in rows)
