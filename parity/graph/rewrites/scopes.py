"""Names that are unique in a whole model. ONNX lets the branches of an If, or a function, use the same ones."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

import onnx
import onnx_ir as ir

from parity.graph import derive
from parity.model import walk
from parity.model.model import Model


def _scope(outer: str, owner: str, attribute: str) -> str:
    """The suffix of the names in a subgraph. `owner` is its node's first output, which no rewrite renames."""
    return f"{outer}::{attribute}({owner})"


def with_scoped_names(model: Model) -> Model:
    """Each tensor of a subgraph or function gets its scope as a suffix. A model with neither is given back as it is."""
    if not model.proto.functions and not any(any(walk.subgraphs(node)) for node in model.proto.graph.node):
        return model
    proto = derive.expose(model, ()).proto
    _rename(proto.graph, "", {})
    for number, function in enumerate(proto.functions):
        _rename_in_function(function, f"::function({number})")
    return Model(proto, model.weight_files)


def _rename_in_function(function: onnx.FunctionProto, scope: str) -> None:
    body = onnx.GraphProto(node=function.node)
    _rename(body, scope, {name: name + scope for name in function.input})
    function.input[:] = [name + scope for name in function.input]
    function.output[:] = [name + scope for name in function.output]
    del function.value_info[:]
    del function.node[:]
    function.node.extend(body.node)


def _rename(graph: onnx.GraphProto, scope: str, outer: Mapping[str, str]) -> None:
    given: list[onnx.ValueInfoProto | onnx.TensorProto] = [*graph.input, *graph.initializer]
    own = [item.name for item in given] + [name for node in graph.node for name in walk.writes(node)]
    names = {**outer, **{name: name + scope for name in own}}
    for item in (*given, *graph.output, *graph.value_info):
        item.name = names.get(item.name, item.name)
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                _rename(attribute.g, _scope(scope, node.output[0], attribute.name), names)
        node.input[:] = [names.get(name, name) for name in node.input]
        node.output[:] = [names.get(name, name) for name in node.output]


def scopes_in(graph: ir.Graph, scope: str = "") -> Iterator[tuple[ir.Graph, str]]:
    """The graph and its subgraphs, each with the suffix that `with_scoped_names` gives its tensors."""
    yield graph, scope
    for node in graph:
        for attribute in node.attributes.values():
            if attribute.type is ir.AttributeType.GRAPH:
                yield from scopes_in(attribute.as_graph(), _scope(scope, node.outputs[0].name or "", attribute.name))
