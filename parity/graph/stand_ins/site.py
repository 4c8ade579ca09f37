"""One node as a stand-in sees it. The ranks of its inputs are its operator's, as a derived model declares none."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import onnx
import onnx_ir as ir

from parity.graph.rewrites.builder import ExpressionBuilder, NotApplicable, Tensor, require
from parity.model import dtypes, walk
from parity.model.model import Model, attributes

CONTRIB = "com.microsoft"


class StandInSite(ExpressionBuilder):
    def __init__(self, node: onnx.NodeProto, model: Model, prefix: str) -> None:
        super().__init__(model.opset, prefix)
        self.attributes = attributes(node)
        self.dtype = _float_type_of(model, node)  # The type that the node computes in.
        self.slots = len(node.input)
        self._node = node

    def setting(self, name: str, default: Any = None) -> Any:
        return self.attributes.get(name, default)

    def has(self, *slots: int) -> bool:
        """Whether any of these inputs is given."""
        return any(slot < self.slots and self._node.input[slot] for slot in slots)

    def as_it_is(self, slot: int) -> Tensor | None:
        """An input to hand on to another contrib operator, which may need it to be a constant."""
        return Tensor(self, "", None, value=ir.Value(name=self._node.input[slot])) if self.has(slot) else None

    def floats(self, slot: int, rank: int | None) -> Tensor:
        return self.cast(self.as_it_is(slot), "float32", rank)

    def integers(self, slot: int, rank: int | None) -> Tensor:
        return self.cast(self.as_it_is(slot), "int64", rank)

    def cast(self, tensor: Tensor | None, dtype: str, rank: int | None) -> Tensor:
        """Also for a tensor of unknown type, such as the result of a contrib operator."""
        if tensor is None:
            raise NotApplicable
        cast = self.op("Cast", tensor, to=dtypes.onnx_type_of(dtype))
        return Tensor(self, dtype, None if rank is None else (None,) * rank, value=cast.value)

    def finished(self, results: Sequence[Tensor]) -> list[onnx.NodeProto]:
        """The nodes, which write the results under the names of the node's outputs, and in its type."""
        require(not any(self._node.output[len(results) :]))
        for name, result in zip(self._node.output, results, strict=False):
            if name:
                last = self._append("", "Cast", [self.value_of(result)], [self._to_own_type()], 1)
                last.outputs[0].name = name
        return [ir.serde.serialize_node(node) for node in self.nodes]

    def _to_own_type(self) -> ir.Attr:
        return ir.AttrInt64("to", dtypes.onnx_type_of(self.dtype))


def _float_type_of(model: Model, node: onnx.NodeProto) -> str:
    """That of its first input. Inference stops at contrib operators, which keep the type of their first float."""
    pending = list(node.input[:1])
    seen = set(pending)
    while pending:
        name = pending.pop()
        dtype = model.inferred[name].dtype if name in model.inferred else None
        if dtype and "float" in dtype:
            return dtype
        if dtype is None:
            writers = (each for each in walk.nested(model.proto.graph.node) if name in each.output)
            earlier = [read for writer in writers for read in writer.input if read and read not in seen]
            seen.update(earlier)
            pending += reversed(earlier)
    raise NotApplicable


Build = Callable[[StandInSite], Sequence[Tensor]]


@dataclass(frozen=True)
class StandIn:
    build: Build
    only_with_input: int | None  # Where the CPU lacks only the form that has the input in this slot.


STAND_INS: dict[str, StandIn] = {}  # By contrib operator.


def stand_in(ops: str, *, only_with_input: int | None = None) -> Callable[[Build], Build]:
    """Registers a stand-in. It raises NotApplicable, as `require` does, for a form that it does not compute."""

    def register(build: Build) -> Build:
        STAND_INS.update(dict.fromkeys(ops.split(), StandIn(build, only_with_input)))
        return build

    return register


def cpu_lacks(node: onnx.NodeProto) -> bool:
    if node.domain != CONTRIB or node.op_type not in STAND_INS:
        return False
    slot = STAND_INS[node.op_type].only_with_input
    return slot is None or any(node.input[slot : slot + 1])


def rms_normalised(x: Tensor, gain: Tensor, epsilon: float) -> Tensor:
    """Along the last axis."""
    return x / x.builder.op("Sqrt", (x * x).reduce("ReduceMean", [-1], keep=True) + epsilon) * gain


def silu(x: Tensor) -> Tensor:
    return x * x.builder.op("Sigmoid", x)
