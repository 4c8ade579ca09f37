"""The targets' outcomes on one data set, held against each other and put together as a result."""

from __future__ import annotations

import hashlib
import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace

from parity.judge.compare import compare_all
from parity.judge.decide import ReplayFacts, decide, pair_outputs
from parity.locate.replay import Replayed, judge_nodes
from parity.model import dtypes
from parity.records.jobs import DataSet, Loaded, Run
from parity.records.results import CaseResult, Finding, InputInfo, Pair, TargetResult
from parity.records.status import Status, passes, worst
from parity.targets.base import Target
from parity.verdict.examine import Outcome
from parity.verdict.rules import judge_pair
from parity.verdict.subject import Subject

CAPTURED = "captured"


@dataclass(frozen=True)
class Entry:
    spec: str
    outcome: Outcome
    target: Target | None = None  # None for the outputs that an app captured.

    @property
    def id(self) -> str:
        return self.target.id if self.target else CAPTURED


def assemble(name: str, subject: Subject, data_set: DataSet, entries: Sequence[Entry]) -> CaseResult:
    reference = subject.reference(data_set)
    if data_set.observed:
        entries = [*entries, Entry(CAPTURED, _captured(subject, data_set, entries))]
    pairs = _pairs(subject, entries, judged=reference.outputs is not None)
    if reference.outputs is None and reference.usable:
        entries = _by_agreement(entries, pairs)
    return CaseResult(
        name=name,
        data_set=data_set.number,
        reference=reference.name,
        inputs=describe_inputs(data_set),
        targets=tuple(_target_result(subject, entry) for entry in entries),
        pairs=pairs,
        culprits=tuple(culprit for entry in entries for culprit in entry.outcome.culprits),
        notes=data_set.notes,
    )


def describe_inputs(data_set: DataSet) -> tuple[InputInfo, ...]:
    return tuple(
        InputInfo(name, x.dtype.name, x.shape, data_set.sources[name], hashlib.sha256(dtypes.to_raw(x)).hexdigest())
        for name, x in data_set.feeds.items()
        if x.dtype.kind not in "OUS"
    )


def unreadable(name: str, specs: Sequence[str], ids: Sequence[str], why: str) -> CaseResult:
    finding = Finding("unreadable-case", "error", why, "Mend or remove the case.")
    targets = (TargetResult(spec, id, "error", findings=(finding,)) for spec, id in zip(specs, ids, strict=True))
    return CaseResult(name, 0, "none", (), tuple(targets))


def _pairs(subject: Subject, entries: Sequence[Entry], *, judged: bool) -> tuple[Pair, ...]:
    pairs = []
    for a, b in itertools.combinations(entries, 2):
        ours, theirs = a.outcome.run.sound_outputs, b.outcome.run.sound_outputs
        if ours is not None and theirs is not None:
            statuses = (a.outcome.values, b.outcome.values) if judged else ()
            pairs.append(judge_pair((a.id, b.id), (ours, theirs), statuses, subject.traits, subject.options.tolerance))
    return tuple(pairs)


def _by_agreement(entries: Sequence[Entry], pairs: Sequence[Pair]) -> list[Entry]:
    """With no reference, nothing says which of two is right."""
    status: Status = worst(pair.status for pair in pairs) if pairs else "untestable"
    return [
        replace(entry, outcome=replace(entry.outcome, values=status)) if passes(entry.outcome.values) else entry
        for entry in entries
    ]


def _captured(subject: Subject, data_set: DataSet, entries: Sequence[Entry]) -> Outcome:
    observed, reference = data_set.observed or {}, subject.reference(data_set)
    outcome = Outcome(Run(Loaded(ok=True), observed), "match")
    if reference.outputs is None:
        return outcome.noting(*reference.findings)
    # An app may fetch only some outputs.
    wanted = {name: reference.outputs[name] for name in observed if name in reference.outputs}
    outputs = compare_all(observed, wanted, subject.options.tolerance)
    if all(output.status == "match" for output in outputs):
        return replace(outcome, outputs=outputs)
    passing = (entry.outcome.run.sound_outputs for entry in entries if passes(entry.outcome.values))
    for theirs in filter(None, passing):
        if all(each.status == "match" for each in compare_all(observed, {name: theirs[name] for name in wanted})):
            return replace(outcome, values="rounding", outputs=pair_outputs(outputs, subject.traits, both_pass=True))
    found = Replayed(subject.model)
    if subject.options.replay != "never":
        judge_nodes(subject.bench, subject.model.nodes, {**data_set.feeds, **observed}, found, CAPTURED)
    culprits = found.deciding_culprits(outputs)
    facts = ReplayFacts(culprits) if culprits or (found.judged and not found.skipped) else None
    decision = decide(outputs, subject.traits, facts)
    outcome = replace(outcome, values=decision.status, outputs=decision.outputs, findings=decision.findings)
    if decision.status == "untestable" and any(not array.any() and wanted[n].any() for n, array in observed.items()):
        finding = Finding("unexplained", "error", "The app got only zeros, which no rounding explains.")
        outcome = replace(outcome, values="mismatch", findings=(finding,))
    return replace(outcome, replayed=found if found.judged else None)


def _target_result(subject: Subject, entry: Entry) -> TargetResult:
    outcome, session = entry.outcome, subject.session
    findings = (*outcome.findings, *(entry.target.advice(session) if entry.target else ()))
    return TargetResult(
        spec=entry.spec,
        id=entry.id,
        status=outcome.status,
        adapter=outcome.run.loaded.adapter,
        placement=outcome.placement,
        outputs=outcome.outputs,
        replay=replace(outcome.replayed.record(), subgraph=outcome.subgraph) if outcome.replayed else None,
        findings=tuple(sorted(findings, key=lambda finding: ("error", "warning", "info").index(finding.severity))),
        runtime=entry.target.runtime if entry.target else "what the app got",
        options={
            "opt_level": session.opt_level,
            "io": session.io,
            "ep_options": dict(session.ep_options),
            "session_config": dict(session.session_config),
        }
        if entry.target
        else {},
        run_ms=outcome.run.ms,
    )
