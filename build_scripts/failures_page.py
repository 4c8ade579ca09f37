"""Writes docs/failures.md from the catalogue. A test fails when the two are out of step."""

from __future__ import annotations

from pathlib import Path

from parity.diagnose.catalogue import SECTIONS
from parity.diagnose.signs import KnownFailure

PATH = Path(__file__).resolve().parent.parent / "docs" / "failures.md"
_END = Path(__file__).with_name("failures_page_end.md")  # The codes that come from judging, not from evidence.
_INTRODUCTION = """\
# Finding codes

<!-- Generated from parity/diagnose/catalogue.py by build_scripts/failures_page.py. -->

A finding has a `code`, a `severity`, a `message`, a `fix`, and the `evidence` that matched. The root cause comes
first, and the later errors that follow from it are its `echoes`. A cause that is inferred is called likely. In
`check`, a run with an error finding never passes, even if it returned values. Each is an error unless marked.
Some can be [rehearsed](watch.md#rehearsing-a-failure).

The failures of runtimes, browsers and servers come first, and [the codes for outputs that
differ](#codes-of-the-verdict) last. JSEP is the JavaScript kernels of `import "onnxruntime-web"`.
"""


def build() -> str:
    parts = [_INTRODUCTION]
    for title, section in SECTIONS.items():
        parts += [f"## {title}\n", *map(_entry, section)]
    return "\n".join([*parts, _END.read_text("utf-8")])


def _entry(known: KnownFailure) -> str:
    both = known.signs and (known.warnings or known.severity == "warning")
    severity = (
        " (a warning where the page still works)" if both else f" ({known.severity})" * (known.severity != "error")
    )
    seen = f" Seen as: {known.seen_as}." * bool(known.seen_as)
    return f"### `{known.code}`\n\n{known.cause}{severity}{seen} **Fix:** {known.fix}\n"


if __name__ == "__main__":
    PATH.write_text(build(), "utf-8", newline="\n")
