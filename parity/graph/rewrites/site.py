"""One node as a rule sees it."""

from __future__ import annotations

from typing import Any

import onnx
import onnx_ir as ir

from parity.graph.rewrites.bounds import Interval, interval_of, interval_of_type
from parity.graph.rewrites.builder import SMALL, ExpressionBuilder, NotApplicable, Operand, Tensor, require
from parity.graph.rewrites.invariants import ONE_RANK
from parity.graph.rewrites.knowledge import Knowledge, attributes_of

HALF = ("float16", "bfloat16")


class NodeSite(ExpressionBuilder):
    """A rule returns what stands for the outputs of `last`: the node itself, unless the rule used `follow`."""

    def __init__(self, node: ir.Node, knowledge: Knowledge, prefix: str) -> None:
        super().__init__(knowledge.model.opset, prefix)
        self.original = node
        self.taken = [node]  # The nodes that the rule replaces.
        self.read: list[ir.Value] = []  # What those nodes read, once they are replaced.
        self.knowledge = knowledge
        self.op_type = node.op_type
        self.needs_bounds = False
        self.widened = False
        self.inputs = [self.tensor(value) if value is not None and value.name else None for value in node.inputs]
        self.outputs = [self.tensor(value) for value in node.outputs if value.name]
        self.attributes = attributes_of(node)

    @property
    def last(self) -> ir.Node:
        return self.taken[-1]

    @property
    def operands(self) -> list[Tensor]:
        return [each for each in self.inputs if each is not None]

    @property
    def x(self) -> Tensor:
        require(self.operands)
        return self.operands[0]

    def input(self, position: int) -> Tensor | None:
        return self.inputs[position] if position < len(self.inputs) else None

    def tensor(self, value: ir.Value) -> Tensor:
        tensor = Tensor(self, *self.knowledge.describe(value), value=value)
        if tensor.shape is None and self.op_type in ONE_RANK and value is self.original.inputs[0]:
            tensor.shape = self.knowledge.seen_rank(value)
        held = self.knowledge.held(value)
        if held is not None and ir.serde.deserialize_tensor(held).size <= SMALL:
            tensor.array = onnx.numpy_helper.to_array(self.knowledge.model.embedded(held))
        return tensor

    def widen(self) -> None:
        """From here on the inputs are float32 where they were narrower. The results get their own types back.

        A kernel keeps its sums wide, or scales first. Separate steps in float16 overflow where it does not.
        """
        self.widened = True
        self.inputs = [
            each.cast("float32") if each is not None and each.dtype in HALF else each for each in self.inputs
        ]

    def require_within(self, interval: Interval, tensor: Tensor) -> None:
        """For a rule that holds only for these integers. The graph must show them, whatever the model's inputs."""
        if interval_of_type(tensor.dtype).within(interval):
            return
        require(tensor.value is not None and interval_of(tensor.value, self.knowledge).within(interval))
        self.needs_bounds = True

    def is_constant(self, tensor: Tensor) -> bool:
        return tensor.value is None or self.knowledge.held(tensor.value) is not None

    def given(self, name: str) -> Tensor | None:
        """An attribute or an input, whichever this opset has."""
        if name in self.attributes:
            value = self.constant(self.attributes[name])
            return value.cast("float32") if value.dtype == "float64" else value
        schema = self.schema(self.op_type, self.original.domain)
        formal = [each.name for each in schema.inputs] if schema else []
        return self.input(formal.index(name)) if name in formal else None

    def setting(self, name: str, default: Any = None) -> Any:
        """As `given`, for what must be constant."""
        if name in self.attributes:
            return self.attributes[name]
        return default if (tensor := self.given(name)) is None else tensor.known()

    def axis(self, default: int = 0) -> int:
        require(self.x.rank)
        axis = self.setting("axis", default)
        return int(axis[0] if isinstance(axis, list) else axis) % self.x.rank

    def again(self, *inputs: Operand | None, **changes: Any) -> list[Tensor]:
        """The same operator, with its first inputs and some settings changed. None takes an attribute away."""
        operands = [*inputs, *self.inputs[len(inputs) :]]
        used = [bool(value.name) for value in self.original.outputs]
        while not used[-1]:
            used.pop()
        return self.wanted(
            *self.node(self.op_type, operands, self.attributes | changes, len(used), self.original.domain)
        )

    def wanted(self, *results: Tensor) -> list[Tensor]:
        """Of a result for each of the operator's outputs, those that the node has."""
        return [each for each, value in zip(results, self.original.outputs, strict=False) if value.name]

    def follow(self, op: str) -> list[Tensor | None]:
        """Takes in the only reader of the result, which must be this operator, and gives its inputs."""
        result = self.last.outputs[0]
        readers = result.consumers()
        require(len(readers) == 1 and not result.is_graph_output())
        require(readers[0].op_type == op and readers[0].graph is self.last.graph)
        self.taken.append(readers[0])
        return [None if value is None else self.tensor(value) for value in self.last.inputs]

    def source(self, tensor: Tensor | None, op: str) -> ir.Node:
        """The node that computes a tensor, which must be this operator."""
        node = tensor.value.producer() if tensor is not None and tensor.value is not None else None
        if node is None or node.op_type != op:
            raise NotApplicable
        return node
