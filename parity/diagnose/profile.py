"""Time by operator, from the runtime's trace."""

from __future__ import annotations

import contextlib
import json
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from parity.records.jobs import Run
from parity.records.timing import OperatorTime


def time_by_operator(run: Run, skipped: int) -> tuple[OperatorTime, ...]:
    """The mean of a profiled session's runs, without the first `skipped`. `run` is the one that ended the profile."""
    trace = run.extra.get("trace") or list(_on_console(event.text for event in run.events))
    starts = sorted(event["ts"] for event in trace if event["name"] == "model_run")
    count = len(starts) - skipped
    if count < 1:
        return ()
    nodes: Counter[tuple[str, str]] = Counter()
    host: dict[tuple[str, str], float] = {}
    for event in trace:
        if event["cat"] == "Node" and event["name"].endswith("_kernel_time") and event["ts"] >= starts[skipped]:
            key = event["args"]["op_name"], event["args"]["provider"]
            nodes[key] += 1
            host[key] = host.get(key, 0.0) + event["dur"] / 1e3 / count
    gpu = _gpu_times(run.extra.get("kernels") or list(_shaders(trace)), len(starts), skipped)
    times = (
        OperatorTime(
            op, provider, round(nodes[op, provider] / count), ms, gpu.get(op) if "CPU" not in provider else None
        )
        for (op, provider), ms in host.items()
    )
    return tuple(sorted(times, key=lambda each: -max(each.gpu_ms or 0, each.host_ms)))


def _on_console(lines: Iterable[str]) -> Iterator[Mapping[str, Any]]:
    """A browser has no file to write, so the trace is printed, an event a line."""
    for text in lines:
        if text.startswith('{"cat"'):
            with contextlib.suppress(ValueError):  # The runtime does not escape the names of nodes.
                yield json.loads(text.rstrip(", \n"))


def _shaders(trace: Iterable[Mapping[str, Any]]) -> Iterator[tuple[str, float]]:
    """The C++ provider names each as NODE&OPERATOR&PROGRAM."""
    for event in trace:
        if event["cat"] == "Api" and event["name"].count("&") >= 2:
            yield event["name"].split("&")[-2], event["dur"] / 1e3


def _gpu_times(shaders: list[tuple[str, float]], runs: int, skipped: int) -> dict[str, float]:
    """The GPU has a clock of its own, so its runs are told apart by counting."""
    times: dict[str, float] = {}
    for op, ms in shaders[len(shaders) - len(shaders) // runs * (runs - skipped) :]:
        times[op] = times.get(op, 0.0) + ms / (runs - skipped)
    return times
