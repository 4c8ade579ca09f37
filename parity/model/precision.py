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
    """How much precision the export gives up. An `original` of None is taken to be float32."""
    if not export.has_graph or (original and not original.has_graph):
        return "quantised"  # Only the runtime can read an .ort file, so the worst is assumed.
    in_export = _reduced_precision_counts(export)
    in_original = _reduced_precision_counts(original) if original else Counter[str]()
    changed = set()
    for kind in in_export | in_original:
        if not in_original[kind] / _FOLDING <= in_export[kind] <= in_original[kind] * _FOLDING:
            changed.add(kind)
    if not changed:
        return "none"
    return "float16" if all(kind.startswith("float16") for kind in changed) else "quantised"


def _reduced_precision_counts(model: Model) -> Counter[str]:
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
    """A label for the way in which the node reduces precision, or None if it does not."""
    if node.op_type in _QUANTISING:
        settings = attributes(node)
        return f"{node.op_type} {settings.get('bits')} {settings.get('block_size')}"
    to = attributes(node).get("to") if node.op_type == "Cast" else None
    if to is None:
        return None
    dtype = dtypes.name_of(to) or ""
    return f"{dtype} cast" if "float" in dtype and dtype not in _FULL_TYPES else None
