"""A pipeline's calls on one target: run in the pipeline's own order, and each judged on its own inputs."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from parity.checking.assemble import Entry, assemble
from parity.checking.case import PreparedCase
from parity.checking.follow_up import FollowUp
from parity.checking.session import Session, unfed_outcome
from parity.locate.outcome import Outcome
from parity.locate.rerun import FRESH_WORKER
from parity.records.details import Details
from parity.records.jobs import DataSet, Expected, Job, Run, Tensors
from parity.records.results import CaseResult, Finding
from parity.records.status import passes
from parity.targets.base import Target
from parity.workflows.pipelines.function.divergence import largest_distance
from parity.workflows.pipelines.function.stages import Setting, Stage
from parity.workflows.pipelines.function.trace import Call

_FAILURES = 3  # A failure costs a new worker, so a stage that keeps failing is given up.
_SPOILT = Finding(
    "order-dependent",
    "error",
    "This step is right as the first run of a fresh worker, and wrong after the stages before it.",
    'The runtime carries state from one model to the next. Report it, and try device="cpu" for this stage.',
)


class StageCase(PreparedCase):
    """The calls of one stage, as the data sets of a case. With `recorded`, their runs are the reference's."""

    def __init__(self, setting: Setting, stage: Stage, calls: Sequence[Call] = (), *, recorded: bool = False) -> None:
        self._calls, self._recorded, self._setting = calls, recorded, setting
        self._steps = [
            DataSet(call.step - 1, call.feeds, dict.fromkeys(call.feeds, "caller"), notes=call.notes) for call in calls
        ]

        def progress(text: str) -> None:
            setting.engine.progress(f"{stage.name}: {text}")

        super().__init__(stage.name, stage.model, self._steps, setting.options, setting.engine.pool, progress)
        self.session = stage.session

    @property
    def data_sets(self) -> Sequence[DataSet]:
        return self._steps

    def expected(self, data_set: DataSet) -> Expected:
        if self._recorded:
            return Expected(self._setting.reference.id, self._calls[data_set.number].run.outputs)
        return super().expected(data_set)


class Lane:
    """A target, and how each stage came to be loaded in it."""

    def __init__(self, setting: Setting, target: Target) -> None:
        self.target, self._setting = target, setting
        self._sessions: dict[Stage, Session] = {}
        self._given_up: dict[Stage, Run] = {}
        self._failures: Counter[Stage] = Counter()

    def session(self, stage: Stage) -> Session:
        if stage not in self._sessions:
            self._setting.pin(stage, self.target)
            case = StageCase(self._setting, stage)
            session = self._sessions[stage] = Session.as_asked(case, self.target)
            if unfed := unfed_outcome(case, self.target):
                self._given_up[stage] = unfed.run
            elif session.first_load and not session.first_load.ok:
                self._given_up[stage] = Run(session.first_load)
        return self._sessions[stage]

    def run(self, stage: Stage, feeds: Tensors, extra: Mapping[str, Any]) -> Run:
        session = self.session(stage).options
        if stage in self._given_up:
            return self._given_up[stage]
        run = self.target.run(Job(stage.model.files, feeds, session, extra))
        self._failures[stage] += bool(run.failure)
        if self._failures[stage] >= _FAILURES or run.saw("timeout"):
            self._given_up[stage] = replace(run, outputs=None)
        return run

    def run_locked(self, calls: Sequence[Call]) -> list[Run]:
        runs = []
        for call in calls:
            self._setting.engine.progress(f"{call.name} on {self.target.id}")
            run = self.run(call.stage, call.feeds, {})
            runs.append(replace(run, outputs=run.outputs and self._setting.spool.keep(run.outputs)))
        return runs


class Steps:
    """A sequence of calls, to be judged on any target."""

    def __init__(self, setting: Setting, calls: Sequence[Call], *, recorded: bool) -> None:
        self.calls, self._setting = calls, setting
        self._sessions: dict[tuple[Lane, Stage], Session] = {}
        self._cases = {
            stage: StageCase(setting, stage, [call for call in calls if call.stage is stage], recorded=recorded)
            for stage in dict.fromkeys(call.stage for call in calls)
        }

    def examine(self, lane: Lane, runs: Sequence[Run]) -> list[Outcome]:
        """Once a stage has gone wrong, its later wrong steps are not replayed."""
        outcomes: list[Outcome] = []
        faulty: set[Stage] = set()
        for call, run in zip(self.calls, runs, strict=True):
            self._setting.engine.progress(f"judging {call.name} on {lane.target.id}")
            outcomes.append(self.judge(lane, call, run, briefly=call.stage in faulty))
            faulty |= {call.stage} if outcomes[-1].wrong else set()
        return outcomes

    def judge(self, lane: Lane, call: Call, run: Run, *, briefly: bool = False) -> Outcome:
        prepared = self._cases[call.stage]
        if unfed := unfed_outcome(prepared, lane.target):
            return unfed
        session = self._session(lane, call.stage)
        first = session.first_look(prepared.data_sets[call.step - 1], run)
        return first if briefly and first.wrong else session.oracle.examine([first])[0]

    def follow_up(self, lane: Lane, outcomes: Sequence[Outcome]) -> list[Outcome]:
        """`outcomes` are those of the first calls. This replaces workers, so it comes last."""
        followed = list(outcomes)
        for stage in self._cases:
            places = [place for place in range(len(outcomes)) if self.calls[place].stage is stage]
            if places and self._spoilt_by_other_stages(lane, places[0], outcomes[places[0]]):
                # A cure or a reproduction would be tried without those stages, and so prove nothing.
                followed[places[0]] = outcomes[places[0]].with_facts(order_dependent=True).with_notes(_SPOILT)
                continue
            follow_up = FollowUp(self._session(lane, stage))
            for place, outcome in zip(places, follow_up.on([outcomes[place] for place in places]), strict=True):
                followed[place] = outcome
        return followed

    def _spoilt_by_other_stages(self, lane: Lane, place: int, outcome: Outcome) -> bool:
        """A stage's first step has nothing before it in its own case, but it has in the pipeline."""
        if place == 0 or outcome.values != "mismatch" or outcome.culprits:
            return False
        alone = self._session(lane, self.calls[place].stage).oracle.rerun(outcome, FRESH_WORKER)
        return passes(alone.values) and largest_distance(alone.run.outputs, outcome.run.outputs) > 0

    def _session(self, lane: Lane, stage: Stage) -> Session:
        if (lane, stage) not in self._sessions:
            loaded = lane.session(stage)
            self._sessions[lane, stage] = Session(
                self._cases[stage], lane.target, loaded.options, refused=loaded.refused
            )
        return self._sessions[lane, stage]

    def case(self, place: int, entries: Sequence[Entry]) -> CaseResult:
        call = self.calls[place]
        prepared = self._cases[call.stage]
        details = Details(stage=call.stage.name, step=call.step, call=place + 1, device=call.stage.device)
        return replace(assemble(prepared, prepared.data_sets[call.step - 1], entries, call.name), details=details)

    def close(self) -> None:
        for prepared in self._cases.values():
            prepared.reference.close()
