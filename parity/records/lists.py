"""A long list, cut short for a message."""

from __future__ import annotations

from collections.abc import Sequence


def first_few(items: Sequence[str], shown: int, before_rest: str = " and") -> str:
    """Joins the first `shown` items, and counts the rest: `a, b and 3 more`."""
    rest = f"{before_rest} {len(items) - shown} more" if len(items) > shown else ""
    return ", ".join(items[:shown]) + rest
