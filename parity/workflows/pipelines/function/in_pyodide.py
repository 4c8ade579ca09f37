"""The function under Pyodide: on the reference's recorded outputs, and free on each web target."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from dataclasses import replace

from parity.judge import limits
from parity.judge.compare import compare_all, distance_of
from parity.locate.outcome import Outcome
from parity.records.errors import UnavailableError, UsageError
from parity.records.results import Finding, OutputDiff
from parity.report.wording import output_text
from parity.targets.base import Target
from parity.workflows.pipelines.function.end_to_end import EndToEndPass, EndToEndRun
from parity.workflows.pipelines.function.remote import Lacking, PageLost, PythonPage, RemoteFunction
from parity.workflows.pipelines.function.returned import compare_returned
from parity.workflows.pipelines.function.stages import Setting
from parity.workflows.pipelines.function.steps import Lane
from parity.workflows.pipelines.function.trace import Call, Function, Trace, follow, playback

_HALF_ROUNDING = 2e-3  # Two steps of float16.
_FIX = "numpy's default integer is 32 bits wide in Pyodide. Give integer arrays a dtype, such as np.int64."


class PyodidePass:
    def __init__(self, setting: Setting, function: Function, targets: Sequence[Target]) -> None:
        self.targets = [target for target in targets if target.spec.kind == "web"]
        if not self.targets:
            raise UsageError("Under Pyodide `run` goes to onnxruntime-web, so it needs a web target: -t web")
        page = PythonPage.of(setting.options.machine, setting.engine.pool.shared)
        self._setting, self._remote = setting, RemoteFunction(function, page, setting.options.timeout)
        self._played_back: EndToEndRun | None = None
        with contextlib.suppress(UnavailableError):  # Told when the function is called.
            page.warm_up()

    def run(self, lane: Lane, end_to_end: EndToEndPass) -> Trace:
        return _complete(end_to_end.run(lane, self._remote, may_keep=False))

    def judge(
        self, lane: Lane, trace: Trace, locked: Sequence[Outcome], end_to_end: EndToEndPass, recording: Trace
    ) -> EndToEndRun:
        """Recorded outputs come first: on them, drift can excuse nothing."""
        if lost := _lost_page(trace):
            return lost
        self._played_back = self._played_back or self._play_back(recording, end_to_end)
        if self._played_back.status != "match":
            return replace(self._played_back, trace=trace)
        return end_to_end.judge(lane, trace, locked)

    def _play_back(self, recording: Trace, end_to_end: EndToEndPass) -> EndToEndRun:
        self._setting.engine.progress("running the function in Pyodide, on the recorded outputs")
        trace = _complete(follow(self._remote, self._setting, playback(recording.calls)))
        if lost := _lost_page(trace):
            return lost
        what, outputs = self._first_difference(trace, recording)
        if not what:
            return EndToEndRun(trace)
        if end_to_end.unrepeatable:
            return EndToEndRun(trace).judged("untestable", end_to_end.unrepeatable)
        evidence = (trace.raised.traceback,) if trace.raised else ()
        message = f"Under Pyodide, given the very outputs that CPython got, the function {what}."
        return EndToEndRun(trace, "mismatch", outputs, (Finding("pyodide-differs", "error", message, _FIX, evidence),))

    def _first_difference(self, trace: Trace, recording: Trace) -> tuple[str, tuple[OutputDiff, ...]]:
        for ours, theirs in zip(trace.calls, recording.calls, strict=False):
            if wrong := _past_rounding(_compare_feeds(ours, theirs)):
                return f"feeds {ours.name} another '{wrong[0].name}': {output_text(wrong[0])}", wrong
        if trace.raised:
            return f"raises {trace.raised.where}", ()
        if trace.returned is None or len(trace.calls) < len(recording.calls):
            where = f"after {trace.calls[-1].name}" if trace.calls else "before its first step"
            return f"takes another path {where}", ()
        diffs = compare_returned(trace.returned, recording.returned or {}, self._setting.options.tolerance)
        wrong = _past_rounding(diffs)
        return f"returns another '{wrong[0].name}'" if wrong else "", wrong


def _compare_feeds(ours: Call, theirs: Call) -> list[OutputDiff]:
    """onnxruntime-web converts nothing, so a type that is wrong under Pyodide alone breaks the app."""
    retyped = [
        OutputDiff(name, "mismatch", defect="type", note=f"has type {dtype}, expected {ours.feeds[name].dtype.name}")
        for name, dtype in ours.given_types.items()
        if name not in theirs.given_types
    ]
    return [*compare_all(ours.feeds, theirs.feeds), *retyped]


def _past_rounding(diffs: Sequence[OutputDiff]) -> tuple[OutputDiff, ...]:
    def limit(diff: OutputDiff) -> float:
        return _HALF_ROUNDING if diff.dtype == "float16" else limits.MATCH

    differing = (diff for diff in diffs if diff.status != "match")
    return tuple(diff for diff in differing if diff.within_tolerance is False or distance_of(diff) > limit(diff))


def _complete(trace: Trace) -> Trace:
    if trace.raised and isinstance(trace.raised.error, Lacking):
        raise UsageError(
            "Under Pyodide the function has numpy, the standard library, and the files in its own folder and the "
            f"working one. It needs more:\n{trace.raised.traceback}"
        )
    return trace


def _lost_page(trace: Trace) -> EndToEndRun | None:
    error = trace.raised.error if trace.raised else None
    if isinstance(error, UnavailableError):
        return EndToEndRun(trace).judged("untestable", Finding(error.code, "error", error.message, error.fix))
    if isinstance(error, PageLost):
        code = error.kind if error.kind in ("timeout", "crash") else "unknown"
        finding = Finding(code, "error", "The page that runs Pyodide failed.", evidence=(str(error),))
        return EndToEndRun(trace).judged("error", finding)
    return None
