"""Sorts replay's suspects by what each did alone, and finds the outputs that each sort has an effect on."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from parity.graph.inline import Inlined
from parity.judge import limits
from parity.judge.compare import compare_all
from parity.judge.effect import FULL_EFFECT, NO_EFFECT, Effect
from parity.judge.facts import CANNOT_TELL, Answer, Faults, NodeRef, ReplayFacts
from parity.judge.nodes import precision_of
from parity.judge.output import OutputFacts, outputs_of
from parity.locate.inject import effects
from parity.locate.outcome import Outcome
from parity.locate.replay import Replayed
from parity.locate.rerun import Setup
from parity.locate.suspect import SuspectNode, ref_of
from parity.model import walk
from parity.model.model import Model
from parity.model.traits import traits_of


def faults_of(setup: Setup, outcome: Outcome, found: Replayed) -> ReplayFacts:
    """Raises NoAnswerError if the reference is lost while an effect is measured."""
    by_answer = _by_answer(outcome, found)
    outputs = outputs_of(outcome.facts)
    always = setup.options.replay == "always"
    # Every output matches, and only its small elements called for replay. A fault must get to those very elements.
    only_small_elements = not always and all(output.matches and not output.random for output in outputs)

    imprecise = [] if always else _faint_beside_others(setup, outcome, found, by_answer[Answer.FAILS])
    confirmed = [suspect for suspect in by_answer[Answer.FAILS] if not any(suspect is each for each in imprecise)]
    in_half_precision = bool(confirmed) and not always and all(map(_is_off_in_half_precision, confirmed))
    # A node that fails alone in float32 is a bug, however little it does on these inputs.
    measured = outputs if in_half_precision or only_small_elements else []
    confirmed_faults = _faults(setup, outcome, found, confirmed, measured)
    far_off = in_half_precision and any(map(_is_far_off, confirmed))

    # In half precision, ordinary noise is too large for the exposed run to stand out against.
    measured = [output for output in outputs if output.half or only_small_elements]
    right_alone = _faults(setup, outcome, found, by_answer[Answer.PASSES], measured)
    return ReplayFacts(
        confirmed=replace(confirmed_faults, in_half_precision=in_half_precision, far_off=far_off),
        right_alone=right_alone,
        untried=_faults(setup, outcome, found, by_answer[CANNOT_TELL], measured=[]),
        imprecise=tuple(ref_of(suspect.node) for suspect in imprecise),
    )


def _faint_beside_others(
    setup: Setup, outcome: Outcome, found: Replayed, confirmed: Sequence[SuspectNode]
) -> list[SuspectNode]:
    """The nodes that are off in half precision, if others throw or are plainly wrong and these move no output far.

    The others' fault hides theirs from the target's outputs, so the size of their effect on the reference decides.
    """
    off = [suspect for suspect in confirmed if _is_off_in_half_precision(suspect)]
    expected = outcome.expected.outputs
    if not off or len(off) == len(confirmed) or not expected:
        return []
    if not all(_reach(setup.reference.model, found.flat, suspect)[1] for suspect in off):
        return []
    with setup.reference.of(found.model) as reference:
        measured = effects(reference, found.flat, off, expected, expected)
    return off if all(effect.error < limits.FAINT_EFFECT for effect in measured.values()) else []


def _by_answer(outcome: Outcome, found: Replayed) -> dict[Answer, list[SuspectNode]]:
    """In the graph's order. A long loop, which is also judged as one node, is left out if it holds a culprit."""
    around_culprits = [name for proof in outcome.proofs.values() if proof.culprit for name in proof.culprit.within]
    holding = {NodeRef(name, op) for name in around_culprits for op in ("Loop", "Scan")}
    places = {node.name: place for place, node in enumerate(found.model.nodes)}
    by_answer: dict[Answer, list[SuspectNode]] = {answer: [] for answer in Answer}
    for suspect in sorted(found.suspects, key=lambda suspect: places[suspect.node.name]):
        node = ref_of(suspect.node)
        if node not in holding:
            answer = outcome.proofs[node].answer if node in outcome.proofs else CANNOT_TELL
            by_answer[answer].append(suspect)
    return by_answer


def _is_off_in_half_precision(suspect: SuspectNode) -> bool:
    """Whether its values are off, and not its shape or type, and they are in half precision."""
    values_are_off = suspect.fault is not None and suspect.fault.worst is not None
    return values_are_off and precision_of(*suspect.got.values()) is not limits.FLOAT32


def _is_far_off(suspect: SuspectNode) -> bool:
    return not all(map(limits.HALF_NARROW_BUDGET.holds, compare_all(suspect.got, suspect.expected)))


def _faults(
    setup: Setup, outcome: Outcome, found: Replayed, suspects: Sequence[SuspectNode], measured: Sequence[OutputFacts]
) -> Faults:
    """The effect is measured on the `measured` outputs. On any other that the suspects reach, it is full."""
    reached: set[str] = set()
    not_traceable: set[str] = set()
    for suspect in suspects:
        outputs, traceable = _reach(setup.reference.model, found.flat, suspect)
        reached |= outputs
        if not traceable:
            not_traceable |= outputs
    by_output: dict[str, Effect] = dict.fromkeys(reached, FULL_EFFECT)
    measurable = [each for each in measured if each.name in reached - not_traceable and not each.random]
    by_output |= {output.name: NO_EFFECT for output in measurable if not output.in_doubt}
    expected = outcome.expected.outputs or {}
    if in_doubt := {output.name: expected[output.name] for output in measurable if output.in_doubt}:
        with setup.reference.of(found.model) as reference:
            by_output |= effects(reference, found.flat, suspects, outcome.compared or {}, in_doubt)
        if _may_only_tip_a_tie(found, suspects):
            by_output |= {name: NO_EFFECT for name in in_doubt if by_output[name].share_explained <= limits.MOST}
    return Faults(tuple(dict.fromkeys(ref_of(suspect.node) for suspect in suspects)), by_output)


def _may_only_tip_a_tie(found: Replayed, suspects: Sequence[SuspectNode]) -> bool:
    """Whether they are only a little off in half precision, in a model whose near ties right nodes tip as well."""
    slight = all(map(_is_off_in_half_precision, suspects)) and not any(map(_is_far_off, suspects))
    return slight and bool(traits_of(found.model).routers)


def _reach(model: Model, flat: Inlined, suspect: SuspectNode) -> tuple[set[str], bool]:
    """The outputs downstream of the node, and whether the inlined model shows all that it does to them."""
    outputs = {spec.name for spec in model.outputs}
    reached = outputs & walk.downstream(flat.flow, walk.writes(suspect.node))
    around = flat.within.get(suspect.node.name)
    if around and not reached:  # In a loop that was unrolled only in part.
        return outputs & walk.downstream(model.nodes, walk.writes(model.node(around[0]))), False
    carrying_values = [node for node in flat.flow if node.op_type not in ("Shape", "Size")]
    touched = walk.downstream(carrying_values, walk.writes(suspect.node))
    decides_a_branch = any(touched.intersection(conditions) for conditions in flat.controls.values())
    return reached, not decides_a_branch
