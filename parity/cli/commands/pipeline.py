import sys
from contextlib import redirect_stdout
from pathlib import PurePath
from typing import Annotated, Any

import typer

from parity.cli import options as flags
from parity.cli.results import BASELINE, REPORTS, finish, take_reports
from parity.records import file_list


@flags.with_options(
    flags.TARGETS,
    flags.DEVICES,
    flags.VERDICT,
    flags.REPRO,
    flags.WORKERS,
    flags.SESSION,
    flags.FAULT,
    REPORTS,
    BASELINE,
)
def command(
    named: Annotated[
        str,
        typer.Argument(
            metavar="FILE.py:FUNCTION", help="It takes `run`, calls run(model, feeds), and returns a result."
        ),
    ],
    save: Annotated[str | None, typer.Option(metavar="DIR", help="Write the recorded calls as cases.")] = None,
    pyodide: Annotated[bool, typer.Option("--pyodide", help="Also run the function itself in the browser.")] = False,
    **options: Any,
) -> None:
    """Check a function that runs several models, or one many times."""
    from parity.checker import Checker, engine_of
    from parity.cli.console import progress
    from parity.workflows.suites.baseline_names import as_run_of
    from parity.workflows.suites.settings import with_settings

    if save:
        file_list.writes_into(save, "--save")
    reports = take_reports(options)
    with progress() as tell, Checker(progress=tell, **with_settings(options)) as checker:
        engine = engine_of(checker)
        engine.start(engine.options)
        from parity.workflows.pipelines.function.loading import listing_reads, load_function
        from parity.workflows.pipelines.function.passes import run_passes

        # What the function prints must not end up in `--json -`.
        with redirect_stdout(sys.stderr), listing_reads():
            function = load_function(named)
            passes = run_passes(engine, function, engine.options, name=named, save=save, pyodide=pyodide, typed=options)
    finish(as_run_of(passes.result, PurePath(named).name), reports)
