"""What the layers that cannot read a model need to know about one."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class NodeFacts:
    name: str
    op: str
    types: tuple[str, ...]  # Of its inputs and outputs, as far as they can be inferred.
    shape_arithmetic: bool


@dataclass(frozen=True)
class Traits:
    """What decides how far a model's outputs may drift."""

    half_precision: bool = False
    quantises: bool = False  # At run time. Quantised weights alone do not count.
    random_outputs: tuple[str, ...] = ()
    random_nodes: tuple[str, ...] = ()
