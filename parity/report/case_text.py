"""One case on the terminal in full, as --verbose shows it: the targets, each against the others, and all evidence."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from rich.text import Text

from parity.records.lists import first_few
from parity.report import devices, wording
from parity.report.case_brief import heading, status_cell
from parity.report.case_view import CaseView
from parity.report.next_steps import steps_for
from parity.report.sections import what_to_do
from parity.report.text import finding_lines, line, marked, paragraph, source_lines, spaced, table
from parity.report.wording import number, plural

_OUTPUTS_SHOWN = 3
_CULPRITS_SHOWN = 6
_NODES_SHOWN = 12


def full_lines(case: CaseView, *, with_steps: bool = True) -> list[Text]:
    """Each target is shown on its worst data set."""
    return spaced(
        heading(case),
        _targets(case),
        devices.device_lines(case),
        [*_pairs(case), *_inputs(case), *devices.needs_lines(case)],
        _fidelity(case),
        [*_outputs(case), *_culprits(case), *_subgraphs(case), *_findings(case), *_cpu_sources(case)],
        what_to_do(steps_for(case) if with_steps else ()),
    )


def _targets(case: CaseView) -> Iterator[Text]:
    targets = [seen.what for seen in case.targets.values()]
    head = ("target", "status", "adapter", f"nodes placed on {wording.device_word(targets)}", "worst error", "runtime")
    rows = (
        (
            target.spec,
            status_cell(target),
            wording.adapter_text(target.adapter),
            wording.nodes_text(target),
            wording.error_text(target),
            wording.runtime_text(target),
        )
        for target in targets
    )
    return table(head, rows)


def _pairs(case: CaseView) -> Iterator[Text]:
    for seen in case.pairs:
        pair = seen.what
        text = line(f"  {case.spec(pair.a)} against {case.spec(pair.b)}: ", marked(pair.status))
        if (error := case.pair_error(pair)) is not None:
            text.append(f" (error {number(error)})")
        if case.wrong_alike(seen):
            text.append(", so both are wrong alike")
        yield text


def _inputs(case: CaseView) -> Iterator[Text]:
    references = {"cpu": "the CPU provider, unoptimised", "stored": "stored outputs"}
    names = ", ".join(dict.fromkeys(references.get(run.reference, run.reference) for run in case.runs))
    remarks = [f"reference: {names}; {plural(len(case.runs), 'run')}"]
    shapes: dict[str, list[str]] = {}
    for each in (each for run in case.runs for each in run.inputs if each.source == "made-up"):
        shapes.setdefault(each.name, []).append(wording.shape_text(each.shape))
    if shapes:
        listed = [f"{name} ({', '.join(dict.fromkeys(own))})" for name, own in shapes.items()]
        remarks.append(f"made up: {first_few(listed, 4, ', and')}")
    remarks += case.notes
    if any(seen.what.worst_error for seen in case.targets.values()):
        remarks.append(f"error: {wording.ERROR_MEANS}")
    for remark in remarks:
        yield from paragraph((remark, "dim"))


def _fidelity(case: CaseView) -> Iterator[Text]:
    if fidelity := case.fidelity:
        yield line("  the export against ", (fidelity.original, "bold"), ", both on the CPU, at worst:")
        yield from table(wording.FIDELITY_HEAD, wording.fidelity_rows(fidelity)[:_NODES_SHOWN])
        yield from paragraph((wording.fidelity_on_targets(fidelity), "dim"))


def _outputs(case: CaseView) -> Iterator[Text]:
    """Each target's worst few outputs."""
    shown: Counter[str] = Counter()
    for seen in case.outputs:
        shown.update(seen.where)
        if min(shown[spec] for spec in seen.where) > _OUTPUTS_SHOWN:
            continue
        where = ", ".join(seen.where)
        if len(case.runs) > 1:
            where += f", data set {seen.run.data_set}"
        yield from paragraph("output ", (seen.what.name, "bold"), f" ({where}): {wording.output_text(seen.what)}")


def _culprits(case: CaseView) -> Iterator[Text]:
    for seen in case.culprits[:_CULPRITS_SHOWN]:
        culprit = seen.what
        name = wording.culprit_name(culprit)
        yield line("  ", marked("error", "culprit"), f" ({', '.join(seen.where)}): ", (name, "bold"))
        yield from source_lines(culprit.source, indent=4)
        for text in (*case.faults(culprit), wording.culprit_inputs(culprit)):
            yield from paragraph(text, indent=4, hanging=6)
    if rest := Counter(seen.what.op for seen in case.culprits[_CULPRITS_SHOWN:]):
        yield line("  more culprits, all in --json: ", ", ".join(f"{count} {op}" for op, count in rest.items()))


def _subgraphs(case: CaseView) -> Iterator[Text]:
    for seen in case.subgraphs:
        nodes = first_few(seen.what, _NODES_SHOWN, ", and")
        yield from paragraph(marked("error", "fail together"), f" ({', '.join(seen.where)}): ", (nodes, "bold"))


def _findings(case: CaseView) -> Iterator[Text]:
    others = [seen for seen in case.findings if seen.what.code != "software-adapter"]
    for seen in (*others, *case.software_adapter_findings()):
        yield from finding_lines(seen.what, ", ".join(seen.where))


def _cpu_sources(case: CaseView) -> Iterator[Text]:
    for node in case.cpu_nodes_with_sources[:_NODES_SHOWN]:
        yield line("  on the CPU: ", (f"{node.op} '{node.node}'", "bold"))
        yield from source_lines(node.source, indent=4)
