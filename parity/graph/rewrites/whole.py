"""Changes to a graph as a whole, which no rule for one node can make."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import onnx
from onnx import TensorProto, helper

from parity.graph import derive
from parity.model import walk
from parity.model.model import Model

PEAK = "::peak"
_FLOATS = (TensorProto.FLOAT, TensorProto.FLOAT16)


def _replace_nodes(graph: onnx.GraphProto, nodes: Iterable[onnx.NodeProto]) -> None:
    held = onnx.GraphProto(node=nodes)
    del graph.node[:]
    graph.node.extend(held.node)


def reordered(model: Model) -> Model:
    """Independent branches run the other way round, which changes who reuses whose buffer."""
    proto = derive.expose(model, ()).proto
    _replace_nodes(proto.graph, walk.in_order(proto.graph.node[::-1]))
    return Model(proto, model.weight_files)


def with_peaks(model: Model, tensors: Iterable[str]) -> Model:
    """Gives each tensor's largest magnitude in place of the outputs, as NAME::peak."""
    proto = derive.expose(model, ()).proto
    del proto.graph.output[:]
    for name in tensors:
        wide, size, peak = f"{name}::wide", f"{name}::size", name + PEAK
        proto.graph.node.append(helper.make_node("Cast", [name], [wide], wide, to=TensorProto.FLOAT))
        proto.graph.node.append(helper.make_node("Abs", [wide], [size], size))
        proto.graph.node.append(helper.make_node("ReduceMax", [size], [peak], peak, keepdims=0))
        proto.graph.output.add(name=peak)
    return Model(proto, model.weight_files)


def with_types_matched(model: Model) -> tuple[Model, list[onnx.NodeProto]]:
    """Casts between float16 and float32 wherever a converter left one out, and the nodes that got any."""
    proto = derive.expose(model, ()).proto
    mended = list(_match_types(proto.graph, {}, model.opset))
    return Model(proto, model.weight_files), mended


def _match_types(graph: onnx.GraphProto, outer: dict[str, int], opset: int) -> Iterator[onnx.NodeProto]:
    """What the graph declares is kept, since the nodes that read a tensor were converted to fit that."""
    declared = {each.name: each.type.tensor_type.elem_type for each in (*graph.value_info, *graph.output)}
    types = outer | {each.name: each.type.tensor_type.elem_type for each in graph.input}
    types |= {each.name: each.data_type for each in graph.initializer}
    nodes: list[onnx.NodeProto] = []
    wide: dict[str, str] = {}  # By float16 tensor: the same in float32.
    widened: set[str] = set()

    def cast(source: str, name: str, to: int) -> onnx.NodeProto:
        types[name] = to
        return helper.make_node("Cast", [source], [name], f"{name}/match-types", to=to)

    for node in walk.in_order(graph.node):
        for inner in walk.subgraphs(node):
            yield from _match_types(inner, types, opset)
        known = node.domain in ("", "ai.onnx") and onnx.defs.has(node.op_type, opset)
        schema, before, after = onnx.defs.get_schema(node.op_type, opset) if known else None, [], []
        for position in (narrow_inputs := _too_narrow(node, schema, types) if schema else []):
            narrow = node.input[position]
            if narrow not in wide:
                wide[narrow] = f"{node.name}/input_{position}"
                before.append(cast(narrow, wide[narrow], TensorProto.FLOAT))
            node.input[position] = wide[narrow]
            widened.add(narrow)
        types |= (computed := _computed(node, schema, types, declared))
        for position, name in enumerate(node.output):
            if computed.get(name) in _FLOATS and declared.get(name) in _FLOATS and computed[name] != declared[name]:
                node.output[position] = f"{node.name}/output_{position}"
                types[node.output[position]] = computed[name]
                after.append(cast(node.output[position], name, declared[name]))
        nodes += [*before, node, *after]
        wide |= {
            each.output[0]: each.input[0]
            for each in (node, *after)
            if each.op_type == "Cast" and types.get(each.input[0]) == TensorProto.FLOAT
        }
        if narrow_inputs or after:
            yield onnx.NodeProto(name=node.name, op_type=node.op_type)
    unread = widened - {name for node in nodes for name in walk.reads(node)} - {each.name for each in graph.output}
    _replace_nodes(graph, (node for node in nodes if not (node.op_type == "Cast" and node.output[0] in unread)))


def _too_narrow(node: onnx.NodeProto, schema: onnx.defs.OpSchema, types: dict[str, int]) -> list[int]:
    """The float16 inputs that the operator does not take, or that must have the type of a float32 one."""
    formal = [schema.inputs[min(position, len(schema.inputs) - 1)] for position in range(len(node.input))]
    given = list(zip(formal, map(types.get, node.input), strict=True))
    wide = {each.type_str for each, kind in given if kind == TensorProto.FLOAT and each.is_homogeneous}
    return [
        position
        for position, (each, kind) in enumerate(given)
        if kind == TensorProto.FLOAT16 and (each.type_str in wide or "tensor(float16)" not in each.types)
    ]


def _computed(
    node: onnx.NodeProto, schema: onnx.defs.OpSchema | None, types: dict[str, int], declared: dict[str, int]
) -> dict[str, int]:
    """The types of a node's outputs. Where ONNX cannot tell them, they are as declared, or that of the first input."""
    if schema and not any(walk.subgraphs(node)) and all(types.get(name) for name in node.input if name):
        given = {name: helper.make_tensor_type_proto(types[name], None) for name in node.input if name}
        try:
            found = onnx.shape_inference.infer_node_outputs(schema, node, given)
            return {name: each.tensor_type.elem_type for name, each in found.items()}
        except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError):
            pass
    if node.op_type == "If":
        results = next(walk.subgraphs(node)).output
        return {name: each.type.tensor_type.elem_type for name, each in zip(node.output, results, strict=False)}
    first = types.get(node.input[0], 0) if node.input and not schema else 0
    return {name: declared.get(name, first) for name in node.output}
