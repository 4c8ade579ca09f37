"""The chart of `parity compare`: each export's fidelity on a target, against its time there."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

from parity.records.comparison import ComparedExport
from parity.records.status import passes
from parity.report.charts import duration_text

_NINES = 5  # A cosine with more of them is drawn as 1.
# The room that a point or its number takes on a phone, in percent of the plot.
_MARK_WIDTH = 7.0
_MARK_HEIGHT = 8.0
# Steps of that size from a point. Of equally near ones, that to its right comes first.
_NEAREST_FIRST = sorted(itertools.product(range(-8, 9), repeat=2), key=lambda step: (math.hypot(*step), -step[0]))


@dataclass(frozen=True)
class PlottedExport:
    """Places are in percent of the plot, from its top left. The label is its number in the legend."""

    number: int
    name: str
    cosine: float
    median_ms: float
    right: bool
    place: tuple[float, float]
    label_place: tuple[float, float]


@dataclass(frozen=True)
class ExportChart:
    points: list[PlottedExport]
    times: list[tuple[float, str]]
    cosines: list[tuple[float, str]]


def export_chart(exports: Sequence[ComparedExport], index: int) -> ExportChart | None:
    """The chart for the target at `index`, or None if nothing was timed there."""
    timed = [(export, *found) for export in exports if (found := _measured(export, index))]
    if not timed:
        return None
    step = _tick_step(max(ms for _, _, ms in timed))
    places = [(round(25 * ms / step, 1), _height(cosine)) for _, cosine, ms in timed]
    taken = list(places)
    points = []
    for number, ((export, cosine, ms), place) in enumerate(zip(timed, places, strict=True), 1):
        label_place = _free_place_near(place, taken)
        taken.append(label_place)
        right = export.faithful and passes(export.targets[index].status)
        points.append(PlottedExport(number, export.name, cosine, ms, right, place, label_place))
    cosines = [(_height(1 - 0.1**nines), f"{1 - 0.1**nines:.{nines}f}") for nines in range(_NINES)]
    times = [(25.0 * tick, duration_text(tick * step) if tick else "0") for tick in range(5)]
    return ExportChart(points, times, [*cosines, (0.0, "1")])


def _measured(export: ComparedExport, index: int) -> tuple[float, float] | None:
    """The cosine of what the target itself computed, and its median time.

    The CPU's cosine stands in only where the target agrees with the CPU.
    """
    target = export.targets[index]
    cosine = export.cosine if target.cosine is None and passes(target.status) else target.cosine
    if cosine is None or not target.median_ms:
        return None
    return 0.0 if math.isnan(cosine) else cosine, target.median_ms


def _tick_step(slowest: float) -> float:
    """A round time, of which four reach past the slowest."""
    power = 10.0 ** math.floor(math.log10(slowest / 3))
    return next(each * power for each in (1, 2, 5, 10) if 4 * each * power > slowest)


def _height(cosine: float) -> float:
    nines = -math.log10(min(max(1 - cosine, 10.0**-_NINES), 1))
    return round(100 * (1 - nines / _NINES), 1)


def _free_place_near(place: tuple[float, float], taken: Sequence[tuple[float, float]]) -> tuple[float, float]:
    """The nearest place inside the plot at which a label covers no point and no other label."""
    for across, down in _NEAREST_FIRST:
        x = round(place[0] + across * _MARK_WIDTH, 1)
        y = round(place[1] + down * _MARK_HEIGHT, 1)
        apart = all(abs(x - other[0]) > _MARK_WIDTH - 1 or abs(y - other[1]) > _MARK_HEIGHT - 1 for other in taken)
        if apart and 0 <= x <= 100 and 0 <= y <= 100:
            return x, y
    return place
