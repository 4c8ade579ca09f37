"""A pipeline's check from top to bottom: record, run locked and free on each target, judge, and give the Result."""

from __future__ import annotations

import inspect
import os
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from parity.checking.assemble import Entry
from parity.checking.engine import Engine
from parity.checking.job import against_first_try, may_be_inherited, worker_was_lost
from parity.locate.outcome import Outcome, incomplete
from parity.records.errors import ParityError, UnavailableError, UsageError, unknown_name
from parity.records.jobs import Run, Tensors
from parity.records.options import EVERY_OUTPUT, Options
from parity.records.results import CaseResult, Finding, Result
from parity.records.status import passes
from parity.targets.base import Target
from parity.targets.lanes import side_by_side
from parity.workflows.pipelines.function.free_run import FreePass, FreeRun
from parity.workflows.pipelines.function.in_pyodide import PyodidePass
from parity.workflows.pipelines.function.repeating import with_arguments
from parity.workflows.pipelines.function.saving import folders_of, save_calls
from parity.workflows.pipelines.function.stages import PipelineContext, Stage
from parity.workflows.pipelines.function.steps import StageRunner, StepJudge
from parity.workflows.pipelines.function.summary import FreeRunRow, free_run_case
from parity.workflows.pipelines.function.trace import Call, Function, Trace, stages_of, trace_function


@dataclass(frozen=True)
class Passes:
    """A pipeline's result, and the traces behind it, from which a caller can report more."""

    result: Result
    recording: Trace
    free_runs: Mapping[str, Trace]  # By spec.


@dataclass(frozen=True)
class _Attempt:
    """All passes on one target."""

    runner: StageRunner
    locked: list[Outcome]
    free_run: FreeRun
    in_pyodide: FreeRun | None

    @property
    def free_runs(self) -> list[FreeRun]:
        return [self.free_run, self.in_pyodide] if self.in_pyodide else [self.free_run]

    @property
    def cut_short(self) -> bool:
        """True if a worker died, or the free run had to be stopped."""
        if any(map(worker_was_lost, self.locked)):
            return True
        if any(call.run.saw("crash") for free_run in self.free_runs for call in free_run.trace.calls):
            return True
        return any(finding.code == "incomplete" for finding in self.free_run.findings)

    @property
    def may_be_inherited(self) -> bool:
        """True if something failed that the state left by an earlier model in the same worker could explain."""
        if any(outcome.wrong for outcome in self.locked):
            return any(map(may_be_inherited, self.locked))
        failed = [free_run for free_run in self.free_runs if free_run.status in ("error", "mismatch")]
        return any(each.findings[0].code not in ("pyodide-differs", "timeout") for each in failed)


def run_passes(
    engine: Engine,
    function: Function,
    options: Options,
    *,
    name: str | None = None,
    save: str | os.PathLike[str] | None = None,
    pyodide: bool = False,
    typed: Mapping[str, Any] | None = None,
    scores: str | None = None,
) -> Passes:
    """Check a pipeline. The result has a case for each recorded call, and a last one for the free run.

    `typed` has the options that were given for this pipeline, and not read from settings. A limit among them must
    name an output that the pipeline has. `scores` is as in `PipelineContext`.
    """
    _require_callable(function)
    options = engine.pool.with_all_rows(options)
    with ExitStack() as stack:
        targets = stack.enter_context(engine.working(options))
        context = PipelineContext(engine, options, scores)
        stack.callback(context.unpin)
        pyodide_pass = PyodidePass(context, function, targets) if pyodide else None
        recording = _record(context, function)
        if not recording.calls and not pyodide:
            raise UsageError("The function never called `run`, so there is nothing to check.")
        _require_known_limits(typed or {}, recording)
        notes = []
        if save is not None:
            notes.append(save_calls(recording.calls, Path(save)))
        steps = StepJudge(context, recording.calls, recorded=True)
        free_pass = FreePass(context, function, recording)
        checks = _TargetChecks(context, steps, free_pass, pyodide_pass, recording)
        by_target = checks.run(list(dict.fromkeys(targets)))  # Two specs can mean the same target.
        by_spec = {spec: by_target[target] for spec, target in zip(options.targets, targets, strict=True)}
        saved = {} if save is None else folders_of(stages_of(recording.calls), Path(save))
        cases = with_arguments(context, recording.calls, _step_cases(steps, by_spec), saved)
        name = name or getattr(function, "__name__", "pipeline")
        cases.append(free_run_case(name, context, recording, cases, _free_run_rows(recording, by_spec)))
        steps.close()
    result = replace(engine.result(cases), notes=tuple(notes))
    return Passes(result, recording, {spec: attempt.free_run.trace for spec, attempt in by_spec.items()})


def _require_callable(function: Any) -> None:
    if not callable(function):
        raise UsageError(f"A pipeline is a function that takes `run`, not {type(function).__name__}.")
    if inspect.iscoroutinefunction(function) or inspect.isgeneratorfunction(function):
        raise UsageError("A pipeline is a plain function that returns its result: `run` is synchronous.")


def _record(context: PipelineContext, function: Function) -> Trace:
    """Run the function on the reference. If that fails, there is nothing to compare with, so this raises."""

    def answer(stage: Stage, feeds: Tensors, extra: Mapping[str, Any]) -> Run:
        context.engine.progress(f"recording {stage.name} on {context.reference.id}")
        return context.record(stage, feeds)

    trace = trace_function(function, context, answer)
    if trace.raised:
        raise UsageError(f"The function raised {trace.raised.where}:\n{trace.raised.traceback}") from trace.raised.error
    if trace.failed_call:
        raise _reference_error(context.reference, trace.failed_call)
    return trace


def _reference_error(reference: Target, call: Call) -> ParityError:
    """Return the error for a call that failed on the reference: the machine's fault, or else the function's."""
    for event in call.run.evidence:
        if event.kind == "unavailable":
            return UnavailableError(event.data["code"], event.text, event.data["fix"])
    if call.run.lost:
        lost = incomplete(f"The reference, at {call.name},", call.run.failure)
        return UnavailableError(lost.code, f"{lost.message} {call.run.failure}", lost.fix)
    advice = "Check what is fed to it." if call.run.loaded.ok else "Pick one that loads it with --reference."
    return UsageError(f"The reference ({reference.id}) cannot run {call.name}. {advice}\n{call.run.failure}")


def _require_known_limits(typed: Mapping[str, Any], recording: Trace) -> None:
    known = [spec.name for stage in stages_of(recording.calls) for spec in stage.model.outputs]
    known.extend(recording.returned or ())
    limits = Options().updated(rtol=typed.get("rtol"), atol=typed.get("atol"))
    for name in (*limits.rtol, *limits.atol):
        if name != EVERY_OUTPUT and name not in known:
            raise unknown_name("output", name, dict.fromkeys(known))


def _step_cases(steps: StepJudge, by_spec: Mapping[str, _Attempt]) -> list[CaseResult]:
    cases = []
    for index in range(len(steps.calls)):
        entries = [Entry(spec, attempt.locked[index], attempt.runner.target) for spec, attempt in by_spec.items()]
        cases.append(steps.case(index, entries))
    return cases


def _free_run_rows(recording: Trace, by_spec: Mapping[str, _Attempt]) -> list[FreeRunRow]:
    rows = []
    if recording.calls:  # Without calls, only the run in Pyodide tests anything.
        for spec, attempt in by_spec.items():
            rows.append(FreeRunRow(spec, attempt.runner.target, attempt.free_run))
    for spec, attempt in by_spec.items():
        if attempt.in_pyodide:
            rows.append(FreeRunRow(spec, attempt.runner.target, attempt.in_pyodide, in_pyodide=True))
    return rows


@dataclass(frozen=True)
class _TargetChecks:
    """Takes the targets through the passes, once the recording is made."""

    context: PipelineContext
    steps: StepJudge
    free_pass: FreePass
    pyodide_pass: PyodidePass | None
    recording: Trace

    def run(self, targets: Sequence[Target]) -> dict[Target, _Attempt]:
        """Check each target. One that is cut short, or fails in a used worker, is checked again in a fresh one."""
        used = [target for target in targets if target.runs]
        attempts = self._attempt(targets)
        doubtful = []
        for target, attempt in attempts.items():
            if attempt.cut_short or (target in used and attempt.may_be_inherited):
                self.context.engine.progress(f"confirming on a fresh {target.id}")
                target.refresh()
                doubtful.append(target)
        for target, fresh in self._attempt(doubtful).items():
            attempts[target] = _merge_attempts(fresh, attempts[target])
        followed_up = side_by_side(self._follow_up, attempts.values())
        return dict(zip(attempts, followed_up, strict=True))

    def _follow_up(self, attempt: _Attempt) -> _Attempt:
        return replace(attempt, locked=self.steps.follow_up(attempt.runner, attempt.locked))

    def _attempt(self, targets: Sequence[Target]) -> dict[Target, _Attempt]:
        """Run all passes, and then judge them.

        Judging replays nodes, so it comes last: the passes must find the worker as an app would. The function runs only
        on the caller's thread, so the free runs take one target after another.
        """
        runners = [StageRunner(self.context, target) for target in targets]
        locked_runs = side_by_side(lambda runner: runner.run_locked(self.steps.calls), runners)
        runs_of = dict(zip(runners, locked_runs, strict=True))
        traces = {runner: self.free_pass.run(runner) for runner in runners}
        pyodide_traces = self._run_in_pyodide(runners)
        examined = side_by_side(lambda runner: self.steps.examine(runner, runs_of[runner]), runners)
        attempts = {}
        for runner, locked in zip(runners, examined, strict=True):
            free_run = self.free_pass.judge(runner, traces[runner], locked)
            in_pyodide = None
            if self.pyodide_pass and runner in pyodide_traces:
                trace = pyodide_traces[runner]
                in_pyodide = self.pyodide_pass.judge(runner, trace, locked, self.free_pass, self.recording)
            attempts[runner.target] = _Attempt(runner, locked, free_run, in_pyodide)
        return attempts

    def _run_in_pyodide(self, runners: Sequence[StageRunner]) -> dict[StageRunner, Trace]:
        if self.pyodide_pass is None:
            return {}
        on_web = [runner for runner in runners if runner.target in self.pyodide_pass.targets]
        return {runner: self.pyodide_pass.run(runner, self.free_pass) for runner in on_web}


def _merge_attempts(fresh: _Attempt, first: _Attempt) -> _Attempt:
    """Return the fresh worker's attempt, with a warning wherever only the first attempt failed."""
    free_run = fresh.free_run
    if passes(free_run.status) and not passes(first.free_run.status):
        contrast = f"gave `{first.free_run.status}`, and a fresh worker did not."
        if first.cut_short:
            warning = Finding("flaky", "warning", f"A first try {contrast}")
        else:
            warning = Finding("order-dependent", "warning", f"In a worker that had run other models this {contrast}")
        free_run = replace(free_run, findings=(*free_run.findings, warning))
    locked = list(map(against_first_try, fresh.locked, first.locked))
    return replace(fresh, locked=locked, free_run=free_run)
