"""What is done about a wrong result: its dependence on order, a smallest subgraph, a way out and a reproduction."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from parity.checking.session import Session
from parity.checking.way_out import with_way_out
from parity.graph.derive import Part
from parity.judge.compare import distance_of
from parity.judge.facts import Answer
from parity.judge.limits import wide_budget
from parity.locate import repro
from parity.locate.examine import NO_NODE
from parity.locate.operators import SOFTWARE_ADAPTER_FAULTS
from parity.locate.outcome import Outcome, incomplete
from parity.locate.reference import NoAnswerError, attempt
from parity.locate.shrink import shrink
from parity.records.errors import UsageError
from parity.records.jobs import Job, Tensors
from parity.records.lists import first_few
from parity.records.results import Culprit, Finding
from parity.targets.ep_options import captures_graph

_RUNS_ALONE = 3


class FollowUp:
    """A fault that several data sets share is followed up once."""

    def __init__(self, session: Session, *, cure: bool = True) -> None:
        self._session, self._cures = session, cure
        self._case, self._target, self._oracle = session.case, session.target, session.oracle
        self._followed: set[object] = set()
        self._alone_left = self._new_sessions_left = _RUNS_ALONE

    def on(self, outcomes: Sequence[Outcome]) -> list[Outcome]:
        feeds = [outcome.feeds for outcome in outcomes]
        return [self._one(outcome, feeds[: position + 1]) for position, outcome in enumerate(outcomes)]

    def _first_time(self, *faults: object) -> bool:
        new = not self._followed.issuperset(faults)
        self._followed.update(faults)
        return new

    def _one(self, outcome: Outcome, sequence: Sequence[Tensors]) -> Outcome:
        if outcome.has(*NO_NODE):
            return outcome
        if outcome.culprits:
            new = [culprit for culprit in outcome.culprits if self._first_time(culprit.node)]
            outcome = _on_software(outcome)
            return self._culprits_saved(self._way_out(outcome, sequence), new) if new else outcome
        if self._right_alone(outcome, len(sequence)):
            return self._order_dependent(outcome, sequence)
        if len(sequence) > 1 and outcome.values == "rounding":
            return self._held_to_a_new_session(outcome, sequence)
        searched = outcome.values == "error" and outcome.replayed is not None and outcome.expected.outputs is not None
        if self._cures and (outcome.decision.needs_context or searched) and self._first_time("context"):
            return self._shrunk(outcome, sequence)
        return outcome

    def _way_out(self, outcome: Outcome, sequence: Sequence[Tensors]) -> Outcome:
        return with_way_out(self._session, outcome, sequence) if self._cures and outcome.wrong else outcome

    def _right_alone(self, outcome: Outcome, count: int) -> bool:
        """Whether a wrong data set passes as a fresh worker's first run. A worker's death is no matter of order."""
        if not outcome.wrong or outcome.run.lost:
            return False
        if count == 1 or not self._alone_left or not outcome.run.loaded.ok:
            self._alone_left = 0  # What is wrong from the first run on does not depend on order.
            return False
        self._case.progress(f"running data set {count - 1} alone on {self._target.id}")
        self._target.refresh()
        alone = self._oracle.judge(self._case.model, outcome.feeds, expected=outcome.expected)
        self._alone_left = self._alone_left - 1 if alone.answer is Answer.PASSES else 0
        if alone.answer is Answer.PASSES:  # What this run left in the worker's caches would hide the fault later.
            self._target.refresh()
        return alone.answer is Answer.PASSES

    def _held_to_a_new_session(self, outcome: Outcome, sequence: Sequence[Tensors]) -> Outcome:
        """A sensitive model may drift far, but rounding does not depend on what a session ran before."""
        traits, options = self._case.traits, self._session.options
        past = {each.name: distance_of(each) - wide_budget(traits, each.name).error for each in outcome.facts.outputs}
        far = {name: excess for name, excess in past.items() if excess > 0 and name not in traits.random_outputs}
        if not far or not self._new_sessions_left:
            return outcome
        self._new_sessions_left -= 1
        # Other options give a session of its own, in a worker that has its shaders compiled.
        job = Job(
            self._case.model.files, outcome.feeds, replace(options, extra={**options.extra, "alone": len(sequence)})
        )
        try:
            alone = self._oracle.examiner.first_look(outcome.feeds, outcome.expected, attempt(self._target, job))
        except NoAnswerError as error:
            return outcome.knowing(reference="lost").noting(incomplete("A run in a new session", error))
        nearer = any(distance_of(each) < far[each.name] for each in alone.facts.outputs if each.name in far)
        return self._order_dependent(outcome, sequence) if nearer else outcome

    def _order_dependent(self, outcome: Outcome, sequence: Sequence[Tensors]) -> Outcome:
        message = "This data set is right as the first run of a fresh worker, and wrong after the ones before it."
        fix = "The runtime reuses something from an earlier run. Report it, and keep one shape to a session meanwhile."
        if captures_graph(self._session.options.ep_options):
            fix = "The captured graph is replayed wrongly. Turn enableGraphCapture off for this model, and report it."
        outcome = outcome.knowing(order_dependent=True).noting(Finding("order-dependent", "error", message, fix))
        if not self._case.options.repro or not self._first_time("order"):
            return outcome
        self._target.refresh()
        if self._oracle.ask(self._case.model, *sequence, expected=outcome.expected) is not Answer.FAILS:
            return outcome.noting(
                Finding("repro", "warning", "It did not fail again in a fresh worker, so nothing was saved.")
            )
        return self._part_saved(outcome, Part(self._case.model, outcome.feeds), sequence, "wrong after earlier runs")

    def _shrunk(self, outcome: Outcome, sequence: Sequence[Tensors]) -> Outcome:
        """For a fault that no single node has."""
        model = self._case.model
        # A worker that died, or a page that runs nothing, would seem cured by whatever is tried next.
        if outcome.facts.failure and not self._oracle.is_the_models_fault(outcome):
            return outcome
        self._case.progress(f"shrinking the model on {self._target.id}")
        part = shrink(self._oracle, outcome)
        names = tuple(node.name for node in part.model.nodes)
        outcome = self._way_out(replace(outcome, subgraph=names), sequence)
        thrown = Finding(
            "needs-context",
            "error",
            "No node was shown to fail alone.",
            "Report it, with the subgraph that --repro DIR saves.",
        )
        finding = next((each for each in outcome.findings if each.code == thrown.code), thrown)
        message = (
            f"{finding.message} The smallest failing subgraph found has {len(names)} of {len(model.nodes)} nodes: "
            f"{first_few(names, 8)}."
        )
        if outcome.way_out and outcome.way_out.opt_level:
            message += " Less graph optimisation cures it."
        outcome = outcome.noting(replace(finding, message=message))
        return self._part_saved(outcome, part, [part.feeds], "wrong only when run together")

    def _part_saved(self, outcome: Outcome, part: Part, sequence: Sequence[Tensors], reason: str) -> Outcome:
        ops = "+".join(dict.fromkeys(node.op_type for node in part.model.nodes[:4]))
        stand_in = Culprit(self._target.id, "subgraph", ops, reason)
        return self._saved(outcome, {"": lambda into: repro.save(self._oracle, into, part.model, sequence, stand_in)})

    def _culprits_saved(self, outcome: Outcome, new: Sequence[Culprit]) -> Outcome:
        def saver(culprit: Culprit) -> Callable[[Path], Path]:
            def save(into: Path) -> Path:
                assert outcome.replayed is not None
                sighting = next(proof.sighting for proof in outcome.proofs.values() if proof.culprit is culprit)
                part = repro.node_alone(self._oracle, outcome.replayed.model, sighting)
                return repro.save(self._oracle, into, part.model, [part.feeds], culprit)

            return save

        return self._saved(outcome, {culprit.node: saver(culprit) for culprit in new})

    def _saved(self, outcome: Outcome, savers: dict[str, Callable[[Path], Path]]) -> Outcome:
        """`savers` are by culprit. One that cannot save costs the verdict nothing."""
        if not self._case.options.repro:
            return outcome
        self._case.progress(f"saving reproductions for {self._target.id}")
        folders, failures = {}, []
        for node, save in savers.items():
            try:
                folders[node] = str(save(Path(self._case.options.repro)))
            except (UsageError, NoAnswerError) as error:
                failures.append(f"Not saved: {error}")
        proofs = {
            node: replace(proof, culprit=replace(proof.culprit, repro=folders.get(node.name)))
            if proof.culprit
            else proof
            for node, proof in outcome.proofs.items()
        }
        saved = (
            f"Saved, and confirmed to fail in a fresh worker: {', '.join(folders.values())}. "
            "It holds your weights and data."
        )
        message = " ".join([*[saved] * bool(folders), *dict.fromkeys(failures)])
        fix = "Look through it before you share it. report.md is the bug report." * bool(folders)
        return replace(outcome, proofs=proofs).noting(Finding("repro", "warning" if failures else "info", message, fix))


def _on_software(outcome: Outcome) -> Outcome:
    adapter = outcome.run.loaded.adapter
    if adapter is None or not adapter.software:
        return outcome
    known = {
        each.op: SOFTWARE_ADAPTER_FAULTS[each.op] for each in outcome.culprits if each.op in SOFTWARE_ADAPTER_FAULTS
    }
    told = [f"{op} is known to be wrong on software adapters {when}, and right on a GPU." for op, when in known.items()]
    message = f"This was found on {adapter.description}, a software adapter, and a GPU may differ. "
    message += " ".join(told) or "It is not known to be the adapter's fault."
    return outcome.noting(
        *(replace(each, message=message) for each in outcome.findings if each.code == "software-adapter")
    )
