"""The reports of `parity fix`."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from rich.text import Text

from parity.records.fixing import Fix, Left, Rewrite, Standing, Twin
from parity.records.limits import size_text
from parity.records.lists import first_few
from parity.records.status import passes
from parity.report.devices import PLAYED
from parity.report.next_steps import NAME_IT, TRIED, NextStep, command_for
from parity.report.sections import notes_section, section, what_to_do
from parity.report.text import Cell, key_lines, marked, paragraph, spaced, table
from parity.report.wording import key, listed, plural, rows_text

TARGETS = ("target", "before", "after", "nodes on the CPU", "median ms")
REWRITES = ("rule", "outputs", "operator", "nodes", "nodes added", "size, estimated")
RULES = ("rule", "what it does")
_KEPT = "Nothing was written: the file that was there is kept."


def headline(fix: Fix) -> tuple[str, str]:
    """A word, and a sentence."""
    if fix.changed or fix.twin:
        word = "fixed" if fix.ok else "partly fixed" if fix.exit_code == 1 else "not proven"
        done = [plural(len(fix.rewrites), "rewrite")] if fix.changed else []
        if fix.twin:
            done.append("a float32 twin")
        return word, f"{listed(done)}: {fix.before} before, {fix.after} now.{_outcome(fix)}"
    word = "nothing to fix" if fix.ok else "not fixed" if fix.exit_code == 1 else "untestable"
    return word, f"Written unchanged: {fix.after}." if fix.written else f"Status: {fix.after}. {_KEPT}"


def _outcome(fix: Fix) -> str:
    if not fix.written:
        return f" {_KEPT}"
    if not fix.nodes or not fix.changed:
        return ""
    size = f", and {size_text(fix.sizes.before)} to {size_text(fix.sizes.after)}" if fix.sizes else ""
    return f" From {fix.nodes.before:,} to {plural(fix.nodes.after, 'node')}{size}."


def target_rows(fix: Fix) -> list[tuple[str, ...]]:
    def both(before: Standing, after: Standing, field: str, form: str) -> str:
        values = [getattr(each, field) for each in (before, after)]
        return " -> ".join(dict.fromkeys("-" if value is None else format(value, form) for value in values))

    pairs = ((each.spec, each.before, each.after) for each in fix.targets)
    return [
        (spec, a.status, b.status, both(a, b, "on_cpu", "d"), both(a, b, "median_ms", ".1f")) for spec, a, b in pairs
    ]


def rewrite_rows(fix: Fix) -> list[tuple[str, ...]]:
    groups: dict[tuple[str, ...], list[Rewrite]] = {}
    for each in fix.rewrites:
        groups.setdefault((each.rule, "same" if each.exact else "change slightly", each.op or "-"), []).append(each)
    rows = []
    for group, rewrites in groups.items():
        nodes = first_few([each.node for each in rewrites], 2) or "the whole graph"
        size = sum(each.added_bytes for each in rewrites)
        rows.append((*group, nodes, f"{sum(each.added for each in rewrites):+,}", _growth(size)))
    return rows


def _growth(size: int) -> str:
    return f"{'-' if size < 0 else '+'}{size_text(abs(size))}"


def rule_rows(fix: Fix) -> list[tuple[str, str]]:
    """Each rule that was used, and what it does."""
    return list({each.rule: each.does for each in fix.rewrites if each.does}.items())


def left_rows(fix: Fix) -> list[tuple[str, str]]:
    """What is left, and why."""
    return [(what, left.reason) for what, left in _left_in_groups(fix)]


def _left_in_groups(fix: Fix) -> list[tuple[str, Left]]:
    """Nodes that are left for one reason are told of together."""
    groups: dict[Left, list[str]] = {}
    for each in fix.left:
        nodes = groups.setdefault(replace(each, node=""), [])
        if each.node:
            nodes.append(f"'{each.node}'")
    return [
        (f"{left.op} {first_few(nodes, 2)} on {left.target}" if nodes else left.target, left)
        for left, nodes in groups.items()
    ]


def notes(fix: Fix) -> list[str]:
    told = list(fix.notes)
    if fix.cosine is not None and not all(each.exact for each in fix.rewrites):
        similarity = f"their cosine similarity to the old model's is at least {fix.cosine:.4f} (1 is identical)"
        told.insert(0, f"Outputs change slightly: on the CPU, {similarity}.")
    if fix.weights:
        told.append(f"Ship its external weights with it: {first_few(fix.weights, 4)}.")
    if fix.twin:
        told += _twin_notes(fix, fix.twin)
    if any(each.played_as for each in fix.targets):
        told.append(PLAYED)
    return told


def _twin_notes(fix: Fix, twin: Twin) -> Iterator[str]:
    if not twin.written:
        yield f"No float32 model could be proven, so the file that was at {twin.path} is kept."
        return
    against = f", against {size_text(fix.sizes.after)}" if fix.sizes else ""
    yield (
        f"{twin.path} is the model for {listed(twin.devices)}, without float16. Its inputs and outputs are float32, "
        f"and it takes {size_text(twin.bytes)}{against}."
    )
    if twin.rewrites:
        yield f"Its own rewrites: {', '.join(dict.fromkeys(each.rule for each in twin.rewrites))}."
    if twin.weights:
        yield f"Ship its external weights too: {first_few(twin.weights, 4)}."


def steps(fix: Fix) -> list[NextStep]:
    found = list(_what_to_ship(fix))
    if fix.prove_with:
        found.append(NextStep("To prove it on the other device, publish this site and send its link:", fix.prove_with))
    for what, left in _left_in_groups(fix):
        if left.way_out.startswith("--"):
            found.append(NextStep(f"To accept {what} as it is, run this again with:", left.way_out))
        elif left.naming:
            found.append(NextStep(f"Keep {what} on the CPU. {NAME_IT}", left.naming))
            found.append(NextStep(f"Then load that model with this. {TRIED}", left.way_out, continues=True))
        elif left.way_out:
            found.append(NextStep(f"For {what}, use this. {TRIED}", left.way_out))
    failing = [target.spec for target in fix.targets if target.after.status in ("error", "mismatch")]
    if failing and fix.written:
        played = [word for device in fix.devices for word in ("--as", device)]
        command = command_for("check", fix.arguments or [fix.path, *played], failing, "--repro", "repro")
        found.append(NextStep("For what still fails, write a bug report for ONNX Runtime:", command))
    return [*found, *_other_build(fix)]


def _what_to_ship(fix: Fix) -> Iterator[NextStep]:
    served_by_twin = fix.twin.devices if fix.twin else ()
    specs = [target.spec for target in fix.targets if target.played_as not in served_by_twin]
    if fix.changed and fix.written and fix.ok:
        yield NextStep(f"Ship {fix.path} in place of the old model. It is proven on {rows_text(specs)}.")
    if fix.twin and fix.twin.written and passes(fix.twin.status):
        yield NextStep(f"Ship {fix.twin.path} too, and choose between the two with this line:", fix.twin.choose)


def _other_build(fix: Fix) -> Iterator[NextStep]:
    builds = {target.id.partition("@")[0] for target in fix.targets}
    if fix.ok and "web:webgpu" in builds and "web:jsep" not in builds:
        text = 'A plain import "onnxruntime-web" has other kernels. If your app has that, run this again with:'
        yield NextStep(text, "-t web:jsep")


def lines(fix: Fix) -> list[Text]:
    word, sentence = headline(fix)
    timed = any(each.after.median_ms is not None for each in fix.targets)
    columns = len(TARGETS) if timed else len(TARGETS) - 1
    rows: list[list[Cell]] = [
        [spec, marked(before), marked(after), *figures] for spec, before, after, *figures in target_rows(fix)
    ]
    report = spaced(
        paragraph(marked(fix.after, word.upper()), "  ", (fix.path, "bold"), "  ", sentence, indent=0, hanging=2),
        [*table(TARGETS[:columns], (row[:columns] for row in rows)), *key_lines(key(row.spec for row in fix.targets))],
    )
    report += section("Rewrites", _rewrite_lines(fix) if fix.rewrites else ())
    left = (text for what, why in left_rows(fix) for text in paragraph((what, "bold"), ": ", why))
    report += section("Left", left)
    report += notes_section(notes(fix))
    return spaced(report, what_to_do(steps(fix)))


def _rewrite_lines(fix: Fix) -> Iterator[Text]:
    yield from table(REWRITES, rewrite_rows(fix))
    yield Text()
    for rule, does in rule_rows(fix):
        yield from paragraph((rule, "bold"), ": ", does)


def as_markdown(fix: Fix) -> str:
    from parity.report import markdown

    word, sentence = headline(fix)
    blocks = [
        f"## parity fix: {word}",
        markdown.escape(f"{fix.path}: {sentence}"),
        markdown.table(TARGETS, target_rows(fix)),
    ]
    if fix.rewrites:
        blocks += [markdown.table(REWRITES, rewrite_rows(fix)), markdown.table(RULES, rule_rows(fix))]
    if fix.left:
        blocks.append(markdown.table(("left", "why"), left_rows(fix)))
    return markdown.document(*blocks, *map(markdown.escape, notes(fix)), markdown.what_to_do(steps(fix)))


def as_html(fix: Fix) -> str:
    from parity.report.html import page

    tables = {
        "Targets": (TARGETS, target_rows(fix)),
        "Rewrites": (REWRITES, rewrite_rows(fix)),
        "Rules": (RULES, rule_rows(fix)),
        "Left": (("what", "why"), left_rows(fix)),
    }
    return page("fix.html", fix=fix, headline=headline(fix), tables=tables, notes=notes(fix), steps=steps(fix))
