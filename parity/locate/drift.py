"""The target's inner tensors against the reference's own run, in which error does pile up. It tells where and why."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import onnx

from parity.graph.inline import Inlined, own_name
from parity.judge import limits
from parity.judge.blocks import is_float
from parity.judge.compare import distance
from parity.judge.facts import NodeRef
from parity.locate import operators
from parity.locate.suspect import ref_of
from parity.model import walk
from parity.model.traits import traits_of
from parity.records.jobs import Array, Tensors
from parity.records.results import DriftPoint

_POINTS_KEPT = 300


@dataclass
class Drift:
    """Nodes are known by their names in the inlined model."""

    flat: Inlined
    errors: dict[str, float] = field(default_factory=dict)
    overflows: set[str] = field(default_factory=set)
    steps: set[str] = field(default_factory=set)  # Nodes at which a small change of a float can make a jump.
    nan_sources: dict[str, str] = field(default_factory=dict)  # For nodes that NaN spoils: where it begins.

    def follow(self, nodes: Sequence[onnx.NodeProto], on_target: Tensors, on_reference: Tensors) -> None:
        for node in nodes:
            names = [name for name in walk.writes(node) if name in on_target and name in on_reference]
            if not names:
                continue
            self.errors[node.name] = max(distance(on_target[name], on_reference[name]) for name in names)
            if operators.is_step(node, lambda name: name in on_target and is_float(on_target[name])):
                self.steps.add(node.name)
            if self.errors[node.name] == math.inf:
                self._note_defect(node, names, on_target, on_reference)

    def _note_defect(
        self, node: onnx.NodeProto, names: Sequence[str], on_target: Tensors, on_reference: Tensors
    ) -> None:
        if any(_infinities(on_target[name]) > _infinities(on_reference[name]) for name in names):
            self.overflows.add(node.name)
        if node.op_type == "Log":  # At its pole.
            self.steps.add(node.name)
        if node.name not in self.steps and not self._follows_a_defect(node):
            self.note_nan(node, on_target)
            self.note_nan(node, on_reference)

    def note_overflow(self, node: onnx.NodeProto, tensors: Tensors) -> None:
        """Notes a node that makes an infinity of finite inputs in float16. A mask that becomes -inf is meant so."""
        made = [array for array in self._floats(walk.writes(node), tensors) if array.dtype == np.float16]
        if not any(map(_infinities, made)):
            return
        given = self._floats(walk.reads(node), tensors)
        if not given or not all(np.isfinite(array).all() for array in given):
            return
        fed_a_mask = any((array < limits.MASK_BELOW).any() for array in given)
        if not fed_a_mask or any(np.isposinf(array).any() for array in made):
            self.overflows.add(node.name)

    def _floats(self, names: Sequence[str], tensors: Tensors) -> list[Array]:
        """The values of those of these tensors and weights that are at hand, and are floats."""
        model = self.flat.model
        at_hand = [name for name in names if name in tensors or name in model.constants]
        values = [tensors[name] if name in tensors else model.value(name) for name in at_hand]
        return [array for array in values if is_float(array)]

    def note_nan(self, node: onnx.NodeProto, tensors: Tensors) -> None:
        """Follows a NaN around this node upstream, to the weight, input or node in which it begins."""
        model = self.flat.model

        def has_nan(name: str) -> bool:
            return any(np.isnan(array).any() for array in self._floats([name], tensors))

        if not any(map(has_nan, [*walk.reads(node), *walk.writes(node)])):
            return
        source = node
        while spoilt := next(filter(has_nan, walk.reads(source)), None):
            if spoilt not in self._writers:
                kind = "weight" if spoilt in model.constants else "input"
                self.nan_sources[node.name] = f"the {kind} '{own_name(spoilt)}'"
                return
            source = self._writers[spoilt]
        if source.name not in self.steps:  # Log near zero is a step, which says more.
            self.nan_sources[node.name] = str(ref_of(source))

    def nan_source(self, output: str, among: Collection[str] | None = None) -> str | None:
        """Where the NaN begins that spoils the first node before this output, of all nodes or of those `among`."""
        names = [node.name for node in self._upstream([output]) if among is None or node.name in among]
        return next((self.nan_sources[name] for name in names if name in self.nan_sources), None)

    def first_of(self, outputs: Collection[str], among: Collection[str]) -> NodeRef | None:
        """The first of these nodes that the outputs depend on."""
        return _first_among(self._upstream(outputs), among)

    def first_overflow(self, outputs: Collection[str]) -> NodeRef | None:
        return self.first_of(outputs, among=self.overflows)

    def step_at_onset(self, outputs: Collection[str]) -> NodeRef | None:
        """The node at which the drift of these outputs begins, if it is a step."""
        return _first_among(self._drifting(outputs)[:1], self.steps)

    def router_at_onset(self, output: str) -> NodeRef | None:
        routers = traits_of(self.flat.model).routers
        return _first_among(self._drifting([output])[:1], routers) if routers else None

    def first_step_to_jump(self, outputs: Collection[str]) -> NodeRef | None:
        return _first_among(self._drifting(outputs), self.steps)

    def first_leap(self, outputs: Collection[str], among: Collection[str]) -> NodeRef | None:
        """The first of these nodes whose drift is far above that of every node before it."""
        before = self._budget(outputs) / limits.FAR_NEARER
        for node in self._upstream(outputs):
            error = self.errors.get(node.name, 0.0)
            if node.name in among and error > limits.FAR_NEARER * before:
                return ref_of(node)
            before = max(before, error)
        return None

    def begins_by_cancelling(self, output: str, not_right: Collection[str]) -> bool:
        """Whether the output's drift begins all at once, at a node that is right and was fed what the CPU was.

        That node's result is so near zero that its own rounding is large beside it, which nudging cannot show.
        """
        drifting = self._drifting([output])
        if not drifting or drifting[0].name in not_right or drifting[0].name in traits_of(self.flat.model).routers:
            return False
        read = set(walk.reads(drifting[0]))
        feeding = [node for node in self._upstream([output]) if read.intersection(node.output)]
        return all(self.errors.get(node.name, math.inf) <= limits.MATCH for node in feeding)

    def points(self, wanted: Collection[str]) -> tuple[DriftPoint, ...]:
        """For the report. A long drift is thinned out, but for the `wanted` nodes."""
        points = [
            DriftPoint(position, own_name(node.name), node.op_type, self.errors[node.name])
            for position, node in enumerate(self.flat.model.nodes)
            if node.name in self.errors and node.name not in self.flat.glue
        ]
        stride = math.ceil(len(points) / _POINTS_KEPT) or 1
        stretches = [points[start : start + stride] for start in range(0, len(points), stride)]
        peaks = {max(stretch, key=lambda point: point.error).position for stretch in stretches}
        return tuple(point for point in points if point.position in peaks or point.node in wanted)

    @cached_property
    def _writers(self) -> dict[str, onnx.NodeProto]:
        return {name: node for node in self.flat.model.nodes for name in walk.writes(node)}

    def _follows_a_defect(self, node: onnx.NodeProto) -> bool:
        feeding = [self._writers[name] for name in walk.reads(node) if name in self._writers]
        return any(self.errors.get(each.name) == math.inf for each in feeding)

    def _upstream(self, outputs: Collection[str]) -> list[onnx.NodeProto]:
        return walk.upstream(self.flat.flow, outputs)

    def _drifting(self, outputs: Collection[str]) -> list[onnx.NodeProto]:
        budget = self._budget(outputs)
        return [node for node in self._upstream(outputs) if self.errors.get(node.name, 0.0) > budget]

    def _budget(self, outputs: Collection[str]) -> float:
        traits = traits_of(self.flat.model)
        return min((limits.wide_budget(traits, name).error for name in outputs), default=0.0)


def _first_among(nodes: Sequence[onnx.NodeProto], names: Collection[str]) -> NodeRef | None:
    return next((ref_of(node) for node in nodes if node.name in names), None)


def _infinities(array: Array) -> int:
    return int(np.count_nonzero(np.isinf(array))) if is_float(array) else 0
