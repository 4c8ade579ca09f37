"""What replay must know about kinds of operators. None of it is a tolerance fitted to one operator."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np
import onnx

from parity.model.model import Model, attributes
from parity.records.jobs import Array, Tensors

Unspecified = Callable[[Model, onnx.NodeProto, Tensors], dict[str, Array]]

EXACT = {"Floor", "Ceil", "Round", "Sign"}
# A small change of the input can make the output jump.
STEPS = EXACT | {
    *"ArgMax ArgMin Cast CastLike Equal Greater GreaterOrEqual Hardmax Less LessOrEqual Mod".split(),
    *"NonMaxSuppression NonZero Range Shrink ThresholdedRelu TopK Unique".split(),
}
# WGSL bounds their error absolutely, or at thousands of ulps.
TRIGONOMETRIC = {"Sin", "Cos", "Tan", "Asin", "Acos", "Atan", "DFT", "STFT"}
TRANSCENDENTAL = {
    *"Acosh Asinh Atanh BiasGelu BiasSplitGelu Celu Cosh Elu Erf Exp FastGelu GRU Gelu LSTM Log LogSoftmax".split(),
    *"Mish Pow QuickGelu RNN ReduceLogSum ReduceLogSumExp Selu Sigmoid Sinh Softplus Swish Tanh".split(),
}
# Sums of products of their inputs: run on absolute values, they give the size of what is added up.
SUMS = {
    *"AveragePool Conv ConvTranspose CumSum Einsum FusedMatMul Gemm GlobalAveragePool MatMul".split(),
    *"ReduceL1 ReduceL2 ReduceMean ReduceSum ReduceSumSquare".split(),
}
# Products of 8-bit integers, with the slots of the weights and their zero point. An x86 processor without VNNI adds
# those of uint8 and int8 in 16 bits, and saturates.
INTEGER_PRODUCTS = {
    **dict.fromkeys(("MatMulInteger", "DynamicQuantizeMatMul"), (1, 3)),
    **dict.fromkeys(("QLinearMatMul", "QLinearConv", "QGemm"), (3, 5)),
    "MatMulIntegerToFloat": (1, 5),
}
INTERPOLATIONS = {"Resize", "Upsample"}
# Wrong on SwiftShader and lavapipe, and right on a GPU.
SOFTWARE_ADAPTER_FAULTS = {"MultiHeadAttention": "from sequence length 32"}


def _padding(lengths_slot: int, extra: int) -> Unspecified:
    """The rows of attention's result and caches past each sequence's own length, which an input gives less `extra`."""

    def masks(model: Model, node: onnx.NodeProto, tensors: Tensors) -> dict[str, Array]:
        if (name := node.input[lengths_slot]) not in tensors and name not in model.constants:
            return {}
        lengths = (tensors[name] if name in tensors else model.value(name)).reshape(-1) + extra
        shapes = {each: tensors[each].shape for each in node.output[:3] if each in tensors}
        return {
            each: np.broadcast_to(np.arange(shape[-2])[:, None] >= lengths.reshape(-1, *[1] * len(shape[1:])), shape)
            for each, shape in shapes.items()
            if len(shape) > 2 and shape[0] == len(lengths)
        }

    return masks


# For each operator that leaves elements of its outputs open: which they are, given the tensors around a node.
UNSPECIFIED: dict[str, Unspecified] = {
    "GroupQueryAttention": _padding(5, 1),
    "SparseAttention": _padding(8, 0),
}


def terms_summed(node: onnx.NodeProto, inputs: Sequence[Array], output: Array) -> int:
    """About how many terms go into one element of a node in SUMS."""
    if node.op_type in ("MatMul", "FusedMatMul"):
        return int(inputs[0].shape[-1])
    if node.op_type == "Gemm":
        return int(inputs[0].shape[0 if attributes(node).get("transA") else 1])
    if node.op_type in ("Conv", "ConvTranspose"):
        return int(inputs[1].size // max(output.shape[1], 1))
    if node.op_type == "AveragePool":
        return int(math.prod(attributes(node)["kernel_shape"]))
    if node.op_type == "CumSum":
        return int(inputs[0].shape[int(inputs[1].flat[0])])
    if node.op_type == "Einsum":
        return int(max(max(array.shape, default=1) for array in inputs))
    return int(inputs[0].size // max(output.size, 1))
