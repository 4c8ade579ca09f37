"""GPU memory that rises from run to run."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable

from parity.diagnose.catalogue import CATALOGUE
from parity.records.jobs import Event
from parity.records.limits import size_text
from parity.records.results import Finding

_LEAST_REPEATS = 6
_RISING_SHARE = 0.75


def memory_growth(events: Iterable[Event]) -> list[Finding]:
    """Each event has the bytes held after a run, and `work`, which is equal for runs of equal size."""
    by_scope: dict[str, list[Event]] = defaultdict(list)
    for event in events:
        by_scope[event.data["scope"]].append(event)
    evidence = [text for runs in by_scope.values() if (text := _growth(runs))]
    return [CATALOGUE["memory-growth"].finding(*evidence)] if evidence else []


def _growth(runs: list[Event]) -> str | None:
    """A rise is over the run before, and over the last of its size: a cache that grows with its input is no leak."""
    last: dict[str, int] = {}
    rises: dict[int | None, list[bool]] = defaultdict(list)  # By session.
    before = 0
    for run in runs:
        work, held = run.data["work"], run.data["bytes"]
        if work in last:
            rises[run.data.get("session")].append(held > max(before, last[work]))
        last[work] = before = held
    if not any(map(_keeps_rising, rises.values())):
        return None
    first, final = runs[0].data["bytes"], runs[-1].data["bytes"]
    return f"From {size_text(first)} to {size_text(final)} over {len(runs)} runs." if final > first else None


def _keeps_rising(rises: list[bool]) -> bool:
    late = rises[len(rises) // 2 :]  # Buffer pools fill during the first runs.
    return len(rises) >= _LEAST_REPEATS and sum(late) >= _RISING_SHARE * len(late)
