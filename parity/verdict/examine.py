"""One run of one target, judged: its evidence, its placement, its outputs, and its nodes where needed."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

from parity.diagnose.findings import diagnose
from parity.diagnose.placement import read_placement
from parity.judge.compare import compare_all, distance_of
from parity.judge.decide import ReplayFacts, decide, failure_status, open_outputs
from parity.judge.limits import base_envelope, envelope
from parity.locate import context
from parity.locate.replay import Replayed, replay
from parity.model.traits import RANDOM_OPS, node_facts
from parity.records.jobs import DataSet, Run, SessionOptions, Tensors
from parity.records.results import Culprit, Finding, OutputDiff, Placement
from parity.records.status import Status, worst
from parity.targets.base import CPU_PROVIDER, Target
from parity.verdict.rules import judge_placement
from parity.verdict.subject import Subject


@dataclass(frozen=True)
class Outcome:
    """`values` says how the run and its outputs came out; `placed` whether it ran where it should."""

    run: Run
    values: Status
    placed: Status = "match"
    placement: Placement | None = None
    outputs: tuple[OutputDiff, ...] = ()
    findings: tuple[Finding, ...] = ()
    replayed: Replayed | None = None
    needs_context: bool = False
    subgraph: tuple[str, ...] = ()

    @property
    def status(self) -> Status:
        return worst((self.values, self.placed))

    @property
    def wrong(self) -> bool:
        return self.values in ("error", "mismatch")

    @property
    def culprits(self) -> list[Culprit]:
        return self.replayed.culprits if self.replayed else []

    def noting(self, *findings: Finding) -> Outcome:
        return replace(self, findings=(*self.findings, *findings))


class Examiner:
    def __init__(self, subject: Subject, target: Target, session: SessionOptions, *, refused: bool = False) -> None:
        """`refused`: the runtime would not load the model with CPU fallback switched off."""
        self._subject, self._target, self._session, self._refused = subject, target, session, refused

    def at_a_glance(self, data_set: DataSet, run: Run) -> Outcome:
        """All that can be said without running anything more."""
        subject = self._subject
        findings = diagnose(run.evidence, run.loaded.adapter, half_precision=subject.traits.half_precision)
        failure = failure_status(findings, unavailable=any(event.kind == "unavailable" for event in run.evidence))
        outcome = self._placed(Outcome(run, failure or "match", findings=tuple(findings)))
        reference = subject.reference(data_set)
        if failure == "untestable":
            return replace(outcome, placed="match", findings=tuple(findings))
        outcome = outcome.noting(*reference.findings)
        if not reference.usable and (failure is None or reference.outputs is None):
            return replace(outcome, values="untestable")
        if failure or run.outputs is None:
            return replace(outcome, values="error")
        if reference.outputs is None:
            return outcome
        outputs = compare_all(run.outputs, reference.outputs, subject.options.tolerance)
        return replace(outcome, outputs=outputs, values=decide(outputs, subject.traits).status)

    def in_full(self, data_set: DataSet, glance: Outcome) -> Outcome:
        """Replays the nodes if that is needed, and gives the verdict with its reasons."""
        subject, outcome = self._subject, glance
        reference = subject.reference(data_set).outputs
        if not glance.outputs or reference is None:
            return glance
        facts, movement = None, 0.0
        if self._wants_replay(glance):
            outcome = self._replayed(data_set, glance)
        errors = {output.name: distance_of(output) for output in open_outputs(glance.outputs, subject.traits)}
        blameless = not (outcome.replayed and outcome.replayed.deciding_culprits(glance.outputs))
        if blameless:
            movement = self._movement(data_set, errors, outcome.replayed)
        if found := outcome.replayed:
            facts = ReplayFacts(
                culprits=found.deciding_culprits(glance.outputs),
                needs_context=blameless and self._needs_context(data_set, found, errors, reference, movement),
                overflow=found.overflow(errors),
                unjudged=found.unjudged_jump(errors),
                step=found.step(errors, anywhere=math.inf in errors.values()),
            )
            found.exposed_outputs.clear()
        decision = decide(glance.outputs, subject.traits, facts, movement)
        outcome = replace(outcome, values=decision.status, outputs=decision.outputs)
        return replace(outcome, needs_context=bool(facts and facts.needs_context)).noting(*decision.findings)

    def _movement(self, data_set: DataSet, errors: dict[str, float], found: Replayed | None) -> float:
        """How far rounding alone moves the outputs outside the envelope: the least, as each must be explained."""
        subject = self._subject
        far = [name for name, error in errors.items() if base_envelope(subject.traits) < error < math.inf]
        # Drift is traced against the CPU, so it says nothing of stored outputs that the CPU contradicts.
        contradicted = bool(subject.reference(data_set).findings)
        if not far or subject.traits.quantises or not subject.model.has_graph:
            return 0.0
        moved = subject.bench.movement(data_set.feeds)
        return min(
            math.inf if found and not contradicted and found.cancels(name) else moved.get(name, 0.0) for name in far
        )

    def _wants_replay(self, glance: Outcome) -> bool:
        mode = self._subject.options.replay
        differs = any(output.status != "match" for output in glance.outputs)
        return mode == "always" or (mode == "auto" and (differs or bool(self._subject.traits.random_outputs)))

    def _replayed(self, data_set: DataSet, glance: Outcome) -> Outcome:
        if not self._subject.model.has_graph:
            fix = "Check the .onnx file that it was converted from."
            return glance.noting(Finding("no-replay", "info", "Replay needs the .onnx, and this is an .ort file.", fix))
        self._subject.progress(f"replaying nodes on {self._target.id}")
        found = replay(self._subject.bench, self._target, data_set.feeds, self._session)
        if isinstance(found, Replayed) and (found.judged or all(each.op in RANDOM_OPS for each in found.skipped)):
            return replace(glance, replayed=found)
        why = found if isinstance(found, str) else f"No node could be judged: {found.skipped[0].reason}."
        fix = "If it ran out of memory, lower --replay-memory."
        return glance.noting(Finding("no-replay", "warning", "The nodes could not be replayed.", fix, (why,)))

    def _needs_context(
        self,
        data_set: DataSet,
        found: Replayed,
        errors: dict[str, float],
        reference: Tensors,
        movement: float,
    ) -> bool:
        bench = self._subject.bench
        cured = context.cured_by_exposing(bench, found, errors, data_set.feeds, reference)
        if not cured or envelope(self._subject.traits, movement) is not None:
            return bool(cured)
        return context.repeats(bench, self._target, data_set.feeds, self._session, cured)

    def _placed(self, outcome: Outcome) -> Outcome:
        loaded, allowed = outcome.run.loaded, self._subject.options.allow_fallback
        if not loaded.ok:
            return outcome
        provider = CPU_PROVIDER if self._session.on_cpu else self._target.provider
        placement = read_placement(
            loaded, provider, lambda: node_facts(self._subject.model), self._session.forced_to_cpu
        )
        status, findings = judge_placement(placement, provider, allowed, refused=self._refused)
        return replace(outcome, placement=placement, placed=status).noting(*findings)
