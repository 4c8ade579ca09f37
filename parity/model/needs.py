"""What a graph will need of a device, estimated without a run."""

from __future__ import annotations

from collections.abc import Mapping

import onnx

from parity.model import walk
from parity.model.model import Model
from parity.model.traits import traits_of
from parity.records.profiles import FLOAT16
from parity.records.results import Needs

# Their result is their input's buffer under another shape.
_VIEWS = ("Flatten", "Identity", "Reshape", "Squeeze", "Unsqueeze")
_MOST_IN_LSTM = 10  # Past that, another shader writes Y.


def storage_buffers_of(node: onnx.NodeProto) -> int | None:
    """How many buffers the node's widest shader binds, for the operators at which that can pass WebGPU's default."""

    def given(names: list[str], *positions: int) -> int:
        return sum(position < len(names) and bool(names[position]) for position in positions)

    inputs = list(node.input)
    outputs = list(node.output)
    if node.op_type == "Split":
        return 1 + len(outputs)
    if node.op_type == "Concat":
        return len(inputs) + 1
    if node.op_type == "LSTM":  # X, W, R and both states before and after. Then B, the lengths, P and Y.
        return min(7 + given(inputs, 3, 4, 7) + given(outputs, 0), _MOST_IN_LSTM)
    if node.op_type == "GRU":  # X, W, R, two gates and the state before and after. Then B, the lengths and Y.
        return 7 + given(inputs, 3, 4) + given(outputs, 0)
    return None


def estimated_needs(model: Model, sizes: Mapping[str, int], on_cpu: set[str], *, divides_concat: bool) -> Needs:
    """`sizes` has each tensor's bytes, and `on_cpu` the names of the nodes that stay there."""
    folded = _folded_at_load(model)
    nodes = [
        node for node in walk.nested(model.nodes) if node.name not in on_cpu and not folded.issuperset(node.output)
    ]
    tensors = {name for node in nodes for name in (*node.input, *node.output) if name in sizes}
    most_buffers, widest = _widest(nodes, divides_concat=divides_concat)
    largest = max((sizes[name] for name in tensors), default=0)
    weights = tensors & (folded | _inner_weights(model))
    return Needs(
        features=(FLOAT16,) if nodes and traits_of(model).half_precision else (),
        largest_buffer=largest,
        largest_binding=largest,
        storage_buffers=most_buffers,
        peak_bytes=sum(sizes[name] for name in weights) + _most_live_bytes(model, nodes, sizes, weights),
        widest=widest,
    )


def _widest(nodes: list[onnx.NodeProto], *, divides_concat: bool) -> tuple[int, str]:
    """The most buffers that one of the nodes is known to bind, and which it is."""
    counted = (node for node in nodes if node.op_type != "Concat" or not divides_concat)
    widths = [(count, f"{node.op_type} '{node.name}'") for node in counted if (count := storage_buffers_of(node))]
    return max(widths, default=(0, ""))


def _folded_at_load(model: Model) -> set[str]:
    """The constants, and what the optimiser computes from them alone. It leaves a dequantisation in the graph."""
    folded = set(model.constants)
    for node in model.nodes:
        if node.op_type != "DequantizeLinear" and node.input and folded.issuperset(walk.reads(node)):
            folded.update(node.output)
    return folded


def _inner_weights(model: Model) -> set[str]:
    return {tensor.name for graph in walk.graphs(model.proto.graph) for tensor in graph.initializer}


def _most_live_bytes(model: Model, nodes: list[onnx.NodeProto], sizes: Mapping[str, int], weights: set[str]) -> int:
    """Each tensor is held from its first use to its last, and an output to the end."""
    owner: dict[str, str] = {}
    first_use: dict[str, int] = {}
    last_use: dict[str, int] = {}
    for position, node in enumerate(nodes):
        if node.op_type in _VIEWS:
            owner[node.output[0]] = owner.get(node.input[0], node.input[0])
        for name in (*node.input, *node.output):
            first_use.setdefault(owner.get(name, name), position)
            last_use[owner.get(name, name)] = position
    last_use |= {owner.get(spec.name, spec.name): len(nodes) for spec in model.outputs}
    changes = [0] * (len(nodes) + 2)
    for name in first_use.keys() - weights:
        changes[first_use[name]] += sizes.get(name, 0)
        changes[last_use[name] + 1] -= sizes.get(name, 0)
    live = 0
    most = 0
    for change in changes:
        live += change
        most = max(most, live)
    return most
