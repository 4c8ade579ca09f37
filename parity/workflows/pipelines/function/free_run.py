"""The free pass: the function runs end to end on a target's own outputs, and that run is judged."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from parity.judge import limits, reasons
from parity.judge.blocks import is_float
from parity.judge.facts import Facts
from parity.locate.outcome import Outcome
from parity.records.jobs import Array, Expected, Run, Tensors
from parity.records.pipeline import Parting
from parity.records.results import Culprit, Finding, OutputDiff
from parity.records.status import Status, passes
from parity.workflows.pipelines.function.divergence import (
    feed_distances,
    find_divergence,
    largest_distance,
    rounding_limit,
)
from parity.workflows.pipelines.function.returned import compare_returned, count_non_finite
from parity.workflows.pipelines.function.stages import PipelineContext, Stage
from parity.workflows.pipelines.function.steps import StageRunner, StepJudge
from parity.workflows.pipelines.function.trace import Call, Function, Trace, playback, trace_function

# A loop that ends on the reference need not end on a target, so a free run gets a limited number of calls.
_TIMES_AS_MANY = 10
_MORE_CALLS = 1000


@dataclass(frozen=True)
class FreeRun:
    """A run of the function on one target's own outputs, and the verdict on it."""

    trace: Trace
    status: Status = "match"
    outputs: tuple[OutputDiff, ...] = ()  # What it returned, against the recording.
    findings: tuple[Finding, ...] = ()
    culprits: tuple[Culprit, ...] = ()
    divergence: Parting | None = None

    def with_verdict(self, status: Status, *findings: Finding) -> FreeRun:
        """Return a copy with these findings added, in which the run and each differing output have this status."""
        outputs = tuple(each if each.status == "match" else replace(each, status=status) for each in self.outputs)
        return replace(self, status=status, outputs=outputs, findings=(*self.findings, *findings))

    @property
    def returned_the_same(self) -> bool:
        return self.trace.returned is not None and all(output.status == "match" for output in self.outputs)


class FreePass:
    """Runs the function on a target's own outputs, and works out why the result is not the recorded one."""

    def __init__(self, context: PipelineContext, function: Function, recording: Trace) -> None:
        self._context = context
        self._function = function
        self._recording = recording

    def run(self, runner: StageRunner, function: Function | None = None, *, may_keep: bool = True) -> Trace:
        """Run the function, or `function` in its place. With `may_keep`, outputs may stay on the device if it asks."""
        call_numbers = iter(range(1, _TIMES_AS_MANY * len(self._recording.calls) + _MORE_CALLS))

        def answer(stage: Stage, feeds: Tensors, extra: Mapping[str, Any]) -> Run | None:
            number = next(call_numbers, None)
            self._context.engine.progress(f"running from end to end on {runner.target.id}: call {number}")
            if number is None:
                return None
            return runner.run(stage, feeds, extra)

        return trace_function(function or self._function, self._context, answer, may_keep=may_keep)

    def judge(self, runner: StageRunner, trace: Trace, locked: Sequence[Outcome]) -> FreeRun:
        """Judge a free run. `locked` has the same target's outcome for each recorded call."""
        free_run = FreeRun(trace, outputs=self._compare_returned(trace))
        if trace.failed_call:
            return self._judge_failed_call(runner, free_run)
        if free_run.returned_the_same and any(outcome.facts.is_reference for outcome in locked):
            return free_run.with_verdict("untestable", reasons.IS_REFERENCE)
        bad_step = _first_bad_step(self._recording.calls, locked)
        if bad_step:
            return free_run if free_run.returned_the_same else _blame_locked_step(free_run, *bad_step)
        if trace.kept and (not free_run.returned_the_same or self._has_large_difference(trace)):
            # A call can be judged only with all its inputs and outputs, so run again with nothing left on the device.
            trace = self.run(runner, may_keep=False)
            finding = _kept_outputs_finding(free_run.trace, trace)
            if finding:
                return free_run.with_verdict("mismatch", finding)
        if free_run.returned_the_same:
            return free_run
        return self._judge_divergence(runner, free_run, trace, locked)

    def _compare_returned(self, trace: Trace) -> tuple[OutputDiff, ...]:
        if trace.returned is None or self._recording.returned is None:
            return ()
        return compare_returned(trace.returned, self._recording.returned, self._context.options.tolerance)

    def _judge_failed_call(self, runner: StageRunner, free_run: FreeRun) -> FreeRun:
        """Judge a run that ended because its last call gave no outputs."""
        calls = free_run.trace.calls
        failed = calls[-1]
        steps = StepJudge(self._context, calls, recorded=True)
        outcome = steps.judge(runner, failed, replace(failed.run, outputs=None), skip_replay=True)
        causes = [finding for finding in outcome.findings if finding.severity == "error"]
        where = Finding("bad-step", "info", f"The end-to-end run stopped at {failed.name}.")
        status: Status = "untestable" if outcome.values == "untestable" else "error"
        return free_run.with_verdict(status, *causes, where)

    def _has_large_difference(self, trace: Trace) -> bool:
        """Return True if some call's outputs are further from the recorded ones than rounding explains."""
        return any(
            largest_distance(call.run.outputs, recorded.run.outputs) > rounding_limit(call)
            for call, recorded in zip(trace.calls, self._recording.calls, strict=False)
        )

    def _judge_divergence(
        self, runner: StageRunner, free_run: FreeRun, trace: Trace, locked: Sequence[Outcome]
    ) -> FreeRun:
        """Judge a run whose result differs though every locked step passed. `trace` has all its tensors."""
        overflowed = _what_overflowed(trace, self._recording)
        if overflowed is None and self.not_repeatable:
            return free_run.with_verdict("untestable", self.not_repeatable)
        distances = feed_distances(trace, self._recording)
        divergence = find_divergence(trace, self._recording, distances, self._context.scores)
        where = ""
        if divergence:
            parting = divergence.parting
            free_run = replace(free_run, divergence=parting)
            where = (
                f"It parted from the reference after {parting.stage} step {parting.step}, "
                f"where {divergence.explanation}."
            )
        bad_call = self._first_bad_free_call(runner, trace, distances, locked)
        if bad_call:
            return _blame_free_call(free_run, *bad_call)
        return _judge_drift(free_run, trace, overflowed, where)

    def _first_bad_free_call(
        self, runner: StageRunner, trace: Trace, distances: Sequence[float], locked: Sequence[Outcome]
    ) -> tuple[Call, Outcome] | None:
        """Judge the free run's calls, up to where it left the recorded path, each on the inputs that it had.

        The outputs that the target gave then are judged. A second run of the same inputs might give others.
        """
        calls = trace.calls[: len(distances)]
        steps = StepJudge(self._context, calls, recorded=False)
        outcomes = []
        for call, feed_distance, locked_outcome in zip(calls, distances, locked, strict=False):
            self._context.engine.progress(f"judging {call.name} of the end-to-end run on {runner.target.id}")
            if feed_distance == 0 and largest_distance(call.run.outputs, locked_outcome.run.outputs) == 0:
                outcome = _passing_outcome(call)  # It repeats a locked step, and those have passed.
            else:
                outcome = steps.judge(runner, call, call.run)
            outcomes.append(outcome)
            if not passes(outcome.values):
                return call, steps.follow_up(runner, outcomes)[-1]
        return None

    @cached_property
    def not_repeatable(self) -> Finding | None:
        """The finding that the function behaves differently when given the recorded outputs again, or None."""
        again = trace_function(self._function, self._context, playback(self._recording.calls))
        distances = feed_distances(again, self._recording)
        same_feeds = len(distances) == len(self._recording.calls) and max(distances, default=0) <= limits.MATCH
        diffs = compare_returned(again.returned or {}, self._recording.returned or {})
        if same_feeds and all(diff.status == "match" for diff in diffs):
            return None
        message = "The function differs from one run to the next on the same outputs, so its result tests nothing."
        fix = "Seed its random numbers inside it, keep no state between runs, and return no times."
        return Finding("not-repeatable", "error", message, fix)


def _passing_outcome(call: Call) -> Outcome:
    return Outcome(call.feeds, Expected("none", None), call.run, Facts(None))


def _first_bad_step(calls: Sequence[Call], outcomes: Sequence[Outcome]) -> tuple[Call, Outcome] | None:
    """Return the first step that is wrong, or else the first that could not be judged."""
    steps = list(zip(calls, outcomes, strict=True))
    not_passed = [(call, outcome) for call, outcome in steps if not passes(outcome.values)]
    for call, outcome in not_passed:
        if outcome.wrong:
            return call, outcome
    return not_passed[0] if not_passed else None


def _blame_locked_step(free_run: FreeRun, call: Call, outcome: Outcome) -> FreeRun:
    status: Status = "mismatch" if outcome.wrong else "untestable"
    message = f"The end-to-end run differs too, after {call.name} came out as `{outcome.values}`."
    return free_run.with_verdict(status, Finding("bad-step", "error", message))


def _blame_free_call(free_run: FreeRun, call: Call, outcome: Outcome) -> FreeRun:
    status: Status = "mismatch" if outcome.wrong else "untestable"
    message = f"Each step is right on the reference's inputs, but from end to end {call.name} is `{outcome.values}`."
    free_run = replace(free_run, culprits=tuple(outcome.culprits))
    return free_run.with_verdict(status, Finding("bad-step", "error", message), *outcome.findings)


def _judge_drift(free_run: FreeRun, trace: Trace, overflowed: str | None, where: str) -> FreeRun:
    """Judge a run in which every call is right by what the drift led to. `where` is a sentence on the divergence."""
    if overflowed:
        message = f"{overflowed} is no longer finite. {where}"
        fix = "Keep the values that are fed back in range, or compute them in a wider type."
        return free_run.with_verdict("mismatch", Finding("overflow", "error", message, fix))
    if trace.raised:
        message = f"On this target's outputs alone, the function raised {trace.raised.where}. {where}"
        evidence = (trace.raised.traceback,)
        return free_run.with_verdict("mismatch", Finding("raised", "error", message, evidence=evidence))
    if trace.returned is None:
        message = (
            f"It did not end, as it does on the reference, and was stopped after {len(trace.calls):,} calls. {where}"
        )
        fix = "Give the function's loops a bound."
        return free_run.with_verdict("untestable", Finding("incomplete", "error", message, fix))
    message = f"Every step is right, but the pipeline amplifies rounding. {where}"
    fix = "Expect results to vary between devices here, and judge them by the task's own metric."
    if any(output.within_tolerance is False for output in free_run.outputs):  # Past the user's own limit.
        return free_run.with_verdict("mismatch", Finding("amplified", "error", message, fix))
    return free_run.with_verdict("rounding", Finding("amplified", "warning", message, fix))


def _kept_outputs_finding(kept: Trace, fetched: Trace) -> Finding | None:
    """Compare a run that left outputs on the device with one that fetched them.

    The same kernels get the same values in both, so rounding cannot explain a difference.
    """
    for kept_call, fetched_call in zip(kept.calls, fetched.calls, strict=False):
        gap = largest_distance(kept_call.run.outputs, fetched_call.run.outputs)
        if gap > limits.MATCH:
            message = (
                f"{kept_call.name} differs by {gap:.1e} when the cache stays on the device, and not when it is fetched."
            )
            fix = "Buffer reuse is at fault. Report it, and let the cache go through the CPU meanwhile."
            return Finding("needs-context", "error", message, fix)
    return None


def _what_overflowed(trace: Trace, recording: Trace) -> str | None:
    """Name a tensor or a returned value that is NaN or infinite, if the recording has none like it."""
    tensor = _first_non_finite_tensor(trace)
    if tensor and not _first_non_finite_tensor(recording):
        return tensor
    expected = recording.returned or {}
    for name, value in (trace.returned or {}).items():
        if count_non_finite(value) > count_non_finite(expected.get(name)):
            return f"'{name}'"
    return None


def _first_non_finite_tensor(trace: Trace) -> str | None:
    for call in trace.calls:
        for side, tensors in (("Input", call.feeds), ("Output", call.run.outputs or {})):
            for name, array in tensors.items():
                if _has_nan_or_plus_infinity(array):
                    return f"{side} '{name}' of {call.name}"
    return None


def _has_nan_or_plus_infinity(array: Array) -> bool:
    """Minus infinity is left out, because attention masks are made of it."""
    return is_float(array) and not (array < np.inf).all()
