"""How every command that judges outputs ends."""

from __future__ import annotations

import sys
from dataclasses import replace
from typing import TYPE_CHECKING, NoReturn

import typer

if TYPE_CHECKING:
    from parity.records.results import Result


def finish(result: Result, json_file: str | None) -> NoReturn:
    from parity.cli.console import show
    from parity.report.terminal import lines

    result = replace(result, command=result.command or ("parity", *sys.argv[1:]))
    show(result, lines(result), json_file)
    raise typer.Exit(result.exit_code)
