"""The terminal report of `parity compile`."""

from __future__ import annotations

from collections.abc import Iterator

from rich.text import Text

from parity.records.compilation import Compilation
from parity.report.sections import findings_section
from parity.report.text import line, marked
from parity.report.wording import output_text


def lines(made: Compilation) -> Iterator[Text]:
    if made.compiled:
        origin = ", from the cache" if made.cached else ""
        yield line((f"Compiled for {made.target}", "bold"), f"{origin}: {made.path}")
        yield line("  against the original: ", marked(made.status or "-"))
    elif made.status:
        yield line(marked(made.status, made.status.upper()), f"  {made.path} was not compiled for {made.target}.")
    else:
        yield line((f"Nothing to compile for {made.target}", "bold"), f". Use the original: {made.path}")
    for output in made.outputs:
        if output.status != "match":
            yield line("  output ", (output.name, "bold"), f": {output_text(output)}")
    yield from findings_section(finding for finding in made.findings if finding.code != "nothing-compiled")
