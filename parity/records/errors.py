"""The errors that callers can meet."""

from __future__ import annotations

from collections.abc import Iterable
from difflib import get_close_matches


class ParityError(Exception):
    """Base of this package's errors."""


class UsageError(ParityError, ValueError):
    """A wrong call or an unreadable input. The command exits 2."""


class UnavailableError(ParityError):
    """This machine lacks something that a target needs, which makes the target `untestable`."""

    def __init__(self, code: str, message: str, fix: str) -> None:
        super().__init__(message)
        self.code = code
        self.message = message
        self.fix = fix


def unknown_name(what: str, name: str, known: Iterable[str]) -> UsageError:
    """An error that suggests the nearest known name, and lists them where they are few."""
    names = list(known)
    by_case = {candidate.lower(): candidate for candidate in names}
    nearest = get_close_matches(name.lower(), by_case, n=1)
    hint = f" Did you mean '{by_case[nearest[0]]}'?" if nearest else ""
    listed = ", ".join(names[:12]) + (", ..." if len(names) > 12 else "")
    return UsageError(f"Unknown {what} '{name}'.{hint} Known: {listed or 'none'}.")
