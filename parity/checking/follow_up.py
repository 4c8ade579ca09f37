"""What is done about a wrong result: its dependence on order, a smallest subgraph, a way out and a reproduction."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from parity.checking.devices import with_limits_named
from parity.checking.order import OrderCheck
from parity.checking.session import Session
from parity.checking.way_out import with_way_out
from parity.diagnose.playing import lacks_float16
from parity.graph.derive import ModelWithFeeds
from parity.judge.facts import Answer
from parity.locate import repro
from parity.locate.outcome import Outcome
from parity.locate.rerun import FRESH_WORKER
from parity.locate.retry import NoAnswerError
from parity.locate.shrink import shrink
from parity.records.codes import Property, codes_with
from parity.records.errors import UsageError
from parity.records.jobs import Tensors
from parity.records.lists import first_few
from parity.records.results import Culprit, Finding

_THROWS_IN_CONTEXT = Finding(
    "needs-context", "error", "No node was shown to fail alone.", "Report it, with the subgraph that --repro DIR saves."
)
_NOT_REPEATED = Finding("repro", "warning", "It did not fail again in a fresh worker, so nothing was saved.")


class FollowUp:
    """A fault that several data sets share is followed up once. Without `cure`, nothing is shrunk or tried."""

    def __init__(self, session: Session, *, cure: bool = True) -> None:
        self._session = session
        self._case = session.case
        self._target = session.target
        self._oracle = session.oracle
        self._cures = cure
        self._order = OrderCheck(session)
        self._followed: set[tuple[str, str]] = set()

    def on(self, outcomes: Sequence[Outcome]) -> list[Outcome]:
        feeds = [outcome.feeds for outcome in outcomes]
        followed = [self._one(outcome, feeds[: position + 1]) for position, outcome in enumerate(outcomes)]
        return with_limits_named(self._target, followed)

    def _one(self, outcome: Outcome, sequence: Sequence[Tensors]) -> Outcome:
        """`sequence` has the inputs of every run up to this one."""
        if outcome.has(*codes_with(Property.NO_NODE)):
            return outcome
        if outcome.culprits:
            return self._of_culprits(outcome, sequence)
        outcome = self._order.on(outcome, position=len(sequence) - 1)
        if outcome.facts.order_dependent:
            return self._sequence_saved(outcome, sequence)
        if self._cures and _fails_only_together(outcome) and self._first_time("context"):
            return self._shrunk(outcome, sequence)
        return outcome

    def _first_time(self, kind: str, node: str = "") -> bool:
        new = (kind, node) not in self._followed
        self._followed.add((kind, node))
        return new

    def _of_culprits(self, outcome: Outcome, sequence: Sequence[Tensors]) -> Outcome:
        new = [culprit for culprit in outcome.culprits if self._first_time("culprit", culprit.node)]
        if not new:
            return outcome
        if self._cures and outcome.wrong and not lacks_float16(outcome.run):  # That is no single node's doing.
            outcome = with_way_out(self._session, outcome, sequence)
        return self._saved(outcome, {culprit.node: partial(self._save_culprit, outcome, culprit) for culprit in new})

    def _shrunk(self, outcome: Outcome, sequence: Sequence[Tensors]) -> Outcome:
        # A worker that died, or a page that runs nothing, would seem cured by whatever is tried next.
        if outcome.facts.failure and not self._oracle.is_the_models_fault(outcome):
            return outcome
        self._case.progress(f"shrinking the model on {self._target.id}")
        part = shrink(self._oracle, outcome)
        names = tuple(node.name for node in part.model.nodes)
        outcome = with_way_out(self._session, replace(outcome, subgraph=names), sequence)
        finding = next((each for each in outcome.findings if each.code == "needs-context"), _THROWS_IN_CONTEXT)
        size = f"{len(names)} of {len(self._case.model.nodes)} nodes"
        message = f"{finding.message} The smallest failing subgraph found has {size}: {first_few(names, 8)}."
        if outcome.way_out and outcome.way_out.opt_level:
            message += " Less graph optimisation cures it."
        outcome = outcome.with_notes(replace(finding, message=message))
        return self._part_saved(outcome, part, [part.feeds], "wrong only when run together")

    def _sequence_saved(self, outcome: Outcome, sequence: Sequence[Tensors]) -> Outcome:
        if not self._case.options.repro or not self._first_time("order"):
            return outcome
        if self._oracle.rerun(outcome, FRESH_WORKER, after=sequence[:-1]).answer is not Answer.FAILS:
            return outcome.with_notes(_NOT_REPEATED)
        return self._part_saved(
            outcome, ModelWithFeeds(self._case.model, outcome.feeds), sequence, "wrong after earlier runs"
        )

    def _part_saved(self, outcome: Outcome, part: ModelWithFeeds, sequence: Sequence[Tensors], reason: str) -> Outcome:
        ops = "+".join(dict.fromkeys(node.op_type for node in part.model.nodes[:4]))
        stand_in = Culprit(self._target.id, "subgraph", ops, reason)
        return self._saved(outcome, {"": lambda into: repro.save(self._oracle, into, part.model, sequence, stand_in)})

    def _save_culprit(self, outcome: Outcome, culprit: Culprit, into: Path) -> Path:
        assert outcome.replayed is not None
        suspect = next(proof.suspect for proof in outcome.proofs.values() if proof.culprit is culprit)
        part = repro.node_alone(self._oracle, outcome.replayed.model, suspect)
        return repro.save(self._oracle, into, part.model, [part.feeds], culprit)

    def _saved(self, outcome: Outcome, savers: dict[str, Callable[[Path], Path]]) -> Outcome:
        """`savers` are by culprit. One that cannot save costs the verdict nothing."""
        if not self._case.options.repro:
            return outcome
        self._case.progress(f"saving reproductions for {self._target.id}")
        folders: dict[str, str] = {}
        failures: list[str] = []
        for name, save in savers.items():
            try:
                folders[name] = str(save(Path(self._case.options.repro)))
            except (UsageError, NoAnswerError) as error:
                failures.append(f"Not saved: {error}")
        proofs = dict(outcome.proofs)
        for node, proof in outcome.proofs.items():
            if proof.culprit:
                proofs[node] = replace(proof, culprit=replace(proof.culprit, repro=folders.get(node.name)))
        return replace(outcome, proofs=proofs).with_notes(_what_was_saved(list(folders.values()), failures))


def _fails_only_together(outcome: Outcome) -> bool:
    """Whether a search of the nodes was made, and found none that fails alone."""
    if outcome.values == "error":
        return outcome.replayed is not None and outcome.expected.outputs is not None
    return outcome.decision.needs_context


def _what_was_saved(folders: Sequence[str], failures: Sequence[str]) -> Finding:
    sentences = list(dict.fromkeys(failures))
    fix = ""
    if folders:
        saved = f"Saved, and confirmed to fail in a fresh worker: {', '.join(folders)}."
        sentences = [saved, "It holds your weights and data.", *sentences]
        fix = "Look through it before you share it. report.md is the bug report."
    return Finding("repro", "warning" if failures else "info", " ".join(sentences), fix)
