"""How a command ends, so that no work is lost: outputs are checked first, and then printed and written one by one."""

from __future__ import annotations

import signal
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from types import FrameType
from typing import TYPE_CHECKING, Any, NoReturn

import typer

from parity.cli.options import Group, flag
from parity.cli.signals import raise_outside_imports, stopping_signals
from parity.records import file_list
from parity.records.errors import UsageError
from parity.records.files import each_on_its_own

if TYPE_CHECKING:
    from rich.text import Text

    from parity.records.results import Result
    from parity.records.serial import Document
    from parity.records.watching import Watched
    from parity.workflows.suites.baseline import Baseline

REPORTS: Group = {
    "json": flag(str, "--json", metavar="FILE", help="Write the result as JSON. With -, to standard output."),
    "html": flag(str, "--html", metavar="FILE", help="Write a report that opens in any browser."),
    "junit": flag(str, "--junit", metavar="FILE", help="Write JUnit XML, for a CI system."),
    "markdown": flag(str, "--markdown", metavar="FILE", help="Write a summary in Markdown."),
    "verbose": flag(bool, "--verbose", help="Print all the evidence, and each finding with its fix."),
}
BASELINE: Group = {
    "baseline": flag(str, "--baseline", metavar="FILE", help="Known failures. Only what is new then fails."),
    "update_baseline": flag(bool, "--update-baseline", help="Record this run's failures in the baseline."),
}
SHARD: Group = {"shard": flag(str, "--shard", metavar="I/N", help="Run the I-th of N equal parts, from 1.")}
_WINDING_UP_SECONDS = 15


@dataclass(frozen=True)
class Reports:
    """The files that were asked for, by the name of their flag, and the baseline that a result is held against."""

    files: dict[str, str] = field(default_factory=dict)
    baseline: Baseline | None = None
    verbose: bool = False

    @property
    def json_to_stdout(self) -> bool:
        return self.files.get("json") == "-"

    def write(self, document: Document, render: Mapping[str, Callable[[Any], str]] | None = None) -> None:
        from parity.report.formats import write_reports

        write_reports(document, {kind: path for kind, path in self.files.items() if path != "-"}, render)


def take_reports(options: dict[str, Any], *, baseline: Path | None = None) -> Reports:
    """Pops the REPORTS and BASELINE flags, and lists their files. `baseline` is the project's own."""
    from parity.workflows.suites.baseline import Baseline

    verbose = options.pop("verbose", False)
    files = {kind: options.pop(kind) for kind in REPORTS if kind in options}
    known = Baseline.open(options.pop("baseline", baseline), update=options.pop("update_baseline", False))
    if known and known.updating:
        file_list.writes(known.path, "--baseline", "the baseline")
    elif known:
        file_list.reads(known.path, "the baseline")
    if repro := options.get("repro"):
        file_list.writes_into(repro, "--repro")
    for kind, path in files.items():
        if path != "-":
            file_list.writes(path, f"--{kind}", f"the report of --{kind}")
        elif kind != "json":
            raise UsageError(f"--{kind} needs a file. Only --json can go to standard output.")
    return Reports(files, known, verbose)


def with_command(result: Result) -> Result:
    return replace(result, command=result.command or ("parity", *sys.argv[1:]))


def deliver(
    document: Document,
    reports: Reports,
    lines: Iterable[Text],
    exit_code: int,
    render: Mapping[str, Callable[[Any], str]] | None = None,
) -> NoReturn:
    """Prints, writes each file whatever became of the others, and exits: with 2 if an output was lost.

    `render` makes the text of "html", "markdown" or "junit" from a document that is no Result.
    """
    from parity.cli.console import show

    printing = partial(show, document, lines, "-" if reports.json_to_stdout else None)
    each_on_its_own([printing, partial(reports.write, document, render)])
    raise typer.Exit(exit_code)


def finish(result: Result, reports: Reports, *, stopped_with: int = 0) -> NoReturn:
    """Holds a result against the baseline, and delivers it."""
    result, failed_with = _under_baseline(with_command(result), reports.baseline)
    deliver(result, reports, _lines(result, verbose=reports.verbose), failed_with or stopped_with or result.exit_code)


def finish_watch(watched: Watched, reports: Reports) -> NoReturn:
    """Holds a watched page against the baseline, and delivers it."""
    from parity.report import watched_rows, watching

    failed_with = 0
    if reports.baseline:
        judged, failed_with = _under_baseline(watched_rows.as_result(watched), reports.baseline)
        watched = watched_rows.under_baseline(watched, judged)
    lines = watching.lines(watched, verbose=reports.verbose)
    deliver(watched, reports, lines, failed_with or watched.exit_code, watching.RENDERERS)


def _under_baseline(result: Result, baseline: Baseline | None) -> tuple[Result, int]:
    """The result, and the exit code 2 if an update could not be saved. It claims only an update that was."""
    if baseline is None:
        return result, 0
    try:
        return baseline.settle(result), 0
    except UsageError as error:
        print(f"parity: {error}", file=sys.stderr)
        noted = replace(result, notes=(*result.notes, f"The baseline was not updated. {error}"))
        return replace(baseline, updating=False).settle(noted), 2


def _lines(result: Result, *, verbose: bool) -> Iterator[Text]:
    from parity.report import scoreboard, terminal

    if scoreboard.is_conformance(result):
        yield from scoreboard.lines(result)
    else:
        yield from terminal.lines(result, verbose=verbose)


@contextmanager
def finishing(reports: Reports) -> Iterator[Callable[[Result], None]]:
    """Goes around the work, which hands its result to what this gives. It is finished once the workers are closed.

    A signal finishes with the cases that were done. A further one cannot cut that short for a while.
    """
    from parity.records.results import Interrupted

    kept: list[Result] = []
    deaf_until = 0.0

    def wind_up() -> None:
        nonlocal deaf_until
        deaf_until = time.monotonic() + _WINDING_UP_SECONDS

    def keep(result: Result) -> None:
        wind_up()
        kept.append(result)

    def on_signal(number: int, frame: FrameType | None) -> None:
        if time.monotonic() >= deaf_until:
            wind_up()
            raise_outside_imports(SystemExit(128 + number), frame)

    earlier = {number: signal.signal(number, on_signal) for number in stopping_signals()}
    try:
        try:
            yield keep
        except Interrupted as stop:
            finish(stop.result, reports, stopped_with=stop.exit_code)
        except Exception:
            if kept:  # It was the workers that did not close.
                with suppress(typer.Exit):
                    finish(kept[-1], reports)
            raise
        finish(kept[-1], reports)
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)
