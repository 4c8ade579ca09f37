"""Taking work off the CPU."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cache

import onnx

from parity.graph.rewrites import RULES, ModelChange, cheapest_first
from parity.locate.reference import lenient
from parity.model import walk
from parity.model.model import Model
from parity.records.results import CpuNode, Placement
from parity.workflows.faults.fix.survey import Survey, placement_of


def moved(survey: Survey, *, inexact: bool) -> ModelChange:
    """Each rule goes to all the CPU's nodes at once, so that neighbours stay together, and stays if fewer remain."""
    change = ModelChange(survey.model)
    on_cpu = _work(survey, filter(None, map(survey.placement, survey.testable)))
    for rule in (rule for rule in cheapest_first() if rule.moves and (rule.exact or inexact)):
        names = _names(change.model, on_cpu, rule.ops, fused=not rule.exact) if on_cpu else []
        tried = survey.applied(((name, rule) for name in names), change.model) if names else None
        if tried is None or not tried.rewrites:
            continue
        survey.case.progress(f"trying {rule.name} on {len(tried.rewrites)} of the CPU's nodes")
        left = _work_in(tried.model, survey)
        if left is not None and len(left) < len(on_cpu):
            change = change.then(tried)
            on_cpu = left
    return _with_tables_decoded(survey, change)


def _work(survey: Survey, placements: Iterable[Placement]) -> list[CpuNode]:
    """The CPU's nodes that count against the model."""
    strict = survey.case.options.allow_fallback == "none"
    nodes = (each.cpu_nodes if strict or each.all_on_cpu else each.beyond_shapes for each in placements)
    return [node for each in nodes for node in each if node.reason != "forced"]


def _work_in(model: Model, survey: Survey) -> list[CpuNode] | None:
    """None where a target does not load the model."""
    session = replace(lenient(survey.case.session), placement=True)
    placements = []
    for target in survey.testable:
        placements.append(placement_of(model, target, target.load(model.files, session)))
        target.release(model.files)
    return _work(survey, filter(None, placements)) if all(placements) else None


def _with_tables_decoded(survey: Survey, change: ModelChange) -> ModelChange:
    if all(each.exact for each in change.rewrites):
        return change
    # Its tables go the way of its other weights, also where these targets can gather bytes: not every build can.
    gathers = (node.name for node in walk.nested(change.model.nodes) if node.op_type == "Gather")
    return change.then(survey.applied(((name, RULES["decode-table"]) for name in gathers), change.model))


def needs_inexact(placement: Placement | None) -> bool:
    """Whether some of the CPU's nodes can be moved only with `--gpu`."""
    ops = {node.op for node in placement.cpu_nodes} if placement else set()
    return any(rule.moves and not rule.exact and rule.ops & ops for rule in RULES.values())


def _names(model: Model, on_cpu: Sequence[CpuNode], ops: frozenset[str], *, fused: bool) -> list[str]:
    """`fused`: also the nodes that a runtime may have told of under the name of a fusion."""
    nodes = list(walk.nested(model.proto.graph.node))
    told = {each.node for each in on_cpu}
    unknown = fused and bool(told - {node.name for node in nodes})
    unnamed = {each.op for each in on_cpu if not each.node}
    fitting = (node for node in nodes if node.op_type in ops or not ops)
    return [n.name for n in fitting if n.name in told or unknown or unnamed & _steps_of(n.op_type, model.opset)]


@cache
def _steps_of(op: str, opset: int) -> set[str]:
    """A runtime without a kernel runs ONNX's definition of the operator, as nodes with no name."""
    return (
        {step.op_type for step in onnx.defs.get_schema(op, opset).function_body.node}
        if onnx.defs.has(op, opset)
        else set()
    )
