"""What `parity compile` made."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import ClassVar

from parity.records.results import Finding, OutputDiff
from parity.records.serial import Document
from parity.records.status import EXIT_CODES, Status


@dataclass(frozen=True)
class Compilation(Document):
    kind: ClassVar = "compile"

    path: str  # The original's, where nothing was compiled.
    compiled: bool
    cached: bool
    target: str = ""
    provider: str = ""
    status: Status | None = None  # The compiled model against the original, or why there is none.
    outputs: tuple[OutputDiff, ...] = ()
    findings: tuple[Finding, ...] = ()
    versions: dict[str, str] = field(default_factory=dict)

    @property
    def exit_code(self) -> int:
        return EXIT_CODES[self.status or "match"]
