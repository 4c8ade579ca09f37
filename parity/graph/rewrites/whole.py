"""Changes to a graph as a whole, which no rule for one node can make."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import onnx
import onnx.inliner
from onnx import TensorProto, helper

from parity.graph import derive
from parity.graph.rewrites.draft import ModelChange
from parity.model import walk
from parity.model.model import Model, name_nodes
from parity.records.fixing import Rewrite

PEAK = "::peak"
# What each change does, by the name under which it is reported.
CHANGES = {
    "inline-functions": "Puts the body of each local function in place of its calls, so that its nodes can be mended.",
    "match-types": "Adds the casts between float16 and float32 that a converter left out.",
    "reorder": "Runs independent branches the other way round, which changes who reuses whose buffer.",
    "sort-nodes": "Puts each node after those that it reads from, as ONNX requires.",
}
_FLOATS = (TensorProto.FLOAT, TensorProto.FLOAT16)


def _change(name: str, old: Model, new: onnx.ModelProto) -> ModelChange:
    model = Model(new, old.weight_files)
    return ModelChange(model, (Rewrite("", "", name, True, count_nodes(model) - count_nodes(old), CHANGES[name]),))


def count_nodes(model: Model) -> int:
    """With those in subgraphs and functions."""
    bodies = (model.proto.graph.node, *(function.node for function in model.proto.functions))
    return sum(1 for body in bodies for _ in walk.nested(body))


def in_order(model: Model) -> ModelChange:
    proto = derive.expose(model, ()).proto
    moved = [walk.sort_nodes(graph) for graph in walk.graphs(proto.graph)]
    return _change("sort-nodes", model, proto) if any(moved) else ModelChange(model)


def reordered(model: Model) -> ModelChange:
    proto = derive.expose(model, ()).proto
    walk.replace_nodes(proto.graph, walk.in_order(proto.graph.node[::-1]))
    return _change("reorder", model, proto)


def with_functions_inlined(model: Model) -> ModelChange:
    proto = onnx.inliner.inline_local_functions(model.proto) if model.proto.functions else model.proto
    if len(proto.functions) == len(model.proto.functions):
        return ModelChange(model)
    name_nodes(proto)
    return _change("inline-functions", model, proto)


def with_peaks(model: Model, tensors: Iterable[str]) -> Model:
    """Gives each tensor's largest magnitude in place of the outputs, as NAME::peak."""
    proto = derive.expose(model, ()).proto
    del proto.graph.output[:]
    for name in tensors:
        wide = f"{name}::wide"
        size = f"{name}::size"
        peak = name + PEAK
        proto.graph.node.append(helper.make_node("Cast", [name], [wide], wide, to=TensorProto.FLOAT))
        proto.graph.node.append(helper.make_node("Abs", [wide], [size], size))
        proto.graph.node.append(helper.make_node("ReduceMax", [size], [peak], peak, keepdims=0))
        proto.graph.output.add(name=peak)
    return Model(proto, model.weight_files)


def with_types_matched(model: Model) -> ModelChange:
    proto = derive.expose(model, ()).proto
    mended = tuple(_TypeMatcher(proto.graph, {}, model.opset).mend())
    return ModelChange(Model(proto, model.weight_files), mended)


class _TypeMatcher:
    """Of one graph. What it declares is kept, since the nodes that read a tensor were converted to fit that."""

    def __init__(self, graph: onnx.GraphProto, outer: dict[str, int], opset: int) -> None:
        self._graph = graph
        self._opset = opset
        self._declared = {each.name: each.type.tensor_type.elem_type for each in (*graph.value_info, *graph.output)}
        self._types = outer | {each.name: each.type.tensor_type.elem_type for each in graph.input}
        self._types |= {each.name: each.data_type for each in graph.initializer}
        self._wide: dict[str, str] = {}  # By float16 tensor: the same in float32.
        self._widened: set[str] = set()

    def mend(self) -> Iterator[Rewrite]:
        nodes: list[onnx.NodeProto] = []
        for node in walk.in_order(self._graph.node):
            for inner in walk.subgraphs(node):
                yield from _TypeMatcher(inner, self._types, self._opset).mend()
            known = node.domain in ("", "ai.onnx") and onnx.defs.has(node.op_type, self._opset)
            schema = onnx.defs.get_schema(node.op_type, self._opset) if known else None
            narrow_inputs = _too_narrow(node, schema, self._types) if schema else []
            before = self._widen_inputs(node, narrow_inputs)
            after = self._cast_outputs(node, schema)
            nodes += [*before, node, *after]
            for each in (node, *after):
                if each.op_type == "Cast" and self._types.get(each.input[0]) == TensorProto.FLOAT:
                    self._wide[each.output[0]] = each.input[0]
            if narrow_inputs or after:
                added = len(before) + len(after)
                yield Rewrite(node.name, node.op_type, "match-types", False, added, CHANGES["match-types"])
        walk.replace_nodes(self._graph, self._without_unread_casts(nodes))

    def _cast(self, source: str, name: str, to: int) -> onnx.NodeProto:
        self._types[name] = to
        return helper.make_node("Cast", [source], [name], f"{name}/match-types", to=to)

    def _widen_inputs(self, node: onnx.NodeProto, positions: list[int]) -> list[onnx.NodeProto]:
        casts = []
        for position in positions:
            narrow = node.input[position]
            if narrow not in self._wide:
                self._wide[narrow] = f"{node.name}/input_{position}"
                casts.append(self._cast(narrow, self._wide[narrow], TensorProto.FLOAT))
            node.input[position] = self._wide[narrow]
            self._widened.add(narrow)
        return casts

    def _cast_outputs(self, node: onnx.NodeProto, schema: onnx.defs.OpSchema | None) -> list[onnx.NodeProto]:
        computed = _computed(node, schema, self._types, self._declared)
        self._types |= computed
        casts = []
        for position, name in enumerate(node.output):
            if {computed.get(name), self._declared.get(name)} == set(_FLOATS):
                node.output[position] = f"{node.name}/output_{position}"
                self._types[node.output[position]] = computed[name]
                casts.append(self._cast(node.output[position], name, self._declared[name]))
        return casts

    def _without_unread_casts(self, nodes: list[onnx.NodeProto]) -> list[onnx.NodeProto]:
        read = {name for node in nodes for name in walk.reads(node)} | {each.name for each in self._graph.output}
        unread = self._widened - read
        return [node for node in nodes if not (node.op_type == "Cast" and node.output[0] in unread)]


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
    if schema and (inferred := _inferred(node, schema, types)) is not None:
        return inferred
    if node.op_type == "If":
        results = next(walk.subgraphs(node)).output
        return {name: each.type.tensor_type.elem_type for name, each in zip(node.output, results, strict=False)}
    first = types.get(node.input[0], 0) if node.input and not schema else 0
    return {name: declared.get(name, first) for name in node.output}


def _inferred(node: onnx.NodeProto, schema: onnx.defs.OpSchema, types: dict[str, int]) -> dict[str, int] | None:
    inputs = [name for name in node.input if name]
    if any(walk.subgraphs(node)) or not all(map(types.get, inputs)):
        return None
    given = {name: helper.make_tensor_type_proto(types[name], None) for name in inputs}
    try:
        found = onnx.shape_inference.infer_node_outputs(schema, node, given)
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError):
        return None
    return {name: each.tensor_type.elem_type for name, each in found.items()}
