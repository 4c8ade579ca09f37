"""One tensor against its reference."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from parity.judge.blocks import blocks, errors_of, identical, is_float, scale_of, square_sum
from parity.judge.limits import FLOAT32, MASK_BELOW, MATCH, OWN_SIZE
from parity.judge.pictures import Pictures, element_at
from parity.records.jobs import Array, Tensors
from parity.records.results import Defect, OutputDiff

Tolerance = tuple[float, float]  # The user's rtol and atol.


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
    apart = ours_square = theirs_square = 0.0
    with np.errstate(all="ignore"):
        for _, (ours, theirs) in blocks(got, reference):
            if not (theirs.min() > MASK_BELOW and theirs.max() < math.inf):
                ordinary = (theirs > MASK_BELOW) & (theirs < math.inf)
                ours, theirs = ours[ordinary], theirs[ordinary]
            apart += square_sum(ours - theirs)
            ours_square, theirs_square = ours_square + square_sum(ours), theirs_square + square_sum(theirs)
    if not apart:
        return 0.0, 1.0
    if not (math.isfinite(apart) and theirs_square):
        return math.inf, math.inf
    return math.sqrt(apart / theirs_square), math.sqrt(ours_square / theirs_square)


def distance_of(diff: OutputDiff) -> float:
    return math.inf if diff.defect or diff.error is None else diff.error


def _measure(diff: OutputDiff, got: Array, reference: Array) -> OutputDiff:
    scale, pictures = scale_of(reference), Pictures(got.shape)
    error = max_abs = product = got_square = reference_square = 0.0
    defect: Defect | None = None
    inexact = 0
    for start, (ours, theirs) in blocks(got, reference, size=pictures.block_size):
        distances, errors = errors_of(ours, theirs, scale)
        largest = float(errors.max())
        pictures.add(start, errors, largest)
        if errors.dtype == "f8":  # The careful path: there may be NaN or infinity.
            finite = np.isfinite(ours) & np.isfinite(theirs)
            if (np.isnan(ours) != np.isnan(theirs)).any():
                defect = "nan"
            elif errors[~finite].any():
                defect = defect or "infinity"
            ours, theirs, distances = (
                ours[finite].astype("f8"),
                theirs[finite].astype("f8"),
                distances[finite],
            )
            largest = float(errors[finite].max(initial=0))
        error, max_abs = max(error, largest), max(max_abs, float(distances.max(initial=0)))
        inexact += int(np.count_nonzero(distances > OWN_SIZE * np.abs(theirs) + FLOAT32.floor))
        product += float(np.dot(ours, theirs))
        got_square += square_sum(ours)
        reference_square += square_sum(theirs)
    worst, off = pictures.worst(got, reference), pictures.count_above(MATCH)
    if not is_float(got):  # Counted apart, as float64 cannot tell large integers from their neighbours.
        unequal = got != reference
        defect, off = "integers", int(np.count_nonzero(unequal))
        worst, max_abs = worst or (element_at(got, reference, int(np.argmax(unequal))),), max(max_abs, 1.0)
    norms = math.sqrt(got_square) * math.sqrt(reference_square)
    cosine = max(-1.0, min(1.0, product / norms)) if 0 < norms < math.inf and math.isfinite(product) else None
    diff = replace(diff, error=error, max_abs=max_abs, cosine=cosine, worst_index=worst[0].index if worst else None)
    relative_l2, magnitude = spread(got, reference) if defect or error > MATCH or inexact else (None, None)
    diff = replace(diff, share_inexact=inexact / got.size, relative_l2=relative_l2, magnitude=magnitude)
    if defect is None and error <= MATCH:
        return replace(diff, status="match")
    notes = {"nan": "has NaN in other places", "infinity": "has infinities in other places"}
    return replace(
        diff,
        defect=defect,
        note={**notes, "integers": "differs, and must be exact"}.get(defect or "", ""),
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
    """For what is named like logits, or shaped like a batch of class scores."""
    if not is_float(got) or got.ndim == 0 or got.size == 0 or got.shape[-1] < 2:
        return None
    named = any(word in name.lower() for word in ("logit", "prob", "score", "class", "softmax"))
    if not named and (got.ndim != 2 or any(word in name.lower() for word in ("embed", "hidden", "pool"))):
        return None
    return bool(np.array_equal(got.argmax(-1), reference.argmax(-1)))
