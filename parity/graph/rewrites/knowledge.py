"""What a rule may know of a graph's tensors."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import onnx
import onnx_ir as ir
from onnx import helper

from parity.graph.rewrites.builder import Shape
from parity.graph.rewrites.invariants import invariant_specs
from parity.graph.rewrites.scopes import scopes_in
from parity.model import dtypes
from parity.model.model import Model, constant_of
from parity.records.jobs import Tensors, TensorSpec

RunConstant = Callable[[Model], Tensors | None]  # Runs a model that has no inputs.


class Knowledge:
    """A rank or size is given only if it holds for every input. `graph` is the model's, and rules change it."""

    def __init__(self, model: Model, on_cpu: RunConstant, seen: Mapping[str, TensorSpec]) -> None:
        self.model = model
        self.on_cpu = on_cpu
        self.graph = ir.serde.deserialize_model(model.proto).graph
        self.made: dict[ir.Value, tuple[str, Shape | None]] = {}
        self._seen = seen
        self._specs = invariant_specs(model, seen)
        self._scopes = dict(scopes_in(self.graph))

    def scoped_name(self, value: ir.Value) -> str:
        return f"{value.name}{self._scopes.get(value.graph, '') if value.graph is not None else ''}"

    def describe(self, value: ir.Value) -> tuple[str, Shape | None]:
        if value in self.made:
            return self.made[value]
        if (held := self.held(value)) is not None:
            return dtypes.name_of(held.data_type) or "", tuple(held.dims)
        spec = self._specs.get(self.scoped_name(value))
        if spec is None or spec.shape is None:
            return (spec and spec.dtype) or "", None
        return spec.dtype or "", tuple(size if isinstance(size, int) else None for size in spec.shape)

    def seen_rank(self, value: ir.Value) -> Shape | None:
        """The shape of a run, with every size free. It holds only where the reader takes no other rank."""
        spec = self._seen.get(self.scoped_name(value))
        return None if spec is None or spec.shape is None else (None,) * len(spec.shape)

    def held(self, value: ir.Value) -> onnx.TensorProto | None:
        """A constant, perhaps with its data still in the file. A default that a caller may override is none."""
        if (node := value.producer()) is not None:
            return constant_of(ir.serde.serialize_node(node)) if node.op_type == "Constant" else None
        if value.const_value is None or (value.is_graph_input() and self.model.proto.ir_version >= 4):
            return None
        return ir.serde.serialize_tensor(value.const_value)


def attributes_of(node: ir.Node) -> dict[str, Any]:
    values = {each.name: helper.get_attribute_value(each) for each in ir.serde.serialize_node(node).attribute}
    return {name: value.decode() if isinstance(value, bytes) else value for name, value in values.items()}
