"""`NodeBuilder`, with which a rule makes its operator's node and that node's inputs, in any opset."""

from __future__ import annotations

import math
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from random import Random
from typing import Any, Literal

import ml_dtypes
import numpy as np
import onnx
from onnx import helper, numpy_helper

from parity.graph.generate.choices import Choices, MadeChoice, UnfitError
from parity.model import dtypes
from parity.records.jobs import Array

CONTRIB = "com.microsoft"
# Repeated by how often each is drawn. Those that the providers lack put a node on the CPU.
FLOATS = (*["float32"] * 5, "float16")
TYPES = (*FLOATS, *FLOATS, "int32", "int32", "uint32", "int64", "uint8", "int8", "bool")
ANY_RANK = (1, 0, 1, 2, 2, 2, 3, 3, 3, 4, 4, 4, 5, 6)
SOME_AXES = tuple(filter(None, ANY_RANK))
_MOST_ELEMENTS = 2**18
# The range of an input's values. Outside its range an operator's result is unspecified, by ONNX or by WGSL.
# Only an input that takes `any` values may be computed by another node. `every` spans an integer type.
Values = Literal["any", "small", "positive", "unit", "above one", "not zero", "every"]


@dataclass(frozen=True)
class Value:
    """A tensor of the graph."""

    name: str
    dtype: str
    shape: tuple[int, ...]

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def is_float(self) -> bool:
        return "float" in self.dtype


@dataclass(frozen=True)
class Template:
    """A node of the user's model: its attributes, and the type and rank of its first input where they are known."""

    attributes: Mapping[str, Any]
    dtype: str | None = None
    rank: int | None = None


@dataclass
class Graph:
    """The graph so far, which each rule adds to."""

    opset: int
    seed: int
    nodes: list[onnx.NodeProto] = field(default_factory=list)
    feeds: dict[str, Array] = field(default_factory=dict)
    weights: dict[str, Array] = field(default_factory=dict)
    computed: list[Value] = field(default_factory=list)
    operands: list[Value] = field(default_factory=list)  # What a later node may read, the newest first.


Named = dict[str, Any]  # Attributes and inputs of a node, by name.
Rule = Callable[["NodeBuilder"], object]
RULES: dict[str, Rule] = {}  # By operator, a contrib one as com.microsoft.NAME.


def rule(operators: str = "", *, contrib: str = "") -> Callable[[Rule], Rule]:
    """Registers a function as the rule for these operators, whose names are separated by spaces."""

    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys([*operators.split(), *(f"{CONTRIB}.{name}" for name in contrib.split())], function))
        return function

    return register


class NodeBuilder(Choices):
    """Adds one operator to a graph. `joined` says whether it is the first, or reads a tensor of an earlier one."""

    def __init__(
        self, graph: Graph, operator: str, given: Mapping[str, Any], random: Random | None, template: Template | None
    ) -> None:
        self.graph = graph
        self.opset = graph.opset
        self.template = template
        self.domain, _, self.op = operator.rpartition(".")
        self.dtype = "float32"
        self.joined = not graph.nodes
        self._position = len(graph.nodes)
        imposed = {"type": template.dtype, "rank": template.rank, **template.attributes} if template else {}
        if self.opset < 11:
            imposed |= dict.fromkeys(("negative axis", "negative axes", "negative indices"), False)
        super().__init__(given, random, {name: value for name, value in imposed.items() if value is not None})

    def operand(
        self,
        ranks: Sequence[int] = ANY_RANK,
        types: Sequence[str] = TYPES,
        values: Values = "any",
        *,
        empty: bool = True,
    ) -> Value:
        """The node's first input, in any shape: a new input for the graph's first node, else a tensor of the graph.

        `empty` allows it to have no elements.
        """
        types = self._allowed(types)
        if not self.graph.nodes:
            return self._new_operand(ranks, types, values, empty)
        if values != "any":
            raise UnfitError
        x = self.earlier(lambda x: x.rank in ranks and x.dtype in types and (empty or all(x.shape)))
        required_type = self.template.dtype if self.template else None
        if x is None or (required_type and x.dtype != required_type):
            raise UnfitError
        self._record_as_chosen(x)
        self.dtype = x.dtype
        return x

    def _new_operand(self, ranks: Sequence[int], types: Sequence[str], values: Values, empty: bool) -> Value:
        self.dtype = self.pick("type", *types)
        rank = self.pick("rank", *ranks)
        if rank not in ranks:  # A template imposed it.
            raise UnfitError
        shape = [self.size(f"size.{axis}") for axis in range(rank)]
        if empty and rank and self.chance("empty", 0.08):
            shape[self.integer("empty axis", 0, rank - 1)] = 0
        return self._first_input(shape, values)

    def _record_as_chosen(self, x: Value) -> None:
        """Records a tensor's type and shape as choices, so that the node keeps them if earlier nodes are dropped."""
        chosen = {"type": x.dtype, "rank": x.rank, **{f"size.{axis}": size for axis, size in enumerate(x.shape)}}
        if 0 in x.shape:
            chosen |= {"empty": True, "empty axis": x.shape.index(0)}
        self.made |= {name: MadeChoice(value, value) for name, value in chosen.items()}

    def shaped(self, shape: Sequence[int], types: Sequence[str] = FLOATS, values: Values = "small") -> Value:
        """The first input, where the rule decides its shape."""
        if x := self.earlier(lambda x: x.shape == tuple(shape) and x.dtype in types):
            self.dtype = x.dtype
            return x
        self.dtype = self.pick("type", *self._allowed(types))
        return self._first_input(shape, values)

    def earlier(self, fits: Callable[[Value], bool], name: str = "source") -> Value | None:
        """Chooses a tensor of the graph that fits, most often the newest. None if there is none."""
        fitting = list(filter(fits, self.graph.operands))
        if not fitting or not self.graph.nodes:
            return None
        self.joined = True
        return fitting[self.pick(name, 0, 0, 0, *range(len(fitting)))]

    def tensor(self, name: str, shape: Sequence[int], values: Values = "small", dtype: str | None = None) -> Value:
        """A further input, of the first one's type unless another is given."""
        array = self.array(name, shape, dtype or self.dtype, values)
        return self.add_input(name, array, fed=not self.chance(f"constant {name}"))

    def optional(self, name: str, shape: Sequence[int], values: Values = "small", share: float = 0.5) -> Value | None:
        return self.tensor(name, shape, values) if self.chance(f"with {name}", share) else None

    def setting(self, name: str, value: Any, dtype: str = "int64") -> Value:
        """An input that configures the operator, such as `axes`. Most are constants, as in real exports."""
        return self.add_input(
            name, np.asarray(value).astype(dtypes.dtype_of(dtype)), fed=self.chance(f"fed {name}", 0.15)
        )

    def add_input(self, name: str, array: Array, *, fed: bool = False) -> Value:
        """Adds the array to the graph: as a graph input if it is `fed`, else as an initializer."""
        name = f"{name}_{self._position}"
        fed = fed and "int4" not in array.dtype.name  # Python's onnxruntime cannot be fed these.
        (self.graph.feeds if fed else self.graph.weights)[name] = array
        return Value(name, array.dtype.name, array.shape)

    def rng(self, name: str) -> np.random.Generator:
        """A generator of the named tensor's values, which no other choice affects."""
        return np.random.default_rng([self.graph.seed, self._position, zlib.crc32(name.encode())])

    def array(self, name: str, shape: Sequence[int], dtype: str, values: Values) -> Array:
        if math.prod(shape) > _MOST_ELEMENTS or min(shape, default=0) < 0:
            raise UnfitError
        rng = self.rng(name)
        kind = dtypes.dtype_of(dtype)
        if dtype == "bool":
            return np.asarray(rng.random(shape) < 0.5)
        if "float" in dtype:
            return np.asarray(_floats(rng, shape, values)).astype(kind)
        limits = ml_dtypes.iinfo(kind)
        low, high = {"positive": (1, 4), "unit": (-1, 1), "every": (-(2**26), 2**26)}.get(values, (-9, 9))
        drawn = rng.integers(max(low, int(limits.min)), min(high, int(limits.max)), shape, endpoint=True)
        if values == "not zero":
            drawn = np.where(drawn == 0, 1, drawn)
        return np.asarray(drawn).astype(kind)

    def add(
        self,
        *inputs: Value | None,
        op: str | None = None,
        outputs: int = 1,
        shapes: Sequence[Sequence[int] | None] | None = None,
        dtype: str | None = None,
        **named: Any,
    ) -> Value:
        """Adds the node, and gives its first output.

        What is `named` becomes an input or an attribute, whichever it is in this opset, or is left out if neither.
        ONNX does not know contrib operators, so their outputs have the `shapes` and `dtype` given, or the first
        input's. A shape of None leaves that output out.
        """
        domain, _, op = op.rpartition(".") if op else (self.domain, "", self.op)
        schema = None if domain else _schema(op, self.opset)
        slots, attributes = self._inputs_and_attributes(schema, inputs, named)
        if self.template and op == self.op:
            attributes = dict(self.template.attributes)
        node = self._node(domain, op, slots, len(shapes) if shapes else outputs)
        node.attribute.extend(_attribute_protos(schema, attributes))
        if schema and not shapes:
            results = self._inferred(schema, node, filter(None, slots))
        else:
            results = _declared(node, shapes or [x.shape for x in slots[:1] if x], dtype or self.dtype)
        if any(math.prod(x.shape) > _MOST_ELEMENTS for x in results):
            raise UnfitError
        self.graph.nodes.append(node)
        self.graph.computed += results
        self.graph.operands[:0] = results
        return results[0]

    def _inputs_and_attributes(
        self, schema: onnx.defs.OpSchema | None, inputs: Sequence[Value | None], named: Named
    ) -> tuple[list[Value | None], Named]:
        """Moves each named value that the schema takes as an input to its slot. The others are attributes."""
        slots = list(inputs)
        attributes = {name: value for name, value in named.items() if value is not None}
        for position, formal in enumerate(schema.inputs if schema else ()):
            if formal.name in attributes:
                value = attributes.pop(formal.name)
                slots += [None] * (position + 1 - len(slots))
                slots[position] = value if isinstance(value, Value) else self.setting(formal.name, value)
        while slots and slots[-1] is None:
            slots.pop()
        return slots, attributes

    def _node(self, domain: str, op: str, inputs: Sequence[Value | None], output_count: int) -> onnx.NodeProto:
        number = len(self.graph.nodes)
        input_names = [x.name if x else "" for x in inputs]
        output_names = [f"y_{number}_{index}" if index else f"y_{number}" for index in range(output_count)]
        return helper.make_node(op, input_names, output_names, f"{op}_{number}", domain=domain or None)

    def take_back(self) -> None:
        """Removes the last node, which has one output."""
        del self.graph.nodes[-1], self.graph.computed[-1], self.graph.operands[0]

    def _first_input(self, shape: Sequence[int], values: Values) -> Value:
        array = self.array("x", shape, self.dtype, values)
        if values == "any" and "float" in self.dtype:
            style = self.pick("values", *["ordinary"] * 5, "ties", "zeros", "large")
            changed = {"ties": np.round(array), "zeros": np.maximum(array, 0), "large": array * 30}
            array = np.asarray(changed.get(style, array))
        x = self.add_input("x", array, fed=True)
        self.graph.operands.append(x)
        return x

    def _allowed(self, types: Sequence[str]) -> Sequence[str]:
        """Those of the types that the operator's first input may have in this opset."""
        if self.domain or self.op in ("If", "Where") or not onnx.defs.has(self.op):
            return types
        allowed = [dtype for dtype in types if _takes(self.op, self.opset, dtype)]
        if not allowed:
            raise UnfitError
        return allowed

    def _inferred(self, schema: onnx.defs.OpSchema, node: onnx.NodeProto, inputs: Iterable[Value]) -> list[Value]:
        types = {x.name: helper.make_tensor_type_proto(dtypes.onnx_type_of(x.dtype), x.shape) for x in inputs}
        arrays = {**self.graph.feeds, **self.graph.weights}
        data = {name: numpy_helper.from_array(arrays[name]) for name in types.keys() & arrays if arrays[name].size < 16}
        opsets = [helper.make_opsetid("", self.opset)]
        try:
            inferred = onnx.shape_inference.infer_node_outputs(schema, node, types, data, opset_imports=opsets)
        except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, ValueError) as error:
            raise UnfitError from error
        made = []
        for name in node.output:
            tensor = inferred.get(name, onnx.TypeProto()).tensor_type
            shape = [dim.dim_value if dim.HasField("dim_value") else -1 for dim in tensor.shape.dim]
            if not tensor.HasField("shape") or min(shape, default=0) < 0:
                raise UnfitError
            made.append(Value(name, dtypes.name_of(tensor.elem_type) or "", tuple(shape)))
        return made


def _attribute_protos(schema: onnx.defs.OpSchema | None, attributes: Named) -> Iterator[onnx.AttributeProto]:
    for name, value in sorted(attributes.items()):
        if not schema or name in schema.attributes:
            kind = onnx.AttributeProto.INTS if value == [] else None  # An empty list does not show its type.
            yield helper.make_attribute(name, value, attr_type=kind)


def _declared(node: onnx.NodeProto, shapes: Sequence[Sequence[int] | None], dtype: str) -> list[Value]:
    """The node's outputs, in the shapes that its rule gave. An output whose shape is None loses its name."""
    outputs = list(zip(node.output, shapes, strict=True))
    node.output[:] = ["" if shape is None else name for name, shape in outputs]
    return [Value(name, dtype, tuple(shape)) for name, shape in outputs if shape is not None]


@cache
def _schema(op: str, opset: int) -> onnx.defs.OpSchema:
    if not onnx.defs.has(op, opset):
        raise UnfitError
    return onnx.defs.get_schema(op, opset)


@cache
def _takes(op: str, opset: int, dtype: str) -> bool:
    name = onnx.TensorProto.DataType.Name(dtypes.onnx_type_of(dtype)).lower()
    return f"tensor({name})" in _schema(op, opset).inputs[0].types


def _floats(rng: np.random.Generator, shape: Sequence[int], values: Values) -> Array:
    ranges = {"positive": (0.1, 3.0), "unit": (-0.95, 0.95), "above one": (1.05, 4.0)}
    if values in ranges:
        return rng.uniform(*ranges[values], shape)
    normal = rng.standard_normal(shape)
    return np.asarray(normal + np.copysign(0.25, normal)) if values == "not zero" else normal
