"""What a graph shows, before it runs, of trouble on WebGPU."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Mapping

import onnx

from parity.model import dtypes, walk
from parity.model.model import Model, inferred_in
from parity.records.jobs import TensorSpec

_INTEGER_OPS = {"MatMulInteger", "ConvInteger", "MatMulIntegerToFloat", "QAttention", "QGemm"}
_DECODER_OPS = {"GroupQueryAttention", "PagedAttention"}
_SMALLEST_VOCABULARY = 8000


def int8_operators(model: Model) -> Counter[str]:
    def is_int8(node: onnx.NodeProto) -> bool:
        if node.op_type not in ("QuantizeLinear", "DequantizeLinear"):
            return node.op_type in _INTEGER_OPS or node.op_type.startswith(("QLinear", "DynamicQuantize"))
        spec = model.inferred.get(node.input[0] if node.op_type == "DequantizeLinear" else node.output[0])
        return spec is not None and spec.dtype in ("int8", "uint8")

    return Counter(node.op_type for node in walk.nested(model.nodes) if is_int8(node))


def is_language_model(model: Model) -> bool:
    """True for a decoder: it has a key-value cache, or turns tokens into scores over a vocabulary."""
    if any("past" in spec.name.lower() for spec in model.inputs):
        return True
    if any(node.op_type in _DECODER_OPS for node in walk.nested(model.nodes)):
        return True
    widths = [spec.shape[-1] for spec in model.outputs if spec.shape and len(spec.shape) == 3]
    tokens = any(spec.dtype in ("int32", "int64") for spec in model.inputs)
    return tokens and any(isinstance(width, int) and width >= _SMALLEST_VOCABULARY for width in widths)


def tensor_sizes(model: Model, shapes: Mapping[str, tuple[int, ...]], dims: Mapping[str, int]) -> dict[str, int]:
    """The least bytes of each tensor: a size that stays free counts as 1."""
    if shapes or dims:
        proto = onnx.ModelProto()
        proto.CopyFrom(model.proto)
        for item in proto.graph.input:
            given = shapes.get(item.name, ())
            for axis, dim in enumerate(item.type.tensor_type.shape.dim):
                if axis < len(given):
                    dim.dim_value = given[axis]
                elif dim.dim_param in dims:
                    dim.dim_value = dims[dim.dim_param]
        model = Model(proto, model.weight_files)
    specs = inferred_in(model.proto, follow_shapes=True)
    return {name: _bytes(spec) for name, spec in specs.items() if spec.dtype and spec.shape is not None}


def _bytes(spec: TensorSpec) -> int:
    count = math.prod(size for size in spec.shape or () if isinstance(size, int))
    dtype = spec.dtype or ""
    return (count + 1) // 2 if dtype.endswith("int4") else count * dtypes.dtype_of(dtype).itemsize
