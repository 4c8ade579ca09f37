"""Rewrites that compute a node's function with other kernels. Importing a module of rules registers them."""

from parity.graph.rewrites import (  # noqa: F401
    elementwise,
    fused,
    general,
    grouped_attention,
    movement,
    pieces,
    products,
    quantised,
    recurrent,
    reductions,
    sampling,
    windows,
)
from parity.graph.rewrites.draft import Draft, ModelChange
from parity.graph.rewrites.registry import RULES, Cost, Rule, cheapest_first, rules_for
from parity.graph.rewrites.replacement import Replacement

__all__ = ["RULES", "Cost", "Draft", "ModelChange", "Replacement", "Rule", "cheapest_first", "rules_for"]
