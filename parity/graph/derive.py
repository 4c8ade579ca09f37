"""Models made from a model: with inner tensors exposed, with nodes cut out, or with each node on its own.

"Feeds" are a model's input tensors, by name.
"""

from __future__ import annotations

from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import onnx
from onnx import helper, numpy_helper

from parity.model import dtypes, walk
from parity.model.model import Model, external_place
from parity.model.traits import is_random
from parity.records.jobs import Array, Tensors

REPLAYED = "::replayed"
_HALF = ("float16", "bfloat16")
_OLDEST_OPSET = 7  # For older ones, the runtime has few kernels.
_EMBEDDED_UP_TO = 2**26


@dataclass(frozen=True)
class ModelWithFeeds:
    """A derived model, and its inputs."""

    model: Model
    feeds: Tensors


def _copy(model: Model) -> onnx.ModelProto:
    proto = onnx.ModelProto()
    proto.CopyFrom(model.proto)
    return proto


def _untyped(names: Iterable[str]) -> list[onnx.ValueInfoProto]:
    return [onnx.ValueInfoProto(name=name) for name in dict.fromkeys(names)]


def expose(model: Model, tensors: Iterable[str]) -> Model:
    """The same graph, with these tensors as outputs too."""
    proto = _copy(model)
    present = {spec.name for spec in (*model.inputs, *model.outputs)}
    proto.graph.output.extend(_untyped(name for name in tensors if name not in present))
    return Model(proto, model.weight_files)


def without_idle_dropout(model: Model) -> Model:
    """The model with an Identity in place of each Dropout that drops nothing and whose mask is unused.

    A build may have no kernel for Dropout, and its optimiser cannot remove one whose result is exposed.
    """
    dropouts = (node for node in model.nodes if node.op_type == "Dropout" and not is_random(model, node))
    idle = {node.output[0] for node in dropouts if model.live.isdisjoint(node.output[1:])}
    if not idle:
        return model
    proto = _copy(model)
    for node in proto.graph.node:
        if idle.intersection(node.output):
            node.CopyFrom(helper.make_node("Identity", node.input[:1], node.output[:1], node.name))
    return Model(proto, model.weight_files)


def measure(model: Model, tensors: Iterable[str]) -> Model:
    """A model whose outputs are the shapes of these tensors, as NAME::replayed, so that no tensor is kept."""
    proto = _copy(model)
    sizes = [helper.make_node("Shape", [name], [name + REPLAYED], name + REPLAYED) for name in tensors]
    proto.graph.node.extend(sizes)
    del proto.graph.output[:]
    proto.graph.output.extend(_untyped(node.output[0] for node in sizes))
    return _with_onnx_domain(Model(proto, model.weight_files))


def with_weights(model: Model, weights: Tensors) -> Model:
    proto = _copy(model)
    for tensor in proto.graph.initializer:
        if tensor.name in weights:
            tensor.CopyFrom(numpy_helper.from_array(weights[tensor.name], tensor.name))
    return Model(proto, model.weight_files)


def self_contained(model: Model) -> Model:
    """The model with every weight inside it, so that a worker need not fetch a large file for a small part."""
    proto = _copy(model)
    for tensor in walk.all_tensors(proto):
        if external_place(tensor):
            tensor.CopyFrom(model.embedded(tensor))
    return Model(proto, {})


def for_workers(part: Model) -> Model:
    """A part of a model, with its weights inside unless they are large."""
    return self_contained(part) if part.files.size <= _EMBEDDED_UP_TO else part


def needs(nodes: Sequence[onnx.NodeProto]) -> list[str]:
    """The tensors that the nodes read and do not compute themselves."""
    computed = {name for node in nodes for name in node.output}
    return list(dict.fromkeys(name for node in nodes for name in walk.reads(node) if name not in computed))


def ends(model: Model, nodes: Sequence[onnx.NodeProto]) -> list[str]:
    """The nodes' results: what they write that is a model output, or is read only by other nodes."""
    used = {name for node in nodes for name in walk.reads(node)} - {spec.name for spec in model.outputs}
    return [name for node in nodes for name in walk.writes(node) if name in model.live and name not in used]


def cut_out(
    model: Model,
    nodes: Sequence[onnx.NodeProto],
    tensors: Tensors,
    outputs: Sequence[str] | None = None,
    *,
    embed: bool = True,
) -> ModelWithFeeds:
    """The nodes as a model of their own. Their inputs are fed from `tensors`, or else are the model's weights."""
    feeds = {name: tensors[name] for name in needs(nodes) if name in tensors}
    inputs = [_declare(name, array.dtype.name, array.shape) for name, array in feeds.items()]
    if outputs is None:
        outputs = ends(model, nodes)
    declared = [_declare_output(name, tensors.get(name)) for name in outputs]
    part = _assemble(model, nodes, inputs, declared)
    return ModelWithFeeds(for_workers(part) if embed else part, feeds)


def feed_in(model: Model, feeds: Tensors, values: Tensors) -> ModelWithFeeds:
    """The model with these values fed in place of inner tensors. It lacks the outputs that are among them."""
    nodes = [_renamed(node, {}, REPLAYED, only=values) for node in model.nodes]
    computed = {name for node in nodes for name in node.output}
    outputs = [spec.name for spec in model.outputs if spec.name in computed]
    return cut_out(model, walk.upstream(nodes, outputs), {**feeds, **values}, outputs, embed=False)


def trivial_like(model: Model, op: str) -> ModelWithFeeds:
    """A model of the same versions that any working runtime runs. With Neg or Abs, its output `y` is all ones."""
    node = helper.make_node(op, ["x"], ["y"], "control")
    trivial = _assemble(model, [node], [_declare("x", "float32", [4])], _untyped("y"))
    for opset in trivial.proto.opset_import:
        if opset.domain in ("", "ai.onnx"):
            opset.version = max(opset.version, _OLDEST_OPSET)
    return ModelWithFeeds(_with_onnx_domain(trivial), {"x": np.full(4, -1, np.float32)})


def _with_onnx_domain(model: Model) -> Model:
    if not any(opset.domain in ("", "ai.onnx") for opset in model.proto.opset_import):
        model.proto.opset_import.add(domain="", version=17)
    return model


def side_by_side(
    model: Model, nodes: Sequence[onnx.NodeProto], feeds: Tensors, *, wide: bool = False, absolute: bool = False
) -> Model:
    """One model in which no node feeds another: each reads the `feeds`, and writes NAME::replayed.

    With `wide`, half precision is first cast to float32. With `absolute`, floats first lose their signs.
    """
    fed = {name: array.dtype.name for name, array in feeds.items()}
    weights = (name for node in nodes for name in node.input if name in model.constants)
    types = {name: dtypes.name_of(model.constants[name].data_type) for name in weights}
    before, converted = _input_conversions(types | fed, wide=wide, absolute=absolute)
    renamed = [_renamed(node, converted, REPLAYED) for node in nodes]
    inputs = [_declare(name, dtype) for name, dtype in fed.items()]
    outputs = _untyped(name for node in renamed for name in walk.writes(node))
    return _with_onnx_domain(_assemble(model, [*before, *renamed], inputs, outputs))


def _input_conversions(
    types: Mapping[str, str | None], *, wide: bool, absolute: bool
) -> tuple[list[onnx.NodeProto], dict[str, str]]:
    """The Cast and Abs nodes for these tensors, and the name of each tensor that they change."""
    nodes = []
    converted = {}
    for name, dtype in types.items():
        if wide and dtype in _HALF:
            widened = f"{name}::wide"
            nodes.append(helper.make_node("Cast", [name], [widened], widened, to=onnx.TensorProto.FLOAT))
            converted[name] = widened
        if absolute and "float" in str(dtype):
            unsigned = f"{name}::absolute"
            nodes.append(helper.make_node("Abs", [converted.get(name, name)], [unsigned], unsigned))
            converted[name] = unsigned
    return nodes, converted


def _renamed(
    node: onnx.NodeProto, inputs: Mapping[str, str], suffix: str, only: Container[str] | None = None
) -> onnx.NodeProto:
    """A copy that reads the tensors that `inputs` maps to, and adds `suffix` to its outputs, or to `only` some."""
    copy = onnx.NodeProto()
    copy.CopyFrom(node)
    copy.input[:] = [inputs.get(name, name) for name in node.input]
    copy.output[:] = [name + suffix if name and (only is None or name in only) else name for name in node.output]
    return copy


def _declare(name: str, dtype: str, shape: Sequence[int | None] | None = None) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, dtypes.onnx_type_of(dtype), shape)


def _declare_output(name: str, example: Array | None) -> onnx.ValueInfoProto:
    if example is None:
        return onnx.ValueInfoProto(name=name)
    return _declare(name, example.dtype.name, [None] * example.ndim)


def _assemble(
    model: Model,
    nodes: Sequence[onnx.NodeProto],
    inputs: Sequence[onnx.ValueInfoProto],
    outputs: Sequence[onnx.ValueInfoProto],
) -> Model:
    # Before version 4 every weight had to be an input as well.
    proto = onnx.ModelProto(ir_version=max(model.proto.ir_version, 4), opset_import=model.proto.opset_import)
    called = {(inner.domain, inner.op_type) for node in nodes for inner in model.inside(node)}
    proto.functions.extend(each for each in model.proto.functions if (each.domain, each.name) in called)
    proto.graph.CopyFrom(helper.make_graph(nodes, model.proto.graph.name or "part", inputs, outputs))
    fed = {item.name for item in inputs}
    for name in needs(nodes):
        if name not in fed and name in model.constants:
            proto.graph.initializer.append(model.constants[name])
            proto.graph.initializer[-1].name = name
    return Model(proto, model.weight_files)
