"""The terminal report of a pipeline: a row a stage, and in full only the first bad step of each."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from rich.text import Text

from parity.records.limits import size_text
from parity.records.pipeline import Pipeline
from parity.records.results import CaseResult, Finding, Result, TargetResult
from parity.records.status import passes
from parity.report import generation, stages, wording
from parity.report.case_text import case_lines, heading
from parity.report.case_view import case_views
from parity.report.stages import stage_of
from parity.report.text import Cell, finding_lines, line, marked, table


def lines(result: Result) -> Iterator[Text]:
    pipeline, free = result.pipeline, result.cases[-1]
    yield heading(result.verdict, pipeline.name if pipeline else "generation", result.cases)
    if first := stages.first_wrong(result):
        yield line("  ", stages.first_wrong_text(first), " ", case_views([first])[0].cause)
    targets = ((t.spec, wording.adapter_text(t.adapter), t.runtime) for t in free.targets)
    in_full = _first_bad_cases(result.cases)
    for section in (
        table(("target", "adapter", "runtime"), targets),
        _stages(stages.by_stage(result.cases), pipeline, [target.spec for target in free.targets]),
        generation.lines(result) or _returned(pipeline, free),
        _remarks([case for case in result.cases if case.name not in in_full], list(in_full.values())),
        *(case_lines([case]) for case in in_full.values()),
    ):
        yield from [Text(), *found] if (found := list(section)) else ()


def _stages(by_stage: dict[str, list[CaseResult]], pipeline: Pipeline | None, specs: Sequence[str]) -> Iterator[Text]:
    sizes = (
        {s.name: [s.device, size_text(s.bytes_in), size_text(s.bytes_out)] for s in pipeline.stages} if pipeline else {}
    )
    more = ["device", "in", "out"] if sizes else []
    rows = (
        [
            name,
            str(len(cases)) if cases[0].details.step else "",
            *sizes.get(name, [""] * len(more)),
            *(_cell(cases, spec) for spec in specs),
        ]
        for name, cases in by_stage.items()
    )
    yield from table(("stage", "steps", *more, *specs), rows)
    between = [each for each in pipeline.transfers if each.source in sizes] if pipeline else []
    yield from [Text()] if between else ()
    for transfer in between:
        to = "itself" if transfer.source == transfer.destination else transfer.destination
        yield line((f"  {size_text(transfer.bytes)} passed from {transfer.source} to {to}", "dim"))


def _cell(cases: Sequence[CaseResult], spec: str) -> Cell:
    if not (found := stages.at_worst(cases, spec)):
        return "-"
    case, target = found
    if case.details.step is None:
        return marked(target.status, wording.status_text(target))
    if not passes(target.status):
        return marked(target.status, f"{wording.status_text(target)} at step {case.details.step}")
    if target.placement is None:
        return marked(target.status)
    on_cpu = target.placement.provider == "CPUExecutionProvider"
    where = "on the CPU" if on_cpu else f"{wording.placement_text(target.placement)} on GPU"
    return marked(target.status, f"{target.status}, {where}")


def _returned(pipeline: Pipeline | None, free: CaseResult) -> Iterator[Text]:
    """Results that differ stay apart, though their short forms may read alike."""
    differing = {target.spec for target in free.targets if any(each.status != "match" for each in target.outputs)}
    alike: dict[tuple[str, bool], list[str]] = {}
    for spec, text in pipeline.returned.items() if pipeline else ():
        alike.setdefault((text, spec in differing), []).append(spec)
    for (text, _), specs in alike.items():
        yield line(f"  returned ({', '.join(specs)}): {text}")


def _first_bad_cases(cases: Sequence[CaseResult]) -> dict[str, CaseResult]:
    """Of each stage on each target. A cause that stops every stage, such as a missing adapter, is told once."""
    told: set[tuple[str, ...]] = set()
    found = {}
    for case in cases:
        for target in (target for target in case.targets if not passes(target.status)):
            key, cause = (target.spec, target.status, stage_of(case)), _lasting_cause(target)
            follows = case is cases[-1] and (target.spec,) in told and not case.culprits
            if not (follows or told & {key, cause}):
                found[case.name] = case
            told |= {key, cause or key, (target.spec,) if target.status in ("error", "mismatch") else key}
    return found


def _lasting_cause(target: TargetResult) -> tuple[str, ...]:
    cause = wording.cause_of(target)
    return (target.spec, cause.message) if cause and target.status in ("untestable", "fallback", "error") else ()


def _remarks(cases: Sequence[CaseResult], in_full: Sequence[CaseResult]) -> Iterator[Text]:
    """Notes and warnings, each from the first step of a stage that has it."""

    def key(case: CaseResult, target: TargetResult, finding: Finding) -> tuple[str, ...]:
        return stage_of(case), target.spec, finding.code

    yield from (line((f"  {note}", "dim")) for note in dict.fromkeys(note for case in cases for note in case.notes))
    told = {key(case, target, finding) for case in in_full for target in case.targets for finding in target.findings}
    alike: dict[str, tuple[Finding, str, dict[str, None]]] = {}
    for case in cases:
        for target in case.targets:
            for finding in target.findings:
                if finding.severity == "warning" and key(case, target, finding) not in told:
                    told.add(key(case, target, finding))
                    alike.setdefault(finding.message, (finding, stage_of(case), {}))[2][target.spec] = None
    for finding, stage, specs in alike.values():
        yield from finding_lines(finding, f"{stage}; {', '.join(specs)}")
