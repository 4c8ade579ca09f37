"""The terminal report of a result: a case, a suite or a pipeline, and then what to do next."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from rich.text import Text

from parity.records.results import Result
from parity.report import pipeline, stages, wording
from parity.report.case_text import case_lines, status_cell
from parity.report.case_view import CaseView, case_views
from parity.report.matrix import Matrix
from parity.report.origins import told_apart, versions_lines
from parity.report.sections import section
from parity.report.text import finding_lines, line, marked, table
from parity.report.wording import plural

__all__ = ["case_lines", "finding_lines", "line", "lines", "marked", "plain_text", "table"]
_SHOWN_IN_FULL, _SHOWN_ROWS = 10, 50


def plain_text(result: Result) -> str:
    return "\n".join(each.plain for each in lines(result))


def lines(result: Result) -> list[Text]:
    if not result.cases:
        return [line("No case was run."), *map(line, result.missing)]
    versions, result = versions_lines(result), told_apart(result)
    origins = versions if len(versions) > 1 else []
    cases = case_views(result.cases)
    if stages.is_pipeline(result):
        body = list(pipeline.lines(result))
    elif len(cases) == 1 and not result.missing:
        body = list(case_lines(result.cases))
    else:
        body = list(_suite(result, cases))
    for heading, items in (("Merged from", origins), ("Notes", result.notes), ("Next", wording.next_steps(result))):
        body += section(heading, (line("  ", item) for item in items))
    return body


def _suite(result: Result, cases: Sequence[CaseView]) -> Iterator[Text]:
    counts = wording.counts_text((case.verdict for case in cases), result.cases)
    summary = f"  {plural(len(cases), 'case')}: {counts}{wording.proviso(result)}"
    yield line(marked(result.verdict, wording.verdict_word(result.verdict, result.cases).upper()), summary)
    yield Text()
    matrix = Matrix(cases)
    targets = ((each.spec, wording.adapter_text(each.adapter), each.runtime) for each in matrix.columns)
    yield from table(("target", "adapter", "runtime"), targets)
    yield Text()
    specs, failing = [each.spec for each in matrix.columns], [case for case in matrix.rows if case.fails]
    if listed := cases if len(cases) <= _SHOWN_ROWS else failing[:_SHOWN_ROWS]:
        rows = ([c.name, *(status_cell(c.targets[s].what) if s in c.targets else "-" for s in specs)] for c in listed)
        yield from table(("case", *specs), rows)
    for case in failing[:_SHOWN_IN_FULL]:
        yield Text()
        yield from case_lines(case.runs, case.name)
    if len(failing) > _SHOWN_IN_FULL:
        yield Text()
        yield line(f"{plural(len(failing) - _SHOWN_IN_FULL, 'more failing case')}: see --json or --html.")
