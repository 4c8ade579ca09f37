"""Rewrites that compute a node's function with other kernels. Importing a module of rules registers them."""

from parity.graph.rewrites import (  # noqa: F401
    elementwise,
    fused,
    general,
    grouped_attention,
    movement,
    products,
    quantised,
    reductions,
    sampling,
    windows,
)
from parity.graph.rewrites.draft import Draft
from parity.graph.rewrites.registry import RULES, Cost, Rule, rules_for

__all__ = ["RULES", "Cost", "Draft", "Rule", "rules_for"]
