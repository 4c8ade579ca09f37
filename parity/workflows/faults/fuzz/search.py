"""The search on one target: run generated graphs, shrink what fails, and have the check confirm each new fault."""

from __future__ import annotations

import math
import time
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

import numpy as np

from parity.checking.assemble import Entry, assemble
from parity.checking.case import PreparedCase
from parity.checking.job import check_target
from parity.graph.generate import recipes
from parity.graph.generate.guide import Guide
from parity.graph.generate.recipes import Sample
from parity.judge.compare import distance_of
from parity.judge.facts import Answer
from parity.locate.oracle import Oracle
from parity.locate.outcome import Outcome
from parity.locate.rerun import Setup
from parity.locate.retry import NoAnswerError
from parity.locate.shrink import fewest
from parity.model.reading import read_model
from parity.records.codes import Property, codes_with
from parity.records.jobs import DataSet, Expected
from parity.records.options import Options
from parity.records.results import CaseResult
from parity.targets.base import Target
from parity.targets.pool import Pool
from parity.workflows.faults.fuzz.causes import Cause, symptom_of

# Counted, not timed, so that a seed repeats a run. A try that costs the worker its life takes seconds.
_TRIES = 60
_LOST_WORKERS = 3
_GRAPHS_OF_A_WORKER = 200  # Without renewal, a browser can grow by 600 MB in ten minutes.
_UNJUDGED_IN_A_ROW = 8  # Then it is the target or the reference that is gone.


@dataclass(frozen=True)
class Checked:
    """A graph after the whole check."""

    case: PreparedCase
    target: Target
    results: tuple[CaseResult, ...]


@dataclass(frozen=True)
class _Failure:
    sample: Sample
    outcome: Outcome

    @property
    def error(self) -> float:
        return min(max(map(distance_of, self.outcome.facts.outputs), default=math.inf), 1.0)


class TargetSearch:
    def __init__(self, spec: str, target: Target, guide: Guide, pool: Pool, options: Options, seconds: float) -> None:
        self.spec = spec
        self.target = target
        self.guide = guide
        self._pool = pool
        self._options = options
        self._seconds = seconds
        self._start = 0.0
        self.counts: Counter[str] = Counter()
        self.operators: set[str] = set()
        self.gave_up = False
        self.unconfirmed = 0  # Failures whose check could not run. They may be faults, so the search is no pass.
        self._causes: list[Cause] = []
        self._last: Sample | None = None
        self._workers_left = 0

    @property
    def seconds_left(self) -> float:
        return max(self._seconds - (time.monotonic() - self._start if self._start else 0), 0)

    def run(self, graphs: float, found: Callable[[Checked], None], tell: Callable[[], None]) -> None:
        """The time counts from the first graph's end, when the worker has started."""
        unjudged = 0
        while self.seconds_left and self.counts.total() < graphs and unjudged < _UNJUDGED_IN_A_ROW:
            if sample := self.guide.next():
                kind = self._try(sample, found)
                self.counts[kind] += 1
                self.guide.tried(sample, in_vain=kind != "passed")
                unjudged = {"unjudged": unjudged + 1, "invalid": unjudged}.get(kind, 0)
                self._last = sample if kind == "passed" or unjudged == _UNJUDGED_IN_A_ROW else self._last
                self._start = self._start or time.monotonic()
                if self.counts.total() % _GRAPHS_OF_A_WORKER == 0:
                    self.target.renew()
                tell()
        self.gave_up = unjudged == _UNJUDGED_IN_A_ROW

    def witness(self) -> Checked | None:
        """The check of the last graph that passed or, where the search gave up, of the one that shows why."""
        return self._checked(self._last, f"generated graphs on {self.spec}")[0] if self._last else None

    def _try(self, sample: Sample, found: Callable[[Checked], None]) -> str:
        """What came of the graph, as the summary counts it."""
        try:
            outcome = self._judged(sample)
        except NoAnswerError:
            return "unjudged"
        if outcome is None:
            return "invalid"
        if outcome.run.loaded.ok:
            self.guide.software = bool(self.target.adapter and self.target.adapter.software)
        if outcome.has("shader-f16"):
            self.guide.half_precision = False
            return "unsupported"
        if outcome.answer is Answer.CANNOT_TELL:
            return "unjudged"
        if outcome.wrong and outcome.has(*codes_with(Property.NOT_SUPPORTED, Property.MODELS_DOING)):
            return "unsupported"
        self.operators.update(node.op_type for node in sample.graph.nodes)
        return self._followed(_Failure(sample, outcome), found) if outcome.wrong else "passed"

    def _followed(self, failure: _Failure, found: Callable[[Checked], None]) -> str:
        if failure.outcome.values == "error" and self._known(failure):
            return "failed"
        self._workers_left = _LOST_WORKERS
        few = self._descended(failure, recipes.with_fewer_nodes)
        smallest = self._simplest(few)
        # What the used worker kept from other graphs can mislead the shrinking.
        candidates = [smallest] if few is smallest else [smallest, few]
        answers = []
        for each in candidates:
            answers.append(Answer.FAILS if self._known(each) else self._confirmed(each, found))
            if answers[-1] is Answer.FAILS:
                self.guide.found(each.sample)
                return "failed"
        if Answer.CANNOT_TELL not in answers:
            return "unrepeated"
        self.unconfirmed += 1
        return "unjudged"

    def _confirmed(self, failure: _Failure, found: Callable[[Checked], None]) -> Answer:
        """The check has the last word, on the cause too."""
        self.target.refresh()
        checked, outcome = self._checked(failure.sample, "")
        if outcome.has("incomplete") and not outcome.wrong:
            return Answer.CANNOT_TELL
        if not outcome.wrong or outcome.has(*codes_with(Property.NOT_SUPPORTED, Property.MODELS_DOING)):
            return Answer.PASSES
        if not self._known(_Failure(failure.sample, outcome)):
            self._causes.append(cause := Cause.of(failure.sample, outcome))
            *before, last = (replace(each, name=cause.name(self.spec)) for each in checked.results)
            found(replace(checked, results=(*before, last.with_details(cause=cause.kind()))))
        return Answer.FAILS

    def _known(self, failure: _Failure) -> bool:
        cause = Cause.of(failure.sample, failure.outcome)
        return any(known.covers(cause) for known in self._causes)

    def _simplest(self, whole: _Failure) -> _Failure:
        """The same failure with the simplest choices, and then the smallest sizes."""
        failure = whole
        choices = recipes.simplifications(whole.sample)

        def fails(kept: list[recipes.Place]) -> Answer:
            nonlocal failure
            simpler = recipes.simplified(whole.sample, [each for each in choices if each not in kept])
            alike = self._fails_alike(simpler, whole)
            failure = alike or failure
            return Answer.FAILS if alike else Answer.CANNOT_TELL

        if choices and fails([]) is not Answer.FAILS:
            fewest(choices, fails, _TRIES)
        return self._descended(failure, recipes.with_smaller_sizes)

    def _descended(self, failure: _Failure, steps: Callable[[Sample], Iterable[recipes.Recipe]]) -> _Failure:
        while smaller := next(filter(None, (self._fails_alike(each, failure) for each in steps(failure.sample))), None):
            failure = smaller
        return failure

    def _fails_alike(self, recipe: recipes.Recipe, failure: _Failure) -> _Failure | None:
        sample = recipes.build(recipe)
        if not sample or not sample.valid or not self.guide.suits(sample):
            return None
        # However many workers it costs, a fault is not put down to nodes that have no part in it.
        if self._workers_left <= 0 and len(recipe.steps) == len(failure.sample.recipe.steps):
            return None
        try:
            outcome = self._judged(sample)
        except NoAnswerError:
            return None
        self._workers_left -= not self.target.runs
        if not outcome or not outcome.wrong or outcome.has(*codes_with(Property.NOT_SUPPORTED, Property.MODELS_DOING)):
            return None
        other = _Failure(sample, outcome)
        alike = symptom_of(outcome) == symptom_of(failure.outcome) and other.error >= failure.error / 2
        return other if alike else None

    def _prepared(self, sample: Sample, name: str = "") -> PreparedCase:
        sets = [DataSet(number, feeds, dict.fromkeys(feeds, "caller")) for number, feeds in enumerate(sample.runs)]
        return PreparedCase(name, read_model(sample.model.SerializeToString()), sets, self._options, self._pool)

    def _judged(self, sample: Sample) -> Outcome | None:
        """The outcome in the used worker. None unless the CPU gives finite results of the shapes that ONNX defines.

        Raises NoAnswerError if the reference is dead.
        """
        case = self._prepared(sample)
        try:
            runs = [case.reference.run(case.model, feeds) for feeds in sample.runs]
        except NoAnswerError:
            on_the_reference = Setup(case.reference, case.reference.runtime, case.reference.session, case.options)
            if on_the_reference.runs_something_else(case.model):
                return None  # It is this graph that kills the CPU.
            raise
        finite = all(each and all(np.isfinite(x).all() for x in each.values()) for each in runs)
        if not finite or not (outputs := runs[-1]):
            return None
        if {name: array.shape for name, array in outputs.items()} != sample.output_shapes:
            return None
        oracle = Oracle(case.reference, self.target, case.session, case.options)
        expected = Expected(case.reference.runtime.id, outputs)
        outcome = oracle.judge(case.model, *sample.runs, expected=expected, confirm=False)
        case.reference.close()
        return outcome

    def _checked(self, sample: Sample, name: str) -> tuple[Checked, Outcome]:
        case = self._prepared(sample, name)
        outcomes = check_target(case, self.target, cure=False)
        entries = ([Entry(self.spec, outcome, self.target)] for outcome in outcomes)
        results = (assemble(case, data_set, each) for data_set, each in zip(case.data_sets, entries, strict=True))
        checked = Checked(case, self.target, tuple(results))
        case.reference.close()
        return checked, outcomes[-1]
