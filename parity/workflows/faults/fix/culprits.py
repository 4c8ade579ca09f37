"""For each node that fails alone, the cheapest rule with which it passes alone on every target."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import onnx

from parity.graph import derive
from parity.graph.derive import Part
from parity.graph.inline import own_name
from parity.graph.rewrites import Cost, Draft, Rule, rules_for
from parity.judge.facts import Answer
from parity.model.model import Model, attributes
from parity.model.walk import writes
from parity.records.fixing import Rewrite
from parity.records.jobs import Array, Expected, Tensors, TensorSpec
from parity.records.results import Placement
from parity.targets.base import Target
from parity.workflows.faults.fix.survey import Change, Survey, placement_of

_MOST_STRETCHED, _MOST_ELEMENTS = 8, 2**24


class Culprits:
    """Remembers what was tried, across versions of the model."""

    def __init__(self) -> None:
        self.tried: dict[str, list[str]] = {}  # By node: the rules that did not help.
        self.unsound: set[Rewrite] = set()  # These held for the node alone, and changed the model on other inputs.
        self._helped: dict[str, Rule] = {}  # By operator and attributes. The next such node tries it first.

    def mended(self, survey: Survey) -> Change:
        found: dict[str, tuple[Part, Target]] = {}
        largest: dict[str, tuple[Array, Target, Tensors]] = {}  # By operator: a culprit's input, and where it failed.
        for target, outcome, _ in survey.wrong():
            for ref in outcome.decision.culprits:
                assert outcome.replayed is not None
                suspect = outcome.proofs[ref].suspect
                # With its unread outputs too, as a rule must know their types.
                part = derive.cut_out(outcome.replayed.model, [suspect.node], suspect.inputs, writes(suspect.node))
                found.setdefault(ref.name, (_with_free_sizes(survey, part), target))
                for x in list(part.feeds.values())[:1]:
                    if ref.op not in largest or sum(x.shape) > sum(largest[ref.op][0].shape):
                        largest[ref.op] = (x, target, outcome.feeds)
        for op, (x, target, feeds) in largest.items():
            others = [node for node in survey.model.nodes if node.op_type == op and node.name not in found]
            for name, part in _stretched(survey, others[:_MOST_STRETCHED], x, feeds):
                survey.case.progress(f"running {op} '{name}' at a culprit's size on {target.id}")
                if survey.oracle(target).ask(part.model, part.feeds) is Answer.FAILS:
                    found[name] = (part, target)
        cures = {name: self._cure(survey, name, *each) for name, each in found.items()}
        return survey.applied((name, rule) for name, rule in cures.items() if rule)

    def _cure(self, survey: Survey, name: str, part: Part, failing: Target) -> Rule | None:
        (node,), draft = part.model.nodes, survey.draft()
        kind = f"{node.op_type} {attributes(node)}"
        rules = [rule for rule in rules_for(node.op_type) if rule.cost is not Cost.APART and draft.offers(rule, name)]
        rules = [rule for rule in rules if Rewrite(name, node.op_type, rule.name, rule.exact) not in self.unsound]
        rules.sort(key=lambda rule: rule is not self._helped.get(kind))
        targets = sorted(survey.testable, key=lambda target: target is not failing)
        # What a failed try left in a worker's caches can fail a sound one, so the last word is a fresh worker's.
        for confirm in () if name in self.tried else (False, True):
            passed = []
            for rule, on_cpu in _passing(survey, part, rules, targets, confirm=confirm):
                passed.append((on_cpu, rule))
                if not any(on_cpu):
                    break
            if passed:
                self._helped[kind] = min(passed, key=lambda each: each[0])[1]
                return self._helped[kind]
        self.tried[name] = [*(each.rule for each in self.unsound if each.node == name), *(rule.name for rule in rules)]
        # The fault may lie in a kernel that the fused operator shares with one of its parts, which a later round mends.
        return next((rule for rule in rules if rule.cost is Cost.UNFUSE), None)


def _stretched(
    survey: Survey, nodes: Sequence[onnx.NodeProto], like: Array, feeds: Tensors
) -> Iterator[tuple[str, Part]]:
    """Each node with its free sizes grown to a culprit's, as a longer input would grow them."""
    model, specs = survey.model, {**survey.model.inferred, **survey.tensors}
    for node in nodes:
        fed = [specs.get(name) for name in derive.needs([node]) if name not in model.constants]
        if len(fed) != 1 or fed[0] is None or fed[0].dtype != like.dtype.name or len(fed[0].shape or ()) != like.ndim:
            continue
        free = [axis for axis, size in enumerate(fed[0].shape or ()) if isinstance(size, str)]
        x = survey.case.reference.inner([fed[0].name], feeds).get(fed[0].name) if free else None
        if x is None or not x.size:
            continue
        shape = [max(size, like.shape[axis]) if axis in free else size for axis, size in enumerate(x.shape)]
        if x.size < math.prod(shape) <= _MOST_ELEMENTS:
            yield node.name, _with_free_sizes(survey, derive.cut_out(model, [node], {fed[0].name: np.resize(x, shape)}))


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
    if (outputs := reference.run(part.model, part.feeds)) is None:
        return
    has_free_sizes = any(isinstance(size, str) for spec in part.model.inputs for size in spec.shape or ())
    for rule in rules:
        draft = Draft(part.model, lambda constant: reference.run(constant, {}), _typed(outputs))
        if not draft.apply(rule, node.name):
            continue
        model, placements = draft.model(), list[Placement]()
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
