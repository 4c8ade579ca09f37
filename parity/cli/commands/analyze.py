from typing import Annotated, Any

import typer

from parity.cli import options as flags

_SIZES = {name: flags.INPUTS[name] for name in ("shapes", "dims")}
_EVERY_PROVIDER = {
    "ep": flags.flag(str, "--ep", metavar="NAME[@SOURCE]|all", help="The native provider, or all found.")
}


@flags.with_options(flags.TARGETS, flags.DEVICES, _SIZES, flags.WORKERS, _EVERY_PROVIDER, flags.SESSION)
def command(
    model: Annotated[str, typer.Argument(metavar="MODEL", help="A model, hf:OWNER/NAME/FILE, or a case folder.")],
    json_file: flags.JsonFile = None,
    **options: Any,
) -> None:
    """Show which nodes would fall to the CPU on each target, why, and what would remove them."""
    from parity.checker import Checker, engine_of
    from parity.cli.console import progress, show
    from parity.records.options import Options
    from parity.report.analysis import lines
    from parity.workflows.shipping.analyze import analyze
    from parity.workflows.suites.settings import with_settings

    with progress() as tell, Checker(progress=tell, **with_settings(options, model)) as checker:
        analysis = analyze(engine_of(checker), model, Options().updated(**options))
    show(analysis, lines(analysis), json_file)
    raise typer.Exit(analysis.exit_code)
