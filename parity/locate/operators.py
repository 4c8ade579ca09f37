"""What replay must know about kinds of operators. None of it is a tolerance fitted to one operator."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import onnx

from parity.model import walk
from parity.model.model import attributes
from parity.records.jobs import Array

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
# Sums whose terms change sign with the elements of a factor.
LINEAR = SUMS - {"ReduceL1", "ReduceL2", "ReduceSumSquare"} | {"MatMulNBits"}
# They put tensors into a sequence or an optional, or take them out. Replay cannot read those, and no GPU kernel runs.
CONTAINER_MOVES = {
    *"ConcatFromSequence Optional OptionalGetElement OptionalHasElement SequenceAt SequenceConstruct".split(),
    *"SequenceEmpty SequenceErase SequenceInsert SequenceLength SplitToSequence".split(),
}
INTERPOLATIONS = {"Resize", "Upsample"}


def is_step(node: onnx.NodeProto, holds_floats: Callable[[str], bool]) -> bool:
    """Whether a small change of a float can make the node's result jump."""
    if node.op_type not in STEPS or (node.op_type.startswith("Cast") and holds_floats(node.output[0])):
        return False
    return any(map(holds_floats, walk.reads(node)))


def factor_with_the_terms(node: onnx.NodeProto) -> str:
    """For a node in LINEAR, the input along whose axes the terms of each sum lie."""
    return node.input[1 if node.op_type in ("Conv", "ConvTranspose") else 0]


def axes_summed(node: onnx.NodeProto, rank: int) -> list[int]:
    """Those axes of that input. For a reduction, a pool or an Einsum, all that may be."""
    if node.op_type == "Gemm":
        return [0 if attributes(node).get("transA") else 1]
    if node.op_type in ("MatMul", "MatMulNBits"):
        return [rank - 1]
    output_channels = {"Conv": 0, "ConvTranspose": 1}.get(node.op_type)
    return [axis for axis in reversed(range(rank)) if axis != output_channels]


def terms_summed(node: onnx.NodeProto, inputs: Sequence[Array], output: Array) -> int:
    """About how many terms go into one element of a node in SUMS or LINEAR."""
    if node.op_type in ("MatMul", "FusedMatMul", "MatMulNBits"):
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
