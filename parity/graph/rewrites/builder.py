"""Writing nodes as expressions. Sizes are tensors too, so one formula serves fixed and free dimensions."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np
import onnx
import onnx_ir as ir
from onnx import helper, numpy_helper

from parity.model import dtypes
from parity.records.jobs import Array

Shape = tuple[int | None, ...]
Operand: TypeAlias = "Tensor | float | Array"
Size: TypeAlias = "Tensor | int"
SMALL = 4096  # Elements. Larger constants stay in their file, and the runtime folds what is made of them as it loads.
_MOST_JOINED = 7  # With the result, 8 buffers.

_FOLDS: dict[str, Callable[..., Any]] = {
    "Abs": np.abs,
    "Add": np.add,
    "And": np.logical_and,
    "Cast": lambda x, to: x.astype(helper.tensor_dtype_to_np_dtype(to)),
    "Ceil": np.ceil,
    "Div": lambda a, b: a / b if a.dtype.kind == "f" else np.sign(a) * np.sign(b) * (np.abs(a) // np.abs(b)),
    "Equal": np.equal,
    "Floor": np.floor,
    "Gather": lambda x, indices, axis=0: np.take(x, indices, axis),
    "Less": np.less,
    "Mod": np.mod,
    "Mul": np.multiply,
    "Not": np.logical_not,
    "Range": np.arange,
    "ReduceSum": lambda x, axes, keepdims: x.sum(tuple(axes), x.dtype, keepdims=bool(keepdims)),
    "Sub": np.subtract,
    "Where": np.where,
}
_NEUTRAL = {"Add": 0, "Sub": 0, "Mul": 1, "Div": 1}


class NotApplicable(Exception):
    """The rule has nothing to offer for this node."""


def require(condition: object) -> None:
    if not condition:
        raise NotApplicable


def _operator(op: str, *, swapped: bool = False) -> Callable[[Tensor, Operand], Tensor]:
    return lambda one, other: one.builder.op(op, *((other, one) if swapped else (one, other)))


@dataclass(eq=False)
class Tensor:
    builder: ExpressionBuilder
    dtype: str  # Empty where it is not known.
    shape: Shape | None
    array: Array | None = None  # Of a small constant.
    value: ir.Value | None = None  # None until a node reads the constant.

    __add__ = _operator("Add")
    __radd__ = _operator("Add", swapped=True)
    __sub__ = _operator("Sub")
    __rsub__ = _operator("Sub", swapped=True)
    __mul__ = _operator("Mul")
    __rmul__ = _operator("Mul", swapped=True)
    __truediv__ = _operator("Div")  # Integers round towards zero.
    __rtruediv__ = _operator("Div", swapped=True)
    __lt__ = _operator("Less")
    __gt__ = _operator("Less", swapped=True)
    __mod__ = _operator("Mod")
    __and__ = _operator("And")
    equals = _operator("Equal")

    def __bool__(self) -> bool:
        """A rule may branch only on what holds at every size."""
        return bool(self.known())

    def known(self) -> Any:
        if self.array is None:
            raise NotApplicable
        return self.array.tolist()

    @property
    def dims(self) -> Shape:
        if self.shape is None:
            raise NotApplicable
        return self.shape

    @property
    def rank(self) -> int:
        return len(self.dims)

    def size(self, axis: int) -> Tensor:
        if (fixed := self.dims[axis]) is not None:
            return self.builder.constant(fixed)
        return self.builder.op("Gather", self.builder.op("Shape", self), np.array(axis % self.rank, np.int64))

    def sizes(self, start: int = 0, stop: int | None = None) -> list[Tensor]:
        return [self.size(axis) for axis in range(self.rank)[start:stop]]

    def cast(self, dtype: str) -> Tensor:
        require(dtype)
        return self if dtype == self.dtype else self.builder.op("Cast", self, to=dtypes.onnx_type_of(dtype))

    def at_least(self, least: Operand) -> Tensor:
        return self.builder.where(self < least, least, self)

    def at_most(self, most: Operand) -> Tensor:
        return self.builder.where(self > most, most, self)

    def reshape(self, sizes: Sequence[Size]) -> Tensor:
        shape = self.builder.vector(sizes)
        dims = tuple(map(_fixed, sizes))
        if None not in dims and dims == self.shape:
            return self
        if self.array is not None and shape.array is not None:
            return self.builder.constant(self.array.reshape(shape.array))
        reshaped = self._reshaped(shape, dims)
        reshaped.shape = dims
        return reshaped

    def _reshaped(self, shape: Tensor, dims: Shape) -> Tensor:
        """Reshape reads a size of 0 as "the input's", unless told otherwise from opset 14. It works out one -1."""
        builder = self.builder
        if dims.count(None) + dims.count(0) <= 1:
            return builder.op("Reshape", self, builder.vector([size or -1 for size in dims]))
        if builder.opset >= 14:
            return builder.op("Reshape", self, shape, allowzero=1)
        require(0 not in dims)
        return builder.op("Reshape", self, shape - shape.equals(0).cast("int64"))

    def along(self, axis: int, rank: int) -> Tensor:
        """Shaped to broadcast against a tensor of this rank, from that axis on."""
        return self.unsqueeze(range(self.rank, rank - axis))

    def unsqueeze(self, axes: Sequence[int]) -> Tensor:
        if self.array is not None:
            return self.builder.constant(np.expand_dims(self.array, tuple(axes)))
        return self.builder.op("Unsqueeze", self, axes=list(axes)) if axes else self

    def squeeze(self, axes: Sequence[int]) -> Tensor:
        return self.builder.op("Squeeze", self, axes=list(axes)) if axes else self

    def transpose(self, order: Sequence[int]) -> Tensor:
        return self if list(order) == sorted(order) else self.builder.op("Transpose", self, perm=list(order))

    def reduce(self, op: str, axes: Sequence[int], *, keep: bool = False) -> Tensor:
        return self.builder.op(op, self, axes=list(axes), keepdims=int(keep)) if axes else self

    def slice(self, axis: int, start: Size, stop: Size) -> Tensor:
        return self.builder.op("Slice", self, starts=[start], ends=[stop], axes=[axis])

    def take(self, axis: int, indices: Tensor) -> Tensor:
        return self.builder.op("Gather", self, indices, axis=axis)

    def pad(self, before: Sequence[Size], after: Sequence[Size], fill: float = 0.0) -> Tensor:
        """The last axes, as many as are given."""
        rest = [0] * (self.rank - len(before))
        pads = [*rest, *before, *rest, *after]
        if all(_fixed(each) == 0 for each in pads):
            return self
        if self.builder.opset < 11:
            return self.builder.op("Pad", self, pads=pads, value=float(fill))
        return self.builder.op("Pad", self, pads=pads, constant_value=self.builder.constant(fill, self.dtype))

    def take_or(self, fill: float, axis: int, indices: Tensor) -> Tensor:
        """As `take`, with `fill` where an index lies outside."""
        size = self.size(axis)
        inside = (indices > -1) & (indices < size)
        if inside.array is not None and inside.array.all():
            return self.take(axis, indices)
        after = [1] + [0] * (self.rank - axis - 1)
        return self.pad([0] * len(after), after, fill).take(axis, self.builder.where(inside, indices, size))


def _fixed(size: Size) -> int | None:
    if isinstance(size, Tensor):
        return None if size.array is None else int(size.array)
    return size


@dataclass
class ExpressionBuilder:
    """Collects the nodes of one replacement."""

    opset: int
    prefix: str
    nodes: list[ir.Node] = field(default_factory=list)
    made: list[Tensor] = field(default_factory=list)
    _constants: dict[bytes, ir.Value] = field(default_factory=dict)
    _results: dict[Hashable, list[Tensor]] = field(default_factory=dict)  # So that nothing is computed twice.

    def constant(self, value: Any, dtype: str | None = None) -> Tensor:
        require(dtype != "")
        array = np.asarray(value, dtypes.dtype_of(dtype) if dtype else None)
        return Tensor(self, array.dtype.name, array.shape, array)

    def vector(self, sizes: Sequence[Size]) -> Tensor:
        fixed = list(map(_fixed, sizes))
        if None not in fixed:
            return self.constant(fixed, "int64")
        return self.op("Concat", *(self._tensor(size, "int64").unsqueeze([0]) for size in sizes), axis=0)

    def product(self, sizes: Sequence[Size]) -> Tensor:
        return self._tensor(math.prod(sizes[1:], start=sizes[0]) if sizes else 1, "int64")

    def count(self, stop: Size) -> Tensor:
        """0, 1, ... up to `stop`."""
        return self.op("Range", self.constant(0), stop, 1)

    def joined(self, parts: Sequence[Tensor], axis: int) -> Tensor:
        """Concat, in steps of which none binds more buffers than WebGPU guarantees."""
        while len(parts) > 1:
            groups = [parts[start : start + _MOST_JOINED] for start in range(0, len(parts), _MOST_JOINED)]
            parts = [self.op("Concat", *group, axis=axis) if group[1:] else group[0] for group in groups]
        return parts[0]

    def where(self, condition: Tensor, yes: Operand, no: Operand) -> Tensor:
        dtype = next((each.dtype for each in (yes, no) if isinstance(each, Tensor)), None)
        return self.op("Where", condition, self._tensor(yes, dtype), self._tensor(no, dtype))

    def op(self, op: str, /, *inputs: Operand | None, **settings: Any) -> Tensor:
        return self.node(op, inputs, settings)[0]

    def node(
        self, op: str, inputs: Sequence[Operand | None], settings: dict[str, Any], outputs: int = 1, domain: str = ""
    ) -> list[Tensor]:
        """A setting becomes an attribute or an input, whichever this opset has. A number takes the others' type."""
        dtype = next((each.dtype for each in inputs if isinstance(each, Tensor)), None)
        operands = [None if each is None else self._tensor(each, dtype) for each in inputs]
        settings = {name: value for name, value in settings.items() if value is not None}
        if not domain and (folded := self._folded(op, operands, settings)) is not None:
            return [folded]
        schema = self.schema(op, domain)
        require(schema or domain)
        proto = helper.make_node(op, [], [f"out{index}" for index in range(outputs)], domain=domain)
        self._place_settings(settings, schema, proto, operands)
        return self._added(schema, proto, operands)

    def _place_settings(
        self,
        settings: dict[str, Any],
        schema: onnx.defs.OpSchema | None,
        proto: onnx.NodeProto,
        operands: list[Tensor | None],
    ) -> None:
        formal = [each.name for each in schema.inputs] if schema else []
        for name, value in settings.items():
            if name in formal:
                operands += [None] * (formal.index(name) + 1 - len(operands))
                operands[formal.index(name)] = value if isinstance(value, Tensor) else self.vector(value)
            else:
                require(not schema or name in schema.attributes)
                kind = schema.attributes[name].type.value if schema else None  # type: ignore[attr-defined]
                proto.attribute.append(helper.make_attribute(name, _plain(value), attr_type=kind))

    def _added(
        self, schema: onnx.defs.OpSchema | None, proto: onnx.NodeProto, operands: Sequence[Tensor | None]
    ) -> list[Tensor]:
        inferred = self._infer(schema, proto, operands) if schema else {}
        values = [None if each is None else self.value_of(each) for each in operands]
        key = (proto.SerializeToString(), *values)
        if key in self._results:
            return self._results[key]
        attributes = [ir.serde.deserialize_attribute(each) for each in proto.attribute]
        node = self._append(proto.domain, proto.op_type, values, attributes, len(proto.output))
        results = [
            Tensor(self, *inferred.get(name, ("", None)), value=value)
            for name, value in zip(proto.output, node.outputs, strict=True)
        ]
        self.made += results
        self._results[key] = results
        return results

    def schema(self, op: str, domain: str = "") -> onnx.defs.OpSchema | None:
        return onnx.defs.get_schema(op, self.opset) if not domain and onnx.defs.has(op, self.opset) else None

    def value_of(self, tensor: Tensor) -> ir.Value:
        if tensor.value is None:
            assert tensor.array is not None
            tensor.value = self.weight(numpy_helper.from_array(tensor.array)).value
        assert tensor.value is not None
        return tensor.value

    def weight(self, held: onnx.TensorProto) -> Tensor:
        """A constant that is not folded. Its data may lie in a file."""
        key = held.SerializeToString()
        if key not in self._constants:
            attribute = ir.AttrTensor("value", ir.serde.deserialize_tensor(held))
            self._constants[key] = self._append("", "Constant", [], [attribute], 1).outputs[0]
        tensor = Tensor(self, dtypes.name_of(held.data_type) or "", tuple(held.dims), value=self._constants[key])
        self.made.append(tensor)
        return tensor

    def _tensor(self, operand: Operand, dtype: str | None) -> Tensor:
        if isinstance(operand, Tensor):
            return operand
        return self.constant(operand, None if isinstance(operand, np.ndarray) else dtype)

    def _append(
        self, domain: str, op: str, inputs: Sequence[ir.Value | None], attributes: Sequence[ir.Attr], outputs: int
    ) -> ir.Node:
        name = f"{self.prefix}/{op}_{len(self.nodes)}"
        values = [ir.Value(name=f"{name}_output_{index}") for index in range(outputs)]
        self.nodes.append(ir.Node(domain, op, inputs, attributes, outputs=values, name=name))
        return self.nodes[-1]

    def _folded(self, op: str, operands: Sequence[Tensor | None], settings: dict[str, Any]) -> Tensor | None:
        arrays = [each.array for each in operands if each is not None]
        if op in _NEUTRAL and _is_whole_number(operands[1], _NEUTRAL[op]):
            return operands[0]
        if op in ("Add", "Mul") and _is_whole_number(operands[0], _NEUTRAL[op]):
            return operands[1]
        if op not in _FOLDS or any(array is None for array in arrays):
            return None
        try:
            with np.errstate(all="ignore"):
                result = np.asarray(_FOLDS[op](*arrays, **settings))
        except (TypeError, ValueError, IndexError):  # A form that only the runtime computes.
            return None
        return self.constant(result) if result.size <= SMALL else None

    def _infer(
        self, schema: onnx.defs.OpSchema, proto: onnx.NodeProto, operands: Sequence[Tensor | None]
    ) -> dict[str, tuple[str, Shape | None]]:
        given = {f"in{index}": each for index, each in enumerate(operands) if each is not None}
        if not all(each.dtype for each in given.values()):
            return {}
        proto.input.extend("" if each is None else f"in{index}" for index, each in enumerate(operands))
        types = {
            name: helper.make_tensor_type_proto(dtypes.onnx_type_of(each.dtype), each.shape)
            for name, each in given.items()
        }
        data = {name: numpy_helper.from_array(each.array) for name, each in given.items() if each.array is not None}
        opsets = [helper.make_opsetid("", self.opset)]
        try:
            found = onnx.shape_inference.infer_node_outputs(schema, proto, types, data, opset_imports=opsets)
        except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError) as error:
            raise NotApplicable from error  # Such as a type that the operator lacks in this opset.
        same_rank = _rank_kept(proto.op_type, operands)
        return {name: _described(each.tensor_type, same_rank) for name, each in found.items()}


def _rank_kept(op: str, operands: Sequence[Tensor | None]) -> Shape | None:
    """ONNX infers no rank for these where their other inputs are computed."""
    if op not in ("Pad", "Slice", "Tile") or operands[0] is None or operands[0].shape is None:
        return None
    return (None,) * operands[0].rank


def _is_whole_number(tensor: Tensor | None, number: int) -> bool:
    return tensor is not None and tensor.array is not None and tensor.dtype == "int64" and tensor.known() == number


def _described(tensor: onnx.TypeProto.Tensor, otherwise: Shape | None) -> tuple[str, Shape | None]:
    dims = tuple(dim.dim_value if dim.HasField("dim_value") else None for dim in tensor.shape.dim)
    return dtypes.name_of(tensor.elem_type) or "", dims if tensor.HasField("shape") else otherwise


def _plain(value: Any) -> Any:
    """An attribute cannot depend on a free size."""
    if isinstance(value, list | tuple):
        return [_plain(each) for each in value]
    return value.known() if isinstance(value, Tensor) else value
