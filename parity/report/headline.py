"""What an HTML report says first: the subject, the cause, and what to do next."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from parity.records.pipeline import pipeline_of
from parity.records.results import Result, gaps
from parity.records.status import passes
from parity.report import wording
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
    cause: str
    steps: tuple[Step, ...]
    worst: CaseView | None


def headline(result: Result, cases: Sequence[CaseView]) -> Headline:
    worst = min(cases, key=lambda case: case.badness, default=None)
    cause = worst.cause if worst else ""
    if len(cases) > 1:
        cause = f"Worst is {worst.name}. {cause}" if worst and not passes(worst.verdict) and not result.ok else ""
    if result.ok and not passes(result.verdict):
        cause = f"Every failure is known to the baseline, so this run passes. {cause}"
    own = dict.fromkeys(_steps(worst)) if worst and (len(cases) == 1 or not result.ok) else {}
    steps = [*list(own)[:_STEPS_SHOWN], *map(Step, wording.next_steps(result))]
    subject = cases[0].name if len(cases) == 1 else wording.plural(len(cases), "case")
    if (pipeline := pipeline_of(result)) and not any("test" in case.details for case in result.cases):
        subject = pipeline.name
    only_gaps = gaps(result) and all(passes(case.verdict) for case in result.cases)
    meaning = "cases are missing from this result" if only_gaps else wording.MEANINGS[result.verdict]
    return Headline(subject, meaning, cause, tuple(steps), worst)


def _steps(case: CaseView) -> Iterator[Step]:
    """A cure that was tried comes first. Warnings wait until nothing fails."""
    for seen in sorted(case.findings, key=lambda seen: seen.what.code not in _WAYS_OUT):
        finding, where = seen.what, " and ".join(seen.where)
        if not finding.fix:
            continue
        if finding.code == "way-out":
            yield Step(f"On {where}, keep the nodes at fault on the CPU. This was run, and passed:", finding.fix)
        elif finding.severity == "error" or finding.code in (*_WAYS_OUT, "no-replay"):
            yield Step(f"On {where}:", finding.fix) if is_code(finding.fix) else Step(finding.fix)
        elif finding.severity == "warning" and passes(case.verdict):
            yield Step(f"For {finding.code}: {finding.fix}")


def is_code(fix: str) -> bool:
    """Advice is a sentence, which starts with a capital. The rest is to be pasted."""
    return not fix[:1].isupper() and not fix.endswith(".")
