"""The types, ranks and sizes that a model's tensors have for every input.

ONNX's inference stops at the runtime's own operators, and a run shows only one input. So what a run showed is taken
only as far as the graph shows that no other input can change it.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from enum import IntEnum, auto

import onnx

from parity.graph import derive
from parity.graph.rewrites.scopes import with_scoped_names
from parity.model import walk
from parity.model.model import Model, inferred_in
from parity.model.traits import RANDOM_OPS
from parity.records.jobs import TensorSpec


class Fixed(IntEnum):
    """How much of a tensor is the same for every input."""

    NOTHING = auto()
    RANK = auto()
    SHAPE = auto()
    VALUES = auto()


# Operators that run at only one rank, given their attributes and weights.
ONE_RANK = frozenset(
    """AveragePool Conv ConvInteger ConvTranspose DepthToSpace FusedConv Gemm GroupQueryAttention LpPool MaxPool
    SpaceToDepth""".split()
)
# By operator: the input whose length decides the result's rank.
_RANK_INPUT = {"ConstantOfShape": 0, **dict.fromkeys(("Col2Im", "Expand", "Reshape", "Squeeze", "Unsqueeze"), 1)}
# By operator: the position from which its inputs' values decide the result's shape.
_FIRST_SIZE_INPUT = {
    **dict.fromkeys("BlackmanWindow ConstantOfShape HammingWindow HannWindow MelWeightMatrix".split(), 0),
    **dict.fromkeys("ImageDecoder NonMaxSuppression NonZero Range StringNormalizer StringSplit Unique".split(), 0),
    **dict.fromkeys("AffineGrid CenterCropPad Col2Im Compress DFT Expand OneHot Pad Reshape Resize STFT".split(), 1),
    **dict.fromkeys("Slice Split Squeeze Tile TopK Unsqueeze Upsample".split(), 1),
    "MaxUnpool": 2,
}


def size_inputs(node: onnx.NodeProto, specs: Mapping[str, TensorSpec]) -> list[str]:
    """The inputs whose values may decide a result's shape. Any integer of an operator that ONNX lacks may."""
    if node.domain not in ("", "ai.onnx"):
        return [name for name in node.input if name and "float" not in str(name in specs and specs[name].dtype)]
    first = 1 if node.op_type.startswith("Reduce") else _FIRST_SIZE_INPUT.get(node.op_type, len(node.input))
    return [name for name in node.input[first:] if name]


def invariant_specs(model: Model, seen: Mapping[str, TensorSpec]) -> dict[str, TensorSpec]:
    """By scoped name. `seen` has the tensors of a run. A size that may change is "", and such a rank is None."""
    bare = _without_claims(with_scoped_names(model))
    specs = inferred_in(bare, follow_shapes=True)
    for name, ran in seen.items():
        specs[name] = _confirmed(specs.get(name), ran)
    for name, fixed in _Levels(model, specs).of(bare.graph).items():
        if name not in seen or (shape := seen[name].shape) is None:
            continue
        if fixed >= Fixed.SHAPE:
            specs[name] = seen[name]
        elif fixed is Fixed.RANK and specs[name].shape is None:
            specs[name] = TensorSpec(name, seen[name].dtype, ("",) * len(shape))
    return specs


def _confirmed(inferred: TensorSpec | None, ran: TensorSpec) -> TensorSpec:
    """What was inferred, less what the run contradicts. ONNX and the runtime differ on some sizes."""
    if inferred is None or inferred.shape is None or ran.shape is None:
        return TensorSpec(ran.name, ran.dtype, inferred.shape if inferred else None)
    if len(inferred.shape) != len(ran.shape):
        return TensorSpec(ran.name, ran.dtype, None)
    sizes = zip(inferred.shape, ran.shape, strict=True)
    return TensorSpec(ran.name, ran.dtype, tuple(size if size == actual else "" for size, actual in sizes))


def _without_claims(model: Model) -> onnx.ModelProto:
    """Without the shapes that nothing enforces. An exporter declares those of the one run that it traced."""
    proto = derive.expose(model, ()).proto
    defaults = {spec.name for spec in model.overridable}
    for position in reversed(range(len(proto.graph.initializer))):
        if proto.graph.initializer[position].name in defaults:
            del proto.graph.initializer[position]
    for graph in walk.graphs(proto.graph):
        walk.sort_nodes(graph)
        _clear_inferable_shapes(graph, model)
        if graph is not proto.graph:  # What a loop carries may grow.
            for dim in (dim for item in graph.input for dim in item.type.tensor_type.shape.dim):
                dim.Clear()
    return proto


def _clear_inferable_shapes(graph: onnx.GraphProto, model: Model) -> None:
    """After an operator that ONNX lacks, the declared shape is all there is. The proof holds it against runs."""
    inferable = (node for node in graph.node if model.function_of(node) or onnx.defs.has(node.op_type, node.domain))
    computed = {name for node in inferable for name in node.output}
    for item in (*graph.value_info, *graph.output):
        if item.name in computed and item.type.HasField("tensor_type"):
            item.type.tensor_type.ClearField("shape")


class _Levels:
    """Follows what is fixed through the graph, from its inputs and constants."""

    def __init__(self, model: Model, specs: Mapping[str, TensorSpec]) -> None:
        self._model = model
        self._specs = specs
        self._levels: dict[str, Fixed] = {}

    def of(self, graph: onnx.GraphProto) -> dict[str, Fixed]:
        self._levels |= {item.name: self._inferred(item.name) for item in graph.input}
        self._levels |= {tensor.name: Fixed.VALUES for tensor in graph.initializer}
        for node in graph.node:
            for inner in walk.subgraphs(node):
                self.of(inner)
            computed = self._computed(node)
            self._levels |= {name: max(computed, self._inferred(name)) for name in walk.writes(node)}
        return self._levels

    def _inferred(self, name: str) -> Fixed:
        shape = self._specs[name].shape if name in self._specs else None
        if shape is None:
            return Fixed.NOTHING
        return Fixed.SHAPE if all(isinstance(size, int) for size in shape) else Fixed.RANK

    def _least(self, names: Iterable[str]) -> Fixed:
        return min((self._levels.get(name, Fixed.NOTHING) for name in names if name), default=Fixed.VALUES)

    def _computed(self, node: onnx.NodeProto) -> Fixed:
        inputs = self._least(walk.reads(node))
        if node.op_type in ("Shape", "Size"):
            return Fixed(min(inputs + 1, Fixed.VALUES))
        if any(walk.subgraphs(node)) or self._model.function_of(node) or "Sequence" in node.op_type:
            return Fixed.NOTHING
        if inputs is Fixed.VALUES and node.op_type not in (*RANDOM_OPS, "Dropout"):
            return Fixed.VALUES
        if inputs >= Fixed.SHAPE and self._least(size_inputs(node, self._specs)) is Fixed.VALUES:
            return Fixed.SHAPE
        return Fixed.RANK if self._keeps_its_rank(node) else Fixed.NOTHING

    def _keeps_its_rank(self, node: onnx.NodeProto) -> bool:
        if node.op_type in ONE_RANK:
            return True
        slot = 1 if node.op_type.startswith("Reduce") else _RANK_INPUT.get(node.op_type, len(node.input))
        vector = [name for name in node.input[slot : slot + 1] if name]
        if self._least(vector) < Fixed.SHAPE:
            return False
        if node.op_type == "Squeeze" and not vector and not node.attribute:  # It drops whichever sizes are 1.
            return False
        return node.op_type == "Reshape" or self._least(node.input) >= Fixed.RANK
