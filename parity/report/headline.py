"""What an HTML report says first: the subject, the cause, and what to do next."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from parity.records.results import Result, WayOut
from parity.records.status import passes
from parity.report import stages, wording
from parity.report.case_view import CaseView

_STEPS_SHOWN = 4
_WAYS_OUT = ("way-out", "no-way-out")


@dataclass(frozen=True)
class Step:
    text: str
    code: str = ""


@dataclass(frozen=True)
class Headline:
    subject: str
    meaning: str
    lead: str  # Says which case the cause is of.
    cause: str
    steps: tuple[Step, ...]
    worst: CaseView | None


def headline(result: Result, cases: Sequence[CaseView]) -> Headline:
    worst, lead = _case_to_show(result, cases)
    cause = worst.cause if worst and (len(cases) == 1 or worst.fails) else ""
    if result.ok and not passes(result.verdict):
        lead = "Every failure is known to the baseline, so this run passes."
    own = dict.fromkeys(_steps(worst)) if worst and (len(cases) == 1 or not result.ok) else {}
    steps = [*list(own)[:_STEPS_SHOWN], *map(Step, wording.next_steps(result))]
    subject = cases[0].name if len(cases) == 1 else wording.plural(len(cases), "case")
    if stages.is_pipeline(result) and (pipeline := result.pipeline):
        subject = pipeline.name
    only_gaps = result.missing and all(passes(case.verdict) for case in result.cases)
    meaning = "cases are missing from this result" if only_gaps else wording.meaning(result.verdict, result.cases)
    return Headline(subject, meaning, lead, cause, tuple(steps), worst)


def _case_to_show(result: Result, cases: Sequence[CaseView]) -> tuple[CaseView | None, str]:
    if stages.is_pipeline(result) and (first := stages.first_wrong(result)):
        return next(case for case in cases if case.name == first.name), stages.first_wrong_text(first)
    worst = min(cases, key=lambda case: case.badness, default=None)
    return worst, f"Worst is {worst.name}." if worst and worst.fails and len(cases) > 1 else ""


def _steps(case: CaseView) -> Iterator[Step]:
    """Each says which targets it is for. A cure that was tried comes first, and warnings wait until nothing fails."""
    for seen in sorted(case.findings, key=lambda seen: seen.what.code not in _WAYS_OUT):
        finding, where = seen.what, wording.listed(seen.where)
        if finding.code == "no-way-out" and not finding.fix:
            yield Step(f"On {where}, no option was found that cures it.")
        if not finding.fix or finding.code == "needs-context":  # That one's advice is among the run's own steps.
            continue
        way = next(target.way_out for target in seen.run.targets if target.spec == seen.where[0])
        if finding.code == "way-out" or (way and finding.code in _WAYS_OUT):
            yield Step(f"On {where}, {_way_text(way)}. This was run, and passed:", finding.fix)
        elif finding.severity == "error" or finding.code == "no-replay":
            yield Step(f"On {where}:", finding.fix) if is_code(finding.fix) else Step(f"On {where}: {finding.fix}")
        elif finding.severity == "warning" and passes(case.verdict):
            yield Step(f"On {where}, for {finding.code}: {finding.fix}")


def _way_text(way: WayOut | None) -> str:
    if way and way.target:
        return f"change to the build that -t {way.target} checks"
    if way and way.opt_level:
        return "switch graph optimisation off" if way.opt_level == "disabled" else "lower graph optimisation to basic"
    return f"keep {wording.plural(len(way.cpu_nodes), 'node') if way else 'the nodes at fault'} on the CPU"


def is_code(fix: str) -> bool:
    """Advice is a sentence, which starts with a capital. The rest is to be pasted."""
    return not fix[:1].isupper() and not fix.endswith(".")
