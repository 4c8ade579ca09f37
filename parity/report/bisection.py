"""The terminal report of `parity bisect`."""

from __future__ import annotations

from rich.text import Text

from parity.records.bisection import Bisection, Tried
from parity.report.text import line, marked, table


def lines(found: Bisection) -> list[Text]:
    return [_heading(found), Text(), *table(("release", "verdict", ""), map(_row, found.tried))]


def _heading(found: Bisection) -> Text:
    if not (found.before and found.after):
        return line((f"{found.target} has the same verdict at both ends", "bold"), ", so there is nothing to bisect")
    verdicts = {each.version: each.verdict or "" for each in found.tried}
    change = f"{found.target} changes between {found.before} and {found.after}"
    return line((change, "bold"), ": ", marked(verdicts[found.before]), " becomes ", marked(verdicts[found.after]))


def _row(tried: Tried) -> tuple[str, tuple[str, str], str]:
    culprits = ", ".join(f"{culprit.op} '{culprit.node}'" for culprit in tried.culprits[:3])
    return tried.version, marked(tried.verdict or "skipped"), culprits or tried.note
