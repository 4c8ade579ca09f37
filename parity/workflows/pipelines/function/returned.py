"""What two runs of a function returned, held against each other."""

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

_SHOWN, _VALUES = 200, 8
_CONTEXT = 24


def compare_returned(
    got: FlatValues, expected: FlatValues, tolerance: Callable[[str], Tolerance | None] = lambda name: None
) -> tuple[OutputDiff, ...]:
    missing = [OutputDiff(n, "mismatch", defect="missing", note="is missing") for n in expected if n not in got]
    extra = [OutputDiff(n, "mismatch", defect="shape", note="is one too many") for n in got if n not in expected]
    return (*(_compare(n, got[n], expected[n], tolerance(n)) for n in expected if n in got), *missing, *extra)


def _compare(name: str, got: Array | str, expected: Array | str, tolerance: Tolerance | None) -> OutputDiff:
    if isinstance(got, str) and isinstance(expected, str):
        return _compare_texts(name, got, expected)
    if isinstance(got, str) or isinstance(expected, str):
        return OutputDiff(name, "mismatch", defect="type", note=f"is {_short(got)}, expected {_short(expected)}")
    return replace(compare(name, got, expected, tolerance), top_class_agrees=None)


def _compare_texts(name: str, got: str, expected: str) -> OutputDiff:
    if got == expected:
        return OutputDiff(name, "match", dtype="string")
    at = next(at for at, (ours, theirs) in enumerate(zip_longest(got, expected)) if ours != theirs)
    ours, theirs = (text[max(at - _CONTEXT, 0) : at + _CONTEXT] for text in (got, expected))
    note = f"differs from character {at + 1}: got {ours!r}, expected {theirs!r}"
    return OutputDiff(name, "mismatch", dtype="string", defect="integers", note=note)


def not_finite(leaf: Array | str | None) -> int:
    """How many of its elements are NaN or infinite."""
    return int(np.count_nonzero(~np.isfinite(leaf))) if isinstance(leaf, np.ndarray) and is_float(leaf) else 0


def preview(flat_values: FlatValues) -> str:
    """One line for a report."""
    parts: list[str] = []
    for name, leaf in flat_values.items():
        parts.append(_short(leaf) if name == ROOT else f"{name.removeprefix(ROOT).lstrip('.')}: {_short(leaf)}")
        if sum(map(len, parts)) > _SHOWN:
            return ", ".join(parts)[:_SHOWN] + "..."
    return ", ".join(parts)


def _short(leaf: Array | str) -> str:
    if isinstance(leaf, str):
        return repr(leaf[:_SHOWN])
    if leaf.ndim > 1 and leaf.size > _VALUES:
        return f"{leaf.dtype.name}{list(leaf.shape)}"
    values = [f"{float(x):.6g}" if is_float(leaf) else str(x) for x in leaf.reshape(-1)[:_VALUES]]
    return values[0] if leaf.ndim == 0 else f"[{', '.join(values)}{', ...' * (leaf.size > _VALUES)}]"
