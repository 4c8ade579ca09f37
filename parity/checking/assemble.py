"""The targets' outcomes on one data set, held against each other and put together as a result."""

from __future__ import annotations

import hashlib
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from parity.checking.case import PreparedCase
from parity.graph.inline import Inlined
from parity.judge.compare import compare_all
from parity.judge.facts import CANNOT_TELL, Answer, Facts
from parity.judge.status import agreement_of, hides_errors, pair_of
from parity.locate.examine import Examiner
from parity.locate.outcome import Outcome, incomplete
from parity.locate.replay import Replayed, judge_nodes
from parity.locate.retry import NoAnswerError
from parity.locate.suspect import Proof, ref_of
from parity.model import dtypes
from parity.records.errors import UsageError
from parity.records.jobs import DataSet, Loaded, Run
from parity.records.results import CaseResult, Finding, InputInfo, Pair, Replay, TargetResult, worst_first
from parity.records.status import Status
from parity.targets.base import Target

CAPTURED = "captured"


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
        entries = [*entries, Entry(CAPTURED, _captured(case, data_set, entries))]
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
    rows = (TargetResult(spec, each.id, status, findings=(finding,)) for spec, each in zip(specs, targets, strict=True))
    return [CaseResult(name, 0, "none", (), tuple(rows))]


def _pairs(case: PreparedCase, entries: Sequence[Entry], *, judged: bool) -> Iterator[Pair]:
    for a, b in itertools.combinations(entries, 2):
        ours, theirs = a.outcome.compared, b.outcome.compared
        if ours is not None and theirs is not None:
            statuses = (a.outcome.values, b.outcome.values) if judged else ()
            yield pair_of((a.id, b.id), (ours, theirs), statuses, case.traits, case.options.tolerance)


def _captured(case: PreparedCase, data_set: DataSet, entries: Sequence[Entry]) -> Outcome:
    """What an app got. It has no worker, so replay is the proof, of the nodes whose tensors are all at hand."""
    observed, expected, reference = data_set.observed or {}, case.expected(data_set), case.reference
    wanted = expected.outputs and {name: expected.outputs[name] for name in observed if name in expected.outputs}
    examiner = Examiner(reference, reference.runtime, case.session, case.options)
    outcome = examiner.first_look(data_set.feeds, replace(expected, outputs=wanted), Run(Loaded(ok=True), observed))
    if not wanted or not examiner.wants_replay(outcome):
        return examiner.with_noise(outcome)
    simple = [node for node in case.model.nodes if len(list(case.model.inside(node))) == 1]  # No If is ever to blame.
    for twin in (
        entry.outcome for entry in entries if entry.outcome.compared and entry.outcome.answer is not CANNOT_TELL
    ):
        diffs = compare_all(outcome.compared or {}, {name: (twin.compared or {})[name] for name in wanted})
        if all(diff.status == "match" and not hides_errors(diff) for diff in diffs) and (
            len(simple) != len(case.model.nodes) or len(simple) > 1 or not twin.wrong
        ):
            # A target that gave the same values has been replayed in full.
            judged = {each.name: each for each in twin.decision.outputs}
            outputs = tuple(
                each if each.status == "match" and not hides_errors(each) else judged[each.name]
                for each in outcome.facts.outputs
            )
            why = [
                each for each in twin.findings if each.code in ("needs-context", "overflow", "amplified", "unexplained")
            ]
            return replace(outcome, facts=Facts(None, outputs, findings=(*outcome.facts.findings, *why)))
    found = Replayed(Inlined(case.model, data_set.feeds), exposed_outputs=[observed])
    try:
        judge_nodes(reference, simple, {**data_set.feeds, **observed}, found, CAPTURED)
    except NoAnswerError as error:
        return examiner.with_noise(outcome.with_facts(replay=CANNOT_TELL).with_notes(incomplete("Replay", error)))
    if not found.suspects and found.judged < len(case.model.nodes):
        return examiner.with_noise(outcome)
    proofs = {ref_of(each.node): Proof(Answer.FAILS, each, each.fault) for each in found.suspects}
    return examiner.weighed(replace(outcome, replayed=found, proofs=proofs))


def _target_result(case: PreparedCase, entry: Entry) -> TargetResult:
    outcome, session = entry.outcome, case.session
    replay = outcome.replayed.record(outcome.subgraph) if outcome.replayed else Replay(0)
    return TargetResult(
        spec=entry.spec,
        id=entry.id,
        status=outcome.decision.status,
        adapter=outcome.run.loaded.adapter,
        placement=outcome.facts.placement,
        outputs=outcome.decision.outputs,
        replay=replace(replay, subgraph=outcome.subgraph)
        if replay != Replay(0) or outcome.proofs or outcome.subgraph
        else None,
        findings=worst_first((*outcome.findings, *(entry.target.advice(session) if entry.target else ()))),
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
        way_out=outcome.way_out,
        tensors=outcome.run.outputs if case.options.keep_outputs else None,
    )
