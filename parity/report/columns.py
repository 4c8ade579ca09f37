"""Texts side by side, within the terminal's width."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping

from rich.cells import cell_len, chop_cells
from rich.text import Text

from parity.report.text import WIDTH, Cell, table
from parity.report.wording import printable

_MOST_COLUMNS = 4


def in_columns(texts: Mapping[str, str], footers: Mapping[str, str] | None = None) -> Iterator[Text]:
    """By title. More texts than fit beside each other go on below."""
    titles = list(texts)
    width = WIDTH // max(min(len(titles), _MOST_COLUMNS), 1) - 2
    for start in range(0, len(titles), _MOST_COLUMNS):
        shown = titles[start : start + _MOST_COLUMNS]
        columns = (_wrapped(texts[title], width) for title in shown)
        rows: list[list[Cell]] = [list(row) for row in itertools.zip_longest(*columns, fillvalue="")]
        if footers:
            below = itertools.zip_longest(*(_wrapped(footers[title], width) for title in shown), fillvalue="")
            rows += [[(text, "dim") for text in row] for row in below]
        yield from table(shown, rows)


def _wrapped(text: str, width: int) -> list[str]:
    """The text in rows, measured in a terminal's cells, so that columns of Japanese line up too."""
    rows = [""]
    for word in printable(text).split(" "):
        if rows[-1] and cell_len(f"{rows[-1]} {word}") <= width:
            rows[-1] += f" {word}"
        else:
            rows[-1:] = [*filter(None, rows[-1:]), *(chop_cells(word, width) or [""])]
    return rows
