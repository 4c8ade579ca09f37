"""The terminal report: the verdict, a row a target, the targets against each other, and what to do next."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from rich.cells import cell_len
from rich.text import Text

from parity.records.lists import first_few
from parity.records.results import CaseResult, Culprit, Finding, Result, TargetResult, gaps
from parity.records.status import WORST_FIRST, Status, passes, worst
from parity.report import wording
from parity.report.wording import number, plural, printable

_STYLES: dict[str, str] = {
    "error": "bold red",
    "mismatch": "bold red",
    "fallback": "bold yellow",
    "untestable": "bold magenta",
    "rounding": "bold green",
    "match": "bold green",
    "warning": "yellow",
    "info": "cyan",
}
_SHOWN_IN_FULL, _SHOWN_OUTPUTS, _SHOWN_CULPRITS = 10, 3, 6


def plain_text(result: Result) -> str:
    return "\n".join(each.plain for each in lines(result))


def line(*parts: str | tuple[str, str]) -> Text:
    """Of plain and (text, style) parts. Nothing in them is read as markup or reaches the terminal as a control."""
    styled = ((part, "") if isinstance(part, str) else part for part in parts)
    return Text.assemble(*((printable(text), style) for text, style in styled))


def marked(status: str, text: str | None = None) -> tuple[str, str]:
    return text or status, _STYLES.get(status, "")


def table(head: Sequence[str], rows: Iterable[Sequence[str | tuple[str, str]]]) -> Iterator[Text]:
    """Never wrapped or cut, so that a log can be searched."""
    cells = [[line((title, "dim")) for title in head], *([line(cell) for cell in row] for row in rows)]
    widths = [max(cell_len(cell.plain) for cell in column) for column in zip(*cells, strict=True)]
    for row in cells:
        for cell, width in zip(row[:-1], widths, strict=False):
            cell.pad_right(width - cell_len(cell.plain))
        yield Text("  ") + Text("  ").join(row)


def finding_lines(finding: Finding, where: str = "") -> Iterator[Text]:
    yield line("  ", marked(finding.severity, finding.code), f" ({where})" * bool(where), f": {finding.message}")
    for evidence in filter(None, finding.evidence[:2]):
        words = " ".join(evidence.split())
        yield line("    ", (words if len(words) <= 400 else f"{words[:150]} ... {words[-245:]}", "dim"))
    if finding.echoes:
        yield line("    ", (f"and {plural(len(finding.echoes), 'later error')} that followed from it", "dim"))
    if finding.fix:
        yield line("    ", ("fix: ", "bold"), finding.fix)


def lines(result: Result) -> list[Text]:
    from parity.report import pipeline  # It draws with this module.

    if not result.cases:
        return [line("No case was run."), *map(line, gaps(result))]
    by_name: dict[str, list[CaseResult]] = {}
    for case in result.cases:
        by_name.setdefault(case.name, []).append(case)
    if pipeline.fits(result):
        body = list(pipeline.lines(result))
    else:
        body = list(case_lines(result.cases) if len(by_name) == 1 and not gaps(result) else _suite(result, by_name))
    for heading, items in (("Notes", result.notes), ("Next", wording.next_steps(result))):
        if items:
            body += [Text(), line((heading, "bold")), *(line("  ", item) for item in items)]
    return body


def _headline(verdict: Status, subject: str) -> Text:
    return line(marked(verdict, verdict.upper()), "  ", (subject, "bold"), f": {wording.MEANINGS[verdict]}")


def _status(target: TargetResult) -> tuple[str, str]:
    return (f"{target.status} (known)", "dim") if target.known else marked(target.status)


def _badness(target: TargetResult) -> tuple[int, float]:
    return WORST_FIRST.index(target.status), -(target.worst_error or 0.0)


def _by_target(cases: Sequence[CaseResult]) -> dict[str, list[tuple[CaseResult, TargetResult]]]:
    grouped: dict[str, list[tuple[CaseResult, TargetResult]]] = {}
    for case in cases:
        for target in case.targets:
            grouped.setdefault(target.spec, []).append((case, target))
    return grouped


def case_lines(runs: Sequence[CaseResult]) -> Iterator[Text]:
    """One case. Each target is shown on its worst data set."""
    yield _headline(worst(run.verdict for run in runs), runs[0].name)
    yield Text()
    shown = [min(group, key=lambda each: _badness(each[1])) for group in _by_target(runs).values()]
    providers = {target.placement.provider for _, target in shown if target.placement}
    where = (
        "GPU" if providers <= {"WebGpuExecutionProvider", "JsExecutionProvider", "CPUExecutionProvider"} else "provider"
    )
    yield from table(
        ("target", "status", "adapter", f"nodes on {where}", "worst error", "runtime"),
        (
            (
                t.spec,
                _status(t),
                wording.adapter_text(t.adapter),
                wording.placement_text(t.placement),
                number(t.worst_error),
                t.runtime,
            )
            for _, t in shown
        ),
    )
    yield Text()
    specs = {target.id: target.spec for _, target in shown}
    yield from _pairs(runs, specs)
    yield from _inputs(runs)
    details = [*_outputs(shown, numbered=len(runs) > 1), *_culprits(runs, specs), *_findings(runs)]
    yield from [Text(), *details] if details else ()


def _pairs(runs: Sequence[CaseResult], specs: dict[str, str]) -> Iterator[Text]:
    for a, b in dict.fromkeys((pair.a, pair.b) for run in runs for pair in run.pairs):
        found = [(run, pair) for run in runs for pair in run.pairs if (pair.a, pair.b) == (a, b)]
        status = worst(pair.status for _, pair in found)
        errors = [output.error for _, pair in found for output in pair.outputs if output.error is not None]
        both_wrong = passes(status) and any(
            all(target.status == "mismatch" for target in run.targets if target.id in (a, b)) for run, _ in found
        )
        yield line(
            f"  {specs.get(a, a)} against {specs.get(b, b)}: ",
            marked(status),
            f" (error {number(max(errors))})" if errors else "",
            ", so both are wrong alike" * both_wrong,
        )


def _inputs(runs: Sequence[CaseResult]) -> Iterator[Text]:
    references = {"cpu": "the CPU provider, unoptimised", "stored": "stored outputs"}
    names = ", ".join(dict.fromkeys(references.get(run.reference, run.reference) for run in runs))
    yield line((f"  reference: {names}; {plural(len(runs), 'run')}", "dim"))
    made: dict[str, dict[str, None]] = {}
    for each in (each for run in runs for each in run.inputs if each.source == "made-up"):
        made.setdefault(each.name, {})["x".join(map(str, each.shape)) or "scalar"] = None
    if made:
        listed = [f"{name} ({', '.join(shapes)})" for name, shapes in made.items()]
        yield line((f"  made up: {first_few(listed, 4, ', and')}", "dim"))
    for note in dict.fromkeys(note for run in runs for note in run.notes):
        yield line((f"  {note}", "dim"))


def _outputs(shown: Sequence[tuple[CaseResult, TargetResult]], *, numbered: bool) -> Iterator[Text]:
    alike: dict[tuple[str, str, str], list[str]] = {}
    for run, target in shown:
        differing = sorted(
            (output for output in target.outputs if output.status != "match"),
            key=lambda output: (WORST_FIRST.index(output.status), -(output.error or 0)),
        )
        for output in differing[:_SHOWN_OUTPUTS]:
            where = f", data set {run.data_set}" * numbered
            alike.setdefault((output.name, where, wording.output_text(output)), []).append(target.spec)
    for (name, where, text), specs in alike.items():
        yield line("  output ", (name, "bold"), f" ({', '.join(specs)}{where}): {text}")


def _culprits(runs: Sequence[CaseResult], specs: dict[str, str]) -> Iterator[Text]:
    by_node: dict[str, list[str]] = {}
    first: dict[str, Culprit] = {}
    for culprit in (culprit for run in runs for culprit in run.culprits):
        first.setdefault(culprit.node, culprit)
        by_node.setdefault(culprit.node, []).append(specs.get(culprit.target, culprit.target))
    for node, culprit in list(first.items())[:_SHOWN_CULPRITS]:
        where = ", ".join(dict.fromkeys(by_node[node]))
        yield line("  ", marked("error", "culprit"), f" ({where}): ", (f"{culprit.op} '{node}'", "bold"))
        yield from (line("    ", text) for text in wording.culprit_lines(culprit))
    if len(first) > _SHOWN_CULPRITS:
        rest = Counter(culprit.op for culprit in list(first.values())[_SHOWN_CULPRITS:])
        yield line("  more culprits, all in --json: ", ", ".join(f"{count} {op}" for op, count in rest.items()))


def _findings(runs: Sequence[CaseResult]) -> Iterator[Text]:
    """Each once. The table already says that an adapter is software, so that is repeated only beside a culprit."""
    alike: dict[tuple[str, str], tuple[Finding, list[str]]] = {}
    for spec, group in _by_target(runs).items():
        seen = set()
        for run, target in sorted(group, key=lambda each: _badness(each[1])):
            blamed = any(culprit.target == target.id for culprit in run.culprits)
            for finding in target.findings:
                if finding.code not in seen and (blamed or finding.code != "software-adapter"):
                    same = "" if finding.code == "software-adapter" else finding.message + finding.fix
                    alike.setdefault((finding.code, same), (finding, []))[1].append(spec)
            seen |= {finding.code for finding in target.findings}
    for finding, specs in sorted(alike.values(), key=lambda each: ("error", "warning", "info").index(each[0].severity)):
        yield from finding_lines(finding, ", ".join(specs))


def _suite(result: Result, by_name: dict[str, list[CaseResult]]) -> Iterator[Text]:
    verdicts = Counter(worst(run.verdict for run in runs) for runs in by_name.values())
    counts = ", ".join(f"{verdicts[status]} {status}" for status in WORST_FIRST if verdicts[status])
    summary = f"  {plural(len(by_name), 'case')}: {counts}{wording.proviso(result)}"
    yield line(marked(result.verdict, result.verdict.upper()), summary)
    yield Text()
    targets = _by_target(result.cases)
    yield from table(
        ("target", "adapter", "runtime"),
        (
            (
                spec,
                wording.adapter_text(next((t.adapter for _, t in group if t.adapter), None)),
                group[0][1].runtime,
            )
            for spec, group in targets.items()
        ),
    )
    yield Text()

    def row(name: str, runs: list[CaseResult]) -> list[str | tuple[str, str]]:
        own = _by_target(runs)
        return [
            name,
            *(_status(min((t for _, t in own[s]), key=_badness)) if s in own else "-" for s in targets),
        ]

    def fails(runs: list[CaseResult]) -> bool:
        return any(not passes(target.status) and not target.known for run in runs for target in run.targets)

    failing = [runs for runs in by_name.values() if fails(runs)]
    listed = by_name.values() if len(by_name) <= 50 else failing[:50]
    if listed:
        yield from table(("case", *targets), (row(runs[0].name, runs) for runs in listed))
    failing.sort(key=lambda runs: WORST_FIRST.index(worst(run.verdict for run in runs)))
    for runs in failing[:_SHOWN_IN_FULL]:
        yield Text()
        yield from case_lines(runs)
    if len(failing) > _SHOWN_IN_FULL:
        yield Text()
        yield line(f"{plural(len(failing) - _SHOWN_IN_FULL, 'more failing case')}: see --json or --html.")
