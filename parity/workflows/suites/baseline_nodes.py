"""Matches the nodes of a baseline entry to this run's. Exporters number their nodes, and each export does so anew."""

from __future__ import annotations

import hashlib
import json
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from parity.records.results import CpuNode, Culprit
from parity.workflows.suites.baseline_file import BaselineEntry

# A counter at the end of a name, or of one of its scopes: `Gather_12`, `Relu#3`, `/layers.4/attn_1/Cast`.
_COUNTER = re.compile(r"(?:[_#.]|(?<=/))\d+(?=/|$)")
# Names that say nothing but the operator and a number: `node_Gather_12`, `node_index`, `Gather_12`, `n12`.
_ANONYMOUS = re.compile(r"node_\w+|[A-Z]\w*[_#]\d+|n\d+")


@dataclass(frozen=True)
class _Node:
    name: str
    kind: str  # Its operator, then what else tells it from others. Empty if the entry does not say.

    @cached_property
    def op(self) -> str:
        return self.kind.partition(" ")[0]

    @cached_property
    def stem(self) -> str:
        return _COUNTER.sub("", self.name)

    @cached_property
    def anonymous(self) -> bool:
        return bool(_ANONYMOUS.fullmatch(self.name))


def cpu_kinds(nodes: Iterable[CpuNode]) -> dict[str, str]:
    """Return each node's kind: its operator and types, which are what puts a node on the CPU."""
    return {node.node: " ".join((node.op, *node.types)) for node in nodes}


def culprit_kinds(culprits: Iterable[Culprit]) -> dict[str, str]:
    """Return each culprit's kind: its operator, and a digest of what picks the kernel, its attributes and inputs."""
    kinds = {}
    for culprit in culprits:
        form = [culprit.attributes, [(each.dtype, each.shape) for each in culprit.inputs]]
        digest = hashlib.sha256(json.dumps(form, sort_keys=True).encode()).hexdigest()
        kinds[culprit.node] = f"{culprit.op} {digest[:8]}"
    return kinds


def worth_recording(kinds: Mapping[str, str]) -> dict[str, str]:
    """Keep only the kinds of nodes that an exporter named. A name that a person gave does not change."""
    nodes = (_Node(name, kind) for name, kind in sorted(kinds.items()))
    return {node.name: node.kind for node in nodes if node.anonymous or node.stem != node.name or "/" in node.name}


def with_current_names(known: BaselineEntry, now: BaselineEntry) -> BaselineEntry:
    """Return the baseline's entry, with each of its nodes under the name that it has in this run."""
    on_cpu = _renaming(_nodes(known.cpu_nodes, known.cpu_kinds), _nodes(now.cpu_nodes, now.cpu_kinds), _CPU_RULES)
    blamed = _renaming(_nodes(known.culprits, known.culprit_kinds), _nodes(now.culprits, now.culprit_kinds), _RULES)
    return replace(
        known,
        cpu_nodes=tuple(on_cpu.values()),
        culprits=tuple(blamed.values()),
        throws=tuple(blamed.get(name, name) for name in known.throws),
    )


def _nodes(names: Iterable[str], kinds: Mapping[str, str]) -> list[_Node]:
    return [_Node(name, kinds.get(name, "")) for name in names]


def _unchanged(old: _Node, new: _Node) -> bool:
    return old.name == new.name and old.kind in ("", new.kind)


def _renumbered(old: _Node, new: _Node) -> bool:
    return old.kind == new.kind != "" and old.stem == new.stem


def _named_by_another_exporter(old: _Node, new: _Node) -> bool:
    return old.kind == new.kind != "" and (old.anonymous or new.anonymous)


def _same_name_and_operator(old: _Node, new: _Node) -> bool:
    return old.name == new.name and old.op == new.op


def _renumbered_by_name_alone(old: _Node, new: _Node) -> bool:
    """Match a node of an entry that has no kinds. A name like `node_12` does not even tell its operator."""
    return not old.kind and old.stem == new.stem and old.stem not in ("", "node")


_Rule = Callable[[_Node, _Node], bool]
_RULES: tuple[_Rule, ...] = (_unchanged, _renumbered, _named_by_another_exporter, _same_name_and_operator)
_CPU_RULES = (*_RULES, _renumbered_by_name_alone)  # Too weak for a culprit: another Conv may have another fault.


def _renaming(recorded: Sequence[_Node], present: Sequence[_Node], rules: Iterable[_Rule]) -> dict[str, str]:
    """Map each recorded name to the current one, trying the rules in order.

    Nodes pair one to one, so a second node of a known kind still counts as new.
    """
    names: dict[str, str] = {}
    unpaired = list(present)
    for same_node in rules:
        for old in recorded:
            if old.name in names:
                continue
            new = next((each for each in unpaired if same_node(old, each)), None)
            if new:
                names[old.name] = new.name
                unpaired.remove(new)
    in_use = {node.name for node in present}
    for old in recorded:
        # A node that is gone must not be taken for the one that now has its name.
        names.setdefault(old.name, f"{old.name} ({old.op})" if old.name in in_use else old.name)
    return names
