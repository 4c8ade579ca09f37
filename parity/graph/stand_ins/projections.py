"""A normalisation and the quantised projections that read it, which the runtime fuses for WebGPU."""

from __future__ import annotations

from parity.graph.rewrites.builder import Tensor, require
from parity.graph.stand_ins.site import CONTRIB, StandInSite, rms_normalised, silu, stand_in


@stand_in("MatMulNBitsMlp")
def gated_projection(site: StandInSite) -> list[Tensor]:
    require(site.setting("activation") in ("silu", "swish"))
    x, total = _normalised_input(site, site.setting("epsilon", 1e-5))
    gate, up = (_projected(site, x, slot, site.setting("N")) for slot in (3, 6))
    return [silu(gate) * up, total]


@stand_in("MatMulNBitsQkv")
def attention_projections(site: StandInSite) -> list[Tensor]:
    x, total = _normalised_input(site, site.setting("epsilon", 1e-6))
    query = _projected(site, x, 3, site.setting("Nq"))
    key, value = (_projected(site, x, slot, site.setting("Nkv")) for slot in (6, 9))
    return [query, key, value, total]


def _normalised_input(site: StandInSite, epsilon: float) -> tuple[Tensor, Tensor]:
    """What the projections read, and the sum of the input and the skip."""
    total = site.floats(0, None)
    if site.has(1):
        total = total + site.floats(1, None)
    return rms_normalised(total, site.floats(2, 1), epsilon) if site.has(2) else total, total


def _projected(site: StandInSite, x: Tensor, slot: int, columns: int) -> Tensor:
    """The weight is in `slot`, and its scales and bias follow it."""
    settings = {name: site.setting(name) for name in ("K", "bits", "block_size", "accuracy_level")}
    inputs = [site.cast(x, site.dtype, None), site.as_it_is(slot), site.as_it_is(slot + 1)]
    (product,) = site.node("MatMulNBits", inputs, {**settings, "N": columns}, domain=CONTRIB)
    y = site.cast(product, "float32", None)
    return y + site.floats(slot + 2, 1) if site.has(slot + 2) else y
