"""One node as a rule sees it."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import onnx
import onnx_ir as ir
from onnx import helper

from parity.graph.rewrites.builder import SMALL, Builder, NotApplicable, Operand, Shape, Tensor, require
from parity.model import dtypes
from parity.model.model import Model, constant_of
from parity.records.jobs import Tensors, TensorSpec


@dataclass
class Knowledge:
    """What is known of a graph's tensors. A size is given only if it holds for every input."""

    model: Model
    specs: Mapping[str, TensorSpec]
    on_cpu: Callable[[Model], Tensors | None]  # Runs a model that has no inputs.
    made: dict[ir.Value, tuple[str, Shape | None]] = field(default_factory=dict)

    def describe(self, value: ir.Value) -> tuple[str, Shape | None]:
        if value in self.made:
            return self.made[value]
        if (held := self.held(value)) is not None:
            return dtypes.name_of(held.data_type) or "", tuple(held.dims)
        spec = self.specs.get(value.name or "")
        if spec is None or spec.shape is None:
            return (spec and spec.dtype) or "", None
        return spec.dtype or "", tuple(size if isinstance(size, int) else None for size in spec.shape)

    def held(self, value: ir.Value) -> onnx.TensorProto | None:
        """A constant, perhaps with its data still in the file. A default that a caller may override is none."""
        if (node := value.producer()) is not None:
            return constant_of(ir.serde.serialize_node(node)) if node.op_type == "Constant" else None
        if value.const_value is None or (value.is_graph_input() and self.model.proto.ir_version >= 4):
            return None
        return ir.serde.serialize_tensor(value.const_value)


class Site(Builder):
    """A rule returns what stands for the outputs of `last`: the node itself, unless the rule used `follow`."""

    def __init__(self, node: ir.Node, knowledge: Knowledge, opset: int, prefix: str) -> None:
        super().__init__(opset, prefix)
        self.original = self.last = node
        self.knowledge, self.op_type = knowledge, node.op_type
        self.inputs = [self.tensor(value) if value is not None and value.name else None for value in node.inputs]
        self.operands = [each for each in self.inputs if each is not None]
        self.outputs = [self.tensor(value) for value in node.outputs if value.name]
        self.attributes = attributes_of(node)

    @property
    def x(self) -> Tensor:
        require(self.operands)
        return self.operands[0]

    def input(self, position: int) -> Tensor | None:
        return self.inputs[position] if position < len(self.inputs) else None

    def tensor(self, value: ir.Value) -> Tensor:
        tensor = Tensor(self, *self.knowledge.describe(value), value=value)
        held = self.knowledge.held(value)
        if held is not None and ir.serde.deserialize_tensor(held).size <= SMALL:
            tensor.array = onnx.numpy_helper.to_array(self.knowledge.model.embedded(held))
        return tensor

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
        self.last = readers[0]
        return [None if value is None else self.tensor(value) for value in self.last.inputs]

    def source(self, tensor: Tensor | None, op: str) -> ir.Node:
        """The node that computes a tensor, which must be this operator."""
        node = tensor.value.producer() if tensor is not None and tensor.value is not None else None
        if node is None or node.op_type != op:
            raise NotApplicable
        return node


def attributes_of(node: ir.Node) -> dict[str, Any]:
    values = {each.name: helper.get_attribute_value(each) for each in ir.serde.serialize_node(node).attribute}
    return {name: value.decode() if isinstance(value, bytes) else value for name, value in values.items()}
