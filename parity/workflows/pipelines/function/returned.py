"""Compares what two runs of a function returned."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from itertools import zip_longest

import numpy as np

from parity.judge.blocks import is_float
from parity.judge.compare import Tolerance, compare
from parity.records.jobs import Array
from parity.records.results import OutputDiff
from parity.workflows.pipelines.function.flat_values import ROOT, FlatValues

_CHARACTERS_SHOWN = 200
_ELEMENTS_SHOWN = 8
_CHARACTERS_AROUND_A_DIFFERENCE = 24


def compare_returned(
    got: FlatValues, expected: FlatValues, tolerance: Callable[[str], Tolerance | None] = lambda name: None
) -> tuple[OutputDiff, ...]:
    """Return a diff for each value: first those that both have, then the missing ones, then the extra ones."""
    diffs = [_compare_value(name, got[name], expected[name], tolerance(name)) for name in expected if name in got]
    for name in expected:
        if name not in got:
            diffs.append(OutputDiff(name, "mismatch", defect="missing", note="is missing"))
    for name in got:
        if name not in expected:
            diffs.append(OutputDiff(name, "mismatch", defect="shape", note="is one too many"))
    return tuple(diffs)


def _compare_value(name: str, got: Array | str, expected: Array | str, tolerance: Tolerance | None) -> OutputDiff:
    if isinstance(got, str) and isinstance(expected, str):
        return _compare_texts(name, got, expected)
    if isinstance(got, str) or isinstance(expected, str):
        note = f"is {_short_text(got)}, expected {_short_text(expected)}"
        return OutputDiff(name, "mismatch", defect="type", note=note)
    return replace(compare(name, got, expected, tolerance), top_class_agrees=None)


def _compare_texts(name: str, got: str, expected: str) -> OutputDiff:
    if got == expected:
        return OutputDiff(name, "match", dtype="string")
    index = next(index for index, (a, b) in enumerate(zip_longest(got, expected)) if a != b)
    excerpt = slice(max(index - _CHARACTERS_AROUND_A_DIFFERENCE, 0), index + _CHARACTERS_AROUND_A_DIFFERENCE)
    note = f"differs from character {index + 1}: got {got[excerpt]!r}, expected {expected[excerpt]!r}"
    return OutputDiff(name, "mismatch", dtype="string", defect="integers", note=note)


def count_non_finite(value: Array | str | None) -> int:
    if isinstance(value, np.ndarray) and is_float(value):
        return int(np.count_nonzero(~np.isfinite(value)))
    return 0


def preview(flat_values: FlatValues) -> str:
    """Describe a returned value in one line, for a report."""
    parts = []
    for name, value in flat_values.items():
        if name == ROOT:
            parts.append(_short_text(value))
        else:
            key = name.removeprefix(ROOT).lstrip(".")
            parts.append(f"{key}: {_short_text(value)}")
        if sum(map(len, parts)) > _CHARACTERS_SHOWN:
            return ", ".join(parts)[:_CHARACTERS_SHOWN] + "..."
    return ", ".join(parts)


def _short_text(value: Array | str) -> str:
    if isinstance(value, str):
        return repr(value[:_CHARACTERS_SHOWN])
    if value.ndim > 1 and value.size > _ELEMENTS_SHOWN:
        return f"{value.dtype.name}{list(value.shape)}"
    shown = value.reshape(-1)[:_ELEMENTS_SHOWN]
    elements = [f"{float(element):.6g}" if is_float(value) else str(element) for element in shown]
    if value.ndim == 0:
        return elements[0]
    if value.size > _ELEMENTS_SHOWN:
        elements.append("...")
    return f"[{', '.join(elements)}]"
