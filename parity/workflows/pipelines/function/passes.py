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
from parity.locate.retry import run_twice_if_lost
from parity.records.errors import UnavailableError, UsageError, unknown_name
from parity.records.jobs import Job, Run, Tensors
from parity.records.options import EVERY_OUTPUT, Options
from parity.records.results import Finding, Result
from parity.records.status import passes
from parity.targets.base import Target
from parity.targets.lanes import side_by_side
from parity.workflows.pipelines.function.end_to_end import EndToEndPass, EndToEndRun
from parity.workflows.pipelines.function.in_pyodide import PyodidePass
from parity.workflows.pipelines.function.saving import save_calls
from parity.workflows.pipelines.function.stages import Setting, Stage
from parity.workflows.pipelines.function.steps import Lane, Steps
from parity.workflows.pipelines.function.summary import Row, end_to_end_case
from parity.workflows.pipelines.function.trace import Function, Trace, follow


@dataclass(frozen=True)
class Passes:
    """The result, and the runs behind it, from which a workflow can tell more."""

    result: Result
    recording: Trace
    end_to_end: Mapping[str, Trace]  # By spec.


@dataclass(frozen=True)
class _Attempt:
    lane: Lane
    locked: list[Outcome]
    end_to_end: EndToEndRun
    in_pyodide: EndToEndRun | None

    @property
    def cut_short(self) -> bool:
        """Whether a worker died, or a run of the function had to be stopped."""
        traces = [each.trace for each in (self.end_to_end, self.in_pyodide) if each]
        dead = any(map(worker_was_lost, self.locked))
        dead = dead or any(call.run.saw("crash") for trace in traces for call in trace.calls)
        return dead or any(finding.code == "incomplete" for finding in self.end_to_end.findings)

    @property
    def may_be_inherited(self) -> bool:
        if any(outcome.wrong for outcome in self.locked):
            return any(map(may_be_inherited, self.locked))
        end_to_end = [
            each for each in (self.end_to_end, self.in_pyodide) if each and each.status in ("error", "mismatch")
        ]
        return any(each.findings[0].code not in ("pyodide-differs", "timeout") for each in end_to_end)


def run_passes(
    engine: Engine,
    function: Function,
    options: Options,
    *,
    name: str | None = None,
    save: str | os.PathLike[str] | None = None,
    pyodide: bool = False,
    typed: Mapping[str, Any] | None = None,
) -> Passes:
    """`typed` has the options given for this pipeline alone, whose limits must name outputs that it has."""
    _require_callable(function)
    options = engine.pool.with_project_builds(options)
    with ExitStack() as stack:
        targets = stack.enter_context(engine.working(options))
        setting = Setting(engine, options)
        stack.callback(setting.unpin)
        in_pyodide = PyodidePass(setting, function, targets) if pyodide else None
        recording = _record(setting, function, needs_calls=not pyodide)
        _require_known_limits(typed or {}, recording)
        notes = [save_calls(recording.calls, Path(save))] if save is not None else []
        steps = Steps(setting, recording.calls, recorded=True)
        runner = _Runner(setting, steps, EndToEndPass(setting, function, recording), in_pyodide, recording)
        attempts = runner.confirmed(list(dict.fromkeys(targets)))
        named = [(spec, attempts[target]) for spec, target in zip(options.targets, targets, strict=True)]
        cases = [
            steps.case(place, [Entry(spec, each.locked[place], each.lane.target) for spec, each in named])
            for place in range(len(recording.calls))
        ]
        rows = [Row(spec, each.lane.target, each.end_to_end) for spec, each in named if recording.calls]
        rows += [Row(spec, each.lane.target, each.in_pyodide, True) for spec, each in named if each.in_pyodide]
        cases.append(
            end_to_end_case(name or getattr(function, "__name__", "pipeline"), setting, recording, cases, rows)
        )
        steps.close()
    result = replace(engine.result(cases), notes=tuple(notes))
    return Passes(result, recording, {spec: each.end_to_end.trace for spec, each in named})


def _require_callable(function: Any) -> None:
    if not callable(function):
        raise UsageError(f"A pipeline is a function that takes `run`, not {type(function).__name__}.")
    if inspect.iscoroutinefunction(function) or inspect.isgeneratorfunction(function):
        raise UsageError("A pipeline is a plain function that returns its result: `run` is synchronous.")


def _record(setting: Setting, function: Function, *, needs_calls: bool) -> Trace:
    def answer(stage: Stage, feeds: Tensors, extra: Mapping[str, Any]) -> Run:
        setting.engine.progress(f"recording {stage.name} on {setting.reference.id}")
        setting.pin(stage, setting.reference)
        return run_twice_if_lost(setting.reference, Job(stage.model.files, feeds, setting.reference_session(stage)))

    trace = follow(function, setting, answer)
    if trace.raised:
        raise UsageError(f"The function raised {trace.raised.where}:\n{trace.raised.traceback}") from trace.raised.error
    if call := trace.failed_call:
        for event in (event for event in call.run.evidence if event.kind == "unavailable"):
            raise UnavailableError(event.data["code"], event.text, event.data["fix"])
        if call.run.lost:
            lost = incomplete(f"The reference, at {call.name},", call.run.failure)
            raise UnavailableError(lost.code, f"{lost.message} {call.run.failure}", lost.fix)
        advice = "Check what is fed to it." if call.run.loaded.ok else "Pick one that loads it with --reference."
        raise UsageError(f"The reference ({setting.reference.id}) cannot run {call.name}. {advice}\n{call.run.failure}")
    if needs_calls and not trace.calls:
        raise UsageError("The function never called `run`, so there is nothing to check.")
    return trace


def _require_known_limits(typed: Mapping[str, Any], recording: Trace) -> None:
    stages = dict.fromkeys(call.stage for call in recording.calls)
    known = [*(spec.name for stage in stages for spec in stage.model.outputs), *(recording.returned or ())]
    limits = Options().updated(rtol=typed.get("rtol"), atol=typed.get("atol"))
    for name in (*limits.rtol, *limits.atol):
        if name not in (EVERY_OUTPUT, *known):
            raise unknown_name("output", name, dict.fromkeys(known))


@dataclass(frozen=True)
class _Runner:
    setting: Setting
    steps: Steps
    end_to_end: EndToEndPass
    in_pyodide: PyodidePass | None
    recording: Trace

    def confirmed(self, targets: Sequence[Target]) -> dict[Target, _Attempt]:
        """What is cut short, or goes wrong in a used worker, is tried again, whole, in a fresh one."""
        used = [target for target in targets if target.runs]
        attempts = self._attempt(targets)
        doubtful = [
            target for target, each in attempts.items() if each.cut_short or (target in used and each.may_be_inherited)
        ]
        for target in doubtful:
            self.setting.engine.progress(f"confirming on a fresh {target.id}")
            target.refresh()
        attempts |= {target: _against(fresh, attempts[target]) for target, fresh in self._attempt(doubtful).items()}
        followed = side_by_side(lambda each: self.steps.follow_up(each.lane, each.locked), attempts.values())
        return {t: replace(each, locked=locked) for (t, each), locked in zip(attempts.items(), followed, strict=True)}

    def _attempt(self, targets: Sequence[Target]) -> dict[Target, _Attempt]:
        """All plain runs come before any replay, so that they meet a worker as an app's would be.

        The function runs on the caller's thread alone, and so for one target after another.
        """
        lanes = [Lane(self.setting, target) for target in targets]
        runs = dict(zip(lanes, side_by_side(lambda lane: lane.run_locked(self.steps.calls), lanes), strict=True))
        traces = {lane: self.end_to_end.run(lane) for lane in lanes}
        pyodide = self.in_pyodide
        in_page = {
            lane: pyodide.run(lane, self.end_to_end) for lane in lanes if pyodide and lane.target in pyodide.targets
        }
        examined = side_by_side(lambda lane: self.steps.examine(lane, runs[lane]), lanes)
        return {
            lane.target: _Attempt(
                lane,
                locked,
                self.end_to_end.judge(lane, traces[lane], locked),
                pyodide.judge(lane, in_page[lane], locked, self.end_to_end, self.recording)
                if pyodide and lane in in_page
                else None,
            )
            for lane, locked in zip(lanes, examined, strict=True)
        }


def _against(fresh: _Attempt, used: _Attempt) -> _Attempt:
    end_to_end = fresh.end_to_end
    if passes(end_to_end.status) and not passes(used.end_to_end.status):
        first = "A first try" if used.cut_short else "In a worker that had run other models this"
        message = f"{first} gave `{used.end_to_end.status}`, and a fresh worker did not."
        end_to_end = replace(
            end_to_end,
            findings=(
                *end_to_end.findings,
                Finding("flaky" if used.cut_short else "order-dependent", "warning", message),
            ),
        )
    return replace(fresh, locked=list(map(against_first_try, fresh.locked, used.locked)), end_to_end=end_to_end)
