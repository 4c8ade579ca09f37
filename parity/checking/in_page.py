"""The verdict on a visitor's device. An exported page runs this under Pyodide, where no node can be replayed."""

from __future__ import annotations

import itertools
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from parity.judge.facts import CANNOT_TELL, Facts, facts_of, with_placement
from parity.judge.status import agreement_of, pair_of, status_of
from parity.records.jobs import Event, Expected, Loaded, Run, Tensors
from parity.records.options import Options
from parity.records.results import Adapter, CaseResult, Finding, Result, TargetResult, worst_first
from parity.records.serial import from_plain
from parity.records.site import Plan, SiteCase, SiteDataSet, SiteTarget
from parity.records.status import Status

Blobs = Sequence[Mapping[str, Any]]  # The tensors of a frame, as web/wire.js decodes them.
_NO_REPLAY = "This page cannot replay nodes, so it names no culprit."
_FOR_THE_CULPRIT = "To get the culprit, run `parity serve MODEL`, and open its URL in this browser."


class PageCheck:
    """Takes the data sets one by one, so that only one's tensors are held."""

    def __init__(self, plan: str, browser: str) -> None:
        self._plan = from_plain(Plan, json.loads(plan))
        self._browser = browser
        self._results: list[CaseResult] = []

    def add(self, case: int, position: int, answers: Sequence[Mapping[str, Any]], files: Mapping[str, Blobs]) -> None:
        """`answers` has one for each target: the JSON headers `load` and `run`, and the `blobs` of the latter."""
        own = self._plan.cases[case]
        tensors = {url: _tensors(blobs) for url, blobs in files.items()}
        self._results.append(
            _result(own, own.data_sets[position], self._plan.targets, list(map(_run, answers)), tensors)
        )

    def result(self) -> Result:
        differs = any(map(_differs, (target for case in self._results for target in case.targets)))
        notes = (_NO_REPLAY, *self._plan.notes) if differs else self._plan.notes
        return Result(tuple(self._results), {**self._plan.versions, "browser": self._browser}, notes=notes)


def _differs(target: TargetResult) -> bool:
    return any(output.status != "match" for output in target.outputs)


def _tensors(blobs: Blobs) -> Tensors:
    return {blob["name"]: np.frombuffer(blob["data"], blob["dtype"]).reshape(blob["shape"]) for blob in blobs}


def _run(answer: Mapping[str, Any]) -> Run:
    load = json.loads(answer["load"])
    run = json.loads(answer["run"])
    load_events, run_events = (tuple(Event(**event) for event in each["events"]) for each in (load, run))
    adapters = [from_plain(Adapter, event.data) for event in load_events if event.kind == "adapter"]
    loaded = Loaded(load_events, load["ok"], adapter=adapters[-1] if adapters else None)
    return Run(loaded, _tensors(answer["blobs"]) if run["ok"] else None, run_events, run.get("ms"))


@dataclass(frozen=True)
class _Side:
    id: str
    outputs: Tensors | None
    status: Status


def _result(
    case: SiteCase,
    data_set: SiteDataSet,
    targets: Sequence[SiteTarget],
    runs: Sequence[Run],
    files: Mapping[str, Tensors],
) -> CaseResult:
    """The recorded runs are compared with, but the verdict is this device's alone."""
    tolerance = Options(rtol=case.rtol, atol=case.atol).tolerance
    nodes = {node.name: node for node in case.nodes}
    outputs = files[data_set.expected] if data_set.expected else None
    state: Literal["known", "refused"] = "known" if outputs else "refused"
    expected = Expected(data_set.reference, outputs, state, data_set.findings, data_set.contradicted)

    def facts_for(target: SiteTarget, run: Run) -> Facts:
        facts = facts_of(run, expected, case.traits, tolerance)
        facts = replace(facts, noise=CANNOT_TELL) if data_set.noise is None else replace(facts, noise=data_set.noise)
        return with_placement(facts, run, target.provider, lambda: nodes, case.forced_to_cpu, case.allow_fallback)

    facts = list(map(facts_for, targets, runs))
    own = [
        _Side(t.id, run.sound_outputs, status_of(each).values)
        for t, run, each in zip(targets, runs, facts, strict=True)
    ]
    recorded = [_Side(each.id, files[each.outputs], each.status) for each in data_set.recorded]
    pairs = tuple(
        pair_of((a.id, b.id), (a.outputs, b.outputs), (a.status, b.status) if outputs else (), case.traits, tolerance)
        for a, b in (*itertools.combinations(own, 2), *itertools.product(own, recorded))
        if a.outputs is not None and b.outputs is not None
    )
    results = tuple(
        _target_result(case, target, run, replace(each, agreement=agreement_of(pairs)))
        for target, run, each in zip(targets, runs, facts, strict=True)
    )
    return CaseResult(
        case.name, data_set.number, data_set.reference, data_set.inputs, results, pairs, notes=data_set.notes
    )


def _target_result(case: SiteCase, target: SiteTarget, run: Run, facts: Facts) -> TargetResult:
    decision = status_of(facts)
    options = case.load["options"]
    # The usual advice, to turn replay on, is of no use to a visitor.
    reasons = [each for each in decision.findings if each not in facts.findings]
    reasons = [replace(each, fix=_FOR_THE_CULPRIT) if each.severity == "error" else each for each in reasons]
    if any(output.status != "match" for output in decision.outputs) and not reasons:
        reasons.append(Finding("no-replay", "info", f"Outputs differ. {_NO_REPLAY}", _FOR_THE_CULPRIT))
    return TargetResult(
        spec=target.spec,
        id=target.id,
        status=decision.status,
        adapter=run.loaded.adapter,
        placement=facts.placement,
        outputs=decision.outputs,
        findings=worst_first((*facts.findings, *reasons)),
        runtime=target.runtime,
        options={name: options[name] for name in ("opt_level", "io", "ep_options", "session_config")},
        run_ms=run.ms,
    )
