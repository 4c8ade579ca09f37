"""The statuses, their order and their exit codes."""

from collections.abc import Iterable
from typing import Literal, get_args

Status = Literal["error", "mismatch", "fallback", "untestable", "rounding", "match"]
WORST_FIRST: tuple[Status, ...] = get_args(Status)
EXIT_CODES: dict[Status, int] = {
    "error": 1,
    "mismatch": 1,
    "fallback": 1,
    "untestable": 3,
    "rounding": 0,
    "match": 0,
}


def worst(statuses: Iterable[Status]) -> Status:
    return min(statuses, key=WORST_FIRST.index, default="match")


def passes(status: Status) -> bool:
    return EXIT_CODES[status] == 0
