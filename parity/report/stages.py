"""A pipeline's steps by stage, as every report of one arranges them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from parity.records.pipeline import FREE_RUN
from parity.records.results import CaseResult, Result, TargetResult
from parity.records.status import WORST_FIRST, passes


def is_last_case(case: CaseResult) -> bool:
    """Whether a case is the one that tells of a pipeline or generation as a whole."""
    return bool(case.details.pipeline or case.details.generation)


def is_pipeline(result: Result) -> bool:
    """Whether the result is that of one pipeline or generation. A test run's can hold several, and other cases."""
    ends = list(filter(is_last_case, result.cases))
    return len(ends) == 1 and ends[0] is result.cases[-1] and not any(case.details.test for case in result.cases)


def title_of(case: CaseResult) -> str:
    """A case's name for people. Results and baselines keep the name that they always had for the last one."""
    return "end to end" if is_last_case(case) and case.name == FREE_RUN else case.name


def stage_of(case: CaseResult) -> str:
    return case.details.stage or title_of(case)


def by_stage(cases: Iterable[CaseResult]) -> dict[str, list[CaseResult]]:
    grouped: dict[str, list[CaseResult]] = {}
    for case in cases:
        grouped.setdefault(stage_of(case), []).append(case)
    return grouped


def at_worst(steps: Sequence[CaseResult], spec: str) -> tuple[CaseResult, TargetResult] | None:
    """The first step at which a target had its worst status."""
    own = ((case, target) for case in steps for target in case.targets if target.spec == spec)
    return min(own, key=lambda each: WORST_FIRST.index(each[1].status), default=None)


def first_wrong(result: Result) -> CaseResult | None:
    """The earliest step that is wrong or throws: what fails after it may only follow from it. Else one that fails."""
    failing = [(case, t) for case in result.cases for t in case.targets if not passes(t.status) and not t.known]
    failing.sort(key=lambda each: each[1].status not in ("error", "mismatch"))
    return failing[0][0] if failing else None


def first_wrong_text(case: CaseResult) -> str:
    if case.details.step is None:
        return "Each step is right on the reference's inputs, but the run from end to end fails."
    return f"The first stage to fail is '{stage_of(case)}', at step {case.details.step}."
