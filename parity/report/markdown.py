"""A summary in GitHub's Markdown, small enough for a job summary however many cases ran."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from parity.records.results import CaseResult, Result, TargetResult, gaps
from parity.records.status import WORST_FIRST, passes, worst
from parity.report import scoreboard, terminal, wording
from parity.report.junit import gist

_ROWS, _IN_FULL = 200, 10


def render(result: Result) -> str:
    by_name: dict[str, list[CaseResult]] = {}
    for case in result.cases:
        by_name.setdefault(case.name, []).append(case)
    blocks = [_headline(result, by_name)]
    if scoreboard.is_conformance(result):
        for each in scoreboard.tables(result):
            blocks += [f"### {each.title}", table(each.head, each.rows) if each.rows else "On no case."]
        blocks += [scoreboard.LEGEND]
    elif result.cases:
        blocks += [_targets(result), *_cases(result, by_name)]
    blocks += ["\n".join(f"- {escape(note)}" for note in result.notes[:_ROWS])]
    blocks += [escape(", ".join(f"{name} {version}" for name, version in result.versions.items()))]
    return "\n\n".join(filter(None, blocks)) + "\n"


def escape(text: str) -> str:
    """Names stay text: no markup, link, mention or new table cell. An underscore inside a word is harmless."""
    marks = r"[\\`*\[\]|~$#!]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\."
    text = re.sub(marks, r"\\\g<0>", wording.printable(text))
    text = text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    return re.sub(r"(?<!\w)@", "@&#8203;", text)


def table(head: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [map(escape, head), ["---"] * len(head), *(map(escape, row) for row in rows)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def _headline(result: Result, by_name: dict[str, list[CaseResult]]) -> str:
    verdicts = Counter(worst(run.verdict for run in runs) for runs in by_name.values())
    counts = ", ".join(f"{verdicts[status]} {status}" for status in WORST_FIRST if verdicts[status])
    known = " (every failure is known)" * (result.ok and not passes(result.verdict))
    proviso = " (cases are missing)" if gaps(result) else known
    return f"## parity: {result.verdict}{proviso}\n\n{wording.plural(len(by_name), 'case')}: {counts or 'none ran'}."


def _targets(result: Result) -> str:
    shown: dict[str, TargetResult] = {}
    for target in (target for case in result.cases for target in case.targets):
        if target.spec not in shown or shown[target.spec].adapter is None:
            shown[target.spec] = target
    rows = ((t.spec, t.id, wording.adapter_text(t.adapter), t.runtime) for t in shown.values())
    return table(("target", "id", "adapter", "runtime"), rows)


def _is_new_failure(target: TargetResult) -> bool:
    return not passes(target.status) and not target.known


def _cases(result: Result, by_name: dict[str, list[CaseResult]]) -> Iterator[str]:
    """New failures first."""
    specs = list(dict.fromkeys(target.spec for case in result.cases for target in case.targets))
    failing = {name for name, runs in by_name.items() if any(_is_new_failure(t) for r in runs for t in r.targets)}
    names = sorted(
        by_name, key=lambda name: (name not in failing, WORST_FIRST.index(worst(r.verdict for r in by_name[name])))
    )
    yield table(("case", *specs, "why"), (_row(by_name[name], specs) for name in names[:_ROWS]))
    if len(names) > _ROWS:
        yield f"And {wording.plural(len(names) - _ROWS, 'more case')}, which the JSON result has."
    for name in names[: min(len(failing), _IN_FULL)]:
        text = terminal.plain_text(Result(tuple(by_name[name])))
        fence = "`" * max(3, max(map(len, re.findall("`+", text)), default=0) + 1)
        yield f"### {escape(name)}\n\n{fence}text\n{text}\n{fence}"


def _row(runs: Sequence[CaseResult], specs: Sequence[str]) -> list[str]:
    found = [(run, target) for run in runs for target in run.targets]
    found.sort(key=lambda each: (not _is_new_failure(each[1]), WORST_FIRST.index(each[1].status)))
    cells = (next((t.status + " (known)" * t.known for _, t in found if t.spec == spec), "-") for spec in specs)
    return [runs[0].name, *cells, next((gist(run, t)[:200] for run, t in found if not passes(t.status)), "")]
