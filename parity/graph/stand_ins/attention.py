"""Attention with normalised heads, with a paged cache, and over selected entries.

The last two are computed token by token. A tensor of heads is [tokens, heads, head size], and the entries that each
token may read are [tokens, entries, key heads, head size].
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from parity.graph.rewrites.builder import Tensor, require
from parity.graph.stand_ins.site import CONTRIB, StandInSite, rms_normalised, stand_in

_QUERY_GAIN = 14  # The slot in GroupQueryAttention and DynamicSparseAttention. The keys' gain follows it.
_NORM_SETTINGS = ("qk_norm_epsilon", "q_norm_epsilon", "k_norm_epsilon")
_HIDDEN = -1e30
_SMALLEST_SUM = 1e-30


@dataclass(frozen=True)
class _Entries:
    keys: Tensor
    values: Tensor
    visible: Tensor  # [tokens, entries], 1.0 or 0.0.


@stand_in("GroupQueryAttention", only_with_input=_QUERY_GAIN)
def attention_with_normalised_heads(site: StandInSite) -> list[Tensor]:
    """Normalises each head of the queries and keys, and leaves the rest to the CPU's own kernel."""
    require(not site.has(12, 13))  # A quantised cache has a type of its own.
    query, key, value = _normalised(site, _heads(site, rank=3), _QUERY_GAIN)
    flat = (each.reshape([*each.sizes(0, 2), each.size(2) * each.size(3)]) for each in (query, key, value))
    inputs: list[Tensor | None] = [site.cast(each, site.dtype, 3) for each in flat]
    inputs += [None if slot in (_QUERY_GAIN, _QUERY_GAIN + 1) else site.as_it_is(slot) for slot in range(3, site.slots)]
    while inputs[-1] is None:
        inputs.pop()
    settings = {name: value for name, value in site.attributes.items() if name not in _NORM_SETTINGS}
    return site.node("GroupQueryAttention", inputs, settings, outputs=3, domain=CONTRIB)


@stand_in("PagedAttention")
def paged_attention(site: StandInSite) -> list[Tensor]:
    require(site.setting("kv_cache_layout", "SEPARATE") == "SEPARATE" and not site.has(14, 15))
    paged = _PagedCache(site, tables=8, slot_mapping=10, gains=12)
    entries = paged.entries()
    visible = _causal(site, paged.positions, entries) * _in_window(site, paged.positions, entries)
    y = _attended(site, paged.query, [replace(entries, visible=entries.visible * visible)], sink=11)
    return [y, paged.keys, paged.values]


@stand_in("SparsePagedAttention")
def sparse_paged_attention(site: StandInSite) -> list[Tensor]:
    require(not site.has(19, 20))
    paged = _PagedCache(site, tables=14, slot_mapping=8, gains=17)
    auxiliary = None
    if site.has(11):
        keys, values = (site.floats(slot, 4).take(0, paged.requests) for slot in (11, 12 if site.has(12) else 11))
        lengths = site.integers(13, 1).take(0, paged.requests).unsqueeze([1])
        heads = site.constant([1, 1, site.setting("kv_num_heads"), 1])  # They may all share one.
        keys, values = (site.cast(site.op("Expand", each, heads), "float32", 4) for each in (keys, values))
        auxiliary = _Entries(keys, values, _flags(site.count(keys.size(1)) < lengths))
    chosen = _chosen(site, paged.entries(), auxiliary, paged.positions, selection=9)
    return [_attended(site, paged.query, chosen, sink=16), paged.keys, paged.values]


@stand_in("DynamicSparseAttention")
def dynamic_sparse_attention(site: StandInSite) -> list[Tensor]:
    require(not site.has(17, 18, 19) and not site.setting("output_bf16"))
    heads = _normalised(site, _heads(site, rank=3), _QUERY_GAIN)
    batch, length = heads[0].sizes(0, 2)
    query, key, value = (each.reshape([batch * length, *each.sizes(2)]) for each in heads)
    tokens = site.count(batch * length)
    requests = tokens / length
    lengths = site.integers(9, None).reshape([batch]) + 1
    positions = (lengths - length).at_least(0).take(0, requests) + tokens % length
    if site.setting("do_rotary"):
        turns = site.integers(13, 2).reshape([batch * length]) if site.has(13) else positions
        query, key = (_rotated(site, each, turns, tables=11) for each in (query, key))
    room = site.integers(10, None).reshape([])
    if site.has(3):
        room = room.at_least(site.floats(3, 4).size(2))
    slots = requests * room + positions
    keys, values = (
        _written(site, _grown(site, slot, new, batch, room), slots, new) for slot, new in ((3, key), (4, value))
    )
    in_use = _flags(site.count(room) < lengths.take(0, requests).unsqueeze([1]))
    auxiliary = None
    if site.has(5):
        given = (site.floats(slot, 4).transpose([0, 2, 1, 3]) for slot in (5, 6 if site.has(6) else 5))
        other_keys, other_values = (each.take(0, requests) for each in given)
        auxiliary = _Entries(other_keys, other_values, site.constant([[1]], "float32"))
    main = _Entries(keys.take(0, requests), values.take(0, requests), in_use)
    y = _attended(site, query, _chosen(site, main, auxiliary, positions, selection=7), sink=16)
    return [y.reshape([batch, length, y.size(1)]), keys.transpose([0, 2, 1, 3]), values.transpose([0, 2, 1, 3])]


class _PagedCache:
    """Writes the new tokens into the blocks. The arguments are the slots of the inputs that differ by operator."""

    def __init__(self, site: StandInSite, *, tables: int, slot_mapping: int, gains: int) -> None:
        query, key, value = _normalised(site, _heads(site, rank=2), gains)
        starts = site.integers(5, 1)
        past = site.integers(6, 1)
        tokens = site.count(query.size(0))
        self.requests = (tokens.unsqueeze([1]) + 1 > starts).cast("int64").reduce("ReduceSum", [1]) - 1
        self.positions = past.take(0, self.requests) + tokens - starts.take(0, self.requests)
        self._lengths = (past - starts.slice(0, 0, -1) + starts.slice(0, 1, starts.size(0))).take(0, self.requests)
        if site.setting("do_rotary"):
            query, key = (_rotated(site, each, self.positions, tables) for each in (query, key))
        self.query = query
        self._site = site
        self._blocks = site.integers(7, 2).take(0, self.requests)  # [tokens, the blocks of its request]
        self._block_size = site.floats(3, 4).size(1)
        if site.has(slot_mapping):
            slots = site.integers(slot_mapping, 1)
        else:
            own = site.op("GatherElements", self._blocks, (self.positions / self._block_size).unsqueeze([1]), axis=1)
            slots = own.squeeze([1]) * self._block_size + self.positions % self._block_size
        self.keys = _written(site, site.floats(3, 4), slots, key)
        self.values = _written(site, site.floats(4, 4), slots, value)

    def entries(self) -> _Entries:
        """Each request's own entries in order. A block that is not mapped has none."""
        tokens, count = self._blocks.sizes()
        places = self._site.count(count * self._block_size)
        sizes = [tokens, places.size(0), *self.keys.sizes(2)]
        keys, values = (each.take(0, self._blocks.at_least(0)).reshape(sizes) for each in (self.keys, self.values))
        mapped = _flags(self._blocks.take(1, places / self._block_size) > -1)
        return _Entries(keys, values, mapped * _flags(places < self._lengths.unsqueeze([1])))


def _heads(site: StandInSite, rank: int) -> list[Tensor]:
    """Queries, keys and values, each with its last axis split into heads. They may all be packed in the first input."""
    counts = [site.setting("num_heads"), site.setting("kv_num_heads"), site.setting("kv_num_heads")]

    def split(x: Tensor, count: int) -> Tensor:
        return x.reshape([*x.sizes(0, rank - 1), count, x.size(rank - 1) / count])

    if site.has(1):
        return [split(site.floats(slot, rank), count) for slot, count in enumerate(counts)]
    packed = split(site.floats(0, rank), sum(counts))
    return [packed.slice(rank - 1, sum(counts[:part]), sum(counts[: part + 1])) for part in range(3)]


def _normalised(site: StandInSite, heads: Sequence[Tensor], gains: int) -> Sequence[Tensor]:
    if not site.has(gains):
        return heads
    query, key, value = heads
    epsilon = site.setting("qk_norm_epsilon", 1e-6)
    query = rms_normalised(query, site.floats(gains, 1), site.setting("q_norm_epsilon", epsilon))
    key = rms_normalised(key, site.floats(gains + 1, 1), site.setting("k_norm_epsilon", epsilon))
    return query, key, value


def _rotated(site: StandInSite, x: Tensor, positions: Tensor, tables: int) -> Tensor:
    """The rotary embedding of as many channels as the tables have angles for, from `rotary_offset` on."""
    cos, sin = (site.floats(slot, 2).take(0, positions).unsqueeze([1]) for slot in (tables, tables + 1))
    half = cos.size(2)
    start = site.setting("rotary_offset", 0)
    stop = half * 2 + start
    axis = 3 if site.setting("rotary_interleaved") else 2
    pairs = x.slice(2, start, stop).reshape([*x.sizes(0, 2), *((half, 2) if axis == 3 else (2, half))])
    a, b = (pairs.take(axis, site.constant(index)) for index in (0, 1))
    turned = site.op("Concat", (a * cos - b * sin).unsqueeze([axis]), (a * sin + b * cos).unsqueeze([axis]), axis=axis)
    turned = turned.reshape([*x.sizes(0, 2), half * 2])
    return site.op("Concat", x.slice(2, 0, start), turned, x.slice(2, stop, x.size(2)), axis=2)


def _grown(site: StandInSite, slot: int, new: Tensor, batch: Tensor, room: Tensor) -> Tensor:
    """A contiguous cache as [batch, room, key heads, head size], with zeros after what it held."""
    if not site.has(slot):
        zeros = site.op("Expand", site.constant(0, "float32"), site.vector([batch, room, *new.sizes(1)]))
        return site.cast(zeros, "float32", 4)
    past = site.floats(slot, 4)
    return past.pad([0, 0], [room - past.size(2), 0]).transpose([0, 2, 1, 3])


def _written(site: StandInSite, cache: Tensor, slots: Tensor, new: Tensor) -> Tensor:
    """The cache with each token's heads in its slot, counted over the first two axes. A slot below 0 is left out."""
    count = cache.size(0) * cache.size(1)
    with_spare_row = cache.reshape([count, *cache.sizes(2)]).pad([0, 0, 0], [1, 0, 0])
    rows = site.where(slots < 0, count, slots).unsqueeze([1])
    stored = site.cast(site.cast(new, site.dtype, 3), "float32", 3)  # What is read back has the cache's precision.
    return site.op("ScatterND", with_spare_row, rows, stored).slice(0, 0, count).reshape(cache.sizes())


def _flags(condition: Tensor) -> Tensor:
    return condition.cast("float32")


def _ages(site: StandInSite, positions: Tensor, entries: _Entries) -> Tensor:
    """How far each entry lies before each token."""
    return positions.unsqueeze([1]) - site.count(entries.keys.size(1))


def _causal(site: StandInSite, positions: Tensor, entries: _Entries) -> Tensor:
    if not site.setting("is_causal", 1):
        return site.constant(1, "float32")
    return _flags(_ages(site, positions, entries) > -1)


def _in_window(site: StandInSite, positions: Tensor, entries: _Entries) -> Tensor:
    window = site.setting("local_window_size", -1)
    return _flags(_ages(site, positions, entries) < window) if window > 0 else site.constant(1, "float32")


def _chosen(
    site: StandInSite, main: _Entries, auxiliary: _Entries | None, positions: Tensor, selection: int
) -> list[_Entries]:
    """What a sparse attention reads: the selected entries, and perhaps a local window of the main cache too."""
    main = replace(main, visible=main.visible * _causal(site, positions, main))
    source = main if site.setting("selected_kv_source", "main") == "main" else auxiliary
    with_window = site.setting("attention_mode", "selected_only") == "local_plus_selected"
    # The specification leaves open whether an entry that is both selected and in the window counts twice.
    require(source is not None and not (with_window and source is main))
    assert source is not None
    indices = site.integers(selection, 2)
    counted = _flags(site.count(indices.size(1)) < site.integers(selection + 1, 1).unsqueeze([1]))
    hits = _flags(indices.unsqueeze([2]).equals(site.count(source.keys.size(1)))) * counted.unsqueeze([2])
    selected = replace(source, visible=source.visible * hits.reduce("ReduceSum", [1]).at_most(1))
    if not with_window:
        return [selected]
    return [replace(main, visible=main.visible * _in_window(site, positions, main)), selected]


def _attended(site: StandInSite, query: Tensor, sources: Sequence[_Entries], sink: int) -> Tensor:
    """One softmax over all the sources, as [tokens, heads * head size]. A token that sees nothing gets zeros."""
    keys = site.op("Concat", *(each.keys for each in sources), axis=1)
    values = site.op("Concat", *(each.values for each in sources), axis=1)
    visible = site.op("Concat", *(each.visible for each in sources), axis=1).unsqueeze([1])
    tokens, heads, head = query.sizes()
    in_groups = [tokens, keys.size(2), heads / keys.size(2)]
    scores = site.op("MatMul", query.reshape([*in_groups, head]), keys.transpose([0, 2, 3, 1]))
    scores = scores.reshape([tokens, heads, keys.size(1)])
    scores = scores * (site.setting("scale") or 1 / site.op("Sqrt", head.cast("float32")))
    if cap := site.setting("softcap"):
        scores = site.op("Tanh", scores / cap) * cap
    shares = _shares(site, site.where(visible > 0, scores, _HIDDEN), visible, sink)
    y = site.op("MatMul", shares.reshape([*in_groups, keys.size(1)]), values.transpose([0, 2, 1, 3]))
    return y.reshape([tokens, heads * head])


def _shares(site: StandInSite, scores: Tensor, visible: Tensor, sink: int) -> Tensor:
    """A sink is one more score for each head, with no value behind it."""
    if site.has(sink):
        idle = site.floats(sink, 1).unsqueeze([1])
    else:
        idle = site.constant(0 if site.setting("smooth_softmax") == 1 else 2 * _HIDDEN, "float32")
    largest = site.op("Max", scores.reduce("ReduceMax", [2], keep=True), idle)
    weights = site.op("Exp", scores - largest) * visible
    total = weights.reduce("ReduceSum", [2], keep=True) + site.op("Exp", idle - largest)
    return weights / total.at_least(_SMALLEST_SUM)
