"""A conformance result: where the targets disagree, what is wrong, and a table of operators by targets."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from textwrap import shorten

from rich.text import Text

from parity.records.codes import Property, codes_with
from parity.records.results import CaseResult, Result, TargetResult
from parity.records.status import WORST_FIRST, passes
from parity.report import text, wording
from parity.report.origins import told_apart, versions_lines
from parity.report.text import line

# How a case came out, from best to worst, and the status whose colour that takes.
OUTCOMES = {
    "right": "match",
    "on CPU": "fallback",
    "wrong": "mismatch",
    "throws": "error",
    "not supported": "",
    "untestable": "untestable",
}
LEGEND = (
    "Right: on the GPU, or whatever the target asks for. On CPU: right, but it fell back. "
    "Not supported: the runtime refused the type or opset. Untestable: it cannot be fed, or this machine cannot run it."
)


@dataclass(frozen=True)
class ScoreTable:
    title: str
    head: Sequence[str]
    rows: Sequence[Sequence[str]]


def is_conformance(result: Result) -> bool:
    return bool(result.cases) and all(case.details.operator for case in result.cases)


def outcome(target: TargetResult) -> str:
    if target.status == "error":
        cause = wording.cause_of(target)
        return "not supported" if cause and cause.code in codes_with(Property.NOT_SUPPORTED) else "throws"
    return {"mismatch": "wrong", "fallback": "on CPU", "untestable": "untestable"}.get(target.status, "right")


def disagrees(case: CaseResult) -> bool:
    """Whether the targets' outputs differ, or one throws where another is right. Refusing a type does not count."""
    outcomes = set(map(outcome, case.targets))
    right = outcomes & {"right", "on CPU"}
    broken = outcomes & {"wrong", "throws"}
    return any(pair.status == "mismatch" for pair in case.pairs) or bool(right and broken) or len(broken) > 1


def tables(result: Result) -> list[ScoreTable]:
    """The tables that have rows. With several targets, that of their disagreements is given even if it is empty."""
    specs = list(dict.fromkeys(target.spec for case in result.cases for target in case.targets))
    disagreements = _cases("The targets disagree", list(filter(disagrees, result.cases)), specs)
    others = [
        _cases("Wrong or throwing wherever it ran", list(filter(_broken_everywhere, result.cases)), specs),
        _operators(result, specs),
        _totals(result, specs),
        _obstacles(result),
        _cases("New since the baseline", list(filter(_is_new, result.cases)), specs),
    ]
    shown = [table for table in others if table.rows]
    return [disagreements, *shown] if disagreements.rows or len(specs) > 1 else shown


def _broken_everywhere(case: CaseResult) -> bool:
    return not disagrees(case) and any(outcome(target) in ("wrong", "throws") for target in case.targets)


def _is_new(case: CaseResult) -> bool:
    return any(finding.code == "not-in-baseline" for target in case.targets for finding in target.findings)


def _on(cases: Sequence[CaseResult], spec: str) -> list[TargetResult]:
    return [target for case in cases for target in case.targets if target.spec == spec]


def _cases(title: str, cases: Sequence[CaseResult], specs: Sequence[str]) -> ScoreTable:
    def cell(case: CaseResult, spec: str) -> str:
        for target in _on([case], spec):
            return f"{outcome(target)} (known)" if target.known else outcome(target)
        return "-"

    return ScoreTable(title, ("case", *specs, "why"), [(c.name, *(cell(c, s) for s in specs), _why(c)) for c in cases])


def _why(case: CaseResult) -> str:
    if any(finding.code == "reference-differs" for target in case.targets for finding in target.findings):
        return "reference-differs"
    broken = [target for target in case.targets if outcome(target) in ("wrong", "throws")] or case.targets
    target = min(broken, key=lambda target: WORST_FIRST.index(target.status))
    output = next((output for output in target.outputs if not passes(output.status)), None)
    if output:
        return output.note or f"error {wording.number(output.error)}, {output.share_off:.0%} of elements off"
    cause = wording.cause_of(target)
    if cause is None:
        return ""
    return shorten(wording.runtime_words(cause) or cause.message, 100, placeholder=" ...")


def _operators(result: Result, specs: Sequence[str]) -> ScoreTable:
    by_operator: dict[str, list[CaseResult]] = {}
    for case in result.cases:
        by_operator.setdefault(case.details.operator or "", []).append(case)

    def cell(targets: Sequence[TargetResult]) -> str:
        counts = Counter(map(outcome, targets))
        return ", ".join(f"{counts[name]} {name}" for name in OUTCOMES if counts[name]) or "-"

    rows = [(name, *(cell(_on(cases, spec)) for spec in specs)) for name, cases in sorted(by_operator.items())]
    return ScoreTable("Operators", ("operator", *specs), rows)


def _totals(result: Result, specs: Sequence[str]) -> ScoreTable:
    rows = []
    for spec in specs:
        targets = _on(result.cases, spec)
        counts = Counter(map(outcome, targets))
        adapter = next((target.adapter for target in targets if target.adapter), None)
        rows.append(
            (spec, *(str(counts[name]) for name in OUTCOMES), wording.adapter_text(adapter), targets[0].runtime)
        )
    return ScoreTable("Totals", ("target", *OUTCOMES, "adapter", "runtime"), rows)


def _obstacles(result: Result) -> ScoreTable:
    counts: Counter[tuple[str, str, str]] = Counter()
    fixes: dict[tuple[str, str, str], str] = {}
    for target in (target for case in result.cases for target in case.targets):
        if outcome(target) in ("not supported", "untestable") and (cause := wording.cause_of(target)):
            key = (target.spec, outcome(target), cause.code)
            counts[key] += 1
            fixes.setdefault(key, f"{cause.message} {cause.fix}" if cause.code.startswith("no-") else cause.message)
    rows = [(*key, str(count), fixes[key]) for key, count in sorted(counts.items())]
    return ScoreTable("Why cases did not run", ("target", "outcome", "cause", "cases", "for instance"), rows)


def lines(result: Result) -> list[Text]:
    return list(_lines(result))


def _lines(result: Result) -> Iterator[Text]:
    for table in tables(told_apart(result)):
        yield line((table.title, "bold"), "" if table.rows else ": on no case")
        if table.rows:
            yield from text.table(table.head, ([_coloured(cell) for cell in row] for row in table.rows))
        yield Text()
    yield line((LEGEND, "dim"))
    yield from (line((each, "dim")) for each in versions_lines(result))
    yield from map(line, result.notes)
    count = wording.plural(len({case.name for case in result.cases}), "case")
    tone, word = wording.outcome(result.verdict, result.cases, ok=result.ok)
    yield line(text.marked(tone, word.upper()), f"  {count}{wording.proviso(result)}")


def _coloured(cell: str) -> tuple[str, str]:
    parts = {part.lstrip("0123456789 ") for part in cell.split(", ")}
    status = next((OUTCOMES[name] for name in ("wrong", "throws", "on CPU", "right") if name in parts), "")
    return text.marked(status, cell) if cell else ("", "")
