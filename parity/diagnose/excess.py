"""Which of a device's limits a run went past, and by how much, from the words of the browser or the runtime."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass

from parity.records.jobs import Event
from parity.records.limits import size_text
from parity.records.profiles import BINDING_SIZE, BUFFER_SIZE, INVOCATIONS, STORAGE_BUFFERS, WORKGROUP_STORAGE

# Where a pattern has no `needed`, the runtime stops counting at the limit.
_PATTERNS = (
    (BUFFER_SIZE, r"Buffer size \((?P<needed>\d+)\) exceeds the max buffer size limit \((?P<allowed>\d+)\)"),
    (BINDING_SIZE, r"Binding size \((?P<needed>\d+)\).* is larger than the maximum [a-z ]+ \((?P<allowed>\d+)\)"),
    (STORAGE_BUFFERS, r"number of storage buffers \((?P<needed>\d+)\) in the Compute stage [^(]+\((?P<allowed>\d+)\)"),
    (STORAGE_BUFFERS, r"Too many storage buffers in shader\. Current: \d+, Max is (?P<allowed>\d+)"),
    (WORKGROUP_STORAGE, r"use of workgroup storage \((?P<needed>\d+) bytes\) [^(]+\((?P<allowed>\d+) bytes\)"),
    (INVOCATIONS, r"number of workgroup invocations \((?P<needed>\d+)\) [^(]+\((?P<allowed>\d+)\)"),
    (INVOCATIONS, r"Workgroup size exceeds the maximum allowed invocations (?P<allowed>\d+)"),
    ("maxComputeWorkgroupSizeX", r"Workgroup size exceeds the maximum allowed size \[(?P<allowed>\d+)"),
)
_NEEDS = {
    BUFFER_SIZE: "needs a buffer of {}",
    BINDING_SIZE: "binds {} at once",
    STORAGE_BUFFERS: "binds {} buffers",
    WORKGROUP_STORAGE: "needs {} of workgroup storage",
}
_IN_BYTES = (BUFFER_SIZE, BINDING_SIZE, WORKGROUP_STORAGE)


@dataclass(frozen=True)
class Excess:
    limit: str  # As WebGPU names it.
    allowed: int
    needed: int | None = None  # None where it is only known to be more.

    @property
    def at_least(self) -> int:
        return self.needed or self.allowed + 1

    def sentence(self, subject: str, allowed: int) -> str:
        """As "LSTM 'rnn' binds 9 buffers; this device allows 8." """
        amount = limit_text(self.limit, self.needed or self.allowed)
        if self.needed is None:
            amount = f"more than {amount}"
        need = _NEEDS.get(self.limit, "needs workgroups of {} threads").format(amount)
        return f"{subject} {need}; this device allows {limit_text(self.limit, allowed)}."


def limit_text(limit: str, value: int) -> str:
    return size_text(value) if limit in _IN_BYTES else f"{value:,}"


def excess_in(events: Iterable[Event]) -> Excess | None:
    """The first that the events show."""
    for event in events:
        for limit, pattern in _PATTERNS:
            if found := re.search(pattern, event.text):
                needed = found.groupdict().get("needed")
                return Excess(limit, int(found["allowed"]), int(needed) if needed else None)
    return None
