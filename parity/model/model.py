"""A model as the orchestrator holds it: its graph, and where its weights lie."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import onnx
from onnx import helper, numpy_helper

from parity.model import dtypes, walk
from parity.model.genai_config import GenaiConfig
from parity.records.jobs import Array, ModelFiles, TensorSpec

_FOUR_BITS = (onnx.TensorProto.INT4, onnx.TensorProto.UINT4, onnx.TensorProto.FLOAT4E2M1)


class Model:
    """A parsed model whose large weights stay in their files.

    Every node of `proto` has a name, and `unnamed` lists those that `name_nodes` gave. `weight_files` maps the
    locations of external data to paths. `genai` is the config beside it, if that names it as its decoder.
    """

    def __init__(
        self,
        proto: onnx.ModelProto,
        weight_files: Mapping[str, Path],
        files: ModelFiles | None = None,
        unnamed: frozenset[str] = frozenset(),
        genai: GenaiConfig | None = None,
    ) -> None:
        self.proto = proto
        self.weight_files = weight_files
        self.unnamed = unnamed
        self.path: Path | None = None  # The user's file, where it was read from one.
        self.genai = genai
        self._files = files
        self.inputs = tuple(_spec(item) for item in proto.graph.input if item.name not in self.weights)
        self.outputs = tuple(map(_spec, proto.graph.output))

    @property
    def has_graph(self) -> bool:
        """False for the .ort format, which only the runtime can read."""
        return self.proto.HasField("graph")

    @cached_property
    def files(self) -> ModelFiles:
        """What a worker loads: the user's own files where they can be used as they are, else the serialised graph."""
        contrib = frozenset(
            node.op_type for node in walk.nested(self.proto.graph.node) if node.domain == "com.microsoft"
        )
        names = [spec.name for spec in self.inputs]
        takes_tokens = "input_ids" in names or "inputs_embeds" in names
        decodes = self.genai is not None or (takes_tokens and any(name.startswith("past") for name in names))
        return replace(self._files or self._serialised(), contrib_operators=contrib, decodes=decodes)

    def _serialised(self) -> ModelFiles:
        # The native runtime can be handed weight files only for the top-level graph's weights.
        for tensor in walk.inner_tensors(self.proto):
            if external_place(tensor):
                tensor.CopyFrom(self.embedded(tensor))
        data = self.proto.SerializeToString()
        places = list(filter(None, map(external_place, walk.all_tensors(self.proto))))
        weights = {location: self.weight_files[location] for location, _, _ in places}
        key = hashlib.sha256(data + "".join(map(file_stamp, weights.values())).encode()).hexdigest()
        size = len(data) + sum(length for _, _, length in places)
        return ModelFiles(key, data, weights, size)

    @cached_property
    def opset(self) -> int:
        """The version of ONNX's own operator set."""
        return max((each.version for each in self.proto.opset_import if each.domain in ("", "ai.onnx")), default=1)

    @cached_property
    def weights(self) -> dict[str, onnx.TensorProto]:
        return {tensor.name: tensor for tensor in self.proto.graph.initializer}

    @cached_property
    def constants(self) -> dict[str, onnx.TensorProto]:
        """The weights, and what Constant nodes hold."""
        constants = dict(self.weights)
        for node in self.proto.graph.node:
            tensor = constant_of(node) if node.op_type == "Constant" else None
            if tensor is not None:
                constants[node.output[0]] = tensor
        return constants

    @cached_property
    def nodes(self) -> list[onnx.NodeProto]:
        """The top-level nodes that compute something which an output needs, in an order that can run."""
        computing = [node for node in self.proto.graph.node if not self.constants.keys() & set(node.output)]
        return walk.upstream(walk.in_order(computing), (item.name for item in self.outputs))

    @cached_property
    def live(self) -> frozenset[str]:
        """The tensors that are read or given back. A node's other outputs change nothing, whatever they hold."""
        read = (name for node in self.nodes for name in walk.reads(node))
        return frozenset((*read, *(spec.name for spec in self.outputs)))

    @cached_property
    def operators(self) -> tuple[str, ...]:
        return tuple(sorted({node.op_type for node in walk.nested(self.nodes)}))

    @cached_property
    def overridable(self) -> tuple[TensorSpec, ...]:
        """Inputs that have a weight as their default, and so may be fed or not."""
        listed = self.proto.graph.input if self.proto.ir_version >= 4 else ()
        return tuple(_spec(item) for item in listed if item.name in self.weights)

    @cached_property
    def inferred(self) -> dict[str, TensorSpec]:
        """Every tensor whose type ONNX's shape inference can tell, in subgraphs too."""
        return inferred_in(self.proto)

    def inside(self, node: onnx.NodeProto) -> Iterator[onnx.NodeProto]:
        """A node, and all that it runs: its subgraphs, and the bodies of local functions."""
        pending = [node]
        called = set()
        while pending:
            for inner in walk.nested([pending.pop()]):
                yield inner
                key = (inner.domain, inner.op_type)
                if key in self._functions and key not in called:
                    called.add(key)
                    pending += self._functions[key].node

    @cached_property
    def _functions(self) -> dict[tuple[str, str], onnx.FunctionProto]:
        return {(function.domain, function.name): function for function in self.proto.functions}

    def function_of(self, node: onnx.NodeProto) -> onnx.FunctionProto | None:
        return self._functions.get((node.domain, node.op_type))

    def node(self, name: str) -> onnx.NodeProto:
        return next(node for node in self.nodes if node.name == name)

    def is_container(self, name: str) -> bool:
        """Whether an input or output is declared as a sequence, map or optional."""
        declared = (item for item in (*self.proto.graph.input, *self.proto.graph.output) if item.name == name)
        return any(item.type.WhichOneof("value") not in (None, "tensor_type") for item in declared)

    def value(self, name: str) -> Array:
        return numpy_helper.to_array(self.embedded(self.constants[name]))

    def embedded(self, tensor: onnx.TensorProto) -> onnx.TensorProto:
        """The tensor with its data inside it."""
        place = external_place(tensor)
        if place is None:
            return tensor
        location, offset, length = place
        with self.weight_files[location].open("rb") as file:
            file.seek(offset)
            data = file.read(length)
        return onnx.TensorProto(name=tensor.name, data_type=tensor.data_type, dims=tensor.dims, raw_data=data)


def inferred_in(proto: onnx.ModelProto, *, follow_shapes: bool = False) -> dict[str, TensorSpec]:
    """The type and shape of each tensor, by ONNX's shape inference.

    A name that several subgraphs use gets only what its tensors have in common. `follow_shapes` also follows sizes
    through Shape and the arithmetic on it.
    """
    try:
        graph = onnx.shape_inference.infer_shapes(proto, data_prop=follow_shapes).graph
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, ValueError):
        graph = proto.graph
    specs: dict[str, TensorSpec] = {}
    for scope in (graph, *(inner for node in walk.nested(graph.node) for inner in walk.subgraphs(node))):
        own = {item.name: _spec(item) for item in (*scope.value_info, *scope.input, *scope.output)}
        for tensor in scope.initializer:
            own[tensor.name] = TensorSpec(tensor.name, dtypes.name_of(tensor.data_type), (*tensor.dims,))
        specs |= {name: _common(spec, specs.get(name, spec)) for name, spec in own.items()}
    return specs


def _common(one: TensorSpec, other: TensorSpec) -> TensorSpec:
    dtype = one.dtype if one.dtype == other.dtype else None
    if one.shape is None or other.shape is None or len(one.shape) != len(other.shape):
        return TensorSpec(one.name, dtype, None)
    return TensorSpec(one.name, dtype, tuple(a if a == b else "" for a, b in zip(one.shape, other.shape, strict=True)))


def external_place(tensor: onnx.TensorProto) -> tuple[str, int, int] | None:
    """Location, offset and length of a tensor whose data lies in a file."""
    if tensor.data_location != onnx.TensorProto.EXTERNAL:
        return None
    entries = {entry.key: entry.value for entry in tensor.external_data}
    length = int(entries.get("length") or 0) or byte_size(tensor)
    return entries.get("location", ""), int(entries.get("offset") or 0), length


def byte_size(tensor: onnx.TensorProto) -> int:
    count = math.prod(tensor.dims)
    if tensor.data_type in _FOUR_BITS:
        return (count + 1) // 2
    return count * helper.tensor_dtype_to_np_dtype(tensor.data_type).itemsize


def file_stamp(path: Path) -> str:
    """A text that changes when the file does, made without reading the file."""
    stat = path.stat()
    return f"{path!a}:{stat.st_size}:{stat.st_mtime_ns}:{stat.st_ctime_ns}"


def attributes(node: onnx.NodeProto) -> dict[str, Any]:
    """A node's attributes as plain values; graphs and tensors are only described."""

    def plain(value: Any) -> Any:
        if isinstance(value, list):
            return [plain(item) for item in value]
        if isinstance(value, bytes):
            return value.decode(errors="replace")
        return value if isinstance(value, int | float) else f"<{type(value).__name__.removesuffix('Proto')}>"

    return {item.name: plain(helper.get_attribute_value(item)) for item in node.attribute if not item.ref_attr_name}


def name_nodes(model: onnx.ModelProto) -> frozenset[str]:
    """Name each unnamed node by its operator and position, as `Relu#3`: runtimes report nodes by name alone."""
    given = set()
    for position, node in enumerate(walk.nested(model.graph.node)):
        if not node.name:
            node.name = f"{node.op_type}#{position}"
            given.add(node.name)
    return frozenset(given)


def constant_of(node: onnx.NodeProto) -> onnx.TensorProto | None:
    for attribute in node.attribute:
        if attribute.name == "value":
            return attribute.t
        if attribute.name in ("value_int", "value_ints", "value_float", "value_floats"):
            value = helper.get_attribute_value(attribute)
            kind = onnx.TensorProto.INT64 if "int" in attribute.name else onnx.TensorProto.FLOAT
            if isinstance(value, list):
                return helper.make_tensor("", kind, [len(value)], value)
            return helper.make_tensor("", kind, [], [value])
    return None


def _spec(value: onnx.ValueInfoProto) -> TensorSpec:
    tensor = value.type.tensor_type
    shape = None
    if tensor.HasField("shape"):
        shape = tuple(
            dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else dim.dim_param
            for dim in tensor.shape.dim
        )
    return TensorSpec(value.name, dtypes.name_of(tensor.elem_type), shape)
