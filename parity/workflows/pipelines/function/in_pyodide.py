"""The pass that `--pyodide` adds: the function runs in a page, on the recorded outputs and on each web target's own."""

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
from parity.workflows.pipelines.function.free_run import FreePass, FreeRun
from parity.workflows.pipelines.function.remote import MissingInPageError, PageLostError, PyodidePage, RemoteFunction
from parity.workflows.pipelines.function.returned import compare_returned
from parity.workflows.pipelines.function.stages import PipelineContext
from parity.workflows.pipelines.function.steps import StageRunner
from parity.workflows.pipelines.function.trace import Call, Function, Trace, playback, trace_function

_HALF_ROUNDING = 2e-3  # Two units in the last place of a float16.
_FIX = "numpy's default integer is 32 bits wide in Pyodide. Give integer arrays a dtype, such as np.int64."


class PyodidePass:
    """Runs the function in a page, where numpy is not quite CPython's."""

    def __init__(self, context: PipelineContext, function: Function, targets: Sequence[Target]) -> None:
        self.targets = [target for target in targets if target.spec.kind == "web"]
        if not self.targets:
            raise UsageError("Under Pyodide `run` goes to onnxruntime-web, so it needs a web target: -t web")
        page = PyodidePage.of(context.options.machine, context.engine.pool.shared)
        self._context = context
        self._remote = RemoteFunction(function, page, context.options.timeout)
        self._played_back: FreeRun | None = None
        with contextlib.suppress(UnavailableError):  # It is raised again, and reported, when the function is called.
            page.warm_up()

    def run(self, runner: StageRunner, free_pass: FreePass) -> Trace:
        trace = free_pass.run(runner, self._remote, may_keep=False)
        _require_dependencies(trace)
        return trace

    def judge(
        self, runner: StageRunner, trace: Trace, locked: Sequence[Outcome], free_pass: FreePass, recording: Trace
    ) -> FreeRun:
        """Judge the page's run on the target's own outputs. `locked` has its outcomes on the recorded inputs.

        The function is first tried there on the recorded outputs, once for all targets. Drift cannot explain a
        difference in that run, so it is Pyodide's.
        """
        failure = _page_failure(trace)
        if failure:
            return failure
        if self._played_back is None:
            self._played_back = self._play_back(recording, free_pass)
        if self._played_back.status != "match":
            return replace(self._played_back, trace=trace)
        return free_pass.judge(runner, trace, locked)

    def _play_back(self, recording: Trace, free_pass: FreePass) -> FreeRun:
        self._context.engine.progress("running the function in Pyodide, on the recorded outputs")
        trace = trace_function(self._remote, self._context, playback(recording.calls))
        _require_dependencies(trace)
        failure = _page_failure(trace)
        if failure:
            return failure
        difference, outputs = self._first_difference(trace, recording)
        if not difference:
            return FreeRun(trace)
        if free_pass.not_repeatable:
            return FreeRun(trace).with_verdict("untestable", free_pass.not_repeatable)
        evidence = (trace.raised.traceback,) if trace.raised else ()
        message = f"Under Pyodide, given the very outputs that CPython got, the function {difference}."
        return FreeRun(trace, "mismatch", outputs, (Finding("pyodide-differs", "error", message, _FIX, evidence),))

    def _first_difference(self, trace: Trace, recording: Trace) -> tuple[str, tuple[OutputDiff, ...]]:
        """Return what the function did differently, as words to follow "the function", and the diffs that show it."""
        for call, recorded in zip(trace.calls, recording.calls, strict=False):
            wrong = _past_rounding(_compare_feeds(call, recorded))
            if wrong:
                return f"feeds {call.name} another '{wrong[0].name}': {output_text(wrong[0])}", wrong
        if trace.raised:
            return f"raises {trace.raised.where}", ()
        if trace.returned is None or len(trace.calls) < len(recording.calls):
            return f"takes another path {trace.position}", ()
        diffs = compare_returned(trace.returned, recording.returned or {}, self._context.options.tolerance)
        wrong = _past_rounding(diffs)
        if wrong:
            return f"returns another '{wrong[0].name}'", wrong
        return "", ()


def _compare_feeds(call: Call, recorded: Call) -> list[OutputDiff]:
    """Compare values and types. onnxruntime-web converts nothing, so a type that only Pyodide gives breaks the app."""
    diffs = list(compare_all(call.feeds, recorded.feeds))
    for name, dtype in call.converted_from.items():
        was_right_in_cpython = name not in recorded.converted_from
        if was_right_in_cpython:
            note = f"has type {dtype}, expected {call.feeds[name].dtype.name}"
            diffs.append(OutputDiff(name, "mismatch", defect="type", note=note))
    return diffs


def _past_rounding(diffs: Sequence[OutputDiff]) -> tuple[OutputDiff, ...]:
    """Return the diffs that break the user's own limit, or are too large for float rounding."""
    wrong = []
    for diff in diffs:
        if diff.status == "match":
            continue
        limit = _HALF_ROUNDING if diff.dtype == "float16" else limits.MATCH
        if diff.within_tolerance is False or distance_of(diff) > limit:
            wrong.append(diff)
    return tuple(wrong)


def _require_dependencies(trace: Trace) -> None:
    if trace.raised and isinstance(trace.raised.error, MissingInPageError):
        raise UsageError(
            "Under Pyodide the function has numpy, the standard library, and the files in its own folder and the "
            f"working one. It needs more:\n{trace.raised.traceback}"
        )


def _page_failure(trace: Trace) -> FreeRun | None:
    """Return the verdict on a run that the page could not start or finish, and None for any other."""
    error = trace.raised.error if trace.raised else None
    if isinstance(error, UnavailableError):
        return FreeRun(trace).with_verdict("untestable", Finding(error.code, "error", error.message, error.fix))
    if isinstance(error, PageLostError):
        code = error.kind if error.kind in ("timeout", "crash") else "unknown"
        finding = Finding(code, "error", "The page that runs Pyodide failed.", evidence=(str(error),))
        return FreeRun(trace).with_verdict("error", finding)
    return None
