"""A summary in GitHub's Markdown, small enough for a job summary however many cases ran."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence

from parity.records.results import Result
from parity.records.status import passes
from parity.report import problems, scoreboard, wording
from parity.report.case_brief import brief_lines
from parity.report.case_view import CaseView, case_views
from parity.report.devices import remarks
from parity.report.headline import headline
from parity.report.matrix import Matrix
from parity.report.next_steps import NextStep, steps_for
from parity.report.origins import told_apart, versions_lines

_ROWS = 200
_FAILURES_SHOWN = 10


def render(result: Result) -> str:
    versions = versions_lines(result)
    result = told_apart(result)
    cases = case_views(result.cases)
    blocks = [_headline(result, cases)]
    if scoreboard.is_conformance(result):
        for each in scoreboard.tables(result):
            blocks += [f"### {each.title}", table(each.head, each.rows) if each.rows else "On no case."]
        blocks.append(scoreboard.LEGEND)
    elif cases:
        blocks += _cases(Matrix(cases))
        if result.ok:
            blocks.append(what_to_do(headline(result, cases).steps))
    return document(*blocks, bullets(result.notes[:_ROWS]), *map(escape, versions))


def document(*blocks: str) -> str:
    """The blocks that are not empty, as one text."""
    return "\n\n".join(filter(None, blocks)) + "\n"


def bullets(sentences: Iterable[str]) -> str:
    return "\n".join(f"- {prose(sentence)}" for sentence in sentences)


def fenced(text: str, indent: str = "") -> str:
    """A block of code, in a fence longer than any that the text holds."""
    fence = "`" * max(3, max(map(len, re.findall("`+", text)), default=0) + 1)
    return "\n".join(indent + wording.printable(line) for line in (f"{fence}text", *text.split("\n"), fence))


def what_to_do(steps: Sequence[NextStep]) -> str:
    """The numbered steps under their heading, or nothing."""
    blocks = ["**What to do**"] if steps else []
    for step in steps:
        blocks.append(f"   {prose(step.text)}" if step.continues else f"1. {prose(step.text)}")
        if step.code:
            blocks.append(fenced(step.code, indent="   "))
    return "\n\n".join(blocks)


def prose(sentence: str) -> str:
    """A sentence with what is to be typed set as code, and each URL as a link."""
    forms = {"code": "`{}`", "url": "<{}>"}
    return "".join(
        forms[kind].format(piece) if kind in forms and not {"|", "`"} & set(piece) else escape(piece)
        for kind, piece in wording.pieces(wording.printable(sentence))
    )


def escape(text: str) -> str:
    """Names stay text: no markup, link, mention or new table cell. An underscore inside a word is harmless."""
    marks = r"[\\`*\[\]|~$#!]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\."
    text = re.sub(marks, r"\\\g<0>", wording.printable(text))
    text = text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    return re.sub(r"(?<!\w)@", "@&#8203;", text)


def table(head: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return _table(head, (map(escape, row) for row in rows))


def _table(head: Sequence[str], escaped_rows: Iterable[Iterable[str]]) -> str:
    lines = [map(escape, head), ["---"] * len(head), *escaped_rows]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def _headline(result: Result, cases: Sequence[CaseView]) -> str:
    _, word = wording.outcome(result.verdict, result.cases, ok=result.ok)
    if result.missing:
        word += " (cases are missing)"
    elif result.ok and not passes(result.verdict):
        word += " (every failure is known)"
    counts = wording.counts_text((case.verdict for case in cases), result.cases) or "none ran"
    return f"## parity: {word}\n\n{wording.plural(len(cases), 'case')}: {counts}."


def _cases(matrix: Matrix) -> Iterator[str]:
    """The targets, a row for each case, and the first few new failures in full."""
    targets = ((each.spec, each.id, wording.adapter_text(each.adapter), each.runtime) for each in matrix.columns)
    yield table(("target", "id", "adapter", "runtime"), targets)
    specs = [each.spec for each in matrix.columns]
    cases = matrix.rows
    yield _table(("case", *specs, "why"), (_row(case, specs) for case in cases[:_ROWS]))
    if not any(case.fails for case in cases):  # The report of a failure has them.
        yield " ".join(map(escape, remarks(cases)))
    if len(cases) > _ROWS:
        yield f"And {wording.plural(len(cases) - _ROWS, 'more case')}, which the JSON result has."
    for case in filter(lambda case: case.fails, cases[:_FAILURES_SHOWN]):
        yield f"### {escape(case.name)}"
        yield fenced("\n".join(line.plain for line in brief_lines(case, with_steps=False)))
        yield what_to_do(steps_for(case))


def _row(case: CaseView, specs: Sequence[str]) -> list[str]:
    cells = (wording.status_text(case.targets[spec].what) if spec in case.targets else "-" for spec in specs)
    return [escape(case.name), *cells, "" if passes(case.verdict) else prose(wording.cut(problems.cause(case), 200))]
