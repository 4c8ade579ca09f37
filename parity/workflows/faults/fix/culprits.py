"""For each node that fails alone, the smallest rewrite with which it passes alone on every target."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import onnx

from parity.graph import derive
from parity.graph.rewrites import Cost, Draft, ModelChange, Replacement, Rule, rules_for
from parity.graph.rewrites.invariants import invariant_specs
from parity.judge.facts import Answer
from parity.model.model import attributes
from parity.records.jobs import Array, Expected, Tensors, TensorSpec
from parity.records.results import Placement
from parity.targets.base import Target
from parity.workflows.faults.fix.survey import Survey, placement_of

_MOST_STRETCHED = 8
_MOST_ELEMENTS = 2**24


@dataclass(frozen=True)
class _Failure:
    """A node as it ran, with subgraphs inlined, and the inputs on which a target gets it wrong."""

    node: onnx.NodeProto
    inputs: Tensors
    target: Target

    def feeds_for(self, replacement: Replacement) -> Tensors | None:
        """None where the replacement reads more than this node, or stands for a namesake in another branch."""
        own = replacement.original
        names = dict(zip(own.input, self.node.input, strict=False))
        wanted = (spec.name for spec in replacement.after.inputs)
        feeds = {name: self.inputs[names[name]] for name in wanted if names.get(name) in self.inputs}
        return feeds if replacement.takes(feeds) else None


class Culprits:
    """Remembers what was tried, across versions of the model."""

    def __init__(self) -> None:
        self.tried: dict[str, list[str]] = {}  # By node: the rules that did not help.
        self._helped: dict[str, Rule] = {}  # By operator and attributes. The next such node tries it first.

    def mended(self, survey: Survey) -> ModelChange | None:
        if not (failures := _failures(survey)):
            return None
        draft = survey.draft()
        cures = {name: self._cure(survey, draft, name, failure) for name, failure in failures.items()}
        return survey.applied((name, rule) for name, rule in cures.items() if rule)

    def _cure(self, survey: Survey, draft: Draft, name: str, failure: _Failure) -> Rule | None:
        kind = f"{failure.node.op_type} {attributes(failure.node)}"
        offered = sorted(_offers(draft, name, failure), key=lambda offer: _preference(offer[0]))
        offers = [(each, feeds) for each, feeds in offered if (name, each.rule.name) not in survey.refused]
        offers.sort(key=lambda offer: offer[0].rule is not self._helped.get(kind))
        targets = sorted(survey.testable, key=lambda target: target is not failure.target)
        # What a failed try left in a worker's caches can fail a sound one, so the last word is a fresh worker's.
        for confirm in () if name in self.tried else (False, True):
            passed = []
            for replacement, feeds in offers:
                if (on_cpu := _left_on_cpu(survey, replacement, feeds, targets, confirm=confirm)) is None:
                    continue
                passed.append((on_cpu, replacement.rule))
                if not any(on_cpu):
                    break
            if passed:
                self._helped[kind] = min(passed, key=lambda each: each[0])[1]
                return self._helped[kind]
        self.tried[name] = [each.rule.name for each, _ in offered]
        # The fault may lie in a kernel that the fused operator shares with one of its parts, which a later round mends.
        return next((each.rule for each, _ in offers if each.rule.cost is Cost.UNFUSE), None)


def _failures(survey: Survey) -> dict[str, _Failure]:
    """By name: the culprits, and the nodes of their operators that fail at a culprit's size."""
    found: dict[str, _Failure] = {}
    largest: dict[str, tuple[Array, Target, Tensors]] = {}  # By operator: a culprit's input, and where it failed.
    for target, outcome, _ in survey.wrong():
        for ref in outcome.decision.culprits:
            suspect = outcome.proofs[ref].suspect
            found.setdefault(ref.name, _Failure(suspect.node, suspect.inputs, target))
            x = next((suspect.inputs[name] for name in suspect.node.input if name in suspect.inputs), None)
            if x is not None and (ref.op not in largest or sum(x.shape) > sum(largest[ref.op][0].shape)):
                largest[ref.op] = (x, target, outcome.feeds)
    for op, (x, target, feeds) in largest.items():
        others = [node for node in survey.model.nodes if node.op_type == op and node.name not in found]
        for node, inputs in _stretched(survey, others[:_MOST_STRETCHED], x, feeds):
            survey.case.progress(f"running {op} '{node.name}' at a culprit's size on {target.id}")
            if survey.oracle(target).ask(derive.cut_out(survey.model, [node], inputs).model, inputs) is Answer.FAILS:
                found[node.name] = _Failure(node, inputs, target)
    return found


def _stretched(
    survey: Survey, nodes: Sequence[onnx.NodeProto], like: Array, feeds: Tensors
) -> Iterator[tuple[onnx.NodeProto, Tensors]]:
    """Each node with its free sizes grown to a culprit's, as a longer input would grow them."""
    specs = invariant_specs(survey.model, survey.tensors) if nodes else {}
    for node in nodes:
        fed = [name for name in derive.needs([node]) if name not in survey.model.constants]
        free = _free_axes(specs.get(fed[0]), like) if len(fed) == 1 else []
        x = survey.case.reference.inner([fed[0]], feeds).get(fed[0]) if free else None
        if x is None or not x.size:
            continue
        shape = [max(size, like.shape[axis]) if axis in free else size for axis, size in enumerate(x.shape)]
        if x.size < math.prod(shape) <= _MOST_ELEMENTS:
            yield node, {fed[0]: np.resize(x, shape)}


def _free_axes(spec: TensorSpec | None, like: Array) -> list[int]:
    """Of a tensor that has the type and rank of `like`."""
    if spec is None or spec.shape is None or (spec.dtype, len(spec.shape)) != (like.dtype.name, like.ndim):
        return []
    return [axis for axis, size in enumerate(spec.shape) if isinstance(size, str)]


def _offers(draft: Draft, name: str, failure: _Failure) -> Iterator[tuple[Replacement, Tensors]]:
    """Each rule's replacement in the form that it will have in the model, with the inputs to try it on."""
    for rule in (rule for rule in rules_for(failure.node.op_type) if rule.cost is not Cost.APART):
        for replacement in draft.offers(rule, name):
            if (feeds := failure.feeds_for(replacement)) is not None:
                yield replacement, feeds
                break


def _preference(replacement: Replacement) -> tuple[bool, int, Cost]:
    """The fewest nodes first. A last resort may have few, and needs much memory or time."""
    cost = replacement.rule.cost
    return cost is Cost.LAST_RESORT, len(replacement.after.nodes), cost


def _left_on_cpu(
    survey: Survey, replacement: Replacement, feeds: Tensors, targets: Sequence[Target], *, confirm: bool
) -> tuple[int, int] | None:
    """How much work and how many nodes it leaves to the CPU. None unless it gives the reference's result everywhere."""
    reference = survey.case.reference
    if (outputs := reference.run(derive.for_workers(replacement.before), feeds)) is None:
        return None
    model = derive.for_workers(replacement.after)
    expected = Expected(reference.runtime.id, outputs)
    placements: list[Placement] = []
    for target in targets:
        survey.case.progress(f"trying {replacement.rule.name} for {replacement.op} '{replacement.node}' on {target.id}")
        oracle = survey.oracle(target)
        session = replace(oracle.session, placement=True)
        outcome = oracle.judge(model, feeds, session=session, expected=expected, confirm=confirm)
        if outcome.answer is not Answer.PASSES:
            return None
        placements += filter(None, [placement_of(model, target, outcome.run.loaded)])
    work = sum(len(each.beyond_shapes) + each.all_on_cpu for each in placements)
    has_free_sizes = any(spec.shape is None or "" in spec.shape for spec in model.inputs)
    return work, 0 if has_free_sizes else sum(each.on_cpu for each in placements)
