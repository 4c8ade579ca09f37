"""Printing: reports on standard output, and progress on standard error."""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.text import Text

from parity.records.files import write_atomically
from parity.records.serial import Document
from parity.report.terminal import line

_QUIET_SECONDS = 10  # A log gets a line of progress this often, so that short work adds none.


def _console(*, stderr: bool = False) -> Console:
    plain = bool(os.environ.get("NO_COLOR"))
    return Console(stderr=stderr, soft_wrap=True, highlight=False, force_terminal=False if plain else None)


def show(document: Document, report: Iterable[Text], json_file: str | None) -> None:
    """Prints the report and writes the JSON. With `--json -` the report goes to standard error."""
    _console(stderr=json_file == "-").print(Text("\n").join(report))
    if json_file == "-":
        sys.stdout.write(document.to_json())
    elif json_file:
        write_atomically(json_file, document.to_json())


@contextmanager
def progress() -> Iterator[Callable[[str], None]]:
    console = _console(stderr=True)
    if console.is_terminal:
        with console.status("starting") as status:
            yield lambda text: status.update(line(text))
        return
    last = time.monotonic()

    def log(text: str) -> None:
        nonlocal last
        if time.monotonic() - last >= _QUIET_SECONDS:
            last = time.monotonic()
            console.print(line(text))

    yield log
