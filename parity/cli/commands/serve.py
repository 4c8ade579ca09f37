from typing import Annotated, Any

import typer

from parity.cli import options as flags
from parity.cli.results import REPORTS, take_reports

_HTML = {"html": REPORTS["html"]}


@flags.with_options(
    flags.TARGETS, _HTML, flags.INPUTS, flags.VERDICT, flags.REPRO, flags.NATIVE, flags.TIMEOUT, flags.SESSION
)
def command(
    path: Annotated[
        str, typer.Argument(metavar="PATH", help="A model, hf:OWNER/NAME/FILE, a case folder, or a folder of cases.")
    ],
    port: Annotated[
        int, typer.Option("--port", min=0, max=65535, metavar="N", help="Default: a free one.", show_default=False)
    ] = 0,
    inputs: flags.InputFiles = None,
    **options: Any,
) -> None:
    """Print a URL. Any browser that opens it checks the model, and again whenever its file changes."""
    import contextlib
    import sys
    import time
    from urllib.parse import urlsplit

    from parity.checker import Checker, engine_of
    from parity.records.errors import UsageError
    from parity.records.results import Result
    from parity.report.wording import printable
    from parity.workflows.sites.serve import Live
    from parity.workflows.suites.settings import find_settings, read_layer
    from parity.workflows.suites.suite import Suite

    settings = find_settings()
    reports = take_reports(options)

    def tell(browser: str, result: Result) -> None:
        told = [*result.missing]
        if result.cases:
            told += [f"{result.verdict} ({', '.join(f'{each.spec} {each.status}' for each in result.targets)})"]
        try:
            reports.write(result)
        except UsageError as error:  # The visitor has the result, and the next one may be written.
            told.append(str(error))
        print(printable(f"{time.strftime('%H:%M:%S')}  {browser}: {' '.join(told)}"), flush=True)

    with contextlib.suppress(KeyboardInterrupt), Checker(**settings.shared) as checker:
        live = Live(Suite(engine_of(checker), settings, read_layer(options)), path, inputs or None, port)
        port = urlsplit(live.url).port or port
        print(live.url)
        print("Open it in any browser. Ctrl-C ends this.")
        print(f"  From an Android phone:  adb reverse tcp:{port} tcp:{port}")
        print(f"  From another computer:  ssh -L {port}:127.0.0.1:{port} THIS_MACHINE", flush=True)
        live.run(("parity", *sys.argv[1:]), tell)
