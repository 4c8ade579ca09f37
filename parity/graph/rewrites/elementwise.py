"""Operators that work element by element."""

from __future__ import annotations

from functools import reduce

import numpy as np

from parity.graph.rewrites.builder import Tensor, require
from parity.graph.rewrites.registry import Cost, rewrite
from parity.graph.rewrites.site import NodeSite

_BROADCASTING = "Add And Div Equal Greater GreaterOrEqual Less LessOrEqual Max Min Mul Or Pow PRelu Sub Where Xor"


def rounded(x: Tensor) -> Tensor:
    """To the nearest whole number, and a half to the even one."""
    floor = x.builder.op("Floor", x)
    rest = x - floor
    odd = floor - x.builder.op("Floor", floor * 0.5) * 2
    return floor + (rest > 0.5).cast(x.dtype) + rest.equals(0.5).cast(x.dtype) * odd


def _log1p(x: Tensor) -> Tensor:
    """For x from 0 to 1. Adding 1 rounds a small x away, so that takes the series, to 2e-6 of its value."""
    series = x * (1 - x * (0.5 - x / 3))
    return x.builder.where(x < 0.02, series, x.builder.op("Log", x + 1))


@rewrite("whole-broadcast", Cost.SPELL_OUT, _BROADCASTING)
def whole_broadcast(site: NodeSite) -> list[Tensor]:
    """Expands every operand to the shape of the result first."""
    operands = site.operands
    require(len({each.dims for each in operands}) > 1 or None in site.x.dims)
    sizes = [site.constant(1)] * max(each.rank for each in operands)
    for each in operands:
        for axis, size in enumerate(each.sizes(), len(sizes) - each.rank):
            sizes[axis] = site.where(size.equals(1), sizes[axis], size)

    def whole(x: Tensor) -> Tensor:
        return site.op("Expand", x.cast("float32") if x.dtype == "bool" else x, shape=sizes).cast(x.dtype)

    return site.again(*map(whole, operands))


@rewrite("pass-through", Cost.FOLD, "Dropout", moves=True)
def pass_through(site: NodeSite) -> Tensor:
    """Removes a Dropout that is not training, as it drops nothing."""
    require(not site.setting("training_mode") and len(site.outputs) == 1)
    return site.x


@rewrite("power-as-product", Cost.SPELL_OUT, "Pow")
def power_as_product(site: NodeSite) -> Tensor:
    """Computes a whole power of up to 8 by multiplying."""
    exponent = site.operands[1]
    require("float" in site.x.dtype)  # The CPU raises integers as floats, which round and do not wrap.
    require(set(exponent.dims) <= {1} and exponent.rank <= site.x.rank)
    count = exponent.reshape([]).known()
    require(count in range(1, 9))
    return reduce(Tensor.__mul__, [site.x] * int(count))


@rewrite("exact-quotient", Cost.DECOMPOSE, "Div")
def exact_quotient(site: NodeSite) -> Tensor:
    """Corrects a quotient that should be a whole number.

    A GPU's division may miss it by a step, which a Floor or Ceil then makes a whole unit.
    """
    site.widen()
    a, b = site.operands
    require("float" in a.dtype)
    whole = site.op("Floor", (quotient := a / b) + 0.5)
    return site.where((whole * b).equals(a), whole, quotient)


@rewrite("by-comparison", Cost.DECOMPOSE, "Clip IsInf IsNaN Max Min PRelu Round Sign", moves=True)
def by_comparison(site: NodeSite) -> Tensor:
    """Computes the result with comparisons and Where."""
    x = site.x
    match site.op_type:
        case "IsNaN":
            return site.op("Not", x.equals(x))
        case "IsInf":
            above = site.setting("detect_positive", 1)
            below = site.setting("detect_negative", 1)
            require(above or below)
            return (site.op("Abs", x) if above and below else x).equals(float("inf" if above else "-inf"))
        case "Clip":
            return _clipped(site)
        case "PRelu":
            return site.where(x < 0, x * site.operands[1], x)
        case "Round":
            return site.where(site.op("Floor", x).equals(x), x, rounded(x))
        case "Sign":
            return site.where(x > 0, 1, site.where(x < 0, -1, x))
    pick = Tensor.at_least if site.op_type == "Max" else Tensor.at_most
    return reduce(lambda a, b: site.where(b.equals(b), pick(a, b), b), site.operands)  # A NaN on either side wins.


def _clipped(site: NodeSite) -> Tensor:
    """A bound that is left out is the largest finite value, so it clips an infinity."""
    x = site.x
    for name, bound, sign in (("min", Tensor.at_least, -1), ("max", Tensor.at_most, 1)):
        if (limit := site.given(name)) is not None:
            x = bound(x, limit.cast(x.dtype))
        elif x.dtype in ("float32", "float64"):
            x = bound(x, sign * float(np.finfo(x.dtype).max))
    return x


@rewrite("by-symmetry", Cost.DECOMPOSE, "Asinh")
def by_symmetry(site: NodeSite) -> Tensor:
    """Computes Asinh of the absolute value and restores the sign, since the usual formula cancels below zero."""
    y = site.again(site.op("Abs", site.x))[0]
    return site.where(site.x < 0, site.op("Neg", y), y)


@rewrite("by-arithmetic", Cost.DECOMPOSE, "And Mean Mish Or Selu Softplus Softsign Sum Xor", moves=True)
def by_arithmetic(site: NodeSite) -> Tensor:
    """Computes the result with simpler arithmetic, and logic on floats."""
    site.widen()
    x = site.x
    match site.op_type:
        case "Softplus" | "Mish":
            require(x.dtype == "float32")  # The series is too short for float64.
            soft = site.op("Relu", x) + _log1p(site.op("Exp", site.op("Neg", site.op("Abs", x))))
            return x * site.op("Tanh", soft) if site.op_type == "Mish" else soft
        case "Softsign":
            return x / (site.op("Abs", x) + 1)
        case "Selu":
            return site.op("Elu", x, alpha=site.setting("alpha", 1.6732632)) * float(site.setting("gamma", 1.050701))
        case "Sum" | "Mean":
            total = reduce(Tensor.__add__, site.operands)
            return total / len(site.operands) if site.op_type == "Mean" else total
    trues = x.cast("float32") + site.operands[1].cast("float32")
    return trues > 0 if site.op_type == "Or" else trues.equals(2 if site.op_type == "And" else 1)
