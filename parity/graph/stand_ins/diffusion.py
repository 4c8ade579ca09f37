"""The fused operators of diffusion models."""

from __future__ import annotations

import math

from parity.graph.rewrites.builder import Tensor
from parity.graph.stand_ins.site import StandInSite, silu, stand_in


@stand_in("BiasAdd")
def bias_add(site: StandInSite) -> list[Tensor]:
    return [site.floats(0, 3) + site.floats(1, 1) + site.floats(2, 3)]


@stand_in("BiasSplitGelu")
def bias_split_gelu(site: StandInSite) -> list[Tensor]:
    x = site.floats(0, 3) + site.floats(1, 1)
    left, right = site.node("Split", [x], {"axis": 2, "num_outputs": 2 if site.opset >= 18 else None}, outputs=2)
    return [left * right * 0.5 * (site.op("Erf", right / math.sqrt(2)) + 1)]


@stand_in("GroupNorm SkipGroupNorm")
def group_norm(site: StandInSite) -> list[Tensor]:
    channels_last = site.setting("channels_last", 1)
    x = site.floats(0, 4)
    if not channels_last:
        x = x.transpose([0, 2, 3, 1])
    if site.has(3):
        x = x + _skip_with_channels_last(site, x, channels_last=channels_last)
    if site.has(4):
        x = x + site.floats(4, 1)
    batch, height, width, channels = x.sizes()
    groups = site.setting("groups")
    grouped = x.reshape([batch, height * width, groups, channels / groups])
    centred = grouped - grouped.reduce("ReduceMean", [1, 3], keep=True)
    variance = (centred * centred).reduce("ReduceMean", [1, 3], keep=True)
    y = (centred / site.op("Sqrt", variance + site.setting("epsilon", 1e-5))).reshape(x.sizes())
    y = y * site.floats(1, 1) + site.floats(2, 1)
    if site.setting("activation"):
        y = silu(y)
    return [each if channels_last else each.transpose([0, 3, 1, 2]) for each in (y, x)]


def _skip_with_channels_last(site: StandInSite, x: Tensor, *, channels_last: bool) -> Tensor:
    """The skip has a value for each pixel and channel, or only for each channel."""
    batch, height, _, channels = x.sizes()
    skip = site.floats(3, None)
    pixels = site.cast(site.op("Size", skip), "int64", 0) / (batch * channels)
    rows = pixels.at_most(height)
    if channels_last:
        return skip.reshape([batch, rows, pixels / rows, channels])
    return skip.reshape([batch, channels, rows, pixels / rows]).transpose([0, 2, 3, 1])
