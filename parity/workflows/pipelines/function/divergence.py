"""Where a run of the function left the recorded one, and by how little."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from parity.judge import limits
from parity.judge.blocks import is_float
from parity.judge.compare import compare, distance
from parity.model.traits import traits_of
from parity.records.jobs import Array, Tensors
from parity.records.pipeline import Parting
from parity.report.wording import number
from parity.workflows.pipelines.function.trace import Call, Trace


def largest_distance(ours: Tensors | None, theirs: Tensors | None) -> float:
    """Over the tensors that both have: one that stayed on the device is in neither's way."""
    ours, theirs = ours or {}, theirs or {}
    return max((distance(ours[name], theirs[name]) for name in ours if name in theirs), default=0.0)


def envelope_of(call: Call) -> float:
    model = call.stage.model
    return max(limits.wide_budget(traits_of(model), spec.name).error for spec in model.outputs)


def shared_path(trace: Trace, recording: Trace) -> list[float]:
    """How far each call's feeds are from the recorded ones, up to the first that is another call altogether."""
    distances = []
    for ours, theirs in zip(trace.calls, recording.calls, strict=False):
        far = largest_distance(ours.feeds, theirs.feeds) if ours.stage is theirs.stage else math.inf
        if far == math.inf:
            break
        distances.append(far)
    return distances


def find_divergence(trace: Trace, recording: Trace, path: Sequence[float]) -> tuple[Parting, str] | None:
    """The call after which the feeds first jump; else the first whose choice differs; else where drift sets in."""
    pairs = list(zip(trace.calls, recording.calls, strict=False))[: len(path)]
    if not pairs:
        return None

    def feeds_next(limit: Callable[[Call], float]) -> Callable[[int], bool]:
        return lambda at: at + 1 < len(path) and path[at + 1] > limit(pairs[at][0])

    place = len(pairs) - 1 if len(path) < max(len(trace.calls), len(recording.calls)) else None
    for sign in (
        feeds_next(envelope_of),
        lambda at: _other_choice(*pairs[at]) is not None,
        feeds_next(lambda call: limits.MATCH),
    ):
        place = next(filter(sign, range(len(pairs))), None) if place is None else place
    if place is None:  # Nothing that was fed shows it, so the function parted on what it kept for itself.
        place = max(range(len(pairs)), key=lambda at: (largest_distance(*(c.run.outputs for c in pairs[at])), at))
    ours, theirs = pairs[place]
    return _other_choice(ours, theirs) or _largest_difference(ours, theirs)


def _float_outputs(ours: Call, theirs: Call) -> list[tuple[str, Array, Array]]:
    got, expected = ours.run.outputs or {}, theirs.run.outputs or {}
    pairs = ((name, got[name], expected[name]) for name in got if name in expected)
    return [(name, a, b) for name, a, b in pairs if is_float(b) and b.size and a.shape == b.shape]


def _other_choice(ours: Call, theirs: Call) -> tuple[Parting, str] | None:
    """For outputs that hold scores: the last row whose largest element is another one."""
    for name, got, expected in _float_outputs(ours, theirs):
        if got.ndim == 1:
            got, expected = got[None], expected[None]
        if compare(name, got, expected).top_class_agrees is not False:
            continue
        got, expected = (each.reshape(-1, each.shape[-1]) for each in (got, expected))
        row = np.flatnonzero(got.argmax(-1) != expected.argmax(-1))[-1]
        chosen, wanted = int(got[row].argmax()), int(expected[row].argmax())
        margin = float(expected[row, wanted]) - float(expected[row, chosen])
        words = f"'{name}' is largest at {chosen} and not at {wanted}, which led by a margin of {number(margin)}"
        return Parting(ours.stage.name, ours.step, name, margin), f"{words} on the reference"
    return None


def _largest_difference(ours: Call, theirs: Call) -> tuple[Parting, str]:
    diffs = [compare(*each) for each in _float_outputs(ours, theirs)]
    widest = max(diffs, key=lambda diff: diff.error or 0.0, default=None)
    if widest is None or not widest.max_abs:
        return Parting(ours.stage.name, ours.step, "", 0.0), "outputs agree: a margin from an earlier step decided"
    words = f"'{widest.name}' differs by a margin of at most {number(widest.max_abs)}"
    return Parting(ours.stage.name, ours.step, widest.name, widest.max_abs), words
