from typing import Annotated, Any

import typer

from parity.cli import options as flags
from parity.cli.results import BASELINE, REPORTS, finish, finish_watch, take_reports
from parity.records import file_list


@flags.with_options(REPORTS, BASELINE)
def command(
    files: Annotated[list[str], typer.Argument(metavar="RESULT.json...", help="Results that --json wrote.")],
    **options: Any,
) -> None:
    """Show saved results again, merged into one. It exits as that one run would have."""
    from parity.records.results import Result
    from parity.records.serial import kind_of
    from parity.records.watching import Watched
    from parity.report.watched_rows import as_result
    from parity.workflows.suites.shards import merge_results

    for file in files:
        if file != options.get("json"):  # The merged JSON may replace one, as it holds all that the file did.
            file_list.reads(file, "a result that is being merged")
    reports = take_reports(options)
    saved = [Watched.load(file) if kind_of(file) == Watched.kind else Result.load(file) for file in files]
    if len(saved) == 1 and isinstance(saved[0], Watched):
        finish_watch(saved[0], reports)
    results = [as_result(each) if isinstance(each, Watched) else each for each in saved]
    finish(merge_results(results, files), reports)
