"""A watched page as the rows of a Result, so that JUnit, baselines and merged reports take it as they take a check."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from parity.records.codes import Property, codes_with
from parity.records.results import CaseResult, Finding, Placement, Result, TargetResult
from parity.records.status import Status, passes, worst
from parity.records.watching import PAGE, PAGE_VALUES, JudgedModel, Watched

_STATUS_OF: dict[str, Status] = {"cpu-fallback": "fallback", "values-not-judged": "untestable"}
_NEW = "not-in-baseline"


def as_result(watched: Watched, name: str | None = None) -> Result:
    """A case for the page, one for each further error of it, and one for the values of each model.

    A baseline records one cause for a row. So each error has a row, and a known one cannot hide a new one.
    `name` is what the cases call the page, in place of its URL.
    """
    visits = (watched, *(replace(each, known=watched.known) for each in watched.other_devices))
    cases = [case for visit in visits for case in _cases_of(replace(visit, url=name or visit.url))]
    return Result(tuple(cases), watched.versions, notes=watched.notes)


def _cases_of(visit: Watched) -> list[CaseResult]:
    wrong_values = [each for each in visit.findings if each.code == "wrong-values"]
    own = [each for each in with_cures(visit) if each.code not in ("wrong-values", _NEW)]
    return [*_page_cases(visit, own), *_model_cases(visit, wrong_values)]


def with_cures(watched: Watched) -> list[Finding]:
    """The page's findings. Once the node that throws is known, its cures replace the advice to look for it."""
    if not watched.throwers:
        return list(watched.findings)
    cures = "\n".join(each.fix for each in watched.findings if each.code == "way-out")
    stock = codes_with(Property.STOCK_ADVICE)
    return [replace(each, fix=cures) if each.code in stock else each for each in watched.findings]


def under_baseline(watched: Watched, judged: Result) -> Watched:
    """The page with what a baseline made of its rows. `judged` is its result under that baseline."""
    rows = [target for case in judged.cases for target in case.targets]
    new = dict.fromkeys(finding for row in rows for finding in row.findings if finding.code == _NEW)
    findings = (*(each for each in watched.findings if each.code != _NEW), *new)
    known = judged.ok and any(row.known for row in rows)
    return replace(watched, findings=findings, known=known, notes=judged.notes)


def _page_cases(watched: Watched, findings: Sequence[Finding]) -> Iterator[CaseResult]:
    errors: dict[str, list[Finding]] = {}
    for finding in findings:
        if finding.severity == "error":
            errors.setdefault(finding.code, []).append(finding)
    first, *further = errors or [""]
    remarks = [finding for finding in findings if finding.severity != "error"]
    without_errors: Status = "untestable" if watched.ran_on_gpu is None else "match"
    status = _STATUS_OF.get(first, "error") if first else without_errors
    row = replace(_row(watched, status, [*errors.get(first, ()), *remarks]), placement=_placement(watched))
    throwers = tuple(replace(each, target=row.id) for each in watched.throwers)
    yield CaseResult(watched.url, 0, "cpu", (), (row,), culprits=throwers)
    for code in further:
        row = _row(watched, _STATUS_OF.get(code, "error"), errors[code])
        yield CaseResult(f"{watched.url}: {code}", 0, "cpu", (), (row,))


def _model_cases(watched: Watched, wrong_values: Sequence[Finding]) -> Iterator[CaseResult]:
    """The findings are in the order of the models that they are about."""
    findings = list(wrong_values)
    for model in watched.judged:
        runs = [target for case in model.result.cases for target in case.targets if target.id == PAGE_VALUES]
        judged = [run for run in runs if run.status == "mismatch" or passes(run.status)]
        if not judged:  # The page's own row says that these values were not judged.
            continue
        status = worst(run.status for run in judged)
        own = [findings.pop(0)] if status == "mismatch" and findings else []
        outputs = next(run.outputs for run in judged if run.status == status)
        yield _model_case(watched, model, replace(_row(watched, status, own), outputs=outputs))


def _model_case(watched: Watched, model: JudgedModel, row: TargetResult) -> CaseResult:
    culprits = tuple(replace(each, target=row.id) for each in model.culprits) if row.status == "mismatch" else ()
    return CaseResult(f"{watched.url}: {model.name}", 0, "cpu", (), (row,), culprits=culprits)


def _row(watched: Watched, status: Status, findings: Sequence[Finding]) -> TargetResult:
    name = f"{PAGE} as {watched.played_as}" if watched.played_as else PAGE
    return TargetResult(
        name,
        name,
        status,
        known=watched.known and not passes(status),
        adapter=watched.adapter,
        findings=tuple(findings),
        runtime="; ".join(watched.runtimes),
        played_as=watched.played_as,
    )


def _placement(watched: Watched) -> Placement | None:
    """The nodes of all sessions together."""
    placements = [session.placement for session in watched.sessions if session.placement]
    if not placements:
        return None
    return Placement(
        on_provider=sum(each.on_provider for each in placements),
        on_cpu=sum(each.on_cpu for each in placements),
        cpu_nodes=tuple(node for each in placements for node in each.cpu_nodes),
        provider=placements[0].provider,
    )
