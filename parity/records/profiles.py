"""The devices that `--as` plays: those of profiles.json, a user's own file, or a result that a visitor sent back."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any

from parity.records import file_list
from parity.records.errors import UsageError, unknown_name
from parity.records.limits import MAX_DESCRIPTION_BYTES, size_text
from parity.records.results import Adapter, Result

EVERY_DEVICE = "all"
MINIMUM = "minimum"
FLOAT16 = "shader-f16"
SUBGROUPS = "subgroups"
BUFFER_SIZE = "maxBufferSize"
BINDING_SIZE = "maxStorageBufferBindingSize"
STORAGE_BUFFERS = "maxStorageBuffersPerShaderStage"
WORKGROUP_STORAGE = "maxComputeWorkgroupStorageSize"
INVOCATIONS = "maxComputeInvocationsPerWorkgroup"

_FEATURES = """bgra8unorm-storage clip-distances core-features-and-limits depth-clip-control depth32float-stencil8
    dual-source-blending float32-blendable float32-filterable indirect-first-instance primitive-index
    rg11b10ufloat-renderable texture-component-swizzle texture-compression-astc texture-compression-astc-sliced-3d
    texture-compression-bc texture-compression-bc-sliced-3d texture-compression-etc2 texture-formats-tier1
    texture-formats-tier2"""
_COMPUTE_FEATURES = (FLOAT16, SUBGROUPS, "subgroup-size-control", "timestamp-query")
_NAMES_IN_INFO = ("vendor", "architecture", "device", "description")
_SIZES_IN_INFO = ("subgroupMinSize", "subgroupMaxSize")
_KEYS = ("limits", "without", "info", "about", "sources")
_ROW = re.compile(r"(.+?) as ([^/\\]+)", re.DOTALL)


@dataclass(frozen=True)
class Profile:
    """It only takes away: an adapter keeps whatever it has less of."""

    name: str
    limits: dict[str, int] = field(default_factory=dict)
    without: tuple[str, ...] = ()
    info: dict[str, str] = field(default_factory=dict)  # What the adapter says that it is.
    # The least and the most. No adapter can be given another width, so the runtime is never told of one.
    subgroup_sizes: tuple[int, ...] = ()
    about: str = ""
    given: str = ""  # As `--as` takes it.

    def for_page(self) -> dict[str, Any]:
        """What web/probe/play.js takes."""
        return {"limits": self.limits, "without": list(self.without), "info": self.info}


def row_name(target: str, profile: Profile | None) -> str:
    """A target's spec or id, as that of the row in which it plays a device."""
    return f"{target} as {profile.name}" if profile else target


def split_row_name(row: str) -> tuple[str, str | None]:
    """The target, and the name of the device that it plays. A build's own path may hold " as "."""
    match = _ROW.fullmatch(row)
    source = row.partition("@")[2]
    if match is None or (source and os.path.exists(source)):  # noqa: PTH110 - Path raises on a name that is too long
        return row, None
    return match[1], match[2]


@cache
def catalogue() -> dict[str, Any]:
    """profiles.json, in which each figure names its source."""
    return dict(json.loads(Path(__file__).with_name("profiles.json").read_bytes()))


def guaranteed() -> dict[str, int]:
    """WebGPU's default limits, which every adapter has."""
    return dict(catalogue()["profiles"][MINIMUM]["limits"])


@cache
def built_in() -> dict[str, Profile]:
    return {name: _profile(name, data, name) for name, data in catalogue()["profiles"].items()}


def read_profiles(given: Iterable[str]) -> dict[str, Profile]:
    """By name, from what `--as` takes. Raises UsageError."""
    profiles: dict[str, Profile] = {}
    for text in given:
        for profile in _profiles_in(text):
            known = profiles.setdefault(profile.name, profile)
            if replace(known, given="") != replace(profile, given=""):
                both = f"{known.given} and {profile.given}"
                raise UsageError(f"{both} would both be played as '{profile.name}'. Give the file another name.")
    return profiles


def anchored_device(text: str, folder: Path) -> str:
    """What `--as` takes, with a file's path starting at this folder."""
    return str(folder / Path(text).expanduser()) if _is_a_file(text, folder) else text


def _is_a_file(text: str, folder: Path) -> bool:
    if text.strip().lower() in (EVERY_DEVICE, *built_in()):
        return False
    return bool(re.search(r"[./\\]", text)) or (bool(text) and os.path.lexists(folder / text))


def _profiles_in(text: str) -> list[Profile]:
    name = text.strip().lower()
    if name == EVERY_DEVICE:
        return list(built_in().values())
    if name in built_in():
        return [built_in()[name]]
    if _is_a_file(text, Path()):
        return [read_profile(text)]
    raise unknown_name("device", text, [*built_in(), EVERY_DEVICE])


def read_profile(file: str | os.PathLike[str]) -> Profile:
    """From a hand-written profile, or from the result of a check in the device's browser. Raises UsageError."""
    path = Path(file).expanduser()
    file_list.reads(path, "a device's profile")
    data = _json_in(path)
    if "kind" in data and "schema" in data:
        return profile_of(_browsers_adapter(Result.load(path), path), path.stem, os.fspath(file))
    try:
        return _profile(path.stem, data, os.fspath(file))
    except UsageError as error:
        raise UsageError(f"The profile {path}: {error}") from error


def profile_of(adapter: Adapter, name: str, given: str = "") -> Profile:
    """The device that an adapter is. Limits that are not known here are passed over."""
    defaults = guaranteed()
    limits = {
        limit: defaults[limit] if _is_worse(limit, value, defaults[limit]) else value
        for limit, value in adapter.limits.items()
        if limit in defaults
    }
    without = tuple(feature for feature in _COMPUTE_FEATURES if feature not in adapter.features)
    info = {"vendor": adapter.vendor, "architecture": adapter.architecture}
    return Profile(name, limits, without, info, adapter.subgroup_sizes, adapter.description, given)


def _json_in(path: Path) -> dict[str, Any]:
    try:
        if path.stat().st_size > MAX_DESCRIPTION_BYTES:
            raise UsageError(f"{path} is no profile: it is over {size_text(MAX_DESCRIPTION_BYTES)}.")
        content = path.read_bytes()
    except OSError as error:
        raise UsageError(f"Cannot read the profile {path}: {error.strerror}.") from error
    try:
        data = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise UsageError(f"The profile {path} is not JSON: {error}.") from error
    if not isinstance(data, dict):
        raise UsageError(f'The profile {path} must hold an object, such as {{"without": ["{FLOAT16}"]}}.')
    return data


def _browsers_adapter(result: Result, path: Path) -> Adapter:
    rows = (row for case in result.cases for row in case.targets if row.id.startswith("web") and not row.played_as)
    for row in rows:
        if row.adapter and row.adapter.limits:
            return row.adapter
    raise UsageError(f"{path} cannot be played: no web target in that result had a WebGPU adapter.")


def _profile(name: str, data: Mapping[str, Any], given: str) -> Profile:
    for key in data:
        if key not in _KEYS:
            raise unknown_name("key", key, _KEYS)
    info = _table(data, "info")
    return Profile(
        name=name,
        limits={limit: _limit(limit, value) for limit, value in _table(data, "limits").items()},
        without=_features(data.get("without")),
        info=_names(info),
        subgroup_sizes=_subgroup_sizes(info),
        about=str(data.get("about") or ""),
        given=given,
    )


def _table(data: Mapping[str, Any], key: str) -> Mapping[str, Any]:
    table = data.get(key)
    if not isinstance(table, dict | None):
        raise UsageError(f"`{key}` must be an object of names and values.")
    return table or {}


def _limit(name: str, value: Any) -> int:
    defaults = guaranteed()
    if name not in defaults:
        raise unknown_name("limit", name, defaults)
    number = _whole_number(name, value)
    if _is_worse(name, number, defaults[name]):
        side = "below" if number < defaults[name] else "above"
        raise UsageError(f"{name} is {number}, which is {side} WebGPU's default of {defaults[name]}. No device has it.")
    return number


def _is_worse(limit: str, value: int, other: int) -> bool:
    """Of an alignment, whose name begins with `min`, less is better."""
    return value > other if limit.startswith("min") else value < other


def _whole_number(name: str, value: Any) -> int:
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value <= 2**53 or value % 1:
        raise UsageError(f"{name} must be a whole number, and is {json.dumps(value):.40}.")
    return int(value)


def _features(given: Any) -> tuple[str, ...]:
    """A part of a name stands for each feature that has it, as `subgroup` does."""
    names = [] if given is None else given
    if not isinstance(names, list) or not all(isinstance(name, str) and name for name in names):
        raise UsageError(f'`without` must be a list of features, such as ["{FLOAT16}"].')
    known = [*_COMPUTE_FEATURES, *_FEATURES.split()]
    features = []
    for name in names:
        meant = [feature for feature in known if name in feature]
        if not meant and not name.startswith(("chromium-", "subgroup-")):
            raise unknown_name("feature", name, known)
        features += meant or [name]
    return tuple(dict.fromkeys(features))


def _names(info: Mapping[str, Any]) -> dict[str, str]:
    for key, value in info.items():
        if key not in (*_NAMES_IN_INFO, *_SIZES_IN_INFO):
            raise unknown_name("key of `info`", key, (*_NAMES_IN_INFO, *_SIZES_IN_INFO))
        if key in _NAMES_IN_INFO and not isinstance(value, str):
            raise UsageError(f"{key} must be a text, and is {json.dumps(value):.40}.")
    names = {key: info[key] for key in _NAMES_IN_INFO if key in info}
    if "vendor" in names:  # Browsers write it in lower case, and the runtime knows no other spelling.
        names["vendor"] = names["vendor"].strip().lower()
        names["architecture"] = names.get("architecture", "").strip().lower()
    return names


def _subgroup_sizes(info: Mapping[str, Any]) -> tuple[int, ...]:
    sizes = [_whole_number(key, info[key]) for key in _SIZES_IN_INFO if key in info]
    return (min(sizes), max(sizes)) if sizes else ()
