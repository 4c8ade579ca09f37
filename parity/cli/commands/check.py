from typing import Annotated, Any

import typer

from parity.cli import options as flags
from parity.cli.results import REPORTS, finish, take_reports


@flags.with_options(
    flags.TARGETS, flags.MADE_UP, flags.VERDICT, flags.REPRO, flags.WORKERS, flags.SESSION, flags.FAULT, REPORTS
)
def command(
    paths: Annotated[
        list[str],
        typer.Argument(metavar="PATH...", help="A model, hf:OWNER/NAME/FILE, a case folder, or a folder of cases."),
    ],
    inputs: flags.InputFiles = None,
    **options: Any,
) -> None:
    """Run a model in the browser and natively, and compare both with the CPU."""
    from parity.checker import Checker, engine_of
    from parity.cli.console import progress

    reports = take_reports(options)
    with progress() as tell, Checker(progress=tell, **options) as checker:
        engine = engine_of(checker)
        result = engine.check(paths, inputs or None, engine.options)
    finish(result, reports)
