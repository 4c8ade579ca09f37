"""Headed parts of a terminal report."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from rich.text import Text

from parity.records.results import Finding
from parity.report.text import finding_lines, line


def section(heading: str, body: Iterable[Text]) -> Iterator[Text]:
    """Nothing at all where the body is empty."""
    if rows := list(body):
        yield from (Text(), line((heading, "bold")), *rows)


def findings_section(findings: Iterable[Finding], of_targets: Iterable[tuple[str, Finding]] = ()) -> Iterator[Text]:
    """Each once, with the targets that it is about."""
    where: dict[Finding, list[str]] = {finding: [] for finding in findings}
    for spec, finding in of_targets:
        where.setdefault(finding, []).append(spec)
    return section(
        "Findings", (text for each, specs in where.items() for text in finding_lines(each, ", ".join(specs)))
    )
