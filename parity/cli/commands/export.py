from pathlib import Path
from typing import Annotated, Any

import typer

from parity.cli import options as flags


@flags.with_options(flags.TARGETS, flags.INPUTS, flags.VERDICT, flags.WORKERS, flags.SESSION)
def command(
    path: Annotated[
        str, typer.Argument(metavar="PATH", help="A model, hf:OWNER/NAME/FILE, a case folder, or a folder of cases.")
    ],
    out: Annotated[str, typer.Option("--out", metavar="DIR", help="A new or empty folder, or an earlier export.")],
    contact: Annotated[
        str, typer.Option("--contact", metavar="TEXT", help="Where visitors send the result: a mail address or a URL.")
    ] = "",
    message: Annotated[str, typer.Option("--message", metavar="TEXT", help="What visitors read first.")] = "",
    precompile: Annotated[
        bool, typer.Option("--precompile", help="Byte-compile the page's Python, which needs pyodide-build.")
    ] = False,
    inputs: flags.InputFiles = None,
    json_file: flags.JsonFile = None,
    **options: Any,
) -> None:
    """Make a static site that checks the model on whatever device opens it."""
    import shlex

    from parity.checker import Checker, engine_of
    from parity.cli.console import progress, show
    from parity.records.limits import size_text
    from parity.report.text import line
    from parity.report.wording import plural
    from parity.workflows.sites.export import Invitation, export
    from parity.workflows.suites.settings import find_settings, read_layer
    from parity.workflows.suites.suite import Suite

    settings = find_settings()
    with progress() as tell, Checker(progress=tell, **settings.shared) as checker:
        suite = Suite(engine_of(checker), settings, read_layer(options))
        made = export(suite, path, inputs or None, Path(out), Invitation(contact, message), precompile=precompile)
    report = [
        line(("Exported", "bold green"), f"  {made.path}: {plural(made.files, 'file')}, {size_text(made.bytes)}"),
        line(f"  Visitors run {plural(len(made.cases), 'case')} on {', '.join(made.targets)}."),
        *(line(f"  {note}") for note in made.notes),
        line(),
        line(("Next", "bold")),
        line(f"  Try it: python -m http.server --bind 127.0.0.1 --directory {shlex.quote(made.path)}"),
        line("  Publish it on any static host with HTTPS. Whoever can open it can download the model and its inputs."),
    ]
    show(made, report, json_file)
