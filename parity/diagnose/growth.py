"""GPU memory that rises from run to run."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from statistics import median

from parity.diagnose.catalogue import CATALOGUE
from parity.records.jobs import Event
from parity.records.limits import size_text
from parity.records.results import Finding

_LEAST_RUNS = 6
_LEAST_RISES = {"bytes": 4, "kept": 3}  # Bytes also rise while the runtime's pools of buffers fill.


def memory_growth(events: Iterable[Event]) -> list[Finding]:
    """A run tells the `bytes` held after it, its `work`, which is equal for runs of equal size, and how many of its
    session's GPU outputs the page `kept` from earlier runs. A `usage` event tells the `tensors` that are still held.
    """
    by_scope: dict[str, list[Event]] = defaultdict(list)
    for event in events:
        by_scope[event.data["scope"]].append(event)
    evidence = [text for own in by_scope.values() for text in _growth(own)]
    return [CATALOGUE["memory-growth"].finding(*evidence)] if evidence else []


def _growth(events: Sequence[Event]) -> Iterator[str]:
    runs = [event for event in events if event.kind != "usage"]
    held = events[-1].data.get("tensors", 0)  # A page may gather a batch of outputs, and then dispose of them all.
    kept = any(most <= held for most in _leaked(runs, "kept"))
    if kept:
        yield f"{held} outputs in GPU buffers were never disposed of."
    if kept or _leaked(runs, "bytes"):
        first, final = runs[0].data["bytes"], events[-1].data["bytes"]
        if final > first:
            yield f"From {size_text(first)} to {size_text(final)} over {len(runs)} runs."


def _leaked(runs: Sequence[Event], measure: str) -> list[int]:
    """The highest value of each session at whose runs the measure keeps reaching new heights.

    Bytes count only at a size that was run before, since a cache that grows with its input is no leak.
    """
    sizes: set[str] = set()
    highest: dict[int | None, int] = defaultdict(int)
    rises: dict[int | None, list[bool]] = defaultdict(list)
    for run in runs:
        session, value = run.data.get("session"), run.data.get(measure, 0)
        if measure == "kept":
            rises[session].append(value > highest[session])
        elif run.data["work"] in sizes:  # They are the whole scope's.
            rises[session].append(value > max(highest.values()))
        sizes.add(run.data["work"])
        highest[session] = max(highest[session], value)
    return [highest[session] for session, own in rises.items() if _keeps_rising(own, _LEAST_RISES[measure])]


def _keeps_rising(rises: Sequence[bool], least: int) -> bool:
    """Up to the end, at its own pace: that may be every run, or once in a generation of many."""
    places = [place for place, rose in enumerate(rises) if rose]
    if len(rises) < _LEAST_RUNS or len(places) < least:
        return False
    pace = median(later - earlier for earlier, later in pairwise(places))
    return len(rises) - places[-1] <= 3 * pace and places[-2] >= len(rises) // 4
