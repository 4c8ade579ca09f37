"""Taking work off the CPU."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cache

import onnx

from parity.graph.rewrites import RULES
from parity.locate.reference import lenient
from parity.model import walk
from parity.model.model import Model
from parity.records.results import CpuNode, Placement
from parity.workflows.faults.fix.survey import Change, Survey, placement_of


def moved(survey: Survey, *, inexact: bool) -> Change:
    """Each rule goes to all the CPU's nodes at once, so that neighbours stay together, and stays if fewer remain."""
    strict = survey.case.options.allow_fallback == "none"
    targets = [target for target in survey.testable if (placed := survey.placement(target)) and placed.on_cpu]
    session, change = replace(lenient(survey.case.session), placement=True), Change(survey.model, ())

    def work(placements: Sequence[Placement | None]) -> list[CpuNode]:
        nodes = (each.cpu_nodes if strict or each.all_on_cpu else each.beyond_shapes for each in placements if each)
        return [node for each in nodes for node in each if node.reason != "forced"]

    on_cpu = work([survey.placement(target) for target in targets])
    for rule in sorted(RULES.values(), key=lambda rule: rule.cost):
        if not (on_cpu and rule.moves and (rule.exact or inexact)):
            continue
        names = _names(change.model, on_cpu, rule.ops, fused=not rule.exact)
        tried = survey.applied(((name, rule) for name in names), change.model) if names else Change(change.model, ())
        if not tried.rewrites:
            continue
        survey.case.progress(f"trying {rule.name} on {len(tried.rewrites)} of the CPU's nodes")
        placements = []
        for target in survey.testable:
            placements.append(placement_of(tried.model, target, target.load(tried.model.files, session)))
            target.release(tried.model.files)
        if all(placements) and len(work(placements)) < len(on_cpu):
            change, on_cpu = Change(tried.model, (*change.rewrites, *tried.rewrites)), work(placements)
    if all(each.exact for each in change.rewrites):
        return change
    # Its tables go the way of its other weights, also where these targets can gather bytes: not every build can.
    gathers = (node.name for node in walk.nested(change.model.nodes) if node.op_type == "Gather")
    tables = survey.applied(((name, RULES["decode-table"]) for name in gathers), change.model)
    return Change(tables.model, (*change.rewrites, *tables.rewrites))


def needs_inexact(placement: Placement | None) -> bool:
    """Whether some of the CPU's nodes can be moved only with `--gpu`."""
    ops = {node.op for node in placement.cpu_nodes} if placement else set()
    return any(rule.moves and not rule.exact and rule.ops & ops for rule in RULES.values())


def _names(model: Model, on_cpu: Sequence[CpuNode], ops: frozenset[str], *, fused: bool) -> list[str]:
    """`fused`: also the nodes that a runtime may have told of under the name of a fusion."""
    nodes, told = list(walk.nested(model.proto.graph.node)), {each.node for each in on_cpu}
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
