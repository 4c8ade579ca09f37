"""Resize and GridSample, as weighted sums of gathered neighbours."""

from __future__ import annotations

import math
from functools import reduce
from itertools import product

from parity.graph.rewrites.builder import NotApplicable, Tensor, require
from parity.graph.rewrites.elementwise import rounded
from parity.graph.rewrites.registry import Cost, rewrite
from parity.graph.rewrites.site import NodeSite

_TIE = 1e-6  # The CPU provider takes a place this near to a half for a tie.


@rewrite("resize-by-axis", Cost.DECOMPOSE, "Resize", moves=True)
def resize_by_axis(site: NodeSite) -> Tensor:
    """Gathers each output's neighbours and weights them, one axis at a time.

    Coordinates are worked out in float32, as on the CPU.
    """
    require(site.opset >= 11)
    mode = site.setting("mode", "nearest")
    if mode != "nearest":
        site.widen()
    x = site.x
    require(mode == "nearest" or "float" in x.dtype)
    axes = [axis % x.rank for axis in site.setting("axes", range(x.rank))]
    cropped = site.setting("coordinate_transformation_mode") == "tf_crop_and_resize"
    steps = _scales_and_sizes(site, axes)
    copied = _keeps_its_shape(site, axes, [out for _, out in steps])
    for index, (axis, (scale, out)) in enumerate(zip(axes, steps, strict=True)):
        if scale.array is not None and scale.known() == 1:
            continue
        size = x.size(axis)
        region = site.setting("roi")[index :: len(axes)] if cropped else []
        places = _places(site, scale, size.cast("float32"), out, region)
        places = site.where(copied, site.count(out).cast("float32"), places)
        if cropped or mode == "nearest":  # The CPU leaves an axis with a scale of 1 as it is.
            places = site.where(scale.equals(1), site.count(out).cast("float32"), places)
        if mode == "nearest":
            x = x.take(axis, _nearest(site, places).cast("int64").at_least(0).at_most(size - 1))
        else:
            x = _interpolated(site, x, axis, places, scale)
        if cropped:
            outside = (places < 0).cast("int64") + (places > (size - 1).cast("float32")).cast("int64") > 0
            x = x.take_or(site.setting("extrapolation_value", 0), axis, site.where(outside, -1, site.count(out)))
    return x


def _keeps_its_shape(site: NodeSite, axes: list[int], outs: list[Tensor]) -> Tensor:
    """The CPU then copies the tensor, whatever the scales."""
    changes = (site.op("Abs", out - site.x.size(axis)) for axis, out in zip(axes, outs, strict=True))
    return reduce(Tensor.__add__, changes).equals(0)


def _scales_and_sizes(site: NodeSite, axes: list[int]) -> list[tuple[Tensor, Tensor]]:
    lengths = [site.x.size(axis).cast("float32") for axis in axes]
    sizes = site.given("sizes")
    scales = site.given("scales")
    if sizes is None or sizes.dims == (0,):
        assert scales is not None
        factors = [scales.take(0, site.constant(index)) for index in range(len(axes))]
        return [(scale, (scale * length).cast("int64")) for scale, length in zip(factors, lengths, strict=True)]
    outs = [sizes.take(0, site.constant(index)) for index in range(len(axes))]
    factors = [_quotient(site, out.cast("float32"), length) for out, length in zip(outs, lengths, strict=True)]
    policy = site.setting("keep_aspect_ratio_policy", "stretch")
    if policy == "stretch":
        return list(zip(factors, outs, strict=True))
    scale = reduce(Tensor.at_most if policy == "not_larger" else Tensor.at_least, factors)
    return [(scale, (scale * length + 0.5).cast("int64")) for length in lengths]


def _places(site: NodeSite, scale: Tensor, length: Tensor, out: Tensor, region: list[float]) -> Tensor:
    """Where in the input each element of the output lies."""
    steps = site.count(out).cast("float32")
    count = out.cast("float32")
    centred = _quotient(site, steps + 0.5, scale) - 0.5
    gaps = (count - 1).at_least(1)
    match site.setting("coordinate_transformation_mode", "half_pixel"):
        case "half_pixel":
            return centred
        case "half_pixel_symmetric":
            offset = length / 2 * (1 - count / (scale * length))
            if site.setting("mode", "nearest") != "nearest":
                return offset + centred
            # The CPU adds these up in float64, which decides ties. No GPU has that, so the sizes must be fixed.
            exact = offset.cast("float64") + (steps.cast("float64") + 0.5) / scale.cast("float64") - 0.5
            return site.constant(exact.known(), "float32")
        case "pytorch_half_pixel":
            return site.where(out > 1, centred, 0)
        case "asymmetric":
            return _quotient(site, steps, scale)
        case "align_corners":
            return _quotient(site, steps * (length - 1), gaps)
        case "tf_crop_and_resize":
            start, stop = (site.constant(each, "float32") for each in region)
            spread = start * (length - 1) + _quotient(site, steps * (stop - start) * (length - 1), gaps)
            return site.where(out > 1, spread, (start + stop) * 0.5 * (length - 1))
    raise NotApplicable


def _quotient(site: NodeSite, dividend: Tensor, divisor: Tensor) -> Tensor:
    """A GPU's division may be a few steps off, which at a tie picks another nearest element than the CPU does.

    So the remainder is worked out exactly, from products of half the digits, and its share is added.
    """
    rough = dividend / divisor
    by_power_of_two = divisor.array is not None and math.frexp(divisor.known())[0] == 0.5
    if site.setting("mode", "nearest") != "nearest" or rough.array is not None or by_power_of_two:
        return rough
    rough_high, rough_low = _halves(rough)
    divisor_high, divisor_low = _halves(divisor)
    product = rough * divisor
    lost = rough_high * divisor_high - product + rough_high * divisor_low + rough_low * divisor_high
    remainder = dividend - product - (lost + rough_low * divisor_low)
    return rough + remainder / divisor


def _halves(x: Tensor) -> tuple[Tensor, Tensor]:
    """Two float32 numbers of 12 binary digits each, whose sum is x."""
    scaled = x * (2**12 + 1)
    high = scaled - (scaled - x)
    return high, x - high


def _nearest(site: NodeSite, places: Tensor) -> Tensor:
    mode = site.setting("nearest_mode", "round_prefer_floor")
    if mode in ("floor", "ceil"):
        return site.op(mode.title(), places)
    floor = site.op("Floor", places)
    past_half = places - floor - 0.5
    return floor + (past_half > (_TIE if mode == "round_prefer_floor" else -_TIE)).cast("float32")


def _weights(distance: Tensor, cubic: float | None) -> Tensor:
    """`cubic` is the coefficient of the cubic filter, or None for the linear one."""
    t = distance.builder.op("Abs", distance)
    if cubic is None:
        return (1 - t).at_least(0)
    near = ((cubic + 2) * t - (cubic + 3)) * t * t + 1
    far = (((t - 5) * t + 8) * t - 4) * cubic
    return t.builder.where(t < 1, near, t.builder.where(t < 2, far, 0))


def _interpolated(site: NodeSite, x: Tensor, axis: int, places: Tensor, scale: Tensor) -> Tensor:
    cubic = site.setting("cubic_coeff_a", -0.75) if site.setting("mode") == "cubic" else None
    squeeze = min(scale.known(), 1) if site.setting("antialias") else 1
    reach = math.ceil((1 if cubic is None else 2) / squeeze)
    taps = site.op("Floor", places).cast("int64") + (site.count(2 * reach) + (1 - reach)).unsqueeze([1])
    weights = _weights((taps.cast("float32") - places) * squeeze, cubic)
    last = x.size(axis) - 1
    if site.setting("exclude_outside"):
        weights = weights * ((taps > -1) & (taps < last + 1)).cast("float32")
    total = weights.reduce("ReduceSum", [0], keep=True)
    weights = (weights / site.where(total.equals(0), 1, total)).cast(x.dtype).along(axis, x.rank + 1)
    return _weighted(x.take(axis, taps.at_least(0).at_most(last)), weights).reduce("ReduceSum", [axis])


def _weighted(values: Tensor, weights: Tensor) -> Tensor:
    """A value with no weight counts for nothing, even if it is infinite."""
    return values.builder.where(weights.equals(0), 0, values * weights)


@rewrite("sample-by-gather", Cost.DECOMPOSE, "GridSample", moves=True)
def sample_by_gather(site: NodeSite) -> Tensor:
    """Gathers the neighbours of each grid point and weights them.

    Places stay floats until the Gather, since the GPU has no int64.
    """
    site.widen()
    x = site.x
    grid = _finite(site.operands[1])
    axes = range(2, x.rank)
    lengths = [x.size(axis).cast("float32") for axis in axes]
    batch, channels = x.sizes(0, 2)
    table = x.transpose([0, *axes, 1]).reshape([batch * site.product(x.sizes(2)), channels])
    parts = [grid.cast("float32").take(x.rank - 1, site.constant(x.rank - 1 - axis)) for axis in axes]
    terms = []
    for corner in product(*(_neighbours(site, part, length) for part, length in zip(parts, lengths, strict=True))):
        row = site.count(batch).cast("int32").along(0, x.rank - 1)
        weight = site.constant(1, "float32")
        for (place, share), length in zip(corner, lengths, strict=True):
            row = row * length.cast("int32") + place.cast("int32")
            weight = weight * share
        terms.append(_weighted(table.take(0, row), weight.cast(x.dtype).unsqueeze([x.rank - 1])))
    return reduce(Tensor.__add__, terms).transpose([0, x.rank - 1, *range(1, x.rank - 1)])


def _finite(grid: Tensor) -> Tensor:
    """The CPU provider reads NaN, and what is too far out to be an index, as -1."""
    return grid.builder.where(grid.builder.op("Abs", grid) < 2.0**60, grid, -1)


def _neighbours(site: NodeSite, coordinate: Tensor, length: Tensor) -> list[tuple[Tensor, Tensor]]:
    """Along one axis: each place that is read, and its weight."""
    mode = site.setting("mode", "linear").removeprefix("bi")
    padding = site.setting("padding_mode", "zeros")
    corners = site.setting("align_corners", 0)
    place = (coordinate + 1) / 2 * (length - 1) if corners else ((coordinate + 1) * length - 1) / 2
    if mode == "nearest":
        taps = [(rounded(place), place * 0 + 1)]
    else:
        floor = site.op("Floor", place)
        cubic = -0.75 if mode == "cubic" else None
        taps = [(floor + step, _weights(floor + step - place, cubic)) for step in ((-1, 0, 1, 2) if cubic else (0, 1))]
    found = []
    for tap, weight in taps:
        if padding == "reflection":
            period = (2 * (length - 1) if corners else 2 * length).at_least(1)
            tap = tap - site.op("Floor", (tap + 0.5) / period) * period
            tap = tap.at_most(period - tap - (0 if corners else 1))
        inside = tap.at_least(0).at_most(length - 1)
        found.append((inside, weight * inside.equals(tap).cast("float32") if padding == "zeros" else weight))
    return found
