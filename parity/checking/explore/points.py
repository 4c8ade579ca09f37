"""One case at other sizes and values: each point run against the reference, and a record of what was covered."""

from __future__ import annotations

import re
import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from parity.checking.case import PreparedCase
from parity.checking.explore.growth import Growth, inner_bytes, step
from parity.judge.blocks import is_float
from parity.judge.facts import Answer
from parity.locate.oracle import Oracle
from parity.locate.outcome import Outcome
from parity.locate.reference import Reference
from parity.locate.retry import NoAnswerError, attempt
from parity.model.made_up import InputMaker, Style
from parity.model.size_plan import SizePoint, sizes_to_try, strides_of
from parity.records.codes import Property, codes_with
from parity.records.details import Coverage
from parity.records.jobs import DataSet, Expected, Job
from parity.targets.base import Target
from parity.targets.lanes import side_by_side

_NO_MEMORY = re.compile("bad_alloc|bad allocation|failed to allocate|out of memory|MemoryError", re.IGNORECASE)
_SETTING_ELEMENTS = 8
# A reference keeps the inputs that it was asked about, so it is replaced after so many, or after large ones.
_POINTS_A_REFERENCE = 16
_LARGE_INPUT_BYTES = 2**21
_MOST_COSTS = 256
_LEFT_OUT = {
    "refused": "Refused by the reference, and skipped",
    "unjudged": "Past the device's limits, or not judged",
    "unrepeated": "Failed only in the used worker",
}


@dataclass(frozen=True)
class _Cost:
    point: SizePoint
    seconds: float

    def allows(self, point: SizePoint, seconds: float) -> bool:
        """At worst time grows with the square, as in attention."""
        return self.seconds * step(self.point.sizes, point.sizes) ** 2 <= seconds


class Points:
    def __init__(self, case: PreparedCase) -> None:
        self._case = case
        first = case.data_sets[0]
        self._maker = InputMaker(case.model, case.options)
        self._given = _kept(case, first)
        dims = self._maker.free_dims(self._given)
        ranges = case.options.dim_ranges
        strides = strides_of(case.model) if case.model.has_graph else []
        self.labels = {dim.key: dim.label for dim in dims}
        self.rounds = {dim.key: sizes_to_try(strides, ranges.get(dim.key)) for dim in dims}
        self.least = SizePoint({key: self.planned(key)[0] for key in self.rounds})
        own = {dim.key: first.feeds[dim.input].shape[dim.axis] for dim in dims}
        self.base = SizePoint({key: int(np.clip(size, *ranges.get(key, (0, size)))) for key, size in own.items()})
        # An absolute limit was set for the user's own scale of values.
        self.styles = [each for each in self._maker.styles(self._given) if each != "large" or not case.options.atol]
        self.unloaded: set[Target] = set()
        self.counts: Counter[str] = Counter()
        self._reference = case.reference
        self._answers: dict[tuple[Target, str], Answer] = {}
        self._costs: list[_Cost] = []
        self._growth = Growth(outer={spec.name for spec in (*case.model.inputs, *case.model.outputs)})
        self._too_large: list[SizePoint] = []
        self._covered: dict[str, set[int]] = defaultdict(set)
        self._styles: dict[Style, None] = {}

    def planned(self, dim: str) -> list[int]:
        return sorted(size for sizes in self.rounds[dim] for size in sizes)

    def data_set(self, point: SizePoint) -> DataSet:
        return self._maker.completed(self._given, point.draw, self._maker.shapes(self._given, point.sizes), point.style)

    def affordable(self, point: SizePoint, seconds: float) -> bool:
        """Goes by the points that ran, so that a size is only tried once one near it has been."""
        if any(all(point.sizes[dim] >= size for dim, size in each.sizes.items()) for each in self._too_large):
            return False
        costs = self._costs or [_Cost(self.base, seconds / 16)]
        return self._growth.fits(point.sizes) and any(cost.allows(point, seconds) for cost in costs)

    def answer(self, point: SizePoint, target: Target, seconds: float) -> Answer:
        """Runs the point, unless its answer is known or it would not fit the time."""
        if (target, repr(point)) not in self._answers and seconds > 0 and self.affordable(point, seconds):
            self.answers(point, [target])
        return self._answers.get((target, repr(point)), Answer.CANNOT_TELL)

    def answers(self, point: SizePoint, targets: Sequence[Target]) -> dict[Target, Answer]:
        """Runs the point in each target's present session, so a failure may be due to the runs before it."""
        start = time.monotonic()
        data_set = self.data_set(point)
        answers = dict.fromkeys(targets, Answer.CANNOT_TELL)
        if self.counts.total() % _POINTS_A_REFERENCE == 0:
            self.close()
        if expected := self._expected(point, data_set):
            outcomes = side_by_side(lambda each: self._judged(each, [data_set], expected, confirm=False), targets)
            answers = {each: self._answer(point, each, own) for each, own in zip(targets, outcomes, strict=True)}
            if len(self._costs) < _MOST_COSTS:
                self._costs.append(_Cost(point, time.monotonic() - start))
                self._measure(point, data_set, expected)
            self._cover(point, judged=Answer.CANNOT_TELL not in answers.values())
        if sum(array.nbytes for array in data_set.feeds.values()) > _LARGE_INPUT_BYTES:
            self.close()
        self._answers |= {(target, repr(point)): answer for target, answer in answers.items()}
        return answers

    def _measure(self, point: SizePoint, data_set: DataSet, expected: Expected) -> None:
        if self._growth.knows(point.sizes):
            return
        try:
            inner = inner_bytes(self._reference, data_set.feeds)
        except NoAnswerError:
            self._too_large.append(point)
            return
        outer = {**data_set.feeds, **(expected.outputs or {})}
        self._growth.add(point.sizes, inner | {name: array.nbytes for name, array in outer.items()})

    def fails_afresh(self, target: Target, *sequence: SizePoint) -> bool:
        data_sets = [self.data_set(point) for point in sequence]
        expected = self._expected(sequence[-1], data_sets[-1])
        target.refresh()
        return expected is not None and self._judged(target, data_sets, expected, confirm=True).wrong

    def close(self) -> None:
        old = self._reference
        old.close()
        self._reference = Reference(old.model, old.cpu, old.memory, old.chosen, old.session)

    def _judged(self, target: Target, data_sets: Sequence[DataSet], expected: Expected, *, confirm: bool) -> Outcome:
        case = self._case
        feeds = [each.feeds for each in data_sets]
        oracle = Oracle(self._reference, target, case.session, case.options)
        return oracle.judge(case.model, *feeds, session=case.session, expected=expected, confirm=confirm)

    def _expected(self, point: SizePoint, data_set: DataSet) -> Expected | None:
        reference = self._reference
        try:
            run = attempt(reference.runtime, Job(reference.model.files, data_set.feeds, reference.session))
        except NoAnswerError:
            run = None
        if run is None or _NO_MEMORY.search(run.failure):
            self._too_large.append(point)
            self.counts["unjudged"] += 1
            return None
        outputs = run.sound_outputs
        # Zeros and large values can leave a model's domain, where a shader promises nothing.
        floats = filter(is_float, outputs.values()) if outputs and point.style in ("zeros", "large") else ()
        if not outputs or not all(np.isfinite(each).all() for each in floats):
            self.counts["refused"] += 1
            return None
        return Expected(self._reference.runtime.id, outputs)

    def _answer(self, point: SizePoint, target: Target, outcome: Outcome) -> Answer:
        if outcome.has(*codes_with(Property.OUT_OF_ROOM), "incomplete"):
            self._too_large.append(point)
            return Answer.CANNOT_TELL
        if not outcome.run.loaded.ok:
            self.unloaded.add(target)
            return Answer.CANNOT_TELL
        return outcome.answer

    def _cover(self, point: SizePoint, *, judged: bool) -> None:
        self.counts["judged" if judged else "unjudged"] += 1
        if judged:
            self._styles[point.style] = None
            for label, size in self.labelled(point).items():
                self._covered[label].add(size)

    def labelled(self, point: SizePoint) -> dict[str, int]:
        return {self.labels[dim]: size for dim, size in point.sizes.items()}

    def text(self, point: SizePoint) -> str:
        return ", ".join(f"{label} {size:,}" for label, size in self.labelled(point).items()) or "the model's sizes"

    def coverage(self) -> Coverage:
        counts = {name: self.counts[name] for name in ("judged", *_LEFT_OUT)}
        sizes = {label: tuple(sorted(each)) for label, each in self._covered.items()}
        return Coverage(**counts, sizes=sizes, values=tuple(self._styles))

    def summary(self) -> str:
        count = self.counts["judged"]
        explored = "Explored 1 set of inputs" if count == 1 else f"Explored {count:,} sets of inputs"
        if count:
            spans = [f"{label} {_span(each)}" for label, each in self._covered.items()]
            explored += f": {', '.join(spans) or 'no dimension is free'}; values {', '.join(self._styles)}"
        left_out = [f"{words}: {self.counts[kind]:,}." for kind, words in _LEFT_OUT.items() if self.counts[kind]]
        return " ".join([f"{explored}.", *left_out])


def _span(sizes: set[int]) -> str:
    if len(sizes) == 1:
        return f"{min(sizes):,}"
    return f"{min(sizes):,} to {max(sizes):,} ({len(sizes)} sizes)"


def _kept(case: PreparedCase, data_set: DataSet) -> DataSet:
    """Gives the inputs that stay as the user gave them."""
    names = [name for name, source in data_set.sources.items() if source != "made-up"]
    if not data_set.made_up:
        varied = _varied_inputs(case, data_set)
        names = [name for name in names if name not in varied]
    feeds = {name: data_set.feeds[name] for name in names}
    return DataSet(0, feeds, {name: data_set.sources[name] for name in names})


def _varied_inputs(case: PreparedCase, data_set: DataSet) -> set[str]:
    """Picks from a whole given data set. Settings and whole numbers of fixed shape stay, unless that leaves none."""
    varied = set()
    for spec in case.model.inputs:
        values = data_set.feeds.get(spec.name)
        has_free_size = any(isinstance(dim, str) for dim in spec.shape or ())
        if has_free_size or values is None or (values.size > _SETTING_ELEMENTS and is_float(values)):
            varied.add(spec.name)
    rankless = {spec.name for spec in case.model.inputs if spec.shape is None}
    return (varied or set(data_set.feeds)) - rankless
