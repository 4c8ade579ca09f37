"""One case on the terminal, in short: what is wrong, where, and what to do. case_text.py is the long form."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from rich.text import Text

from parity.records.codes import Property, codes_with
from parity.records.profiles import split_row_name
from parity.records.results import Culprit, Finding, TargetResult
from parity.records.status import passes
from parity.report import devices, problems, wording
from parity.report.case_view import CaseView, Seen
from parity.report.next_steps import NextStep, steps_for
from parity.report.sections import step_lines, what_to_do
from parity.report.text import (
    WIDTH,
    Cell,
    clipped,
    finding_message,
    key_lines,
    line,
    marked,
    paragraph,
    source_lines,
    spaced,
    table,
)

# Remarks are shortened or left out, to keep a report within these. What is wrong and what to do never are.
LINES_OF_A_PASS = 8
LINES_OF_A_FAILURE = 20
_CULPRITS_SHOWN = 5
_SOURCES_SHOWN = 3
_LONGEST_NAME = 80


def heading(case: CaseView) -> list[Text]:
    tone, word = wording.outcome(case.verdict, case.runs, ok=not case.fails)
    summary = problems.summary(case)
    if not case.fails and not passes(case.verdict):
        summary = f"the baseline knows that {summary}"
    name = wording.shortened_path(case.name, _LONGEST_NAME)
    return paragraph(marked(tone, word.upper()), "  ", (name, "bold"), f": {summary}", indent=0, hanging=2)


def status_cell(target: TargetResult) -> Cell:
    text = wording.status_text(target)
    return (text, "dim") if target.known else marked(target.status, text)


def brief_lines(
    case: CaseView, *, with_heading: bool = True, with_table: bool = True, with_steps: bool = True
) -> list[Text]:
    """A suite and a pipeline leave out the table, as they have their own."""
    steps = steps_for(case) if with_steps else []
    top = [*(heading(case) if with_heading else ()), *_where(case)]
    notes = [text for note in _notes_asked_for(case) for text in paragraph(note)]
    played = devices.device_lines(case, with_remarks=with_table)
    own = _target_table(case) if with_table else []
    if own and _has_room_for_key(case, [*top, *own, *played, *notes], steps):
        own += _key(case)
    targets = spaced(own, played)
    if not case.fails:
        return _pass(case, top, targets, notes, steps)
    if len(spaced(top, targets, notes, what_to_do(steps))) > LINES_OF_A_FAILURE - 2:
        steps = [step for step in steps if not step.minor] or steps
    to_do = what_to_do(steps)
    room = LINES_OF_A_FAILURE - len(spaced(top, targets, to_do)) - len(notes) - 1
    remarks = notes + _remarks(case, room)
    layout = spaced(top, targets, remarks, to_do)
    just_too_long = LINES_OF_A_FAILURE < len(layout) <= LINES_OF_A_FAILURE + 3
    return [*top, *targets, *remarks, *to_do] if just_too_long else layout


def _has_room_for_key(case: CaseView, needed: Sequence[Text], steps: Sequence[NextStep]) -> bool:
    """The key to the table gives way to the warnings, and to what to do."""
    warnings = [text for seen in _warnings_of(case) for text in finding_message(seen.what, _targets_text(seen))]
    to_do = what_to_do(steps) if case.fails else [text for step in steps for text in step_lines(step)]
    most = LINES_OF_A_FAILURE if case.fails else LINES_OF_A_PASS
    return len(needed) + len(_key(case)) + len(warnings) + len(to_do) <= most


def _pass(
    case: CaseView, top: list[Text], targets: list[Text], notes: list[Text], steps: Sequence[NextStep]
) -> list[Text]:
    """Steps are remarks here, and empty lines are the first to go."""
    room = LINES_OF_A_PASS - len(top) - len(targets) - len(notes)
    remarks = notes + _remarks(case, room, [step_lines(step) for step in steps])
    for layout in (spaced(top, targets, remarks), top + spaced(targets, remarks)):
        if len(layout) <= LINES_OF_A_PASS:
            return layout
    return [*top, *targets, *remarks]


def _target_table(case: CaseView) -> list[Text]:
    targets = [seen.what for seen in case.targets.values() if not seen.what.played_as]
    if not targets:
        return []
    device = wording.device_word(targets)
    title = "target" if len(targets) == len(case.targets) else "this machine"  # Else a table of devices follows.
    wide = _drawn(targets, (title, f"placed on {device}", "rel. error"), unit=" nodes")
    if all(each.cell_len <= WIDTH for each in wide):
        return wide
    return [clipped(each) for each in _drawn(targets, (title, f"on {device}", "error"), unit="")]


def _drawn(targets: Sequence[TargetResult], titles: tuple[str, str, str], *, unit: str) -> list[Text]:
    target_title, nodes_title, error_title = titles

    def row(target: TargetResult) -> list[Cell]:
        nodes = wording.nodes_text(target)
        placed = nodes + unit if nodes[0].isdigit() else nodes
        return [target.spec, status_cell(target), placed, wording.error_text(target), wording.runs_on(target)]

    return list(table((target_title, "status", nodes_title, error_title, "runs on"), map(row, targets)))


def _key(case: CaseView) -> list[Text]:
    targets = [seen.what for seen in case.targets.values()]
    sentences = wording.key(case.targets, (target.adapter for target in targets))
    if any(target.worst_error for target in targets):
        sentences.append(wording.ERROR_IN_SHORT)
    return key_lines(sentences)


def _where(case: CaseView) -> Iterator[Text]:
    """The nodes at fault with their source lines, and the findings that explain a failure."""
    if passes(case.verdict):
        return
    yield from _culprits(case.culprits)
    if not case.fails:
        return
    for seen in case.findings:
        if seen.what.severity == "error" and not devices.names_a_limit(seen.what):
            yield from _error(case, seen)
    for spec, target in case.failing.items():
        output = problems.worst_output(target)
        if output and target.status == "mismatch" and not case.culprits_of(spec) and not wording.cause_of(target):
            yield from paragraph(f"'{output.name}' ({spec}): {wording.output_text(output)}")


def _culprits(culprits: Sequence[Seen[Culprit]]) -> Iterator[Text]:
    """A lone culprit is named in the heading. Its inputs and attributes stand in for a source line."""
    nodes = [seen.what for seen in culprits]
    if len(nodes) == 1:
        (culprit,) = nodes
        yield from source_lines(culprit.source) or [clipped(line("  ", (wording.culprit_inputs(culprit), "dim")))]
        return
    for culprit in nodes[:_CULPRITS_SHOWN]:
        yield line("  ", (wording.culprit_name(culprit), "bold"))
        yield from source_lines(culprit.source, indent=4)
    if rest := nodes[_CULPRITS_SHOWN:]:
        yield line(f"  and {len(rest)} more, which --json has")


def _error(case: CaseView, seen: Seen[Finding]) -> Iterator[Text]:
    finding = seen.what
    said = wording.runtime_words(finding)
    if finding.code == "kernel-error" and said:  # Its message says only that a kernel threw.
        yield from paragraph(marked("error", finding.code), f" ({_targets_text(seen)}): {wording.cut(said, 160)}")
        return
    yield from finding_message(finding, _targets_text(seen))
    if said and finding.code != "invalid-model":  # Its message has the same in the words of ONNX.
        yield from paragraph((wording.cut(said, 180), "dim"), indent=4)
    if finding.code == "cpu-fallback":
        yield from (text for lines in _cpu_sources(case) for text in lines)


def _targets_text(seen: Seen[Finding]) -> str:
    is_played = any(split_row_name(spec)[1] for spec in seen.where)
    return wording.rows_text(seen.where) if is_played else ", ".join(seen.where)


def _cpu_sources(case: CaseView) -> list[list[Text]]:
    """The first few source lines whose nodes ran on the CPU."""
    return [source_lines(node.source, indent=4) for node in case.cpu_nodes_with_sources[:_SOURCES_SHOWN]]


def _notes_asked_for(case: CaseView) -> list[str]:
    """What --explore covered or found, and what --repro saved."""
    notes = [run.notes[-1] for run in case.runs if run.notes and (run.details.explored or run.details.found)]
    saved = [f"{seen.what.message} {seen.what.fix}".strip() for seen in case.findings if seen.what.code == "repro"]
    return notes + saved


def _remarks(case: CaseView, room: int, steps: Sequence[list[Text]] = ()) -> list[Text]:
    """Every warning has at least a line. The rest follow, most useful first, as far as each fits whole."""
    warnings = _warnings_of(case)
    lines = _warnings(warnings, room)
    optional = []
    if any(seen.what.code == "cpu-fallback" for seen in warnings):
        optional += _cpu_sources(case)[:1]
    optional += [finding_message(seen.what, _targets_text(seen)) for seen in _worth_telling(case)]
    optional += steps
    optional += [paragraph((note, "dim")) for note in case.notes if note not in _notes_asked_for(case)]
    for block in optional:
        if len(lines) + len(block) <= room:
            lines += block
    return lines


def _warnings_of(case: CaseView) -> list[Seen[Finding]]:
    warnings = [seen for seen in case.findings if seen.what.severity == "warning" and seen.what.code != "repro"]
    return [seen for seen in warnings if not devices.was_shown(case, seen.what)]


def _warnings(warnings: Sequence[Seen[Finding]], room: int) -> list[Text]:
    whole = [text for seen in warnings for text in finding_message(seen.what, _targets_text(seen))]
    if len(whole) <= room:
        return whole
    if len(warnings) > max(room, 1):
        codes = ", ".join(dict.fromkeys(seen.what.code for seen in warnings))
        return paragraph(marked("warning", "Warnings"), f", which --verbose explains: {codes}")
    return [clipped(line("  ", marked("warning", seen.what.code), f": {seen.what.message}")) for seen in warnings]


def _worth_telling(case: CaseView) -> Iterator[Seen[Finding]]:
    """The table names a software adapter. It is remarked on once, and only beside a culprit that may be its own."""
    if not devices.only_limits_fail(case):
        yield from case.software_adapter_findings()
    worth_telling = codes_with(Property.WORTH_TELLING)
    yield from (seen for seen in case.findings if seen.what.severity == "info" and seen.what.code in worth_telling)
