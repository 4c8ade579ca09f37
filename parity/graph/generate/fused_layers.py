"""Rules for operators that are a whole layer: of diffusion models, quantised projections, branches and experts."""

from __future__ import annotations

from parity.graph.generate.builder import FLOATS, Named, NodeBuilder, Value, rule
from parity.graph.generate.products import quantised

_BLOCK = 32  # The only size of a block, at 4 bits, that WebGPU's fused projections take.


@rule(contrib="BiasAdd")
def bias_add(b: NodeBuilder) -> None:
    x = b.shaped([b.size("batch", 3), b.size("pixels", 33), b.pick("channels", 4, 8, 6, 3, 320)])
    b.add(x, b.tensor("bias", x.shape[2:]), b.tensor("skip", x.shape))


@rule(contrib="BiasSplitGelu")
def bias_split_gelu(b: NodeBuilder) -> None:
    half = b.pick("half", 4, 8, 6, 3, 1280)
    x = b.shaped([b.size("batch", 3), b.size("pixels", 33), 2 * half])
    b.add(x, b.tensor("bias", x.shape[2:]), shapes=[(*x.shape[:2], half)])


@rule(contrib="GroupNorm SkipGroupNorm")
def group_norm(b: NodeBuilder) -> None:
    groups = b.pick("groups", 1, 2, 3, 4, 32)
    channels = groups * b.pick("in a group", 4, 2, 3, 8, 10)
    batch = b.size("batch", 3)
    x = b.shaped([batch, b.size("height", 17), b.size("width", 17), channels])
    gain_type = b.pick("gain type", "float32", x.dtype)
    inputs: list[Value | None] = [x, *(b.tensor(name, [channels], dtype=gain_type) for name in ("gamma", "beta"))]
    shapes = [x.shape]
    if b.op == "SkipGroupNorm":
        forms = (x.shape, (batch, 1, 1, channels), (batch, channels))
        inputs += [b.tensor("skip", forms[b.pick("skip form", 0, 1, 2)]), b.optional("bias", [channels])]
        if b.chance("with sum"):
            shapes.append(x.shape)
    activation = b.pick("activation", 0, 1)
    b.add(*inputs, shapes=shapes, groups=groups, activation=activation, epsilon=b.pick("epsilon", None, 1e-3))


def _projection(b: NodeBuilder, name: str, inner: int, columns: int, *, with_bias: bool) -> list[Value | None]:
    blocks = inner // _BLOCK
    weight = quantised(b, name, (columns, blocks, _BLOCK // 2))
    scales = b.add_input(f"{name}_scales", b.array(f"{name}_scales", (columns, blocks), b.dtype, "positive") / 64)
    return [weight, scales, b.optional(f"{name}_bias", [columns], share=0.3) if with_bias else None]


@rule(contrib="MatMulNBitsMlp MatMulNBitsQkv")
def fused_projections(b: NodeBuilder) -> None:
    inner = b.pick("K", 32, 64, 128, 256)
    x = b.shaped([b.size("batch", 3), b.pick("rows", 1, 1, 2, 5, 33), inner])
    is_gated = b.op == "MatMulNBitsMlp"
    normalises = not is_gated or b.chance("normalises", 0.7)
    skip = b.optional("skip", x.shape) if normalises else None
    inputs = [x, skip, b.tensor("gain", [inner]) if normalises else None]
    named: Named = {"K": inner, "bits": 4, "block_size": _BLOCK, "epsilon": b.pick("epsilon", None, 1e-3)}
    if is_gated:
        columns = b.pick("N", 8, 32, 64, 20)
        widths = {"gate": columns, "up": columns}
        shapes = [(*x.shape[:2], columns)]
        named |= {"N": columns, "activation": "silu"}
    else:
        named |= {"Nq": b.pick("Nq", 16, 64, 40), "Nkv": b.pick("Nkv", 8, 16)}
        widths = {"query": named["Nq"], "key": named["Nkv"], "value": named["Nkv"]}
        shapes = [(*x.shape[:2], columns) for columns in widths.values()]
    for name, columns in widths.items():
        inputs += _projection(b, name, inner, columns, with_bias=is_gated)
    if skip and b.chance("with sum"):
        shapes.append(x.shape)
    b.add(*inputs, shapes=shapes, **named)


@rule(contrib="ScaledSiLU")
def scaled_silu(b: NodeBuilder) -> None:
    x = b.operand(types=FLOATS, empty=False)
    b.add(x, b.optional("scale", [], "positive"), alpha=b.pick("alpha", None, 0.25))


def _streams(b: NodeBuilder) -> tuple[Value, tuple[int, int, int, int], int | None]:
    """Parallel streams, their grouped shape, and `num_branches` if they are flattened."""
    grouped = (b.size("batch", 3), b.size("length", 17), b.pick("branches", 2, 4, 3, 1), b.size("width", 65))
    if b.chance("flattened"):
        return b.shaped([*grouped[:2], grouped[2] * grouped[3]]), grouped, grouped[2]
    return b.shaped(grouped), grouped, None


def _gates(b: NodeBuilder, grouped: tuple[int, ...]) -> Value:
    forms = (grouped[:-1], (*grouped[:-1], 1), grouped)
    return b.tensor("gates", forms[b.pick("gate form", 0, 1, 2)])


@rule(contrib="BranchwiseRMSNorm")
def branchwise_norm(b: NodeBuilder) -> None:
    x, (_, _, branches, width), count = _streams(b)
    forms = ((width,), (branches, width), (branches * width,))
    scale = b.optional("scale", forms[b.pick("scale form", 0, 1, 2)], share=0.8)
    b.add(x, scale, num_branches=count, epsilon=b.pick("epsilon", None, 1e-3))


@rule(contrib="HyperConnectionPreMix")
def mix_before_a_block(b: NodeBuilder) -> None:
    x, grouped, count = _streams(b)
    scale = b.pick("reduction_scale", None, 0.5)
    b.add(x, _gates(b, grouped), shapes=[(*grouped[:2], grouped[3])], num_branches=count, reduction_scale=scale)


@rule(contrib="HyperConnectionPostMix")
def mix_after_a_block(b: NodeBuilder) -> None:
    x, grouped, count = _streams(b)
    block = b.tensor("block", (*grouped[:2], grouped[3]))
    b.add(x, block, _gates(b, grouped), b.optional("mix", (*grouped[:3], grouped[2])), num_branches=count)


@rule(contrib="MoE")
def experts_in_floats(b: NodeBuilder) -> None:
    experts = b.pick("experts", 2, 4)
    hidden = b.pick("hidden", 8, 32, 12)
    inner = b.pick("inner", 8, 32, 12)
    x = b.shaped([b.size("tokens", 9), hidden])
    activation = b.pick("activation_type", "relu", "silu", "gelu", "swiglu", "swiglu")
    is_gated = activation == "swiglu"
    inputs: list[Value | None] = [x, b.tensor("router", (x.shape[0], experts))]
    for name, rows, columns in (("up", 2 * inner if is_gated else inner, hidden), ("down", hidden, inner)):
        inputs += [b.tensor(name, (experts, rows, columns), "unit"), b.optional(f"{name}_bias", (experts, rows))]
    named: Named = {"activation_type": activation, "swiglu_fusion": 1 if is_gated else None}
    b.add(*inputs, k=b.integer("k", 1, 2), normalize_routing_weights=b.pick("normalize_routing_weights", 1, 0), **named)
