"""Whether an export keeps its original's precision, as far as the two graphs tell."""

from __future__ import annotations

import math
from collections import Counter
from typing import Literal

import onnx

from parity.model import dtypes, walk
from parity.model.model import Model, attributes
from parity.model.traits import traits_of

Loss = Literal["none", "float16", "quantised"]
_FULL_TYPES = {"float32", "float64", "int32", "int64", "uint32", "uint64", "bool", "string", "complex64", "complex128"}
_PACKED_WEIGHTS = {"MatMulNBits", "MatMulBnb4", "GatherBlockQuantized", "QMoE"}
_QUANTISING = {"QuantizeLinear", "DequantizeLinear", *_PACKED_WEIGHTS}
_FOLDING = 1.1  # An optimiser folds and merges constants, which changes their count by less than this factor.


def loss_between(export: Model, original: Model | None) -> Loss:
    """Without an `original`, only its outputs are at hand, and it is taken to be float32."""
    if not export.has_graph or (original and not original.has_graph):
        return "quantised"  # Only the runtime reads an .ort file, so it may be.
    ours = _reductions(export)
    theirs = _reductions(original) if original else Counter[str]()
    changed = {kind for kind in ours | theirs if not theirs[kind] / _FOLDING <= ours[kind] <= theirs[kind] * _FOLDING}
    if not changed:
        return "none"
    return "float16" if all(kind.startswith("float16") for kind in changed) else "quantised"


def _reductions(model: Model) -> Counter[str]:
    """How much the model has of each thing that is less than full precision."""
    found = Counter[str]()
    for tensor in walk.all_tensors(model.proto):
        dtype = dtypes.name_of(tensor.data_type)
        elements = math.prod(tensor.dims)
        if dtype not in _FULL_TYPES and elements > 1:
            found[f"{dtype} weights"] += elements
    for node in (inner for top in model.nodes for inner in model.inside(top)):
        if kind := _narrowing(node):
            found[kind] = 1
    traits = traits_of(model)
    found["float16 arithmetic"] = len(traits.half_outputs)
    found["quantised arithmetic"] = len(traits.quantised_outputs)
    return found


def _narrowing(node: onnx.NodeProto) -> str | None:
    if node.op_type in _QUANTISING:
        settings = attributes(node)
        return f"{node.op_type} {settings.get('bits')} {settings.get('block_size')}"
    if node.op_type == "Cast" and "to" in (settings := attributes(node)):
        dtype = dtypes.name_of(settings["to"]) or ""
        if "float" in dtype and dtype not in _FULL_TYPES:
            return f"{dtype} cast"
    return None
