"""The small summaries that reports draw for an output that differs."""

from __future__ import annotations

import math

import numpy as np

from parity.judge.blocks import BLOCK, plain_number
from parity.records.jobs import Array
from parity.records.results import Element, Heatmap, Histogram

_EDGES = (0.0, 1e-7, 1e-6, 1e-5, 1e-4, 1e-3, 1e-2, 1e-1, 1.0)
_ROWS = 24
_COLUMNS = 48
_WORST = 5


def element_at(got: Array, expected: Array, flat_index: int) -> Element:
    index = tuple(int(each) for each in np.unravel_index(flat_index, got.shape))
    values = plain_number(got[index]), plain_number(expected[index])
    shown = [f"{value:.8g}" if isinstance(value, float) else str(value) for value in values]
    return Element(index, *values, f"got {shown[0]}, expected {shown[1]}")


class Pictures:
    """Takes a tensor's errors in blocks of `block_size`, in order."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        self._size = math.prod(shape)
        width = shape[-1] if shape else 1
        self._wrapped = not 1 < width <= BLOCK or width == self._size
        self._width = 1 if self._wrapped else width
        self._lines = self._size // self._width
        bands = min(self._lines, _ROWS * _COLUMNS if self._wrapped else _ROWS)
        self._band_lines = math.ceil(self._lines / bands)
        self._bands = np.zeros((math.ceil(self._lines / self._band_lines), self._width), "f4")
        self._above = [0] * len(_EDGES)
        self._worst: list[tuple[float, int]] = []
        self.block_size = BLOCK // self._width * self._width

    def add(self, start: int, errors: Array, largest: float) -> None:
        if largest == 0:
            return
        for position, edge in enumerate(_EDGES):
            if edge < largest:
                self._above[position] += int(np.count_nonzero(errors > edge))
        self._add_to_bands(start // self._width, errors.reshape(-1, self._width))
        bar = self._worst[-1][0] if len(self._worst) == _WORST else 0.0
        if largest > bar:
            places = np.flatnonzero(errors > bar)
            places = places[np.argsort(-errors[places], kind="stable")[:_WORST]]
            found = [(float(errors[place]), start + int(place)) for place in places]
            self._worst = sorted(self._worst + found, key=lambda each: -each[0])[:_WORST]

    def _add_to_bands(self, first_line: int, lines: Array) -> None:
        first = first_line // self._band_lines
        last = (first_line + len(lines) - 1) // self._band_lines
        starts = np.maximum(np.arange(first, last + 1) * self._band_lines - first_line, 0)
        if self._wrapped:
            maxima = np.maximum.reduceat(lines[:, 0], starts)[:, None]
        else:
            maxima = np.stack([part.max(axis=0) for part in np.split(lines, starts[1:])])
        self._bands[first : last + 1] = np.maximum(self._bands[first : last + 1], maxima)

    def count_above(self, edge: float) -> int:
        return self._above[_EDGES.index(edge)]

    def worst(self, got: Array, expected: Array) -> tuple[Element, ...]:
        return tuple(element_at(got, expected, index) for _, index in self._worst)

    def histogram(self) -> Histogram:
        counts = np.diff([0, *self._above[::-1], self._size])[::-1]
        return Histogram(_EDGES, tuple(int(count) for count in counts))

    def heatmap(self) -> Heatmap:
        if self._wrapped:
            rows = [self._bands[at : at + _COLUMNS, 0] for at in range(0, len(self._bands), _COLUMNS)]
        else:
            starts = np.arange(0, self._width, math.ceil(self._width / _COLUMNS))
            rows = list(np.maximum.reduceat(self._bands, starts, axis=1))
        cells = tuple(tuple(float(f"{cell:.1e}") for cell in row.tolist()) for row in rows)
        return Heatmap(cells, "wrapped" if self._wrapped else "last-axis")
