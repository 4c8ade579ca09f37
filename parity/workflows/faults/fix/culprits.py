"""For each node that fails alone, the cheapest rule with which it passes alone on every target."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from parity.graph import derive
from parity.graph.derive import Part
from parity.graph.inline import own_name
from parity.graph.rewrites import Cost, Draft, Rule, rules_for
from parity.judge.facts import Answer
from parity.locate.outcome import Outcome
from parity.locate.replay import Sighting
from parity.model.model import Model, attributes
from parity.records.jobs import Expected, Tensors, TensorSpec
from parity.targets.base import Target
from parity.workflows.faults.fix.survey import Change, Survey, placement_of


class Culprits:
    """Remembers what was tried, across versions of the model."""

    def __init__(self) -> None:
        self.tried: dict[str, list[str]] = {}  # By node: the rules that did not help.
        self._helped: dict[str, Rule] = {}  # By operator and attributes. The next such node tries it first.

    def mended(self, survey: Survey) -> Change:
        found: dict[str, tuple[Target, Outcome, Sighting]] = {}
        for target, outcome, _ in survey.wrong():
            for node in outcome.decision.culprits:
                found.setdefault(node.name, (target, outcome, outcome.proofs[node].sighting))
        cures = {name: self._cure(survey, name, *each) for name, each in found.items() if name not in self.tried}
        return survey.applied((name, rule) for name, rule in cures.items() if rule)

    def _cure(self, survey: Survey, name: str, failing: Target, outcome: Outcome, sighting: Sighting) -> Rule | None:
        assert outcome.replayed is not None
        node, draft = sighting.node, survey.draft()
        part = _with_free_sizes(survey, derive.cut_out(outcome.replayed.model, [node], sighting.inputs))
        kind = f"{node.op_type} {attributes(node)}"
        rules = [rule for rule in rules_for(node.op_type) if rule.cost is not Cost.APART and draft.offers(rule, name)]
        rules.sort(key=lambda rule: rule is not self._helped.get(kind))
        targets = sorted(survey.testable, key=lambda target: target is not failing)
        # What a failed try left in a worker's caches can fail a sound one, so the last word is a fresh worker's.
        for confirm in (False, True):
            passed = []
            for rule, on_cpu in _passing(survey, part, rules, targets, confirm=confirm):
                passed.append((on_cpu, rule))
                if not any(on_cpu):
                    break
            if passed:
                self._helped[kind] = min(passed, key=lambda each: each[0])[1]
                return self._helped[kind]
        self.tried[name] = [rule.name for rule in rules]
        return None


def _with_free_sizes(survey: Survey, part: Part) -> Part:
    """A rule must be tried in the form that it will have in the model."""
    proto, specs = derive.expose(part.model, ()).proto, {**survey.model.inferred, **survey.tensors}
    for item in proto.graph.input:
        shape = specs[own_name(item.name)].shape if own_name(item.name) in specs else None
        for axis, dim in enumerate(item.type.tensor_type.shape.dim):
            if shape is None or shape[axis : axis + 1] != (dim.dim_value,):
                dim.dim_param = f"{item.name}.{axis}"
    return Part(Model(proto, part.model.weight_files), part.feeds)


def _passing(
    survey: Survey, part: Part, rules: list[Rule], targets: list[Target], *, confirm: bool
) -> Iterator[tuple[Rule, tuple[int, int]]]:
    """Each rule that gives the reference's result of the node, with how many nodes it leaves to the CPU."""
    reference, (node,) = survey.case.reference, part.model.nodes
    outputs = reference.run(part.model, part.feeds)
    has_free_sizes = any(isinstance(size, str) for spec in part.model.inputs for size in spec.shape or ())
    for rule in rules if outputs is not None else ():
        draft = Draft(part.model, lambda constant: reference.run(constant, {}), _typed(outputs))
        if not draft.apply(rule, node.name):
            continue
        model, placements = draft.model(), []
        for target in targets:
            survey.case.progress(f"trying {rule.name} for {node.op_type} '{own_name(node.name)}' on {target.id}")
            oracle, expected = survey.oracle(target), Expected(reference.runtime.id, outputs)
            session = replace(oracle.session, placement=True)
            outcome = oracle.judge(model, part.feeds, session=session, expected=expected, confirm=confirm)
            if outcome.answer is not Answer.PASSES:
                break
            placements += filter(None, [placement_of(model, target, outcome.run.loaded)])
        else:
            work = sum(len(each.beyond_shapes) + each.all_on_cpu for each in placements)
            yield rule, (work, 0 if has_free_sizes else sum(each.on_cpu for each in placements))


def _typed(outputs: Tensors) -> dict[str, TensorSpec]:
    return {name: TensorSpec(name, array.dtype.name, ("",) * array.ndim) for name, array in outputs.items()}
