"""What ONNX leaves undefined, by operator. There the CPU's kernel shows one choice of several, or none at all.

Everything else is held to the CPU's result, so an operator that is missing here is refused, and never passed.
"""

from __future__ import annotations

import ml_dtypes
import numpy as np
import onnx

from parity.graph import derive
from parity.locate import operators
from parity.model.model import Model
from parity.records.jobs import Array, Tensors

_CONVOLUTIONS = {"Conv", "ConvTranspose", "FusedConv"}
_WINDOWS = {*_CONVOLUTIONS, "AveragePool", "MaxPool"}
_WITH_PARAMETERS = {*_CONVOLUTIONS, "BatchNormalization", "InstanceNormalization"}
_SAMPLING = {*operators.INTERPOLATIONS, "GridSample"}
_RECURRENT = {"GRU", "LSTM"}
_BIAS_OF_SCORES = {"Attention": 5, "MultiHeadAttention": 5, "GroupQueryAttention": 10}

# Where a NaN goes depends on the order in which a kernel compares or converts.
FOR_NAN = {"ArgMax", "ArgMin", "GlobalMaxPool", "Hardmax", "MaxPool", "QuantizeLinear", "ReduceMax", "ReduceMin"}
# Their integers overflow: at any size, or at the extremes.
FOR_LARGE_INTEGERS = {"Pow"}
FOR_EXTREME_INTEGERS = {*operators.SUMS, "Gemm", "ReduceProd"}
# Their kernels trust that the inputs' sizes and lengths agree, so they get only sizes that the model gave them.
FOR_OTHER_SIZES = {"GatherND", "GroupQueryAttention", "SkipLayerNormalization", "SkipSimplifiedLayerNormalization"}


def at_full_accuracy(model: Model) -> Model:
    """MatMulNBits' `accuracy_level` lets a kernel round the activations to 8 bits, and does not ask it to."""
    proto = derive.expose(model, ()).proto
    for node in proto.graph.node:
        for attribute in node.attribute:
            if (node.op_type, attribute.name) == ("MatMulNBits", "accuracy_level"):
                attribute.i = 1
    return Model(proto, model.weight_files)


def for_empty_inputs(node: onnx.NodeProto) -> bool:
    """These crash or hang the CPU provider."""
    return bool(node.domain) or node.op_type in {*_WINDOWS, *_WITH_PARAMETERS, *_SAMPLING, *_RECURRENT, "Einsum"}


def parameters(node: onnx.NodeProto) -> set[str]:
    """Learned inputs, which keep their sizes."""
    return set(node.input[1:]) if node.op_type in _WITH_PARAMETERS else set()


def is_bias_of_scores(node: onnx.NodeProto, name: str) -> bool:
    slot = _BIAS_OF_SCORES.get(node.op_type)
    return slot is not None and name in node.input[slot : slot + 1]


def for_infinities(node: onnx.NodeProto, name: str) -> bool:
    """Whether an infinity in this input reaches other results depends on whether a kernel multiplies it by zero."""
    if node.op_type in _RECURRENT:  # Their gates clamp a NaN away, or do not, as a kernel is written.
        return True
    if node.op_type in _BIAS_OF_SCORES:
        return not is_bias_of_scores(node, name)
    return name in parameters(node)


def for_this_window(op: str, feeds: Tensors, outputs: Tensors) -> bool:
    """Whether a window is larger than its input. The CPU then gives an empty result, or one element, by its path."""
    emptied = all(array.size for array in feeds.values()) and not any(array.size for array in outputs.values())
    return op in _WINDOWS and emptied


def for_huge_values(node: onnx.NodeProto, name: str) -> bool:
    """In two inputs they overflow a product. Some kernels of a normalisation square them in float32, and some wider."""
    return name != node.input[0] or node.op_type.endswith("LayerNormalization")


def for_these_shapes(model: Model, feeds: Tensors) -> bool:
    """The CPU takes some shapes that ONNX does not, and then returns uninitialised memory or hangs."""
    if any(node.domain for node in model.nodes):
        return False
    alone = derive.cut_out(model, model.nodes, feeds, embed=False).model
    try:
        onnx.shape_inference.infer_shapes(alone.proto, strict_mode=True)
    except onnx.shape_inference.InferenceError:
        return True
    return False


def elements(op: str, new: Array, old: Array) -> Array | bool:
    """Of a float result: those in which the two differ only by a kernel's choice."""
    if op in _SAMPLING:  # They multiply some neighbours by a weight of zero.
        return np.asarray(np.isnan(old))
    if op == "GroupQueryAttention":  # A query that sees no key gets NaN from one kernel, and zeros from another.
        return np.asarray(np.isnan(old) & (new == 0))
    if op == "Einsum" or op.endswith("LayerNormalization"):  # The order of the sums decides between infinity and NaN.
        return np.asarray(~np.isfinite(old) & ~np.isfinite(new))
    if op in ("GlobalMaxPool", "MaxPool"):  # Some kernels start from the lowest finite value.
        lowest = ml_dtypes.finfo(old.dtype).min
        return np.asarray((old <= lowest) & (new <= lowest))
    return False
