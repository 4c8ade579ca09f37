"""The one function from facts to a status. docs/reference/verdict.md gives its rules in words."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from parity.judge import limits
from parity.judge.compare import Tolerance, compare_all, distance_of
from parity.judge.facts import CANNOT_TELL, Answer, Facts, NodeRef, ReplayFacts, Suspect
from parity.records.graph import Traits
from parity.records.jobs import Tensors
from parity.records.lists import first_few
from parity.records.results import Finding, OutputDiff, Pair
from parity.records.status import Status, passes, worst

_REPLAY_FIX = "Run `parity check` on the .onnx file, with replay on, to name the node; or set --rtol and --atol."
_Judged = tuple[Status, Finding | None]


@dataclass(frozen=True)
class Decision:
    values: Status  # How the run and its outputs came out.
    placed: Status  # Whether it ran where it should.
    outputs: tuple[OutputDiff, ...]
    findings: tuple[Finding, ...]
    culprits: tuple[NodeRef, ...] = ()
    needs_context: bool = False

    @property
    def status(self) -> Status:
        return worst((self.values, self.placed))


def status_of(facts: Facts) -> Decision:
    suspects = facts.replay.suspects if isinstance(facts.replay, ReplayFacts) else ()
    proven = [suspect for suspect in suspects if suspect.alone is Answer.FAILS]
    decision = Decision(worst(output.status for output in facts.outputs), facts.placed, facts.outputs, ())
    if facts.reference == "useless inputs":
        decision = replace(decision, values="untestable")
    elif facts.failure:
        decision = replace(decision, values=facts.failure, culprits=tuple(suspect.node for suspect in proven))
    elif facts.traits:
        decision = _of_values(facts, facts.traits, suspects)
    if facts.reference in ("refused", "lost") and passes(decision.values):
        # Two targets that agree can be wrong alike, which is accepted only where no reference can exist.
        known: Status = "match" if facts.reference == "refused" else "untestable"
        decision = replace(decision, values=worst((decision.values, facts.agreement or known, known)))
    if facts.order_dependent:
        outputs = tuple(
            replace(each, status="mismatch") if each.status == "rounding" else each for each in decision.outputs
        )
        decision = Decision(worst((decision.values, "mismatch")), facts.placed, outputs, (), decision.culprits)
    blamed = facts.contradicted is not CANNOT_TELL and any(
        output.status == "mismatch" and output.name in facts.contradicted for output in decision.outputs
    )
    own = (replace(f, severity="error") if blamed and f.code == "reference-differs" else f for f in facts.findings)
    return replace(decision, findings=(*own, *decision.findings))


def hides_errors(output: OutputDiff) -> bool:
    """It matches on the scale of its large elements, while many small ones are off."""
    unlimited = output.status == "match" and output.within_tolerance is None
    return unlimited and output.share_inexact > limits.INEXACT_SHARE


def open_outputs(facts: Facts) -> list[OutputDiff]:
    """Those that differ, and that neither the user's limit nor randomness accounts for."""
    random = facts.traits.random_outputs if facts.traits else ()
    return [o for o in facts.outputs if o.status != "match" and o.within_tolerance is None and o.name not in random]


def _of_values(facts: Facts, traits: Traits, suspects: Sequence[Suspect]) -> Decision:
    """Each output by its envelope; then what replay found overrules that."""
    own = {output.name: _of_output(output, facts, traits) for output in facts.outputs}
    # Where the user set a limit it decides, and replay only names the node. No limit holds against random values.
    deciding = {o.name: o for o in facts.outputs if o.within_tolerance is None or o.name in traits.random_outputs}
    inside = all(passes(own[name][0]) for name in deciding)
    faint = isinstance(facts.replay, ReplayFacts) and facts.replay.faint
    excusable = (inside or faint) and not facts.every_node_counts
    imprecise = [each for each in suspects if each.alone is Answer.FAILS and each.harmless and excusable]
    culprits = [each for each in suspects if each.alone is Answer.FAILS and each not in imprecise]
    findings = [_imprecise(imprecise)] if imprecise else []
    wrong = {name for each in culprits for name in each.reaches if name in deciding}
    unsure = any(each.alone is CANNOT_TELL and each.reaches & deciding.keys() for each in suspects)
    needs_context = False
    if not wrong and isinstance(replay := facts.replay, ReplayFacts):
        among_others = [each for each in suspects if each.alone is Answer.PASSES]
        reached = [deciding[name] for name in deciding if any(name in each.reaches for each in among_others)]
        shown = {each.name for each in reached if _shows_fault(each, own[each.name][0], replay)}
        wrong = shown.difference(traits.random_outputs)
        if replay.unexposed is Answer.FAILS:
            wrong |= {output.name for output in open_outputs(facts)}
        needs_context = bool(wrong)
        unsure = unsure or bool(shown) or replay.unexposed is CANNOT_TELL
        if wrong:
            findings.append(_needs_context(among_others))
        elif among_others:
            findings.append(_only_when_exposed())
    if not wrong:
        findings += {
            finding.code: finding for _, finding in sorted(own.values(), key=_mildest_first) if finding
        }.values()
    unsure = unsure or (facts.replay is CANNOT_TELL and bool(deciding))
    outputs = tuple(_decided(output, own[output.name][0], output.name in wrong, facts) for output in facts.outputs)
    statuses: list[Status] = [output.status for output in outputs]
    statuses.append("mismatch" if wrong else "untestable" if unsure else "match")
    named = tuple(each.node for each in culprits)
    return Decision(worst(statuses), facts.placed, outputs, tuple(findings), named, needs_context)


def _mildest_first(judged: _Judged) -> bool:
    return not passes(judged[0])


def _shows_fault(output: OutputDiff, own: Status, replay: ReplayFacts) -> bool:
    """Whether a fault that replay saw among other nodes is also in the graph that the user runs."""
    if output.status == "match" and not hides_errors(output):
        return False
    ours = math.inf if output.relative_l2 is None else output.relative_l2
    return not (passes(own) and ours * limits.FAR_NEARER < replay.exposed_l2.get(output.name, 0.0))


def _decided(output: OutputDiff, own: Status, wrong: bool, facts: Facts) -> OutputDiff:
    noise = None if facts.noise is CANNOT_TELL else facts.noise.get(output.name)
    output = replace(output, envelope=limits.measured_envelope(noise)) if noise else output
    if wrong and hides_errors(output):
        note = f"has {output.share_inexact:.0%} of its elements off by more than a thousandth of their own size"
        return replace(output, status="mismatch", share_off=output.share_inexact, note=note)
    return output if wrong else replace(output, status=own)


def _of_output(output: OutputDiff, facts: Facts, traits: Traits) -> _Judged:
    """By its error alone, as if no node were wrong."""
    name, error = output.name, distance_of(output)
    replay = facts.replay if isinstance(facts.replay, ReplayFacts) else None
    noise = None if facts.noise is CANNOT_TELL else facts.noise.get(name)
    if output.status != "match" and name in traits.random_outputs:
        varies = output.defect in (None, "integers") or (output.defect != "type" and noise and noise.erratic)
        return _random(traits, facts) if varies else ("mismatch", _reason(facts, replay))
    if output.status == "match" or output.within_tolerance is not None:
        return output.status, None
    quantised, near = name in traits.quantised_outputs, error <= limits.wide_budget(traits, name).error
    if near and not quantised:
        return "rounding", None
    if error == math.inf:
        return "mismatch", _reason(facts, replay)
    if not near and facts.noise is CANNOT_TELL:
        return "untestable", None
    if not near and noise and not _inside(output, facts):
        return "mismatch", _past_envelope(output, facts, replay)
    if not (quantised or noise or (replay and name in replay.cancelling)):
        return "mismatch", _reason(facts, replay)
    return _amplified(output, facts, replay)


def _inside(output: OutputDiff, facts: Facts) -> bool:
    assert facts.noise is not CANNOT_TELL and output.relative_l2 is not None and output.magnitude is not None
    noise, replay = facts.noise[output.name], facts.replay
    if isinstance(replay, ReplayFacts) and output.name in replay.cancelling:
        return True
    if (envelope := limits.measured_envelope(noise)) is not None:
        return output.relative_l2 <= envelope
    stored_off = 0.0 if facts.contradicted is CANNOT_TELL else facts.contradicted.get(output.name, 0.0)
    sized = noise.smallest / limits.MAGNITUDES <= output.magnitude <= noise.largest * limits.MAGNITUDES
    return sized and stored_off <= limits.LARGEST_ENVELOPE


def _amplified(output: OutputDiff, facts: Facts, replay: ReplayFacts | None) -> _Judged:
    """A sensitive output inside its envelope. That is wide, so every node must be right as well."""
    error, fix = distance_of(output), "Judge it by its task's own metric, or set --rtol and --atol."
    if facts.replay is CANNOT_TELL or facts.contradicted is CANNOT_TELL:
        return "untestable", None
    if replay is None:
        message = f"Outputs differ by {error:.1e}. Rounding can move this model that far, so only replay can tell."
        return "untestable", Finding("no-replay", "error", message, _REPLAY_FIX)
    if replay.unjudged:
        message = f"Outputs differ by {error:.1e}, from {replay.unjudged} on, which replay could not judge."
        return "untestable", Finding("no-replay", "error", message, "Set --rtol and --atol.")
    if replay.step or replay.overflow:
        return "mismatch", _reason(facts, replay)
    message = f"No node is at fault, but this model amplifies rounding: its outputs drift by {error:.1e}."
    noise = None if facts.noise is CANNOT_TELL else facts.noise.get(output.name)
    if noise and limits.measured_envelope(noise) is None:
        message += " It drifts too far by itself to have an envelope, so replay and the outputs' magnitude decided."
    return "rounding", Finding("amplified", "warning", message, fix)


def _past_envelope(output: OutputDiff, facts: Facts, replay: ReplayFacts | None) -> Finding | None:
    if facts.contradicted is not CANNOT_TELL and output.name in facts.contradicted:
        return None  # The reference's own finding blames the model.
    if replay and (replay.overflow or replay.step):
        return _reason(facts, replay)
    message = (
        f"The relative L2 error of '{output.name}' is {output.relative_l2:.2g}, past what rounding does to this model."
    )
    return Finding("unexplained", "error", message, _REPLAY_FIX if facts.replay is None else "Check the reference.")


def _reason(facts: Facts, replay: ReplayFacts | None) -> Finding:
    if replay is None or any(each.alone is CANNOT_TELL for each in replay.suspects):
        fix = _REPLAY_FIX if facts.replay is None else ""
        return Finding("unexplained", "error", "Outputs differ by more than rounding explains.", fix)
    if replay.overflow:
        message = (
            f"Every node is right, but {replay.overflow} overflows to infinity. The CPU hides that by computing wider."
        )
        return Finding(
            "overflow", "error", message, "Keep that node and those after it in float32, or scale its input."
        )
    if replay.step:
        message = f"Every node is right, but {replay.step} turns a rounding difference into a jump."
        return Finding("amplified", "error", message, "Move its input off the edge, or compute that part in integers.")
    message = "No node is wrong on its own inputs, yet outputs differ by more than rounding explains."
    return Finding("unexplained", "error", message, "Check the reference, and the nodes that replay skipped.")


def _random(traits: Traits, facts: Facts) -> _Judged:
    depends = f"Outputs depend on random or unordered nodes ({', '.join(traits.random_nodes[:4])})"
    if isinstance(facts.replay, ReplayFacts):
        return "rounding", Finding("random-operator", "info", f"{depends}, so replay alone decided.")
    return "untestable", Finding("random-operator", "error", f"{depends}.", "Turn replay on." * (facts.replay is None))


def _imprecise(suspects: Sequence[Suspect]) -> Finding:
    nodes = first_few([str(each.node) for each in suspects], 3)
    message = f"Half precision loses more than usual in {nodes}, but that changes nothing in the outputs."
    return Finding("imprecise", "warning", message, "Nothing needs doing. `--replay always` makes it a failure.")


def _needs_context(suspects: Sequence[Suspect]) -> Finding:
    """It names no node: a fault in a copy or a reused buffer shows at whichever sound node reads it."""
    where = "shows only among other nodes" if suspects else "goes when inner tensors are exposed"
    message = f"Each node is right alone, and the fault {where}: fusion, a copy or buffer reuse is at fault."
    return Finding("needs-context", "error", message, "Report it, with the subgraph that --repro DIR saves.")


def _only_when_exposed() -> Finding:
    message = (
        "With its inner tensors exposed the model went wrong, though each node is right alone. "
        "That does not show in the outputs of the graph that you run."
    )
    return Finding("exposed-run", "warning", message, "Check again whenever the model's graph or weights change.")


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
