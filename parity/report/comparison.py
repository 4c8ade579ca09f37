"""The reports of `parity compare`."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from rich.text import Text

from parity.records.comparison import ComparedExport, Comparison, ExportOnTarget, Part
from parity.records.fidelity import cosine_text
from parity.records.limits import size_text
from parity.records.results import Finding
from parity.records.status import passes
from parity.report import markdown
from parity.report.charts import duration_text
from parity.report.html import page
from parity.report.sections import findings_section, section
from parity.report.text import line, marked, table
from parity.report.wording import adapter_text, plural

_LOW_COSINE = 0.9  # Above it, an export fails for what a cosine does not show, or by the user's limit.
_NINES = 5  # A cosine with more of them is drawn as 1.
_LABEL_HEIGHT = 8.0  # In percent of the plot.


def headline(comparison: Comparison) -> tuple[str, str]:
    """A status whose look it takes, and the gist."""
    tone = {0: "match", 1: "mismatch", 3: "untestable"}[comparison.exit_code]
    return tone, f"{sum(each.ok for each in comparison.exports)} of {plural(len(comparison.exports), 'export')} ok"


def advice(comparison: Comparison) -> Iterator[tuple[str, str]]:
    """For each target. Code stands between backticks."""
    exports = {export.name: export for export in comparison.exports}
    for index, spec in enumerate(choice.spec for choice in comparison.parts[0].choices):
        choices = {part.name: part.choices[index] for part in comparison.parts}
        if lacking := [name for name, choice in choices.items() if not choice.name]:
            yield spec, "No export" + f" of {', '.join(lacking)}" * (len(choices) > 1) + " passes here."
            continue
        chosen = {name: exports[choice.name or ""] for name, choice in choices.items()}
        by_size = any(choice.by_size for choice in choices.values())
        text = f"Ship {' and '.join(each.name for each in chosen.values())}: "
        text += f"the {'smallest' if by_size else 'fastest'} that {'are' if len(chosen) > 1 else 'is'} right."
        if all(each.dtype for each in chosen.values()):
            by_part = ", ".join(f'{name.rpartition("/")[2]}: "{each.dtype}"' for name, each in chosen.items())
            dtype = f"{{ {by_part} }}" if len(chosen) > 1 else by_part.partition(": ")[2]
            text += f" In transformers.js: `dtype: {dtype}`"
        yield spec, text


def head(part: Part) -> list[str]:
    per_target = ((choice.spec, "on GPU", "first result", "median") for choice in part.choices)
    return ["export", "size", "cosine", *(title for titles in per_target for title in titles)]


def fidelity_text(export: ComparedExport) -> str:
    text = cosine_text(export.cosine)
    if export.faithful or export.cosine is None:
        return text
    return f"{text} (too low)" if export.cosine < _LOW_COSINE else f"{text} (not faithful)"


def figures(target: ExportOnTarget) -> list[str]:
    placed = target.placement
    total = placed.on_provider + placed.on_cpu if placed and placed.provider != "CPUExecutionProvider" else 0
    share = f"{100 * placed.on_provider // total}%" if placed and total else "-"
    return [share, duration_text(target.first_result_ms), duration_text(target.median_ms)]


def findings(comparison: Comparison) -> Iterator[tuple[str, Finding]]:
    """Those that fail an export, or warn of the export itself. `check` gives the rest."""
    for export in comparison.exports:
        yield from ((export.name, each) for each in export.findings if each.severity != "info")
        for target in export.targets:
            errors = (each for each in target.findings if each.severity == "error" and each not in export.findings)
            yield from ((f"{export.name} on {target.spec}", each) for each in errors)


def adapters(comparison: Comparison) -> dict[str, str]:
    targets = (target for export in comparison.exports for target in export.targets if target.adapter)
    return {target.id: adapter_text(target.adapter) for target in targets}


def _title(part: Part) -> str:
    shapes = [f"{each.name} {'x'.join(map(str, each.shape)) or 'scalar'}" for each in part.inputs[:3]]
    return f"Against {part.reference} on the CPU" + f", timed on {', '.join(shapes)}" * bool(shapes)


def _row(export: ComparedExport) -> list[tuple[str, str]]:
    cells = [(export.name, ""), (size_text(export.bytes), "")]
    cells.append(marked("" if export.faithful else "mismatch", fidelity_text(export)))
    for target in export.targets:
        cells += [marked(target.status), *((figure, "") for figure in figures(target))]
    return cells


def lines(comparison: Comparison) -> Iterator[Text]:
    yield line(marked(*headline(comparison)))
    for part in comparison.parts:
        yield from section(_title(part), table(head(part), map(_row, comparison.exports_of(part))))
    yield from findings_section((), findings(comparison))
    notes = (*comparison.notes, *(f"{id} ran on {adapter}." for id, adapter in adapters(comparison).items()))
    yield from section("Notes", (line("  ", note) for note in notes))
    yield from section("Advice", (line("  ", (spec, "bold"), f": {text}") for spec, text in advice(comparison)))


def as_markdown(comparison: Comparison) -> str:
    blocks = [f"## parity compare: {headline(comparison)[1]}"]
    for part in comparison.parts:
        rows = ([text for text, _ in _row(export)] for export in comparison.exports_of(part))
        blocks += [f"### {markdown.escape(_title(part))}", markdown.table(head(part), rows)]
    for items in (
        [f"{where}: {finding.message}" for where, finding in findings(comparison)],
        [
            *comparison.notes,
            *(f"{name}: {text}" for name, text in (comparison.versions | adapters(comparison)).items()),
        ],
    ):
        blocks.append("\n".join(f"- {markdown.escape(item)}" for item in items))
    rows = ([spec, text.replace("`", "")] for spec, text in advice(comparison))
    return "\n\n".join(filter(None, [*blocks, markdown.table(("target", "advice"), rows)])) + "\n"


@dataclass(frozen=True)
class Point:
    """Places are in percent of the plot, from its top left."""

    x: float
    y: float
    label_y: float
    export: ComparedExport
    median_ms: float
    right: bool


@dataclass(frozen=True)
class Scatter:
    points: list[Point]
    times: list[tuple[float, str]]
    cosines: list[tuple[float, str]]


def scatter(exports: Sequence[ComparedExport], index: int) -> Scatter | None:
    """Fidelity, by its count of nines, against the median time on one target."""
    timed = [(each, ms) for each in exports if each.cosine is not None and (ms := each.targets[index].median_ms)]
    if not timed:
        return None
    slowest = max(ms for _, ms in timed)
    power = 10 ** math.floor(math.log10(slowest / 3))
    step = next(each * power for each in (1, 2, 5, 10) if 4 * each * power > slowest)

    def height(cosine: float) -> float:
        nines = -math.log10(min(max(1 - cosine, 10.0**-_NINES), 1))
        return round(100 * (1 - nines / _NINES), 1)

    points: list[Point] = []
    for export, ms in sorted(timed, key=lambda each: -(each[0].cosine or 0)):
        x, y = round(25 * ms / step, 1), height(export.cosine or 0)
        label_y = max([y, *(each.label_y + _LABEL_HEIGHT for each in points if abs(each.x - x) < 40)])
        points.append(Point(x, y, label_y, export, ms, export.faithful and passes(export.targets[index].status)))
    cosines = [(height(1 - 0.1**nines), f"{1 - 0.1**nines:.{nines}f}") for nines in range(_NINES)]
    times = [(25.0 * tick, duration_text(tick * step) if tick else "0") for tick in range(5)]
    return Scatter(points, times, [*cosines, (0.0, "1")])


def as_html(comparison: Comparison) -> str:
    helpers = (head, fidelity_text, figures, scatter, cosine_text)
    return page(
        "compare.html",
        comparison=comparison,
        headline=headline(comparison),
        advice=list(advice(comparison)),
        findings=list(findings(comparison)),
        facts=comparison.versions | adapters(comparison),
        title_of=_title,
        **{each.__name__: each for each in helpers},
    )
