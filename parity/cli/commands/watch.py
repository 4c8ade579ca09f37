from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from parity.cli import options as flags
from parity.cli.results import BASELINE, REPORTS, finish_watch, take_reports

_TIMEOUT = {"timeout": flags.flag(str, "--timeout", metavar="SECONDS", help="Give up after this long. Default: 60.")}


@flags.with_options(flags.DEVICES, flags.BROWSER, _TIMEOUT, flags.FAULT, REPORTS, BASELINE)
def command(
    where: Annotated[str, typer.Argument(metavar="URL|DIR", help="The page, or a folder to serve with index.html.")],
    wait: Annotated[
        float | None,
        typer.Option("--wait", metavar="SECONDS", help="Watch for this long, not until the page goes quiet."),
    ] = None,
    clicks: Annotated[
        list[str] | None,
        typer.Option("--click", metavar="SELECTOR", help="Click this once the page is ready. Repeatable."),
    ] = None,
    capture: Annotated[
        Path | None,
        typer.Option("--capture", metavar="DIR", help="Save what the page ran as cases for `parity check`."),
    ] = None,
    no_check: Annotated[
        bool, typer.Option("--no-check", help="Do not judge the values that the page computed.")
    ] = False,
    allow_no_sandbox: Annotated[
        bool,
        typer.Option(
            "--allow-no-sandbox", help="Open another machine's page even where Chromium's sandbox cannot start."
        ),
    ] = False,
    **options: Any,
) -> None:
    """Open your own page, and tell whether it ran on the GPU and computed the right values.

    With --headed you drive the page, and the report comes when you close its window.
    """
    from parity.checking.engine import Engine
    from parity.cli.console import progress
    from parity.records.options import Options
    from parity.workflows.apps.watch import plan_for, watch, watch_as
    from parity.workflows.suites.settings import with_settings

    reports = take_reports(options)
    given = Options(**with_settings(options))
    timeout = given.timeout if "timeout" in options else None
    plan = plan_for(clicks or (), wait, timeout, headed=given.headed, allow_no_sandbox=allow_no_sandbox)
    checking = Options(browser=given.browser, adapter=given.adapter, rtol=given.rtol, atol=given.atol)
    with progress() as tell, closing(Engine(checking, tell)) as engine:
        tell("watching; close the window to get the report" if given.headed and wait is None else f"watching {where}")
        visit = partial(watch, engine.pool.shared, where, given.machine, plan, capture, None if no_check else engine)
        watched = watch_as(given.as_, visit)
    finish_watch(watched, reports)
