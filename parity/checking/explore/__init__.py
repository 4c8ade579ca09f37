"""`--explore`: after a case's own data sets, a search of other sizes and values. What fails becomes a data set."""

from __future__ import annotations

import time
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import replace

from parity.checking.arguments import explore_flags, size_flags
from parity.checking.case import PreparedCase
from parity.checking.explore.points import Points
from parity.checking.job import begin
from parity.judge.facts import Answer
from parity.model.size_plan import SizePoint, plan, where
from parity.records.details import FailingInputs
from parity.records.jobs import DataSet
from parity.records.results import CaseResult
from parity.targets.base import Target
from parity.targets.lanes import Lanes
from parity.targets.pool import Pool

_NEIGHBOURS = 12
_LEAST_SHRINKING_SECONDS = 30
_SKIPS_IN_A_ROW = 500  # Then nothing that is left fits the time.
_VALUES = {"padded": "with padding in the mask", "zeros": "on zeros", "large": "on large values"}


class Exploration:
    """Each target is searched until it fails, or the time is up."""

    def __init__(
        self, case: PreparedCase, pool: Pool, targets: Sequence[Target], own: Sequence[CaseResult], seconds: float
    ) -> None:
        self.found: list[DataSet] = []  # The data sets that showed a failure, in order.
        self._case = case
        self._pool = pool
        self._targets = list(targets)
        self._results = list(own)
        self._seconds = seconds
        self._points = Points(case)
        self._repeating: set[tuple[str, ...]] = set()  # For each failure, the flags that make up its inputs again.

    def results(self) -> list[CaseResult]:
        """Gives the case's own results, with the coverage noted in the first, and then the failures that were found."""
        first = self._results[0]
        points = self._points
        ran = zip(self._targets, first.targets, strict=False)
        self._search([*dict.fromkeys(target for target, own in ran if own.status != "untestable")])
        points.close()
        own = len(self._results) - len(self.found)
        found = [replace(each, arguments=self._arguments()) for each in self._results[own:]]
        first = first.with_details(explored=points.coverage())
        return [replace(first, notes=(*first.notes, points.summary())), *self._results[1:own], *found]

    def _arguments(self) -> tuple[str, ...]:
        """What repeats all the failures that were found. A report has one command for them."""
        case = self._case
        if not case.arguments:
            return ()
        flags = min(self._repeating) if len(self._repeating) == 1 else explore_flags(case.model, case.options)
        return (*case.arguments, *flags)

    def _flags_for(self, sequence: Sequence[SizePoint], data_set: DataSet) -> tuple[str, ...]:
        """Sizes alone repeat one run on the usual made-up values. Anything else must be searched for again."""
        case = self._case
        if list(sequence) != [SizePoint(sequence[0].sizes)] or not case.data_sets[0].made_up:
            return explore_flags(case.model, case.options)
        made_up = {name: array for name, array in data_set.feeds.items() if data_set.sources[name] == "made-up"}
        return size_flags(case.model, made_up, case.options)

    def _search(self, searched: list[Target]) -> None:
        points = self._points
        deadline = time.monotonic() + self._seconds
        previous = points.base
        skipped = 0
        for point in plan(points.base, points.rounds, points.styles, self._case.options.seed):
            left = deadline - time.monotonic()
            if not searched or left <= 0 or skipped > _SKIPS_IN_A_ROW:
                return
            skipped += 1
            if not points.affordable(point, left / 3):
                continue
            self._case.progress(f"exploring {points.text(point)}, {left:.0f} s left")
            for target, answer in points.answers(point, searched).items():
                accounts = self._accounts(target, point, previous) if answer is Answer.FAILS else ()
                if target in points.unloaded or any(self._added(target, *each) for each in accounts):
                    searched.remove(target)
            previous = point
            skipped = 0

    def _accounts(self, target: Target, point: SizePoint, previous: SizePoint) -> Iterator[tuple[list[SizePoint], str]]:
        """Runs that may show the failure in a fresh worker, the best first, each with where it lies."""
        self._case.progress(f"shrinking the inputs that fail on {target.id}")
        points = self._points
        if points.fails_afresh(target, point):
            shrinker = _Shrinker(points, target, time.monotonic() + max(self._seconds, _LEAST_SHRINKING_SECONDS))
            smallest = shrinker.smallest(point)
            yield [smallest], shrinker.place(smallest)
            yield [point], f"at {points.text(point)}"
        else:
            for earlier in (previous, points.base, points.least):
                if earlier.sizes != point.sizes and points.fails_afresh(target, earlier, point):
                    yield [earlier, point], f"at {points.text(point)}, after a run at {points.text(earlier)}"
        points.counts["unrepeated"] += 1

    def _added(self, target: Target, sequence: Sequence[SizePoint], place: str) -> bool:
        """Checks the points as further data sets. If the check confirms the failure, keeps them and gives True."""
        case = self._case
        position = self._targets.index(target)
        first = max(each.data_set for each in self._results) + 1
        data_sets = [replace(self._points.data_set(point), number=first + at) for at, point in enumerate(sequence)]
        further = PreparedCase(case.name, case.model, data_sets, case.options, self._pool, case.progress)
        with Lanes() as lanes:
            *before, last = begin(further, self._targets, lanes)()
        if last.targets[position].status not in ("error", "mismatch"):
            return False
        spec = case.options.targets[position]
        point = sequence[-1]
        found = FailingInputs(spec, self._points.labelled(point), point.style, place)
        note = f"Found by exploring: {spec} fails {place}"
        if not note.endswith("."):
            note += "."
        self._results += [*before, replace(last, notes=(*last.notes, note)).with_details(found=found)]
        self.found += data_sets
        self._repeating.add(self._flags_for(sequence, data_sets[-1]))
        return True


class _Shrinker:
    """Moves a failing point along one dimension at a time. Past the deadline, nothing more is tried."""

    def __init__(self, points: Points, target: Target, deadline: float) -> None:
        self._points = points
        self._target = target
        self._deadline = deadline

    def smallest(self, point: SizePoint) -> SizePoint:
        plainer = (SizePoint(point.sizes), replace(point, style="ordinary"))
        point = next(filter(self._fails, plainer), point)
        for dim in sorted(point.sizes, key=point.sizes.__getitem__):
            point = point.at(dim, self._least(point, dim))
        return point

    def place(self, point: SizePoint) -> str:
        patterns = [self._pattern(point, dim) for dim in point.sizes]
        sizes = " and ".join(filter(None, patterns))
        if patterns and not sizes:
            sizes = "at every size tried"
        return ", ".join(filter(None, [sizes, _VALUES.get(point.style)])) or "on other values"

    def _pattern(self, point: SizePoint, dim: str) -> str:
        size = point.sizes[dim]
        planned = self._points.planned(dim)
        around = {*range(size - _NEIGHBOURS, size + _NEIGHBOURS), 2 * size, 2 * size + 1, 3 * size} - {size}
        found: dict[Answer, list[int]] = {answer: [] for answer in Answer}
        found[Answer.FAILS].append(size)
        for other in sorted(around, key=lambda each: abs(each - size)):
            if planned[0] <= other <= planned[-1]:
                found[self._answer(point.at(dim, other))].append(other)
        return where(self._points.labels[dim], found[Answer.FAILS], found[Answer.PASSES])

    def _least(self, point: SizePoint, dim: str) -> int:
        """A fault may come and go among small sizes, so each is tried. Above them it is taken to have an edge."""

        def fails(size: int) -> bool:
            return self._fails(point.at(dim, size))

        below = [size for size in self._points.planned(dim) if size < point.sizes[dim]]
        if (small := next(filter(fails, below[:_NEIGHBOURS]), None)) is not None:
            return small
        if len(below) < _NEIGHBOURS:
            return point.sizes[dim]
        edge = bisect_left(below, True, _NEIGHBOURS, key=fails)
        between = range(below[edge - 1] + 1, [*below, point.sizes[dim]][edge])
        return between.start + bisect_left(between, True, key=fails)

    def _fails(self, point: SizePoint) -> bool:
        return self._answer(point) is Answer.FAILS

    def _answer(self, point: SizePoint) -> Answer:
        return self._points.answer(point, self._target, self._deadline - time.monotonic())
