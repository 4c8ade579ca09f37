"""How every command that judges outputs ends: the report on the terminal, the files, and the exit code."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

import typer

from parity.cli.options import Group, flag
from parity.records.errors import UsageError

if TYPE_CHECKING:
    from rich.text import Text

    from parity.records.results import Result
    from parity.workflows.suites.baseline import Baseline

REPORTS: Group = {
    "json": flag(str, "--json", metavar="FILE", help="Write the result as JSON. With -, to standard output."),
    "html": flag(str, "--html", metavar="FILE", help="Write a report that opens in any browser."),
    "junit": flag(str, "--junit", metavar="FILE", help="Write JUnit XML, for a CI system."),
    "markdown": flag(str, "--markdown", metavar="FILE", help="Write a summary in Markdown."),
}
BASELINE: Group = {
    "baseline": flag(str, "--baseline", metavar="FILE", help="Known failures. Only what is new then fails."),
    "update_baseline": flag(bool, "--update-baseline", help="Record this run's failures in the baseline."),
}
SHARD: Group = {"shard": flag(str, "--shard", metavar="I/N", help="Run the I-th of N equal parts, from 1.")}


@dataclass(frozen=True)
class Reports:
    """The files that were asked for, by the name of their flag."""

    files: dict[str, str] = field(default_factory=dict)

    @property
    def json_to_stdout(self) -> bool:
        return self.files.get("json") == "-"

    def write(self, result: Result) -> None:
        from parity.report.formats import write_reports

        write_reports(result, {kind: path for kind, path in self.files.items() if path != "-"})


def take_reports(options: dict[str, Any]) -> Reports:
    """Pops the REPORTS flags. A file that cannot be written is refused now, and not after the work."""
    files = {kind: options.pop(kind) for kind in REPORTS if kind in options}
    for kind, path in files.items():
        if path != "-":
            _require_writable(Path(path))
        elif kind != "json":
            raise UsageError(f"--{kind} needs a file. Only --json can go to standard output.")
    if len({Path(path).absolute() for path in files.values()}) < len(files):
        raise UsageError("Two reports were given the same file.")
    return Reports(files)


def take_baseline(options: dict[str, Any], default: Path | None = None) -> Baseline | None:
    """Pops the BASELINE flags, and reads the file before the work."""
    from parity.workflows.suites.baseline import Baseline

    baseline = Baseline.open(options.pop("baseline", default), update=options.pop("update_baseline", False))
    if baseline and baseline.updating:
        _require_writable(baseline.path)
    return baseline


def _require_writable(path: Path) -> None:
    if path.is_dir():
        raise UsageError(f"Cannot write {path}: it is a folder.")
    nearest = next(each for each in (path, *path.absolute().parents) if each.exists())
    if nearest != path and not nearest.is_dir():
        raise UsageError(f"Cannot write {path}: {nearest} is not a folder.")
    if not os.access(nearest, os.W_OK):
        raise UsageError(f"Cannot write {path}: permission denied.")


def with_command(result: Result) -> Result:
    return replace(result, command=result.command or ("parity", *sys.argv[1:]))


def finish(result: Result, reports: Reports, lines: Iterable[Text] | None = None) -> NoReturn:
    """Prints, writes the files, and exits with the result's code.

    `lines` replace the usual terminal report. To add to it, pass `[*terminal.lines(result), *more]`.
    """
    from parity.cli.console import show
    from parity.report import scoreboard, terminal

    result = with_command(result)
    if lines is None:
        lines = (scoreboard if scoreboard.is_conformance(result) else terminal).lines(result)
    try:
        show(result, lines, "-" if reports.json_to_stdout else None)
    finally:  # A reader that closed the pipe must not cost the files.
        reports.write(result)
    raise typer.Exit(result.exit_code)
