"""The terminal report of a pipeline: a row a stage, and in full only the first bad step of each."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from rich.text import Text

from parity.records.limits import size_text
from parity.records.pipeline import FREE_RUN, Pipeline, StageSummary
from parity.records.results import CaseResult, Finding, Result, TargetResult
from parity.records.status import WORST_FIRST, passes
from parity.report import wording
from parity.report.terminal import case_lines, finding_lines, line, marked, table

Cell = str | tuple[str, str]


def lines(result: Result, pipeline: Pipeline) -> Iterator[Text]:
    *steps, free = result.cases
    by_stage = {stage.name: [s for s in steps if s.details.get("stage") == stage.name] for stage in pipeline.stages}
    verdict = result.verdict
    yield line(marked(verdict, verdict.upper()), "  ", (pipeline.name, "bold"), f": {wording.MEANINGS[verdict]}")
    yield Text()
    yield from table(
        ("target", "adapter", "runtime"), ((t.spec, wording.adapter_text(t.adapter), t.runtime) for t in free.targets)
    )
    yield Text()
    specs = [target.spec for target in free.targets]
    yield from table(
        ("stage", "device", "steps", "in", "out", *specs),
        [
            *(_stage_row(stage, by_stage[stage.name], specs) for stage in pipeline.stages),
            [FREE_RUN, "", "", "", "", *(marked(target.status) for target in free.targets)],
        ],
    )
    yield Text()
    yield from _transfers(pipeline)
    if "generation" not in free.details:
        yield from _returned(pipeline)
    in_full = [*_first_bad_steps(by_stage), *([free] if _needs_explaining(free) else [])]
    yield from _warnings([case for case in result.cases if case not in in_full], in_full)
    for case in in_full:
        yield Text()
        yield from case_lines([case])


def _own(cases: Sequence[CaseResult], spec: str) -> list[tuple[CaseResult, TargetResult]]:
    return [(case, target) for case in cases for target in case.targets if target.spec == spec]


def _stage_row(stage: StageSummary, steps: Sequence[CaseResult], specs: Sequence[str]) -> list[Cell]:
    sizes = (size_text(stage.bytes_in), size_text(stage.bytes_out))
    return [stage.name, stage.device, str(stage.calls), *sizes, *(_stage_cell(_own(steps, spec)) for spec in specs)]


def _stage_cell(own: Sequence[tuple[CaseResult, TargetResult]]) -> Cell:
    if not own:
        return "-"
    case, target = min(own, key=lambda each: WORST_FIRST.index(each[1].status))
    if not passes(target.status):
        return marked(target.status, f"{target.status} at step {case.details['step']}")
    if target.placement is None:
        return marked(target.status)
    on_cpu = target.placement.provider == "CPUExecutionProvider"
    where = "on the CPU" if on_cpu else f"{wording.placement_text(target.placement)} nodes on GPU"
    return marked(target.status, f"{target.status}, {where}")


def _transfers(pipeline: Pipeline) -> Iterator[Text]:
    for transfer in pipeline.transfers:
        to = "itself" if transfer.source == transfer.destination else transfer.destination
        yield line((f"  {size_text(transfer.bytes)} from {transfer.source} to {to}", "dim"))


def _returned(pipeline: Pipeline) -> Iterator[Text]:
    alike: dict[str, list[str]] = {}
    for spec, text in pipeline.returned.items():
        alike.setdefault(text, []).append(spec)
    for text, specs in alike.items():
        yield line(f"  returned ({', '.join(specs)}): {text}")


def _first_bad_steps(by_stage: dict[str, list[CaseResult]]) -> list[CaseResult]:
    """Of each stage on each target, in the order of the calls. One cause that stops every stage is told once."""
    firsts: dict[tuple[str, str, str], CaseResult] = {}
    for stage, steps in by_stage.items():
        for step in steps:
            for target in step.targets:
                if not passes(target.status):
                    cause = wording.cause_of(target)
                    of_machine = target.status == "untestable" and cause
                    firsts.setdefault(
                        (cause.message if of_machine and cause else stage, target.spec, target.status), step
                    )
    return sorted({step.name: step for step in firsts.values()}.values(), key=lambda step: step.details["call"])


def _needs_explaining(free: CaseResult) -> bool:
    """Not where it only shares the fate of a step."""
    differs = any(output.status != "match" for target in free.targets for output in target.outputs)
    told = ("cpu-fallback", "no-placement")
    own_cause = any(
        target.status != "untestable" or target.spec.endswith("+pyodide") or finding.code == "not-repeatable"
        for target in free.targets
        for finding in target.findings
        if finding.severity == "error" and finding.code not in told
    )
    return differs or own_cause


def _warnings(cases: Sequence[CaseResult], in_full: Sequence[CaseResult]) -> Iterator[Text]:
    """Each kind once a stage, from the first step that has it."""

    def key(case: CaseResult, finding: Finding) -> tuple[str, str]:
        return case.details.get("stage", case.name), finding.code

    told = {key(case, finding) for case in in_full for target in case.targets for finding in target.findings}
    found: dict[tuple[str, str], tuple[Finding, dict[str, None]]] = {}
    for case in cases:
        for target in case.targets:
            for finding in target.findings:
                if finding.severity == "warning" and key(case, finding) not in told:
                    found.setdefault(key(case, finding), (finding, {}))[1][target.spec] = None
    notes = dict.fromkeys(note for case in cases for note in case.notes)
    yield from (line((f"  {note}", "dim")) for note in notes)
    yield from [Text()] if found else ()
    for (stage, _), (finding, specs) in found.items():
        yield from finding_lines(finding, f"{stage}; {', '.join(specs)}")
