"""CPU fallbacks: the copies that they cause, what would remove each, and where targets differ in them."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from typing import Literal

from parity.records.analysis import Crossing, Difference, Fallback
from parity.records.jobs import Event
from parity.records.results import CpuNode, CpuReason, Placement

# Where the user sets options: in parity's flags, or in an app's call to one of two libraries.
Terms = Literal["parity", "onnxruntime-web", "transformers.js"]

_INT64_ENTRY = 'extra: { ep: { "webgpuexecutionprovider.enableInt64": "1" } }'
_ENABLE_INT64: dict[Terms, str] = {
    "parity": "--ep-options enableInt64=1",
    "onnxruntime-web": f"the session option {_INT64_ENTRY}",
    "transformers.js": f"session_options: {{ {_INT64_ENTRY} }}",
}
_COPY = re.compile(r"\] Add Memcpy(ToHost before|FromHost after) (.*) for \w+ExecutionProvider")
_QUANTISED = re.compile(r"DynamicQuantize|QLinear|QuantizeLinear|QGemm|QAttention|\w+Integer")


def crossings_in_log(events: Iterable[Event]) -> tuple[Crossing, ...]:
    """The copies between the CPU and the provider that the verbose log says were inserted."""
    crossings = []
    for event in events:
        if match := _COPY.search(event.text):
            direction, tensor = match.groups()
            crossings.append(Crossing(tensor, "cpu" if direction.startswith("ToHost") else "provider"))
    return tuple(crossings)


def fallbacks(placement: Placement, terms: Terms = "parity") -> tuple[Fallback, ...]:
    """The CPU nodes, grouped by operator, reason and remedy. Large groups come first, and shape arithmetic last."""
    groups: dict[tuple[str, CpuReason, str], list[str]] = {}
    for node in placement.cpu_nodes:
        remedy = _remedy(node, placement.provider, terms)
        groups.setdefault((node.op, node.reason, remedy), []).append(node.node)
    found = (Fallback(op, reason, tuple(nodes), fix) for (op, reason, fix), nodes in groups.items())
    return tuple(sorted(found, key=lambda each: (each.reason == "shape arithmetic", -len(each.nodes))))


def advice(placement: Placement, terms: Terms = "parity") -> str:
    """The remedies of the costliest fallbacks, for a finding."""
    groups = fallbacks(placement, terms)
    costly = [each for each in groups if each.reason not in ("shape arithmetic", "forced")]
    remedies = list(dict.fromkeys(each.fix for each in costly or groups))
    return " ".join(remedies[:3])


def _remedy(node: CpuNode, provider: str, terms: Terms) -> str:
    if node.reason == "forced" and provider == "CPUExecutionProvider":
        return "Name a provider with --ep: the policy found no such device."
    if node.reason == "forced":
        return "Take it out of forceCpuNodeNames."
    if node.reason == "shape arithmetic":
        return "Mostly harmless. Static input shapes and int32 indices remove it, which graph capture needs."
    if _QUANTISED.match(node.op) and terms == "transformers.js":
        return 'Use dtype: "fp32", "fp16" or "q4" in place of the int8 file, or device: "wasm" with its own dtype.'
    if _QUANTISED.match(node.op):
        return "Use the float32, float16 or 4-bit (MatMulNBits) export in place of the int8 one."
    if node.reason == "no kernel":
        return f"Replace {node.op} in the model by operators that the provider has, or try another opset."
    unsupported = next((name for name in node.types if name not in ("float32", "float16")), "its present type")
    if unsupported == "int64" and provider == "WebGpuExecutionProvider":
        return f"Compute in int32, or try {_ENABLE_INT64[terms]} if the values fit 32 bits."
    supported = "float32" if "float" in unsupported else "int32 or float32"
    return f"Compute in {supported} in place of {unsupported}."


def differences(placements: Mapping[str, Placement]) -> tuple[Difference, ...]:
    """The nodes that are on the CPU on some targets and not on others.

    The provider's own nodes are not compared, since each build fuses them in its own way.
    """
    cpu_nodes = {target: {node.node for node in placement.cpu_nodes} for target, placement in placements.items()}
    ops = {node.node: node.op for placement in placements.values() for node in placement.cpu_nodes}
    found = []
    for name, op in ops.items():
        on_cpu = tuple(target for target in placements if name in cpu_nodes[target])
        not_on_cpu = tuple(target for target in placements if name not in cpu_nodes[target])
        if not_on_cpu:
            found.append(Difference(name, op, on_cpu, not_on_cpu))
    return tuple(found)
