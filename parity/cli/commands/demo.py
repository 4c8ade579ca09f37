from dataclasses import replace
from typing import Any

from parity.cli import options as flags
from parity.cli.results import REPORTS, deliver, take_reports, with_command

_MENDED = " these releases have mended the second model's bug. To see it: parity demo -t native@0.4.0"
_DOCTOR = " `parity doctor` says what is missing."


@flags.with_options(flags.TARGETS, flags.BROWSER, flags.TIMEOUT, flags.REPRO, REPORTS)
def command(**options: Any) -> None:
    """Check two small models, one of which meets a real kernel bug. Exits 0 when both come out as they should."""
    from parity.checker import Checker, engine_of
    from parity.cli.console import progress
    from parity.report.case_view import case_views
    from parity.report.terminal import case_lines
    from parity.report.text import line, marked, paragraph, spaced
    from parity.workflows.faults.demo import as_expected, run_demo

    reports = take_reports(options)
    with progress() as tell, Checker(progress=tell, **options) as checker:
        healthy, broken = run_demo(engine_of(checker))
    result = with_command(replace(broken, cases=healthy.cases + broken.cases))
    good = as_expected(healthy, broken)
    if good:
        outcome = _MENDED if broken.ok else " the first model is healthy, and the second meets a real bug."
        closing = paragraph(marked("match", "The demo came out as it should:"), outcome, indent=0, hanging=2)
        closing.append(line("Now check your own: ", ("parity check model.onnx", "bold")))
    else:
        closing = [line(marked("error", "The demo did not come out as it should."), _DOCTOR)]
    shown = (case_lines(case, verbose=reports.verbose, with_steps=case.fails) for case in case_views(result.cases))
    failure = 3 if healthy.verdict == "untestable" else 1
    deliver(result, reports, spaced(*shown, closing), 0 if good else failure)
