from typing import Annotated, Any

import typer

from parity.cli import options as flags
from parity.cli.results import BASELINE, REPORTS, SHARD, finishing, take_reports
from parity.records import file_list

_SEARCH = {
    "seed": flags.flag(str, "--seed", metavar="N", help="The same seed gives the same graphs. Default: 0."),
    "timeout": flags.flag(str, "--timeout", metavar="SECONDS", help="The limit of each job. Default: 30."),
}


@flags.with_options(flags.TARGETS, flags.DEVICES, REPORTS, BASELINE, SHARD, flags.WORKERS, _SEARCH, flags.SESSION)
def command(
    seconds: Annotated[str, typer.Option("--seconds", metavar="N", help="How long to search.")] = "60",
    graphs: Annotated[
        str | None, typer.Option("--graphs", metavar="N", help="Stop sooner, after so many graphs on each target.")
    ] = None,
    out: Annotated[
        str | None, typer.Option("--out", metavar="DIR", help="Save each fault as a case, with a bug report.")
    ] = None,
    operators: Annotated[
        list[str] | None, typer.Option("--ops", metavar="A,B", help="Only these operators. Repeatable.")
    ] = None,
    like: Annotated[
        str | None, typer.Option("--like", metavar="MODEL", help="Only this model's operators and attributes.")
    ] = None,
    **options: Any,
) -> None:
    """Generate small graphs, and report each distinct fault that they show in a target."""
    from parity.checker import Checker, engine_of
    from parity.cli.console import progress
    from parity.workflows.faults.fuzz import DEFAULTS, Fuzzing
    from parity.workflows.suites.settings import find_settings
    from parity.workflows.suites.shards import Shard

    if out:
        file_list.writes_into(out, "--out")
    reports = take_reports(options)
    shard = Shard.parse(options.pop("shard", None))
    machine = {
        name: value
        for name, value in find_settings().shared.items()
        if name in flags.TARGETS | flags.DEVICES | flags.WORKERS
    }
    settings = {**DEFAULTS, **machine, **options}
    with finishing(reports) as finished, progress() as tell, Checker(progress=tell, **settings) as checker:
        finished(Fuzzing(engine_of(checker), out, operators or (), like, reports.baseline, shard).run(seconds, graphs))
