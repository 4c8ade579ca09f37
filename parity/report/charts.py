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
# Errors are drawn by their power of ten.
_LEAST_POWER = -8
_MOST_POWER = 40
_AGREES_POWER = -4
_LEAST_JUMP = 0.5  # In powers of ten.
_JUMPS_SHOWN = 3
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
    """The start that the text shares with the reference, and its rest."""
    pairs = enumerate(zip(text, reference, strict=False))
    same = next((place for place, (ours, theirs) in pairs if ours != theirs), min(len(text), len(reference)))
    return text[:same], text[same:]


def _shade(error: float) -> str:
    return str(bisect_left(_EDGES, error)) if math.isfinite(error) else _NOT_FINITE


def _power_text(value: float) -> str:
    return f"{value:g}" if 0.01 <= value <= 100 else re.sub(r"e\+?(-?)0?", r"e\1", f"{value:.0e}")


@dataclass(frozen=True)
class Grid:
    """A heatmap as SVG paths."""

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
    """A bar for each bin, the largest errors first."""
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


@dataclass(frozen=True)
class _Axes:
    """Where a node and its error lie in the plot."""

    first_position: int
    span: int
    step: int  # The powers of ten between two ticks.
    top: int  # The power of the highest tick.
    ceiling: int  # The power at the top edge: a step above that tick where errors without a size are drawn.

    def height(self, power: float) -> float:
        return round(100 * (self.ceiling - power) / (self.ceiling - _LEAST_POWER), 1)

    def mark(self, point: DriftPoint, power: float) -> Mark:
        return Mark(round(100 * (point.position - self.first_position) / self.span, 2), self.height(power), point)

    def ticks(self) -> list[tuple[float, str]]:
        powers = range(self.top, _LEAST_POWER, -self.step)
        infinity = [(0.0, "∞")] if self.ceiling > self.top else []
        return [*infinity, *((self.height(power), _power_text(10.0**power)) for power in powers), (100, "0")]


def plot(drift: Sequence[DriftPoint], culprits: Collection[str]) -> Plot:
    """The error of each node along the graph."""
    sized = [point for point in drift if math.isfinite(point.error)]
    axes = _axes_for(drift, sized)
    dots = [axes.mark(point, _power_of(point)) for point in sized]
    beyond = [axes.mark(point, axes.ceiling) for point in drift if not math.isfinite(point.error)]
    rises = _rises(dots)
    blamed = sorted((mark for mark in dots + beyond if mark.point.node in culprits), key=lambda mark: mark.x)
    return Plot(
        dots=_dots_path(dots),
        beyond=_dots_path(beyond),
        worst_so_far="M0 100" + "".join(f"H{mark.x:g}V{mark.y:g}" for _, mark in rises) + "H100",
        ticks=axes.ticks(),
        agrees=axes.height(_AGREES_POWER),
        culprits=blamed[:_MARKS_SHOWN],
        jumps=_jumps(rises, beyond),
    )


def _power_of(point: DriftPoint) -> float:
    return min(math.log10(max(point.error, 10.0**_LEAST_POWER)), _MOST_POWER)


def _axes_for(drift: Sequence[DriftPoint], sized: Sequence[DriftPoint]) -> _Axes:
    highest = max(map(_power_of, sized), default=_LEAST_POWER)
    if highest <= 2:
        step = 2
    elif highest <= 12:
        step = 4
    else:
        step = 8
    top = math.ceil(max(highest, -2) / step) * step
    ceiling = top + step if len(sized) < len(drift) else top
    return _Axes(drift[0].position, max(drift[-1].position - drift[0].position, 1), step, top, ceiling)


def _dots_path(marks: Sequence[Mark]) -> str:
    return "".join(f"M{mark.x:g} {mark.y:g}h0" for mark in marks)


def _rises(dots: Sequence[Mark]) -> list[tuple[float, Mark]]:
    """Each node whose error is the largest so far, and by how many powers of ten."""
    rises = []
    highest = float(_LEAST_POWER)
    for mark in dots:
        power = _power_of(mark.point)
        if power > highest:
            rises.append((power - highest, mark))
            highest = power
    return rises


def _jumps(rises: Sequence[tuple[float, Mark]], beyond: Sequence[Mark]) -> list[DriftPoint]:
    """The steepest rises, and the first error that has no size, in the graph's order."""
    steep = sorted((each for each in rises if each[0] >= _LEAST_JUMP), key=lambda each: -each[0])
    marks = [*(mark for _, mark in steep[:_JUMPS_SHOWN]), *beyond[:1]]
    return sorted((mark.point for mark in marks), key=lambda point: point.position)
