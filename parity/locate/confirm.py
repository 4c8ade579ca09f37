"""A suspect becomes a culprit only if it also fails as a model of its own, in a fresh worker."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import replace

from parity.graph import derive
from parity.graph.inline import Inlined
from parity.judge.facts import Answer, NodeRef, facts_of
from parity.judge.nodes import Fault
from parity.locate.outcome import NOTHING_EXPECTED, Outcome, incomplete
from parity.locate.reference import lenient
from parity.locate.replay import Replayed, judge_nodes
from parity.locate.rerun import Setup
from parity.locate.retry import NoAnswerError
from parity.locate.suspect import Proof, SuspectNode, describe, ref_of
from parity.locate.thrower import named_in
from parity.model.traits import traits_of
from parity.records.codes import Property, codes_with
from parity.records.jobs import Run
from parity.records.results import Culprit, Finding

_LONGEST_GIST = 240
_NOTHING_RUNS = Finding(
    "nothing-runs",
    "error",
    "A trivial model fails on this target too, under the same options, so no node is named.",
    "Check the provider's options and the adapter: run it again without --ep-options, or run `parity doctor`.",
)


class NothingRunsError(Exception):
    """The control failed too."""


class Confirmer:
    """Without `fresh_worker`, a failure in the used worker stands. That is for searches, whose end is confirmed."""

    def __init__(self, setup: Setup, progress: Callable[[str], None], *, fresh_worker: bool = True) -> None:
        self._setup = setup
        self._progress = progress
        self._fresh_worker = fresh_worker
        self._culprits: dict[NodeRef, Culprit] = {}  # A culprit stays one for later data sets.
        self._wrong_when_fresh: set[Hashable] = set()  # The forms of nodes that failed in a fresh worker.
        self._something_runs = False

    def with_proofs(self, outcome: Outcome, found: Replayed) -> Outcome:
        """A suspect that could not be tried gets no proof."""
        proofs: dict[NodeRef, Proof] = {}
        for suspect in found.suspects:
            node = ref_of(suspect.node)
            if node in proofs and proofs[node].culprit:  # An earlier iteration of a loop did it.
                continue
            self._progress(f"running {node} alone on {self._setup.target.id}")
            try:
                if self._cpu_throws_too(outcome, found, suspect):
                    outcome = outcome.with_notes(_bad_inputs(node))
                else:
                    proofs[node] = self._proof(outcome, found, suspect)
            except NothingRunsError:
                return outcome.with_notes(_NOTHING_RUNS)
            except NoAnswerError as error:  # The others would meet the same worker, and each wait as long.
                if error.lost or suspect.fault:
                    outcome = outcome.with_notes(incomplete("Confirming a suspect node", error))
                break
        return replace(outcome, proofs=proofs)

    def _cpu_throws_too(self, outcome: Outcome, found: Replayed, suspect: SuspectNode) -> bool:
        # Stored outputs show that the inputs are valid, whatever the CPU makes of them.
        if outcome.expected.outputs is not None or suspect.fault:
            return False
        with self._setup.reference.of(found.model) as reference:
            return reference.throws_on(suspect.node, suspect.inputs)

    def _proof(self, outcome: Outcome, found: Replayed, suspect: SuspectNode) -> Proof:
        node = ref_of(suspect.node)
        # One that was only near a throw may be right on these inputs, so it is run again.
        known = self._culprits.get(node) if suspect.fault else None
        culprit = known or self._alone(outcome, found, suspect)
        if culprit is None:
            return Proof(Answer.PASSES, suspect)
        if not known:
            self._require_that_something_runs(found)
        if suspect.fault and not culprit.throws:  # The user is shown what it did in their model.
            culprit = suspect.fault
        self._culprits[node] = replace(culprit, within=found.flat.within.get(suspect.node.name, ()))
        return Proof(Answer.FAILS, suspect, self._culprits[node])

    def _require_that_something_runs(self, found: Replayed) -> None:
        """An option or a device that breaks every model would get the first node accused."""
        if not self._something_runs:
            self._something_runs = self._setup.runs_something_else(found.model)
        if not self._something_runs:
            raise NothingRunsError

    def _alone(self, outcome: Outcome, found: Replayed, suspect: SuspectNode) -> Culprit | None:
        """What is wrong with the node as a model of its own, on the inputs that it was given."""
        part = derive.cut_out(found.model, [suspect.node], suspect.inputs)
        session = lenient(self._setup.session, found.model)
        is_whole_model = len(found.model.proto.graph.node) == 1
        same_session = session == replace(self._setup.session, placement=False)
        with self._setup.reference.of(part.model) as reference:
            alone = replace(self._setup, reference=reference, session=session)
            if is_whole_model and same_session and outcome.first_run and not outcome.run.lost:
                return _fault_in(alone, part, outcome.run)  # That very run has been made.
            reference.hold(alone.target, part.model, always=True)
            used = alone.target.runs > 0
            run = alone.rerun(part.model, [part.feeds])
            if used and self._fresh_worker and not run.lost:
                return self._also_in_a_fresh_worker(alone, part, run)
            return _fault_in(alone, part, run)

    def _also_in_a_fresh_worker(self, alone: Setup, part: derive.ModelWithFeeds, used_run: Run) -> Culprit | None:
        """A shader that the worker kept from another model can mislead. One fresh worker serves a node's repeats."""
        form = _form_of(part)
        if not used_run.failure:
            culprit = _fault_in(alone, part, used_run)
            if culprit is None or form in self._wrong_when_fresh:
                return culprit
        with alone.target.fresh():
            run = alone.rerun(part.model, [part.feeds])
        culprit = _fault_in(alone, part, run)
        if culprit and not culprit.throws:
            self._wrong_when_fresh.add(form)
        return culprit


def _form_of(part: derive.ModelWithFeeds) -> Hashable:
    """All of a lone node but its names and values."""
    (node,) = part.model.nodes
    kinds = {name: (str(weight.data_type), *weight.dims) for name, weight in part.model.constants.items()}
    kinds |= {name: (array.dtype.name, *array.shape) for name, array in part.feeds.items()}
    attributes = tuple(attribute.SerializeToString() for attribute in node.attribute)
    return node.domain, node.op_type, attributes, tuple(kinds.get(name) for name in node.input)


def _fault_in(alone: Setup, part: derive.ModelWithFeeds, run: Run) -> Culprit | None:
    (node,) = part.model.nodes
    target = alone.target
    if run.sound_outputs is not None:
        found = Replayed(Inlined(part.model, part.feeds))
        judge_nodes(alone.reference, [node], {**part.feeds, **run.sound_outputs}, found, target.id)
        return found.suspects[0].fault if found.suspects else None
    facts = facts_of(run, NOTHING_EXPECTED, traits_of(part.model), alone.options.tolerance)
    if facts.failure != "error" or any(finding.code in codes_with(Property.NO_NODE) for finding in facts.findings):
        raise NoAnswerError(f"{target.id}: {run.failure}", lost=False)
    if _cannot_be_fed(alone, part) and not named_in(run, [node]):
        return None
    fault = Fault(f"throws: {_gist(run.failure)}")
    return replace(describe(part.model, node, part.feeds, target.id, "", fault), throws=True)


def _cannot_be_fed(alone: Setup, part: derive.ModelWithFeeds) -> bool:
    """Whether any node would throw, with such an input or output."""
    unfed_types = (*alone.target.unfed_types, "object")
    if any(array.dtype.name.startswith(unfed_types) for array in part.feeds.values()):
        return True
    return bool(alone.reference.out_of_reach(alone.target) & part.model.live)


def _bad_inputs(node: NodeRef) -> Finding:
    message = f"{node} throws on the CPU too: the inputs do not fit the model, and no target is to blame."
    return Finding("no-reference", "warning", message, "Check their sizes and values against what that node takes.")


def _gist(message: str) -> str:
    """The runtime's own words come last, after its source paths and signatures."""
    own_words = message.partition("Status Message:")[2] or message.partition("was false.")[2]
    gist = " ".join(own_words.split() or message.split())
    return gist if len(gist) <= _LONGEST_GIST else "..." + gist[-_LONGEST_GIST:]
