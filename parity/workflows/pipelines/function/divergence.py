"""Finds the call at which a free run left the recording, and how small a difference decided it."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from parity.judge import limits
from parity.judge.blocks import is_float
from parity.judge.compare import compare, distance
from parity.model.traits import traits_of
from parity.records.jobs import Array, Tensors
from parity.records.pipeline import Parting
from parity.report.wording import number
from parity.workflows.pipelines.function.trace import Call, Trace


@dataclass(frozen=True)
class Divergence:
    parting: Parting
    explanation: str  # A clause about the margin, for a finding's message.


def largest_distance(got: Tensors | None, expected: Tensors | None) -> float:
    """Return the largest distance between tensors of the same name. One that stayed on the device is skipped."""
    got = got or {}
    expected = expected or {}
    return max((distance(got[name], expected[name]) for name in got if name in expected), default=0.0)


def rounding_limit(call: Call) -> float:
    """Return the largest error that rounding can explain in any output of the call's model."""
    model = call.stage.model
    return max(limits.wide_budget(traits_of(model), spec.name).error for spec in model.outputs)


def feed_distances(trace: Trace, recording: Trace) -> list[float]:
    """Return how far each call's feeds are from the recorded ones.

    The list ends where the runs take different paths: at another stage, or at feeds that cannot be compared.
    """
    distances = []
    for call, recorded in zip(trace.calls, recording.calls, strict=False):
        if call.stage is not recorded.stage:
            break
        gap = largest_distance(call.feeds, recorded.feeds)
        if gap == math.inf:
            break
        distances.append(gap)
    return distances


def find_divergence(
    trace: Trace, recording: Trace, distances: Sequence[float], scores: str | None
) -> Divergence | None:
    """Find the call after which the run left the recording. `distances` comes from `feed_distances`.

    A text leaves it at its first other token, which the last row of the output `scores` chose.
    """
    if scores:
        others = (
            _other_token(call, recorded, scores) for call, recorded in zip(trace.calls, recording.calls, strict=False)
        )
        return next(filter(None, others), None)
    if not distances:
        return None
    index = _index_of_divergence(trace, recording, distances)
    call = trace.calls[index]
    recorded = recording.calls[index]
    return _argmax_difference(call, recorded) or _largest_difference(call, recorded)


def _other_token(call: Call, recorded: Call, scores: str) -> Divergence | None:
    got, expected = ((each.run.outputs or {})[scores] for each in (call, recorded))
    return _other_choice(call, scores, got.reshape(-1, got.shape[-1])[-1], expected.reshape(-1, expected.shape[-1])[-1])


def _other_choice(call: Call, output: str, got: Array, expected: Array) -> Divergence | None:
    """Describe a row of scores whose argmax is not the recorded one."""
    chosen = int(got.argmax())
    wanted = int(expected.argmax())
    if chosen == wanted:
        return None
    margin = float(expected[wanted]) - float(expected[chosen])
    explanation = (
        f"'{output}' is largest at {chosen} and not at {wanted}, "
        f"which led by a margin of {number(margin)} on the reference"
    )
    return Divergence(Parting(call.stage.name, call.step, output, margin), explanation)


def _index_of_divergence(trace: Trace, recording: Trace, distances: Sequence[float]) -> int:
    """Try each sign of divergence in turn, from the surest to the weakest."""
    shared_count = len(distances)
    if shared_count < max(len(trace.calls), len(recording.calls)):  # The runs went on to different calls.
        return shared_count - 1
    distances_after = list(enumerate(distances[1:]))
    for index, gap in distances_after:
        if gap > rounding_limit(trace.calls[index]):  # The next feeds jump.
            return index
    for index in range(shared_count):
        if _argmax_difference(trace.calls[index], recording.calls[index]):
            return index
    for index, gap in distances_after:
        if gap > limits.MATCH:  # The next feeds begin to drift.
            return index

    def output_distance(index: int) -> float:
        return largest_distance(trace.calls[index].run.outputs, recording.calls[index].run.outputs)

    # No feed shows it, so the function diverged on values that it kept for itself. Of equal calls, take the last.
    return max(reversed(range(shared_count)), key=output_distance)


def _float_outputs(call: Call, recorded: Call) -> Iterator[tuple[str, Array, Array]]:
    """Yield the name, value and recorded value of each float output that can be compared element by element."""
    recorded_outputs = recorded.run.outputs or {}
    for name, got in (call.run.outputs or {}).items():
        expected = recorded_outputs.get(name)
        if expected is not None and is_float(expected) and expected.size and got.shape == expected.shape:
            yield name, got, expected


def _argmax_difference(call: Call, recorded: Call) -> Divergence | None:
    """Describe the last row of scores, in the first output that has one, whose argmax is not the recorded one."""
    for name, got, expected in _float_outputs(call, recorded):
        if got.ndim == 1:
            got = got[None]
            expected = expected[None]
        if compare(name, got, expected).top_class_agrees is not False:
            continue
        got_rows = got.reshape(-1, got.shape[-1])
        expected_rows = expected.reshape(-1, expected.shape[-1])
        row = np.flatnonzero(got_rows.argmax(-1) != expected_rows.argmax(-1))[-1]
        return _other_choice(call, name, got_rows[row], expected_rows[row])
    return None


def _largest_difference(call: Call, recorded: Call) -> Divergence:
    diffs = [compare(name, got, expected) for name, got, expected in _float_outputs(call, recorded)]
    largest = max(diffs, key=lambda diff: diff.error or 0.0, default=None)
    if largest is None or not largest.max_abs:
        explanation = "outputs agree: a margin from an earlier step decided"
        return Divergence(Parting(call.stage.name, call.step, "", 0.0), explanation)
    explanation = f"'{largest.name}' differs by a margin of at most {number(largest.max_abs)}"
    return Divergence(Parting(call.stage.name, call.step, largest.name, largest.max_abs), explanation)
