from typing import Annotated, Any

import typer

from parity.cli import options as flags


@flags.with_options(flags.TARGETS, flags.MADE_UP, flags.VERDICT, flags.WORKERS, flags.SESSION)
def command(
    model: Annotated[str, typer.Argument(metavar="MODEL", help="A model, hf:OWNER/NAME/FILE, or a case folder.")],
    inputs: flags.InputFiles = None,
    iterations: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Timed runs. Default: 100, or down to 5 for a slow model.")
    ] = None,
    warmup: Annotated[
        int | None, typer.Option(min=0, metavar="N", help="Untimed runs after the first. Default: 10, or down to 1.")
    ] = None,
    profile: Annotated[bool, typer.Option("--profile", help="Also give the time by operator.")] = False,
    json_file: flags.JsonFile = None,
    **options: Any,
) -> None:
    """Time a model on each target in turn, and show the verdict beside the times."""
    from parity.checker import Checker, engine_of
    from parity.cli.console import progress, show
    from parity.records.options import Options
    from parity.report.timing import lines
    from parity.workflows.shipping.perf import Plan, perf
    from parity.workflows.suites.settings import with_settings

    with progress() as tell, Checker(progress=tell, **with_settings(options, model)) as checker:
        timing = perf(
            engine_of(checker), model, inputs or None, Plan(warmup, iterations, profile), Options().updated(**options)
        )
    show(timing, lines(timing), json_file)
    raise typer.Exit(timing.exit_code)
