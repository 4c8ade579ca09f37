"""The geometry of the HTML report's charts. Their colours are the style sheet's, so that they follow the theme."""

from __future__ import annotations

import itertools
import math
import re
from bisect import bisect_left
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from parity.records.results import DriftPoint, Element, Heatmap, Histogram

_EDGES = (0.0, 1e-7, 1e-6, 1e-5, 1e-4, 1e-3, 1e-2, 1e-1, 1.0)  # A shade for each bin, and one for what lies above.
_NOT_FINITE = "nan"
_LEAST_POWER, _MOST_POWER, _AGREES_POWER = -8, 40, -4
_MARKS_SHOWN = 40


def share_text(share: float | None) -> str:
    if share is None or math.isnan(share):
        return "-"
    return "<0.1%" if 0 < share < 0.001 else f"{share:.1%}"


def duration_text(milliseconds: float | None) -> str:
    if milliseconds is None:
        return "-"
    return f"{milliseconds:.3g} ms" if milliseconds < 999 else f"{milliseconds / 1000:,.1f} s"


def element_texts(element: Element) -> tuple[str, str] | None:
    """The value got and the value expected. None if one reads as NaN, as an infinity does once it was in JSON."""
    values = (element.got, element.expected)
    if any(isinstance(value, float) and math.isnan(value) for value in values):
        return None
    got, expected = (f"{value:.8g}" if isinstance(value, float) else str(value) for value in values)
    return got, expected


def split_at_difference(text: str, reference: str) -> tuple[str, str]:
    same = sum(1 for _ in itertools.takewhile(bool, map(str.__eq__, text, reference)))
    return text[:same], text[same:]


def _shade(error: float) -> str:
    return str(bisect_left(_EDGES, error)) if math.isfinite(error) else _NOT_FINITE


def _power_text(value: float) -> str:
    return f"{value:g}" if 0.01 <= value <= 100 else re.sub(r"e\+?(-?)0?", r"e\1", f"{value:.0e}")


@dataclass(frozen=True)
class Grid:
    columns: int
    rows: int
    paths: dict[str, str]  # By shade.
    worst: tuple[int, int]  # Column and row.


def grid(heatmap: Heatmap) -> Grid | None:
    cells = [(x, y, error) for y, row in enumerate(heatmap.cells) for x, error in enumerate(row)]
    if not cells:
        return None
    paths: dict[str, str] = {}
    for (y, shade), group in itertools.groupby(cells, key=lambda cell: (cell[1], _shade(cell[2]))):
        run = list(group)
        paths[shade] = f"{paths.get(shade, '')}M{run[0][0]} {y}h{len(run)}v1h-{len(run)}z"
    x, y, _ = max(cells, key=lambda cell: cell[2] if math.isfinite(cell[2]) else math.inf)
    return Grid(max(map(len, heatmap.cells)), len(heatmap.cells), paths, (x, y))


@dataclass(frozen=True)
class Bar:
    label: str
    shade: str
    count: int
    percent: float  # Of the longest bar.


def bars(histogram: Histogram) -> list[Bar]:
    """The largest errors first."""
    if not histogram.edges:
        return []
    labels = [f"≤ {_power_text(edge)}" if edge else "exact" for edge in histogram.edges]
    labels.append(f"> {_power_text(histogram.edges[-1])}")
    shades = [*map(_shade, histogram.edges), str(len(_EDGES))]
    longest = max([*histogram.counts, 1])
    found = zip(labels, shades, histogram.counts, strict=False)
    return [Bar(label, shade, count, round(100 * count / longest, 1)) for label, shade, count in found][::-1]


@dataclass(frozen=True)
class Mark:
    x: float
    y: float
    point: DriftPoint


@dataclass(frozen=True)
class Plot:
    """Places are in percent of the plot, from its top left."""

    dots: str  # A path with a dot for each node.
    beyond: str  # The same for nodes whose difference has no size: in integers, NaN or infinity.
    worst_so_far: str
    ticks: list[tuple[float, str]]
    agrees: float  # Outputs that stay below this height match.
    culprits: list[Mark]
    jumps: list[DriftPoint]  # Where the error grows most: the chart's gist, in words.


def plot(drift: Sequence[DriftPoint], culprits: Collection[str]) -> Plot:
    sized = [point for point in drift if math.isfinite(point.error)]
    powers = [min(math.log10(max(point.error, 10.0**_LEAST_POWER)), _MOST_POWER) for point in sized]
    highest = list(itertools.accumulate(powers, max, initial=float(_LEAST_POWER)))
    step = 2 if highest[-1] <= 2 else 4 if highest[-1] <= 12 else 8
    top = math.ceil(max(highest[-1], -2) / step) * step
    ceiling = top + step * (len(sized) < len(drift))
    start, span = drift[0].position, max(drift[-1].position - drift[0].position, 1)

    def height(power: float) -> float:
        return round(100 * (ceiling - power) / (ceiling - _LEAST_POWER), 1)

    def mark(point: DriftPoint, power: float) -> Mark:
        return Mark(round(100 * (point.position - start) / span, 2), height(power), point)

    dots = list(map(mark, sized, powers))
    beyond = [mark(point, ceiling) for point in drift if not math.isfinite(point.error)]
    rises = [(after - before, mark(p, after)) for p, before, after in zip(sized, highest, highest[1:], strict=False)]
    steepest = sorted((each for each in rises if each[0] >= 0.5), key=lambda each: -each[0])[:3]
    ticks = [(height(power), _power_text(10.0**power)) for power in range(top, _LEAST_POWER, -step)]
    return Plot(
        dots="".join(f"M{each.x:g} {each.y:g}h0" for each in dots),
        beyond="".join(f"M{each.x:g} {each.y:g}h0" for each in beyond),
        worst_so_far="M0 100" + "".join(f"H{each.x:g}V{each.y:g}" for rise, each in rises if rise) + "H100",
        ticks=[*[(0.0, "∞")] * bool(beyond), *ticks, (100, "0")],
        agrees=height(_AGREES_POWER),
        culprits=sorted((m for m in dots + beyond if m.point.node in culprits), key=lambda m: m.x)[:_MARKS_SHOWN],
        jumps=sorted((each.point for each in [*(m for _, m in steepest), *beyond[:1]]), key=lambda p: p.position),
    )
