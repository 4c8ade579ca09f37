"""Pooling and convolution."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import ml_dtypes

from parity.graph.rewrites.builder import Tensor, require
from parity.graph.rewrites.registry import Cost, rewrite
from parity.graph.rewrites.site import NodeSite
from parity.model import dtypes

_MOST_GROUPS = 32
_IMPLICIT = {"auto_pad": None, "ceil_mode": None, "output_shape": None}


@dataclass(frozen=True)
class Window:
    """How a kernel moves along one axis."""

    axis: int
    kernel: int
    stride: int
    dilation: int
    size: Tensor
    before: Tensor
    after: Tensor
    out: Tensor
    transposed: bool

    @property
    def span(self) -> int:
        return (self.kernel - 1) * self.dilation + 1

    @property
    def overhang(self) -> Tensor:
        """How far the last window reaches past the input."""
        return (self.out - 1) * self.stride + self.span - self.size - self.before

    def taps(self) -> Tensor:
        """For each element of the kernel and of the output, the place that it reads. Some lie outside the input."""
        count = self.size.builder.count
        offsets = (count(self.kernel) * self.dilation).unsqueeze([1])
        if self.transposed:
            return self.unspread(count(self.out) + self.before - offsets)
        return count(self.out) * self.stride - self.before + offsets

    def unspread(self, places: Tensor) -> Tensor:
        """From places in the input spread out by the stride to places in the input. The gaps lie outside."""
        return places.builder.where((places % self.stride).equals(0), places / self.stride, -1)


def windows(site: NodeSite) -> list[Window]:
    """One for each spatial axis. Where the specification leaves room, they are as the CPU provider has them."""
    rank = site.x.rank - 2
    kernels = site.setting("kernel_shape") or [size.known() for size in site.operands[1].sizes(2)]
    strides = site.setting("strides", [1] * rank)
    dilations = site.setting("dilations", [1] * rank)
    mode = site.setting("auto_pad", "NOTSET")
    pads = site.setting("pads", [0] * 2 * rank) if mode == "NOTSET" else [0] * 2 * rank
    transposed = site.op_type == "ConvTranspose"
    found = []
    for index, (kernel, stride, dilation) in enumerate(zip(kernels, strides, dilations, strict=True)):
        size = site.x.size(2 + index)
        before = site.constant(pads[index])
        after = site.constant(pads[rank + index])
        given = Window(2 + index, kernel, stride, dilation, size, before, after, size, transposed)
        found.append(_spreading(site, given, mode) if transposed else _sliding(site, given, mode))
    return found


def _spreading(site: NodeSite, window: Window, mode: str) -> Window:
    """The window of a ConvTranspose, with its final pads and output size."""
    rank = site.x.rank - 2
    index = window.axis - 2
    whole = (window.size - 1) * window.stride + window.span + site.setting("output_padding", [0] * rank)[index]
    wanted = site.setting("output_shape", [])[-rank:]
    if wanted or mode.startswith("SAME"):
        excess = whole - (wanted[index] if wanted else window.size * window.stride)
        before, after = _shared(excess.at_least(0), mode)
        window = replace(window, before=before, after=after)
    return replace(window, out=site.constant(wanted[index]) if wanted else whole - window.before - window.after)


def _sliding(site: NodeSite, window: Window, mode: str) -> Window:
    """The window of a Conv or a pool, with its final pads and output size."""
    size = window.size
    stride = window.stride
    if mode.startswith("SAME"):
        pools = "Pool" in site.op_type
        total = ((size + (stride - 1)) / stride - 1) * stride + (window.kernel if pools else window.span) - size
        before = _shared(total if pools else site.where(total < 0, total + 1, total), mode)[0]
        window = replace(window, before=before, after=total - before)
    if not site.setting("ceil_mode"):
        return replace(window, out=(size + (window.before + window.after - window.span)) / stride + 1)
    out = (size + (window.before + window.after - window.span + (stride - 1))) / stride + 1
    # No window starts in the padding at the end.
    return replace(window, out=out.at_most((size + (window.before + (stride - 1))) / stride))


def _shared(total: Tensor, mode: str) -> tuple[Tensor, Tensor]:
    before = (total if mode == "SAME_UPPER" else total + 1) / 2
    return before, total - before


def _lowest(x: Tensor) -> float:
    require("float" in x.dtype)
    return float(ml_dtypes.finfo(dtypes.dtype_of(x.dtype)).min)


def _with_bias(site: NodeSite, y: Tensor) -> Tensor:
    return y if (bias := site.input(2)) is None else y + bias.along(1, site.x.rank)


def _steps(axes: Sequence[Window]) -> dict[str, Any]:
    return {"kernel_shape": [each.kernel for each in axes], "strides": [each.stride for each in axes]}


@rewrite("explicit-window", Cost.SPELL_OUT, "AveragePool Conv ConvTranspose MaxPool")
def explicit_window(site: NodeSite) -> list[Tensor]:
    """Spells out `auto_pad` and `ceil_mode` as pads for the input's fixed size, and every default."""
    implied = (
        site.setting("auto_pad", "NOTSET") != "NOTSET" or site.setting("ceil_mode") or site.setting("output_shape")
    )
    require(implied or not {"kernel_shape", "strides", "pads"} <= site.attributes.keys())
    axes = windows(site)
    after = [each.after if each.transposed or not implied else each.overhang.at_least(0) for each in axes]
    for each, end in zip(axes, after, strict=True):
        require(each.before > -1)
        if implied:
            _require_same_window(site, each, end)
    return site.again(**_IMPLICIT, **_steps(axes), pads=[*(each.before for each in axes), *after])


def _require_same_window(site: NodeSite, window: Window, end: Tensor) -> None:
    """With `end` as its last pad, the node must give the same size, count the same elements and be valid."""
    if window.transposed:
        require(not site.setting("output_shape") or window.before + window.after > 0)
        return
    require(window.overhang > -window.stride)
    require(not (site.setting("count_include_pad") and end > window.after))
    require("Conv" in site.op_type or window.before.at_least(end) < window.kernel)


@rewrite("ceil-as-pads", Cost.SPELL_OUT, "AveragePool MaxPool")
def ceil_as_pads(site: NodeSite) -> list[Tensor]:
    """Replaces `ceil_mode` by padding at the end, which holds at any size."""
    require(site.setting("ceil_mode") and site.setting("auto_pad", "NOTSET") == "NOTSET")
    x = site.x
    axes = windows(site)
    before = [each.before.known() for each in axes]
    after = [each.after.known() for each in axes]
    # Room for one more window, unless that would start in the padding.
    ends = [min(pad + each.stride, each.span) - 1 for pad, each in zip(after, axes, strict=True)]
    require(all(end < each.kernel for end, each in zip(ends, axes, strict=True)))
    if not site.setting("count_include_pad"):
        return site.again(ceil_mode=None, pads=[*before, *ends])
    uncounted = [0] * len(axes) + [end - pad for end, pad in zip(ends, after, strict=True)]
    return site.again(x.pad(before, after), ceil_mode=None, count_include_pad=None, pads=uncounted)


@rewrite("pad-first", Cost.RESHAPE, "MaxPool")
def pad_first(site: NodeSite) -> list[Tensor]:
    """Pads with a node of its own, which holds at any size."""
    require(len(site.outputs) == 1)
    require(
        site.setting("auto_pad", "NOTSET").startswith("SAME")
        or site.setting("ceil_mode")
        or any(site.setting("pads", []))
    )
    axes = windows(site)
    padded = site.x.pad([each.before for each in axes], [each.overhang for each in axes], _lowest(site.x))
    return site.again(padded, **_IMPLICIT, pads=None)


@rewrite("as-2d", Cost.RESHAPE, "Conv ConvTranspose")
def as_2d(site: NodeSite) -> Tensor:
    """Runs a convolution along one axis as one over a picture of one row."""
    require(site.x.rank == 3 and not site.setting("output_shape"))
    fills = {"kernel_shape": 1, "strides": 1, "dilations": 1, "output_padding": 0}
    changes = {name: [fill, *site.setting(name)] for name, fill in fills.items() if site.setting(name)}
    if pads := site.setting("pads"):
        changes["pads"] = [0, pads[0], 0, pads[1]]
    return site.again(site.x.unsqueeze([2]), site.operands[1].unsqueeze([2]), **changes)[0].squeeze([2])


@rewrite("depth-as-channels", Cost.SPLIT, "Conv")
def depth_as_channels(site: NodeSite) -> Tensor:
    """Runs a 3-D convolution as a 2-D one: the kernel's depth joins the channels, and the output's the batch."""
    require(site.x.rank == 5)
    depth, *plane = windows(site)
    x, weight = site.operands[:2]
    batch, channels = x.sizes(0, 2)
    same = site.setting("auto_pad", "").startswith("SAME")
    stacked = x.take_or(0, 2, depth.taps()).transpose([0, 3, 1, 2, 4, 5])
    y = site.op(
        "Conv",
        stacked.reshape([batch * depth.out, channels * depth.kernel, *x.sizes(3)]),
        weight.reshape([weight.size(0), weight.size(1) * depth.kernel, *weight.sizes(3)]),
        *site.operands[2:],
        group=site.setting("group", 1),
        **_steps(plane),
        dilations=[each.dilation for each in plane],
        auto_pad=site.setting("auto_pad") if same else None,
        pads=None if same else [*(each.before for each in plane), *(each.after for each in plane)],
    )
    return y.reshape([batch, depth.out, weight.size(0), *(each.out for each in plane)]).transpose([0, 2, 1, 3, 4])


@rewrite("split-groups", Cost.SPLIT, "Conv ConvTranspose")
def split_groups(site: NodeSite) -> Tensor:
    """Convolves each group with a node of its own, and joins the results."""
    groups = site.setting("group", 1)
    require(1 < groups <= _MOST_GROUPS)

    def part(tensor: Tensor, axis: int, group: int) -> Tensor:
        width = tensor.size(axis) / groups
        return tensor.slice(axis, width * group, width * (group + 1))

    parts = [
        site.again(part(site.x, 1, group), *(part(each, 0, group) for each in site.operands[1:]), group=1)[0]
        for group in range(groups)
    ]
    return site.op("Concat", *parts, axis=1)


def _by_output_channel(site: NodeSite) -> Tensor:
    """The weight of a ConvTranspose, laid out as that of a Conv."""
    weight = site.operands[1]
    groups = site.setting("group", 1)
    inputs, outputs, *kernel = weight.sizes()
    grouped = weight.reshape([groups, inputs / groups, outputs, site.product(kernel)])
    return grouped.transpose([0, 2, 1, 3]).reshape([outputs * groups, inputs / groups, *kernel])


@rewrite("spread-and-convolve", Cost.DECOMPOSE, "ConvTranspose")
def spread_and_convolve(site: NodeSite) -> Tensor:
    """Puts zeros between the elements, then runs a plain convolution with the kernel reversed."""
    x = site.x
    weight = _by_output_channel(site)
    axes = windows(site)
    require(len(axes) <= 2)
    for each in axes:
        places = site.count(each.out + (each.span - 1)) + each.before - (each.span - 1)
        x = x.take_or(0, each.axis, each.unspread(places))
        weight = weight.take(each.axis, (each.kernel - 1) - site.count(each.kernel))
    plain = {"strides": [1] * len(axes), "pads": [0, 0] * len(axes), "dilations": [each.dilation for each in axes]}
    return site.op("Conv", x, weight, *site.operands[2:], group=site.setting("group", 1), **_steps(axes) | plain)


@rewrite("conv-as-matmul", Cost.LAST_RESORT, "Conv ConvTranspose", moves=True)
def conv_as_matmul(site: NodeSite) -> Tensor:
    """Gathers every window and multiplies them by the weights, which takes memory for every window."""
    site.widen()
    x = site.x
    axes = windows(site)
    groups = site.setting("group", 1)
    weight = _by_output_channel(site) if site.op_type == "ConvTranspose" else site.operands[1]
    for each in reversed(axes):
        x = x.take_or(0, each.axis, each.taps())
    x = x.transpose([0, 1, *range(2, x.rank, 2), *range(3, x.rank, 2)])
    batch = site.x.size(0)
    maps = weight.size(0)
    outs = [each.out for each in axes]
    terms = site.product(weight.sizes(1))
    columns = x.reshape([batch, groups, terms, site.product(outs)])
    y = site.op("MatMul", weight.reshape([1, groups, maps / groups, terms]), columns)
    return _with_bias(site, y.reshape([batch, maps, *outs]))


@rewrite("pool-by-axis", Cost.DECOMPOSE, "AveragePool MaxPool", moves=True)
def pool_by_axis(site: NodeSite) -> Tensor:
    """Gathers the windows along each axis in turn, and reduces them."""
    require(len(site.outputs) == 1)
    if site.op_type == "AveragePool":
        site.widen()
    x = site.x
    for each in windows(site):
        if site.op_type == "MaxPool":
            x = x.take_or(_lowest(x), each.axis, each.taps()).reduce("ReduceMax", [each.axis])
        else:
            x = _averaged(site, x, each)
    return x


def _averaged(site: NodeSite, x: Tensor, window: Window) -> Tensor:
    taps = window.taps()
    dilated = max(site.setting("dilations", [1])) > 1
    if not site.setting("count_include_pad"):
        counted = (taps > -1) & (taps < window.size)
    elif site.opset >= 19 or site.setting("ceil_mode"):  # The CPU's kernel for these counts nothing past the pads.
        counted = taps < window.size + window.after
    else:
        return x.take_or(0, window.axis, taps).reduce("ReduceSum", [window.axis]) / window.kernel
    if dilated:  # `auto_pad` may then crop the input, and the CPU reads nothing past that.
        taps = site.where(counted, taps, -1)
    counts = counted.cast("int64").reduce("ReduceSum", [0]).at_least(1).cast(x.dtype)
    return x.take_or(0, window.axis, taps).reduce("ReduceSum", [window.axis]) / counts.along(window.axis, x.rank)


@rewrite("pool-with-places", Cost.DECOMPOSE, "MaxPool")
def pool_with_places(site: NodeSite) -> list[Tensor]:
    """Gathers the windows along each axis in turn, with each element's index beside it.

    The last axis goes first, for the CPU's order of ties.
    """
    require(len(site.outputs) == 2 and "float" in site.x.dtype)
    x = site.x
    order = [0, 1, *range(2, x.rank)[:: -1 if site.setting("storage_order") else 1]]
    places = site.count(site.product(x.sizes())).cast("int32").reshape([*map(x.size, order)]).transpose(order)
    for each in reversed(windows(site)):
        taps = each.taps()
        x = x.take_or(-math.inf, each.axis, taps)
        # Padding ties with a window of negative infinities, and then stands for its first element.
        inside = site.where(taps < 0, taps % each.dilation, taps).at_most(each.size - 1)
        places = places.take(each.axis, inside)
        first = site.op("ArgMax", x, axis=each.axis, keepdims=1)
        places = site.op("GatherElements", places, first, axis=each.axis).squeeze([each.axis])
        x = x.reduce("ReduceMax", [each.axis])
    return [x, places.cast("int64")]


@rewrite("pool-as-reduction", Cost.RESHAPE, "GlobalAveragePool GlobalMaxPool", moves=True)
def pool_as_reduction(site: NodeSite) -> Tensor:
    """Pools with ReduceMean or ReduceMax over the spatial axes."""
    site.widen()
    op = "ReduceMax" if site.op_type == "GlobalMaxPool" else "ReduceMean"
    return site.x.reduce(op, range(2, site.x.rank), keep=True)
