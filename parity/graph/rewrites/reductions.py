"""Reductions, and what is built on them: running sums, Softmax and normalisations."""

from __future__ import annotations

import math
from collections.abc import Sequence

from parity.graph.rewrites.builder import Tensor, require
from parity.graph.rewrites.registry import Cost, rewrite
from parity.graph.rewrites.site import NodeSite

_COMPOSED = "ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMean ReduceSumSquare"
_REDUCTIONS = f"{_COMPOSED} ReduceMax ReduceMin ReduceProd ReduceSum"


def _reduced_axes(site: NodeSite) -> list[int]:
    axes = sorted({axis % site.x.rank for axis in site.setting("axes", [])})
    return axes if axes or site.setting("noop_with_empty_axes") else list(range(site.x.rank))


def _reduced_sizes(site: NodeSite, axes: Sequence[int]) -> list[Tensor | int]:
    kept = site.setting("keepdims", 1)
    return [1 if axis in axes else site.x.size(axis) for axis in range(site.x.rank) if kept or axis not in axes]


def _as_rows(x: Tensor, axes: Sequence[int]) -> Tensor:
    """A matrix whose rows run over these axes."""
    rest = [axis for axis in range(x.rank) if axis not in axes]
    return x.transpose([*rest, *axes]).reshape([x.builder.product([*map(x.size, part)]) for part in (rest, axes)])


def _from_rows(rows: Tensor, like: Tensor, axis: int) -> Tensor:
    order = [*(each for each in range(like.rank) if each != axis), axis]
    return rows.reshape([*map(like.size, order)]).transpose([order.index(each) for each in range(like.rank)])


@rewrite("reduce-rows", Cost.RESHAPE, _REDUCTIONS)
def reduce_rows(site: NodeSite) -> Tensor:
    """Reduces a matrix along its last axis, between two reshapes."""
    axes = _reduced_axes(site)
    return _as_rows(site.x, axes).reduce(site.op_type, [1], keep=True).reshape(_reduced_sizes(site, axes))


@rewrite("along-rows", Cost.RESHAPE, "CumSum LogSoftmax Softmax")
def along_rows(site: NodeSite) -> Tensor:
    """Works along the last axis of a matrix, between two reshapes."""
    require(site.op_type == "CumSum" or site.opset >= 13)
    axis = site.axis(-1)
    y = site.again(_as_rows(site.x, [axis]), axis=site.constant(1, "int32") if site.op_type == "CumSum" else 1)[0]
    return _from_rows(y, site.x, axis)


@rewrite("extra-axis", Cost.RESHAPE, "ArgMax ArgMin")
def extra_axis(site: NodeSite) -> Tensor:
    """Searches a tensor with one more axis.

    Where it can, it leaves the int64 result alone, which only the CPU reshapes.
    """
    axis = site.axis()
    y = site.again(site.x.unsqueeze([axis]), axis=axis + 1, keepdims=0)[0]
    return y if site.setting("keepdims", 1) else y.squeeze([axis])


def _ranked_extremes(site: NodeSite, axis: int) -> Tensor:
    """Zeros, but for the extremes: they count from 1, and the one that wins a tie is highest."""
    x = site.x
    extreme = x.reduce("ReduceMin" if site.op_type == "ArgMin" else "ReduceMax", [axis], keep=True)
    places = site.count(x.size(axis))
    ranks = places + 1 if site.setting("select_last_index") else x.size(axis) - places
    return x.equals(extreme).cast("float32") * ranks.cast("float32").along(axis, x.rank)


@rewrite("mark-the-extreme", Cost.DECOMPOSE, "ArgMax ArgMin")
def mark_the_extreme(site: NodeSite) -> Tensor:
    """Ranks the extremes so that none ties, and takes a plain ArgMax of the ranks."""
    axis = site.axis()
    return site.op("ArgMax", _ranked_extremes(site, axis), axis=axis, keepdims=site.setting("keepdims", 1))


@rewrite("place-from-rank", Cost.LAST_RESORT, "ArgMax ArgMin")
def place_from_rank(site: NodeSite) -> Tensor:
    """Ranks the extremes, and works the index out from the highest rank with no ArgMax at all.

    A row of NaN has no extreme, and still gets a place inside it.
    """
    axis = site.axis()
    rank = _ranked_extremes(site, axis).reduce("ReduceMax", [axis], keep=site.setting("keepdims", 1)).at_least(1)
    place = rank - 1 if site.setting("select_last_index") else site.x.size(axis).cast("float32") - rank
    return place.cast("int64")


@rewrite("highest-rank", Cost.DECOMPOSE, "Hardmax", moves=True)
def highest_rank(site: NodeSite) -> Tensor:
    """Marks the first maximum with ReduceMax and comparisons."""
    axis = site.axis(-1 if site.opset >= 13 else 1)
    require(site.opset >= 13 or axis == site.x.rank - 1)
    ranks = _ranked_extremes(site, axis)
    return ranks.equals(ranks.reduce("ReduceMax", [axis], keep=True).at_least(1)).cast(site.x.dtype)


@rewrite("plain-sum", Cost.DECOMPOSE, _COMPOSED, moves=True)
def plain_sum(site: NodeSite) -> Tensor:
    """Reduces with ReduceSum, and arithmetic before and after it."""
    site.widen()
    x = site.x
    axes = _reduced_axes(site)
    require("float" in x.dtype or site.op_type == "ReduceL1")

    def total(terms: Tensor) -> Tensor:
        return terms.reduce("ReduceSum", axes, keep=True)

    match site.op_type:
        case "ReduceL1":
            y = total(site.op("Abs", x))
        case "ReduceL2":
            y = site.op("Sqrt", total(x * x))
        case "ReduceSumSquare":
            y = total(x * x)
        case "ReduceLogSum":
            y = site.op("Log", total(x))
        case "ReduceMean":
            y = total(x) / site.product([*map(x.size, axes)]).at_least(1).cast(x.dtype)  # Of nothing, it is 0.
        case _:
            peak = x.reduce("ReduceMax", axes, keep=True)
            peak = site.where(site.op("Abs", peak) < float("inf"), peak, 0)
            y = site.op("Log", total(site.op("Exp", x - peak))) + peak
    return y if site.setting("keepdims", 1) else y.squeeze(axes)


@rewrite("sum-as-matmul", Cost.LAST_RESORT, "CumSum ReduceSum")
def sum_as_matmul(site: NodeSite) -> Tensor:
    """Sums by a product with a column of ones or, for a running sum, a triangle of them."""
    site.widen()
    x = site.x
    axes = [site.axis()] if site.op_type == "CumSum" else _reduced_axes(site)
    rows = _as_rows(x, axes)
    places = site.count(rows.size(1))
    terms = places.unsqueeze([1])
    if site.op_type == "ReduceSum":
        return site.op("MatMul", rows, (terms > -1).cast(x.dtype)).reshape(_reduced_sizes(site, axes))
    ahead = terms - places if site.setting("reverse") else places - terms
    triangle = (ahead > site.setting("exclusive", 0) - 1).cast(x.dtype)
    return _from_rows(_chosen_sums(site, rows, triangle), x, axes[0])


def _chosen_sums(site: NodeSite, rows: Tensor, chosen: Tensor) -> Tensor:
    """The product with a matrix of zeros and ones. An infinity times zero is NaN, so infinities are counted apart."""
    if "float" not in rows.dtype:
        return site.op("MatMul", rows, chosen)
    below = rows < math.inf  # A NaN is neither, and counts as both infinities.
    above = rows > -math.inf
    sums = site.op("MatMul", site.where(below, site.where(above, rows, 0), 0), chosen)
    for ordinary, infinity in ((below, math.inf), (above, -math.inf)):
        met = site.op("MatMul", 1 - ordinary.cast(rows.dtype), chosen) > 0
        sums = site.where(met, sums + infinity, sums)
    return sums


@rewrite("softmax-by-steps", Cost.DECOMPOSE, "LogSoftmax Softmax", moves=True)
def softmax_by_steps(site: NodeSite) -> Tensor:
    """Subtracts the maximum, exponentiates and divides by the sum, each as a node."""
    site.widen()
    axes = [site.axis(-1)] if site.opset >= 13 else range(site.axis(1), site.x.rank)
    shifted = site.x - site.x.reduce("ReduceMax", axes, keep=True)
    powers = site.op("Exp", shifted)
    total = powers.reduce("ReduceSum", axes, keep=True)
    return powers / total if site.op_type == "Softmax" else shifted - site.op("Log", total)


def normalised(x: Tensor, axes: Sequence[int], epsilon: float, *, centred: bool) -> tuple[Tensor, Tensor, Tensor]:
    """With the mean and the factor. The variance is that of the centred values, which a large mean does not spoil."""
    mean = x.reduce("ReduceMean", axes, keep=True)
    x = x - mean if centred else x
    variance = (x * x).reduce("ReduceMean", axes, keep=True)
    inverse = x.builder.op("Reciprocal", x.builder.op("Sqrt", variance + epsilon))
    return x * inverse, mean, inverse


@rewrite("centre-first", Cost.DECOMPOSE, "InstanceNormalization LayerNormalization", moves=True)
def centre_first(site: NodeSite) -> list[Tensor]:
    """Normalises step by step in float32, with the variance of the centred values."""
    by_channel = site.op_type == "InstanceNormalization"
    site.widen()
    x, scale, *bias = site.operands
    require(x.dtype != "float64")
    axes = range(2 if by_channel else site.axis(-1), x.rank)
    y, mean, inverse = normalised(x, axes, site.setting("epsilon", 1e-5), centred=True)
    y = y * (scale.along(1, x.rank) if by_channel else scale)
    if bias:
        y = y + (bias[0].along(1, x.rank) if by_channel else bias[0])
    return site.wanted(y, mean, inverse)


@rewrite("standardise", Cost.DECOMPOSE, "MeanVarianceNormalization", moves=True)
def standardise(site: NodeSite) -> Tensor:
    """Subtracts the mean, and divides by the deviation of the centred values."""
    site.widen()
    axes = site.setting("axes", [0, 2, 3])
    return normalised(site.x, [axis % site.x.rank for axis in axes], 0, centred=True)[0]


@rewrite("root-mean-square", Cost.UNFUSE, "SimplifiedLayerNormalization", moves=True)
def root_mean_square(site: NodeSite) -> list[Tensor]:
    """Divides by the root of the mean square, step by step in float32."""
    x, scale = site.operands
    require(x.dtype != "float64")
    axes = range(site.axis(-1), x.rank)
    y, _, inverse = normalised(x.cast("float32"), axes, site.setting("epsilon", 1e-5), centred=False)
    return site.wanted((y * scale.cast("float32")).cast(scale.dtype), inverse)


@rewrite("divide-by-norm", Cost.DECOMPOSE, "LpNormalization", moves=True)
def divide_by_norm(site: NodeSite) -> Tensor:
    """Divides by the norm that ReduceL1 or ReduceL2 gives.

    Zeros stay zeros, as on the CPU.
    """
    require(site.x.dtype != "float64")
    x = site.x.cast("float32")
    op = "ReduceL1" if site.setting("p", 2) == 1 else "ReduceL2"
    norm = x.reduce(op, [site.axis(-1)], keep=True)
    return site.where(norm.equals(0), 0, x / norm).cast(site.x.dtype)


@rewrite("scale-and-shift", Cost.DECOMPOSE, "BatchNormalization", moves=True)
def scale_and_shift(site: NodeSite) -> Tensor:
    """Applies the stored statistics with Sub, Mul and Add."""
    require(not site.setting("training_mode") and site.setting("spatial", 1))
    site.widen()
    x = site.x
    scale, bias, mean, variance = (each.cast(x.dtype).along(1, x.rank) for each in site.operands[1:])
    return (x - mean) * (scale / site.op("Sqrt", variance + site.setting("epsilon", 1e-5))) + bias
