"""Runs a pipeline's calls on a target in the pipeline's order, and judges each on its own inputs."""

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
from parity.workflows.pipelines.function.stages import PipelineContext, Stage
from parity.workflows.pipelines.function.trace import Call, stages_of

_MAX_FAILURES = 3  # A failure costs a new worker, so a stage that keeps failing is given up.
_WRONG_AFTER_OTHER_STAGES = Finding(
    "order-dependent",
    "error",
    "This step is right as the first run of a fresh worker, and wrong after the stages before it.",
    'The runtime carries state from one model to the next. Report it, and try device="cpu" for this stage.',
)


class StageCase(PreparedCase):
    """A stage as a case, with a data set for each of its calls.

    With `recorded`, the calls were made on the reference, so their outputs are the expected ones.
    """

    def __init__(
        self, context: PipelineContext, stage: Stage, calls: Sequence[Call] = (), *, recorded: bool = False
    ) -> None:
        self._calls = calls
        self._recorded = recorded
        self._context = context
        self._steps = [
            DataSet(call.step - 1, call.feeds, dict.fromkeys(call.feeds, "caller"), notes=call.notes) for call in calls
        ]

        def progress(text: str) -> None:
            context.engine.progress(f"{stage.name}: {text}")

        super().__init__(stage.name, stage.model, self._steps, context.options, context.engine.pool, progress)
        self.session = stage.session
        self.reference = context.reference_of(stage)
        self._stage = stage

    @property
    def data_sets(self) -> Sequence[DataSet]:
        return self._steps

    def expected(self, data_set: DataSet) -> Expected:
        if self._recorded:
            return self._context.recorded(self._stage, self._calls[data_set.number].run.outputs)
        return super().expected(data_set)


class StageRunner:
    """Runs stages on one target. It loads each once, and gives up on one that keeps failing."""

    def __init__(self, context: PipelineContext, target: Target) -> None:
        self.target = target
        self._context = context
        self._sessions: dict[Stage, Session] = {}
        self._given_up: dict[Stage, Run] = {}  # The failed run that answers every later call of the stage.
        self._failures: Counter[Stage] = Counter()

    def session(self, stage: Stage) -> Session:
        if stage not in self._sessions:
            self._load(stage)
        return self._sessions[stage]

    def _load(self, stage: Stage) -> None:
        self._context.pin(stage, self.target)
        case = StageCase(self._context, stage)
        session = Session.as_asked(case, self.target)
        self._sessions[stage] = session
        unsupported = unfed_outcome(case, self.target)
        if unsupported:
            self._given_up[stage] = unsupported.run
        elif session.first_load and not session.first_load.ok:
            self._given_up[stage] = Run(session.first_load)

    def run(self, stage: Stage, feeds: Tensors, extra: Mapping[str, Any]) -> Run:
        options = self.session(stage).options
        if stage in self._given_up:
            return self._given_up[stage]
        run = self.target.run(Job(stage.model.files, feeds, options, extra))
        if run.failure:
            self._failures[stage] += 1
        if self._failures[stage] >= _MAX_FAILURES or run.saw("timeout"):
            self._given_up[stage] = replace(run, outputs=None)
        return run

    def run_locked(self, calls: Sequence[Call]) -> list[Run]:
        """Run each call from its recorded inputs."""
        runs = []
        for call in calls:
            self._context.engine.progress(f"{call.name} on {self.target.id}")
            run = self.run(call.stage, call.feeds, {})
            if run.outputs:
                run = replace(run, outputs=self._context.spool.keep(run.outputs))
            if run.own_inputs:
                run = replace(run, own_inputs=self._context.spool.keep(run.own_inputs))
            runs.append(run)
        return runs


class StepJudge:
    """Judges what targets gave for a sequence of calls. `recorded` is as in `StageCase`."""

    def __init__(self, context: PipelineContext, calls: Sequence[Call], *, recorded: bool) -> None:
        self.calls = calls
        self._context = context
        self._sessions: dict[tuple[StageRunner, Stage], Session] = {}
        self._cases: dict[Stage, StageCase] = {}
        for stage in stages_of(calls):
            stage_calls = [call for call in calls if call.stage is stage]
            self._cases[stage] = StageCase(context, stage, stage_calls, recorded=recorded)

    def examine(self, runner: StageRunner, runs: Sequence[Run]) -> list[Outcome]:
        """Judge the run of each call. Only the first wrong step of a stage is replayed to name its node."""
        outcomes = []
        faulty: set[Stage] = set()
        for call, run in zip(self.calls, runs, strict=True):
            self._context.engine.progress(f"judging {call.name} on {runner.target.id}")
            outcome = self.judge(runner, call, run, skip_replay=call.stage in faulty)
            if outcome.wrong:
                faulty.add(call.stage)
            outcomes.append(outcome)
        return outcomes

    def judge(self, runner: StageRunner, call: Call, run: Run, *, skip_replay: bool = False) -> Outcome:
        """Judge one run. With `skip_replay`, a run that is plainly wrong is examined no further."""
        prepared = self._cases[call.stage]
        unsupported = unfed_outcome(prepared, runner.target)
        if unsupported:
            return unsupported
        session = self._session(runner, call.stage)
        outcome = session.first_look(prepared.data_sets[call.step - 1], run)
        if skip_replay and outcome.wrong:
            return outcome
        return session.oracle.examine([outcome])[0]

    def follow_up(self, runner: StageRunner, outcomes: Sequence[Outcome]) -> list[Outcome]:
        """Add order dependence, workarounds and reproductions to the outcomes, which are those of the first calls.

        This replaces workers, so it must come after everything else on the target.
        """
        followed_up = list(outcomes)
        for stage in self._cases:
            indices = [index for index in range(len(outcomes)) if self.calls[index].stage is stage]
            if indices and self._is_wrong_only_after_other_stages(runner, indices[0], outcomes[indices[0]]):
                # A workaround or a reproduction would be tried without those stages, and so prove nothing.
                first = outcomes[indices[0]].with_facts(order_dependent=True)
                followed_up[indices[0]] = first.with_notes(_WRONG_AFTER_OTHER_STAGES)
                continue
            follow_up = FollowUp(self._session(runner, stage))
            stage_outcomes = follow_up.on([outcomes[index] for index in indices])
            for index, outcome in zip(indices, stage_outcomes, strict=True):
                followed_up[index] = outcome
        return followed_up

    def _is_wrong_only_after_other_stages(self, runner: StageRunner, index: int, outcome: Outcome) -> bool:
        """Rerun a stage's first step in a fresh worker. `FollowUp` would not, as it sees no run before that one."""
        if index == 0 or outcome.values != "mismatch" or outcome.culprits:
            return False
        alone = self._session(runner, self.calls[index].stage).oracle.rerun(outcome, FRESH_WORKER)
        return passes(alone.values) and largest_distance(alone.run.outputs, outcome.run.outputs) > 0

    def _session(self, runner: StageRunner, stage: Stage) -> Session:
        """Return a session over this judge's calls of the stage, with the options that the runner loaded it with."""
        if (runner, stage) not in self._sessions:
            loaded = runner.session(stage)
            session = Session(self._cases[stage], runner.target, loaded.options, refused=loaded.refused)
            session.oracle = loaded.oracle  # A clean replay in one pass covers like steps in the next.
            self._sessions[runner, stage] = session
        return self._sessions[runner, stage]

    def case(self, index: int, entries: Sequence[Entry]) -> CaseResult:
        """Make the result of one call, from each target's outcome for it."""
        call = self.calls[index]
        prepared = self._cases[call.stage]
        details = Details(stage=call.stage.name, step=call.step, call=index + 1, device=call.stage.device)
        case = assemble(prepared, prepared.data_sets[call.step - 1], entries, call.name)
        return replace(case, details=details)

    def close(self) -> None:
        for prepared in self._cases.values():
            prepared.reference.close()
