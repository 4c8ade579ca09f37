"""What `parity diff` finds between two results."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import ClassVar, Literal, get_args

from parity.records.serial import Document
from parity.records.status import Status

Direction = Literal["worse", "lost", "new", "better", "changed"]
DIRECTIONS: tuple[Direction, ...] = get_args(Direction)


@dataclass(frozen=True)
class Change:
    """How one row, which is a target on a data set, changed. The status is None on the side that lacks the row."""

    name: str
    data_set: int
    spec: str
    before: Status | None
    after: Status | None
    direction: Direction = "changed"
    reasons: tuple[str, ...] = ()
    test: str = ""
    arguments: tuple[str, ...] = ()  # As a case of `check` has them.
    old_releases: dict[str, str] = field(default_factory=dict)  # Of the target's packages of ONNX Runtime.
    new_releases: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Side:
    file: str
    versions: dict[str, str] = field(default_factory=dict)
    adapters: dict[str, str] = field(default_factory=dict)  # By the target's id, without its release.
    saved: bool = False  # Whether `file` is a path. A result that was given in Python has none.


@dataclass(frozen=True)
class Diff(Document):
    kind: ClassVar = "diff"

    changes: tuple[Change, ...]
    old: Side
    new: Side
    unchanged: int = 0
    untested: tuple[str, ...] = ()  # Why the new result cannot show that nothing got worse.
    compared: str = ""  # The kind of the two results.

    @property
    def exit_code(self) -> int:
        if any(change.direction == "worse" for change in self.changes):
            return 1
        return 3 if self.untested else 0

    @property
    def ok(self) -> bool:
        return self.exit_code == 0
