"""Printing: reports on standard output, and progress on standard error."""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import IO

from rich.console import Console
from rich.text import Text

from parity.records import file_list
from parity.records.errors import UsageError
from parity.records.files import each_on_its_own
from parity.records.serial import Document
from parity.report.text import line

_QUIET_SECONDS = 10  # A log gets a line of progress this often, so that short work adds none.


class _Console(Console):
    def on_broken_pipe(self) -> None:
        """A reader that has closed the pipe has what it wanted, and the command goes on."""
        _discard(self.file)


def _console(*, stderr: bool = False) -> Console:
    plain = bool(os.environ.get("NO_COLOR"))
    return _Console(stderr=stderr, soft_wrap=True, highlight=False, force_terminal=False if plain else None)


def _discard(stream: IO[str]) -> None:
    """Or Python would try again to write what is left when it exits."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def show(document: Document, report: Iterable[Text], json_file: str | None) -> None:
    """Prints the report and writes the JSON. With `--json -` the report goes to standard error."""
    console = _console(stderr=json_file == "-")

    def print_report() -> None:
        with _printing(console.file):
            console.print(Text("\n").join(report))

    def write_json() -> None:
        if json_file == "-":
            with _printing(sys.stdout):
                print(document.to_json(), end="", flush=True)
        elif json_file:
            file_list.write(json_file, document.to_json())

    each_on_its_own([print_report, write_json])


@contextmanager
def _printing(stream: IO[str]) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        _discard(stream)
        raise UsageError(f"Cannot print the result: {error.strerror}.") from error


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
