"""What got worse, better, new or lost between two results."""

from __future__ import annotations

import json
import os
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from parity.records.changes import DIRECTIONS, Change, Diff, Direction, Side
from parity.records.comparison import Comparison
from parity.records.errors import UsageError
from parity.records.fidelity import EXPORT
from parity.records.limits import size_text
from parity.records.lists import first_few
from parity.records.results import InputInfo, Placement, Result, TargetResult
from parity.records.status import WORST_FIRST, Status, passes
from parity.records.timing import TargetTiming, Timing
from parity.report.charts import duration_text
from parity.report.wording import adapter_text, cause_of, number
from parity.workflows.suites.baseline_changes import as_it_ran, culprits_of, machine_failed
from parity.workflows.suites.baseline_file import Entry, Key
from parity.workflows.suites.baseline_names import Names

Compared = Result | Timing | Comparison
_KINDS: dict[object, type[Compared]] = {kind.kind: kind for kind in (Result, Timing, Comparison)}
_Reasons = Iterator[tuple[Direction, str]]
_LEAST_SHARE, _LEAST_MS = 0.1, 0.1  # Two processes differ by more than the runs of one, and a page's clock is coarse.
_FEWEST_RUNS = 3
_ERROR_FACTOR, _LEAST_ERROR, _LEAST_COSINE_STEP = 10, 1e-4, 1e-3


@dataclass(frozen=True)
class _Row:
    name: str
    target: TargetResult
    inputs: tuple[InputInfo, ...]
    data_set: int = 0
    test: str = ""
    culprits: tuple[str, ...] = ()
    cosine: float | None = None  # To the original, in an export's own row.
    timing: TargetTiming | None = None
    size: int | None = None


def diff(
    old: Compared | str | os.PathLike[str], new: Compared | str | os.PathLike[str], *, allow_lost: bool = False
) -> Diff:
    """Each is a result of `check`, `conformance`, `perf` or `compare`, or the file that its --json wrote.

    A row that the new one lacks is no pass, unless `allow_lost`.
    """
    (before, old_file), (after, new_file) = _read(old, "old"), _read(new, "new")
    if before.kind != after.kind:
        kinds = f'{old_file} is of the kind "{before.kind}", and {new_file} of the kind "{after.kind}"'
        raise UsageError(f"Only results of one kind can be held against each other: {kinds}.")
    pairs = _pairs(before, after)
    changes, both = _changes(pairs), [(was, now) for was, now in pairs if was and now]
    untested = list(after.missing) if isinstance(after, Result) else []
    if failed := [now.target.spec for was, now in both if machine_failed(now.target) > machine_failed(was.target)]:
        untested.append(f"The new run's machine could not test {', '.join(dict.fromkeys(failed))}.")
    lost = sum(change.direction == "lost" for change in changes)
    if not both:
        untested.append("The two have no row in common.")
    elif lost and not allow_lost and not untested:
        rows = sum(was is not None for was, _ in pairs)
        untested.append(f"The new result has lost {lost:,} of {rows:,} rows. If that is meant, pass --allow-lost.")
    return Diff(changes, _side(before, old_file), _side(after, new_file), len(pairs) - len(changes), tuple(untested))


def changes_between(old: Compared, new: Compared) -> tuple[Change, ...]:
    return _changes(_pairs(old, new))


def _read(given: Compared | str | os.PathLike[str], label: str) -> tuple[Compared, str]:
    if isinstance(given, Compared):
        return given, f"the {label} result"
    path, kind = Path(given), Result.kind
    with suppress(OSError, ValueError, AttributeError, RecursionError):  # Loading it says what is wrong.
        kind = str(json.loads(path.read_bytes()).get("kind", kind))
    if kind not in _KINDS:
        raise UsageError(f'{path} is of the kind "{kind}". diff takes results of check, conformance, perf or compare.')
    return _KINDS[kind].load(path), str(path)


def _side(document: Compared, file: str) -> Side:
    targets = (row.target for row in _rows(document, document) if row.target.adapter)
    adapters = {target.id.partition("@")[0]: adapter_text(target.adapter) for target in targets}
    return Side(file, document.versions, adapters)


def _rows(document: Compared, old: Compared) -> Iterator[_Row]:
    """Under the names that `old` has for them."""
    if isinstance(document, Timing):
        name = old.name if isinstance(old, Timing) else document.name
        yield from (_timed(name, each, document.inputs, document.download_bytes) for each in document.targets)
    elif isinstance(document, Comparison):
        inputs = {part.name: part.inputs for part in document.parts}
        for export in document.exports:
            fed = inputs.get(export.part, ())
            status: Status = "match" if export.faithful else "untestable" if export.cosine is None else "mismatch"
            own = TargetResult(EXPORT, EXPORT, status, findings=export.findings)
            yield _Row(export.name, own, fed, cosine=export.cosine, size=export.bytes)
            yield from (_timed(export.name, each, fed) for each in export.targets)
    else:
        names = _names_in(old)
        for case in document.cases:
            (test, name), fidelity = names.of(case), case.details.fidelity
            for target in map(as_it_ran, case.targets):
                culprits = tuple(culprit.node for culprit in culprits_of(case, target))
                cosine = fidelity.cosine if fidelity and target.spec == EXPORT else None
                yield _Row(name, target, case.inputs, case.data_set, test, culprits, cosine)


def _names_in(old: Compared) -> Names:
    """As a baseline would know its cases: by their paths, where another folder was typed."""
    located = [case for case in old.cases if case.details.path] if isinstance(old, Result) else []
    entries = (
        Entry(case.name, "", "match", test=case.details.test or "", case_path=case.details.path or "")
        for case in located
    )
    return Names(entries, Path("old.json"), Path.cwd())


def _timed(name: str, timing: TargetTiming, inputs: tuple[InputInfo, ...], size: int | None = None) -> _Row:
    target = TargetResult(timing.spec, timing.id, timing.status, findings=timing.findings)
    target = replace(target, adapter=timing.adapter, placement=timing.placement)
    return _Row(name, target, inputs, timing=timing, size=size)


def _pairs(old: Compared, new: Compared) -> list[tuple[_Row | None, _Row | None]]:
    """By the spec as typed, then by the spec without its release, and then by the build that the spec stood for."""
    before = _by_key(_rows(old, old))
    after = _by_key(_rows(new, old))
    pairs: list[tuple[_Row | None, _Row | None]] = []
    for target_name in (_spec, _spec_without_release, _build):
        old_keys = _lone_keys(before, target_name)
        for shared, key in _lone_keys(after, target_name).items():
            if shared in old_keys:
                pairs.append((before.pop(old_keys[shared]), after.pop(key)))
    return [*pairs, *((None, row) for row in after.values()), *((row, None) for row in before.values())]


def _lone_keys(rows: dict[Key, _Row], target_name: Callable[[TargetResult], str]) -> dict[Key, Key]:
    """Each row's key, by its key under another name for its target. Rows that would share one are left out."""
    renamed = {key: (*key[:3], target_name(row.target)) for key, row in rows.items()}
    counts = Counter(renamed.values())
    return {shared: key for key, shared in renamed.items() if counts[shared] == 1}


def _spec(target: TargetResult) -> str:
    return target.spec


def _spec_without_release(target: TargetResult) -> str:
    return target.spec.partition("@")[0]


def _build(target: TargetResult) -> str:
    return target.id.partition("@")[0]


def _by_key(rows: Iterator[_Row]) -> dict[Key, _Row]:
    """Where several machines ran the same thing, the worst that any saw."""
    found: dict[Key, _Row] = {}
    for row in rows:
        key = (row.test, row.name, row.data_set, row.target.spec)
        found[key] = min(found.get(key, row), row, key=lambda each: WORST_FIRST.index(each.target.status))
    return found


def _changes(pairs: list[tuple[_Row | None, _Row | None]]) -> tuple[Change, ...]:
    changes = []
    for was, now in pairs:
        reasons = list(_reasons(was, now)) if was and now else []
        row = now or was
        if row and (reasons or not (was and now)):
            direction = min((way for way, _ in reasons), key=DIRECTIONS.index) if reasons else "new" if now else "lost"
            before, after = (side.target.status if side else None for side in (was, now))
            told = tuple(text for _, text in reasons if text)
            changes.append(Change(row.name, row.data_set, row.target.spec, before, after, direction, told, row.test))
    return tuple(sorted(changes, key=lambda change: DIRECTIONS.index(change.direction)))


def _reasons(was: _Row, now: _Row) -> _Reasons:
    """A status that got better or worse decides, and the rest is only told."""
    way = _status_direction(was.target, now.target)
    if way:
        cause = cause_of(now.target) if not passes(now.target.status) else None
        yield way, cause.code if cause else ""
    for aspect in (_faults, _placement, _error, _cosine, _time, _sizes):
        for own, text in aspect(was, now):
            yield own if way in (None, "changed") else "changed", text


def _status_direction(was: TargetResult, now: TargetResult) -> Direction | None:
    if was.status == now.status:
        return None
    if now.status == "untestable":  # What did not run neither accuses nor cures.
        return "worse" if passes(was.status) and not machine_failed(now) else "lost"
    if was.status == "untestable":
        return "better" if passes(now.status) and not machine_failed(was) else "new"
    # Whether it matches or rounds varies with the adapter, and a wrong answer is no better than an exception.
    if (passes(was.status) and passes(now.status)) or (was.status, now.status) == ("error", "mismatch"):
        return "changed"
    return "worse" if WORST_FIRST.index(now.status) < WORST_FIRST.index(was.status) else "better"


def _faults(was: _Row, now: _Row) -> _Reasons:
    if added := [name for name in now.culprits if name not in was.culprits]:
        yield "worse" if was.culprits else "changed", f"new culprit: {first_few(added, 3)}"
    if now.culprits and (cleared := [name for name in was.culprits if name not in now.culprits]):
        yield "better", f"no longer a culprit: {first_few(cleared, 3)}"
    before, after = cause_of(was.target), cause_of(now.target)
    if was.target.status == now.target.status == "error" and before and after and before.code != after.code:
        yield "changed", f"the cause was {before.code}, and is {after.code}"


def _placement(was: _Row, now: _Row) -> _Reasons:
    """By count, as an optimiser may name its nodes anew in each release."""
    if was.target.placement and now.target.placement:
        before, after = _computing_on_cpu(was.target.placement), _computing_on_cpu(now.target.placement)
        if before != after:
            yield _direction(after - before), f"nodes on the CPU, shape arithmetic aside: {before} to {after}"


def _computing_on_cpu(placement: Placement) -> int:
    return placement.on_cpu - (len(placement.cpu_nodes) - len(placement.beyond_shapes))


def _error(was: _Row, now: _Row) -> _Reasons:
    before, after = was.target.worst_error, now.target.worst_error
    if before is None or after is None or now.cosine is not None:
        return
    if max(before, after) > max(_LEAST_ERROR, _ERROR_FACTOR * min(before, after)):
        text = f"error {number(before)} to {number(after)}"
        # A wrong kernel may read stale memory, so how wrong it is says nothing.
        counts = was.target.status == now.target.status == "rounding" and was.inputs == now.inputs
        yield _measured(was, now, after - before, text) if counts else ("changed", text)


def _cosine(was: _Row, now: _Row) -> _Reasons:
    if was.cosine is None or now.cosine is None:
        return
    # Processors round differently, and a quantised model shows that as a part of its own distance from 1.
    if abs(was.cosine - now.cosine) > max(_LEAST_COSINE_STEP, (1 - max(was.cosine, now.cosine)) / 2):
        way = _direction(was.cosine - now.cosine) if was.inputs == now.inputs else "changed"
        yield way, f"cosine {was.cosine:.4f} to {now.cosine:.4f}"


def _time(was: _Row, now: _Row) -> _Reasons:
    old, new = was.timing, now.timing
    if not (old and new and old.median_ms is not None and new.median_ms is not None):
        return
    spread = sum(max((each.p95_ms or 0) - (each.median_ms or 0), 0) for each in (old, new))
    noise = max(spread, _LEAST_MS, _LEAST_SHARE * min(old.median_ms, new.median_ms))
    if min(old.iterations, new.iterations) >= _FEWEST_RUNS and abs(new.median_ms - old.median_ms) > noise:
        text = f"median {duration_text(old.median_ms)} to {duration_text(new.median_ms)}"
        yield _measured(was, now, new.median_ms - old.median_ms, text)


def _sizes(was: _Row, now: _Row) -> _Reasons:
    before, after = (row.timing.peak_gpu_bytes if row.timing else None for row in (was, now))
    if before and after and abs(after - before) > _LEAST_SHARE * before:
        yield _measured(was, now, after - before, f"GPU memory {size_text(before)} to {size_text(after)}")
    if was.size and now.size and abs(now.size - was.size) > _LEAST_SHARE * was.size:
        yield "changed", f"size {size_text(was.size)} to {size_text(now.size)}"


def _measured(was: _Row, now: _Row, rise: float, text: str) -> tuple[Direction, str]:
    """A figure counts only for the same work on the same adapter."""
    if adapter_text(was.target.adapter) != adapter_text(now.target.adapter):
        return "changed", f"{text}, on another adapter"
    if [each.shape for each in was.inputs] != [each.shape for each in now.inputs]:
        return "changed", f"{text}, on inputs of other sizes"
    return _direction(rise), text


def _direction(rise: float) -> Direction:
    return "worse" if rise > 0 else "better"
