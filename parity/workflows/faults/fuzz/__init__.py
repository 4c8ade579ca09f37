"""Generated graphs on each target, for a given time. Each distinct fault becomes a case, and is saved as one."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from random import Random
from typing import TYPE_CHECKING, Any, Unpack

from parity.checker import Checker, engine_of
from parity.checking.engine import Engine
from parity.graph.generate import Scope
from parity.graph.generate.guide import Guide
from parity.model.cases import one_case
from parity.records.errors import UsageError
from parity.records.files import require_writable
from parity.records.keywords import CheckOptions
from parity.records.options import read_option
from parity.records.results import CaseResult, Interrupted, Result
from parity.report.wording import plural
from parity.targets.lanes import side_by_side
from parity.workflows.faults.fuzz.saving import saved
from parity.workflows.faults.fuzz.search import Checked, TargetSearch
from parity.workflows.suites.baseline import Baseline
from parity.workflows.suites.shards import Shard, incomplete

if TYPE_CHECKING:
    from parity.model.cases import ModelLike

DEFAULTS: dict[str, Any] = {"allow_fallback": "all", "timeout": 30}
_LEFT_OUT = {
    "invalid": "left out, as the CPU refuses them or ONNX leaves the result open",
    "unsupported": "that this build does not offer, or whose fault is only rounding",
    "unjudged": "that could not be judged",
    "unrepeated": "that failed only in the used worker",
}


def fuzz(
    seconds: float = 60,
    out: str | os.PathLike[str] | None = None,
    *,
    graphs: int | None = None,
    ops: Sequence[str] | str = (),
    like: ModelLike | None = None,
    baseline: str | os.PathLike[str] | None = None,
    shard: str | None = None,
    progress: Callable[[str], None] | None = None,
    **options: Unpack[CheckOptions],
) -> Result:
    """Searches generated graphs for faults. The result has a case for each, which is also saved below `out`."""
    known = Baseline.open(None if baseline is None else Path(baseline), update=False)
    given = {name: value for name, value in options.items() if value is not None}
    with Checker(progress=progress, **{**DEFAULTS, **given}) as checker:
        result = Fuzzing(engine_of(checker), out, ops, like, known, Shard.parse(shard)).run(seconds, graphs)
    return known.settle(result) if known else result


def _read(name: str, value: float | str, like: str) -> float:
    try:
        return float(read_option(like, value))
    except UsageError as error:
        raise UsageError(f"Bad value for {name}, {value!r}: {error.__cause__}.") from error


def _gaps(search: TargetSearch) -> Iterator[str]:
    """Why a search that found no fault is still no pass."""
    if not search.operators:
        yield f"{search.spec} judged no graph."
    elif search.gave_up:
        yield f"{search.spec} or its reference stopped answering."
    if search.unconfirmed:
        yield f"{plural(search.unconfirmed, 'failure')} on {search.spec} could not be checked again."


class Fuzzing:
    """Each target has a lane and graphs of its own, since what is known of one says nothing of another."""

    def __init__(
        self,
        engine: Engine,
        out: str | os.PathLike[str] | None,
        ops: Sequence[str] | str,
        like: ModelLike | None,
        baseline: Baseline | None,
        shard: Shard,
    ) -> None:
        self._engine = engine
        self._baseline = baseline
        self._shard = shard
        self._out = None if out is None else Path(out)
        if self._out:
            require_writable(self._out, folder=True)
        scope = Scope() if like is None else Scope.like(engine.read(one_case(like).model, engine.options))
        names = [name.strip() for text in ([ops] if isinstance(ops, str) else ops) for name in text.split(",")]
        if names and not any(names):
            raise UsageError("No operator was named. Write them as in Conv,Resize.")
        self._scope = scope.only(filter(None, names)) if names else scope
        self._searches: list[TargetSearch] = []
        self._options = engine.pool.with_all_rows(engine.options)
        self._faults: dict[str, list[tuple[CaseResult, ...]]] = {spec: [] for spec in self._options.targets}

    def run(self, seconds: float | str, graphs: int | str | None) -> Result:
        engine = self._engine
        options = self._options
        length = _read("seconds", seconds, like="timeout")
        most = math.inf if graphs is None else _read("graphs", graphs, like="runs")
        firsts = self._shard.of(self._scope.operators) or self._scope.operators
        with engine.working(options) as targets:
            for target, spec in dict(zip(targets, options.targets, strict=True)).items():
                guide = Guide(self._scope, firsts, Random(f"{options.seed} {self._shard}"))
                self._searches.append(TargetSearch(spec, target, guide, engine.pool, options, length))
            try:
                witnesses = side_by_side(lambda each: self._search(each, most), self._searches)
            except (KeyboardInterrupt, SystemExit) as stop:
                left = f"the search was interrupted, with {self._seconds_left():.0f} s of it left."
                code = stop.code if isinstance(stop, SystemExit) and isinstance(stop.code, int) else 130
                raise Interrupted(self._result([], [left]), code) from stop
        cases = [case for each in witnesses if each for case in each.results]
        return self._result(cases, [gap for search in self._searches for gap in _gaps(search)])

    def _search(self, search: TargetSearch, graphs: float) -> Checked | None:
        search.run(graphs, lambda checked: self._keep(search.spec, checked), self._tell)
        return search.witness() if search.gave_up or not self._faults[search.spec] else None

    def _keep(self, spec: str, fault: Checked) -> None:
        baseline = self._baseline
        known = baseline and not baseline.updating and baseline.judge(Result(fault.results)).ok
        self._faults[spec].append(saved(fault, self._out) if self._out and not known else fault.results)

    def _seconds_left(self) -> float:
        return max(each.seconds_left for each in self._searches)

    def _tell(self) -> None:
        lanes = (
            f"{each.spec}: {plural(each.counts.total(), 'graph')}, {plural(len(self._faults[each.spec]), 'fault')}"
            for each in self._searches
        )
        self._engine.progress(f"[{self._seconds_left():.0f} s left] {'; '.join(lanes)}")

    def _result(self, witnesses: Sequence[CaseResult], gaps: Sequence[str]) -> Result:
        faults = sorted((each for found in self._faults.values() for each in found), key=lambda each: each[0].name)
        most = max(each.counts.total() for each in self._searches)
        notes = list(map(self._coverage, self._searches))
        if most:
            notes.append(f"--seed {self._options.seed} --graphs {most} repeats this, given the time.")
        result = self._engine.result([*(case for each in faults for case in each), *witnesses], notes)
        versions = {name: each for search in self._searches for name, each in search.target.versions.items()}
        return self._shard.noted_in(incomplete(replace(result, versions=result.versions | versions), gaps))

    def _coverage(self, search: TargetSearch) -> str:
        counts = search.counts
        faults = plural(len(self._faults[search.spec]), "distinct fault")
        judged = (
            f"{plural(counts['passed'] + counts['failed'], 'graph')} of {plural(len(search.operators), 'operator')}"
        )
        others = "; ".join(f"{counts[kind]:,} {words}" for kind, words in _LEFT_OUT.items() if counts[kind])
        sentences = [f"{search.spec} ran {judged}: {counts['failed']:,} failed, with {faults}."]
        if others:
            sentences.append(f"Besides: {others}.")
        if not search.guide.half_precision:
            sentences.append("It has no float16.")
        return " ".join(sentences)
