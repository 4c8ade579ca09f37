"""The targets' outcomes on one data set, held against each other and put together as a result."""

from __future__ import annotations

import hashlib
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from parity.checking.captured import CAPTURED, captured_outcome
from parity.checking.case import PreparedCase
from parity.checking.devices import device_findings, needs_of
from parity.judge.status import agreement_of, pair_of
from parity.locate.outcome import Outcome, incomplete
from parity.model import dtypes
from parity.records.errors import UsageError
from parity.records.jobs import DataSet
from parity.records.profiles import row_name
from parity.records.results import CaseResult, Finding, InputInfo, Pair, Replay, TargetResult, worst_first
from parity.records.status import Status
from parity.targets import labels
from parity.targets.base import Target


@dataclass(frozen=True)
class Entry:
    spec: str
    outcome: Outcome
    target: Target | None = None  # None for the outputs that an app captured.

    @property
    def id(self) -> str:
        return self.target.id if self.target else CAPTURED


def assemble(case: PreparedCase, data_set: DataSet, entries: Sequence[Entry], name: str | None = None) -> CaseResult:
    expected = case.expected(data_set)
    if data_set.observed:
        entries = [*entries, Entry(CAPTURED, captured_outcome(case, data_set, [entry.outcome for entry in entries]))]
    pairs = tuple(_pairs(case, entries, judged=expected.outputs is not None))
    witnesses = {entry.id: entry.target.witness for entry in entries if entry.target}
    witnesses[CAPTURED] = case.options.web_build or CAPTURED  # The app's values come from the app's build.
    agreement = agreement_of(pairs, witnesses.__getitem__)
    entries = [replace(entry, outcome=entry.outcome.with_facts(agreement=agreement)) for entry in entries]
    return CaseResult(
        name=name or case.name,
        data_set=data_set.number,
        reference=expected.name,
        inputs=describe_inputs(data_set),
        targets=tuple(_target_result(case, entry) for entry in entries),
        pairs=pairs,
        culprits=tuple(culprit for entry in entries for culprit in entry.outcome.culprits),
        notes=data_set.notes,
        operators=case.model.operators,
        arguments=case.arguments,
    )


def describe_inputs(data_set: DataSet) -> tuple[InputInfo, ...]:
    return tuple(
        InputInfo(name, x.dtype.name, x.shape, data_set.sources[name], hashlib.sha256(dtypes.to_raw(x)).hexdigest())
        for name, x in data_set.feeds.items()
        if x.dtype.kind not in "OUS"
    )


def not_run(
    name: str, specs: Sequence[str], targets: Sequence[Target], error: UsageError | OSError
) -> list[CaseResult]:
    """A case that cannot be read is at fault. One that met a full disk, say, is not."""
    unreadable = Finding("unreadable-case", "error", str(error), "Mend or remove the case.")
    finding = unreadable if isinstance(error, UsageError) else incomplete("The check", error)
    status: Status = "error" if finding is unreadable else "untestable"
    rows = (
        TargetResult(spec, each.id, status, findings=(finding,), played_as=each.played_as)
        for spec, each in zip(specs, targets, strict=True)
    )
    return [CaseResult(name, 0, "none", (), tuple(rows))]


def _pairs(case: PreparedCase, entries: Sequence[Entry], *, judged: bool) -> Iterator[Pair]:
    for a, b in itertools.combinations(entries, 2):
        if not _are_paired(a, b):
            continue
        ours = a.outcome.compared
        theirs = b.outcome.compared
        if ours is not None and theirs is not None:
            statuses = (a.outcome.values, b.outcome.values) if judged else ()
            yield pair_of((a.id, b.id), (ours, theirs), statuses, case.traits, case.options.tolerance)


def _are_paired(a: Entry, b: Entry) -> bool:
    """A row that plays a device is held only against the same target as itself."""
    profile = b.target.profile if b.target else None
    if profile:
        return b.spec == row_name(a.spec, profile)
    return a.target is None or a.target.profile is None


def _target_result(case: PreparedCase, entry: Entry) -> TargetResult:
    outcome = entry.outcome
    result = TargetResult(
        spec=entry.spec,
        id=entry.id,
        status=outcome.decision.status,
        adapter=outcome.run.loaded.adapter,
        placement=outcome.facts.placement,
        outputs=outcome.decision.outputs,
        replay=_replay_record(outcome),
        findings=worst_first(outcome.findings),
        runtime="what the app got",
        run_ms=outcome.run.ms,
        way_out=outcome.way_out,
        tensors=outcome.run.outputs if case.options.keep_outputs else None,
    )
    if entry.target is None:
        return result
    session = case.session
    options = {
        "opt_level": session.opt_level,
        "io": session.io,
        "ep_options": dict(session.ep_options),
        "session_config": dict(session.session_config),
    }
    advice = (*entry.target.advice(session), *device_findings(case, entry.target, outcome))
    remarks = entry.target.remarks_on(outcome.run)
    findings = worst_first((*outcome.findings, *remarks, *advice, *case.option_findings))
    return replace(
        result,
        runtime=entry.target.runtime,
        runs_on=labels.short_runtime(entry.target),
        releases=labels.releases_of(entry.target),
        browser=labels.browser_of(entry.target),
        options=options,
        played_as=entry.target.played_as,
        needs=needs_of(entry.target, outcome),
        findings=findings,
    )


def _replay_record(outcome: Outcome) -> Replay | None:
    replay = outcome.replayed.record(outcome.subgraph) if outcome.replayed else Replay(0)
    if replay == Replay(0) and not outcome.proofs and not outcome.subgraph:
        return None
    return replace(replay, subgraph=outcome.subgraph)
