"""Runs of operators that the runtime's optimiser turns into one kernel, or moves past each other."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from parity.graph.generate.builder import FLOATS, RULES, NodeBuilder, Value, rule
from parity.graph.generate.choices import UnfitError
from parity.graph.generate.products import quantised

# Each operator, with the choices that the optimiser insists on.
_WEIGHTS = {"constant w": True, "constant bias": True}
_CONSTANT = {"constant b": True, "joins b": False, "swapped": False}
_BIAS = {**_CONSTANT, "b shape": "last axes"}
_SCALAR = {**_CONSTANT, "b shape": "scalar"}
_STATISTICS = {f"constant {name}": True for name in ("scale", "bias", "mean", "variance")}
_ACTIVATIONS = ("Relu", "Clip", "Sigmoid", "Tanh", "LeakyRelu", "HardSigmoid", "HardSwish")
_ZERO_PADDING = {"rank": 4, "mode": None, "with value": False, "with axes": False, "crops": False, "fed pads": False}
_ZERO_PADDING |= {f"{side}.{axis}": 0 for side in ("before", "after") for axis in (0, 1)}
FUSIONS: list[dict[str, Any]] = [
    *({"Conv": _WEIGHTS, activation: {}} for activation in _ACTIVATIONS),
    {"Conv": _WEIGHTS, "BatchNormalization": _STATISTICS, "Relu": {}},
    {"Conv": _WEIGHTS, "Mul": _SCALAR, "Add": {"b shape": "same"}, "Relu": {}},
    {"ConvTranspose": _WEIGHTS, "Relu": {}},
    *({"Pad": _ZERO_PADDING, window: {"auto_pad": None}} for window in ("Conv", "MaxPool", "AveragePool")),
    {"MatMul": {"batched": False}, "Add": _BIAS, "Relu": {}},
    {"Transpose": {}, "MatMul": {}, "Mul": _SCALAR},
    {"Transpose": {"rank": 2}, "Gemm": {}},
    {"Transpose": {"rank": 4}, "Conv": {}, "Resize": {}, "MaxPool": {}},
    {"Add": {"rank": 3, "b shape": "same"}, "LayerNormalization": {"inner axes": False, "broadcast scale": False}},
    {"Add": _BIAS, "Gelu": {}},
    {"Relu": {}, "Clip": {}},
    {"Not": {}, "Where": {}},
    *({name: {}} for name in ("erf-gelu", "swish", "quantised-weights", "own-shape")),
]
# Rules that make several nodes, and the operators of those nodes.
_COMPOSITES = {
    "erf-gelu": {"Div", "Erf", "Add", "Mul"},
    "swish": {"Mul", "Sigmoid"},
    "quantised-weights": {"DequantizeLinear", "MatMul"},
    "own-shape": {"Shape", "Relu", "Reshape"},
}


def operators_of(name: str) -> set[str]:
    return _COMPOSITES.get(name, {name})


def operators() -> list[str]:
    return sorted(RULES.keys() - _COMPOSITES.keys())


def _constant(b: NodeBuilder, name: str, value: float) -> Value:
    return b.add_input(name, np.asarray(value, b.dtype))


@rule("erf-gelu")
def erf_gelu(b: NodeBuilder) -> None:
    x = b.operand(types=FLOATS)
    scaled = b.add(x, _constant(b, "root", math.sqrt(2)), op="Div")
    curve = b.add(scaled, op="Erf")
    gate = b.add(curve, _constant(b, "one", 1), op="Add")
    gated = b.add(x, gate, op="Mul")
    b.add(gated, _constant(b, "half", 0.5), op="Mul")


@rule("swish")
def swish(b: NodeBuilder) -> None:
    x = b.operand(types=FLOATS)
    scaled = b.add(x, _constant(b, "alpha", 1.702), op="Mul") if b.chance("scaled") else x
    b.add(x, b.add(scaled, op="Sigmoid"), op="Mul")


@rule("quantised-weights")
def quantised_weights(b: NodeBuilder) -> None:
    if b.opset < 21:
        raise UnfitError
    block = b.pick("block", 16, 32)
    blocks = b.integer("blocks", 1, 3)
    columns = b.size("columns", 33)
    b.dtype = b.pick("type", *FLOATS)
    kind = b.pick("weight type", "int4", "uint4", "int8", "uint8")
    # The fused kernel may round each block of activations to 8 bits, which leaves these as they are.
    steps = np.maximum(b.array("x", [b.size("rows", 33), block * blocks], "int8", "every"), -127)
    steps[:, ::16] = 127
    x = b.add_input("x", (steps / 128).astype(b.dtype), fed=True)
    scales = b.add_input("scales", b.array("scales", (blocks, columns), x.dtype, "positive") / 16)
    zero = quantised(b, "zero", (blocks, columns), kind) if b.chance("with zero") else None
    weight = quantised(b, "w", (block * blocks, columns), kind)
    b.add(x, b.add(weight, scales, zero, op="DequantizeLinear", axis=0, block_size=block), op="MatMul")


@rule("own-shape")
def own_shape(b: NodeBuilder) -> None:
    """Shape arithmetic, which stays on the CPU where the sizes are free."""
    x = b.operand(types=FLOATS, empty=False)
    b.add(b.add(x, op="Relu"), b.add(x, op="Shape"), op="Reshape", shapes=[x.shape])
