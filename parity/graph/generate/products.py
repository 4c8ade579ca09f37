"""Rules for matrix products, recurrent layers and quantised weights."""

from __future__ import annotations

import math
from collections.abc import Sequence

from parity.graph.generate.builder import FLOATS, SOME_AXES, Named, NodeBuilder, Value, rule
from parity.graph.generate.elementwise import broadcastable
from parity.graph.generate.movement import indices_of

_EQUATIONS = (
    *"ij,jk->ik ij->ji ij->i ij-> ii->i ii-> i,i-> i,j->ij ij,j->i ij,ij->ij ij,jk ji bij,bjk->bik".split(),
    *"bhid,bhjd->bhij ijk->kj ij,jk,kl->il ...ij,...jk->...ik ...i->... i...->... ...ii->...i ij,kj->ikj".split(),
)


@rule("MatMul")
def matmul(b: NodeBuilder) -> None:
    x = b.operand(SOME_AXES, (*FLOATS, *FLOATS, "int32"))
    shape = [x.shape[-1]]
    if not b.chance("by a vector", 0.15):
        batch = broadcastable(b, "batch", x.shape[:-2], widening=True) if b.chance("batched") else []
        shape = [*batch, x.shape[-1], b.size("columns", 129)]
    b.add(x, b.tensor("w", shape))


@rule("Gemm")
def gemm(b: NodeBuilder) -> None:
    x = b.operand((2,), FLOATS)
    trans_a = b.pick("transA", None, 1)
    trans_b = b.pick("transB", None, 1)
    rows, inner = reversed(x.shape) if trans_a else x.shape
    columns = b.size("columns", 129)
    weight = b.tensor("w", (columns, inner) if trans_b else (inner, columns))
    bias = b.tensor("c", broadcastable(b, "c", (rows, columns))) if b.opset < 11 or b.chance("with c", 0.7) else None
    factors: Named = {"alpha": b.pick("alpha", None, None, 0.5, 0.0), "beta": b.pick("beta", None, None, 2.0, 0.0)}
    b.add(x, weight, bias, transA=trans_a, transB=trans_b, **factors)


@rule("Einsum")
def einsum(b: NodeBuilder) -> None:
    equation = b.pick("equation", *_EQUATIONS)
    ellipsis_letters = "YZ"[: b.integer("ellipsis", 1, 2)]
    left, arrow, right = equation.replace(" ", "").replace("...", ellipsis_letters).partition("->")
    sizes = {letter: b.size(f"size.{letter}", 17) for letter in sorted(set(left) - {","})}
    first, *others = ([sizes[letter] for letter in term] for term in left.split(","))
    inputs = [b.shaped(first), *(b.tensor(f"b{number}", shape) for number, shape in enumerate(others))]
    kept = right if arrow else [letter for letter in sizes if left.count(letter) == 1]
    b.add(*inputs, shapes=[[sizes[letter] for letter in kept]], equation=equation)


@rule("GRU LSTM")
def recurrent(b: NodeBuilder) -> None:
    x = b.shaped([b.size("steps", 9), b.size("batch", 5), b.size("width", 17)])
    lstm = b.op == "LSTM"
    hidden = b.size("hidden_size", 17)
    direction = b.pick("direction", None, "reverse", "bidirectional")
    directions = 2 if direction == "bidirectional" else 1
    gates = 4 * hidden if lstm else 3 * hidden
    weights = b.tensor("w", (directions, gates, x.shape[2]), "unit"), b.tensor("r", (directions, gates, hidden), "unit")
    lengths = b.rng("lengths").integers(1, x.shape[0], x.shape[1], endpoint=True)
    state = (directions, x.shape[1], hidden)
    b.add(
        x,
        *weights,
        b.optional("bias", (directions, 2 * gates)),
        b.setting("lengths", lengths, "int32") if b.chance("with lengths", 0.3) else None,
        b.optional("h", state),
        *([b.optional("c", state), b.optional("peepholes", (directions, 3 * hidden), share=0.2)] if lstm else []),
        outputs=b.integer("outputs", 1, 3 if lstm else 2),
        hidden_size=hidden,
        direction=direction,
        clip=b.pick("clip", None, None, 0.5),
        input_forget=b.pick("input_forget", None, None, 1) if lstm else None,
        linear_before_reset=None if lstm else b.pick("linear_before_reset", None, 1),
    )


def quantised(b: NodeBuilder, name: str, shape: Sequence[int], dtype: str = "uint8") -> Value:
    return b.add_input(name, b.array(name, shape, dtype, "every"))


@rule("DequantizeLinear")
def dequantize(b: NodeBuilder) -> None:
    types = ["int8", "uint8", "int32"]
    if b.opset >= 21:
        types += ["int4", "uint4"]
    dtype = b.pick("type", *types)
    shape = [b.size(f"size.{axis}") for axis in range(b.pick("rank", *SOME_AXES))]
    x = b.add_input("x", b.array("x", shape, dtype, "every"), fed=not b.chance("constant x", 0.2))
    scale_shape, layout = _scale_layout(b, shape)
    scale_type = b.pick("scale type", *FLOATS) if b.opset >= 19 else "float32"
    scales = b.array("scale", scale_shape, scale_type, "positive")
    zero = b.tensor("zero", scale_shape, "every", dtype) if dtype != "int32" and b.chance("with zero", 0.6) else None
    scale = b.add_input("scale", scales, fed=not b.graph.feeds or b.chance("fed scale", 0.2))
    b.add(x, scale, zero, **layout)


def _scale_layout(b: NodeBuilder, shape: Sequence[int]) -> tuple[list[int], Named]:
    """The shape of the scales, per tensor, axis or block, and the attributes that say which."""
    forms = ["one"]
    if b.opset >= 13:
        forms.append("per axis")
    if b.opset >= 21:
        forms.append("blocked")
    form = b.pick("scales", *forms)
    if form == "one":
        return [], {}
    axis = b.axis(len(shape))
    if form == "per axis":
        return [shape[axis]], {"axis": axis}
    block = b.pick("block_size", 2, 3, 4, 16)
    scale_shape = list(shape)
    scale_shape[axis] = math.ceil(shape[axis] / max(block, 1))
    return scale_shape, {"axis": axis, "block_size": block}


@rule(contrib="MatMulNBits")
def matmul_in_bits(b: NodeBuilder) -> None:
    bits = b.pick("bits", 4, 4, 8, 2)
    block = b.pick("block_size", 16, 32, 32, 64, 128)
    columns = b.size("N", 129)
    inner = b.pick("K", block, 2 * block, 4 * block, 128, block + 8, 3 * block - 1, 5)
    batch = b.size("batch", 3)
    outer = [batch] if b.chance("batched") else []
    x = b.shaped([*outer, b.size("rows", 65), inner])
    blocks = math.ceil(inner / block)
    weight = quantised(b, "w", (columns, blocks, block * bits // 8))
    scales = b.add_input("scales", b.array("scales", (columns, blocks), x.dtype, "positive") / 2**bits)
    zero = quantised(b, "zero", (columns, math.ceil(blocks * bits / 8))) if b.chance("with zero") else None
    sizes: Named = {"K": inner, "N": columns, "bits": bits, "block_size": block}
    b.add(
        x,
        weight,
        scales,
        zero,
        None,
        b.optional("bias", [columns], share=0.3),
        shapes=[(*x.shape[:-1], columns)],
        **sizes,
    )


@rule(contrib="MatMulBnb4")
def matmul_bnb4(b: NodeBuilder) -> None:
    block = b.pick("block_size", 16, 32, 64)
    columns = b.size("N", 65)
    inner = b.pick("K", 16, 64, 24, 7, 128)
    x = b.shaped([b.size("rows", 33), inner])
    weight = quantised(b, "w", [(columns * inner + 1) // 2])
    largest = b.add_input("absmax", b.array("absmax", [math.ceil(columns * inner / block)], x.dtype, "positive"))
    sizes: Named = {"K": inner, "N": columns, "block_size": block, "quant_type": b.pick("quant_type", 0, 1)}
    b.add(x, weight, largest, shapes=[(x.shape[0], columns)], **sizes)


@rule(contrib="GatherBlockQuantized")
def gather_quantised(b: NodeBuilder) -> None:
    kind = b.pick("type", "uint4", "int4", "uint8")
    block = b.pick("block_size", 16, 32)
    bits = b.pick("bits", 4, 8, 2) if kind == "uint8" else 4
    packed = 8 // bits if kind == "uint8" else 1
    rows = [b.size(f"size.{axis}", 9) for axis in range(b.integer("outer axes", 1, 2))]
    blocks = b.integer("blocks", 1, 3)
    table = quantised(b, "table", (*rows, blocks * block // packed), kind)
    indices_shape = [b.size(f"indices.{axis}", 5) for axis in range(b.integer("indices rank", 1, 2))]
    indices = b.rng("indices").integers(0, rows[0], indices_shape)
    b.dtype = b.pick("scale type", *FLOATS)
    scales = b.add_input("scales", b.array("scales", (*rows, blocks), b.dtype, "positive"), fed=True)
    zero = quantised(b, "zero", (*rows, math.ceil(blocks / packed)), kind) if b.chance("with zero") else None
    sizes: Named = {"bits": bits, "block_size": block, "gather_axis": 0, "quantize_axis": len(rows)}
    b.add(
        table,
        indices_of(b, indices, rows[0]),
        scales,
        zero,
        shapes=[(*indices.shape, *rows[1:], blocks * block)],
        **sizes,
    )


@rule(contrib="QMoE")
def mixture_of_experts(b: NodeBuilder) -> None:
    bits = b.pick("expert_weight_bits", 4, 8)
    experts = b.pick("experts", 2, 4)
    hidden = b.pick("hidden", 32, 64)
    inner = b.pick("inner", 32, 64)
    x = b.shaped([b.size("tokens", 9), hidden])
    inputs: list[Value | None] = [x, b.tensor("router", (x.shape[0], experts))]
    for name, rows, columns in (("up", 2 * inner, hidden), ("down", hidden, inner)):
        values = b.array(f"{name}_scales", (experts, rows), x.dtype, "positive") / 2 ** (bits + 2)
        scales = b.add_input(f"{name}_scales", values)
        weight = quantised(b, name, (experts, rows, columns * bits // 8))
        inputs += [weight, scales, b.optional(f"{name}_bias", (experts, rows))]
    named: Named = {"activation_type": "swiglu", "swiglu_fusion": 1, "normalize_routing_weights": 1}
    b.add(*inputs, k=b.integer("k", 1, 2), expert_weight_bits=bits, **named)
