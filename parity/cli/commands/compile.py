from typing import Annotated, Any

import typer

from parity.cli import options as flags

_SESSION = {name: flag for name, flag in flags.SESSION.items() if name != "io"}
_LIMITS = {name: flags.VERDICT[name] for name in ("rtol", "atol")}
_TARGET = {"targets": flags.flag(list[str], "--target", "-t", metavar="SPEC", help="A native target. Default: native.")}


@flags.with_options(
    _TARGET, flags.NATIVE, {"adapter": flags.BROWSER["adapter"]}, flags.TIMEOUT, _SESSION, flags.INPUTS, _LIMITS
)
def command(
    model: Annotated[str, typer.Argument(metavar="MODEL", help="A model, hf:OWNER/NAME/FILE, or a case folder.")],
    inputs: flags.InputFiles = None,
    json_file: flags.JsonFile = None,
    **options: Any,
) -> None:
    """Compile a model ahead of time for the chosen provider, and check it against the original."""
    from parity.checker import Checker, engine_of
    from parity.cli.console import progress, show
    from parity.records.options import Options
    from parity.report.compilation import lines
    from parity.workflows.shipping.compilation import compile_model
    from parity.workflows.suites.settings import with_settings

    with (
        progress() as tell,
        Checker(progress=tell, **with_settings({"targets": "native", **options}, model)) as checker,
    ):
        made = compile_model(engine_of(checker), model, inputs or None, Options().updated(**options))
    show(made, lines(made), json_file)
    raise typer.Exit(made.exit_code)
