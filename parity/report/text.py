"""What every terminal report is drawn with: lines, statuses, tables and findings."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from rich.cells import cell_len
from rich.text import Text

from parity.records.results import Finding
from parity.report.wording import plural, printable

Cell = str | tuple[str, str]  # A text, or a text and its style.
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


def line(*parts: Cell) -> Text:
    """Of plain and (text, style) parts. Nothing in them is read as markup or reaches the terminal as a control."""
    styled = ((part, "") if isinstance(part, str) else part for part in parts)
    return Text.assemble(*((printable(text), style) for text, style in styled))


def marked(status: str, text: str | None = None) -> tuple[str, str]:
    return text or status, _STYLES.get(status, "")


def table(head: Sequence[str], rows: Iterable[Sequence[Cell]]) -> Iterator[Text]:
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
        yield line("    ", (_without_middle(" ".join(evidence.split())), "dim"))
    if finding.echoes:
        yield line("    ", (f"and {plural(len(finding.echoes), 'later error')} that followed from it", "dim"))
    if "\n" in finding.fix:
        yield line("    ", ("fix:", "bold"))
        yield from (line("      ", each) for each in finding.fix.split("\n"))
    elif finding.fix:
        yield line("    ", ("fix: ", "bold"), finding.fix)


def _without_middle(words: str) -> str:
    """Cut between words where it can be, so that no URL or path is left in half."""
    if len(words) <= 400:
        return words
    return f"{words[:150].rsplit(' ', 1)[0]} ... {words[-245:].split(' ', 1)[-1]}"
