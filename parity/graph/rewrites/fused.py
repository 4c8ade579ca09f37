"""ONNX Runtime's fused operators, taken apart into ONNX's own."""

from __future__ import annotations

from collections.abc import Sequence

from parity.graph.rewrites.builder import Tensor, require
from parity.graph.rewrites.reductions import normalised
from parity.graph.rewrites.registry import Cost, rewrite
from parity.graph.rewrites.site import Site

HIDDEN = -3e38  # The score of a key that comes after its query.


@rewrite("unfuse-conv", Cost.UNFUSE, "FusedConv")
def unfuse_conv(site: Site) -> Tensor:
    window = {name: value for name, value in site.attributes.items() if not name.startswith("activation")}
    y = plus(site.op("Conv", *site.inputs[:3], **window), site.input(3))
    activation, values = site.setting("activation"), site.setting("activation_params", [])
    if activation == "Clip":
        return y.at_least(values[0]).at_most(values[1])
    return site.op(activation, y, **dict(zip(("alpha", "beta"), values, strict=False))) if activation else y


@rewrite("add-then-normalise", Cost.UNFUSE, "SkipLayerNormalization SkipSimplifiedLayerNormalization", moves=True)
def add_then_normalise(site: Site) -> list[Tensor]:
    x, skip, scale = site.operands[:3]
    centred = site.op_type == "SkipLayerNormalization"
    total = plus(x.cast("float32") + skip.cast("float32"), site.input(4 if centred else 3))
    y, mean, inverse = normalised(total, [x.rank - 1], site.setting("epsilon", 1e-12), centred=centred)
    y = plus(y * scale.cast("float32"), site.input(3) if centred else None)
    return site.wanted(y.cast(x.dtype), mean, inverse, total.cast(x.dtype))


@rewrite("attend-by-steps", Cost.UNFUSE, "Attention MultiHeadAttention", moves=True)
def attend_by_steps(site: Site) -> list[Tensor]:
    """The contrib operators, with a cache that grows. ONNX's own Attention has a function body."""
    require(site.original.domain and site.x.rank == 3)
    require(not site.setting("do_rotary") and not site.setting("past_present_share_buffer"))
    if site.op_type == "MultiHeadAttention":
        require(all(each is None for each in site.inputs[8:]))
        (query, key, value), past, mask = _given_apart(site), [site.input(6), site.input(7)], site.input(4)
    else:
        (query, key, value), both, mask = _projected(site), site.input(4), site.input(3)
        past = [None if both is None else both.take(0, site.constant(index)) for index in (0, 1)]
    key, value = (
        new if old is None else site.op("Concat", old, new, axis=2) for old, new in zip(past, (key, value), strict=True)
    )
    y = site.op("MatMul", _shares(site, query, key, mask), value).transpose([0, 2, 1, 3])
    y = y.reshape([*y.sizes(0, 2), y.size(2) * y.size(3)])
    if site.op_type == "MultiHeadAttention":
        return site.wanted(y, key, value)
    return (
        site.wanted(y, site.op("Concat", key.unsqueeze([0]), value.unsqueeze([0]), axis=0)) if site.outputs[1:] else [y]
    )


def _shares(site: Site, query: Tensor, key: Tensor, mask: Tensor | None) -> Tensor:
    """Of each key in each query's result."""
    scale = site.setting("scale") or 1 / site.op("Sqrt", query.size(3).cast("float32"))
    scores = plus(site.op("MatMul", query, key.transpose([0, 1, 3, 2])).cast("float32") * scale, site.input(5))
    places = site.count(key.size(2))
    if mask is not None:  # Each row's length, or a flag for each key.
        require(mask.rank < 4)
        kept = places.cast(mask.dtype) < mask.unsqueeze([1]) if mask.rank == 1 else mask > 0
        filtered = (1 - kept.cast("float32")) * site.setting("mask_filter_value", -1e4)
        scores = scores + filtered.unsqueeze(range(1, 5 - kept.rank))
    if site.setting("unidirectional"):
        own = site.count(query.size(2)) + (key.size(2) - query.size(2))
        scores = site.where(places > own.unsqueeze([1]), HIDDEN, scores)
    return site.op("Softmax", scores, axis=3).cast(query.dtype)


def _projected(site: Site) -> list[Tensor]:
    x, weight = site.operands[:2]
    widths = site.setting("qkv_hidden_sizes") or [weight.size(1) / 3] * 3
    packed = plus(site.op("MatMul", x, weight), site.input(2))
    return [by_head(each, site.setting("num_heads")) for each in parts(packed, widths)]


def _given_apart(site: Site) -> list[Tensor]:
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
