import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TextIO

import typer

from parity.cli import options as flags
from parity.cli.results import REPORTS, deliver, take_reports

if TYPE_CHECKING:
    from parity.model.exports import ExportFile
    from parity.workflows.pipelines.generate.fidelity import Prompts


@flags.with_options(
    flags.TARGETS,
    flags.DEVICES,
    {kind: REPORTS[kind] for kind in ("json", "html", "markdown", "verbose")},
    flags.INPUTS,
    flags.VERDICT,
    flags.FIDELITY,
    flags.LANGUAGE_MODEL,
    flags.WORKERS,
    flags.SESSION,
)
def command(
    paths: Annotated[
        list[str], typer.Argument(metavar="PATH...", help="Exports of one model: files, a folder, or hf:OWNER/REPO.")
    ],
    inputs: flags.InputFiles = None,
    only: Annotated[
        list[str] | None,
        typer.Option(metavar="DTYPE|PATTERN", help="Only these exports, such as q4 or encoder. Repeatable."),
    ] = None,
    list_only: Annotated[bool, typer.Option("--list", help="List the exports and their sizes, and stop.")] = False,
    prompt: Annotated[
        list[str] | None,
        typer.Option(metavar="TEXT", help="What a language model's exports go on from. Repeatable. Default: four."),
    ] = None,
    prompt_file: flags.PromptFile = None,
    tokens: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="How many tokens follow each prompt. Default: 32.")
    ] = None,
    no_chat: flags.NoChat = False,
    **options: Any,
) -> None:
    """Hold a model's exports against the original, check and time each, and say which to ship."""
    from dataclasses import replace

    from parity.checker import Checker, engine_of
    from parity.cli.console import progress
    from parity.model.exports import originals_for
    from parity.model.hub import outage_notes
    from parity.model.reading import list_model_files
    from parity.report.comparison import as_html, as_markdown, lines
    from parity.workflows.shipping.compare import compare_exports, exports_named
    from parity.workflows.suites.settings import find_settings, read_layer
    from parity.workflows.suites.suite import Suite

    settings = find_settings()
    reports = take_reports(options)
    typed = read_layer(options)
    prompts = _prompts_asked(flags.all_prompts(prompt, prompt_file), tokens, no_chat=no_chat)
    exports = exports_named(paths, only or ())
    files = [*exports, *originals_for(exports, typed.get("original", settings.shared.get("original")))]
    for each in files:
        if isinstance(each.source, Path):
            list_model_files(each.source)
    outages = [note for path in paths for note in outage_notes(path)]
    if list_only:
        _print_files(files, sys.stdout)
        for note in outages:
            print(note, file=sys.stderr)
        raise typer.Exit
    if any(each.needs_download for each in files):
        _print_files(files, sys.stderr)
    with progress() as tell, Checker(progress=tell, **settings.shared) as checker:
        found = compare_exports(Suite(engine_of(checker), settings, typed), exports, inputs or None, prompts)
    found = replace(found, command=("parity", *sys.argv[1:]), notes=(*found.notes, *outages))
    report = lines(found, verbose=reports.verbose)
    deliver(found, reports, report, found.exit_code, {"html": as_html, "markdown": as_markdown})


def _prompts_asked(texts: Sequence[str], tokens: int | None, *, no_chat: bool) -> "Prompts | None":
    from parity.workflows.pipelines.generate.fidelity import USUAL_PROMPTS, USUAL_TOKENS, Prompts

    if not (texts or tokens or no_chat):
        return None
    return Prompts(texts or USUAL_PROMPTS, tokens or USUAL_TOKENS, chat=not no_chat)


def _print_files(files: list["ExportFile"], stream: TextIO) -> None:
    from parity.records.limits import size_text
    from parity.report.text import table

    rows = {}
    for file in files:
        rows[file.source] = (file.name, size_text(file.size), "to download" if file.needs_download else "")
    for row in table(("file", "size", ""), rows.values()):
        print(row.plain.rstrip(), file=stream)
