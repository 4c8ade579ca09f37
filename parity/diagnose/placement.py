"""Where each node ran, and why those on the CPU did."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Collection, Container, Iterable, Mapping
from dataclasses import replace

from parity.diagnose.fallbacks import advice
from parity.records.graph import NodeFacts
from parity.records.jobs import Event, Loaded, PlacedNode
from parity.records.results import CpuNode, CpuReason, Finding, Placement, Severity

CPU = "CPUExecutionProvider"
_ALL_ON = re.compile(r"All nodes placed on \[(\w+)\]\. Number of nodes: (\d+)")
_SOME_ON = re.compile(r"Node\(s\) placed on \[(\w+)\]")
_LISTED = re.compile(r"VerifyEachNodeIsAssignedToAnEp\]   (\S+) \((.*)\)", re.DOTALL)
_NO_KERNEL = re.compile(r"kernel not found in registries for Op type: (\S+) node name: (.*)")
_VERBOSE = re.compile(r"\[[VI]:onnxruntime")
_INSERTED = ("Transpose", "Cast")
# The runtime logs the same line for a missing kernel and a missing type. These have a WebGPU kernel for floats.
_HAS_KERNEL = set(
    """
    Abs Add ArgMax ArgMin Cast Clip Concat Conv CumSum DequantizeLinear Div Einsum Equal Exp Expand Flatten Gather
    GatherElements GatherND Gemm Greater GreaterOrEqual Identity Less LessOrEqual MatMul Max MaxPool Min Mul Neg Pad
    Pow Range ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum Relu Reshape Resize ScatterElements ScatterND
    Sigmoid Slice Softmax Split Sqrt Squeeze Sub Tanh Tile Transpose Unsqueeze Where
    """.split()
)


def nodes_in_log(events: Iterable[Event]) -> tuple[PlacedNode, ...] | None:
    """From one session's verbose log. Where all are on one provider the log counts them, and names few or none."""
    nodes: list[PlacedNode] | None = None
    provider = ""
    refused: dict[str, str] = {}
    for event in events:
        text = re.sub(r"\x1b\[[\d;]*m", "", event.text).rstrip()
        if match := _NO_KERNEL.search(text):
            refused[match[2]] = match[1]
        elif match := _ALL_ON.search(text):
            named = [PlacedNode(name, op, CPU) for name, op in refused.items()] if match[1] == CPU else []
            nodes = named[: int(match[2])] + [PlacedNode("", "", match[1])] * (int(match[2]) - len(named))
        elif match := _SOME_ON.search(text):
            provider, nodes = match[1], nodes or []
        elif nodes is not None and (match := _LISTED.search(text)):
            nodes.append(PlacedNode(match[2], match[1], provider))
        elif "Node placements" in text:
            nodes = []
    return None if nodes is None else tuple(nodes)


def without_verbose_log(loaded: Loaded) -> Loaded:
    """With the placement taken from the verbose log, and without that log's thousands of lines."""
    nodes = nodes_in_log(loaded.events) if loaded.nodes is None else loaded.nodes
    events = tuple(
        event
        for event in loaded.events
        if event.kind not in ("log", "console") or not _VERBOSE.search(event.text, 0, 80)
    )
    return replace(loaded, nodes=nodes, events=events)


def read_placement(
    loaded: Loaded, provider: str, graph: Callable[[], Mapping[str, NodeFacts]], forced: Collection[str] = ()
) -> Placement | None:
    """`graph` is called only where it is needed, as it takes shape inference."""
    nodes = nodes_in_log(loaded.events) if loaded.nodes is None else loaded.nodes
    if nodes is None:
        return None
    nodes = tuple(node for node in nodes if not node.op.startswith("Memcpy"))
    all_on_provider = all(node.provider != CPU for node in nodes)
    if provider == CPU or (all_on_provider and len(nodes) < 2):
        return Placement(len(nodes), 0, (), provider)
    facts = graph()
    if loaded.extra.get("provider") == CPU:  # A policy chose it, so no node had the chance to run elsewhere.
        named = [(node.name, node.op) for node in nodes if node.op] or [(n.name, n.op) for n in facts.values()]
        return Placement(0, len(nodes), tuple(CpuNode(name, op, "forced") for name, op in named), CPU)
    own = [(node, own_name(node.name, facts)) for node in nodes]
    if facts:
        own = [(node, name) for node, name in own if node.op not in _INSERTED or _is_users(node, name, facts)]
    on_provider = [node for node, _ in own if node.provider != CPU]
    if all_on_provider:  # The log then names no node, so those that the runtime inserted show only as a surplus.
        return Placement(min(len(on_provider) or len(nodes), len(facts) or len(nodes)), 0, (), provider)
    on_cpu = [(name, node.op) for node, name in own if node.provider == CPU and node.op]
    if unlisted := len(own) - len(on_provider) - len(on_cpu):
        listed = {name for name, _ in on_cpu}
        rest = [(each.name, each.op) for each in facts.values() if each.name not in listed]
        on_cpu += (rest or [("?", "?")] * unlisted)[:unlisted]
    working = _HAS_KERNEL | {node.op for node in on_provider}
    cpu_nodes = tuple(_explained(name, op, facts.get(name), working, forced) for name, op in on_cpu)
    return Placement(len(on_provider), len(cpu_nodes), cpu_nodes, provider)


def _is_users(node: PlacedNode, name: str, facts: Mapping[str, NodeFacts]) -> bool:
    return (name == node.name and name in facts and facts[name].op == node.op) or name.startswith("_inlfunc_")


def own_name(name: str, known: Container[str]) -> str:
    """The optimiser names what it rewrites after the original."""
    stem = name
    while stem not in known:
        shorter = re.sub(r"(_token_\d+|_nchwc|_nhwc|/\w+(Fusion|Transformer)/?|/duplicated)$", "", stem)
        if shorter == stem:
            return name
        stem = shorter
    return stem


def _explained(name: str, op: str, facts: NodeFacts | None, working: set[str], forced: Collection[str]) -> CpuNode:
    types = facts.types if facts else ()
    reason: CpuReason = "no kernel"
    if name in forced:
        reason = "forced"
    elif facts.shape_arithmetic if facts else op in ("Shape", "Size"):
        reason = "shape arithmetic"
    elif op in working and (not types or set(types) - {"float32", "float16"}):
        reason = "unsupported type"
    return CpuNode(name, op, reason, types)


def summarise(nodes: Iterable[CpuNode]) -> str:
    """As "36 MatMulInteger (no kernel), Sub 'a' (unsupported type: int64)"."""
    groups: dict[tuple[str, str], list[str]] = {}
    for node in nodes:
        odd = [name for name in node.types if name not in ("float32", "float16")][:1]
        reason = ": ".join([node.reason, *odd]) if node.reason == "unsupported type" else node.reason
        groups.setdefault((node.op, reason), []).append(node.node)
    counts = Counter({key: len(names) for key, names in groups.items()})
    parts = [
        f"{count} {op} ({reason})" if count > 1 else f"{op} '{groups[op, reason][0]}' ({reason})"
        for (op, reason), count in counts.most_common(6)
    ]
    return ", ".join(parts) + (f", and {len(counts) - 6} more kinds" if len(counts) > 6 else "")


def fallback_finding(placement: Placement, exceeds: bool, allowed: str) -> Finding | None:
    """An error where more ran on the CPU than allowed; else a warning for what is beyond shape arithmetic."""
    shown = placement.cpu_nodes if exceeds and (allowed == "none" or placement.all_on_cpu) else placement.beyond_shapes
    if not exceeds and not shown:
        return None
    severity: Severity = "error" if exceeds else "info" if allowed == "all" else "warning"
    if placement.provider == CPU:
        fix = "See what this machine has with `parity doctor`, and name a provider with --ep, or --policy prefer_cpu."
        return Finding("cpu-fallback", severity, "The policy found no such device, and ran every node on the CPU.", fix)
    count = "Every node" if placement.all_on_cpu else f"{len(shown)} node{'s' * (len(shown) != 1)}"
    message = f"{count} ran on the CPU: {summarise(shown)}." if shown else "The runtime needs the CPU for this model."
    if not exceeds and all(node.reason == "forced" for node in shown):
        return Finding("cpu-fallback", "info", message)
    fix = advice(placement) + f" Or allow more than --allow-fallback {allowed}." * exceeds
    return Finding("cpu-fallback", severity, message, fix.strip())
