"""What the layers that cannot read a model need to know about one."""

from __future__ import annotations

from dataclasses import dataclass

from parity.records.results import Source


@dataclass(frozen=True)
class NodeFacts:
    name: str
    op: str
    types: tuple[str, ...]  # Of its inputs and outputs, as far as they can be inferred.
    shape_arithmetic: bool
    source: Source | None = None


@dataclass(frozen=True)
class Traits:
    """What decides how far a model's outputs may drift."""

    half_precision: bool = False  # Anywhere among the nodes that run.
    half_outputs: tuple[str, ...] = ()  # Those that arithmetic in half precision reaches.
    quantised_outputs: tuple[str, ...] = ()  # Those behind a quantiser at run time. Quantised weights do not count.
    random_outputs: tuple[str, ...] = ()
    random_nodes: tuple[str, ...] = ()
    caches: tuple[str, ...] = ()  # A decoder's keys and values, from which its logits are computed.
    routers: tuple[str, ...] = ()  # The nodes that pick each token's experts. Some of their scores always nearly tie.


@dataclass(frozen=True)
class Noise:
    """What nudged runs of the reference do to an output that amplifies rounding."""

    drift: float  # The largest relative L2 error.
    smallest: float = 1.0  # The least and the greatest of their magnitudes, as ratios to the plain run's.
    largest: float = 1.0
    erratic: bool = False  # Its shape, or the places of NaN and infinity, changed.
    error: float = 0.0  # The largest `e`.
