"""One run of one target, with all that is known of it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from parity.diagnose.catalogue import CATALOGUE
from parity.judge.facts import Answer, Facts, NodeRef
from parity.judge.output import outputs_of
from parity.judge.status import Decision, status_of
from parity.locate.replay import Replayed
from parity.locate.suspect import Proof
from parity.records.jobs import Expected, Run, Tensors
from parity.records.results import Culprit, Finding, WayOut
from parity.records.status import Status, passes

NOTHING_EXPECTED = Expected("none", None)


@dataclass(frozen=True)
class Outcome:
    """Its status follows from `facts` alone. `notes` add findings, and reword those of the same code."""

    feeds: Tensors
    expected: Expected
    run: Run
    facts: Facts
    compared: Tensors | None = None  # The outputs, but with the expected values where they are unspecified.
    first_run: bool = False  # Of its worker.
    replayed: Replayed | None = None
    proofs: Mapping[NodeRef, Proof] = field(default_factory=dict)
    notes: tuple[Finding, ...] = ()
    subgraph: tuple[str, ...] = ()
    way_out: WayOut | None = None

    @cached_property
    def decision(self) -> Decision:
        return status_of(self.facts)

    @property
    def values(self) -> Status:
        return self.decision.values

    @property
    def wrong(self) -> bool:
        return self.values in ("error", "mismatch")

    @property
    def answer(self) -> Answer:
        return Answer.FAILS if self.wrong else Answer.PASSES if passes(self.values) else Answer.CANNOT_TELL

    @property
    def expected_in_doubt(self) -> Tensors:
        """The expected values of the outputs that are in doubt."""
        expected = self.expected.outputs or {}
        return {output.name: expected[output.name] for output in outputs_of(self.facts) if output.in_doubt}

    @property
    def culprits(self) -> list[Culprit]:
        return [culprit for node in self.decision.culprits if (culprit := self.proofs[node].culprit)]

    @property
    def findings(self) -> tuple[Finding, ...]:
        reworded = {note.code for note in self.notes}
        findings = (*(each for each in self.decision.findings if each.code not in reworded), *self.notes)
        if not (self.culprits or self.subgraph):
            return findings
        kernel = CATALOGUE["kernel-error"]  # Whatever its words, a failure that was pinned on nodes is a kernel's.
        return tuple(kernel.finding(*each.evidence) if each.code == "unknown" else each for each in findings)

    def has(self, *codes: str) -> bool:
        return any(finding.code in codes for finding in self.findings)

    def with_facts(self, **facts: Any) -> Outcome:
        return replace(self, facts=replace(self.facts, **facts))

    def with_notes(self, *findings: Finding) -> Outcome:
        return replace(self, notes=(*self.notes, *findings))


def incomplete(step: str, why: object) -> Finding:
    message = f"{step} could not run, so it is no evidence either way."
    fix = "Run it again. If time or memory ran out, raise --timeout or lower --replay-memory."
    return Finding("incomplete", "error", message, fix, (str(why),))
