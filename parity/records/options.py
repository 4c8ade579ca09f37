"""Every option of a check, as the API, the command line and the settings file all name it."""

from __future__ import annotations

import dataclasses
import math
import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from parity.records.errors import UsageError, unknown_name

EVERY_OUTPUT = "*"
CHOICES: dict[str, tuple[str, ...]] = {
    "allow_fallback": ("none", "shape", "some", "all"),
    "replay": ("auto", "always", "never"),
    "adapter": ("auto", "hardware", "software"),
    "opt_level": ("disabled", "basic", "extended", "all"),
    "io": ("cpu", "gpu", "preallocated"),
    "device": ("cpu", "gpu", "npu", "auto"),
}


@dataclass(frozen=True)
class Machine:
    """The options that decide which worker is started. Checks that agree on them share workers."""

    browser: str | None = None
    headed: bool = False
    adapter: str = "auto"
    native_python: str | None = None
    ep: str | None = None
    device: str | None = None
    device_luid: str | None = None
    policy: str | None = None
    install_ep: bool = False
    fault: str | None = None


@dataclass(frozen=True)
class Options(Machine):
    targets: tuple[str, ...] = ("web", "native")
    reference: str | None = None
    timeout: float = 300.0
    allow_fallback: str = "some"
    shapes: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    dims: Mapping[str, int] = field(default_factory=dict)
    ranges: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    seed: int = 0
    runs: int = 3
    rtol: Mapping[str, float] = field(default_factory=dict)
    atol: Mapping[str, float] = field(default_factory=dict)
    replay: str = "auto"
    replay_memory: int = 2**30
    repro: str | None = None
    ep_options: Mapping[str, str] = field(default_factory=dict)
    session_config: Mapping[str, str] = field(default_factory=dict)
    opt_level: str = "all"
    io: str = "cpu"
    keep_outputs: bool = False  # Each target's tensors stay in the result, in Python.
    text: tuple[str, ...] = ()
    image: tuple[str, ...] = ()
    audio: tuple[str, ...] = ()
    processor: str | None = None
    original: str | None = None  # The model that this one was exported from. Given as `reference`, where it is a file.
    min_cosine: Mapping[str, float] = field(default_factory=dict)
    min_top1: Mapping[str, float] = field(default_factory=dict)
    explore: float | None = None
    dim_ranges: Mapping[str, tuple[int, int]] = field(default_factory=dict)  # Given among `dims`, as LOW:HIGH.
    web_build: str | None = None  # The spec that a bare `web` stands for. A captured case gives its app's.
    project_builds: Mapping[str, str] = field(default_factory=dict)  # Specs that a bare `web` was split into, and why.

    def updated(self, **changes: Any) -> Options:
        """These options with others laid over them, each checked. None leaves an option as it is."""
        return dataclasses.replace(self, **read_options(changes))

    @property
    def machine(self) -> Machine:
        return Machine(**{item.name: getattr(self, item.name) for item in dataclasses.fields(Machine)})

    def tolerance(self, output: str) -> tuple[float, float] | None:
        """The user's (rtol, atol) for an output, if they gave either."""
        rtol, atol = (limits.get(output, limits.get(EVERY_OUTPUT)) for limits in (self.rtol, self.atol))
        return None if rtol is None and atol is None else (rtol or 0.0, atol or 0.0)


OPTION_NAMES = tuple(item.name for item in dataclasses.fields(Options) if item.name != "project_builds")


def read_options(given: Mapping[str, Any]) -> dict[str, Any]:
    """The fields that these options set. None sets nothing."""
    read = {name: read_option(name, value) for name, value in given.items() if value is not None}
    if ranges := {name: size for name, size in read.get("dims", {}).items() if isinstance(size, tuple)}:
        read["dims"] = {name: size for name, size in read["dims"].items() if name not in ranges}
        read["dim_ranges"] = {**read.get("dim_ranges", {}), **ranges}
    if names_a_model(read.get("reference", "")):
        read["original"] = read.pop("reference")
    return read


def names_a_model(reference: str) -> bool:
    return bool(re.search(r"\.(onnx|ort)$|^(hf|https?):", reference.strip(), re.IGNORECASE))


def read_option(name: str, value: Any) -> Any:
    """An option's value from any form that users give: typed text, TOML or Python."""
    if name not in OPTION_NAMES:
        raise unknown_name("option", name, OPTION_NAMES)
    if name in CHOICES:
        if str(value).lower() not in CHOICES[name]:
            raise unknown_name(f"value of {name}", str(value), CHOICES[name])
        return str(value).lower()
    try:
        return _READERS.get(name, os.fspath)(value)
    except (TypeError, ValueError, OverflowError) as error:
        raise UsageError(f"Bad value for {name.replace('_', '-')}, {value!r}: {error}.") from error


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


def _named(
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


_READERS: dict[str, Callable[[Any], Any]] = {
    "targets": _targets,
    "timeout": _seconds,
    "headed": _switch,
    "keep_outputs": _switch,
    "install_ep": _switch,
    "device_luid": str,
    "shapes": _named(_shape),
    "dims": _named(_size_or_range),
    "dim_ranges": _named(_size_range),
    "explore": _seconds,
    "text": _texts,
    "image": _one_or_more,
    "audio": _one_or_more,
    "min_cosine": _named(_share, bare=True),
    "min_top1": _named(_share, bare=True),
    "ranges": _named(_range),
    "seed": _whole(0),
    "runs": _whole(1),
    "rtol": _named(_limit, bare=True),
    "atol": _named(_limit, bare=True),
    "replay_memory": _bytes,
    "ep_options": _named(_setting, split=str.partition),
    "session_config": _named(_setting, split=str.partition),
}
