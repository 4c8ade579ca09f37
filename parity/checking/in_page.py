"""The check on a visitor's device. An exported page runs this under Pyodide, and the rest of the main job with it."""

from __future__ import annotations

import json
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import onnx

from parity.checking.assemble import Entry, assemble
from parity.checking.case import PreparedCase
from parity.checking.job import check_target
from parity.judge.facts import Facts
from parity.locate.outcome import Outcome
from parity.model.model import Model
from parity.records.jobs import DataSet, Expected, Loaded, ModelFiles, Run, Tensors
from parity.records.options import Options
from parity.records.results import CaseResult, Result, SiteVisit
from parity.records.serial import from_plain
from parity.records.site import SiteCase, SiteDataSet, SiteModel, SitePlan, SiteTarget
from parity.records.status import Status
from parity.report import html
from parity.report.case_view import case_views
from parity.report.headline import headline
from parity.targets.base import Target
from parity.targets.frames import to_tensors, wire
from parity.targets.in_page import Page, PageCalls, SiteRuntime
from parity.targets.pool import Pool

_NEXT_STEP = "To rewrite what this device gets wrong: `parity fix MODEL --from THIS_FILE --out FIXED`"


class PageCheck:
    """Takes the cases one by one, so that only one's files are held.

    `visit` is a `SiteVisit` as JSON. `wait` is Pyodide's `run_sync`, where the browser has JSPI.
    """

    def __init__(self, plan: str, visit: str, calls: PageCalls, wait: Callable[[Awaitable[Any]], Any] | None) -> None:
        self._plan = from_plain(SitePlan, json.loads(plan))
        self._visit = from_plain(SiteVisit, json.loads(visit))
        self._page = Page(calls, wait)
        self._results: list[CaseResult] = []
        self._notes: list[str] = []

    async def check_case(self, index: int, folder: str) -> None:
        """`folder` holds the case's files, under their names in the site."""
        planned = self._plan.cases[index]
        site = Path(folder)
        check = partial(self._check, planned, _read_model(planned.model, site), site)
        options = Options(**planned.options)
        try:
            self._results += await self._page.run(partial(check, options))
        except Exception as error:  # Python has less memory here, and fewer types.
            self._notes.append(f"{planned.name} was judged without replay, which this page could not do: {error!r}")
            self._results += await self._page.run(partial(check, replace(options, replay="never")))

    def _check(self, planned: SiteCase, model: Model, site: Path, options: Options) -> list[CaseResult]:
        def target_of(each: SiteTarget) -> Target:
            return SiteRuntime(each, self._page, site, options.timeout, self._visit.browser)

        cpu = target_of(self._plan.cpu)
        case = _ExportedCase(planned, model, options, site, cpu, self._page.progress)
        columns = []
        for each in planned.targets:
            target = target_of(each)
            case.progress(f"running on {target.id}")
            columns.append([Entry(each.spec, outcome, target) for outcome in check_target(case, target)])
            target.close()
        results = []
        for data_set, stored, *row in zip(case.data_sets, planned.data_sets, *columns, strict=True):
            recorded = [
                Entry(run.target.spec, case.as_recorded(data_set, run.outputs, run.status), target_of(run.target))
                for run in stored.recorded
            ]
            results.append(_of_this_device(assemble(case, data_set, [*row, *recorded]), planned.targets))
        cpu.close()
        return results

    def report(self) -> str:
        """As JSON: the verdict, its cause in a sentence, the developer's report, and the result's file."""
        notes = [self._visit.summary, *self._notes, *self._plan.notes]
        if any(case.culprits for case in self._results):
            notes.insert(1, _NEXT_STEP)
        versions = {**self._plan.versions, "browser": self._visit.browser}
        result = Result(tuple(self._results), versions, notes=tuple(notes), visits=(self._visit,))
        cause = "" if result.ok else headline(result, case_views(result.cases)).cause
        body = html.render_body(result)
        return json.dumps({"verdict": result.verdict, "cause": cause, "body": body, "json": result.to_json()})


class _OnlyTheCpu(Pool):
    def __init__(self, cpu: Target) -> None:
        super().__init__()
        self._cpu = cpu

    def cpu_reference(self, options: Options) -> Target:
        return self._cpu


class _ExportedCase(PreparedCase):
    """Its data sets, and what each should give, were worked out by the export. The page's CPU is for replay."""

    def __init__(
        self,
        planned: SiteCase,
        model: Model,
        options: Options,
        site: Path,
        cpu: Target,
        progress: Callable[[str], None],
    ) -> None:
        self._site = site
        self._stored = {each.number: each for each in planned.data_sets}
        self._read: dict[int, Expected] = {}
        given = [self._data_set(each) for each in planned.data_sets]
        super().__init__(planned.name, model, given, options, _OnlyTheCpu(cpu), progress)

    def expected(self, data_set: DataSet) -> Expected:
        if data_set.number not in self._read:
            self._read[data_set.number] = self._expected_of(self._stored[data_set.number])
        return self._read[data_set.number]

    def as_recorded(self, data_set: DataSet, file: str, status: Status) -> Outcome:
        """The outcome of a run that was judged when the site was made."""
        outputs = self._tensors(file)
        run = Run(Loaded(ok=True), outputs)
        return Outcome(data_set.feeds, self.expected(data_set), run, Facts(None, failure=status), compared=outputs)

    def _data_set(self, stored: SiteDataSet) -> DataSet:
        return DataSet(stored.number, self._tensors(stored.feeds), stored.sources, notes=stored.notes)

    def _expected_of(self, stored: SiteDataSet) -> Expected:
        if stored.expected is None:
            return Expected(stored.reference, None, "refused", stored.findings, stored.contradicted)
        return Expected(stored.reference, self._tensors(stored.expected), "known", stored.findings, stored.contradicted)

    def _tensors(self, file: str) -> Tensors:
        return to_tensors(wire.from_buffer((self._site / file).read_bytes()).blobs)


def _read_model(planned: SiteModel, site: Path) -> Model:
    proto = onnx.ModelProto.FromString((site / planned.graph).read_bytes())
    weight_files = {location: site / file for location, file in planned.weight_files.items()}
    loaded_weights = {location: weight_files[location] for location in planned.loaded_weights}
    files = ModelFiles(planned.file, site / planned.file, loaded_weights, planned.size)
    model = Model(proto, weight_files, files, frozenset(planned.unnamed))
    model.inputs = planned.inputs
    model.outputs = planned.outputs
    return model


def _of_this_device(result: CaseResult, planned: Sequence[SiteTarget]) -> CaseResult:
    """The recorded runs are compared with, but the verdict is this device's alone."""
    own = result.targets[: len(planned)]
    rows = tuple(replace(row, runs_on=each.runs_on) for row, each in zip(own, planned, strict=True))
    pairs = tuple(pair for pair in result.pairs if any(pair.a == row.id for row in rows))
    return replace(result, targets=rows, pairs=pairs)
