"""What a graph says about itself: precision, randomness, quantisers and shape arithmetic."""

from __future__ import annotations

from collections.abc import Iterable
from weakref import WeakKeyDictionary

import onnx
from onnx import numpy_helper

from parity.model import walk
from parity.model.model import Model, attributes, constant_of
from parity.records.graph import NodeFacts, Traits

_HALF = (onnx.TensorProto.FLOAT16, onnx.TensorProto.BFLOAT16)
_HALF_NAMES = ("float16", "bfloat16")
RANDOM_OPS = {
    "RandomNormal",
    "RandomNormalLike",
    "RandomUniform",
    "RandomUniformLike",
    "Bernoulli",
    "Multinomial",
}
_QUANTISERS = {"QuantizeLinear", "DynamicQuantizeLinear", "DynamicQuantizeMatMul", "DynamicQuantizeLSTM"}
_QUANTISERS |= {"QAttention", "QGemm"}
_SHAPE_SOURCES = {"Shape", "Size"}
_SIZED_BY_VALUES = {"Compress", "Loop", "NonMaxSuppression", "NonZero", "Unique"}
# Operators that exporters use to compute one shape from others.
_SHAPE_STEPS = {
    *"Abs Add And Cast Ceil Clip Concat ConstantOfShape Div Equal Expand Flatten Floor Gather Greater".split(),
    *"GreaterOrEqual Identity Less LessOrEqual Max Min Mod Mul Neg Not Or Pad Pow Range Reciprocal".split(),
    *"ReduceMax ReduceMin ReduceProd ReduceSum Reshape ScatterND Slice Split Sqrt Squeeze Sub Transpose".split(),
    *"Unsqueeze Where If".split(),
}
# These change a tensor's shape and touch none of its values.
_RESHAPES = {"Reshape", "Squeeze", "Unsqueeze", "Flatten"}

_traits: WeakKeyDictionary[Model, Traits] = WeakKeyDictionary()
_facts: WeakKeyDictionary[Model, dict[str, NodeFacts]] = WeakKeyDictionary()


def traits_of(model: Model) -> Traits:
    if model not in _traits:
        random = [node for node in model.nodes if is_random(model, node) or is_unordered(node)]
        half = [node for node in model.nodes if _has_half_precision(model, node)]
        declared = {spec.name for spec in model.outputs if spec.dtype in _HALF_NAMES}
        computing = _outputs_behind(model, (node for node in half if _computes_in_half(model, node)))
        _traits[model] = Traits(
            half_precision=bool(half or declared),
            half_outputs=tuple(sorted({*computing, *declared})),
            quantised_outputs=_outputs_behind(model, (node for node in model.nodes if quantises(model, node))),
            random_outputs=_outputs_behind(model, random),
            random_nodes=tuple(node.name for node in random),
        )
    return _traits[model]


def _outputs_behind(model: Model, nodes: Iterable[onnx.NodeProto]) -> tuple[str, ...]:
    """Those that the nodes' values reach. A tensor's shape has none of its values."""
    carriers = [node for node in model.nodes if node.op_type not in _SHAPE_SOURCES or _sizes_vary(model)]
    reached = walk.downstream(carriers, (name for node in nodes for name in walk.writes(node)))
    return tuple(output.name for output in model.outputs if output.name in reached)


def _sizes_vary(model: Model) -> bool:
    return any(node.op_type in _SIZED_BY_VALUES for node in walk.nested(model.nodes))


def is_random(model: Model, node: onnx.NodeProto) -> bool:
    return any(inner.op_type in RANDOM_OPS or _drops_out(model, inner) for inner in model.inside(node))


def is_unordered(node: onnx.NodeProto) -> bool:
    """Any order of its outputs is right."""
    return node.op_type == "TopK" and attributes(node).get("sorted") == 0


def _drops_out(model: Model, node: onnx.NodeProto) -> bool:
    if node.op_type != "Dropout" or len(node.input) < 3 or not node.input[2]:
        return False
    training = node.input[2]
    bodies = [*model.proto.graph.node, *(each for function in model.proto.functions for each in function.node)]
    held = [model.constants[training]] if training in model.constants else []
    for inner in walk.nested(bodies):
        held += [each for graph in walk.subgraphs(inner) for each in graph.initializer if each.name == training]
        if inner.op_type == "Constant" and training in inner.output:
            held += filter(None, [constant_of(inner)])
    return not held or any(numpy_helper.to_array(model.embedded(each)).any() for each in held)


def quantises(model: Model, node: onnx.NodeProto) -> bool:
    """Whether the node rounds computed values to a grid."""
    if all(name in model.constants for name in walk.reads(node)):
        return False
    return any(
        inner.op_type in _QUANTISERS
        or inner.op_type.startswith("QLinear")
        or (inner.op_type == "MatMulNBits" and attributes(inner).get("accuracy_level") == 4)
        for inner in model.inside(node)
    )


def _half_tensors(model: Model, node: onnx.NodeProto) -> set[str]:
    """The inputs and weights in half precision that the node reads, and the constants inside it."""
    inside, read = list(model.inside(node)), walk.reads(node)
    held = {name: model.constants[name] for name in read if name in model.constants}
    held |= {each.name: each for inner in inside for graph in walk.subgraphs(inner) for each in graph.initializer}
    held |= {inner.output[0]: each for inner in inside if inner.op_type == "Constant" and (each := constant_of(inner))}
    given = {spec.name for spec in model.inputs if spec.dtype in _HALF_NAMES and spec.name in read}
    return given | {name for name, tensor in held.items() if tensor.data_type in _HALF}


def _makes_half(node: onnx.NodeProto) -> bool:
    types = [each.i for each in node.attribute if each.name in ("to", "dtype", "output_dtype")]
    types += [each.t.data_type for each in node.attribute if node.op_type == "ConstantOfShape"]
    return any(kind in _HALF for kind in types)


def _has_half_precision(model: Model, node: onnx.NodeProto) -> bool:
    return bool(_half_tensors(model, node)) or any(map(_makes_half, model.inside(node)))


def _computes_in_half(model: Model, node: onnx.NodeProto) -> bool:
    """Weights that are stored in half precision, and cast before they are used, do not count."""
    half, exact = _half_tensors(model, node), ("Cast", *_SHAPE_SOURCES)
    return any(
        _makes_half(each) or (each.op_type not in exact and half.intersection(each.input))
        for each in model.inside(node)
    )


def node_facts(model: Model) -> dict[str, NodeFacts]:
    """By name, for the nodes of subgraphs too."""
    if model not in _facts:
        nodes = list(walk.nested(walk.in_order(model.proto.graph.node)))  # The runtime runs unused nodes too.
        shapes = _shape_nodes(model, nodes)
        _facts[model] = {
            node.name: NodeFacts(node.name, node.op_type, _types(model, node), node.name in shapes)
            for node in nodes
            if node.op_type != "Constant"
        }
    return _facts[model]


def _types(model: Model, node: onnx.NodeProto) -> tuple[str, ...]:
    specs = (model.inferred.get(name) for name in (*node.input[:1], *node.output))
    return tuple(dict.fromkeys(spec.dtype for spec in specs if spec and spec.dtype))


def _shape_nodes(model: Model, nodes: list[onnx.NodeProto]) -> set[str]:
    """Nodes that compute from shapes and constants alone, only reshape, or cast an int64 input for the GPU."""
    known = set(model.constants)
    for node in nodes:
        known.update(tensor.name for graph in walk.subgraphs(node) for tensor in graph.initializer)
        if node.op_type == "Constant" and constant_of(node) is not None:
            known.update(node.output)
    from_shapes: set[str] = set()
    given_indices = {spec.name for spec in model.inputs if spec.dtype == "int64"}
    found = set()
    for node in nodes:
        inputs = [name for name in node.input if name]
        step = node.op_type in _SHAPE_STEPS and known.issuperset(inputs) and not _makes_data(model, node)
        if node.op_type in _SHAPE_SOURCES or (step and from_shapes.intersection(inputs)):
            found.add(node.name)
            from_shapes.update(node.output)
        elif node.op_type in _RESHAPES or (node.op_type == "Cast" and inputs[0] in given_indices):
            found.add(node.name)
            if inputs[0] in given_indices and node.op_type != "Cast":
                given_indices.update(node.output)
        if (step and node.op_type != "If") or node.op_type in _SHAPE_SOURCES:
            known.update(node.output)
    return found


def _makes_data(model: Model, node: onnx.NodeProto) -> bool:
    """A tensor of rank 2 or more in floats is data, though it was built from a shape."""
    spec = model.inferred.get(node.output[0])
    if spec is None or "float" not in (spec.dtype or ""):
        return False
    return len(spec.shape) > 1 if spec.shape is not None else node.op_type in ("ConstantOfShape", "Expand")
