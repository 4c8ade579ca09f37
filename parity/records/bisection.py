"""What `parity bisect` gives."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar

from parity.records.results import Culprit
from parity.records.serial import Document
from parity.records.status import Status


@dataclass(frozen=True)
class Tried:
    version: str
    verdict: Status | None  # None for a release that was skipped.
    note: str = ""
    culprits: tuple[Culprit, ...] = ()


@dataclass(frozen=True)
class Bisection(Document):
    """The two releases between which the verdict changes. Both are None if the ends have the same verdict."""

    kind: ClassVar = "bisect"

    target: str
    before: str | None
    after: str | None
    tried: tuple[Tried, ...]
