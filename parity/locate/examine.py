"""Gathers the facts about one run: what it shows by itself, what replay shows, and what rounding can do."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from parity.graph import derive
from parity.graph.inline import Inlined
from parity.graph.nudging import nudged_model
from parity.judge import limits
from parity.judge.compare import compare_all, distance, distance_of, spread
from parity.judge.facts import CANNOT_TELL, Answer, NodeRef, ReplayFacts, Suspect, facts_of
from parity.judge.limits import CLOSER_WHEN_EXPOSED, FAR_NEARER, FLOAT32, wide_budget
from parity.judge.nodes import precision_of
from parity.judge.status import hides_errors, open_outputs
from parity.locate.effect import changed_elements
from parity.locate.outcome import NO_NODE, Outcome, incomplete
from parity.locate.reference import Reference, lenient
from parity.locate.replay import Replayed, replay
from parity.locate.retry import NoAnswerError, attempt
from parity.locate.suspect import SuspectNode, ref_of
from parity.locate.thrower import named_in, replay_around_throwers
from parity.locate.unspecified import open_elements
from parity.model import walk
from parity.model.model import Model
from parity.model.traits import RANDOM_OPS, traits_of
from parity.records.jobs import Array, Expected, Job, Run, SessionOptions, Tensors
from parity.records.lists import first_few
from parity.records.options import Options
from parity.records.results import Finding
from parity.targets.base import Target

_ORT_FORMAT = Finding("no-replay", "info", "Replay needs the .onnx, and this is an .ort file.", "Check the .onnx file.")
_REFUSED = Finding(
    "no-replay", "warning", "The nodes could not be replayed.", "For lack of memory, lower --replay-memory."
)


@dataclass(frozen=True)
class Examiner:
    """Each step gives the outcome with more facts, or with CANNOT_TELL where it could not run."""

    reference: Reference
    target: Target
    session: SessionOptions
    options: Options

    def first_look(self, feeds: Tensors, expected: Expected, run: Run) -> Outcome:
        traits, got, wanted = traits_of(self.reference.model), run.sound_outputs, expected.outputs
        outcome = Outcome(feeds, expected, run, facts_of(run, expected, traits, self.options.tolerance), got)
        try:
            masks = open_elements(self.reference, feeds) if _in_doubt(outcome) else {}
        except NoAnswerError as error:
            return outcome.with_facts(outputs=(), reference="lost").with_notes(incomplete("The reference", error))
        if not (masks and got and wanted):
            return outcome
        alike = [name for name in masks.keys() & got.keys() & wanted.keys() if got[name].shape == wanted[name].shape]
        got = {**got, **{name: np.where(masks[name], wanted[name], got[name]) for name in alike}}
        return replace(outcome, compared=got).with_facts(outputs=compare_all(got, wanted, self.options.tolerance))

    def wants_replay(self, outcome: Outcome) -> bool:
        mode = self.options.replay
        if outcome.facts.failure:
            run, nodes = outcome.run, self.reference.model.nodes
            loads_somewhere = run.loaded.ok or outcome.expected.outputs is not None or named_in(run, nodes) is not None
            return mode != "never" and outcome.values == "error" and loads_somewhere and not outcome.has(*NO_NODE)
        doubtful = _in_doubt(outcome) or bool(traits_of(self.reference.model).random_outputs)
        return bool(outcome.facts.outputs) and (mode == "always" or (mode == "auto" and doubtful))

    def replayed(self, outcome: Outcome) -> Outcome:
        """With the nodes that look wrong, none of them proven yet."""
        if not self.reference.model.has_graph:
            return outcome.with_notes(_ORT_FORMAT)
        try:
            reference, flat = self.reference.inlined(outcome.feeds)
            found = Replayed(flat)
            if outcome.facts.failure:
                replay_around_throwers(reference, self.target, outcome.run, self.session, found)
                return replace(outcome, replayed=found)
            thrown = replay(reference, self.target, flat.feeds, self.session, found)
            if thrown and reference is not self.reference:
                found = Replayed(Inlined(self.reference.model, outcome.feeds))
                thrown = replay(self.reference, self.target, outcome.feeds, self.session, found)
        except NoAnswerError as error:
            return outcome.with_facts(replay=CANNOT_TELL).with_notes(incomplete("Replay", error))
        if thrown is None and (found.judged or all(each.op in RANDOM_OPS for each in found.skipped)):
            return replace(outcome, replayed=found).with_notes(*_saturation(found))
        why = thrown.failure if thrown else f"No node could be judged: {found.skipped[0].reason}."
        needed = self.options.replay == "always" or any(each.status != "match" for each in outcome.facts.outputs)
        outcome = outcome.with_facts(replay=CANNOT_TELL if thrown and needed else None)
        return outcome.with_notes(replace(_REFUSED, evidence=(why,)))

    def with_noise(self, outcome: Outcome) -> Outcome:
        """Measures how far rounding moves the outputs that are past their plain envelope."""
        traits = traits_of(self.reference.model)
        far = [name for name, error in _errors(outcome).items() if wide_budget(traits, name).error < error < math.inf]
        far += [each.name for each in outcome.facts.outputs if each.defect and each.name in traits.random_outputs]
        try:
            return outcome.with_facts(noise=self.reference.noise(outcome.feeds, far))
        except NoAnswerError as error:
            return outcome.with_facts(noise=CANNOT_TELL).with_notes(incomplete("Measuring what rounding does", error))

    def weighed(self, outcome: Outcome) -> Outcome:
        """With what replay and the proofs come to. No more is run than the status needs."""
        if (found := outcome.replayed) is None:
            return self.with_noise(outcome)
        try:
            facts = ReplayFacts(self._suspects(outcome, found))
            outcome = outcome.with_facts(replay=facts, every_node_counts=self.options.replay == "always")
            proven = [each for each in found.suspects if ref_of(each.node) in outcome.decision.culprits]
            if outcome.facts.failure or (outcome.wrong and not all(map(_in_half, proven))):
                return outcome
            outcome = self.with_noise(outcome).with_facts(replay=(facts := self._traced(outcome, found, facts)))
            if proven:
                facts = replace(facts, suspects=tuple(replace(each, harmless=True) for each in facts.suspects))
                if outcome.facts.every_node_counts or not all(map(_in_half, proven)):
                    return outcome
                past_envelope = bool(outcome.with_facts(replay=facts).decision.culprits)
                if not (self._faint(outcome, found, proven) if past_envelope else self._harmless(outcome, found)):
                    return outcome
                facts = replace(facts, faint=past_envelope)
            outcome = outcome.with_facts(replay=facts)
            if outcome.decision.needs_context:
                return outcome
            return outcome.with_facts(replay=replace(facts, unexposed=self._unexposed(outcome, found, facts)))
        except NoAnswerError as error:
            return outcome.with_facts(replay=CANNOT_TELL).with_notes(incomplete("Replay", error))
        finally:
            found.exposed_outputs.clear()

    def _suspects(self, outcome: Outcome, found: Replayed) -> tuple[Suspect, ...]:
        """In the graph's order, and without a long loop that holds a culprit."""
        model, outputs = self.reference.model, {spec.name for spec in self.reference.model.outputs}
        statuses = {each.status for each in outcome.facts.outputs}
        by_element = self.options.replay == "auto" and statuses == {"match"} and not traits_of(model).random_outputs
        places = {node.name: place for place, node in enumerate(found.model.nodes)}
        reaches: defaultdict[NodeRef, set[str]] = defaultdict(set)
        for each in sorted(found.suspects, key=lambda each: places[each.node.name]):
            reached = outputs & (downstream := walk.downstream(found.flat.flow, walk.writes(each.node)))
            if not reached and (around := found.flat.within.get(each.node.name)):  # A loop unrolled only in part.
                reached = outputs & walk.downstream(model.nodes, walk.writes(model.node(around[0])))
            elif by_element and not any(downstream.intersection(each) for each in found.flat.controls.values()):
                reached = self._small_elements_reached(outcome, found, each)
            reaches[ref_of(each.node)] |= reached
        around_culprits = (name for proof in outcome.proofs.values() if proof.culprit for name in proof.culprit.within)
        holding = {NodeRef(name, op) for name in around_culprits for op in ("Loop", "Scan")}
        answers = dict.fromkeys(reaches, CANNOT_TELL) | {node: proof.answer for node, proof in outcome.proofs.items()}
        if Answer.FAILS not in answers.values() and reaches:
            drowned = self._drowned(outcome, found)
            reaches.update({node: reaches[node] - drowned for node in reaches if answers[node] is Answer.PASSES})
        return tuple(Suspect(n, frozenset(reaches[n]), answers[n]) for n in reaches if n not in holding)

    def _drowned(self, outcome: Outcome, found: Replayed) -> set[str]:
        """Half-precision outputs inside their envelope, whose error the suspects' faults do little to explain.

        Their ordinary noise is too large for the exposed run to stand out against.
        """
        traits, outputs = traits_of(self.reference.model), outcome.facts.outputs
        inside = {
            n
            for n, error in _errors(outcome).items()
            if n in traits.half_outputs and error <= limits.HALF_WIDE_BUDGET.error
        }
        halved = {each.name: (each.relative_l2 or 0) / limits.NEARER for each in outputs if each.name in inside}
        return self._unmoved(found, found.suspects, halved, lambda got, right: spread(got, right)[0])

    def _faint(self, outcome: Outcome, found: Replayed, proven: Sequence[SuspectNode]) -> bool:
        """Whether these nodes do too little to be why the outputs are past their envelope."""
        room = dict.fromkeys(outcome.expected.outputs or (), limits.HALF_WIDE_BUDGET.error / FAR_NEARER)
        jumped = any(each.defect == "integers" for each in outcome.facts.outputs)
        wrong_anyway = outcome.with_facts(replay=ReplayFacts()).wrong
        return wrong_anyway and not jumped and self._unmoved(found, proven, room, distance) == room.keys()

    def _unmoved(
        self,
        found: Replayed,
        suspects: Sequence[SuspectNode],
        limit: Mapping[str, float],
        error: Callable[[Array, Array], float],
    ) -> set[str]:
        """The outputs that these faults, fed to the reference, move by less than their limit."""
        room = {name: each**2 for name, each in limit.items()}
        with self.reference.of(found.model) as reference:
            for each in suspects:
                if not room:
                    break
                wrong, right = (reference.fed(values, found.flat.feeds) for values in (each.got, each.expected))
                effects = {n: error(wrong[n], right[n]) for n in room if n in wrong and n in right}
                room = {name: left for name in effects if (left := room[name] - effects[name] ** 2) > 0}
        return set(room)

    def _small_elements_reached(self, outcome: Outcome, found: Replayed, suspect: SuspectNode) -> set[str]:
        """Where only small elements called for replay, a fault counts if it gets to those very elements."""
        got, wanted = outcome.compared or {}, outcome.expected.outputs or {}
        with self.reference.of(found.model) as reference:
            changed = changed_elements(reference, found.flat.feeds, suspect.got, suspect.expected)
        hiding = (each.name for each in outcome.facts.outputs if hides_errors(each))
        exact = {name: np.isclose(got[name], wanted[name], limits.OWN_SIZE, 0, equal_nan=True) for name in hiding}
        return {name for name in exact if (changed.get(name, True) & ~exact[name]).any()}

    def _traced(self, outcome: Outcome, found: Replayed, facts: ReplayFacts) -> ReplayFacts:
        """Adds where the drift begins, and how far the exposed run is off."""
        errors, wanted, exposed = _errors(outcome), outcome.expected.outputs or {}, found.exposed_outputs
        # Drift is traced against the reference's run, so it says nothing of stored outputs which that contradicts.
        untraced = (*traits_of(self.reference.model).quantised_outputs, *(outcome.expected.contradicted or ()))
        as_far = [name for name, closest in _closest(outcome, found).items() if closest * FAR_NEARER > errors[name]]
        not_right = {*(each.node for each in found.skipped), *(each.node.name for each in found.suspects)}
        return replace(
            facts,
            exposed_l2={n: max(spread(run[n], wanted[n])[0] for run in exposed) for n in wanted if facts.suspects},
            cancelling=frozenset(
                name for name in as_far if name not in untraced and found.drift.begins_by_cancelling(name, not_right)
            ),
            overflow=found.drift.first_overflow(errors),
            unjudged=found.drift.first_leap(errors, {each.node for each in found.skipped if each.reason != "random"}),
            step=found.drift.first_step_to_jump(errors)
            if math.inf in errors.values()
            else found.drift.step_at_onset(errors),
        )

    def _harmless(self, outcome: Outcome, found: Replayed) -> bool:
        """Whether the outputs come no nearer with the reference's values fed in place of the culprits'."""
        proven = (each for each in found.suspects if (proof := outcome.proofs.get(ref_of(each.node))) and proof.culprit)
        values = {name: array for each in proven for name, array in each.expected.items()}
        part, wanted = derive.feed_in(found.model, found.flat.feeds, values), outcome.expected.outputs or {}
        try:
            mended = self._run(part.model, part.feeds, lenient(self.session, part.model)) if part.model.outputs else {}
        except NoAnswerError:
            return False
        off = {each.name: each.relative_l2 for each in outcome.facts.outputs if each.relative_l2}
        return mended is not None and all(
            spread({**values, **mended}[n], wanted[n])[0] * limits.NEARER >= off[n] for n in off
        )

    def _unexposed(self, outcome: Outcome, found: Replayed, facts: ReplayFacts) -> Answer:
        """FAILS where exposing brings outputs far closer, which are further off than rounding moves them."""
        errors, closest, feeds = _errors(outcome), _closest(outcome, found), outcome.feeds
        wrong = [each.name for each in outcome.decision.outputs if each.status == "mismatch" and each.name in errors]
        if wrong and facts.step:  # That explains it, and the exposed run follows the reference's branches.
            return Answer.PASSES
        if any(closest[name] * FAR_NEARER < errors[name] for name in wrong):
            return Answer.FAILS
        cured = [name for name in errors if closest[name] * CLOSER_WHEN_EXPOSED < errors[name]]
        cured = [n for n in cured if errors[n] > limits.MODEL_MOVEMENTS * self.reference.movement(feeds).get(n, 0.0)]
        # A quantiser swallows a small nudge, and a fusion that rounds otherwise flips some of its steps every time.
        noise = self.reference.noise(feeds, set(cured).intersection(traits_of(self.reference.model).quantised_outputs))
        off = {each.name: each.relative_l2 or math.inf for each in outcome.facts.outputs}
        cured = [name for name in cured if name not in noise or off[name] > noise[name].drift]
        steady = set(cured).difference(self.reference.sensitive(feeds, cured))
        return Answer.FAILS if steady or (cured and self._repeats(feeds, cured)) else Answer.PASSES

    def _repeats(self, feeds: Tensors, outputs: Collection[str]) -> bool:
        """Whether exposing cures these outputs on nudged inputs too. A sensitive model jumps by chance."""
        names = self.reference.around(self.reference.model.nodes, self.target)
        for seed in range(limits.MODEL_NUDGES):
            model, nudged = nudged_model(self.reference.model, feeds, seed)
            wanted, plain = self.reference.run_nudged(feeds, seed), self._run(model, nudged, self.session)
            errors = {name: distance(plain[name], wanted[name]) for name in outputs} if wanted and plain else {}
            if not wanted or max(errors.values(), default=0.0) <= limits.MATCH:
                return False
            exposed = self._run(derive.expose(model, names), nudged, lenient(self.session))
            if not exposed or all(distance(exposed[n], wanted[n]) * CLOSER_WHEN_EXPOSED >= errors[n] for n in errors):
                return False
        return True

    def _run(self, model: Model, feeds: Tensors, session: SessionOptions) -> Tensors | None:
        return attempt(self.target, Job(self.reference.hold(self.target, model), feeds, session)).sound_outputs


def _in_doubt(outcome: Outcome) -> bool:
    return any(each.status != "match" or hides_errors(each) for each in outcome.facts.outputs)


def _errors(outcome: Outcome) -> dict[str, float]:
    return {each.name: distance_of(each) for each in open_outputs(outcome.facts)}


def _closest(outcome: Outcome, found: Replayed) -> dict[str, float]:
    """The errors of the same outputs, in the best of the exposed runs."""
    wanted = outcome.expected.outputs or {}
    return {name: min(distance(run[name], wanted[name]) for run in found.exposed_outputs) for name in _errors(outcome)}


def _saturation(found: Replayed) -> list[Finding]:
    nodes = first_few(list(map(str, found.saturated)), 3)
    message = f"This processor saturates the sums of {nodes}, so there the reference is off, and the target is right."
    fix = "Quantise with uint8 weights or reduce_range: the model is as wrong on every x86 processor without VNNI."
    return [Finding("cpu-saturates", "warning", message, fix)] if nodes else []


def _in_half(suspect: SuspectNode) -> bool:
    """Whether its values, and only those, are off in half precision."""
    values_off = suspect.fault is not None and suspect.fault.worst is not None
    return values_off and precision_of(*suspect.got.values()) is not FLOAT32
