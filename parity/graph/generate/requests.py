"""Rules for operators that serve several requests at once: packed tokens, paged caches and selected entries."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from parity.graph.generate.attention import angles, head_gains
from parity.graph.generate.builder import Named, NodeBuilder, Value, rule
from parity.records.jobs import Array


def _lengths(b: NodeBuilder) -> Array:
    """How many tokens each request brings."""
    return np.array([b.size(f"length.{request}", 33) for request in range(b.pick("requests", 1, 2, 3))])


def _indices(b: NodeBuilder, name: str, values: Array) -> Value:
    return b.add_input(name, np.asarray(values, "int32"), fed=True)


def _offsets(b: NodeBuilder, lengths: Array) -> Value:
    return _indices(b, "offsets", np.cumsum([0, *lengths]))


@rule(contrib="VarlenCausalConvWithState")
def packed_convolution(b: NodeBuilder) -> None:
    lengths = _lengths(b)
    x = b.shaped([int(lengths.sum()), b.size("channels", 65)])
    kernel = b.integer("kernel", 2, 4)
    dilation = b.pick("dilation", 1, 1, 2)
    state = (len(lengths), x.shape[1], (kernel - 1) * dilation)
    weight = b.tensor("w", (x.shape[1], 1, kernel))
    inputs = x, weight, _offsets(b, lengths), b.optional("bias", x.shape[1:]), b.tensor("state", state)
    b.add(*inputs, shapes=[x.shape, state], activation=b.pick("activation", None, "silu"), dilation=dilation)


@rule(contrib="VarlenNGramHashMapping")
def packed_ngram_hashes(b: NodeBuilder) -> None:
    lengths = _lengths(b)
    ids = b.shaped([int(lengths.sum())], ["int32"], "positive")
    longest = b.integer("max_ngram_size", 2, 4)
    heads = b.size("n_head_per_ngram", 3)
    count = (longest - 1) * heads
    kept = (len(lengths), longest - 1)
    tables = b.tensor("multipliers", [longest], "positive"), b.setting("sizes", 5 + 2 * np.arange(count), "int32")
    named: Named = {"max_ngram_size": longest, "n_head_per_ngram": heads, "pad_id": b.pick("pad_id", 0, 2)}
    past = b.optional("past", kept, "positive")
    b.add(ids, *tables, _offsets(b, lengths), past, shapes=[(*ids.shape, count), kept], **named)


@rule(contrib="GatedDeltaNet")
def gated_delta_net(b: NodeBuilder) -> None:
    lengths = _lengths(b)
    tokens = int(lengths.sum())
    query = b.shaped([tokens, b.size("heads", 3), b.pick("head", 8, 16, 32, 128)])
    value = b.tensor("value", (tokens, query.shape[1] * b.pick("value heads", 1, 2), b.pick("value head", 8, 16, 32)))
    state = (len(lengths), *value.shape[1:], query.shape[2])
    update = b.pick("update_rule", "linear", "gated", "delta", "gated_delta")
    decay = -b.array("decay", value.shape[:2], "float32", "positive")
    rate = b.array("rate", value.shape[:2], "float32", "positive") / 3
    b.add(
        query,
        b.tensor("key", query.shape),
        value,
        _offsets(b, lengths),
        b.add_input("decay", decay, fed=True) if "gated" in update else None,
        b.add_input("rate", rate, fed=True) if "delta" in update else None,
        b.tensor("state", state, dtype="float32") if b.chance("with state") else None,
        shapes=[value.shape, state] if b.dtype == "float32" else [value.shape],  # The state is always float32.
        update_rule=update,
        qk_l2_norm=1,  # Without it the delta rule diverges.
    )


@dataclass(frozen=True)
class _Heads:
    """The new tokens' queries, keys and values, and the attributes that describe them."""

    inputs: tuple[Value, Value | None, Value | None]
    size: int
    named: Named

    @property
    def of_keys(self) -> int:
        return int(self.named["kv_num_heads"])

    @property
    def result(self) -> tuple[int, ...]:
        return (*self.inputs[0].shape[:-1], self.named["num_heads"] * self.size)


def _heads(b: NodeBuilder, leading: tuple[int, ...], types: tuple[str, ...]) -> _Heads:
    key_heads = b.size("kv_num_heads", 3)
    heads = b.pick("num_heads", key_heads, 2 * key_heads)
    size = b.pick("head", 16, 32, 64)
    packed = b.chance("packed", 0.3)
    query = b.shaped([*leading, (heads + 2 * key_heads if packed else heads) * size], types)
    key, value = (None if packed else b.tensor(name, (*leading, key_heads * size)) for name in ("key", "value"))
    rotary = b.pick("do_rotary", None, 1)
    named: Named = {"num_heads": heads, "kv_num_heads": key_heads, "scale": b.pick("scale", None, 0.3)}
    named |= {"do_rotary": rotary, "rotary_interleaved": b.pick("rotary_interleaved", None, 1) if rotary else None}
    return _Heads((query, key, value), size, named)


def _tables(b: NodeBuilder, heads: _Heads, positions: int) -> tuple[Value | None, Value | None]:
    return angles(b, positions, heads.size // 2) if heads.named["do_rotary"] else (None, None)


def _selection(b: NodeBuilder, choices: Array) -> tuple[Value, Value]:
    """For each token, some distinct positions below its number of `choices`, and how many they are."""
    random = b.rng("selection")
    width = b.pick("most selected", 2, 4, 9)
    indices = np.full((len(choices), width), -1)
    counts = random.integers(1, np.minimum(choices, width), endpoint=True)
    for row, count, end in zip(indices, counts, choices, strict=True):
        row[:count] = random.choice(end, count, replace=False)
    return _indices(b, "selected", indices), _indices(b, "counts", counts)


def _sparse_mode(b: NodeBuilder) -> Named:
    """The two that models use: selected entries of the cache, or a window of it and selected auxiliary entries."""
    if not b.chance("auxiliary", 0.4):
        return {}
    window = b.pick("local_window_size", 3, 8)
    return {"attention_mode": "local_plus_selected", "selected_kv_source": "auxiliary", "local_window_size": window}


@rule(contrib="PagedAttention SparsePagedAttention")
def paged_attention(b: NodeBuilder) -> None:
    lengths = _lengths(b)
    pasts = np.array([b.pick(f"past.{request}", 0, 3, 17) for request in range(len(lengths))])
    heads = _heads(b, (int(lengths.sum()),), ("float16",))
    block_size = b.pick("block size", 16, 32)
    longest = int((pasts + lengths).max())
    blocks = b.rng("blocks").permutation(len(lengths) * math.ceil(longest / block_size))
    cache = (len(blocks), block_size, heads.of_keys, heads.size)
    caches = [b.add_input(name, b.array(name, cache, b.dtype, "small"), fed=True) for name in ("keys", "values")]
    table = _indices(b, "blocks", blocks.reshape(len(lengths), -1))
    inputs = [*heads.inputs, *caches, _offsets(b, lengths), _indices(b, "pasts", pasts), table]
    last = [b.optional("sink", [heads.named["num_heads"]], share=0.2), *head_gains(b, heads.size)]
    if b.op == "PagedAttention":
        mode: Named = {"local_window_size": b.pick("local_window_size", None, None, 3)}
        inputs += [*_tables(b, heads, longest), None, *last]
    else:
        mode = _sparse_mode(b)
        positions = np.concatenate([past + np.arange(length) for past, length in zip(pasts, lengths, strict=True)])
        inputs += [None, *_selected_of_pages(b, heads, positions, len(lengths), auxiliary=bool(mode))]
        inputs += [*_tables(b, heads, longest), *last]
    b.add(*inputs, shapes=[heads.result, cache, cache], **heads.named, **mode)


def _selected_of_pages(
    b: NodeBuilder, heads: _Heads, positions: Array, requests: int, *, auxiliary: bool
) -> list[Value | None]:
    if not auxiliary:
        return [*_selection(b, positions + 1), None, None, None]
    entries = b.size("entries", 9)
    shape = (requests, entries, heads.of_keys, heads.size)
    others = [b.tensor(name, shape) for name in ("other_keys", "other_values")]
    in_use = _indices(b, "in_use", np.full(requests, entries))
    return [*_selection(b, np.full(len(positions), entries)), *others, in_use]


@rule(contrib="DynamicSparseAttention")
def dynamic_sparse_attention(b: NodeBuilder) -> None:
    batch = b.size("batch", 3)
    length = b.size("length", 17)
    past = b.pick("past", 0, 3, 17)
    heads = _heads(b, (batch, length), ("float32", "float16"))
    total = past + length
    cache = (batch, heads.of_keys, total, heads.size)
    mode = _sparse_mode(b)
    entries = b.size("entries", 9)
    choices = np.full(batch * length, entries) if mode else np.tile(past + 1 + np.arange(length), batch)
    others = (batch, heads.of_keys, entries, heads.size)
    b.add(
        *heads.inputs,
        *(b.tensor(name, cache) if past else None for name in ("past_key", "past_value")),
        *(b.tensor(name, others) if mode else None for name in ("other_keys", "other_values")),
        *_selection(b, choices),
        _indices(b, "lengths", np.full(batch, total - 1)),
        _indices(b, "total", np.asarray(total)),
        *_tables(b, heads, total),
        None,
        *head_gains(b, heads.size),
        b.optional("sink", [heads.named["num_heads"]], share=0.2),
        shapes=[heads.result, cache, cache],
        **heads.named,
        **mode,
    )
