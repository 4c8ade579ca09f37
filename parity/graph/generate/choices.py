"""The named decisions that make one operator's node, so that it can be made again, or made simpler."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from random import Random
from typing import Any, Literal, TypeVar

T = TypeVar("T")
Kind = Literal["option", "number", "size"]

# Kernels work on vectors of 4 and tiles of 8 to 64. Float16 counts to 2,048, and a dispatch to 65,535.
_SIZES = (
    (86, (1, 1, 2, 2, 3, 3, 4, 4, 5, 6, 7, 8, 9)),
    (11, (12, 13, 15, 16, 17, 31, 32, 33)),
    (2, (63, 64, 65, 127, 128, 129, 257)),
    (1, (1025, 2048, 2049, 65537)),
)
_SIZE_WEIGHTS = [weight for weight, _ in _SIZES]


class UnfitError(Exception):
    """These choices make no valid graph."""


@dataclass(frozen=True)
class MadeChoice:
    """The value that a named choice was given, and the simplest that it could have had."""

    value: Any
    simplest: Any
    kind: Kind = "option"


class Choices:
    """Makes named choices, and records each in `made`.

    An `imposed` value is always used. One that is `given` is used if it is still among the options. Any other is drawn
    from `random`, or without that is the simplest.
    """

    def __init__(self, given: Mapping[str, Any], random: Random | None, imposed: Mapping[str, Any]) -> None:
        self._given = given
        self._random = random
        self._imposed = imposed
        self.made: dict[str, MadeChoice] = {}

    def pick(self, name: str, *options: T) -> T:
        """Chooses one of the options. The first is the simplest, and one that is repeated is likelier."""
        return self._choose(name, options, self._random.choice(options) if self._random else options[0])

    def chance(self, name: str, share: float = 0.5) -> bool:
        return self._choose(name, (False, True), bool(self._random and self._random.random() < share))

    def integer(self, name: str, least: int, most: int) -> int:
        if most < least:
            raise UnfitError
        drawn = self._random.randint(least, most) if self._random else least
        return self._choose(name, range(least, most + 1), drawn, "number")

    def size(self, name: str, most: int = 2**17) -> int:
        """Chooses the length of an axis: mostly a small one, and now and then one at the edge of a kernel's tile."""
        drawn = 1
        if self._random:
            _, sizes = self._random.choices(_SIZES, _SIZE_WEIGHTS)[0]
            drawn = self._random.choice(sizes)
        if drawn > most:
            drawn = 1 + drawn % most
        return self._choose(name, range(1, most + 1), drawn, "size")

    def axis(self, rank: int, name: str = "axis", least: int = 0) -> int:
        """Chooses an axis, counted from either end."""
        if name in self._imposed:
            return self.integer(name, -rank, rank - 1)
        axis = self.integer(name, least, rank - 1)
        return axis - rank if self.chance(f"negative {name}", 0.3) else axis

    def axes(self, rank: int) -> list[int]:
        """Chooses one axis or more, in ascending or descending order."""
        axes = [axis for axis in range(rank) if self.chance(f"on axis.{axis}", 0.4)]
        if not axes:
            axes = [self.integer("axis", 0, rank - 1)]
        if self.chance("negative axes", 0.3):
            axes = [axis - rank for axis in axes]
        if len(axes) > 1 and self.chance("unsorted axes", 0.3):
            axes.reverse()
        return axes

    def _choose(self, name: str, options: Sequence[T], drawn: T, kind: Kind = "option") -> T:
        if name in self._imposed:
            imposed: T = self._imposed[name]
            if name == "axis" and imposed not in options:
                raise UnfitError
            return imposed
        value = self.made[name].value if name in self.made else self._given.get(name, drawn)
        value = value if value in options else drawn
        self.made[name] = MadeChoice(value, options[0], kind)
        return value
