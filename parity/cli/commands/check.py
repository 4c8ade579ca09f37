from typing import Annotated, Any

import typer

from parity.cli import options as flags
from parity.cli.results import BASELINE, REPORTS, SHARD, finishing, take_reports


@flags.with_options(
    flags.TARGETS,
    flags.DEVICES,
    REPORTS,
    flags.INPUTS,
    flags.EXPLORE,
    flags.VERDICT,
    flags.FIDELITY,
    flags.REPRO,
    BASELINE,
    SHARD,
    flags.WORKERS,
    flags.SESSION,
    flags.FAULT,
)
def command(
    paths: Annotated[
        list[str],
        typer.Argument(metavar="PATH...", help="A model, hf:OWNER/NAME/FILE, a case folder, or a folder of cases."),
    ],
    inputs: flags.InputFiles = None,
    expected: Annotated[
        list[str] | None,
        typer.Option(
            metavar="[NAME=]FILE",
            help="The right outputs, in the formats of -i, or a case folder that --save wrote. Repeatable.",
            show_default=False,
        ),
    ] = None,
    save: Annotated[
        str | None,
        typer.Option(metavar="DIR", help="Write the model, its inputs and the reference's outputs as a new case."),
    ] = None,
    **options: Any,
) -> None:
    """Run a model in the browser and natively, and compare both with the CPU."""
    from parity.checker import Checker, engine_of
    from parity.cli.console import progress
    from parity.workflows.suites.settings import find_settings, read_layer
    from parity.workflows.suites.shards import Shard
    from parity.workflows.suites.suite import Suite

    settings = find_settings()
    reports = take_reports(options, baseline=settings.baseline)
    shard = Shard.parse(options.pop("shard", None))
    with finishing(reports) as finished, progress() as tell, Checker(progress=tell, **settings.shared) as checker:
        suite = Suite(engine_of(checker), settings, read_layer(options))
        finished(suite.check_shard(paths, inputs or None, shard, expected or None, save))
