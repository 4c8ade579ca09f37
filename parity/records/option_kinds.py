"""The kinds of value that options have, and how each is read from typed text, TOML or Python."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

EVERY_OUTPUT = "*"


@dataclass(frozen=True)
class Kind:
    read: Callable[[Any], Any]  # Raises TypeError or ValueError, saying what it expected.
    annotation: str  # What a keyword argument takes, in the aliases of keywords.py.
    flag_type: Any = str  # `bool` for a switch, and `list[str]` for a flag that can be repeated.
    choices: tuple[str, ...] = ()


def one_of(*choices: str) -> Kind:
    literals = ", ".join(f'"{choice}"' for choice in choices)
    return Kind(lambda value: str(value).lower(), f"Literal[{literals}]", choices=choices)


def whole_from(least: int) -> Kind:
    return Kind(_whole(least), "int | str")


def _whole(least: int) -> Callable[[Any], int]:
    def read(value: Any) -> int:
        if not re.fullmatch(r"\d+", str(value).strip()) or int(value) < least:
            raise ValueError(f"expected a whole number from {least} up")
        return int(value)

    return read


def _limit(value: Any) -> float:
    if not 0 <= float(value) < math.inf:
        raise ValueError("expected a number from 0 up")
    return float(value)


def _share(value: Any) -> float:
    if not 0 <= float(value) <= 1:
        raise ValueError("expected a number from 0 to 1")
    return float(value)


def _seconds(value: Any) -> float:
    if not 0 < float(value) <= 1e6:
        raise ValueError("expected seconds, above 0 and up to a million")
    return float(value)


def _switch(value: Any) -> bool:
    if not isinstance(value, bool):
        raise TypeError("expected true or false")
    return value


def _shape(value: Any) -> tuple[int, ...]:
    sizes = value
    if isinstance(value, str):
        inner = value.strip().strip("[]()").strip().rstrip(",")
        sizes = re.split(r"\s*[,xX\u00d7]\s*", inner) if inner else []
    try:
        return tuple(map(_whole(0), sizes))
    except (TypeError, ValueError):
        raise ValueError("expected sizes such as 1x3x224x224") from None


def _range(value: Any) -> tuple[float, float]:
    ends = value.strip("[]() ").replace(",", ":").split(":") if isinstance(value, str) else value
    if len(ends) != 2 or not -math.inf < float(ends[0]) <= float(ends[1]) < math.inf:
        raise ValueError("expected LOW:HIGH, such as 0:1")
    return float(ends[0]), float(ends[1])


def _size_range(value: Any) -> tuple[int, int]:
    sizes = [_whole(0)(end) for end in (value.split(":") if isinstance(value, str) else value)]
    if len(sizes) != 2 or sizes[0] > sizes[1]:
        raise ValueError("expected LOW:HIGH, such as 1:512")
    return sizes[0], sizes[1]


def _size_or_range(value: Any) -> int | tuple[int, int]:
    return _size_range(value) if isinstance(value, list | tuple) or ":" in str(value) else _whole(0)(value)


def _texts(value: Any) -> tuple[str, ...]:
    """A Path is never the text itself, so it is written in a way that no sentence is."""
    values = value if isinstance(value, list | tuple) else [value]
    return _one_or_more([os.path.join(os.curdir, each) if isinstance(each, os.PathLike) else each for each in values])  # noqa: PTH118


def _one_or_more(value: Any) -> tuple[str, ...]:
    return tuple(map(os.fspath, value if isinstance(value, list | tuple) else [value]))


def _bytes(value: Any) -> int:
    match = re.fullmatch(r"(\d+(?:\.\d+)?)\s*([kmg]?)(?:i?b)?", str(value).strip().lower())
    if not match or float(match[1]) == 0:
        raise ValueError("expected a size such as 512MB or 2GB")
    return int(float(match[1]) * 1024 ** " kmg".index(match[2] or " "))


def _setting(value: Any) -> str:
    if isinstance(value, list | tuple):
        return "\n".join(map(str, value))
    return str(int(value) if isinstance(value, bool) else value)


def _targets(value: Any) -> tuple[str, ...]:
    specs = (value,) if isinstance(value, str) else tuple(value)
    if not specs or not all(isinstance(spec, str) for spec in specs):
        raise ValueError("expected one or more targets, such as web or native")
    return tuple(dict.fromkeys(specs))


def _by_name(
    read: Callable[[Any], Any],
    *,
    bare: bool = False,
    split: Callable[[str, str], Sequence[str]] = str.rpartition,
) -> Callable[[Any], dict[str, Any]]:
    """Reads a mapping, or NAME=VALUE texts. With `bare`, a value alone stands for every output."""

    def read_all(value: Any) -> dict[str, Any]:
        if isinstance(value, Mapping):
            return {str(name): read(item) for name, item in value.items()}
        named = {}
        for text in value if isinstance(value, list | tuple) else [value]:
            name, equals, item = split(str(text), "=")
            if not (equals and name) and not bare:
                raise ValueError("expected NAME=VALUE")
            named[name or EVERY_OUTPUT] = read(item)
        return named

    return read_all


NAME = Kind(os.fspath, "str")
PATH = Kind(os.fspath, "PathText")
NUMBER_OR_NAME = Kind(str, "int | str")
SWITCH = Kind(_switch, "bool", bool)
SECONDS = Kind(_seconds, "float | str")
LIMIT = Kind(_limit, "float | str")
BYTES = Kind(_bytes, "int | str")
TARGETS = Kind(_targets, "Text", list[str])
TEXTS = Kind(_texts, "Text", list[str])
PATHS = Kind(_one_or_more, "PathText | Sequence[PathText]", list[str])
SHAPES = Kind(_by_name(_shape), "Mapping[str, Sequence[int] | str] | Text", list[str])
SIZES = Kind(_by_name(_size_or_range), "Mapping[str, int | Sequence[int] | str] | Text", list[str])
SIZE_RANGES = Kind(_by_name(_size_range), "Mapping[str, Sequence[int] | str] | Text", list[str])
RANGES = Kind(_by_name(_range), "Mapping[str, Sequence[float] | str] | Text", list[str])
LIMITS = Kind(_by_name(_limit, bare=True), "Limits", list[str])
SHARES = Kind(_by_name(_share, bare=True), "Limits", list[str])
ENTRIES = Kind(_by_name(_setting, split=str.partition), "Entries", list[str])
