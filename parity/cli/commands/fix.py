from pathlib import Path
from typing import Annotated, Any

import typer

from parity.cli import options as flags
from parity.cli.results import REPORTS, deliver, take_reports
from parity.records import file_list

_LEAST_COSINE = flags.flag(
    list[str], "--min-cosine", metavar="[OUTPUT=]X", help="What a rewrite that is not exact must keep. Default: 0.98."
)


@flags.with_options(
    flags.TARGETS,
    flags.DEVICES,
    {kind: REPORTS[kind] for kind in ("json", "html", "markdown")},
    flags.INPUTS,
    flags.EXPLORE,
    flags.VERDICT,
    {"min_cosine": _LEAST_COSINE},
    flags.WORKERS,
    flags.SESSION,
)
def command(
    path: Annotated[str, typer.Argument(metavar="PATH", help="A model, hf:OWNER/NAME/FILE, or a case folder.")],
    out: Annotated[
        str, typer.Option("--out", metavar="FILE|DIR", help="Where to write the new model: a folder for a genai one.")
    ],
    gpu: Annotated[bool, typer.Option("--gpu", help="Also move work off the CPU, and measure the gain.")] = False,
    from_result: Annotated[
        str | None,
        typer.Option("--from", metavar="RESULT.json", help="Also rewrite the culprits of another device's result."),
    ] = None,
    inputs: flags.InputFiles = None,
    **options: Any,
) -> None:
    """Rewrite the nodes that fail, prove the result on every target, and write a model that works."""
    from parity.checker import Checker, engine_of
    from parity.cli.console import progress
    from parity.records.options import Options
    from parity.workflows.suites.settings import with_settings

    if not Path(out).is_dir():
        file_list.writes(out, "--out")
    reports = take_reports(options)
    with progress() as tell, Checker(progress=tell, **with_settings(options, path)) as checker:
        engine = engine_of(checker)
        engine.start(engine.options)
        from parity.report.fixing import as_html, as_markdown, lines
        from parity.workflows.faults.fix import fix_model

        typed = Options().updated(**options)
        fixed = fix_model(
            engine, path, out, inputs or None, engine.options, gpu=gpu, must_fit=typed, from_result=from_result
        )
    deliver(fixed, reports, lines(fixed), fixed.exit_code, {"html": as_html, "markdown": as_markdown})
