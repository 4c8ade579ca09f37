"""The order in which --explore tries sizes, and a description of those at which a model fails."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, count, pairwise, zip_longest
from random import Random

from parity.model import walk
from parity.model.made_up import Style
from parity.model.model import Model, attributes
from parity.records.lists import first_few

# Kernels change paths at these sizes: a vector holds 4, and a tile or workgroup 8 to 256.
# Float16 counts exactly to 2,048, and a dispatch has at most 65,535 workgroups.
_POWERS_OF_TWO = tuple(2**power for power in range(2, 17))
_SMALL = range(1, 13)
_PRIMES = (13, 19, 23, 37, 61, 97, 251, 509, 1021, 4093)
_LARGEST = _POWERS_OF_TWO[-1] + 1


@dataclass(frozen=True)
class SizePoint:
    """A size for each free dimension, and the values that fill the inputs."""

    sizes: Mapping[str, int]
    style: Style = "ordinary"
    draw: int = 0  # Seeds the values.

    def at(self, dim: str, size: int) -> SizePoint:
        return SizePoint({**self.sizes, dim: size}, self.style, self.draw)


def strides_of(model: Model) -> list[int]:
    """Each stride and block size above 1, and their products along the graph."""
    stride_at: dict[str, int] = {}  # By tensor: the product of the strides that led to it.
    found = set()
    for node in walk.nested(model.nodes):
        settings = attributes(node)
        own = max([1, *settings.get("strides", ()), settings.get("blocksize", 1)])
        total = max((stride_at.get(name, 1) for name in node.input), default=1)
        if node.op_type not in ("ConvTranspose", "DepthToSpace"):
            total *= own
        stride_at |= dict.fromkeys(node.output, total)
        found |= {own, total}
    return sorted(found - {1})


def sizes_to_try(strides: Sequence[int], span: tuple[int, int] | None) -> list[list[int]]:
    """The sizes for one dimension, in two ascending rounds: one that climbs quickly, and one that fills in."""
    low, high = span or (1, _LARGEST)
    multiples = [stride * times for stride in strides for times in (1, 2, 3)]
    climbing = {1, 3, *(power_of_two + 1 for power_of_two in _POWERS_OF_TWO[1:]), *multiples[-3:], low, high}
    climbing |= {2**power + 1 for power in range(17, high.bit_length())}
    around = {size + step for size in (*_POWERS_OF_TWO, *multiples) for step in (-1, 0, 1)}
    filling = {*around, *_PRIMES, *(low - 1 + size for size in _SMALL), high - 1} - climbing
    return [sorted(size for size in sizes if low <= size <= high) for sizes in (climbing, filling)]


def plan(
    base: SizePoint, rounds: Mapping[str, Sequence[Sequence[int]]], styles: Sequence[Style], seed: int
) -> Iterator[SizePoint]:
    """The points to try, without end: each style, then each dimension on its own, and then random mixes."""
    for style in styles:
        yield SizePoint(base.sizes, style)
    for sizes_by_dim in zip(*rounds.values(), strict=True):
        yield from _one_at_a_time(base, list(rounds), sizes_by_dim)
    random = Random(seed)
    known = {dim: sorted(chain(*each)) for dim, each in rounds.items()}
    for draw in count(1):
        drawn = {dim: _near(random, sizes) for dim, sizes in known.items() if random.random() < 0.7}
        yield SizePoint({**base.sizes, **drawn}, random.choice(styles), draw)


def _one_at_a_time(base: SizePoint, dims: Sequence[str], sizes_by_dim: Sequence[Sequence[int]]) -> Iterator[SizePoint]:
    for sizes in zip_longest(*sizes_by_dim):
        for dim, size in zip(dims, sizes, strict=True):
            if size is not None:
                yield base.at(dim, size)
        # Height and width often have to be equal, so all dimensions but the batch are also changed together.
        if len(set(sizes[1:])) == 1 and sizes[1]:
            yield SizePoint({**base.sizes, **dict.fromkeys(dims[1:], sizes[1])})


def _near(random: Random, sizes: Sequence[int]) -> int:
    """Draws one of the sizes, mostly a small one, or now and then a size between two of them."""
    position = math.floor(len(sizes) * random.random() ** 2)
    if random.random() < 0.3:
        previous = sizes[max(position - 1, 0)]
        return random.randint(previous, sizes[position])
    return sizes[position]


def where(label: str, failing: Collection[int], passing: Collection[int]) -> str:
    """Describes the failing sizes of one dimension, as "from length 33". Empty if every size failed."""
    if not passing:
        return ""
    bad = sorted(failing)
    if len(bad) > 1 and max(passing) < bad[0]:
        return f"from {label} {bad[0]:,}"
    if len(bad) > 1 and min(passing) > bad[-1]:
        return f"up to {label} {bad[-1]:,}"
    step = math.gcd(*(later - earlier for earlier, later in pairwise(bad)))
    is_periodic = len(bad) > 2 and step > 1
    if is_periodic and not any(size >= bad[0] and (size - bad[0]) % step == 0 for size in passing):
        return f"at {label} {bad[0]:,}, {bad[0] + step:,}, {bad[0] + 2 * step:,}..."
    return f"at {label} {first_few([f'{size:,}' for size in bad], 6)}"
