"""Headed parts of a terminal report."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from rich.text import Text

from parity.records.results import Finding
from parity.report.next_steps import NextStep
from parity.report.text import WIDTH, finding_lines, line, paragraph


def section(heading: str, body: Iterable[Text]) -> Iterator[Text]:
    """An empty line, the heading and the body. Nothing at all where the body is empty."""
    if rows := list(body):
        yield from (Text(), line((heading, "bold")), *rows)


def notes_section(notes: Iterable[str], heading: str = "Notes") -> Iterator[Text]:
    return section(heading, (text for note in notes for text in paragraph(note)))


def findings_section(findings: Iterable[Finding], of_targets: Iterable[tuple[str, Finding]] = ()) -> Iterator[Text]:
    """Each finding once, with the targets that it is about."""
    where: dict[Finding, list[str]] = {finding: [] for finding in findings}
    for spec, finding in of_targets:
        where.setdefault(finding, []).append(spec)
    body = (text for finding, specs in where.items() for text in finding_lines(finding, ", ".join(specs)))
    return section("Findings", body)


def what_to_do(steps: Sequence[NextStep]) -> list[Text]:
    """The steps under their heading, or nothing. They are numbered where there are several."""
    lines = [line(("What to do", "bold"))] if steps else []
    if sum(not step.continues for step in steps) == 1:
        return lines + [text for step in steps for text in step_lines(step)]
    number = 0
    for step in steps:
        if step.continues:
            lines += step_lines(step, indent=5)
        else:
            number += 1
            lines += step_lines(step, f"{number}. ")
    return lines


def step_lines(step: NextStep, number: str = "", indent: int = 2) -> list[Text]:
    """Code that ends the sentence follows on the same line where it fits. It is never wrapped."""
    hanging = indent + len(number)
    lines = paragraph(number, step.text, indent=indent, hanging=hanging if number else hanging + 2)
    if not step.code:
        return lines
    together = lines[-1] + line(" ", (step.code, "bold"))
    if not step.text.endswith(".") and "\n" not in step.code and together.cell_len <= WIDTH:
        return [*lines[:-1], together]
    return lines + [line(" " * (hanging + 2), (each, "bold")) for each in step.code.split("\n")]
