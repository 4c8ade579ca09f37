"""The sizes at which kernels change, in the order that they are worth trying, and words for where a fault lies."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import count, pairwise, zip_longest
from random import Random

from parity.model import walk
from parity.model.made_up import Style
from parity.model.model import Model, attributes
from parity.records.lists import first_few

# Vectors hold 4, tiles and workgroups 8 to 256. Float16 counts to 2,048, and a dispatch to 65,535.
_EDGES = tuple(2**power for power in range(2, 17))
_SMALL = range(1, 13)
_PRIMES = (13, 19, 23, 37, 61, 97, 251, 509, 1021, 4093)
_LARGEST = _EDGES[-1] + 1


@dataclass(frozen=True)
class Point:
    """A size for each free dimension, and the values that fill the inputs."""

    sizes: Mapping[str, int]
    style: Style = "ordinary"
    draw: int = 0  # Seeds the values.

    def at(self, dim: str, size: int) -> Point:
        return Point({**self.sizes, dim: size}, self.style, self.draw)


def strides_of(model: Model) -> list[int]:
    """Each stride and block size, and what they come to along the graph."""
    reach: dict[str, int] = {}
    found = set()
    for node in walk.nested(model.nodes):
        settings = attributes(node)
        own = max([1, *settings.get("strides", ()), settings.get("blocksize", 1)])
        total = max((reach.get(name, 1) for name in node.input), default=1)
        total *= 1 if node.op_type in ("ConvTranspose", "DepthToSpace") else own
        reach |= dict.fromkeys(node.output, total)
        found |= {own, total}
    return sorted(found - {1})


def sizes_to_try(strides: Sequence[int], span: tuple[int, int] | None) -> list[list[int]]:
    """In two rounds: one that climbs quickly, and one that fills in. Each ascends."""
    low, high = span or (1, _LARGEST)
    multiples = [stride * times for stride in strides for times in (1, 2, 3)]
    climbing = {1, 3, *(edge + 1 for edge in _EDGES[1:]), *multiples[-3:], low, high}
    climbing |= {2**power + 1 for power in range(17, high.bit_length())}
    around = {size + step for size in (*_EDGES, *multiples) for step in (-1, 0, 1)}
    filling = {*around, *_PRIMES, *(low - 1 + size for size in _SMALL), high - 1} - climbing
    return [sorted(size for size in sizes if low <= size <= high) for sizes in (climbing, filling)]


def plan(
    base: Point, rounds: Mapping[str, Sequence[Sequence[int]]], styles: Sequence[Style], seed: int
) -> Iterator[Point]:
    """Each style, then each dimension on its own, and then without end several at once."""
    yield from (Point(base.sizes, style) for style in styles)
    for sizes in zip(*rounds.values(), strict=True):
        for row in zip_longest(*sizes):
            yield from (base.at(dim, size) for dim, size in zip(rounds, row, strict=True) if size is not None)
            if len(row) > 1 and len(set(row[1:])) == 1 and row[1]:  # Heights and widths often have to be equal.
                yield Point({**base.sizes, **dict.fromkeys(list(rounds)[1:], row[1])})
    random = Random(seed)
    known = {dim: sorted(size for sizes in each for size in sizes) for dim, each in rounds.items()}
    for draw in count(1):
        drawn = {dim: _near(random, each) for dim, each in known.items() if random.random() < 0.7}
        yield Point({**base.sizes, **drawn}, random.choice(styles), draw)


def _near(random: Random, sizes: Sequence[int]) -> int:
    """Mostly a small one of these, and sometimes one between two."""
    position = math.floor(len(sizes) * random.random() ** 2)
    return random.randint(sizes[max(position - 1, 0)], sizes[position]) if random.random() < 0.3 else sizes[position]


def where(label: str, failing: Collection[int], passing: Collection[int]) -> str:
    """The pattern in the sizes of one dimension that were tried. Empty if it makes no difference."""
    if not passing:
        return ""
    bad = sorted(failing)
    if len(bad) > 1 and max(passing) < bad[0]:
        return f"from {label} {bad[0]:,}"
    if len(bad) > 1 and min(passing) > bad[-1]:
        return f"up to {label} {bad[-1]:,}"
    step = math.gcd(*(later - earlier for earlier, later in pairwise(bad)))
    if len(bad) > 2 and step > 1 and all(size < bad[0] or (size - bad[0]) % step for size in passing):
        return f"at {label} {bad[0]:,}, {bad[0] + step:,}, {bad[0] + 2 * step:,}..."
    return f"at {label} {first_few([f'{size:,}' for size in bad], 6)}"
