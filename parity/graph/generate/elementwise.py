"""Rules for operators that work element by element, and for those that reduce or normalise along axes."""

from __future__ import annotations

from collections.abc import Sequence

from onnx import helper

from parity.graph.generate.builder import FLOATS, SOME_AXES, TYPES, Named, NodeBuilder, Value, Values, rule
from parity.graph.generate.choices import UnfitError
from parity.model import dtypes

_INPUT_RANGES: dict[str, Values] = {
    **dict.fromkeys(("Log", "Sqrt", "ReduceLogSum"), "positive"),
    **dict.fromkeys(("Acos", "Asin", "Atanh", "Tan", "ReduceProd"), "unit"),
    **dict.fromkeys(("Sin", "Cos", "Exp", "Sinh", "Cosh"), "small"),
    "Acosh": "above one",
    "Reciprocal": "not zero",
}
# ONNX does not say how these round an integer, nor what they give for no elements.
_FRACTIONAL = {"ReduceMean", "ReduceL2", "ReduceLogSum", "ReduceLogSumExp"}


def broadcastable(b: NodeBuilder, name: str, shape: Sequence[int], *, widening: bool = False) -> list[int]:
    """A shape that broadcasts to this one. With `widening`, the result of broadcasting may be larger than either."""
    form = b.pick(f"{name} shape", "same", "same", "scalar", "one", "last axes", "some axes", "some axes")
    if form == "scalar":
        return []
    if form == "one":
        return [1] if widening or shape else []
    skipped = 0 if form == "same" else b.integer(f"{name} skips", 0, max(len(shape) - 1, 0))
    result = list(shape[skipped:])
    if form != "some axes":
        return result
    result = _with_some_axes_broadcast(b, name, result, widening)
    if widening and b.chance(f"{name} outranks", 0.2):
        return [2, *[1] * (len(shape) - len(result)), *result]
    return result


def _with_some_axes_broadcast(b: NodeBuilder, name: str, shape: Sequence[int], widening: bool) -> list[int]:
    other = [b.size(f"{name} size.{axis}", 5) if widening and size == 1 else 1 for axis, size in enumerate(shape)]
    return [other[axis] if b.chance(f"{name} differs.{axis}") else size for axis, size in enumerate(shape)]


def _second_operand(b: NodeBuilder, name: str, x: Value, values: Values = "small") -> Value:
    """A second operand. One that an earlier node computed makes the graph branch and join."""
    if values == "small" and b.graph.nodes and b.chance(f"joins {name}", 0.3):
        return b.earlier(lambda other: (other.dtype, other.shape) == (x.dtype, x.shape), f"source of {name}") or x
    return b.tensor(name, broadcastable(b, name, x.shape, widening=True), values)


@rule("Abs Acos Acosh Asin Asinh Atan Atanh Ceil Cos Cosh Exp Floor HardSwish Identity Log Neg Not Reciprocal")
@rule("Relu Sin Sinh Sqrt Tan")
def unary(b: NodeBuilder) -> None:
    b.add(b.operand(values=_INPUT_RANGES.get(b.op, "any")))


@rule("Elu Erf Gelu HardSigmoid LeakyRelu Sigmoid Softplus Tanh ThresholdedRelu", contrib="Gelu QuickGelu")
def activation(b: NodeBuilder) -> None:
    x = b.operand(types=FLOATS)
    if b.op in ("Elu", "HardSigmoid", "LeakyRelu", "QuickGelu", "ThresholdedRelu"):
        beta = b.pick("beta", None, 0.0, 0.6) if b.op == "HardSigmoid" else None
        b.add(x, alpha=b.pick("alpha", None, 0.0, 0.3, 2.0, -0.5), beta=beta)
    else:
        b.add(x, approximate=b.pick("approximate", None, "tanh") if (b.domain, b.op) == ("", "Gelu") else None)


@rule(contrib="BiasGelu FastGelu")
def biased_gelu(b: NodeBuilder) -> None:
    x = b.operand(SOME_AXES, FLOATS)
    b.add(x, b.optional("bias", x.shape[-1:], share=0.7) if b.op == "FastGelu" else b.tensor("bias", x.shape[-1:]))


@rule("Add And Div Equal Greater GreaterOrEqual Less LessOrEqual Mul Sub")
def binary(b: NodeBuilder) -> None:
    x = b.operand()
    other = _second_operand(b, "b", x, "not zero" if b.op == "Div" else "small")
    if b.op != "Div" and b.chance("swapped", 0.3):
        b.add(other, x)
    else:
        b.add(x, other)


@rule("Max Min")
def variadic(b: NodeBuilder) -> None:
    x = b.operand()
    b.add(x, *(_second_operand(b, name, x) for name in "bc"[: b.pick("others", 1, 1, 0, 2)]))


@rule("Pow")
def power(b: NodeBuilder) -> None:
    exponent = b.pick("exponent", 2, 3, 1, 0, 0.5, -1, "many")
    x = b.operand(values="any" if exponent in (0, 1, 2, 3) and b.graph.nodes else _base_for(exponent))
    dtype = b.pick("exponent type", x.dtype, x.dtype, "float32", "int32", "int64")
    if exponent == "many":
        shape = broadcastable(b, "b", x.shape, widening=True)
        b.add(x, b.tensor("b", shape, "positive", dtype if x.is_float else None))
    elif exponent in (1, 2, 3) or (x.is_float and (exponent or not b.graph.nodes)):
        b.add(x, b.setting("b", exponent, x.dtype if exponent == 0.5 else dtype))
    else:
        raise UnfitError


def _base_for(exponent: object) -> Values:
    return "positive" if exponent in (0.5, "many") else "not zero"


@rule("PRelu")
def parametric_relu(b: NodeBuilder) -> None:
    x = b.operand(types=FLOATS)
    b.add(x, b.tensor("slope", broadcastable(b, "slope", x.shape)))


@rule("Where")
def where(b: NodeBuilder) -> None:
    x = b.operand()
    condition = b.earlier(lambda other: (other.dtype, other.shape) == ("bool", x.shape), "source of condition")
    condition = condition or b.tensor("condition", broadcastable(b, "condition", x.shape, widening=True), dtype="bool")
    other = _second_operand(b, "b", x)
    b.add(condition, *((other, x) if b.chance("swapped") else (x, other)))


@rule("Clip")
def clip(b: NodeBuilder) -> None:
    x = b.operand()
    limits = {"min": b.pick("min", None, 0.0, -1.0, 1.0), "max": b.pick("max", None, 6.0, 1.0)}
    if "uint" in x.dtype and limits["min"] == -1:
        raise UnfitError
    given: Named = {name: value for name, value in limits.items() if value is not None}
    if b.opset < 11:
        b.add(x, **given)
    else:
        inputs: Named = {name: b.setting(name, value, x.dtype) for name, value in given.items()}
        b.add(x, **inputs)


@rule("Cast")
def cast(b: NodeBuilder) -> None:
    to = dtypes.name_of(b.template.attributes["to"]) if b.template else b.pick("to type", *dict.fromkeys(TYPES))
    values: Values = "any"
    if "uint" in str(to):
        values = "positive"
    elif to == "int8":
        values = "small"
    x = b.operand(values=values)
    b.add(x, to=dtypes.onnx_type_of(str(to)))


@rule("ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum")
@rule("ReduceSumSquare")
def reduction(b: NodeBuilder) -> None:
    x = b.operand(types=FLOATS if b.op in _FRACTIONAL else TYPES, values=_INPUT_RANGES.get(b.op, "any"))
    form = b.pick("axes given", "none", *["some"] * 4, "empty") if x.rank else "none"
    axes = None
    if form == "some":
        axes = b.axes(x.rank)
    elif form == "empty" and b.opset >= 18:
        axes = []
    reduces_nothing = any(x.shape[axis] == 0 for axis in axes or range(x.rank))
    if reduces_nothing and b.op in {*_FRACTIONAL, "ReduceMax", "ReduceMin"}:
        raise UnfitError
    noop = None if axes else b.pick("noop_with_empty_axes", None, 1)
    b.add(x, axes=axes, keepdims=b.pick("keepdims", None, 0), noop_with_empty_axes=noop)


@rule("ArgMax ArgMin")
def index_of_extreme(b: NodeBuilder) -> None:
    x = b.operand(SOME_AXES)
    last = b.pick("select_last_index", None, 1)
    b.add(x, axis=b.axis(x.rank), keepdims=b.pick("keepdims", None, 0), select_last_index=last)


@rule("TopK")
def top_k(b: NodeBuilder) -> None:
    x = b.operand(SOME_AXES, empty=False)
    axis = b.axis(x.rank)
    count = b.integer("count", 1, x.shape[axis])
    b.add(x, outputs=2, K=[count], k=count, axis=axis, largest=b.pick("largest", None, 0))


@rule("CumSum")
def cumulative_sum(b: NodeBuilder) -> None:
    x = b.operand(SOME_AXES)
    if max(x.shape) > 4096:  # The kernels take quadratic time.
        raise UnfitError
    axis = b.setting("axis", b.axis(x.rank), b.pick("axis type", "int64", "int32"))
    b.add(x, axis, exclusive=b.pick("exclusive", None, 1), reverse=b.pick("reverse", None, 1))


@rule("Softmax LpNormalization Hardmax LogSoftmax")
def along_one_axis(b: NodeBuilder) -> None:
    norm = b.op == "LpNormalization"
    x = b.operand(SOME_AXES, FLOATS, "not zero" if norm else "any")
    b.add(x, axis=b.axis(x.rank), p=b.pick("p", None, 1) if norm else None)


@rule("LayerNormalization RMSNormalization")
def layer_norm(b: NodeBuilder) -> None:
    x = b.operand(SOME_AXES, FLOATS)
    axis = b.axis(x.rank) if b.template or b.chance("inner axes", 0.4) else -1
    shape = broadcastable(b, "scale", x.shape[axis:]) if b.chance("broadcast scale", 0.15) else x.shape[axis:]
    bias = None
    outputs = 1
    if b.op == "LayerNormalization":
        bias = b.optional("bias", shape)
        outputs = b.pick("outputs", 1, 1, 1, 2, 3)
    b.add(x, b.tensor("scale", shape), bias, outputs=outputs, axis=axis, epsilon=b.pick("epsilon", None, 0.1))


@rule(contrib="SkipLayerNormalization SkipSimplifiedLayerNormalization")
def skip_layer_norm(b: NodeBuilder) -> None:
    x = b.operand((3, 3, 2), FLOATS, empty=False)
    width = x.shape[-1:]
    shared = b.pick("skip", "own", "own", "one batch", "no batch") if x.rank == 3 else "own"
    skip = b.tensor("skip", {"own": x.shape, "one batch": (1, *x.shape[1:]), "no batch": x.shape[1:]}[shared])
    beta = [] if "Simplified" in b.op else [b.optional("beta", width)]
    shapes = [x.shape, None, None, x.shape] if b.chance("gives the sum") else None
    b.add(x, skip, b.tensor("gamma", width), *beta, b.optional("bias", width), shapes=shapes, epsilon=1e-5)


@rule("BatchNormalization InstanceNormalization")
def channel_norm(b: NodeBuilder) -> None:
    is_batch_norm = b.op == "BatchNormalization"
    x = b.operand((3, 4, 4, 5, 2) if is_batch_norm else (3, 4, 4, 5), FLOATS)
    inputs = [b.tensor("scale", x.shape[1:2]), b.tensor("bias", x.shape[1:2])]
    if is_batch_norm:
        inputs += [b.tensor("mean", x.shape[1:2]), b.tensor("variance", x.shape[1:2], "positive")]
    b.add(x, *inputs, epsilon=b.pick("epsilon", None, 0.1))


@rule("If")
def branch(b: NodeBuilder) -> None:
    x = b.operand(types=FLOATS)
    branches: Named = {}
    for side, op in (("then", "Neg"), ("else", b.pick("else", "Relu", "Identity"))):
        name = f"{side}_{len(b.graph.nodes)}"
        output = helper.make_tensor_value_info(name, dtypes.onnx_type_of(x.dtype), [None] * x.rank)
        node = helper.make_node(op, [x.name], [name], name)
        branches[f"{side}_branch"] = helper.make_graph([node], side, [], [output])
    b.add(b.tensor("condition", (), dtype="bool"), shapes=[x.shape], **branches)


# No WebGPU provider has these, so they put the CPU between two nodes on the GPU.
@rule("Selu Softsign Sign")
def on_the_cpu(b: NodeBuilder) -> None:
    b.add(b.operand(types=FLOATS))
