from pathlib import Path
from typing import Annotated

import typer

from parity.cli import options as flags


def command(
    file: Annotated[
        Path, typer.Argument(metavar="FILE.wasm", help="Its glue script is read too, if it lies beside it.")
    ],
    json_file: flags.JsonFile = None,
) -> None:
    """Tell what a wasm build contains and how it was linked."""
    from parity.cli.console import show
    from parity.diagnose.builds import inspect_file
    from parity.report.inspection import lines

    inspection = inspect_file(file)
    show(inspection, lines(inspection), json_file)
