"""`KnownFailure`, one entry of the catalogue."""

from __future__ import annotations

import re
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from parity.records.results import Finding, Severity

PatternKind = Literal["sign", "hint", "warning", "last resort"]
_MATCHES_NOTHING = "(?!)"


@dataclass(frozen=True)
class Form:
    """One form of a failure, which has a cause and a fix of its own. `sign` is looked for in the finding's evidence."""

    sign: str
    cause: str
    fix: str


@dataclass(frozen=True)
class KnownFailure:
    """A failure, its fix, and the regular expressions that recognise it in the text of one event.

    An entry without patterns is reported by code that looks at other facts.
    """

    code: str
    cause: str
    fix: str
    signs: tuple[str, ...] = ()  # Each proves the failure.
    hints: tuple[str, ...] = ()  # Each makes it the likely cause of a failure that nothing else explains.
    warnings: tuple[str, ...] = ()  # Each shows it in a form that the page survives.
    last_resort: tuple[str, ...] = ()  # Each claims an error that would otherwise be `unknown`.
    explains: tuple[str, ...] = ()  # Codes of follow-on errors, which become its `echoes` when seen with it.
    vague: bool = False  # It counts as a follow-on error of any entry that comes earlier in the catalogue.
    consequence: bool = False  # It is always a finding of its own, listed after whatever caused it.
    severity: Severity = "error"
    fix_in_transformers: str = ""  # For an app on transformers.js, which has options of its own.
    forms: tuple[Form, ...] = ()  # The first whose sign shows replaces `cause` and `fix`.
    seen_as: str = ""  # For the docs: what the user meets.

    @cached_property
    def _patterns(self) -> dict[str, re.Pattern[str]]:
        groups = {"sign": self.signs, "hint": self.hints, "warning": self.warnings, "last resort": self.last_resort}
        return {name: re.compile("|".join(patterns) or _MATCHES_NOTHING) for name, patterns in groups.items()}

    def shows(self, kind: PatternKind, text: str) -> bool:
        """True if one of the entry's patterns of this kind matches the text."""
        return self._patterns[kind].search(text) is not None

    def finding(
        self, *evidence: str, severity: Severity | None = None, likely: bool = False, detail: str = ""
    ) -> Finding:
        shown = "\n".join(evidence)
        words = next((form for form in self.forms if re.search(form.sign, shown)), self)
        cause = f"The likely cause: {words.cause}" if likely and "likely" not in words.cause else words.cause
        message = f"{cause} {detail}".strip()
        return Finding(self.code, severity or self.severity, message, words.fix, tuple(dict.fromkeys(evidence)))
