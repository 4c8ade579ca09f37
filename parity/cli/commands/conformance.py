from typing import Annotated, Any

import typer

from parity.cli import options as flags
from parity.cli.results import BASELINE, REPORTS, SHARD, finishing, take_reports

_VERDICT = {
    "allow_fallback": flags.flag(
        str, "--allow-fallback", metavar="none|shape|some|all", help="How much may run on the CPU. Default: shape."
    ),
    "replay": flags.VERDICT["replay"],
    "timeout": flags.flag(str, "--timeout", metavar="SECONDS", help="The limit of each job. Default: 60."),
}
# The project's tolerances and shapes are about its own models.
_FROM_SETTINGS = {*flags.TARGETS, *flags.DEVICES, *flags.WORKERS}


@flags.with_options(
    flags.TARGETS, flags.DEVICES, REPORTS, BASELINE, SHARD, flags.REPRO, flags.WORKERS, _VERDICT, flags.SESSION
)
def command(
    operators: Annotated[
        list[str] | None, typer.Option("--op", metavar="NAME", help="Only this operator's tests. Repeatable.")
    ] = None,
    keywords: Annotated[
        str | None, typer.Option("-k", metavar="EXPRESSION", help="Only names that fit, as in 'conv and not pad'.")
    ] = None,
    expanded: Annotated[bool, typer.Option("--expanded", help="Also run the _expanded twins.")] = False,
    resume: Annotated[bool, typer.Option("--resume", help="Go on where an interrupted run stopped.")] = False,
    **options: Any,
) -> None:
    """Run ONNX's own operator tests on each target, and print a scoreboard."""
    from parity.checker import Checker, engine_of
    from parity.cli.console import progress
    from parity.records.results import Interrupted
    from parity.workflows.suites.conformance import DEFAULTS, Sweep, select_tests
    from parity.workflows.suites.settings import find_settings
    from parity.workflows.suites.shards import Shard

    reports = take_reports(options)
    shard = Shard.parse(options.pop("shard", None))
    shared = {name: value for name, value in find_settings().shared.items() if name in _FROM_SETTINGS}
    settings = {**DEFAULTS, **shared, **options}
    with finishing(reports) as finished, progress() as tell, Checker(progress=tell, **settings) as checker:
        engine = engine_of(checker)
        engine.start(engine.options)
        tell("reading ONNX's operator tests")
        sweep = Sweep(engine, shard.of(select_tests(operators or (), keywords, expanded=expanded)), resume=resume)
        try:
            sweep.run()
        except Interrupted as stop:
            stop.result = shard.noted_in(sweep.result)
            raise
        finished(shard.noted_in(sweep.result))
