"""Finds GPU memory leaks: memory that rises from run to run, or that outlives the last session."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from statistics import median

from parity.diagnose.catalogue import CATALOGUE
from parity.records.jobs import Event
from parity.records.limits import size_text
from parity.records.results import Finding

_LEAST_RUNS = 6
_LEAST_RISES = {"bytes": 4, "kept": 3}  # Bytes also rise while the runtime's pools of buffers fill.
_LEAST_KEPT_BYTES = 2**20


def memory_kept(events: Iterable[Event]) -> list[Finding]:
    """A finding if a scope has released every session, and buffers that the runtime made are still there.

    A `usage` event has those as `runtime_bytes`. Outputs that the page still holds are its own doing.
    """
    sessions: Counter[str] = Counter()
    last_usage = {}
    for event in events:
        scope = event.data["scope"]
        if event.kind == "usage":
            last_usage[scope] = event.data
        elif event.data["session"]:
            sessions[scope] += 1 if event.kind == "create-end" else -1
    ended = [last_usage[scope] for scope, alive in sessions.items() if alive == 0 and scope in last_usage]
    kept = sum(usage["runtime_bytes"] for usage in ended if not usage["tensors"])
    if kept < _LEAST_KEPT_BYTES:
        return []
    return [CATALOGUE["memory-kept"].finding(f"{size_text(kept)} were held when watching ended.")]


def memory_growth(events: Iterable[Event]) -> list[Finding]:
    """A finding if GPU memory leaks in any scope, which is a page, frame or worker.

    The event of a run has `bytes`, the GPU memory held after it; `work`, which is equal for runs of equal size; and
    `kept`, how many of its session's earlier GPU outputs the page still holds. A `usage` event has `tensors`, the
    number of GPU outputs that are held now.
    """
    by_scope: dict[str, list[Event]] = defaultdict(list)
    for event in events:
        by_scope[event.data["scope"]].append(event)
    evidence = [text for own in by_scope.values() for text in _evidence_of_leak(own)]
    return [CATALOGUE["memory-growth"].finding(*evidence)] if evidence else []


def _evidence_of_leak(events: Sequence[Event]) -> Iterator[str]:
    runs = [event for event in events if event.kind != "usage"]
    held = events[-1].data.get("tensors", 0)
    # A page may gather outputs and then dispose of them all, so they leak only if it still holds as many at the end.
    outputs_leak = any(peak <= held for peak in _rising_peaks(runs, "kept"))
    if outputs_leak:
        yield f"{held} outputs in GPU buffers were never disposed of."
    if outputs_leak or _rising_peaks(runs, "bytes"):
        first = runs[0].data["bytes"]
        final = events[-1].data["bytes"]
        if final > first:
            yield f"From {size_text(first)} to {size_text(final)} over {len(runs)} runs."


def _rising_peaks(runs: Sequence[Event], measure: str) -> list[int]:
    """The peak of `measure` in each session in which it keeps rising.

    Bytes count only at a size that was run before, since a cache that grows with its input is no leak.
    """
    sizes: set[str] = set()
    highest: dict[int | None, int] = defaultdict(int)
    rises: dict[int | None, list[bool]] = defaultdict(list)
    for run in runs:
        session = run.data.get("session")
        value = run.data.get(measure, 0)
        if measure == "kept":
            rises[session].append(value > highest[session])
        elif run.data["work"] in sizes:  # Bytes are counted for the whole scope, so any session's peak is the bar.
            rises[session].append(value > max(highest.values()))
        sizes.add(run.data["work"])
        highest[session] = max(highest[session], value)
    return [highest[session] for session, own in rises.items() if _keeps_rising(own, _LEAST_RISES[measure])]


def _keeps_rising(rises: Sequence[bool], least: int) -> bool:
    """True if new peaks go on to the last runs. They may come at every run, or once in many."""
    peaks = [number for number, rose in enumerate(rises) if rose]
    if len(rises) < _LEAST_RUNS or len(peaks) < least:
        return False
    usual_gap = median(later - earlier for earlier, later in pairwise(peaks))
    rose_lately = len(rises) - peaks[-1] <= 3 * usual_gap
    rose_twice_after_warm_up = peaks[-2] >= len(rises) // 4
    return rose_lately and rose_twice_after_warm_up
