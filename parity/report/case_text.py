"""One case on the terminal: the verdict, a row a target, the targets against each other, and the evidence."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence

from rich.text import Text

from parity.records.lists import first_few
from parity.records.results import CaseResult, Finding, TargetResult
from parity.records.status import Status
from parity.report import wording
from parity.report.case_view import CaseView
from parity.report.text import Cell, finding_lines, line, marked, table
from parity.report.wording import number, plural

_SHOWN_OUTPUTS, _SHOWN_CULPRITS, _SHOWN_NODES = 3, 6, 12


def heading(verdict: Status, subject: str, cases: Sequence[CaseResult]) -> Text:
    word = wording.verdict_word(verdict, cases)
    return line(marked(verdict, word.upper()), "  ", (subject, "bold"), f": {wording.meaning(verdict, cases)}")


def status_cell(target: TargetResult) -> Cell:
    text = wording.status_text(target)
    return (text, "dim") if target.known else marked(target.status, text)


def case_lines(runs: Sequence[CaseResult], name: str = "") -> Iterator[Text]:
    """Each target is shown on its worst data set."""
    case = CaseView(name or runs[0].name, runs)
    targets = [seen.what for seen in case.targets.values()]
    yield heading(case.verdict, case.name, runs)
    yield Text()
    yield from table(
        ("target", "status", "adapter", f"nodes on {wording.device_word(targets)}", "worst error", "runtime"),
        (
            (
                t.spec,
                status_cell(t),
                wording.adapter_text(t.adapter),
                wording.placement_text(t.placement),
                number(t.worst_error),
                t.runtime,
            )
            for t in targets
        ),
    )
    yield Text()
    yield from _pairs(case)
    yield from _inputs(case)
    if any(target.worst_error for target in targets):
        yield line((f"  error: {wording.ERROR_MEANS}", "dim"))
    yield from _fidelity(case)
    details = [*_outputs(case), *_culprits(case), *_subgraphs(case), *_findings(case)]
    yield from [Text(), *details] if details else ()


def _pairs(case: CaseView) -> Iterator[Text]:
    for seen in case.pairs:
        pair, error = seen.what, case.pair_error(seen.what)
        yield line(
            f"  {case.spec(pair.a)} against {case.spec(pair.b)}: ",
            marked(pair.status),
            f" (error {number(error)})" * (error is not None),
            ", so both are wrong alike" * case.wrong_alike(seen),
        )


def _inputs(case: CaseView) -> Iterator[Text]:
    references = {"cpu": "the CPU provider, unoptimised", "stored": "stored outputs"}
    names = ", ".join(dict.fromkeys(references.get(run.reference, run.reference) for run in case.runs))
    yield line((f"  reference: {names}; {plural(len(case.runs), 'run')}", "dim"))
    made: dict[str, dict[str, None]] = {}
    for each in (each for run in case.runs for each in run.inputs if each.source == "made-up"):
        made.setdefault(each.name, {})["x".join(map(str, each.shape)) or "scalar"] = None
    if made:
        listed = [f"{name} ({', '.join(shapes)})" for name, shapes in made.items()]
        yield line((f"  made up: {first_few(listed, 4, ', and')}", "dim"))
    yield from (line((f"  {note}", "dim")) for note in case.notes)


def _fidelity(case: CaseView) -> Iterator[Text]:
    if fidelity := case.fidelity:
        yield Text()
        yield line("  the export against ", (fidelity.original, "bold"), ", both on the CPU, at worst:")
        yield from table(wording.FIDELITY_HEAD, wording.fidelity_rows(fidelity)[:_SHOWN_NODES])
        if on_targets := wording.fidelity_on_targets(fidelity):
            yield line((f"  {on_targets}", "dim"))


def _outputs(case: CaseView) -> Iterator[Text]:
    """Each target's worst few."""
    shown: Counter[str] = Counter()
    for seen in case.outputs:
        shown.update(seen.where)
        if min(shown[spec] for spec in seen.where) <= _SHOWN_OUTPUTS:
            where = ", ".join(seen.where) + f", data set {seen.run.data_set}" * (len(case.runs) > 1)
            yield line("  output ", (seen.what.name, "bold"), f" ({where}): {wording.output_text(seen.what)}")


def _culprits(case: CaseView) -> Iterator[Text]:
    for seen in case.culprits[:_SHOWN_CULPRITS]:
        name = wording.culprit_name(seen.what)
        yield line("  ", marked("error", "culprit"), f" ({', '.join(seen.where)}): ", (name, "bold"))
        yield from (line("    ", text) for text in wording.culprit_lines(seen.what))
    if rest := Counter(seen.what.op for seen in case.culprits[_SHOWN_CULPRITS:]):
        yield line("  more culprits, all in --json: ", ", ".join(f"{count} {op}" for op, count in rest.items()))


def _subgraphs(case: CaseView) -> Iterator[Text]:
    for seen in case.subgraphs:
        nodes = first_few(seen.what, _SHOWN_NODES, ", and")
        yield line("  ", marked("error", "fail together"), f" ({', '.join(seen.where)}): ", (nodes, "bold"))


def _findings(case: CaseView) -> Iterator[Text]:
    """The table already says that an adapter is software, so that is repeated once, and only beside a culprit."""
    blamed = {spec for seen in case.culprits for spec in seen.where}
    on_software: dict[str, Finding] = {}
    for seen in case.findings:
        if seen.what.code == "software-adapter":
            on_software |= {spec: seen.what for spec in seen.where if spec in blamed}
        else:
            yield from finding_lines(seen.what, ", ".join(seen.where))
    if on_software:
        yield from finding_lines(next(iter(on_software.values())), ", ".join(on_software))
