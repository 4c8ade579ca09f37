"""GroupQueryAttention, taken apart into ONNX's own operators."""

from __future__ import annotations

import math

from parity.graph.rewrites.builder import Tensor, require
from parity.graph.rewrites.fused import by_head, parts, plus
from parity.graph.rewrites.registry import Cost, rewrite
from parity.graph.rewrites.site import NodeSite


@rewrite("attend-in-groups", Cost.UNFUSE, "GroupQueryAttention", moves=True)
def attend_in_groups(site: NodeSite) -> list[Tensor]:
    """Takes grouped attention apart into MatMul, masks and Softmax, in float32, with its cache and rotation.

    Each row of the batch has its own length, and the cache may be longer than any. It cannot be quantised.
    """
    require(all(each is None for each in site.inputs[12:]) and len(site.original.outputs) <= 3)
    require(site.setting("causal", 1) and not site.setting("sliding_window_cache"))
    site.widen()
    query, key, value = _heads(site)
    last = site.input(5)
    total = site.input(6)
    assert last is not None and total is not None
    batch, heads, length, head = query.sizes()
    # Places are floats, for which every build has kernels. A first prompt starts at 0, however it is padded.
    last = last.cast("float32").reshape([batch, 1, 1, 1])
    start = site.op("Relu", last + 1 - length.cast("float32"))
    own = start + site.count(length).cast("float32").unsqueeze([1])
    if site.setting("do_rotary"):
        require(site.input(9) is None)
        positions = own.reshape([batch, 1, length]).cast("int32")
        query = _turned(site, query, positions)
        key = _turned(site, key, positions)
    room = total.cast("int64").reshape([])
    room = room if (past := site.input(3)) is None else room.at_least(past.size(2))
    places = site.count(room).cast("float32")
    key, value = (_stored(site, new, site.input(slot), start, places) for new, slot in ((key, 3), (value, 4)))
    in_groups = [batch, key.size(1), heads / key.size(1) * length]
    scores = site.op("MatMul", query.reshape([*in_groups, head]), key.transpose([0, 1, 3, 2]))
    scores = scores.reshape([batch, heads, length, room])
    scores = scores * (site.setting("scale") or 1 / site.op("Sqrt", head.cast("float32")))
    shares = _shares(site, scores, site.op("Min", own, last) - places)
    y = site.op("MatMul", shares.reshape([*in_groups, room]), value).reshape([batch, heads, length, head])
    return site.wanted(y.transpose([0, 2, 1, 3]).reshape([batch, length, heads * head]), key, value)


def _heads(site: NodeSite) -> list[Tensor]:
    counts = [site.setting("num_heads"), *[site.setting("kv_num_heads")] * 2]
    given = [each for each in site.inputs[:3] if each is not None]
    if len(given) == 1:
        head = site.x.size(2) / sum(counts)
        given = parts(site.x, [head * count for count in counts])
    return [by_head(each, count) for each, count in zip(given, counts, strict=True)]


def _turned(site: NodeSite, x: Tensor, positions: Tensor) -> Tensor:
    """The rotary embedding, of as many elements of each head as the tables have angles for."""
    cos, sin = (table.take(0, positions) for table in site.inputs[7:9] if table is not None)
    half = cos.size(3)
    paired = site.setting("rotary_interleaved")
    front = x.slice(3, 0, 2 * half)
    axis = 4 if paired else 3
    pairs = front.reshape([*x.sizes(0, 3), *((half, 2) if paired else (2, half))])
    a, b = (pairs.take(axis, site.constant(index)) for index in (0, 1))
    turned = site.op("Concat", *(each.unsqueeze([axis]) for each in (a * cos - b * sin, a * sin + b * cos)), axis=axis)
    turned = turned.reshape([*x.sizes(0, 3), 2 * half])
    if x.dims[3] is not None and x.dims[3] == turned.dims[3]:
        return turned
    return site.op("Concat", turned, x.slice(3, 2 * half, x.size(3)), axis=3).reshape(x.sizes())


def _stored(site: NodeSite, new: Tensor, past: Tensor | None, start: Tensor, places: Tensor) -> Tensor:
    """The cache, with the new rows at their own places and zeros after them."""
    batch, heads, length, head = new.sizes()
    ahead = places.unsqueeze([1]) - start
    rows = site.op("Expand", ahead.at_least(0).at_most((length - 1).cast("float32")), shape=[1, heads, 1, head])
    moved = site.op("GatherElements", new, rows.cast("int32"), axis=2)
    placed = site.where(ahead < length.cast("float32"), moved, 0)
    if past is not None:
        require(past.dtype == new.dtype)
        grown = past.pad([0, 0], [places.size(0) - past.size(2), 0])
        placed = site.where(ahead < 0, grown, placed)
    return placed.reshape([batch, heads, places.size(0), head])


def _shares(site: NodeSite, scores: Tensor, age: Tensor) -> Tensor:
    """`age` is how far each key lies before each query. Padding sees what its row's last token does."""
    sizes = scores.sizes()
    if cap := site.setting("softcap"):
        scores = site.op("Tanh", scores / cap) * cap
    if (bias := site.input(10)) is not None:
        scores = plus(scores, bias.pad([0], [sizes[3] - bias.size(3)]))
    scores = site.where(age < 0, -math.inf, scores)
    if (window := site.setting("local_window_size", -1)) >= 0:
        scores = site.where(age < window, scores, -math.inf)
    if (sink := site.input(11)) is None and site.setting("smooth_softmax", 0) != 1:
        shares = site.op("Softmax", scores, axis=3)
        if bias is None:
            return shares
        # A query from which the bias hides every key gets zeros.
        return site.where(scores.reduce("ReduceMax", [3], keep=True) > -math.inf, shares, 0)
    idle = site.constant(0, "float32") if sink is None else sink.cast("float32").unsqueeze([1, 2])
    idle = site.op("Expand", idle, site.vector([*sizes[:3], 1]))
    return site.op("Softmax", site.op("Concat", scores, idle, axis=3), axis=3).slice(3, 0, sizes[3])
