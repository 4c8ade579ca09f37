from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import typer

from parity.cli import options as flags
from parity.records import file_list
from parity.records.errors import UsageError
from parity.records.timing import Timing


@flags.with_options(flags.TARGETS, flags.INPUTS, flags.VERDICT, flags.WORKERS, flags.SESSION)
def command(
    model: Annotated[str, typer.Argument(metavar="MODEL", help="A model, hf:OWNER/NAME/FILE, or a case folder.")],
    inputs: flags.InputFiles = None,
    iterations: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Timed runs. Default: 100, or down to 5 for a slow model.")
    ] = None,
    warmup: Annotated[
        int | None, typer.Option(min=0, metavar="N", help="Untimed runs after the first. Default: 10, or down to 1.")
    ] = None,
    profile: Annotated[bool, typer.Option("--profile", help="Also time each module, node and operator.")] = False,
    baseline: Annotated[
        str | None, typer.Option(metavar="FILE", help="An earlier result of perf. What is worse since then fails.")
    ] = None,
    update_baseline: Annotated[bool, typer.Option("--update-baseline", help="Save this run as the baseline.")] = False,
    allow_lost: Annotated[
        bool, typer.Option("--allow-lost", help="Pass although this run lacks targets that the baseline has.")
    ] = False,
    json_file: flags.JsonFile = None,
    **options: Any,
) -> None:
    """Time a model on each target in turn, and show the verdict beside the times."""
    from parity.checker import Checker, engine_of
    from parity.cli.console import progress, show
    from parity.records.options import Options
    from parity.report.timing import lines
    from parity.workflows.shipping.diff import diff
    from parity.workflows.shipping.perf import TimingPlan, perf
    from parity.workflows.suites.settings import with_settings

    earlier = _earlier(baseline, updating=update_baseline)
    with progress() as tell, Checker(progress=tell, **with_settings(options, model)) as checker:
        timing = perf(
            engine_of(checker),
            model,
            inputs or None,
            TimingPlan(warmup, iterations, profile),
            Options().updated(**options),
        )
    if earlier and not update_baseline:
        since = diff(earlier, timing, allow_lost=allow_lost)
        timing = replace(timing, changes=since.changes, untested=since.untested)
    show(timing, lines(timing), json_file)
    if baseline and update_baseline and not timing.exit_code:
        file_list.write(baseline, timing.to_json())
    raise typer.Exit(timing.exit_code)


def _earlier(baseline: str | None, *, updating: bool) -> Timing | None:
    """Read before an update too, so that a file of another kind is never overwritten."""
    if baseline is None:
        if updating:
            raise UsageError("--update-baseline needs --baseline FILE.")
        return None
    if updating:
        file_list.writes(baseline, "--baseline", "the baseline")
    else:
        file_list.reads(baseline, "the baseline")
    if not Path(baseline).exists():
        if updating:
            return None
        raise UsageError(f"The baseline {baseline} does not exist. Make it with --update-baseline.")
    return Timing.load(baseline)
