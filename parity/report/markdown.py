"""A summary in GitHub's Markdown, small enough for a job summary however many cases ran."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence

from parity.records.results import Result
from parity.records.status import passes
from parity.report import scoreboard, terminal, wording
from parity.report.case_view import CaseView, case_views
from parity.report.matrix import Matrix
from parity.report.origins import told_apart, versions_lines

_ROWS, _IN_FULL = 200, 10


def render(result: Result) -> str:
    versions, result = versions_lines(result), told_apart(result)
    matrix = Matrix(case_views(result.cases))
    blocks = [_headline(result, matrix.rows)]
    if scoreboard.is_conformance(result):
        for each in scoreboard.tables(result):
            blocks += [f"### {each.title}", table(each.head, each.rows) if each.rows else "On no case."]
        blocks += [scoreboard.LEGEND]
    elif result.cases:
        targets = ((each.spec, each.id, wording.adapter_text(each.adapter), each.runtime) for each in matrix.columns)
        blocks += [table(("target", "id", "adapter", "runtime"), targets), *_cases(matrix)]
    blocks += ["\n".join(f"- {prose(note)}" for note in result.notes[:_ROWS]), *map(escape, versions)]
    return "\n\n".join(filter(None, blocks)) + "\n"


def prose(sentence: str) -> str:
    """With what is to be typed set as code, and each URL as a link."""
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
    known = " (every failure is known)" * (result.ok and not passes(result.verdict))
    proviso = " (cases are missing)" if result.missing else known
    counts = wording.counts_text((case.verdict for case in cases), result.cases) or "none ran"
    verdict = wording.verdict_word(result.verdict, result.cases)
    return f"## parity: {verdict}{proviso}\n\n{wording.plural(len(cases), 'case')}: {counts}."


def _cases(matrix: Matrix) -> Iterator[str]:
    """New failures first."""
    specs, cases = [each.spec for each in matrix.columns], matrix.rows
    yield _table(("case", *specs, "why"), (_row(case, specs) for case in cases[:_ROWS]))
    if len(cases) > _ROWS:
        yield f"And {wording.plural(len(cases) - _ROWS, 'more case')}, which the JSON result has."
    for case in filter(lambda case: case.fails, cases[:_IN_FULL]):
        text = terminal.plain_text(Result(tuple(case.runs)))
        fence = "`" * max(3, max(map(len, re.findall("`+", text)), default=0) + 1)
        yield f"### {escape(case.name)}\n\n{fence}text\n{text}\n{fence}"


def _row(case: CaseView, specs: Sequence[str]) -> list[str]:
    cells = (wording.status_text(case.targets[spec].what) if spec in case.targets else "-" for spec in specs)
    return [escape(case.name), *cells, "" if passes(case.verdict) else prose(wording.cut(case.cause, 200))]
