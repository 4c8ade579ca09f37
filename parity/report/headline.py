"""What a page or a Markdown summary says first: the subject, the cause, and what to do."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from parity.records.results import Result
from parity.records.status import passes
from parity.report import problems, stages, wording
from parity.report.case_view import CaseView
from parity.report.next_steps import NextStep, steps_for, wider_checks


@dataclass(frozen=True)
class Headline:
    tone: str  # The status whose colour it takes.
    word: str
    subject: str
    meaning: str
    lead: str  # Says which case the cause is of.
    cause: str
    steps: tuple[NextStep, ...]
    worst: CaseView | None


def headline(result: Result, cases: Sequence[CaseView]) -> Headline:
    worst, lead = _case_to_show(result, cases)
    if result.ok and not passes(result.verdict):
        lead = "Every failure is known to the baseline, so this run passes."
    if worst and (len(cases) == 1 or worst.fails):
        cause = problems.cause(worst, with_source=False)
        steps = tuple(steps_for(worst))
    else:
        cause = ""
        steps = tuple(wider_checks(cases))
    tone, word = wording.outcome(result.verdict, result.cases, ok=result.ok)
    return Headline(tone, word, _subject(result, cases), _meaning(result), lead, cause, steps, worst)


def _subject(result: Result, cases: Sequence[CaseView]) -> str:
    if stages.is_pipeline(result) and result.pipeline:
        return result.pipeline.name
    return cases[0].name if len(cases) == 1 else wording.plural(len(cases), "case")


def _meaning(result: Result) -> str:
    if result.missing and all(passes(case.verdict) for case in result.cases):
        return "cases are missing from this result"
    if result.ok and not passes(result.verdict):
        return "nothing new fails"
    return wording.meaning(result.verdict, result.cases)


def _case_to_show(result: Result, cases: Sequence[CaseView]) -> tuple[CaseView | None, str]:
    """The case whose cause is told, and the sentence that says which it is."""
    if stages.is_pipeline(result) and (first := stages.first_wrong(result)):
        return next(case for case in cases if case.runs[0].name == first.name), stages.first_wrong_text(first)
    worst = min(cases, key=lambda case: case.badness, default=None)
    if worst and worst.fails and len(cases) > 1:
        return worst, f"Worst is {worst.name}."
    return worst, ""
