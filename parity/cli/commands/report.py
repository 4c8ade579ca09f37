from typing import Annotated, Any

import typer

from parity.cli import options as flags
from parity.cli.results import BASELINE, REPORTS, finish, take_reports


@flags.with_options(REPORTS, BASELINE)
def command(
    files: Annotated[list[str], typer.Argument(metavar="RESULT.json...", help="Results that --json wrote.")],
    **options: Any,
) -> None:
    """Show saved results again, merged into one. It exits as that one run would have."""
    from parity.records.results import Result
    from parity.workflows.suites.shards import merge_results

    # The JSON may replace a file that it was merged from, as it holds all that the file did.
    reports = take_reports(options, spare=[file for file in files if file != options.get("json")])
    finish(merge_results([Result.load(file) for file in files], files), reports)
