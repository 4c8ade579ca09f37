"""The shape of the catalogue's entries."""

from __future__ import annotations

import re
from dataclasses import dataclass
from functools import cached_property

from parity.records.results import Finding, Severity


@dataclass(frozen=True)
class KnownFailure:
    """Each pattern is searched for in the text of one event. An entry with none is found from other facts."""

    code: str
    cause: str
    fix: str
    signs: tuple[str, ...] = ()  # Each proves the failure.
    hints: tuple[str, ...] = ()  # Each makes it the likely cause of a failure that nothing else explains.
    warnings: tuple[str, ...] = ()  # Each shows it in a form that the page survives.
    last_resort: tuple[str, ...] = ()  # Each claims an error that would otherwise be `unknown`.
    explains: tuple[str, ...] = ()  # Codes that are its echoes when seen beside it.
    vague: bool = False  # An echo of any entry above it.
    consequence: bool = False  # Reported after whatever caused it, and never folded away.
    severity: Severity = "error"
    fix_in_transformers: str = ""  # For an app on transformers.js, which has options of its own.
    seen_as: str = ""  # For the docs: what the user meets.

    @cached_property
    def _patterns(self) -> dict[str, re.Pattern[str]]:
        groups = {"sign": self.signs, "hint": self.hints, "warning": self.warnings, "last resort": self.last_resort}
        return {name: re.compile("|".join(patterns) or "(?!)") for name, patterns in groups.items()}

    def shows(self, weight: str, text: str) -> bool:
        return self._patterns[weight].search(text) is not None

    def finding(
        self, *evidence: str, severity: Severity | None = None, likely: bool = False, detail: str = ""
    ) -> Finding:
        cause = f"The likely cause: {self.cause}" if likely and "likely" not in self.cause else self.cause
        message = f"{cause} {detail}".strip()
        return Finding(self.code, severity or self.severity, message, self.fix, tuple(dict.fromkeys(evidence)))
