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
    """Each operator's mean time in a profiled session's runs after the first `skipped`, the slowest first.

    `run` is the one that ended the profile.
    """
    trace = run.extra.get("trace") or list(_trace_on_console(event.text for event in run.events))
    starts = sorted(event["ts"] for event in trace if event["name"] == "model_run")
    runs = len(starts) - skipped
    if runs < 1:
        return ()
    calls: Counter[tuple[str, str]] = Counter()
    host_ms: dict[tuple[str, str], float] = {}
    for event in _kernel_events(trace, since=starts[skipped]):
        key = (event["args"]["op_name"], event["args"]["provider"])
        calls[key] += 1
        host_ms[key] = host_ms.get(key, 0.0) + event["dur"] / 1e3 / runs
    shaders = run.extra.get("kernels") or list(_shader_times(trace))
    gpu_ms = _gpu_times(shaders, len(starts), skipped)
    times = []
    for (op, provider), ms in host_ms.items():
        on_gpu = None if "CPU" in provider else gpu_ms.get(op)
        times.append(OperatorTime(op, provider, round(calls[op, provider] / runs), ms, on_gpu))
    return tuple(sorted(times, key=lambda each: -max(each.gpu_ms or 0, each.host_ms)))


def _kernel_events(trace: Iterable[Mapping[str, Any]], since: int) -> Iterator[Mapping[str, Any]]:
    for event in trace:
        if event["cat"] == "Node" and event["name"].endswith("_kernel_time") and event["ts"] >= since:
            yield event


def _trace_on_console(lines: Iterable[str]) -> Iterator[Mapping[str, Any]]:
    """The trace as a browser prints it, an event a line, since it has no file to write."""
    for text in lines:
        if text.startswith('{"cat"'):
            with contextlib.suppress(ValueError):  # The runtime does not escape the names of nodes.
                yield json.loads(text.rstrip(", \n"))


def _shader_times(trace: Iterable[Mapping[str, Any]]) -> Iterator[tuple[str, float]]:
    """The operator and milliseconds of each shader. The C++ provider names one NODE&OPERATOR&PROGRAM."""
    for event in trace:
        if event["cat"] == "Api" and event["name"].count("&") >= 2:
            yield event["name"].split("&")[-2], event["dur"] / 1e3


def _gpu_times(shaders: list[tuple[str, float]], runs: int, skipped: int) -> dict[str, float]:
    """Each operator's mean GPU time. The GPU has a clock of its own, so its runs are told apart by counting."""
    timed_runs = runs - skipped
    shaders_per_run = len(shaders) // runs
    first_timed = len(shaders) - shaders_per_run * timed_runs
    times: dict[str, float] = {}
    for op, ms in shaders[first_timed:]:
        times[op] = times.get(op, 0.0) + ms / timed_runs
    return times
