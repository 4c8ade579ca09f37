"""The reports of `parity diff`."""

from __future__ import annotations

import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from rich.text import Text

from parity.records.changes import DIRECTIONS, Change, Diff, Direction
from parity.records.fidelity import EXPORT
from parity.records.options import OPTIONS
from parity.records.profiles import split_row_name
from parity.records.releases import pin_command
from parity.records.status import Status
from parity.report import markdown
from parity.report.next_steps import NextStep, command_for, without_flags
from parity.report.sections import notes_section, section, what_to_do
from parity.report.text import WIDTH, Cell, line, marked, paragraph, spaced, table
from parity.report.wording import plural

HEAD = ("change", "case", "target", "before", "after", "what")
TONES = {"worse": "mismatch", "lost": "untestable", "new": "info", "better": "match", "changed": "info"}
_OUTCOMES: dict[int, tuple[Status, str]] = {
    0: ("match", "no worse"),
    1: ("mismatch", "worse"),
    3: ("untestable", "incomplete"),
}
_ROWS_SHOWN = 200


@dataclass(frozen=True)
class ChangeRow:
    """A case on a target, with all the data sets on which it went from one status to another."""

    direction: Direction
    case: str
    spec: str
    before: str
    after: str
    what: str

    @property
    def cells(self) -> tuple[str, ...]:
        return self.direction, self.case, self.spec, self.before, self.after, self.what


def headline(diff: Diff) -> tuple[Status, str, str]:
    """The status whose colour it takes, a word, and the counts. A case counts once, by its worst change."""
    worst: dict[str, Direction] = {}
    for change in sorted(diff.changes, key=lambda change: DIRECTIONS.index(change.direction)):
        worst.setdefault(_case_name(change), change.direction)
    directions = list(worst.values())
    counts = [f"{plural(directions.count(each), 'case')} {each}" for each in DIRECTIONS if each in directions]
    tone, word = _OUTCOMES[diff.exit_code]
    same = f"; {plural(diff.unchanged, 'result')} stayed the same" if diff.unchanged else ""
    return tone, word, (", ".join(counts) or "no case changed") + same


def _case_name(change: Change) -> str:
    return f"{change.test}: {change.name}" if change.test else change.name


def rows_of(changes: Sequence[Change]) -> list[ChangeRow]:
    groups: dict[tuple[Direction, str, str, str, str], list[Change]] = {}
    for change in changes:
        key = (change.direction, _case_name(change), change.spec, change.before or "-", change.after or "-")
        groups.setdefault(key, []).append(change)
    return [ChangeRow(*key, what=_what(alike)) for key, alike in groups.items()]


def _what(alike: Sequence[Change]) -> str:
    """The reasons on the first data set, and which data sets changed so."""
    told = list(alike[0].reasons)
    numbers = [str(change.data_set) for change in alike]
    if len(numbers) > 1:
        told.append(f"on {len(numbers)} data sets")
    elif numbers != ["0"]:
        told.append(f"on data set {numbers[0]}")
    return "; ".join(told)


def sides(diff: Diff) -> list[tuple[str, str, str]]:
    old, new = ({**side.versions, **side.adapters} for side in (diff.old, diff.new))
    return [("file", diff.old.file, diff.new.file), *((key, old.get(key, "-"), new.get(key, "-")) for key in old | new)]


def steps(diff: Diff) -> list[NextStep]:
    """What to do about the first change for the worse."""
    worse = next((change for change in diff.changes if change.direction == "worse"), None)
    if worse is None:
        return []
    return [_closer_look(diff, worse), *_about_releases(worse)]


def _closer_look(diff: Diff, worse: Change) -> NextStep:
    if diff.compared == "check" and diff.new.saved:
        return NextStep("See what is at fault, and what cures it:", shlex.join(["parity", "report", diff.new.file]))
    if not worse.arguments or worse.spec == EXPORT:
        return NextStep(f"Give {worse.name} to `parity check`, which names what is at fault.")
    if diff.compared == "check" or worse.before != worse.after:
        return NextStep("See what is at fault, and what cures it:", command_for("check", worse.arguments, [worse.spec]))
    command = command_for("perf", without_flags(worse.arguments, "--as"), [worse.spec], "--profile")
    return NextStep("See where the time goes:", command)


def _about_releases(worse: Change) -> Iterator[NextStep]:
    """Steps for a change that came with another release of the runtime."""
    changed = {name: old for name, old in worse.old_releases.items() if worse.new_releases.get(name, old) != old}
    if changed:
        yield NextStep("To go back to the runtime of the old result:", pin_command(changed))
    if len(changed) == 1 and worse.before != worse.after and _can_be_bisected(worse):
        ((package, old),) = changed.items()
        ends = ("--from", old, "--to", worse.new_releases[package])
        command = command_for("bisect", without_flags(worse.arguments, "--as"), [worse.spec.partition("@")[0]], *ends)
        yield NextStep("Find the release that changed it:", command)


def _can_be_bisected(worse: Change) -> bool:
    """`bisect` plays no device, does not explore, and chooses the native runtime by itself."""
    flags = (flag for option in OPTIONS.values() for flag in option.flags)
    refused = {flag.usage.split()[0] for flag in flags if flag.group in ("native", "explore")}
    return bool(worse.arguments) and refused.isdisjoint(worse.arguments) and not split_row_name(worse.spec)[1]


def change_lines(changes: Sequence[Change]) -> Iterator[Text]:
    """A table. What changed goes below its row, where there is no room for it beside."""
    rows = rows_of(changes)
    shown = rows[:_ROWS_SHOWN]
    if not shown:
        return
    cells: list[list[Cell]] = [[marked(TONES[row.direction], row.direction), *row.cells[1:]] for row in shown]
    wide = list(table(HEAD, cells))
    if all(each.cell_len <= WIDTH for each in wide):
        yield from wide
    else:
        head, *drawn = table(HEAD[:-1], (each[:-1] for each in cells))
        yield head
        for row, text in zip(shown, drawn, strict=True):
            yield from (text, *paragraph((row.what, "dim"), indent=4))
    if len(rows) > len(shown):
        yield line((f"  and {len(rows) - len(shown):,} more in --json", "dim"))


def lines(diff: Diff) -> list[Text]:
    tone, word, counts = headline(diff)
    report = paragraph(marked(tone, word.upper()), "  ", counts, indent=0)
    report += section("Changes", change_lines(diff.changes))
    report += notes_section(diff.untested, "Not tested")
    differing = [(name, old, new) for name, old, new in sides(diff) if old != new]
    return spaced(report, table(("", "old", "new"), differing) if differing else (), what_to_do(steps(diff)))


def as_markdown(diff: Diff) -> str:
    _, word, counts = headline(diff)
    rows = rows_of(diff.changes)
    blocks = [f"## parity diff: {word}", f"{counts}.", *map(markdown.escape, diff.untested)]
    if rows:
        blocks.append(markdown.table(HEAD, (row.cells for row in rows[:_ROWS_SHOWN])))
    if len(rows) > _ROWS_SHOWN:
        blocks.append(f"And {len(rows) - _ROWS_SHOWN:,} more, which the JSON has.")
    return markdown.document(*blocks, markdown.what_to_do(steps(diff)), markdown.table(("", "old", "new"), sides(diff)))


def as_html(diff: Diff) -> str:
    from parity.report.html import page

    values = {"headline": headline(diff), "rows": rows_of(diff.changes), "sides": sides(diff), "steps": steps(diff)}
    return page("diff.html", diff=diff, HEAD=HEAD, TONES=TONES, **values)
