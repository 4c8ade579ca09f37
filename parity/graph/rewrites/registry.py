"""The rules, by name. Each computes what a node computes, with other kernels."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import IntEnum, auto

from parity.graph.rewrites.builder import Tensor
from parity.graph.rewrites.site import NodeSite

Build = Callable[[NodeSite], Tensor | Sequence[Tensor]]


class Cost(IntEnum):
    """What a kind of rewrite adds to each run, least first."""

    FOLD = auto()
    SPELL_OUT = auto()
    RETYPE = auto()
    RESHAPE = auto()
    SPLIT = auto()
    UNFUSE = auto()  # Leaves ONNX's own operators, which have rules of their own.
    DECOMPOSE = auto()
    FUNCTION = auto()
    LAST_RESORT = auto()
    APART = auto()  # Changes no node, only what stands beside it.


@dataclass(frozen=True)
class Rule:
    name: str
    cost: Cost
    ops: frozenset[str]  # Empty for any operator.
    build: Build
    exact: bool  # Whether it computes the same function, to rounding.
    moves: bool  # Whether it can take a node off the CPU: it leaves no node of that operator and type.

    @property
    def does(self) -> str:
        """One sentence for reports and the reference: the first paragraph of the rule's docstring."""
        return " ".join((self.build.__doc__ or "").partition("\n\n")[0].split())


RULES: dict[str, Rule] = {}


def rewrite(
    name: str, cost: Cost, ops: str = "", *, exact: bool = True, moves: bool = False
) -> Callable[[Build], Build]:
    """Registers a rule. It raises NotApplicable, as `require` does, where it has nothing to offer."""

    def register(build: Build) -> Build:
        RULES[name] = Rule(name, cost, frozenset(ops.split()), build, exact, moves)
        return build

    return register


def cheapest_first() -> list[Rule]:
    """Names settle ties, so that no choice depends on the order of imports."""
    return sorted(RULES.values(), key=lambda rule: (rule.cost, rule.name))


def rules_for(op: str) -> list[Rule]:
    return [rule for rule in cheapest_first() if op in rule.ops or not rule.ops]
