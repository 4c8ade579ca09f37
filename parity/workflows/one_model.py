"""For the commands that take exactly one model."""

from __future__ import annotations

from parity.model.cases import ModelLike, find_cases
from parity.records.errors import UsageError
from parity.records.jobs import Case


def one_case(model: ModelLike) -> Case:
    first, *others = find_cases(model)
    if others:
        raise UsageError(f"{model!s} holds {len(others) + 1} cases. Give one model or one case folder.")
    return first
