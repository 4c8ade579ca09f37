"""The one function from facts to a status. rules.py rules on each output, and this file on the run as a whole."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from parity.judge import limits, reasons
from parity.judge.compare import Tolerance, compare_all
from parity.judge.facts import CANNOT_TELL, Facts, NodeRef, ReplayFacts
from parity.judge.output import OutputFacts, hides_errors, outputs_of
from parity.judge.rules import Reason, Ruling, confirmed_nodes_affect, ruling_on
from parity.records.graph import Traits
from parity.records.jobs import Tensors
from parity.records.results import Finding, OutputDiff, Pair
from parity.records.status import Status, passes, worst

_FAULTS_OF_CONTEXT = (Reason.WRONG_AMONG_OTHER_NODES, Reason.RIGHT_WHEN_EXPOSED)


@dataclass(frozen=True)
class Decision:
    values: Status  # The status of the run and its output values, wherever the nodes ran.
    placed: Status  # Whether it ran where it should.
    outputs: tuple[OutputDiff, ...]
    findings: tuple[Finding, ...] = ()
    culprits: tuple[NodeRef, ...] = ()
    needs_context: bool = False

    @property
    def status(self) -> Status:
        return worst((self.values, self.placed))


def status_of(facts: Facts) -> Decision:
    replay = facts.replay if isinstance(facts.replay, ReplayFacts) else ReplayFacts()
    if facts.reference == "useless inputs":
        decision = Decision("untestable", facts.placed, facts.outputs)
    elif facts.failure:
        decision = Decision(facts.failure, facts.placed, facts.outputs, culprits=replay.confirmed.nodes)
    elif facts.traits is None:
        decision = Decision(worst(output.status for output in facts.outputs), facts.placed, facts.outputs)
    else:
        decision = _by_the_rules(facts, replay)
    if replay.imprecise:
        decision = replace(decision, findings=(*decision.findings, reasons.imprecise(replay.imprecise)))
    if facts.reference in ("refused", "lost") and passes(decision.values):
        decision = _without_a_reference(decision, facts)
    if facts.is_reference and passes(decision.values):
        decision = replace(decision, values="untestable", findings=(reasons.IS_REFERENCE, *decision.findings))
    if facts.order_dependent:
        decision = _order_dependent(decision)
    return replace(decision, findings=(*_findings_of_the_run(facts, decision), *decision.findings))


def _by_the_rules(facts: Facts, replay: ReplayFacts) -> Decision:
    """The worst ruling counts. A node is a culprit if it fails alone, unless it is only imprecise."""
    outputs = outputs_of(facts)
    rulings = [ruling_on(output) for output in outputs]
    given = {ruling.reason for ruling in rulings}
    only_imprecise = replay.confirmed.in_half_precision and not any(map(confirmed_nodes_affect, outputs))
    needs_context = Reason.CULPRIT not in given and not given.isdisjoint(_FAULTS_OF_CONTEXT)

    findings = [reasons.imprecise(replay.confirmed.nodes, far_off=replay.confirmed.far_off)] if only_imprecise else []
    if needs_context:
        findings += _findings(outputs, rulings, only=_FAULTS_OF_CONTEXT)
    elif Reason.CULPRIT not in given:  # A culprit says it all.
        if replay.right_alone.nodes:
            findings.append(reasons.ONLY_WHEN_EXPOSED)
        findings += _findings(outputs, rulings, only=list(Reason))
    return Decision(
        values=worst(ruling.status for ruling in rulings),
        placed=facts.placed,
        outputs=tuple(map(_as_reported, outputs, rulings)),
        findings=tuple(findings),
        culprits=() if only_imprecise else replay.confirmed.nodes,
        needs_context=needs_context,
    )


def _findings(outputs: Sequence[OutputFacts], rulings: Sequence[Ruling], only: Sequence[Reason]) -> list[Finding]:
    """One for each code. That of an output which fails replaces that of one which passes."""
    by_code: dict[str, Finding] = {}
    for output, ruling in zip(outputs, rulings, strict=True):
        finding = reasons.finding_for(ruling.reason, output) if ruling.reason in only else None
        if finding and (finding.code not in by_code or not passes(ruling.status)):
            by_code[finding.code] = finding
    return list(by_code.values())


def _as_reported(output: OutputFacts, ruling: Ruling) -> OutputDiff:
    """An output that matches is shown so, even where a wrong node behind it fails the run."""
    diff = output.diff
    if output.noise:
        diff = replace(diff, envelope=limits.measured_envelope(output.noise))
    if ruling.status == "mismatch" and hides_errors(diff):
        note = f"has {diff.share_inexact:.0%} of its elements off by more than a thousandth of their own size"
        return replace(diff, status="mismatch", share_off=diff.share_inexact, note=note)
    return diff if output.matches else replace(diff, status=ruling.status)


def _without_a_reference(decision: Decision, facts: Facts) -> Decision:
    """Targets that agree can be wrong alike, which is accepted only where no reference can exist."""
    at_best: Status = "match" if facts.reference == "refused" else "untestable"
    return replace(decision, values=worst((decision.values, facts.agreement or at_best, at_best)))


def _order_dependent(decision: Decision) -> Decision:
    """What a run owes to earlier runs is no rounding, and that cause replaces any other."""
    outputs = tuple(
        replace(output, status="mismatch") if output.status == "rounding" else output for output in decision.outputs
    )
    return Decision(worst((decision.values, "mismatch")), decision.placed, outputs, culprits=decision.culprits)


def _findings_of_the_run(facts: Facts, decision: Decision) -> list[Finding]:
    """The warning that the CPU contradicts a stored output becomes an error if that output fails."""
    contradicted = () if facts.contradicted is CANNOT_TELL else facts.contradicted
    if not any(output.status == "mismatch" and output.name in contradicted for output in decision.outputs):
        return list(facts.findings)
    return [replace(each, severity="error") if each.code == "reference-differs" else each for each in facts.findings]


def pair_of(
    ids: tuple[str, str],
    outputs: tuple[Tensors, Tensors],
    statuses: Sequence[Status],
    traits: Traits,
    tolerance: Callable[[str], Tolerance | None],
) -> Pair:
    """Two targets against each other. `statuses` are theirs against the reference, or none where there is none."""
    ours, theirs = outputs
    diffs = compare_all(ours, {name: theirs[name] for name in theirs if name in ours}, tolerance)
    if statuses and all(map(passes, statuses)):  # What parts two that are right is rounding.
        diffs = tuple(each if each.status == "match" else replace(each, status="rounding") for each in diffs)
    else:
        diffs = status_of(Facts(traits, diffs)).outputs
    status = worst(diff.status for diff in diffs)
    return Pair(*ids, "mismatch" if status == "untestable" and "mismatch" in statuses else status, diffs)


def agreement_of(pairs: Sequence[Pair], witness: Callable[[str], str] = str) -> Status:
    """How the targets agree. `witness` names the runtime behind a target's id: one cannot vouch for itself."""
    statuses = [pair.status for pair in pairs]
    if all(witness(pair.a) == witness(pair.b) for pair in pairs):
        statuses.append("untestable")
    return worst(statuses)
