"""Rules for attention, rotary embeddings, and the gates of recent language models."""

from __future__ import annotations

import numpy as np

from parity.graph.generate.builder import FLOATS, SOME_AXES, Named, NodeBuilder, Value, rule


def _sizes(b: NodeBuilder) -> tuple[int, int, int, int]:
    """Batch, length, heads and the size of a head."""
    return b.size("batch", 3), b.size("length", 65), b.size("num_heads", 4), b.pick("head", 8, 16, 4, 2, 6, 32, 64)


def _score_bias(b: NodeBuilder, batch: int, heads: int, length: int, total: int) -> Value | None:
    if not b.chance("with score bias", 0.3):
        return None
    return b.tensor("score_bias", (b.pick("bias batch", batch, 1), b.pick("bias heads", heads, 1), length, total))


def _padding_mask(b: NodeBuilder, batch: int, total: int) -> Value | None:
    if not b.chance("with mask", 0.15):
        return None
    lengths = b.rng("mask").integers(1, total, (batch, 1), endpoint=True)
    return b.add_input("mask", (np.arange(total) < lengths).astype("int32"), fed=True)


def angles(b: NodeBuilder, *shape: int) -> tuple[Value, Value]:
    turns = b.array("angles", shape, b.dtype, "small")
    return b.add_input("cos", np.cos(turns)), b.add_input("sin", np.sin(turns))


def head_gains(b: NodeBuilder, head: int) -> tuple[Value | None, Value | None]:
    """The weights with which each head of the queries and keys is normalised, if they are."""
    if not b.chance("normalised heads", 0.25):
        return None, None
    return b.tensor("query_gain", [head]), b.tensor("key_gain", [head])


@rule(contrib="Attention")
def attention(b: NodeBuilder) -> None:
    batch, length, heads, head = _sizes(b)
    x = b.shaped([batch, length, b.size("width", 17)], values="unit")
    value_head = b.pick("value head", head, head, 4)
    widths = [heads * head, heads * head, heads * value_head]
    weights = b.tensor("w", (x.shape[2], sum(widths)), "unit"), b.tensor("bias", [sum(widths)], "unit")
    b.add(
        x,
        *weights,
        _padding_mask(b, batch, length),
        None,
        _score_bias(b, batch, heads, length, length),
        shapes=[(batch, length, widths[2])],
        num_heads=heads,
        qkv_hidden_sizes=widths if value_head != head else None,
        unidirectional=b.pick("unidirectional", None, None, 1),
        scale=b.pick("scale", None, 0.3),
    )


@rule(contrib="MultiHeadAttention")
def multi_head_attention(b: NodeBuilder) -> None:
    batch, length, heads, head = _sizes(b)
    query = b.shaped([batch, length, heads * head])
    causal = b.pick("unidirectional", None, None, 1)
    keys = b.size("keys", 65) if not causal and b.chance("cross", 0.4) else length
    past = b.size("past", 33) if b.chance("with past", 0.3) else 0
    by_head = not past and b.chance("keys by head", 0.15)
    shape = (batch, heads, keys, head) if by_head else (batch, keys, heads * head)
    inputs = [
        query,
        b.tensor("key", shape),
        b.tensor("value", shape),
        None if by_head else b.optional("bias", [3 * heads * head], share=0.3),
        _padding_mask(b, batch, past + keys),
        _score_bias(b, batch, heads, length, past + keys),
    ]
    shapes = [query.shape]
    if past:
        cache = (batch, heads, past, head)
        present = (batch, heads, past + keys, head)
        inputs += [b.tensor("past_key", cache), b.tensor("past_value", cache)]
        shapes += [present, present]
    b.add(*inputs, shapes=shapes, num_heads=heads, unidirectional=causal, scale=b.pick("scale", None, 0.3))


@rule(contrib="GroupQueryAttention")
def group_query_attention(b: NodeBuilder) -> None:
    kv_heads = b.size("kv_num_heads", 3)
    head = b.pick("head", 16, 8, 32, 64)
    length = b.size("length", 65)
    heads = b.pick("num_heads", kv_heads, 2 * kv_heads, 3 * kv_heads)
    past = b.size("past", 33) if b.chance("with past") else 0
    batch = 1 if past and length > 1 else b.size("batch", 3)
    total = past + length
    packed = b.chance("packed", 0.3)
    heads_in_query = heads + 2 * kv_heads if packed else heads
    query = b.shaped([batch, length, heads_in_query * head])
    rotary = b.pick("do_rotary", None, None, 1)
    present = (batch, kv_heads, total, head)
    b.add(
        query,
        *(None if packed else b.tensor(name, (batch, length, kv_heads * head)) for name in ("key", "value")),
        *(b.tensor(name, (batch, kv_heads, past, head)) if past else None for name in ("past_key", "past_value")),
        # Every row has the same length, since the cache past a shorter row's end is unspecified.
        b.add_input("lengths", np.full(batch, total - 1, "int32"), fed=True),
        b.add_input("total", np.asarray(total, "int32"), fed=True),
        *(angles(b, total, head // 2) if rotary else (None, None)),
        None,
        _score_bias(b, batch, heads, length, total),
        b.optional("sink", [heads], share=0.1),
        None,
        None,
        *((None, None) if packed or head < 16 else head_gains(b, head)),
        shapes=[(batch, length, heads * head), present, present],
        num_heads=heads,
        kv_num_heads=kv_heads,
        do_rotary=rotary,
        rotary_interleaved=b.pick("rotary_interleaved", None, 1) if rotary else None,
        scale=b.pick("scale", None, 0.3),
        softcap=b.pick("softcap", None, None, None, 2.0),
        local_window_size=b.pick("local_window_size", None, None, None, 3),
    )


@rule("RotaryEmbedding", contrib="RotaryEmbedding MRotaryEmbedding")
def rotary_embedding(b: NodeBuilder) -> None:
    batch, length, heads, head = _sizes(b)
    x = b.shaped([batch, heads, length, head] if b.chance("by head") else [batch, length, heads * head])
    rotated = b.pick("rotary_embedding_dim", None, None, 2)
    half = (rotated or head) // 2
    multimodal = b.op == "MRotaryEmbedding"
    ids = b.rng("positions").integers(0, length + 4, (3, batch, length) if multimodal else (batch, length))
    named: Named = {"interleaved": b.pick("interleaved", None, 1), "num_heads": heads, "rotary_embedding_dim": rotated}
    if multimodal:
        sections = [half - 2 * (half // 3), half // 3, half // 3]
        named |= {"mrope_section": sections, "mrope_layout": b.pick("mrope_layout", None, 1)}
    elif b.chance("no positions", 0.3):
        if not b.domain:
            b.add(x, *angles(b, batch, length, half), **named)
            return
        ids = np.array([2])  # The position of the first token.
    positions = b.add_input("positions", ids, fed=True)
    cos, sin = angles(b, length + 4, half)
    if b.domain:
        b.add(x, positions, cos, sin, **named)
    else:
        b.add(x, cos, sin, positions, **named)


@rule(contrib="LinearAttention")
def linear_attention(b: NodeBuilder) -> None:
    batch = b.size("batch", 3)
    length = b.size("length", 17)
    heads = b.size("kv_num_heads", 3)
    head = b.pick("head", 4, 8, 16)
    queries = b.pick("q_num_heads", heads, 2 * heads)
    value_head = b.pick("value head", head, 4, 6)
    update = b.pick("update_rule", "linear", "gated", "delta", "gated_delta")
    query = b.shaped([batch, length, queries * head])
    state = (batch, heads, head, value_head)
    key = b.array("key", (batch, length, heads * head), b.dtype, "unit") / head**0.5
    decay = -b.array("decay", (batch, length, heads * b.pick("decays", 1, head)), b.dtype, "positive")
    rate = b.array("rate", (batch, length, b.pick("rates", heads, 1)), b.dtype, "positive") / 3
    b.add(
        query,
        b.add_input("key", key, fed=True),
        b.tensor("value", (batch, length, heads * value_head)),
        b.optional("state", state),
        b.add_input("decay", decay, fed=True) if "gated" in update else None,
        b.add_input("rate", rate, fed=True) if "delta" in update else None,
        shapes=[(batch, length, queries * value_head), state],
        q_num_heads=queries,
        kv_num_heads=heads,
        update_rule=update,
    )


@rule(contrib="LinearAttentionGate")
def linear_attention_gate(b: NodeBuilder) -> None:
    x = b.operand((3,), FLOATS, empty=False)
    per_head = [b.tensor(name, x.shape[2:], dtype="float32") for name in ("bias", "scale")]
    rate = b.optional("rate", x.shape)
    b.add(x, *per_head, rate, shapes=[x.shape] * (2 if rate else 1))


@rule(contrib="GatedAdd")
def gated_add(b: NodeBuilder) -> None:
    x = b.operand(SOME_AXES, FLOATS, empty=False)
    b.add(x, b.tensor("b", x.shape), b.tensor("gate", (*x.shape[:-1], 1)))


@rule(contrib="GatedRMSNorm")
def gated_norm(b: NodeBuilder) -> None:
    x = b.operand(SOME_AXES, FLOATS, empty=False)
    width = b.pick("width", x.shape[-1], *(size for size in (2, 3, 4, 8) if x.shape[-1] % size == 0))
    b.add(x, b.tensor("scale", [width]), b.tensor("gate", x.shape), activation=b.pick("activation", None, "sigmoid"))


@rule(contrib="EngramGate")
def engram_gate(b: NodeBuilder) -> None:
    key = b.operand((4,), FLOATS, empty=False)
    value = b.tensor("value", (*key.shape[:2], key.shape[3]))
    scales = [b.tensor(name, key.shape[2:]) for name in ("key_scale", "query_scale")]
    last = b.optional("value_scale", key.shape[2:])
    b.add(key, b.tensor("query", key.shape), value, *scales, last, shapes=[key.shape] * (2 if last else 1))


@rule(contrib="NGramHashMapping")
def ngram_hashes(b: NodeBuilder) -> None:
    ids = b.shaped([b.size("batch", 3), b.size("length", 65)], ["int32"], "positive")
    longest = b.integer("max_ngram_size", 2, 4)
    heads = b.size("n_head_per_ngram", 3)
    count = (longest - 1) * heads
    kept = (ids.shape[0], longest - 1)
    tables = b.tensor("multipliers", [longest], "positive"), b.setting("sizes", 5 + 2 * np.arange(count), "int32")
    named: Named = {"max_ngram_size": longest, "n_head_per_ngram": heads, "pad_id": b.pick("pad_id", 0, 2)}
    b.add(ids, *tables, b.optional("past", kept, "positive"), shapes=[(*ids.shape, count), kept], **named)
