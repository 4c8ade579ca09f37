"""What a graph says about itself: precision, randomness, quantisers and shape arithmetic."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from weakref import WeakKeyDictionary

import onnx
from onnx import numpy_helper

from parity.model import walk
from parity.model.decoder import layout_of
from parity.model.model import Model, attributes, constant_of
from parity.model.sources import source_of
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
_MIXTURES = {"MoE", "QMoE"}  # Their second input has each expert's score.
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
        _traits[model] = _find_traits(model)
    return _traits[model]


def _find_traits(model: Model) -> Traits:
    random = [node for node in model.nodes if is_random(model, node) or is_unordered(node)]
    quantising = [node for node in model.nodes if quantises(model, node)]
    with_half = [node for node in model.nodes if _has_half_precision(model, node)]
    computing_in_half = [node for node in with_half if _computes_in_half(model, node)]
    declared_half = {spec.name for spec in model.outputs if spec.dtype in _HALF_NAMES}
    return Traits(
        half_precision=bool(with_half or declared_half),
        half_outputs=tuple(sorted({*_outputs_behind(model, computing_in_half), *declared_half})),
        quantised_outputs=_outputs_behind(model, quantising),
        random_outputs=_outputs_behind(model, random),
        random_nodes=tuple(node.name for node in random),
        caches=_caches(model),
        routers=_routers(model),
    )


def _caches(model: Model) -> tuple[str, ...]:
    layout = layout_of(model)
    return tuple(layout.presents[name] for name in layout.token_axes) if layout.logits else ()


def _routers(model: Model) -> tuple[str, ...]:
    mixtures = [node for node in model.nodes if node.op_type in _MIXTURES and node.domain == "com.microsoft"]
    layout = layout_of(model)
    scores = [name for node in mixtures for name in node.input[1:2]]
    if layout.logits and layout.presents:  # In a decoder the experts may be written out.
        scores.append(layout.logits)
    picking = [node for node in walk.upstream(model.nodes, scores) if node.op_type == "TopK"]
    return tuple(node.name for node in (*mixtures, *picking))


def _outputs_behind(model: Model, nodes: Iterable[onnx.NodeProto]) -> tuple[str, ...]:
    """The model's outputs that depend on the nodes' values. Shape and Size pass on no values."""
    carriers = [node for node in model.nodes if node.op_type not in _SHAPE_SOURCES or _sizes_vary(model)]
    reached = walk.downstream(carriers, (name for node in nodes for name in walk.writes(node)))
    return tuple(output.name for output in model.outputs if output.name in reached)


def _sizes_vary(model: Model) -> bool:
    return any(node.op_type in _SIZED_BY_VALUES for node in walk.nested(model.nodes))


def is_random(model: Model, node: onnx.NodeProto) -> bool:
    return any(inner.op_type in RANDOM_OPS or _drops_out(model, inner) for inner in model.inside(node))


def is_unordered(node: onnx.NodeProto) -> bool:
    """True if the node's results are right in any order."""
    return node.op_type == "TopK" and attributes(node).get("sorted") == 0


def _drops_out(model: Model, node: onnx.NodeProto) -> bool:
    """True for a Dropout whose training mode is not known to be off."""
    if node.op_type != "Dropout" or len(node.input) < 3 or not node.input[2]:
        return False
    modes = _constants_named(model, node.input[2])
    return not modes or any(numpy_helper.to_array(model.embedded(each)).any() for each in modes)


def _constants_named(model: Model, name: str) -> list[onnx.TensorProto]:
    """The constants of this name in the graph, its subgraphs and its functions."""
    found = [model.constants[name]] if name in model.constants else []
    in_functions = [node for function in model.proto.functions for node in function.node]
    for node in walk.nested([*model.proto.graph.node, *in_functions]):
        found += [tensor for each, tensor in _constants_in(node) if each == name]
    return found


def _constants_in(node: onnx.NodeProto) -> Iterator[tuple[str, onnx.TensorProto]]:
    """The name and value of each initializer of the node's subgraphs, or of the tensor that a Constant holds."""
    for graph in walk.subgraphs(node):
        for tensor in graph.initializer:
            yield tensor.name, tensor
    constant = constant_of(node) if node.op_type == "Constant" else None
    if constant is not None:
        yield node.output[0], constant


def quantises(model: Model, node: onnx.NodeProto) -> bool:
    """Whether the node rounds computed values to a grid."""
    if all(name in model.constants for name in walk.reads(node)):
        return False
    return any(
        inner.op_type in _QUANTISERS
        or inner.op_type.startswith("QLinear")
        or (inner.op_type.startswith("MatMulNBits") and attributes(inner).get("accuracy_level") == 4)
        for inner in model.inside(node)
    )


def _half_tensors(model: Model, node: onnx.NodeProto) -> set[str]:
    """The inputs and weights in half precision that the node reads, and the constants inside it."""
    read = walk.reads(node)
    held = {name: model.constants[name] for name in read if name in model.constants}
    for inner in model.inside(node):
        held.update(_constants_in(inner))
    given = {spec.name for spec in model.inputs if spec.dtype in _HALF_NAMES and spec.name in read}
    return given | {name for name, tensor in held.items() if tensor.data_type in _HALF}


def _makes_half(node: onnx.NodeProto) -> bool:
    types = [each.i for each in node.attribute if each.name in ("to", "dtype", "output_dtype")]
    types += [each.t.data_type for each in node.attribute if node.op_type == "ConstantOfShape"]
    return any(kind in _HALF for kind in types)


def _has_half_precision(model: Model, node: onnx.NodeProto) -> bool:
    return bool(_half_tensors(model, node)) or any(map(_makes_half, model.inside(node)))


def _computes_in_half(model: Model, node: onnx.NodeProto) -> bool:
    """True if the node does arithmetic in half precision, and does not merely cast such weights up."""
    half = _half_tensors(model, node)
    exact = ("Cast", *_SHAPE_SOURCES)
    return any(
        _makes_half(each) or (each.op_type not in exact and half.intersection(each.input))
        for each in model.inside(node)
    )


def node_facts(model: Model) -> dict[str, NodeFacts]:
    """The facts of each node, by name, in subgraphs too."""
    if model not in _facts:
        nodes = list(walk.nested(walk.in_order(model.proto.graph.node)))  # The runtime runs unused nodes too.
        shapes = _shape_nodes(model, nodes)
        _facts[model] = {
            node.name: NodeFacts(node.name, node.op_type, _types(model, node), node.name in shapes, source_of(node))
            for node in nodes
            if node.op_type != "Constant"
        }
    return _facts[model]


def _types(model: Model, node: onnx.NodeProto) -> tuple[str, ...]:
    specs = (model.inferred.get(name) for name in (*node.input[:1], *node.output))
    return tuple(dict.fromkeys(spec.dtype for spec in specs if spec and spec.dtype))


def _shape_nodes(model: Model, nodes: list[onnx.NodeProto]) -> set[str]:
    """The names of the nodes that count as shape arithmetic, which belongs on the CPU."""
    return _computing_from_shapes(model, nodes) | _reshaping_or_casting_indices(model, nodes)


def _computing_from_shapes(model: Model, nodes: list[onnx.NodeProto]) -> set[str]:
    """The nodes that read a shape, or compute from shapes and constants alone."""
    without_data = set(model.constants)  # The tensors that depend on no input's values.
    for node in nodes:
        without_data.update(name for name, _ in _constants_in(node))
    from_shapes: set[str] = set()
    found = set()
    for node in nodes:
        inputs = list(filter(None, node.input))
        is_source = node.op_type in _SHAPE_SOURCES
        is_step = node.op_type in _SHAPE_STEPS and without_data.issuperset(inputs) and not _makes_data(model, node)
        if is_source or (is_step and from_shapes.intersection(inputs)):
            found.add(node.name)
            from_shapes.update(node.output)
        if is_source or (is_step and node.op_type != "If"):
            without_data.update(node.output)
    return found


def _reshaping_or_casting_indices(model: Model, nodes: list[onnx.NodeProto]) -> set[str]:
    """The nodes that only reshape, or that cast an int64 input, which the GPU cannot read as it is."""
    indices = {spec.name for spec in model.inputs if spec.dtype == "int64"}
    found = set()
    for node in nodes:
        reads_indices = not indices.isdisjoint(node.input[:1])
        if node.op_type in _RESHAPES:
            found.add(node.name)
            if reads_indices:
                indices.update(node.output)
        elif node.op_type == "Cast" and reads_indices:
            found.add(node.name)
    return found


def _makes_data(model: Model, node: onnx.NodeProto) -> bool:
    """True if the node gives floats of rank 2 or more, which are data even if built from a shape."""
    spec = model.inferred.get(node.output[0])
    if spec is None or "float" not in (spec.dtype or ""):
        return False
    return len(spec.shape) > 1 if spec.shape is not None else node.op_type in ("ConstantOfShape", "Expand")
