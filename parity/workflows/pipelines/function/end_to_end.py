"""The verdict on the function run end to end, on a target's own outputs. Reports call that the free run."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from parity.judge import limits
from parity.judge.blocks import is_float
from parity.judge.facts import Facts
from parity.locate.outcome import Outcome
from parity.records.jobs import Array, Expected, Run, Tensors
from parity.records.pipeline import Parting
from parity.records.results import Culprit, Finding, OutputDiff
from parity.records.status import Status, passes
from parity.workflows.pipelines.function.divergence import envelope_of, find_divergence, largest_distance, shared_path
from parity.workflows.pipelines.function.returned import compare_returned, not_finite
from parity.workflows.pipelines.function.stages import Setting, Stage
from parity.workflows.pipelines.function.steps import Lane, Steps
from parity.workflows.pipelines.function.trace import Call, Function, Trace, follow, playback

_MORE_CALLS, _TIMES_AS_MANY = 1000, 10  # A loop that ends on the reference need not end on a target.


@dataclass(frozen=True)
class EndToEndRun:
    trace: Trace
    status: Status = "match"
    outputs: tuple[OutputDiff, ...] = ()
    findings: tuple[Finding, ...] = ()
    culprits: tuple[Culprit, ...] = ()
    divergence: Parting | None = None

    def judged(self, status: Status, *findings: Finding) -> EndToEndRun:
        outputs = tuple(each if each.status == "match" else replace(each, status=status) for each in self.outputs)
        return replace(self, status=status, outputs=outputs, findings=(*self.findings, *findings))


class EndToEndPass:
    def __init__(self, setting: Setting, function: Function, recording: Trace) -> None:
        self._setting, self._function, self._recording = setting, function, recording

    def run(self, lane: Lane, function: Function | None = None, *, may_keep: bool = True) -> Trace:
        allowed = iter(range(1, _TIMES_AS_MANY * len(self._recording.calls) + _MORE_CALLS))

        def answer(stage: Stage, feeds: Tensors, extra: Mapping[str, Any]) -> Run | None:
            number = next(allowed, None)
            self._setting.engine.progress(f"free run on {lane.target.id}: call {number}")
            return lane.run(stage, feeds, extra) if number else None

        return follow(function or self._function, self._setting, answer, may_keep=may_keep)

    def judge(self, lane: Lane, trace: Trace, locked: Sequence[Outcome]) -> EndToEndRun:
        """`locked` has the target's outcome for each recorded call."""
        end_to_end = EndToEndRun(trace)
        if trace.returned is not None and self._recording.returned is not None:
            outputs = compare_returned(trace.returned, self._recording.returned, self._setting.options.tolerance)
            end_to_end = replace(end_to_end, outputs=outputs)
        same = trace.returned is not None and all(output.status == "match" for output in end_to_end.outputs)
        bad = [
            (call, each) for call, each in zip(self._recording.calls, locked, strict=True) if not passes(each.values)
        ]
        if bad and not same:
            return self._after_bad_step(lane, end_to_end, *min(bad, key=lambda each: not each[1].wrong))
        if trace.failed_call:
            return self._failed(lane, end_to_end)
        if trace.kept and not bad and (not same or self._strays(trace)):
            trace = self.run(lane, may_keep=False)  # Only so can its calls be judged.
            if finding := _kept_differently(end_to_end.trace, trace):
                return end_to_end.judged("mismatch", finding)
        return end_to_end if same else self._diverged(lane, end_to_end, trace, locked)

    def _after_bad_step(self, lane: Lane, end_to_end: EndToEndRun, call: Call, outcome: Outcome) -> EndToEndRun:
        if end_to_end.trace.failed_call:
            return self._failed(lane, end_to_end)
        status: Status = "mismatch" if outcome.wrong else "untestable"
        message = f"The free run differs too, after {call.name} came out as `{outcome.values}`."
        return end_to_end.judged(status, Finding("bad-step", "error", message))

    def _failed(self, lane: Lane, end_to_end: EndToEndRun) -> EndToEndRun:
        calls = end_to_end.trace.calls
        steps = Steps(self._setting, calls, recorded=True)
        outcome = steps.judge(lane, calls[-1], replace(calls[-1].run, outputs=None), briefly=True)
        where = Finding("bad-step", "info", f"The free run ended at {calls[-1].name}.")
        causes = (finding for finding in outcome.findings if finding.severity == "error")
        return end_to_end.judged("untestable" if outcome.values == "untestable" else "error", *causes, where)

    def _strays(self, trace: Trace) -> bool:
        """Whether some call's outputs are far from the recorded ones, though the result is the same."""
        pairs = zip(trace.calls, self._recording.calls, strict=False)
        return any(largest_distance(ours.run.outputs, theirs.run.outputs) > envelope_of(ours) for ours, theirs in pairs)

    def _diverged(self, lane: Lane, end_to_end: EndToEndRun, trace: Trace, locked: Sequence[Outcome]) -> EndToEndRun:
        """The result differs, though every locked step is fine."""
        lost = _lost_finiteness(trace, self._recording)
        if lost is None and self.unrepeatable:
            return end_to_end.judged("untestable", self.unrepeatable)
        path = shared_path(trace, self._recording)
        divergence, margin = find_divergence(trace, self._recording, path) or (None, "")
        end_to_end = replace(end_to_end, divergence=divergence)
        as_locked = [
            far == 0 and largest_distance(call.run.outputs, outcome.run.outputs) == 0
            for far, call, outcome in zip(path, trace.calls, locked, strict=False)
        ]
        if found := self._first_bad_own_call(lane, trace.calls[: len(path)], as_locked):
            return _with_bad_call(end_to_end, *found)
        where = (
            f"It parted from the reference after {divergence.stage} step {divergence.step}, where {margin}."
            if divergence
            else ""
        )
        if lost:
            fix = "Keep the values that are fed back in range, or compute them in a wider type."
            return end_to_end.judged(
                "mismatch", Finding("overflow", "error", f"{lost} is no longer finite. {where}", fix)
            )
        if raised := trace.raised:
            message = f"On this target's outputs alone, the function raised {raised.where}. {where}"
            return end_to_end.judged("mismatch", Finding("raised", "error", message, evidence=(raised.traceback,)))
        past_limit = any(output.within_tolerance is False for output in end_to_end.outputs)
        if trace.returned is None:
            message = (
                f"It did not end, as it does on the reference, and was stopped after {len(trace.calls):,} calls. "
                f"{where}"
            )
            return end_to_end.judged(
                "untestable", Finding("incomplete", "error", message, "Give the function's loops a bound.")
            )
        message = f"Every step is right, but the pipeline amplifies rounding. {where}"
        fix = "Expect results to vary between devices here, and judge them by the task's own metric."
        finding = Finding("amplified", "error" if past_limit else "warning", message, fix)
        return end_to_end.judged("mismatch" if past_limit else "rounding", finding)

    def _first_bad_own_call(
        self, lane: Lane, calls: Sequence[Call], as_locked: Sequence[bool]
    ) -> tuple[Call, Outcome] | None:
        """What is judged is what the target gave in the free run, not a second run of the same inputs."""
        steps, outcomes = Steps(self._setting, calls, recorded=False), []
        try:
            for call, judged_before in zip(calls, as_locked, strict=True):
                self._setting.engine.progress(f"judging the free run's {call.name} on {lane.target.id}")
                outcomes.append(_passed(call) if judged_before else steps.judge(lane, call, call.run))
                if not passes(outcomes[-1].values):
                    return call, steps.follow_up(lane, outcomes)[-1]
            return None
        finally:
            steps.close()

    @cached_property
    def unrepeatable(self) -> Finding | None:
        """Whether the function differs from itself, given the very same outputs."""
        again = follow(self._function, self._setting, playback(self._recording.calls))
        path = shared_path(again, self._recording)
        feeds_alike = len(path) == len(self._recording.calls) and max(path, default=0) <= limits.MATCH
        diffs = compare_returned(again.returned or {}, self._recording.returned or {})
        if feeds_alike and all(diff.status == "match" for diff in diffs):
            return None
        message = "The function differs from one run to the next on the same outputs, so its result tests nothing."
        fix = "Seed its random numbers inside it, keep no state between runs, and return no times."
        return Finding("not-repeatable", "error", message, fix)


def _passed(call: Call) -> Outcome:
    return Outcome(call.feeds, Expected("none", None), call.run, Facts(None))


def _with_bad_call(end_to_end: EndToEndRun, call: Call, outcome: Outcome) -> EndToEndRun:
    message = f"Every recorded step is fine, but on the inputs of its own free run {call.name} is `{outcome.values}`."
    culprits = tuple(outcome.culprits)
    status: Status = "mismatch" if outcome.wrong else "untestable"
    return replace(end_to_end, culprits=culprits).judged(
        status, Finding("bad-step", "error", message), *outcome.findings
    )


def _kept_differently(kept: Trace, fetched: Trace) -> Finding | None:
    """The same kernels get the same values in both, so no rounding can part them."""
    for ours, theirs in zip(kept.calls, fetched.calls, strict=False):
        if (far := largest_distance(ours.run.outputs, theirs.run.outputs)) > limits.MATCH:
            message = (
                f"{ours.name} differs by {far:.1e} when the cache stays on the device, and not when it is fetched."
            )
            fix = "Buffer reuse is at fault. Report it, and let the cache go through the CPU meanwhile."
            return Finding("needs-context", "error", message, fix)
    return None


def _lost_finiteness(trace: Trace, recording: Trace) -> str | None:
    """What is NaN or infinite in a run, where the recorded one has no such thing."""
    inside = _first_spoilt(trace)
    if inside and not _first_spoilt(recording):
        return inside
    expected = recording.returned or {}
    spoilt = (
        name for name, leaf in (trace.returned or {}).items() if not_finite(leaf) > not_finite(expected.get(name))
    )
    return next((f"'{name}'" for name in spoilt), None)


def _first_spoilt(trace: Trace) -> str | None:
    def spoilt(array: Array) -> bool:
        return is_float(array) and not (array < np.inf).all()  # Minus infinity is a mask.

    for call in trace.calls:
        for side, tensors in (("Input", call.feeds), ("Output", call.run.outputs or {})):
            if name := next((name for name in tensors if spoilt(tensors[name])), None):
                return f"{side} '{name}' of {call.name}"
    return None
