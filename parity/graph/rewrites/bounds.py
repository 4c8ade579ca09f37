"""The values that an integer tensor can take, whatever the model's inputs."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import NamedTuple

import ml_dtypes
import onnx_ir as ir
from onnx import numpy_helper

from parity.graph.rewrites.knowledge import Knowledge, attributes_of
from parity.model import dtypes

_MOST_ELEMENTS = 2**30  # No buffer of WebGPU's holds more 32-bit numbers.
_MOST_READ = 2**20
_FROM_THE_FIRST = {
    *"Cast Expand Flatten Gather GatherElements GatherND Identity Reshape".split(),
    *"Slice Split Squeeze Tile Transpose Unsqueeze".split(),
}


class Interval(NamedTuple):
    low: float
    high: float

    def within(self, other: Interval) -> bool:
        return other.low <= self.low and self.high <= other.high


_ANYTHING = Interval(-math.inf, math.inf)
_ZERO = Interval(0, 0)


def interval_of_type(dtype: str) -> Interval:
    if dtype == "bool":
        return Interval(0, 1)
    if "int" not in dtype:
        return _ANYTHING
    limits = ml_dtypes.iinfo(dtypes.dtype_of(dtype))
    return Interval(int(limits.min), int(limits.max))


def interval_of(value: ir.Value, knowledge: Knowledge) -> Interval:
    try:
        return _Intervals(knowledge).of(value)
    except RecursionError:
        return _ANYTHING


def _hull(intervals: Iterable[Interval]) -> Interval:
    ends = [end for each in intervals for end in each]
    return Interval(min(ends), max(ends))


def _product(a: Interval, b: Interval) -> Interval:
    return _hull(Interval(end * b.low, end * b.high) for end in a)


class _Intervals:
    def __init__(self, knowledge: Knowledge) -> None:
        self._knowledge = knowledge
        self._known: dict[ir.Value, Interval] = {}

    def of(self, value: ir.Value) -> Interval:
        if value not in self._known:
            of_type = interval_of_type(self._knowledge.describe(value)[0])
            found = self._unwrapped(value) if of_type != _ANYTHING else _ANYTHING
            # A result that its type cannot hold wraps around, and may then be any value of that type.
            self._known[value] = found if found.within(of_type) else of_type
        return self._known[value]

    def _unwrapped(self, value: ir.Value) -> Interval:
        held = self._knowledge.held(value)
        if held is not None and math.prod(held.dims) <= _MOST_READ:
            array = numpy_helper.to_array(self._knowledge.model.embedded(held))
            return Interval(int(array.min()), int(array.max())) if array.size else _ZERO
        node = value.producer()
        return self._indexed(value) if node is None else self._computed(node)

    def _indexed(self, value: ir.Value) -> Interval:
        """An input that picks from a table lies inside it, or the run is in error."""
        lookups = [use.node for use in value.uses() if use.node.op_type == "Gather" and use.idx == 1]
        always_run = [node for node in lookups if node.graph is value.graph]
        length = min(map(self._table_length, always_run), default=math.inf)
        return Interval(-length, length - 1)

    def _table_length(self, gather: ir.Node) -> int:
        shape = self._shape_of_data(gather)
        return (shape[attributes_of(gather).get("axis", 0)] if shape else None) or _MOST_ELEMENTS

    def _shape_of_data(self, node: ir.Node) -> tuple[int | None, ...] | None:
        assert node.inputs[0] is not None
        return self._knowledge.describe(node.inputs[0])[1]

    def _computed(self, node: ir.Node) -> Interval:
        if node.domain:
            return _ANYTHING
        if node.op_type in ("ArgMax", "ArgMin", "NonZero", "Shape", "Size"):
            return Interval(0, _MOST_ELEMENTS)
        inputs = [each for each in node.inputs if each is not None]
        match node.op_type:
            case op if op in _FROM_THE_FIRST:
                return self.of(inputs[0])
            case "Clip" if len(inputs) == 3:
                return _hull(map(self.of, inputs[1:]))
            case "Clip" | "Concat" | "Max" | "Min" | "Range" | "Where":
                return _hull(map(self.of, inputs))
            case "Abs" | "Add" | "Mul" | "Neg" | "Sub":
                return _arithmetic(node.op_type, self.of(inputs[0]), self.of(inputs[-1]))
            case "CumSum" | "ReduceMax" | "ReduceMin" | "ReduceSum" | "Trilu":
                return self._reduced(node, self.of(inputs[0]))
        return _ANYTHING

    def _reduced(self, node: ir.Node, elements: Interval) -> Interval:
        shape = self._shape_of_data(node)
        if node.op_type in ("ReduceMax", "ReduceMin"):  # Of no elements, it is the type's own extreme.
            return elements if shape is not None and all(shape) else _ANYTHING
        if node.op_type == "Trilu":
            return _hull([elements, _ZERO])
        terms = _MOST_ELEMENTS if shape is None else math.prod(size or _MOST_ELEMENTS for size in shape)
        return _product(elements, Interval(0, min(terms, _MOST_ELEMENTS)))


def _arithmetic(op: str, a: Interval, b: Interval) -> Interval:
    match op:
        case "Abs":
            return Interval(0, max(-a.low, a.high))
        case "Neg":
            return Interval(-a.high, -a.low)
        case "Add":
            return Interval(a.low + b.low, a.high + b.high)
        case "Sub":
            return Interval(a.low - b.high, a.high - b.low)
    return _product(a, b)
