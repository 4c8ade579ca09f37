"""How large an integer tensor can get, whatever the model's inputs."""

from __future__ import annotations

import math
from functools import cache

import ml_dtypes
import onnx_ir as ir
from onnx import numpy_helper

from parity.graph.rewrites.site import Knowledge, attributes_of
from parity.model import dtypes

_MOST_ELEMENTS = 2**30  # No buffer of WebGPU's holds more 32-bit numbers.
_MOST_READ = 2**20
_FROM_THE_FIRST = {
    *"Abs Cast Expand Flatten Gather GatherElements GatherND Identity Neg ReduceMax ReduceMin Reshape".split(),
    *"Slice Split Squeeze Tile Transpose Trilu Unsqueeze".split(),
}


def stays_below(limit: int, value: ir.Value, knowledge: Knowledge) -> bool:
    @cache
    def largest(value: ir.Value) -> float:
        """The greatest magnitude."""
        dtype = knowledge.describe(value)[0]
        if "int" not in dtype:
            return 1 if dtype == "bool" else math.inf
        held, node = knowledge.held(value), value.producer()
        if held is not None and math.prod(held.dims) <= _MOST_READ:
            array = numpy_helper.to_array(knowledge.model.embedded(held))
            return max(int(array.max(initial=0)), -int(array.min(initial=0)))
        limits = ml_dtypes.iinfo(dtypes.dtype_of(dtype))
        return min(max(int(limits.max), -int(limits.min) - 1), computed(node) if node else indexed(value))

    def indexed(value: ir.Value) -> float:
        """An input that picks from a table lies inside it, or the run is in error."""
        lookups = [use.node for use in value.uses() if use.node.op_type == "Gather" and use.idx == 1]
        always_run = [node for node in lookups if node.graph is value.graph]
        return min(
            (length(node.inputs[0], attributes_of(node).get("axis", 0)) for node in always_run), default=math.inf
        )

    def length(value: ir.Value | None, axis: int) -> int:
        shape = knowledge.describe(value)[1] if value is not None else None
        return (shape[axis] if shape else None) or _MOST_ELEMENTS

    def computed(node: ir.Node) -> float:
        inputs = [each for each in node.inputs if each is not None]
        match node.op_type:
            case "Shape" | "Size" | "ArgMax" | "ArgMin" | "NonZero":
                return _MOST_ELEMENTS
            case op if op in _FROM_THE_FIRST:
                return largest(inputs[0])
            case "Clip" if len(inputs) == 3:
                return max(map(largest, inputs[1:]))
            case "Clip" | "Concat" | "Max" | "Min" | "Range" | "Where":
                return max(map(largest, inputs))
            case "Add" | "Sub":
                return sum(map(largest, inputs))
            case "Mul":
                return math.prod(map(largest, inputs))
            case "CumSum" | "ReduceSum":
                shape = knowledge.describe(inputs[0])[1]
                terms = math.prod(size or _MOST_ELEMENTS for size in shape) if shape is not None else _MOST_ELEMENTS
                return largest(inputs[0]) * min(terms, _MOST_ELEMENTS)
        return math.inf

    try:
        return largest(value) < limit
    except RecursionError:
        return False
