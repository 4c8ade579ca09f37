"""The terminal report of a result: a case, a suite or a pipeline."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import chain

from rich.text import Text

from parity.records.results import Result
from parity.report import pipeline, stages, wording
from parity.report.case_brief import brief_lines, status_cell
from parity.report.case_text import full_lines
from parity.report.case_view import CaseView, case_views
from parity.report.devices import remark_lines
from parity.report.matrix import Matrix
from parity.report.next_steps import wider_checks
from parity.report.origins import told_apart, versions_lines
from parity.report.sections import notes_section, step_lines
from parity.report.text import Cell, key_lines, line, marked, paragraph, spaced, table
from parity.report.wording import plural

_FAILURES_SHOWN = 10
_ROWS_SHOWN = 50


def plain_text(result: Result, *, verbose: bool = False) -> str:
    return "\n".join(each.plain for each in lines(result, verbose=verbose))


def lines(result: Result, *, verbose: bool = False) -> list[Text]:
    if not result.cases:
        return [line("No case was run."), *map(line, result.missing)]
    versions = versions_lines(result)
    result = told_apart(result)
    cases = case_views(result.cases)
    if stages.is_pipeline(result):
        body = pipeline.lines(result, verbose=verbose)
    elif len(cases) == 1 and not result.missing:
        body = case_lines(CaseView(result.cases[0].name, result.cases), verbose=verbose)
    else:
        body = _suite(result, cases, verbose=verbose)
    if len(versions) > 1:
        body += notes_section(versions, "Merged from")
    return [*body, *notes_section(result.notes)]


def case_lines(case: CaseView, *, verbose: bool = False, with_steps: bool = True) -> list[Text]:
    return full_lines(case, with_steps=with_steps) if verbose else brief_lines(case, with_steps=with_steps)


def _suite(result: Result, cases: Sequence[CaseView], *, verbose: bool) -> list[Text]:
    counts = wording.counts_text((case.verdict for case in cases), result.cases)
    tone, word = wording.outcome(result.verdict, result.cases, ok=result.ok)
    summary = f"  {plural(len(cases), 'case')}: {counts}{wording.proviso(result)}"
    matrix = Matrix(cases)
    failing = [case for case in matrix.rows if case.fails]
    blocks = [
        paragraph(marked(tone, word.upper()), summary, indent=0),
        list(_targets(matrix, verbose=verbose)),
        list(_cases(matrix, cases if len(cases) <= _ROWS_SHOWN else failing[:_ROWS_SHOWN])),
    ]
    blocks.append(remark_lines(cases))
    for case in failing[:_FAILURES_SHOWN]:
        blocks.append(full_lines(case) if verbose else brief_lines(case, with_table=False))
    if rest := failing[_FAILURES_SHOWN:]:
        blocks.append([line(f"{plural(len(rest), 'more failing case')}: see --json or --html.")])
    if result.ok:
        blocks.append([text for step in wider_checks(cases) for text in step_lines(step)])
    return spaced(*blocks)


def _targets(matrix: Matrix, *, verbose: bool) -> Iterator[Text]:
    if verbose:
        rows = ((each.spec, wording.adapter_text(each.adapter), each.runtime) for each in matrix.columns)
        return table(("target", "adapter", "runtime"), rows)
    drawn = table(("target", "runs on"), ((each.spec, each.runs_on) for each in matrix.columns))
    key = wording.key((each.spec for each in matrix.columns), (each.adapter for each in matrix.columns))
    return chain(drawn, key_lines(key))


def _cases(matrix: Matrix, cases: Sequence[CaseView]) -> Iterator[Text]:
    specs = [column.spec for column in matrix.columns]

    def cell(case: CaseView, spec: str) -> Cell:
        return status_cell(case.targets[spec].what) if spec in case.targets else "-"

    if cases:
        yield from table(("case", *specs), ([case.name, *(cell(case, spec) for spec in specs)] for case in cases))
