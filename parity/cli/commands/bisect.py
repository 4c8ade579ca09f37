from typing import Annotated, Any

import typer

from parity.cli import options as flags


@flags.with_options(flags.TARGETS, flags.INPUTS, flags.VERDICT, flags.BROWSER, flags.TIMEOUT, flags.SESSION)
def command(
    path: Annotated[str, typer.Argument(metavar="PATH", help="A model or a case folder.")],
    start: Annotated[str, typer.Option("--from", metavar="VERSION", help="One end: a release or a dev build.")],
    stop: Annotated[str, typer.Option("--to", metavar="VERSION", help="The other end.")] = "latest",
    inputs: flags.InputFiles = None,
    json_file: flags.JsonFile = None,
    **options: Any,
) -> None:
    """Find the release of onnxruntime-web or onnxruntime at which the verdict changes."""
    from parity.checker import Checker, engine_of
    from parity.cli.console import progress, show
    from parity.records.options import Options
    from parity.report.bisection import lines
    from parity.workflows.faults.bisect import bisect
    from parity.workflows.suites.settings import with_settings

    # It follows one build, so the settings' targets and devices are not taken.
    laid = with_settings({"targets": ["web"], **options, "as_": ()}, path)
    with progress() as tell, Checker(progress=tell, **laid) as checker:
        found = bisect(engine_of(checker), path, inputs or None, Options().updated(**options), (start, stop))
    show(found, lines(found), json_file)
