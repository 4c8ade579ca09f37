"""Time by node, by operator and by module, from the runtime's trace."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from parity.diagnose.placement import own_name
from parity.records.graph import NodeFacts
from parity.records.jobs import Run
from parity.records.timing import ModuleTime, NodeTime, OperatorTime

_KERNEL_TIME = "_kernel_time"
# A copy to the CPU ends only once the GPU has done all the work queued before it. That wait is not the copy's cost.
_WAITS_FOR_THE_GPU = "MemcpyToHost"


@dataclass(frozen=True)
class NodeTimes:
    """The mean times of one run, the slowest first."""

    nodes: tuple[NodeTime, ...] = ()
    gpu_wait_ms: float | None = None


def read_node_times(run: Run, skipped: int) -> NodeTimes:
    """The times of a profiled session's runs after the first `skipped`. `run` is the one that ended the profile."""
    trace = run.extra.get("trace") or list(_trace_on_console(event.text for event in run.events))
    starts = sorted(event["ts"] for event in trace if event["name"] == "model_run")
    if len(starts) <= skipped:
        return NodeTimes()
    host_ms = _host_times(trace, starts[skipped:])
    gpu_ms = _gpu_times(run.extra.get("kernels") or list(_shader_times(trace)), len(starts), skipped)
    nodes = [
        NodeTime(name, op, provider, ms, None if "CPU" in provider else gpu_ms.get(name))
        for (name, op, provider), ms in host_ms.items()
    ]
    waits = [node.host_ms for node in nodes if node.op == _WAITS_FOR_THE_GPU]
    working = sorted((node for node in nodes if node.op != _WAITS_FOR_THE_GPU), key=lambda node: -node.ms)
    return NodeTimes(tuple(working), sum(waits) if waits else None)


def _host_times(trace: list[dict[str, Any]], starts: Sequence[int]) -> dict[tuple[str, str, str], float]:
    """The mean over the runs that begin at `starts`, by node, operator and provider."""
    host_ms: dict[tuple[str, str, str], float] = {}
    for event in _kernel_events(trace, since=starts[0]):
        key = (event["name"].removesuffix(_KERNEL_TIME), event["args"]["op_name"], event["args"]["provider"])
        host_ms[key] = host_ms.get(key, 0.0) + event["dur"] / 1e3 / len(starts)
    return host_ms


def with_sources(nodes: Iterable[NodeTime], facts: Mapping[str, NodeFacts]) -> tuple[NodeTime, ...]:
    """The nodes under the model's own names. One that the runtime added keeps its name, and has no source."""
    named = []
    for node in nodes:
        own = facts.get(own_name(node.node, facts))
        added = own is None or (node.op == "Transpose" and own.op != "Transpose")
        named.append(node if own is None or added else replace(node, node=own.name, source=own.source))
    return tuple(named)


def by_operator(nodes: Sequence[NodeTime]) -> tuple[OperatorTime, ...]:
    groups: dict[tuple[str, str], list[NodeTime]] = {}
    for node in nodes:
        groups.setdefault((node.op, node.provider), []).append(node)
    times = []
    for (op, provider), own in groups.items():
        on_gpu = [node.gpu_ms for node in own if node.gpu_ms is not None]
        host_ms = sum(node.host_ms for node in own)
        times.append(OperatorTime(op, provider, len(own), host_ms, sum(on_gpu) if on_gpu else None))
    return tuple(sorted(times, key=lambda each: -max(each.gpu_ms or 0, each.host_ms)))


def by_module(nodes: Sequence[NodeTime]) -> tuple[ModuleTime, ...]:
    """Each module with all the modules inside it."""
    groups: dict[str, list[NodeTime]] = {}
    for node in nodes:
        path = node.source.module.split(".") if node.source and node.source.module else []
        for depth in range(1, len(path) + 1):
            groups.setdefault(".".join(path[:depth]), []).append(node)
    times = (ModuleTime(module, len(own), sum(node.ms for node in own)) for module, own in groups.items())
    return tuple(sorted(times, key=lambda each: -each.ms))


def _kernel_events(trace: Iterable[Mapping[str, Any]], since: int) -> Iterator[Mapping[str, Any]]:
    for event in trace:
        if event["cat"] == "Node" and event["name"].endswith(_KERNEL_TIME) and event["ts"] >= since:
            yield event


def _trace_on_console(lines: Iterable[str]) -> Iterator[Mapping[str, Any]]:
    """The trace as a browser prints it, an event a line, since it has no file to write."""
    for text in lines:
        if text.startswith('{"cat"'):
            with contextlib.suppress(ValueError):  # The runtime does not escape the names of nodes.
                yield json.loads(text.rstrip(", \n"))


def _shader_times(trace: Iterable[Mapping[str, Any]]) -> Iterator[tuple[str, float]]:
    """The node and milliseconds of each shader. The C++ provider names one NODE&OPERATOR&PROGRAM."""
    for event in trace:
        if event["cat"] == "Api" and event["name"].count("&") >= 2:
            yield event["name"].rsplit("&", 2)[0], event["dur"] / 1e3


def _gpu_times(shaders: list[tuple[str, float]], runs: int, skipped: int) -> dict[str, float]:
    """Each node's mean GPU time. The GPU has a clock of its own, so its runs are told apart by counting."""
    timed_runs = runs - skipped
    shaders_per_run = len(shaders) // runs
    first_timed = len(shaders) - shaders_per_run * timed_runs
    times: dict[str, float] = {}
    for node, ms in shaders[first_timed:]:
        times[node] = times.get(node, 0.0) + ms / timed_runs
    return times
