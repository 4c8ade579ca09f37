"""The terminal report of `parity bisect`."""

from __future__ import annotations

from rich.text import Text

from parity.records.bisection import Bisection, Tried
from parity.report.text import line, marked, table


def lines(found: Bisection) -> list[Text]:
    verdicts = {each.version: each.verdict or "" for each in found.tried}
    if found.before and found.after:
        before, after = verdicts[found.before], verdicts[found.after]
        head = line(
            (f"{found.target} changes between {found.before} and {found.after}", "bold"),
            ": ",
            marked(before),
            " becomes ",
            marked(after),
        )
    else:
        head = line((f"{found.target} has the same verdict at both ends", "bold"), ", so there is nothing to bisect")
    return [head, Text(), *table(("release", "verdict", ""), map(_row, found.tried))]


def _row(tried: Tried) -> tuple[str, tuple[str, str], str]:
    culprits = ", ".join(f"{culprit.op} '{culprit.node}'" for culprit in tried.culprits[:3])
    return tried.version, marked(tried.verdict or "skipped"), culprits or tried.note
