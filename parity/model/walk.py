"""Walking a graph: subgraphs, what a node really reads, and what lies upstream or downstream."""

from __future__ import annotations

import heapq
from collections.abc import Iterable, Iterator, Sequence

import onnx


def subgraphs(node: onnx.NodeProto) -> Iterator[onnx.GraphProto]:
    for attribute in node.attribute:
        if attribute.HasField("g"):
            yield attribute.g
        yield from attribute.graphs


def nested(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    """The nodes, and those in their subgraphs at any depth."""
    for node in nodes:
        yield node
        for graph in subgraphs(node):
            yield from nested(graph.node)


def held_tensors(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.TensorProto]:
    """The tensors inside nodes: attributes, and the weights of subgraphs."""
    for node in nested(nodes):
        for attribute in node.attribute:
            if attribute.HasField("t"):
                yield attribute.t
            yield from attribute.tensors
        for graph in subgraphs(node):
            yield from graph.initializer


def all_tensors(model: onnx.ModelProto) -> Iterator[onnx.TensorProto]:
    yield from model.graph.initializer
    yield from inner_tensors(model)


def inner_tensors(model: onnx.ModelProto) -> Iterator[onnx.TensorProto]:
    yield from held_tensors(model.graph.node)
    for function in model.functions:
        yield from held_tensors(function.node)


def reads(node: onnx.NodeProto) -> list[str]:
    """A node's inputs, and the outer tensors that its subgraphs use."""
    names = [name for name in node.input if name]
    for graph in subgraphs(node):
        own = {item.name for item in graph.input} | {tensor.name for tensor in graph.initializer}
        own.update(name for inner in graph.node for name in inner.output)
        used = [name for inner in graph.node for name in reads(inner)] + [item.name for item in graph.output]
        names += [name for name in used if name not in own]
    return list(dict.fromkeys(names))


def writes(node: onnx.NodeProto) -> list[str]:
    return [name for name in node.output if name]


def in_order(nodes: Sequence[onnx.NodeProto]) -> list[onnx.NodeProto]:
    """The nodes, topologically sorted, and as near to the given order as can be."""
    producer = {name: index for index, node in enumerate(nodes) for name in writes(node)}
    waiting = [{producer[name] for name in reads(node) if name in producer} for node in nodes]
    consumers: list[list[int]] = [[] for _ in nodes]
    for index, sources in enumerate(waiting):
        for source in sources:
            consumers[source].append(index)
    ready = [index for index, sources in enumerate(waiting) if not sources]
    ordered = []
    while ready:
        index = heapq.heappop(ready)
        ordered.append(nodes[index])
        for consumer in consumers[index]:
            waiting[consumer].discard(index)
            if not waiting[consumer]:
                heapq.heappush(ready, consumer)
    return ordered


def sort_nodes(graph: onnx.GraphProto) -> bool:
    """Puts a graph's own nodes in order, and says whether any moved. Nodes that form a cycle have no order."""
    nodes = list(graph.node)
    ordered = in_order(nodes)
    if len(ordered) < len(nodes) or all(a is b for a, b in zip(ordered, nodes, strict=True)):
        return False
    replace_nodes(graph, ordered)
    return True


def replace_nodes(graph: onnx.GraphProto, nodes: Iterable[onnx.NodeProto]) -> None:
    """The new nodes may be the graph's own."""
    held = onnx.GraphProto(node=nodes)
    del graph.node[:]
    graph.node.extend(held.node)


def graphs(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    """The graph, and its subgraphs at any depth."""
    yield graph
    for node in graph.node:
        for inner in subgraphs(node):
            yield from graphs(inner)


def upstream(nodes: Sequence[onnx.NodeProto], tensors: Iterable[str]) -> list[onnx.NodeProto]:
    """The nodes that the tensors depend on. `nodes` must be sorted."""
    wanted = set(tensors)
    found = []
    for node in reversed(nodes):
        if wanted.intersection(node.output):
            found.append(node)
            wanted.update(reads(node))
    return found[::-1]


def downstream(nodes: Sequence[onnx.NodeProto], tensors: Iterable[str]) -> set[str]:
    """The tensors, and all that sorted nodes compute from them."""
    reached = set(tensors)
    for node in nodes:
        if reached.intersection(reads(node)):
            reached.update(writes(node))
    return reached
