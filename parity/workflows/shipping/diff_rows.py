"""Flattens two results into rows, one for each case and target, and pairs the old rows with the new."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from parity.records.comparison import ComparedExport, Comparison
from parity.records.fidelity import EXPORT
from parity.records.profiles import split_row_name
from parity.records.results import InputInfo, Result, TargetResult
from parity.records.status import WORST_FIRST, Status
from parity.records.timing import TargetTiming, Timing
from parity.workflows.suites.baseline_changes import culprits_of, without_baseline
from parity.workflows.suites.baseline_file import BaselineEntry, EntryKey
from parity.workflows.suites.baseline_names import CaseNames

Compared = Result | Timing | Comparison


@dataclass(frozen=True)
class DiffRow:
    """One target on one data set, in the same form whichever kind of result it is from."""

    name: str
    target: TargetResult
    inputs: tuple[InputInfo, ...]
    data_set: int = 0
    test: str = ""
    culprits: tuple[str, ...] = ()
    cosine: float | None = None  # To the original, in an export's own row.
    timing: TargetTiming | None = None
    size: int | None = None
    arguments: tuple[str, ...] = ()  # What repeats its case on the command line.


RowPair = tuple[DiffRow | None, DiffRow | None]  # The old row and the new. None where a result lacks it.


def rows_of(document: Compared, old: Compared) -> Iterator[DiffRow]:
    """Yield the document's rows, under the names that `old` has for the same cases."""
    if isinstance(document, Timing):
        name = old.name if isinstance(old, Timing) else document.name
        for timing in document.targets:
            row = _timing_row(name, timing, document.inputs, document.download_bytes)
            yield replace(row, arguments=document.arguments)
    elif isinstance(document, Comparison):
        yield from _comparison_rows(document)
    else:
        yield from _result_rows(document, _case_names(old))


def _timing_row(name: str, timing: TargetTiming, inputs: tuple[InputInfo, ...], size: int | None = None) -> DiffRow:
    target = TargetResult(
        timing.spec,
        timing.id,
        timing.status,
        adapter=timing.adapter,
        placement=timing.placement,
        findings=timing.findings,
        releases=timing.releases,
        played_as=timing.played_as,
    )
    return DiffRow(name, target, inputs, timing=timing, size=size)


def _comparison_rows(comparison: Comparison) -> Iterator[DiffRow]:
    """Yield a row for each export's own fidelity, and one for it on each target."""
    inputs_by_part = {part.name: part.inputs for part in comparison.parts}
    for export in comparison.exports:
        inputs = inputs_by_part.get(export.part, ())
        verdict = TargetResult(EXPORT, EXPORT, _fidelity_status(export), findings=export.findings)
        yield DiffRow(export.name, verdict, inputs, cosine=export.cosine, size=export.bytes)
        for timing in export.targets:
            yield replace(_timing_row(export.name, timing, inputs), arguments=export.arguments)


def _fidelity_status(export: ComparedExport) -> Status:
    if export.faithful:
        return "match"
    return "untestable" if export.cosine is None else "mismatch"


def _result_rows(result: Result, names: CaseNames) -> Iterator[DiffRow]:
    for case in result.cases:
        test, name = names.of(case)
        fidelity = case.details.fidelity
        for target in map(without_baseline, case.targets):
            culprits = tuple(culprit.node for culprit in culprits_of(case, target))
            cosine = fidelity.cosine if fidelity and target.spec == EXPORT else None
            yield DiffRow(name, target, case.inputs, case.data_set, test, culprits, cosine, arguments=case.arguments)


def _case_names(old: Compared) -> CaseNames:
    """Treat the old result as a baseline, which knows a case by its path even if another folder was typed."""
    cases = old.cases if isinstance(old, Result) else ()
    # CaseNames reads only an entry's test, name and path, and of the baseline's own path only its folder.
    entries = [
        BaselineEntry(case.name, spec="", status="match", test=case.details.test or "", case_path=case.details.path)
        for case in cases
        if case.details.path
    ]
    return CaseNames(entries, Path("old.json"), Path.cwd())


def pair_rows(old: Compared, new: Compared) -> list[RowPair]:
    """Pair rows by the spec as typed, then by the spec without its release, and then by the build that ran."""
    old_rows = _by_key(rows_of(old, old))
    new_rows = _by_key(rows_of(new, old))
    pairs: list[RowPair] = []
    for target_name in (_spec, _spec_without_release, _build):
        old_keys = _unambiguous_keys(old_rows, target_name)
        new_keys = _unambiguous_keys(new_rows, target_name)
        for common_key, new_key in new_keys.items():
            if common_key in old_keys:
                pairs.append((old_rows.pop(old_keys[common_key]), new_rows.pop(new_key)))
    pairs += [(None, row) for row in new_rows.values()]
    pairs += [(row, None) for row in old_rows.values()]
    return pairs


def _by_key(rows: Iterator[DiffRow]) -> dict[EntryKey, DiffRow]:
    """Index the rows. Where several machines ran the same thing, the worst row is kept."""
    found: dict[EntryKey, DiffRow] = {}
    for row in rows:
        key = (row.test, row.name, row.data_set, row.target.spec)
        found[key] = min(found.get(key, row), row, key=lambda each: WORST_FIRST.index(each.target.status))
    return found


def _unambiguous_keys(
    rows: dict[EntryKey, DiffRow], target_name: Callable[[TargetResult], str]
) -> dict[EntryKey, EntryKey]:
    """Map each row's key, with `target_name` in place of its spec, to its own key. Rows that collide are left out."""
    renamed = {key: (row.test, row.name, row.data_set, target_name(row.target)) for key, row in rows.items()}
    counts = Counter(renamed.values())
    return {new_key: key for key, new_key in renamed.items() if counts[new_key] == 1}


def _spec(target: TargetResult) -> str:
    return target.spec


def _spec_without_release(target: TargetResult) -> str:
    return _without_release(target.spec, target.played_as)


def _build(target: TargetResult) -> str:
    return _without_release(target.id, target.played_as)


def _without_release(name: str, played_as: str | None) -> str:
    """Return a spec or an id without its release. The played device stays in it, so that two devices never pair."""
    build = split_row_name(name)[0].partition("@")[0]
    return f"{build} as {played_as}" if played_as else build
