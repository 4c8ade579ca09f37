"""What still fails, why, and the way out that remains."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from parity.checking.session import Session
from parity.checking.way_out import with_way_out
from parity.locate.outcome import Outcome
from parity.model.naming import named_copy
from parity.records.codes import Property, codes_with
from parity.records.fixing import Left
from parity.records.jobs import Tensors
from parity.records.lists import first_few
from parity.records.status import passes
from parity.targets import snippets
from parity.targets.base import Target
from parity.workflows.faults.fix.moves import needs_inexact
from parity.workflows.faults.fix.survey import Survey

_GPU_HINT = " `--gpu` takes the quantised nodes off the CPU, which changes outputs slightly."


def left_in(survey: Survey, tried: Mapping[str, Sequence[str]], out: Path, *, gpu: bool) -> Iterator[Left]:
    """`out` is where the model is written."""
    for target, status in survey.statuses.items():
        wrong = [(outcome, sequence) for each, outcome, sequence in survey.wrong() if each is target]
        placement = survey.placement(target)
        hint = _GPU_HINT if not gpu and needs_inexact(placement) else ""
        if wrong:
            yield from _still_wrong(survey, target, wrong, tried, hint, out)
        elif status == "fallback" and placement:
            for node in placement.beyond_shapes or placement.cpu_nodes:
                reason = f"It runs on the CPU ({node.reason}), and no rewrite that was kept moves it.{hint}"
                yield Left(node.node, node.op, reason, target.id, "--allow-fallback all")
        elif not passes(status):
            yield Left("", "", f"Nothing could be proven here. {_cause(survey.outcomes[target])}", target.id)


def _still_wrong(
    survey: Survey,
    target: Target,
    wrong: Sequence[tuple[Outcome, Sequence[Tensors]]],
    tried: Mapping[str, Sequence[str]],
    hint: str,
    out: Path,
) -> Iterator[Left]:
    first, sequence = wrong[0]
    cure = _way_out(survey, target, first, sequence, out)
    culprits = {culprit.node: culprit for outcome, _ in wrong for culprit in outcome.culprits}
    for name, culprit in culprits.items():
        reason = f"{culprit.reason.rstrip('.')}. {_tried(tried.get(name))}{cure.reason}"
        yield replace(cure, node=name, op=culprit.op, reason=reason[0].upper() + reason[1:])
    if not culprits:
        yield replace(cure, reason=f"{_cause([first])}{hint if first.has('needs-context') else ''}{cure.reason}")


def open_rank_notes(survey: Survey, *, gpu: bool) -> Iterator[str]:
    """Why rules had nothing to offer for some of the nodes that are left."""
    names = sorted(survey.culprits)
    if gpu or "fallback" in survey.statuses.values():
        names += [node.node for node in survey.work_on_cpu()]
    draft = survey.draft() if names else None
    if draft and (found := [f"'{name}'" for name in dict.fromkeys(names) if draft.reads_an_open_rank(name)]):
        yield (
            f"Most rules need a fixed rank, and the graph does not show that {first_few(found, 3)} gets the same one "
            "for every input. A Squeeze without axes is a common cause."
        )


def _tried(rules: Sequence[str] | None) -> str:
    if rules is None:
        return "No rewrite of it led to a better model."
    return f"Tried without a cure: {first_few(rules, 8)}." if rules else "No rule applies to it."


def _cause(outcomes: Sequence[Outcome]) -> str:
    findings = [finding for outcome in outcomes for finding in outcome.findings if finding.code != "cpu-fallback"]
    cause = next((each for level in ("error", "warning") for each in findings if each.severity == level), None)
    if cause is None:
        return "`parity check` on the written model tells more."
    if cause.code in ("unknown", "kernel-error") and cause.evidence:
        return f"{cause.message} {cause.evidence[0]}"
    return cause.message


def _way_out(survey: Survey, target: Target, outcome: Outcome, sequence: Sequence[Tensors], out: Path) -> Left:
    """What all that is left on a target shares: the last sentence of the reason, and the option to paste."""
    if outcome.has(*codes_with(Property.NO_NODE)) or outcome.expected.contradicted:
        return Left("", "", "", target.id)
    way = with_way_out(Session(survey.case, target, survey.case.session), outcome, sequence).way_out
    if way is None:
        return Left("", "", " No option that was tried cures it either.", target.id)
    cure = f"-t {way.target}" if way.target else "Less graph optimisation" if way.opt_level else "Forcing it to the CPU"
    snippet = snippets.snippet(target, way, survey.case.session, named_copy(survey.case.model) if way.naming else out)
    return Left("", "", f" {cure} was run, and passes.", target.id, snippet, way.naming or "")
