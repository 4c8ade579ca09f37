"""What every terminal report is drawn with: lines, paragraphs, statuses, tables and findings."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence

from rich.cells import cell_len
from rich.text import Text

from parity.records.results import Finding, Source
from parity.report import wording
from parity.report.wording import plural, printable

WIDTH = 100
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
# What is never broken across lines: a command, a name in quotes, a flag with its value, a size, or else a word.
_UNBROKEN = re.compile(
    rf"{wording.TRAILING_COMMAND}"
    r"|\(?`[^`]+`\S*"
    r"|(?:[A-Z]\w* )?'[^']*'(?!\w)\S*"
    r"|--?[a-z][a-z-]* \S+"
    r"|[\d,.]+ (?:bytes|[KMG]iB)\S*"
    r"|\S+"
)
_LONGEST_EVIDENCE = 400


def line(*parts: Cell) -> Text:
    """One line of plain and (text, style) parts. Nothing in them is markup or reaches the terminal as a control."""
    styled = ((part, "") if isinstance(part, str) else part for part in parts)
    return Text.assemble(*((printable(text), style) for text, style in styled))


def paragraph(*parts: Cell, indent: int = 2, hanging: int = 4) -> list[Text]:
    """The parts, wrapped to the width. Lines after the first are indented by `hanging`."""
    whole = line(*parts)
    spans: list[tuple[int, int]] = []
    for word in _UNBROKEN.finditer(whole.plain):
        room = WIDTH - (indent if len(spans) == 1 else hanging)
        if spans and cell_len(whole.plain[spans[-1][0] : word.end()]) <= room:
            spans[-1] = (spans[-1][0], word.end())
        else:
            spans.append(word.span())
    return [Text(" " * (hanging if row else indent)) + whole[start:end] for row, (start, end) in enumerate(spans)]


def clipped(text: Text) -> Text:
    """A line cut to the width, between words where it has any."""
    if text.cell_len <= WIDTH:
        return text
    fitting = text.copy()
    fitting.truncate(WIDTH - len(" ..."))
    space = fitting.plain.rfind(" ")
    return (fitting[:space] if space > WIDTH // 2 else fitting) + Text(" ...")


def marked(status: str, text: str | None = None) -> tuple[str, str]:
    return text or status, _STYLES.get(status, "")


def table(head: Sequence[str], rows: Iterable[Sequence[Cell]]) -> Iterator[Text]:
    """Aligned columns, never wrapped or cut, so that a log can be searched."""
    cells = [[line((title, "dim")) for title in head], *([line(cell) for cell in row] for row in rows)]
    widths = [max(cell_len(cell.plain) for cell in column) for column in zip(*cells, strict=True)]
    for row in cells:
        for cell, width in zip(row[:-1], widths, strict=False):
            cell.pad_right(width - cell_len(cell.plain))
        drawn = Text("  ") + Text("  ").join(row)
        drawn.rstrip()
        yield drawn


def key_lines(sentences: Iterable[str]) -> list[Text]:
    """What the words of the table above mean."""
    return paragraph((" ".join(sentences), "dim"))


def spaced(*blocks: Iterable[Text]) -> list[Text]:
    """The blocks that have any lines, with an empty line between each two."""
    lines: list[Text] = []
    for block in filter(None, map(list, blocks)):
        if lines:
            lines.append(Text())
        lines += block
    return lines


def squeezed(lines: Sequence[Text], most: int) -> list[Text]:
    """Without its first few empty lines, where that is enough to make a report fit."""
    empty = [row for row, text in enumerate(lines) if not text.plain]
    excess = len(lines) - most
    dropped = empty[:excess] if 0 < excess <= len(empty) else []
    return [text for row, text in enumerate(lines) if row not in dropped]


def source_lines(source: Source | None, indent: int = 2) -> list[Text]:
    """The file and line, and the code there. Nothing where the exporter left no file."""
    if source is None or source.file is None:
        return []
    margin = " " * indent
    place = line(margin, (wording.shortened_path(wording.source_place(source), WIDTH - indent), "cyan"))
    if not source.code:
        return [clipped(place + line(f"  in {source.module}")) if source.module else place]
    together = place + line("  ", source.code)
    return [together] if together.cell_len <= WIDTH else [place, clipped(line(margin, "  ", source.code))]


def finding_message(finding: Finding, where: str = "") -> list[Text]:
    return paragraph(marked(finding.severity, finding.code), f" ({where})" if where else "", f": {finding.message}")


def finding_lines(finding: Finding, where: str = "") -> Iterator[Text]:
    """A finding in full: its message, what the runtime said, and its fix."""
    yield from finding_message(finding, where)
    for evidence in filter(None, finding.evidence[:2]):
        yield from paragraph((_without_middle(" ".join(evidence.split())), "dim"), indent=4)
    if finding.echoes:
        yield line("    ", (f"and {plural(len(finding.echoes), 'later error')} that followed from it", "dim"))
    yield from _fix_lines(finding.fix)


def _fix_lines(fix: str) -> Iterator[Text]:
    if not fix:
        return
    if "\n" not in fix and not wording.is_code(fix):
        yield from paragraph(("fix: ", "bold"), fix, indent=4, hanging=6)
        return
    yield line("    ", ("fix:", "bold"))
    for each in fix.split("\n"):
        yield from [line("      ", each)] if wording.is_code(each) else paragraph(each, indent=6, hanging=6)


def _without_middle(words: str) -> str:
    """A long text's start and end. It is cut between words, so that no URL or path is left in half."""
    if len(words) <= _LONGEST_EVIDENCE:
        return words
    return f"{words[:150].rsplit(' ', 1)[0]} ... {words[-245:].split(' ', 1)[-1]}"
