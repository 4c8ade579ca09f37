"""What got worse, better, new or lost between two results."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import starmap
from pathlib import Path

from parity.records.changes import DIRECTIONS, Change, Diff, Direction, Side
from parity.records.comparison import Comparison
from parity.records.errors import UsageError
from parity.records.limits import size_text
from parity.records.lists import first_few
from parity.records.results import Placement, Result, TargetResult
from parity.records.serial import kind_of
from parity.records.status import WORST_FIRST, passes
from parity.records.timing import TargetTiming, Timing
from parity.report.charts import duration_text
from parity.report.wording import adapter_text, cause_of, number
from parity.workflows.shipping.diff_rows import Compared, DiffRow, RowPair, pair_rows, rows_of
from parity.workflows.suites.baseline_changes import machine_failed

_KINDS: dict[object, type[Compared]] = {kind.kind: kind for kind in (Result, Timing, Comparison)}
# Each reason for a change has a direction of its own, and words for the report.
_Reasons = Iterator[tuple[Direction, str]]
# Smaller changes are noise. Two processes differ by more than the runs of one, and a page's clock is coarse.
_LEAST_RELATIVE_CHANGE = 0.1
_LEAST_CHANGE_MS = 0.1
_FEWEST_TIMED_RUNS = 3
_LEAST_ERROR_FACTOR = 10
_LEAST_ERROR = 1e-4
_LEAST_COSINE_CHANGE = 1e-3


def diff(
    old: Compared | str | os.PathLike[str], new: Compared | str | os.PathLike[str], *, allow_lost: bool = False
) -> Diff:
    """Compare two results of `check`, `conformance`, `perf` or `compare`, or the files that their --json wrote.

    A row that the new result lacks is no pass, unless `allow_lost`.
    """
    before, old_label = _read(old, "old")
    after, new_label = _read(new, "new")
    if before.kind != after.kind:
        kinds = f'{old_label} is of the kind "{before.kind}", and {new_label} of the kind "{after.kind}"'
        raise UsageError(f"Only results of one kind can be held against each other: {kinds}.")
    pairs = pair_rows(before, after)
    changes = _changes(pairs)
    untested = _why_untested(after, pairs)
    lost_count = sum(change.direction == "lost" for change in changes)
    if lost_count and not allow_lost and not untested:
        old_count = sum(was is not None for was, _ in pairs)
        untested.append(
            f"The new result has lost {lost_count:,} of {old_count:,} rows. If that is meant, pass --allow-lost."
        )
    unchanged_count = len(pairs) - len(changes)
    old_side = _side(before, old_label, saved=before is not old)
    new_side = _side(after, new_label, saved=after is not new)
    return Diff(changes, old_side, new_side, unchanged_count, tuple(untested), compared=after.kind)


def _read(given: Compared | str | os.PathLike[str], age: str) -> tuple[Compared, str]:
    """Return the result, and what to call it in messages."""
    if isinstance(given, Compared):
        return given, f"the {age} result"
    path = Path(given)
    kind = kind_of(path) or Result.kind
    if kind not in _KINDS:
        raise UsageError(f'{path} is of the kind "{kind}". diff takes results of check, conformance, perf or compare.')
    return _KINDS[kind].load(path), str(path)


def _why_untested(new: Compared, pairs: Sequence[RowPair]) -> list[str]:
    """Return the reasons why the new result cannot show that nothing got worse."""
    reasons = list(new.missing) if isinstance(new, Result) else []
    in_both = [(was.target, now.target) for was, now in pairs if was and now]
    failed_specs = [now.spec for was, now in in_both if machine_failed(now) and not machine_failed(was)]
    if failed_specs:
        reasons.append(f"The new run's machine could not test {', '.join(dict.fromkeys(failed_specs))}.")
    if not in_both:
        reasons.append("The two have no row in common.")
    return reasons


def _side(document: Compared, label: str, *, saved: bool) -> Side:
    adapters = {}
    for row in rows_of(document, document):
        if row.target.adapter and not row.target.played_as:
            build = row.target.id.partition("@")[0]
            adapters[build] = adapter_text(row.target.adapter)
    return Side(label, document.versions, adapters, saved)


def _changes(pairs: Sequence[RowPair]) -> tuple[Change, ...]:
    changes = [change for change in starmap(_change, pairs) if change]
    return tuple(sorted(changes, key=lambda change: DIRECTIONS.index(change.direction)))


def _change(was: DiffRow | None, now: DiffRow | None) -> Change | None:
    """Return how a row has changed, or None if it has not."""
    row = now or was
    assert row is not None
    direction: Direction
    if was and now:
        reasons = list(_reasons(was, now))
        if not reasons:
            return None
        direction = min((each for each, _ in reasons), key=DIRECTIONS.index)
    else:
        reasons = []
        direction = "new" if now else "lost"
    before = was.target.status if was else None
    after = now.target.status if now else None
    texts = tuple(text for _, text in reasons if text)
    change = Change(row.name, row.data_set, row.target.spec, before, after, direction, texts, row.test)
    if was and now and direction == "worse":  # What the next steps are made from.
        change = replace(change, old_releases=was.target.releases, new_releases=now.target.releases)
        return replace(change, arguments=now.arguments)
    return change


def _reasons(was: DiffRow, now: DiffRow) -> _Reasons:
    """Yield every difference. Where the status gives a direction, it decides, and the others are only `changed`."""
    status_direction = _status_direction(was.target, now.target)
    if status_direction:
        cause = None if passes(now.target.status) else cause_of(now.target)
        yield status_direction, cause.code if cause else ""
    status_decides = status_direction not in (None, "changed")
    for aspect in (_fault_changes, _placement_changes, _error_changes, _cosine_changes, _time_changes, _size_changes):
        for direction, text in aspect(was, now):
            yield "changed" if status_decides else direction, text


def _status_direction(was: TargetResult, now: TargetResult) -> Direction | None:
    if was.status == now.status:
        return None
    # A target that could not be tested shows neither a new fault nor a cure, unless the case itself is the reason.
    if now.status == "untestable":
        return "worse" if passes(was.status) and not machine_failed(now) else "lost"
    if was.status == "untestable":
        return "better" if passes(now.status) and not machine_failed(was) else "new"
    if passes(was.status) and passes(now.status):  # Whether it matches or rounds varies with the adapter.
        return "changed"
    if was.status == "error" and now.status == "mismatch":  # A wrong answer is no better than an exception.
        return "changed"
    return "worse" if WORST_FIRST.index(now.status) < WORST_FIRST.index(was.status) else "better"


def _fault_changes(was: DiffRow, now: DiffRow) -> _Reasons:
    added = [name for name in now.culprits if name not in was.culprits]
    if added:
        yield "worse" if was.culprits else "changed", f"node now at fault: {_quoted(added)}"
    cleared = [name for name in was.culprits if name not in now.culprits]
    if cleared and now.culprits:
        yield "better", f"node no longer at fault: {_quoted(cleared)}"
    if was.target.status == now.target.status == "error":
        before = cause_of(was.target)
        after = cause_of(now.target)
        if before and after and before.code != after.code:
            yield "changed", f"the cause was {before.code}, and is {after.code}"


def _quoted(names: list[str]) -> str:
    return first_few([f"'{name}'" for name in names], 3)


def _placement_changes(was: DiffRow, now: DiffRow) -> _Reasons:
    """Compare the counts of nodes on the CPU. An optimiser may give them other names in each release."""
    if was.target.placement and now.target.placement:
        before = _computing_on_cpu(was.target.placement)
        after = _computing_on_cpu(now.target.placement)
        if before != after:
            yield _direction_of(after - before), f"nodes on the CPU, shape arithmetic aside: {before} to {after}"


def _computing_on_cpu(placement: Placement) -> int:
    shape_nodes = len(placement.cpu_nodes) - len(placement.beyond_shapes)
    return placement.on_cpu - shape_nodes


def _error_changes(was: DiffRow, now: DiffRow) -> _Reasons:
    before = was.target.worst_error
    after = now.target.worst_error
    if before is None or after is None or now.cosine is not None:
        return
    if max(before, after) > max(_LEAST_ERROR, _LEAST_ERROR_FACTOR * min(before, after)):
        text = f"rel. error from {number(before)} to {number(after)}"
        if was.target.status == now.target.status == "rounding" and was.inputs == now.inputs:
            yield _measured_change(was, now, after - before, text)
        else:  # A wrong kernel may read stale memory, so how wrong it is says nothing.
            yield "changed", text


def _cosine_changes(was: DiffRow, now: DiffRow) -> _Reasons:
    if was.cosine is None or now.cosine is None:
        return
    # Processors round differently, and a quantised model shows that as a part of its own distance from 1.
    noise = max(_LEAST_COSINE_CHANGE, (1 - max(was.cosine, now.cosine)) / 2)
    if abs(was.cosine - now.cosine) > noise:
        direction = _direction_of(was.cosine - now.cosine) if was.inputs == now.inputs else "changed"
        yield direction, f"cosine {was.cosine:.4f} to {now.cosine:.4f}"


def _time_changes(was: DiffRow, now: DiffRow) -> _Reasons:
    old = was.timing
    new = now.timing
    if old is None or new is None or old.median_ms is None or new.median_ms is None:
        return
    if min(old.iterations, new.iterations) < _FEWEST_TIMED_RUNS:
        return
    spread = _spread_ms(old) + _spread_ms(new)
    noise = max(spread, _LEAST_CHANGE_MS, _LEAST_RELATIVE_CHANGE * min(old.median_ms, new.median_ms))
    if abs(new.median_ms - old.median_ms) > noise:
        text = f"median {duration_text(old.median_ms)} to {duration_text(new.median_ms)}"
        yield _measured_change(was, now, new.median_ms - old.median_ms, text)


def _spread_ms(timing: TargetTiming) -> float:
    return max((timing.p95_ms or 0) - (timing.median_ms or 0), 0)


def _size_changes(was: DiffRow, now: DiffRow) -> _Reasons:
    before = was.timing.peak_gpu_bytes if was.timing else None
    after = now.timing.peak_gpu_bytes if now.timing else None
    if before and after and abs(after - before) > _LEAST_RELATIVE_CHANGE * before:
        yield _measured_change(was, now, after - before, f"GPU memory {size_text(before)} to {size_text(after)}")
    if was.size and now.size and abs(now.size - was.size) > _LEAST_RELATIVE_CHANGE * was.size:
        yield "changed", f"size {size_text(was.size)} to {size_text(now.size)}"


def _measured_change(was: DiffRow, now: DiffRow, increase: float, text: str) -> tuple[Direction, str]:
    """Give a measurement a direction only if both rows did the same work on the same adapter."""
    if adapter_text(was.target.adapter) != adapter_text(now.target.adapter):
        return "changed", f"{text}, on another adapter"
    if [each.shape for each in was.inputs] != [each.shape for each in now.inputs]:
        return "changed", f"{text}, on inputs of other sizes"
    return _direction_of(increase), text


def _direction_of(increase: float) -> Direction:
    """Return the direction of a change in a figure for which less is better."""
    return "worse" if increase > 0 else "better"
