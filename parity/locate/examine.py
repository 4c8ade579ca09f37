"""Gathers the facts about one run: what it shows by itself, what replay shows, and what rounding can do."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np

from parity.graph import derive
from parity.graph.inline import Inlined
from parity.graph.nudging import nudged_model
from parity.judge import limits
from parity.judge.compare import distance, distance_of, spread
from parity.judge.facts import CANNOT_TELL, Answer, ReplayFacts, Suspect, facts_of
from parity.judge.nodes import FLOAT32, precision_of
from parity.judge.status import hides_errors, open_outputs
from parity.locate.outcome import Outcome, incomplete
from parity.locate.reference import NUDGES, NoAnswerError, Reference, attempt, lenient
from parity.locate.replay import Replayed, Sighting, ref_of, replay
from parity.locate.thrower import replay_around_throwers
from parity.model import walk
from parity.model.traits import RANDOM_OPS, traits_of
from parity.records.jobs import Expected, Job, Run, SessionOptions, Tensors
from parity.records.lists import first_few
from parity.records.options import Options
from parity.records.results import Finding
from parity.targets.base import Target

# Failures of the page, the device or the model as a whole, which no search can pin on a node.
NO_NODE = (
    "timeout",
    "device-lost",
    "model-version",
    "external-data",
    "error-scope-device",
    "graph-capture",
    "asyncify-missing",
    "invalid-model",
)
_NEARER = 2  # Two runs that differ only in rounding are about as far from the reference.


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
        if (
            not got
            or not wanted
            or all(each.status == "match" and not hides_errors(each) for each in outcome.facts.outputs)
        ):
            return outcome
        try:
            masks = {n: mask for n, mask in self.reference.unspecified(feeds).items() if n in got and n in wanted}
        except NoAnswerError as error:
            return outcome.knowing(outputs=(), reference="lost").noting(incomplete("The reference", error))
        if not masks:
            return outcome
        got = {
            **got,
            **{
                n: np.where(m, wanted[n], got[n])
                for n, m in masks.items()
                if m.shape == got[n].shape == wanted[n].shape
            },
        }
        return replace(
            outcome, facts=facts_of(replace(run, outputs=got), expected, traits, self.options.tolerance), compared=got
        )

    def wants_replay(self, outcome: Outcome) -> bool:
        mode, outputs = self.options.replay, outcome.facts.outputs
        if outcome.facts.failure:
            return mode != "never" and outcome.values == "error" and not outcome.has(*NO_NODE)
        doubtful = any(each.status != "match" or hides_errors(each) for each in outputs)
        random = bool(traits_of(self.reference.model).random_outputs)
        return bool(outputs) and (mode == "always" or (mode == "auto" and (doubtful or random)))

    def replayed(self, outcome: Outcome) -> Outcome:
        """With the nodes that look wrong, none of them proven yet."""
        if not self.reference.model.has_graph:
            fix = "Check the .onnx file that it was converted from."
            return outcome.noting(
                Finding("no-replay", "info", "Replay needs the .onnx, and this is an .ort file.", fix)
            )
        found = Replayed(Inlined(self.reference.model, outcome.feeds))
        try:
            reference, flat = self.reference.inlined(outcome.feeds)
            if outcome.facts.failure:
                replay_around_throwers(reference, self.target, outcome.run, self.session, found := Replayed(flat))
                return replace(outcome, replayed=found)
            thrown = replay(reference, self.target, flat.feeds, self.session, inside := Replayed(flat))
            if thrown is None:
                found = inside
            elif reference is not self.reference:
                thrown = replay(self.reference, self.target, outcome.feeds, self.session, found)
        except NoAnswerError as error:
            return (
                replace(outcome, replayed=found if found.sightings else None)
                .knowing(replay=CANNOT_TELL)
                .noting(incomplete("Replay", error))
            )
        if thrown is None and (found.judged or all(each.op in RANDOM_OPS for each in found.skipped)):
            return replace(outcome, replayed=found).noting(*_saturation(found))
        why = thrown.failure if thrown else f"No node could be judged: {found.skipped[0].reason}."
        refused = Finding(
            "no-replay",
            "warning",
            "The nodes could not be replayed.",
            "If it ran out of memory, lower --replay-memory.",
            (why,),
        )
        differs = any(each.status != "match" for each in outcome.facts.outputs)
        return outcome.knowing(
            replay=CANNOT_TELL if thrown and (differs or self.options.replay == "always") else None
        ).noting(refused)

    def with_noise(self, outcome: Outcome) -> Outcome:
        """Measures how far rounding moves the outputs that are past their plain envelope."""
        traits = traits_of(self.reference.model)
        far = [
            each.name
            for each in open_outputs(outcome.facts.outputs, traits)
            if limits.base_envelope(traits, each.name) < distance_of(each) < math.inf
        ]
        far += [each.name for each in outcome.facts.outputs if each.defect and each.name in traits.random_outputs]
        try:
            return outcome.knowing(noise=self.reference.noise(outcome.feeds, far))
        except NoAnswerError as error:
            return outcome.knowing(noise=CANNOT_TELL).noting(incomplete("Measuring what rounding does", error))

    def weighed(self, outcome: Outcome) -> Outcome:
        """With what replay and the proofs come to. No more is run than the status needs."""
        found = outcome.replayed
        if found is None:
            return self.with_noise(outcome)
        try:
            facts = ReplayFacts(self._suspects(outcome, found))
            outcome = outcome.knowing(replay=facts, every_node_counts=self.options.replay == "always")
            if outcome.facts.failure or any(
                not _in_half(outcome.proofs[node].sighting) for node in outcome.decision.culprits
            ):
                return outcome if outcome.wrong else self._traced(self.with_noise(outcome), found, facts)
            return self._traced(self.with_noise(outcome), found, facts)
        except NoAnswerError as error:
            return outcome.knowing(replay=CANNOT_TELL).noting(incomplete("Replay", error))
        finally:
            found.exposed_outputs.clear()

    def _suspects(self, outcome: Outcome, found: Replayed) -> tuple[Suspect, ...]:
        model, outputs = self.reference.model, outcome.facts.outputs
        # Where only small elements called for replay, a fault counts if it gets to those very elements.
        by_element = self.options.replay == "auto" and outputs and all(each.status == "match" for each in outputs)
        by_element = by_element and not traits_of(model).random_outputs
        suspects: dict[object, Suspect] = {}
        for sighting in sorted(found.sightings, key=lambda each: found.model.nodes.index(each.node)):
            node, around = ref_of(sighting.node), found.flat.within.get(sighting.node.name)
            reached = walk.downstream(found.model.nodes, walk.writes(sighting.node))
            if around and not any(
                spec.name in reached for spec in model.outputs
            ):  # In a loop that is unrolled in part.
                reached = walk.downstream(model.nodes, walk.writes(model.node(around[0])))
            elif by_element:
                reached = self._inexact_through(outcome, found, sighting)
            reaches = frozenset(spec.name for spec in model.outputs if spec.name in reached)
            reaches |= suspects[node].reaches if node in suspects else set()
            suspects[node] = Suspect(
                node, reaches, outcome.proofs[node].answer if node in outcome.proofs else CANNOT_TELL
            )
        holding = {name for proof in outcome.proofs.values() if proof.culprit for name in proof.culprit.within}
        return tuple(each for each in suspects.values() if each.node.name not in holding)

    def _inexact_through(self, outcome: Outcome, found: Replayed, sighting: Sighting) -> set[str]:
        got, wanted = outcome.compared or {}, outcome.expected.outputs or {}
        with self.reference.of(found.model) as reference:
            changed = reference.changed_by(sighting.got, found.flat.feeds)
        hiding = (each.name for each in outcome.facts.outputs if hides_errors(each))
        return {
            n
            for n in hiding
            if (changed.get(n, True) & ~np.isclose(got[n], wanted[n], limits.OWN_SIZE, 0, equal_nan=True)).any()
        }

    def _traced(self, outcome: Outcome, found: Replayed, facts: ReplayFacts) -> Outcome:
        """Adds where the drift begins, and what exposing the tensors and mending half-precision nodes do to it."""
        traits, wanted = traits_of(self.reference.model), outcome.expected.outputs or {}
        errors = {each.name: distance_of(each) for each in open_outputs(outcome.facts.outputs, traits)}
        exposed = {name: [run[name] for run in found.exposed_outputs] for name in wanted}
        # Drift is traced against the reference's run, so it says nothing of stored outputs which that contradicts.
        traced = (
            name for name in errors if name not in (*traits.quantised_outputs, *(outcome.expected.contradicted or ()))
        )
        closest = {name: min(distance(each, wanted[name]) for each in exposed[name]) for name in errors}
        facts = replace(
            facts,
            exposed_l2={
                name: max(spread(each, wanted[name])[0] for each in exposed[name]) for name in wanted if facts.suspects
            },
            cancelling=frozenset(n for n in traced if found.cancels(n) and closest[n] * limits.FAR_NEARER > errors[n]),
            overflow=found.overflow(errors),
            unjudged=found.unjudged_jump(errors),
            step=found.step(errors, anywhere=math.inf in errors.values()),
        )
        outcome = outcome.knowing(replay=facts)
        if half := [
            outcome.proofs[node].sighting
            for node in outcome.decision.culprits
            if _in_half(outcome.proofs[node].sighting)
        ]:
            names = {ref_of(each.node) for each in half}
            excused = outcome.knowing(
                replay=replace(
                    facts, suspects=tuple(replace(each, harmless=each.node in names) for each in facts.suspects)
                )
            )
            if excused.decision.culprits or not self._harmless(
                outcome, found, [each for each in found.sightings if ref_of(each.node) in names]
            ):
                return outcome
            outcome = excused
        if outcome.decision.culprits or outcome.decision.needs_context:
            return outcome
        assert isinstance(outcome.facts.replay, ReplayFacts)
        return outcome.knowing(
            replay=replace(outcome.facts.replay, unexposed=self._unexposed(outcome, errors, closest))
        )

    def _harmless(self, outcome: Outcome, found: Replayed, sightings: Sequence[Sighting]) -> bool:
        """Whether the outputs come no nearer with the reference's values fed in place of these nodes'."""
        values = {name: array for each in sightings for name, array in each.expected.items()}
        part, wanted = derive.feed_in(found.model, found.flat.feeds, values), outcome.expected.outputs or {}
        try:
            job = Job(self.reference.hold(self.target, part.model), part.feeds, lenient(self.session))
            mended = attempt(self.target, job).sound_outputs if part.model.outputs else {}
        except NoAnswerError:
            return False
        if mended is None:
            return False
        mended, off = {**values, **mended}, [each for each in outcome.facts.outputs if each.relative_l2]
        return all(spread(mended[each.name], wanted[each.name])[0] * _NEARER >= (each.relative_l2 or 0) for each in off)

    def _unexposed(self, outcome: Outcome, errors: dict[str, float], closest: dict[str, float]) -> Answer:
        """FAILS where exposing brings outputs far closer, which are further off than rounding moves them."""
        traits, feeds = traits_of(self.reference.model), outcome.feeds
        wrong = {each.name for each in outcome.decision.outputs if each.status == "mismatch"}
        cured = [
            n
            for n in errors
            if closest[n] * (limits.FAR_NEARER if n in wrong else limits.CLOSER_WHEN_EXPOSED) < errors[n]
        ]
        if wrong.intersection(cured) and not (isinstance(replay := outcome.facts.replay, ReplayFacts) and replay.step):
            return Answer.FAILS
        cured = [name for name in cured if closest[name] * limits.CLOSER_WHEN_EXPOSED < errors[name]]
        sensitive = [
            name
            for name in cured
            if name in traits.quantised_outputs or outcome.facts.noise is CANNOT_TELL or name in outcome.facts.noise
        ]
        cured = [
            name
            for name in cured
            if errors[name] > limits.MODEL_MOVEMENTS * self.reference.movement(feeds).get(name, 0.0)
        ]
        return Answer.FAILS if set(cured) - set(sensitive) or (cured and self._repeats(feeds, cured)) else Answer.PASSES

    def _repeats(self, feeds: Tensors, outputs: Collection[str]) -> bool:
        """Whether exposing cures these outputs on nudged inputs too. A sensitive model jumps by chance."""
        reference, target = self.reference, self.target
        names = reference.around(reference.model.nodes, target)
        for seed in range(NUDGES):
            model, nudged = nudged_model(reference.model, feeds, seed)
            wanted = reference.run_nudged(feeds, seed)
            plain = attempt(target, Job(reference.hold(target, model), nudged, self.session)).sound_outputs
            if not wanted or not plain or all(distance(plain[name], wanted[name]) <= limits.MATCH for name in outputs):
                return False
            exposed = attempt(
                target, Job(reference.hold(target, derive.expose(model, names)), nudged, lenient(self.session))
            ).sound_outputs
            if not exposed or not any(
                distance(exposed[n], wanted[n]) * limits.CLOSER_WHEN_EXPOSED < distance(plain[n], wanted[n])
                for n in outputs
            ):
                return False
        return True


def _saturation(found: Replayed) -> list[Finding]:
    nodes = first_few(list(map(str, found.saturated)), 3)
    message = f"This processor saturates the sums of {nodes}, so there the reference is off, and the target is right."
    fix = "Quantise with uint8 weights or reduce_range: the model is as wrong on every x86 processor without VNNI."
    return [Finding("cpu-saturates", "warning", message, fix)] if nodes else []


def _in_half(sighting: Sighting) -> bool:
    """Whether its values, and only those, are off in half precision."""
    values_off = sighting.fault is not None and sighting.fault.worst is not None
    return values_off and precision_of(*sighting.got.values()) is not FLOAT32
