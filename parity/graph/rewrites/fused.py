"""ONNX Runtime's fused operators, taken apart into ONNX's own."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from parity.graph.rewrites.builder import Tensor, require
from parity.graph.rewrites.reductions import normalised
from parity.graph.rewrites.registry import Cost, rewrite
from parity.graph.rewrites.site import NodeSite


@rewrite("unfuse-conv", Cost.UNFUSE, "FusedConv")
def unfuse_conv(site: NodeSite) -> Tensor:
    """Takes the fused convolution apart into a Conv, an Add and its activation."""
    site.widen()
    window = {name: value for name, value in site.attributes.items() if not name.startswith("activation")}
    y = plus(site.op("Conv", *site.inputs[:3], **window), site.input(3))
    activation = site.setting("activation")
    values = site.setting("activation_params", [])
    if activation == "Clip":
        return y.at_least(values[0]).at_most(values[1])
    return site.op(activation, y, **dict(zip(("alpha", "beta"), values, strict=False))) if activation else y


@rewrite("add-then-normalise", Cost.UNFUSE, "SkipLayerNormalization SkipSimplifiedLayerNormalization", moves=True)
def add_then_normalise(site: NodeSite) -> list[Tensor]:
    """Adds the skip connection, then normalises the sum step by step in float32."""
    x, skip, scale = site.operands[:3]
    centred = site.op_type == "SkipLayerNormalization"
    total = plus(x.cast("float32") + skip.cast("float32"), site.input(4 if centred else 3))
    y, mean, inverse = normalised(total, [x.rank - 1], site.setting("epsilon", 1e-12), centred=centred)
    y = plus(y * scale.cast("float32"), site.input(3) if centred else None)
    return site.wanted(y.cast(x.dtype), mean, inverse, total.cast(x.dtype))


@rewrite("attend-by-steps", Cost.UNFUSE, "Attention MultiHeadAttention", moves=True)
def attend_by_steps(site: NodeSite) -> list[Tensor]:
    """Takes attention apart into MatMul, masks and Softmax, in float32.

    It takes the runtime's own operators, with a cache that grows.
    """
    require(site.original.domain and site.x.rank == 3)
    site.widen()
    require(not site.setting("do_rotary") and not site.setting("past_present_share_buffer"))
    if site.op_type == "MultiHeadAttention":
        require(all(each is None for each in site.inputs[8:]))
        query, key, value = _given_apart(site)
        past = [site.input(6), site.input(7)]
        mask = site.input(4)
    else:
        query, key, value = _projected(site)
        both = site.input(4)
        mask = site.input(3)
        past = [None if both is None else both.take(0, site.constant(index)) for index in (0, 1)]
    key, value = (
        new if old is None else site.op("Concat", old, new, axis=2) for old, new in zip(past, (key, value), strict=True)
    )
    cached = site.constant(0) if past[0] is None else past[0].size(2)
    y = site.op("MatMul", _shares(site, query, key, mask, cached), value).transpose([0, 2, 1, 3])
    y = y.reshape([*y.sizes(0, 2), y.size(2) * y.size(3)])
    if site.op_type == "MultiHeadAttention":
        return site.wanted(y, key, value)
    return (
        site.wanted(y, site.op("Concat", key.unsqueeze([0]), value.unsqueeze([0]), axis=0)) if site.outputs[1:] else [y]
    )


def _shares(site: NodeSite, query: Tensor, key: Tensor, mask: Tensor | None, cached: Tensor) -> Tensor:
    """The share of each key in each query's result. The first `cached` keys come from the cache."""
    scale = site.setting("scale") or 1 / site.op("Sqrt", query.size(3).cast("float32"))
    scores = site.op("MatMul", query, key.transpose([0, 1, 3, 2])) * scale
    penalties = _penalties(site, query.size(2), key.size(2), mask, cached)
    return site.op("Softmax", plus(plus(scores, site.input(5)), penalties), axis=3)


def _penalties(site: NodeSite, queries: Tensor, keys: Tensor, mask: Tensor | None, cached: Tensor) -> Tensor | None:
    """What the mask and the order of the tokens add to the scores."""
    places = site.count(keys)
    penalties = None
    if mask is not None:  # Each row's length, or a flag for each key.
        require(mask.rank < 4)
        kept = places.cast(mask.dtype) < mask.unsqueeze([1]) if mask.rank == 1 else mask > 0
        filtered = (1 - kept.cast("float32")) * site.setting("mask_filter_value", -1e4)
        penalties = filtered.unsqueeze(range(1, 5 - kept.rank))
    if not site.setting("unidirectional"):
        return penalties
    # As on the CPU, where the new keys are more or fewer than the queries: the last query sees them all.
    rows = site.count(queries)
    last_seen = site.where(rows < queries - 1, rows + cached, keys)
    lowest = site.constant(np.finfo(np.float32).min)
    return site.where(places > last_seen.unsqueeze([1]), lowest, 0 if penalties is None else penalties)


def _projected(site: NodeSite) -> list[Tensor]:
    x, weight = site.operands[:2]
    widths = site.setting("qkv_hidden_sizes") or [weight.size(1) / 3] * 3
    packed = plus(site.op("MatMul", x, weight), site.input(2))
    return [by_head(each, site.setting("num_heads")) for each in parts(packed, widths)]


def _given_apart(site: NodeSite) -> list[Tensor]:
    given = [each for each in site.inputs[:3] if each is not None]
    require(len(given) == 3 and given[1].rank in (3, 4))
    if (bias := site.input(3)) is not None:
        widths = [each.size(2) if each.rank == 3 else each.size(1) * each.size(3) for each in given]
        given = [each + own if each.rank == 3 else each for each, own in zip(given, parts(bias, widths), strict=True)]
    return [by_head(each, site.setting("num_heads")) if each.rank == 3 else each for each in given]


def parts(x: Tensor, widths: Sequence[Tensor | int]) -> list[Tensor]:
    return [x.slice(x.rank - 1, sum(widths[:index]), sum(widths[: index + 1])) for index in range(len(widths))]


def by_head(x: Tensor, heads: int) -> Tensor:
    return x.reshape([*x.sizes(0, 2), heads, x.size(2) / heads]).transpose([0, 2, 1, 3])


def plus(x: Tensor, term: Tensor | None) -> Tensor:
    return x if term is None else x + term.cast(x.dtype)
