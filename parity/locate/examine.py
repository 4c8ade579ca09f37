"""The examination of one run, as one sequence: compare, replay, confirm, measure.

Each step adds facts, or CANNOT_TELL where it could not run. None looks at the status: `Outcome.decision` is the
fifth step, and follows from the facts alone.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace

import numpy as np

from parity.graph.inline import Inlined
from parity.graph.nudging import HARD
from parity.judge import limits
from parity.judge.blocks import identical
from parity.judge.compare import compare_all
from parity.judge.facts import CANNOT_TELL, Exposed, ReplayFacts, facts_of
from parity.judge.output import OutputFacts, outputs_of
from parity.locate import noise, operators
from parity.locate.confirm import Confirmer
from parity.locate.coverage import ReplayCoverage
from parity.locate.exposure import steadily_cured
from parity.locate.faults import faults_of
from parity.locate.outcome import Outcome, incomplete
from parity.locate.reference import Reference
from parity.locate.replay import Replayed, replay
from parity.locate.rerun import Setup
from parity.locate.retry import NoAnswerError
from parity.locate.thrower import named_in, replay_around_throwers
from parity.locate.unspecified import open_elements
from parity.locate.unstable import with_stable_reference
from parity.model.traits import RANDOM_OPS, traits_of
from parity.records.codes import Property, codes_with
from parity.records.graph import Noise
from parity.records.jobs import Expected, Run, Tensors
from parity.records.lists import first_few
from parity.records.results import Finding

_ORT_FORMAT = Finding("no-replay", "info", "Replay needs the .onnx, and this is an .ort file.", "Check the .onnx file.")
_REFUSED = Finding(
    "no-replay", "warning", "The nodes could not be replayed.", "For lack of memory, lower --replay-memory."
)


class Examiner:
    """Takes the runs of one model on one target. `fresh_proofs` is the Confirmer's `fresh_worker`."""

    def __init__(
        self, setup: Setup, progress: Callable[[str], None] = lambda text: None, *, fresh_proofs: bool = True
    ) -> None:
        self._setup = setup
        self._reference = setup.reference
        self._progress = progress
        self._confirmer = Confirmer(setup, progress, fresh_worker=fresh_proofs)
        self._coverage = ReplayCoverage(setup.reference)
        # What flipped quantisers do is much the same on all inputs. It is measured anew only for a run that is past it.
        self._quantisers_noise: dict[str, Noise] = {}

    # 1. Compare

    def compare(self, feeds: Tensors, expected: Expected, run: Run) -> Outcome:
        """All that can be said without running the target again."""
        outcome = self._compared(feeds, expected, run)
        try:
            if run.own_inputs and expected.outputs is not None:
                outcome = self._on_its_own_inputs(outcome, run.own_inputs)
            if any(output.in_doubt for output in outputs_of(outcome.facts)):
                outcome = self._without_open_elements(outcome)
            if self._may_be_the_references_fault(outcome):
                stable = with_stable_reference(self._reference, outcome.feeds, outcome.expected)
                if stable is not outcome.expected:
                    outcome = self._without_open_elements(self._compared(outcome.feeds, stable, run))
        except NoAnswerError as error:
            return outcome.with_facts(outputs=(), reference="lost").with_notes(incomplete("The reference", error))
        return outcome

    def _on_its_own_inputs(self, outcome: Outcome, own: Tensors) -> Outcome:
        """A run is judged on the inputs that it had. A cache that the target kept was judged when it was made."""
        if all(identical(own[name], outcome.feeds[name]) for name in own):
            return outcome
        feeds = {**outcome.feeds, **own}
        outputs = self._reference.outputs_on(feeds)
        if outputs is None:
            raise NoAnswerError("The reference refused the cache that the target had made.")
        return self._compared(feeds, replace(outcome.expected, outputs=outputs), outcome.run)

    def _may_be_the_references_fault(self, outcome: Outcome) -> bool:
        """Whether an output is past the wide budget. A quantised one often is, and must be past its envelope too."""
        far = [each for each in outputs_of(outcome.facts) if not (each.matches or each.random or each.fits_wide_budget)]
        if not far or any(finding.code == "reference-unstable" for finding in outcome.expected.findings):
            return False
        if self._reference.exposed_to_be_right or not all(output.quantised for output in far):
            return True
        return not _within_envelopes(self._with_noise(outcome), [output.name for output in far])

    def _compared(self, feeds: Tensors, expected: Expected, run: Run) -> Outcome:
        facts = facts_of(run, expected, traits_of(self._reference.model), self._setup.options.tolerance)
        return Outcome(feeds, expected, run, facts, compared=run.sound_outputs)

    def _without_open_elements(self, outcome: Outcome) -> Outcome:
        """Where the specification leaves an element open, the expected value takes the place of the target's."""
        masks = open_elements(self._reference, outcome.feeds)
        if not masks:
            return outcome
        got = dict(outcome.compared or {})
        expected = outcome.expected.outputs or {}
        for name in masks.keys() & got.keys() & expected.keys():
            if got[name].shape == expected[name].shape:
                got[name] = np.where(masks[name], expected[name], got[name])
        outputs = compare_all(got, expected, self._setup.options.tolerance)
        return replace(outcome, compared=got).with_facts(outputs=outputs)

    # The other steps, in order

    def examine(self, outcome: Outcome, *, name_nodes: bool = True) -> Outcome:
        """Finishes a compared outcome. Without `name_nodes`, nodes are tried only where the status depends on it."""
        if not self.wants_replay(outcome) or (outcome.facts.failure and not name_nodes):
            return self.measure(outcome)
        if covered := self._covered(outcome):
            return covered
        outcome = self._replay(outcome)
        found = outcome.replayed
        if found and found.suspects and (name_nodes or not self.outputs_show_a_fault(outcome)):
            outcome = self._confirmer.with_proofs(outcome, found)  # 3. Confirm
        outcome = self.measure(outcome)
        self._coverage.add(outcome)
        return outcome

    def outputs_show_a_fault(self, outcome: Outcome) -> bool:
        """Whether the run threw, or an output is further off than any limit or rounding allows."""
        if outcome.facts.failure:
            return outcome.facts.failure == "error"
        outputs = outputs_of(self._with_noise(outcome).facts)
        return any(not each.matches if each.has_users_limit else each.beyond_rounding for each in outputs)

    # 2. Replay

    def wants_replay(self, outcome: Outcome) -> bool:
        mode = self._setup.options.replay
        if mode == "never":
            return False
        if outcome.facts.failure:
            return outcome.facts.failure == "error" and self._a_node_may_have_thrown(outcome)
        return any(mode == "always" or output.in_doubt or output.random for output in outputs_of(outcome.facts))

    def _a_node_may_have_thrown(self, outcome: Outcome) -> bool:
        if outcome.facts.reference == "useless inputs" or any(
            each.code in codes_with(Property.NO_NODE) for each in outcome.facts.findings
        ):
            return False
        loads_somewhere = outcome.run.loaded.ok or outcome.expected.outputs is not None
        return loads_somewhere or named_in(outcome.run, self._reference.model.nodes) is not None

    def _covered(self, outcome: Outcome) -> Outcome | None:
        """The outcome with the facts of an earlier clean replay, where one of its own would tell nothing new."""
        try:
            earlier = self._coverage.of(outcome) if self._setup.options.replay == "auto" else None
        except NoAnswerError:
            return None
        if earlier is None or self.outputs_show_a_fault(outcome):
            return None
        return self._with_noise(outcome).with_facts(replay=earlier)

    def _replay(self, outcome: Outcome) -> Outcome:
        """Adds the nodes that look wrong, none of them confirmed yet."""
        if not self._reference.model.has_graph:
            return outcome.with_notes(_ORT_FORMAT)
        self._progress(f"replaying nodes on {self._setup.target.id}")
        try:
            found, thrown = self._replayed(outcome)
        except NoAnswerError as error:
            return outcome.with_facts(replay=CANNOT_TELL).with_notes(incomplete("Replay", error))
        if thrown:
            needed = self._setup.options.replay == "always" or not all(o.matches for o in outputs_of(outcome.facts))
            note = replace(_REFUSED, evidence=(thrown.failure,))
            return outcome.with_facts(replay=CANNOT_TELL if needed else None).with_notes(note)
        if not (outcome.facts.failure or found.judged or all(each.op in RANDOM_OPS for each in found.skipped)):
            why = f"No node could be judged: {found.skipped[0].reason}."
            return outcome.with_notes(replace(_REFUSED, evidence=(why,)))
        return replace(outcome, replayed=found).with_notes(*_saturation(found))

    def _replayed(self, outcome: Outcome) -> tuple[Replayed, Run | None]:
        """What replay found, and the run that threw if the target cannot run with its tensors exposed."""
        target = self._setup.target
        session = self._setup.session
        reference, flat = self._reference.inlined(outcome.feeds)
        routine = self._is_routine(outcome, reference)
        found = Replayed(flat, always_follows_drift=not routine, expected=outcome.expected_in_doubt)
        if outcome.facts.failure:
            replay_around_throwers(reference, target, outcome.run, session, found)
            return found, None
        thrown = replay(reference, target, flat.feeds, session, found)
        if thrown and reference is not self._reference:  # Then each branch, loop and function is judged as one node.
            found = Replayed(Inlined(self._reference.model, outcome.feeds), expected=outcome.expected_in_doubt)
            thrown = replay(self._reference, target, outcome.feeds, session, found)
        return found, thrown

    def _is_routine(self, outcome: Outcome, inlined: Reference) -> bool:
        """Half precision seldom matches. Inside the narrow budget its drift has nothing to explain.

        Nor has a quantised output's inside its envelope, unless the model has a node at which it can jump.
        """
        differing = [output for output in outputs_of(outcome.facts) if not output.matches]
        if not differing or self._setup.options.replay != "auto" or not all(output.half for output in differing):
            return False
        drifting = [output for output in differing if output.needs_replay_to_pass]
        if not drifting:
            return True
        only_quantised = all(output.quantised for output in drifting)
        return only_quantised and not _can_jump(inlined) and not self.outputs_show_a_fault(outcome)

    # 4. Measure

    def measure(self, outcome: Outcome) -> Outcome:
        """Adds the suspects' effects, the model's noise, where the drift begins, and what exposing tensors does."""
        found = outcome.replayed
        if found is None:
            return self._with_noise(outcome)
        try:
            facts = faults_of(self._setup, outcome, found)
            if outcome.facts.failure or _explains_an_output(facts, outcome):
                return outcome.with_facts(replay=facts)  # Nothing else could change that.
            outcome = self._with_noise(outcome)
            outcome = outcome.with_facts(replay=_with_drift(facts, outcome, found))
            return self._with_cures(outcome)
        except NoAnswerError as error:
            return outcome.with_facts(replay=CANNOT_TELL).with_notes(incomplete("Replay", error))

    def _with_noise(self, outcome: Outcome) -> Outcome:
        """Adds how far rounding moves the outputs that are past the wide budget."""
        names = [output.name for output in outputs_of(outcome.facts) if _noise_may_excuse(output)]
        if names and self._quantisers_noise.keys() >= set(names):
            as_before = outcome.with_facts(noise={name: self._quantisers_noise[name] for name in names})
            if _within_envelopes(as_before, names):
                return as_before
        try:
            return self._with_enough_noise(outcome, noise.hard_nudges(self._reference, outcome.feeds, names))
        except NoAnswerError as error:
            return outcome.with_facts(noise=CANNOT_TELL).with_notes(incomplete("Measuring what rounding does", error))

    def _with_enough_noise(self, outcome: Outcome, nudges: Mapping[str, float]) -> Outcome:
        """No more nudges are run once these outputs are inside their envelopes, which could only grow."""
        quantised = traits_of(self._reference.model).quantised_outputs
        remembered = {} if nudges.keys().isdisjoint(quantised) else dict.fromkeys(quantised, HARD)
        outcome = outcome.with_facts(noise={})
        for measured in noise.growing_noise(self._reference, outcome.feeds, {**nudges, **remembered}):
            outcome = outcome.with_facts(noise={name: measured[name] for name in nudges if name in measured})
            self._quantisers_noise |= {name: measured[name] for name in remembered if name in measured}
            if _within_envelopes(outcome, nudges):
                break
        return outcome

    def _with_cures(self, outcome: Outcome) -> Outcome:
        facts = outcome.facts.replay
        assert isinstance(facts, ReplayFacts)
        return outcome.with_facts(replay=replace(facts, steadily_cured=steadily_cured(self._setup, outcome)))


def _within_envelopes(outcome: Outcome, names: Collection[str]) -> bool:
    """Whether each of these outputs has a measured envelope, and is inside it."""
    return all(
        output.noise and limits.measured_envelope(output.noise) and not output.beyond_rounding
        for output in outputs_of(outcome.facts)
        if output.name in names
    )


def _can_jump(reference: Reference) -> bool:
    """Whether the model has a node that only the drift can judge: a step, or one whose tensors cannot be read."""
    model = reference.model
    types = {spec.name: spec.dtype for spec in (*model.inputs, *model.outputs)} | reference.types()
    floats = {name for name, dtype in types.items() if dtype and "float" in dtype}
    routers = traits_of(model).routers
    return any(
        node.op_type in operators.CONTAINER_MOVES or operators.is_step(node, floats.__contains__)
        for node in model.nodes
        if node.name not in routers
    )


def _noise_may_excuse(output: OutputFacts) -> bool:
    if output.random:
        return output.diff.defect is not None
    return output.needs_explaining and not output.fits_wide_budget and output.error < math.inf


def _explains_an_output(facts: ReplayFacts, outcome: Outcome) -> bool:
    """Whether the rule `confirmed_node` is sure to apply to some output, whatever else would be measured."""
    effects = facts.confirmed.effects
    unlimited = [output.name for output in outputs_of(outcome.facts) if not output.has_users_limit]
    return any(effects[name].explains_an_element for name in unlimited if name in effects)


def _with_drift(facts: ReplayFacts, outcome: Outcome, found: Replayed) -> ReplayFacts:
    """Adds what replay's runs show of each output that is in doubt."""
    differing = [output for output in outputs_of(outcome.facts) if output.needs_explaining]
    names = [output.name for output in differing]
    expected = outcome.expected.outputs or {}
    exposed = found.exposed
    has_defect = any(output.diff.defect for output in differing)
    drifting = [output.name for output in differing if not output.diff.defect]
    routers = {name: router for name in drifting if (router := found.drift.router_at_onset(name))}
    unrouted = [name for name in names if name not in routers]
    return replace(
        facts,
        exposed=exposed,
        skipped=found.skipped_before(expected),
        cancelling=frozenset(each.name for each in differing if _cancels(each, exposed[each.name], found)),
        overflow=found.drift.first_overflow(names),
        step=found.drift.first_step_to_jump(unrouted) if has_defect else found.drift.step_at_onset(unrouted),
        routers=routers,
        nan_sources={each.name: source for each in differing if (source := _nan_source(each, found))},
    )


def _cancels(output: OutputFacts, exposed: Exposed, found: Replayed) -> bool:
    if output.fits_wide_budget or output.quantised:
        return False
    # Drift is that of the exposed run from the reference's, so it explains nothing that those two do not show.
    if output.cpu_from_stored is not None or exposed.least_error * limits.FAR_NEARER <= output.error:
        return False
    not_right = {each.node for each in found.skipped} | {each.node.name for each in found.suspects}
    return found.drift.begins_by_cancelling(output.name, not_right)


def _nan_source(output: OutputFacts, found: Replayed) -> str | None:
    """A NaN that the model guards against explains nothing. It must be in the output, or have spoilt a node."""
    if output.diff.defect == "nan":
        return found.drift.nan_source(output.name)
    return found.drift.nan_source(output.name, among={each.node for each in found.skipped})


def _saturation(found: Replayed) -> list[Finding]:
    if not found.saturated:
        return []
    nodes = first_few(list(map(str, found.saturated)), 3)
    message = f"This processor saturates the sums of {nodes}, so there the reference is off, and the target is right."
    fix = "Quantise with uint8 weights or reduce_range: the model is as wrong on every x86 processor without VNNI."
    return [Finding("cpu-saturates", "warning", message, fix)]
