"""The verdict on a visitor's device. An exported page runs this under Pyodide, where no node can be replayed."""

from __future__ import annotations

import itertools
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from parity.diagnose.findings import diagnose
from parity.diagnose.placement import read_placement
from parity.judge.compare import compare_all, distance_of
from parity.judge.decide import Decision, decide, failure_status, open_outputs
from parity.judge.limits import base_envelope
from parity.records.jobs import Event, Loaded, Run, Tensors
from parity.records.options import Options
from parity.records.results import Adapter, CaseResult, Finding, Pair, Placement, Result, TargetResult
from parity.records.serial import from_plain
from parity.records.site import Plan, SiteCase, SiteDataSet, SiteTarget
from parity.records.status import Status, passes, worst
from parity.verdict.rules import judge_pair, judge_placement

Blobs = Sequence[Mapping[str, Any]]  # The tensors of a frame, as web/wire.js decodes them.
_NO_REPLAY = "This page cannot replay nodes, so it names no culprit."
_FOR_THE_CULPRIT = "To get the culprit, run `parity serve MODEL`, and open its URL in this browser."


class Visit:
    """Takes the data sets one by one, so that only one's tensors are held."""

    def __init__(self, plan: str, browser: str) -> None:
        self._plan, self._browser = from_plain(Plan, json.loads(plan)), browser
        self._results: list[CaseResult] = []

    def add(self, case: int, position: int, answers: Sequence[Mapping[str, Any]], files: Mapping[str, Blobs]) -> None:
        """`answers` has one for each target: the JSON headers `load` and `run`, and the `blobs` of the latter."""
        own = self._plan.cases[case]
        judge = _Judge(own, own.data_sets[position], {url: _tensors(blobs) for url, blobs in files.items()})
        self._results.append(judge.result(self._plan.targets, list(map(_run, answers))))

    def result(self) -> Result:
        differs = any(map(_differs, (target for case in self._results for target in case.targets)))
        notes = (*[_NO_REPLAY] * differs, *self._plan.notes)
        return Result(tuple(self._results), {**self._plan.versions, "browser": self._browser}, notes=notes)


def _differs(target: TargetResult) -> bool:
    return any(output.status != "match" for output in target.outputs)


def _tensors(blobs: Blobs) -> Tensors:
    return {blob["name"]: np.frombuffer(blob["data"], blob["dtype"]).reshape(blob["shape"]) for blob in blobs}


def _run(answer: Mapping[str, Any]) -> Run:
    load, run = json.loads(answer["load"]), json.loads(answer["run"])
    load_events, run_events = (tuple(Event(**event) for event in each["events"]) for each in (load, run))
    adapters = [from_plain(Adapter, event.data) for event in load_events if event.kind == "adapter"]
    loaded = Loaded(load_events, load["ok"], adapter=adapters[-1] if adapters else None)
    return Run(loaded, _tensors(answer["blobs"]) if run["ok"] else None, run_events, run.get("ms"))


@dataclass(frozen=True)
class _Side:
    id: str
    outputs: Tensors | None
    status: Status


class _Judge:
    def __init__(self, case: SiteCase, data_set: SiteDataSet, files: Mapping[str, Tensors]) -> None:
        self._case, self._data_set, self._files = case, data_set, files
        self._expected = files[data_set.expected] if data_set.expected else None
        self._tolerance = Options(rtol=case.rtol, atol=case.atol).tolerance

    def result(self, targets: Sequence[SiteTarget], runs: Sequence[Run]) -> CaseResult:
        """The recorded runs are compared with, but the verdict is this device's alone."""
        data_set, decisions = self._data_set, list(map(self._decided, runs))
        own = [_Side(t.id, run.sound_outputs, d.status) for t, run, d in zip(targets, runs, decisions, strict=True)]
        recorded = [_Side(each.id, self._files[each.outputs], each.status) for each in data_set.recorded]
        pairs = self._pairs([*itertools.combinations(own, 2), *itertools.product(own, recorded)])
        if self._expected is None:
            agreement = worst(pair.status for pair in pairs) if pairs else "untestable"
            decisions = [replace(each, status=agreement) if passes(each.status) else each for each in decisions]
        results = tuple(map(self._target_result, targets, runs, decisions))
        return CaseResult(
            self._case.name, data_set.number, data_set.reference, data_set.inputs, results, pairs, notes=data_set.notes
        )

    def _decided(self, run: Run) -> Decision:
        traits = self._case.traits
        findings = diagnose(run.evidence, run.loaded.adapter, half_precision=traits.half_precision)
        failure = failure_status(findings) or ("error" if run.outputs is None else None)
        if failure or run.outputs is None or self._expected is None:
            return Decision(failure or "match", (), (*findings, *self._data_set.findings))
        outputs = compare_all(run.outputs, self._expected, self._tolerance)
        far = (each for each in open_outputs(outputs, traits) if base_envelope(traits) < distance_of(each) < np.inf)
        movement = max((self._data_set.movement.get(each.name, 0.0) for each in far), default=0.0)
        decision = decide(outputs, traits, None, movement)
        return replace(decision, findings=(*findings, *self._data_set.findings, *_with_way_to_culprit(decision)))

    def _pairs(self, couples: Sequence[tuple[_Side, _Side]]) -> tuple[Pair, ...]:
        return tuple(
            judge_pair(
                (a.id, b.id),
                (a.outputs, b.outputs),
                () if self._expected is None else (a.status, b.status),
                self._case.traits,
                self._tolerance,
            )
            for a, b in couples
            if a.outputs is not None and b.outputs is not None
        )

    def _target_result(self, target: SiteTarget, run: Run, decision: Decision) -> TargetResult:
        placement, placed, findings = self._placed(target, run, decision)
        options = self._case.load["options"]
        return TargetResult(
            spec=target.spec,
            id=target.id,
            status=worst((decision.status, placed)),
            adapter=run.loaded.adapter,
            placement=placement,
            outputs=decision.outputs,
            findings=tuple(sorted(findings, key=lambda each: ("error", "warning", "info").index(each.severity))),
            runtime=target.runtime,
            options={name: options[name] for name in ("opt_level", "io", "ep_options", "session_config")},
            run_ms=run.ms,
        )

    def _placed(
        self, target: SiteTarget, run: Run, decision: Decision
    ) -> tuple[Placement | None, Status, tuple[Finding, ...]]:
        if not run.loaded.ok:
            return None, "match", decision.findings
        facts = {node.name: node for node in self._case.nodes}
        placement = read_placement(run.loaded, target.provider, lambda: facts, self._case.forced_to_cpu)
        if decision.status == "untestable" and not decision.outputs:  # The device lacks something.
            return placement, "match", decision.findings
        status, findings = judge_placement(placement, target.provider, self._case.allow_fallback)
        return placement, status, (*decision.findings, *findings)


def _with_way_to_culprit(decision: Decision) -> list[Finding]:
    """The usual advice, to turn replay on, is of no use to a visitor."""
    findings = [replace(each, fix=_FOR_THE_CULPRIT) if each.severity == "error" else each for each in decision.findings]
    if any(output.status != "match" for output in decision.outputs) and not findings:
        findings.append(Finding("no-replay", "info", f"Outputs differ. {_NO_REPLAY}", _FOR_THE_CULPRIT))
    return findings
