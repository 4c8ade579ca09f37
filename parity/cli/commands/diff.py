from typing import Annotated, Any

import typer

from parity.cli import options as flags
from parity.cli.results import REPORTS, deliver, take_reports
from parity.records import file_list


@flags.with_options({kind: REPORTS[kind] for kind in ("json", "html", "markdown")})
def command(
    old: Annotated[str, typer.Argument(metavar="OLD.json", help="From check, conformance, perf or compare.")],
    new: Annotated[str, typer.Argument(metavar="NEW.json", help="A later result of the same kind.")],
    allow_lost: Annotated[
        bool, typer.Option("--allow-lost", help="Pass although the new result lacks rows of the old one.")
    ] = False,
    **options: Any,
) -> None:
    """Show what got worse, better, new or lost between two results. Exits 1 if worse, and 3 if rows are lost."""
    from parity.report.changes import as_html, as_markdown, lines
    from parity.workflows.shipping.diff import diff

    file_list.reads(old, "the old result")
    file_list.reads(new, "the new result")
    reports = take_reports(options)
    found = diff(old, new, allow_lost=allow_lost)
    deliver(found, reports, lines(found), found.exit_code, {"html": as_html, "markdown": as_markdown})
