"""The reports of `parity diff`."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence

from rich.text import Text

from parity.records.changes import DIRECTIONS, Change, Diff
from parity.report.sections import section
from parity.report.text import line, marked, table

HEAD = ("change", "case", "target", "before", "after", "what")
TONES = {"worse": "mismatch", "lost": "untestable", "new": "info", "better": "match", "changed": "info"}
_SHOWN = 200


def headline(diff: Diff) -> tuple[str, str, str]:
    """A status whose look it takes, a word, and the counts."""
    counts = Counter(change.direction for change in diff.changes)
    told = [f"{counts[direction]:,} {direction}" for direction in DIRECTIONS if counts[direction]]
    tone, word = {0: ("match", "no worse"), 1: ("mismatch", "worse"), 3: ("untestable", "incomplete")}[diff.exit_code]
    return tone, word, ", ".join([*told, f"{diff.unchanged:,} unchanged"])


def cells(change: Change) -> tuple[str, ...]:
    case = (
        f"{change.test}: " * bool(change.test) + change.name + f", data set {change.data_set}" * bool(change.data_set)
    )
    return change.direction, case, change.spec, change.before or "-", change.after or "-", "; ".join(change.reasons)


def sides(diff: Diff) -> list[tuple[str, str, str]]:
    old, new = ({**side.versions, **side.adapters} for side in (diff.old, diff.new))
    return [("file", diff.old.file, diff.new.file), *((key, old.get(key, "-"), new.get(key, "-")) for key in old | new)]


def change_lines(changes: Sequence[Change]) -> Iterator[Text]:
    rows = map(cells, changes[:_SHOWN])
    if changes:
        yield from table(HEAD, ((marked(TONES[way], way), *rest) for way, *rest in rows))
    if changes[_SHOWN:]:
        yield line((f"  and {len(changes) - _SHOWN:,} more in --json", "dim"))


def lines(diff: Diff) -> Iterator[Text]:
    tone, word, counts = headline(diff)
    yield from (line(marked(tone, word.upper()), "  ", counts), Text())
    yield from table(("", "old", "new"), sides(diff))
    yield from section("Changes", change_lines(diff.changes))
    yield from section("Not tested", (line("  ", text) for text in diff.untested))


def as_markdown(diff: Diff) -> str:
    from parity.report import markdown

    _, word, counts = headline(diff)
    blocks = [f"## parity diff: {word}", f"{counts}.", *map(markdown.escape, diff.untested)]
    blocks += [markdown.table(HEAD, map(cells, diff.changes[:_SHOWN]))] * bool(diff.changes)
    blocks += [f"And {len(diff.changes) - _SHOWN:,} more, which the JSON has."] * bool(diff.changes[_SHOWN:])
    return "\n\n".join([*blocks, markdown.table(("", "old", "new"), sides(diff))]) + "\n"


def as_html(diff: Diff) -> str:
    from parity.report.html import page

    rows = map(cells, diff.changes)
    return page("diff.html", diff=diff, headline=headline(diff), rows=rows, sides=sides(diff), HEAD=HEAD, TONES=TONES)
