"""The terminal report of a pipeline: a row for each stage, and the first step of each that fails."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import chain

from rich.text import Text

from parity.records.limits import size_text
from parity.records.pipeline import Pipeline
from parity.records.results import CaseResult, Finding, Result, TargetResult
from parity.records.status import passes
from parity.report import generation, problems, stages, wording
from parity.report.case_brief import brief_lines
from parity.report.case_text import full_lines
from parity.report.case_view import CaseView, case_views
from parity.report.devices import remark_lines
from parity.report.next_steps import steps_for
from parity.report.sections import what_to_do
from parity.report.stages import stage_of
from parity.report.text import WIDTH, Cell, finding_lines, key_lines, line, marked, paragraph, spaced, table

# They say of one step that nothing is at fault, which is no part of the account of a target that went wrong in another.
_ONLY_ROUNDING = ("amplified", "imprecise")


def lines(result: Result, *, verbose: bool = False) -> list[Text]:
    pipeline = result.pipeline
    end_to_end = result.cases[-1]
    first = stages.first_wrong(result)
    failures = _first_failures(result.cases)
    views = [CaseView(stages.title_of(case), [case]) for case in failures]
    top = list(_heading(result, first))
    if not verbose and first and first.culprits and failures == [first]:  # The heading has named its nodes.
        top += brief_lines(views.pop(), with_heading=False, with_table=False, with_steps=False)
    return spaced(
        top,
        _targets(end_to_end.targets, verbose=verbose),
        _stages(result, [target.spec for target in end_to_end.targets]),
        remark_lines(case_views(result.cases)),
        _transfers(pipeline) if pipeline and verbose else (),
        generation.lines(result) or _returned(pipeline, end_to_end),
        generation.export_lines(result, verbose=verbose),
        _remarks([case for case in result.cases if case not in failures], failures),
        *(
            full_lines(view, with_steps=False) if verbose else brief_lines(view, with_table=False, with_steps=False)
            for view in views
        ),
        what_to_do(steps_for(CaseView(first.name, [first])) if first else ()),
    )


def _heading(result: Result, first: CaseResult | None) -> Iterator[Text]:
    name = result.pipeline.name if result.pipeline else "generation"
    tone, word = wording.outcome(result.verdict, result.cases, ok=result.ok)
    meaning = wording.meaning(result.verdict, result.cases) + wording.proviso(result)
    yield from paragraph(marked(tone, word.upper()), "  ", (name, "bold"), f": {meaning}", indent=0, hanging=2)
    if first:
        cause = problems.cause(CaseView(first.name, [first]))
        yield from paragraph(stages.first_wrong_text(first), " ", cause, _how_far_off(first), hanging=2)


def _how_far_off(step: CaseResult) -> str:
    """Where a node is named, nothing else gives the size of the error."""
    wrong = filter(None, map(problems.worst_output, step.targets))
    worst = max(wrong, key=lambda output: output.error or 0.0, default=None)
    if not step.culprits or worst is None or worst.error is None:
        return ""
    return f" The output '{worst.name}' has a relative error of {wording.number(worst.error)}."


def _targets(targets: Sequence[TargetResult], *, verbose: bool) -> Iterator[Text]:
    if verbose:
        rows = ((each.spec, wording.adapter_text(each.adapter), wording.runtime_text(each)) for each in targets)
        return table(("target", "adapter", "runtime"), rows)
    drawn = table(("target", "runs on"), ((each.spec, wording.runs_on(each)) for each in targets))
    key = wording.key((each.spec for each in targets), (each.adapter for each in targets))
    return chain(drawn, key_lines(key))


def _stages(result: Result, specs: Sequence[str]) -> list[Text]:
    """Short of room, the counts of nodes go below the statuses, and then the sizes are left out."""
    summaries = result.pipeline.stages if result.pipeline else ()
    sizes = {stage.name: [size_text(stage.bytes_in), size_text(stage.bytes_out)] for stage in summaries}
    for shown, stacked in ((sizes, False), (sizes, True), ({}, True)):
        drawn = list(_stage_table(result, specs, shown, stacked=stacked))
        if all(each.cell_len <= WIDTH for each in drawn):
            break
    return drawn


def _stage_table(result: Result, specs: Sequence[str], sizes: dict[str, list[str]], *, stacked: bool) -> Iterator[Text]:
    size_titles = ["in", "out"] if sizes else []
    no_sizes = ["" for _ in size_titles]
    rows: list[Sequence[Cell]] = []
    for name, cases in stages.by_stage(result.cases).items():
        labels = [name, str(len(cases)) if cases[0].details.step else "", *sizes.get(name, no_sizes)]
        cells = [_cell(cases, spec) for spec in specs]
        if not stacked:
            rows.append([*labels, *(marked(status, f"{text}, {at}" if at else text) for status, text, at in cells)])
            continue
        rows.append([*labels, *(marked(status, text) for status, text, _ in cells)])
        if any(at for _, _, at in cells):
            rows.append(["", "", *no_sizes, *(at.replace(" nodes", "") for _, _, at in cells)])
    return table(("stage", "steps", *size_titles, *specs), rows)


def _transfers(pipeline: Pipeline) -> Iterator[Text]:
    names = {stage.name for stage in pipeline.stages}
    for transfer in pipeline.transfers:
        if transfer.source not in names:
            continue
        destination = "its own next step" if transfer.source == transfer.destination else transfer.destination
        yield line((f"  {size_text(transfer.bytes)} went from {transfer.source} to {destination}", "dim"))


def _cell(cases: Sequence[CaseResult], spec: str) -> tuple[str, str, str]:
    """A stage's worst status on a target, the words for it, and where its nodes ran if it passed."""
    if not (found := stages.at_worst(cases, spec)):
        return "", "-", ""
    case, target = found
    if case.details.step is None:
        return target.status, wording.status_text(target), ""
    if not passes(target.status):
        return target.status, f"{wording.status_text(target)} at step {case.details.step}", ""
    if target.placement is None:
        return target.status, target.status, ""
    on_cpu = target.placement.provider == wording.CPU_PROVIDER
    where = "on the CPU" if on_cpu else f"{wording.nodes_text(target)} nodes on GPU"
    return target.status, target.status, where


def _returned(pipeline: Pipeline | None, end_to_end: CaseResult) -> Iterator[Text]:
    """What the function returned. Results that differ stay apart, though their short forms may read alike."""
    differing = {row.spec for row in end_to_end.targets if any(each.status != "match" for each in row.outputs)}
    alike: dict[tuple[str, bool], list[str]] = {}
    for spec, text in pipeline.returned.items() if pipeline else ():
        alike.setdefault((text, spec in differing), []).append(spec)
    for (text, _), specs in alike.items():
        yield from paragraph(f"returned ({', '.join(specs)}): {text}")


def _first_failures(cases: Sequence[CaseResult]) -> list[CaseResult]:
    """The first failing step of each stage on each target.

    A cause that stops every stage, such as a missing adapter, is told once. The end-to-end run is left out where it
    only follows from a step that failed.
    """
    told: set[tuple[str, ...]] = set()
    broken_targets: set[str] = set()
    failures: dict[str, CaseResult] = {}
    for case in cases:
        for target in (target for target in case.targets if not passes(target.status)):
            reasons = {(target.spec, target.status, stage_of(case)), *_lasting_cause(target)}
            follows = case is cases[-1] and target.spec in broken_targets and not case.culprits
            if not follows and told.isdisjoint(reasons):
                failures[case.name] = case
            told |= reasons
            if target.status in ("error", "mismatch"):
                broken_targets.add(target.spec)
    return list(failures.values())


def _lasting_cause(target: TargetResult) -> list[tuple[str, str]]:
    cause = wording.cause_of(target)
    return [(target.spec, cause.message)] if cause and target.status in ("untestable", "fallback", "error") else []


def _remarks(cases: Sequence[CaseResult], failures: Sequence[CaseResult]) -> Iterator[Text]:
    """Notes and warnings, each from the first step of a stage that has it, unless a failure shows it already."""
    for note in dict.fromkeys(note for case in cases for note in case.notes):
        yield from paragraph((note, "dim"))
    told = {(stage, spec, finding.code) for stage, spec, finding in _warnings(failures)}
    wrong = {each.spec for case in failures for each in case.targets if each.status in ("error", "mismatch")}
    first: dict[str, tuple[Finding, str]] = {}
    specs: dict[str, list[str]] = {}
    for stage, spec, finding in _warnings(cases):
        is_overtaken = spec in wrong and finding.code in _ONLY_ROUNDING
        if (stage, spec, finding.code) not in told and not is_overtaken:
            told.add((stage, spec, finding.code))
            first.setdefault(finding.message, (finding, stage))
            specs.setdefault(finding.message, []).append(spec)
    for message, (finding, stage) in first.items():
        yield from finding_lines(finding, f"{stage}; {', '.join(dict.fromkeys(specs[message]))}")


def _warnings(cases: Sequence[CaseResult]) -> Iterator[tuple[str, str, Finding]]:
    """Each with its stage and its target."""
    for case in cases:
        for target in case.targets:
            yield from ((stage_of(case), target.spec, each) for each in target.findings if each.severity == "warning")
