"""Where each node ran, and why those on the CPU did."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Container, Iterable, Mapping, Sequence
from dataclasses import replace

from parity.diagnose.fallbacks import advice
from parity.records.graph import NodeFacts
from parity.records.jobs import Event, Loaded, PlacedNode
from parity.records.results import CpuNode, CpuReason, Finding, Placement, Severity

CPU = "CPUExecutionProvider"
_ALL_ON = re.compile(r"All nodes placed on \[(\w+)\]\. Number of nodes: (\d+)")
_SOME_ON = re.compile(r"Node\(s\) placed on \[(\w+)\]")
_LISTED_NODE = re.compile(r"VerifyEachNodeIsAssignedToAnEp\]   (\S+) \((.*)\)", re.DOTALL)
_NO_KERNEL = re.compile(r"kernel not found in registries for Op type: (\S+) node name: (.*)")
_VERBOSE = re.compile(r"\[[VI]:onnxruntime")
_INSERTED_OPS = ("Transpose", "Cast")  # The optimiser adds nodes of these types.
_ADDED_SUFFIX = re.compile(r"(_token_\d+|_nchwc|_nhwc|/\w+(Fusion|Transformer)/?|/duplicated)$")
_GPU_FLOATS = ("float32", "float16")
_MOST_KINDS_SHOWN = 6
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
    """The nodes and their providers in one session's verbose log, or None if it has no placement."""
    nodes: list[PlacedNode] | None = None
    provider = ""
    without_kernel: dict[str, str] = {}  # The operator of each such node.
    for event in events:
        text = re.sub(r"\x1b\[[\d;]*m", "", event.text).rstrip()
        if match := _NO_KERNEL.search(text):
            op, name = match.groups()
            without_kernel[name] = op
        elif match := _ALL_ON.search(text):
            nodes = _all_nodes_on(match[1], int(match[2]), without_kernel)
        elif match := _SOME_ON.search(text):
            provider = match[1]
            nodes = nodes or []
        elif nodes is not None and (match := _LISTED_NODE.search(text)):
            op, name = match.groups()
            nodes.append(PlacedNode(name, op, provider))
        elif "Node placements" in text:
            nodes = []
    return None if nodes is None else tuple(nodes)


def _all_nodes_on(provider: str, count: int, without_kernel: Mapping[str, str]) -> list[PlacedNode]:
    """The nodes of a log that only counts them. Those that it said to have no GPU kernel get their names."""
    named = [PlacedNode(name, op, CPU) for name, op in without_kernel.items()] if provider == CPU else []
    unnamed = [PlacedNode("", "", provider)] * (count - len(named))
    return named[:count] + unnamed


def _placed_nodes(loaded: Loaded) -> tuple[PlacedNode, ...] | None:
    return nodes_in_log(loaded.events) if loaded.nodes is None else loaded.nodes


def without_verbose_log(loaded: Loaded) -> Loaded:
    """Reads the placement from the verbose log, and drops that log's thousands of lines."""
    events = tuple(event for event in loaded.events if not _is_verbose(event))
    return replace(loaded, nodes=_placed_nodes(loaded), events=events)


def _is_verbose(event: Event) -> bool:
    return event.kind in ("log", "console") and _VERBOSE.search(event.text, 0, 80) is not None


def read_placement(
    loaded: Loaded, provider: str, graph: Callable[[], Mapping[str, NodeFacts]], forced: Collection[str] = ()
) -> Placement | None:
    """Where the user's nodes ran, or None if the session did not say.

    `graph` gives the model's nodes by name. It takes shape inference, so it is called only where it is needed.
    `forced` names the nodes that the user put on the CPU.
    """
    nodes = _placed_nodes(loaded)
    if nodes is None:
        return None
    nodes = tuple(node for node in nodes if not node.op.startswith("Memcpy"))
    all_on_provider = all(node.provider != CPU for node in nodes)
    if provider == CPU or (all_on_provider and len(nodes) < 2):
        return Placement(len(nodes), 0, (), provider)
    facts = graph()
    if loaded.extra.get("provider") == CPU:
        return _cpu_by_policy(nodes, facts)
    users_nodes = _users_nodes(nodes, facts)
    if all_on_provider:
        # The log then names no node, so those that the runtime inserted show only as a surplus over the model's.
        count = min(len(users_nodes) or len(nodes), len(facts) or len(nodes))
        return Placement(count, 0, (), provider)
    return _mixed_placement(users_nodes, provider, facts, forced)


def _cpu_by_policy(nodes: Sequence[PlacedNode], facts: Mapping[str, NodeFacts]) -> Placement:
    """The placement where a device policy chose the CPU, so that no node had the chance to run elsewhere."""
    cpu_nodes = [CpuNode(node.name, node.op, "forced") for node in nodes if node.op]
    if not cpu_nodes:
        cpu_nodes = [CpuNode(node.name, node.op, "forced") for node in facts.values()]
    return Placement(0, len(nodes), tuple(cpu_nodes), CPU)


def _users_nodes(nodes: Sequence[PlacedNode], facts: Mapping[str, NodeFacts]) -> list[PlacedNode]:
    """The nodes under the names that the model gives them, without those that the optimiser inserted."""
    kept = []
    for node in nodes:
        name = own_name(node.name, facts)
        in_model = node.name in facts and facts[node.name].op == node.op
        in_function = name.startswith("_inlfunc_")
        inserted = bool(facts) and node.op in _INSERTED_OPS and not in_model and not in_function
        if not inserted:
            kept.append(PlacedNode(name, node.op, node.provider))
    return kept


def _mixed_placement(
    nodes: Sequence[PlacedNode], provider: str, facts: Mapping[str, NodeFacts], forced: Collection[str]
) -> Placement:
    on_provider = [node for node in nodes if node.provider != CPU]
    on_cpu = [(node.name, node.op) for node in nodes if node.provider == CPU and node.op]
    unnamed = len(nodes) - len(on_provider) - len(on_cpu)
    if unnamed:
        on_cpu += _guess_unnamed(unnamed, {name for name, _ in on_cpu}, facts)
    with_kernel = _HAS_KERNEL | {node.op for node in on_provider}
    cpu_nodes = tuple(_with_reason(name, op, facts.get(name), with_kernel, forced) for name, op in on_cpu)
    return Placement(len(on_provider), len(cpu_nodes), cpu_nodes, provider)


def _guess_unnamed(count: int, named: Container[str], facts: Mapping[str, NodeFacts]) -> list[tuple[str, str]]:
    """Names and operators for CPU nodes that the log only counted: the model's first nodes that it did not name."""
    others = [(node.name, node.op) for node in facts.values() if node.name not in named]
    return others[:count] or [("?", "?")] * count


def own_name(name: str, known: Container[str]) -> str:
    """The name in `known` from which the optimiser made this one by adding suffixes, else the name itself."""
    stem = name
    while stem not in known:
        shorter = _ADDED_SUFFIX.sub("", stem)
        if shorter == stem:
            return name
        stem = shorter
    return stem


def _with_reason(
    name: str, op: str, facts: NodeFacts | None, with_kernel: Container[str], forced: Collection[str]
) -> CpuNode:
    types = facts.types if facts else ()
    is_shape_arithmetic = facts.shape_arithmetic if facts else op in ("Shape", "Size")
    reason: CpuReason = "no kernel"
    if name in forced:
        reason = "forced"
    elif is_shape_arithmetic:
        reason = "shape arithmetic"
    elif op in with_kernel and (not types or set(types).difference(_GPU_FLOATS)):
        reason = "unsupported type"
    return CpuNode(name, op, reason, types, facts.source if facts else None)


def summarise(nodes: Iterable[CpuNode]) -> str:
    """One line for the nodes, such as "36 MatMulInteger (no kernel), Sub 'a' (unsupported type: int64)"."""
    groups: dict[tuple[str, str], list[str]] = {}
    for node in nodes:
        groups.setdefault((node.op, _reason_text(node)), []).append(node.node)
    largest_first = sorted(groups.items(), key=lambda group: -len(group[1]))
    parts = []
    for (op, reason), names in largest_first[:_MOST_KINDS_SHOWN]:
        subject = f"{len(names)} {op}" if len(names) > 1 else f"{op} '{names[0]}'"
        parts.append(f"{subject} ({reason})")
    if len(groups) > _MOST_KINDS_SHOWN:
        parts.append(f"and {len(groups) - _MOST_KINDS_SHOWN} more kinds")
    return ", ".join(parts)


def _reason_text(node: CpuNode) -> str:
    unsupported = [name for name in node.types if name not in _GPU_FLOATS]
    if node.reason == "unsupported type" and unsupported:
        return f"{node.reason}: {unsupported[0]}"
    return node.reason


def ran_on_cpu_text(nodes: Sequence[CpuNode]) -> str:
    count = "1 node" if len(nodes) == 1 else f"{len(nodes)} nodes"
    return f"{count} ran on the CPU: {summarise(nodes)}."


def fallback_finding(placement: Placement, exceeds: bool, allowed: str) -> Finding | None:
    """An error if more ran on the CPU than --allow-fallback allows, else a warning for all but shape arithmetic."""
    shows_shape_arithmetic = exceeds and (allowed == "none" or placement.all_on_cpu)
    shown = placement.cpu_nodes if shows_shape_arithmetic else placement.beyond_shapes
    if not exceeds and not shown:
        return None
    severity = fallback_severity(exceeds, allowed)
    if placement.provider == CPU:
        fix = "See what this machine has with `parity doctor`, and name a provider with --ep, or --policy prefer_cpu."
        return Finding("cpu-fallback", severity, "The policy found no such device, and ran every node on the CPU.", fix)
    message = _fallback_message(placement, shown)
    if not exceeds and all(node.reason == "forced" for node in shown):
        return Finding("cpu-fallback", "info", message)
    return Finding("cpu-fallback", severity, message, advice(placement))


def fallback_severity(exceeds: bool, allowed: str) -> Severity:
    if exceeds:
        return "error"
    return "info" if allowed == "all" else "warning"


def _fallback_message(placement: Placement, shown: Sequence[CpuNode]) -> str:
    if not shown:
        return "The runtime needs the CPU for this model."
    if placement.all_on_cpu:
        return f"Every node ran on the CPU: {summarise(shown)}."
    if placement.beyond_shapes and (shapes := len(shown) - len(placement.beyond_shapes)):
        return f"{ran_on_cpu_text(placement.beyond_shapes)} So did {shapes} of shape arithmetic."
    return ran_on_cpu_text(shown)
