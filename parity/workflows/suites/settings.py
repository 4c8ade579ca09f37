"""[tool.parity] in pyproject.toml, and how it lies under what the user typed."""

from __future__ import annotations

import os
import re
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from parity.records import file_list
from parity.records.errors import UsageError, unknown_name
from parity.records.options import EVERY_OUTPUT, OPTION_NAMES, read_options
from parity.targets.spec import parse_spec

Layer = dict[str, Any]  # Options by name, each already read and checked.
_OWN_KEYS = ("baseline", "models")


def with_settings(typed: Mapping[str, Any], model: str | Path | None = None) -> Layer:
    """The typed flags over the project's settings, as `Checker(**options)` takes them.

    The settings may name inputs that this model lacks, so check it with `must_fit`.
    """
    settings = find_settings()
    return merge(settings.shared, *settings.for_model(model), read_layer(typed))


@dataclass(frozen=True)
class Settings:
    root: Path
    shared: Layer = field(default_factory=dict)
    models: dict[str, Layer] = field(default_factory=dict)  # By pattern, in the file's order.
    baseline: Path | None = None

    def for_model(self, model: str | Path | None, name: str = "") -> list[Layer]:
        """The overrides whose pattern fits a case's name, or the model's path or a folder on it, from the root."""
        names = {name, str(model or "")} - {""}
        if model:
            path = Path(os.path.abspath(model))  # noqa: PTH100 - links keep their name
            inside = path.relative_to(self.root) if path.is_relative_to(self.root) else path
            names |= {path.name, *(each.as_posix() for each in (inside, *inside.parents[:-1]))}
        return [
            layer
            for pattern, layer in self.models.items()
            if any(each == pattern or fnmatchcase(each, _plain(pattern)) for each in names)
        ]


def _plain(pattern: str) -> str:
    """`*` crosses folders already, so `**/` may stand for no folder at all."""
    return pattern.replace("\\", "/").replace("**/", "*").removeprefix("./").rstrip("/")


def read_layer(options: Mapping[str, Any]) -> Layer:
    return read_options(options)


def merge(*layers: Layer) -> Layer:
    """The later wins. Tables merge name by name, but a limit for every output replaces the earlier ones."""
    merged: Layer = {}
    for layer in layers:
        for name, value in layer.items():
            adds = isinstance(value, Mapping) and EVERY_OUTPUT not in value
            merged[name] = {**merged.get(name, {}), **value} if adds else value
    return merged


def find_settings(start: Path | None = None) -> Settings:
    """From the nearest pyproject.toml that has the table, in `start` or above it."""
    start = start or Path.cwd()
    for folder in (start, *start.parents):
        path = folder / "pyproject.toml"
        tools = _read_toml(path).get("tool") if path.is_file() else None
        if isinstance(tools, dict) and "parity" in tools:
            file_list.reads(path, "the project's settings")
            try:
                return _settings(tools["parity"], folder)
            except UsageError as error:
                raise UsageError(f"{path}: {error}") from error
    return Settings(start)


def _read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from error
    except UnicodeError as error:
        raise UsageError(f"{path} is not UTF-8, as TOML must be. Save it as UTF-8.") from error
    except tomllib.TOMLDecodeError as error:
        raise UsageError(f"{path} is not valid TOML: {error}.") from error


def _settings(table: Any, root: Path) -> Settings:
    shared = _layer(table, "[tool.parity]", root, _OWN_KEYS)
    models, baseline = table.get("models", {}), table.get("baseline")
    if not isinstance(models, dict):
        raise UsageError('`models` must hold a table for each model, such as [tool.parity.models."encoder.onnx"].')
    if not isinstance(baseline, str | None):
        raise UsageError("`baseline` must be the path of a file.")
    overrides = {key: _layer(each, f'[tool.parity.models."{key}"]', root) for key, each in models.items()}
    return Settings(root, shared, overrides, root / baseline if baseline else None)


def _layer(table: Any, where: str, root: Path, own: tuple[str, ...] = ()) -> Layer:
    if not isinstance(table, dict):
        raise UsageError(f"{where} must be a table.")
    given: Layer = {}
    for key, value in table.items():
        name = key.replace("-", "_")
        if name not in (*OPTION_NAMES, *own):
            known = [each if "_" in key else each.replace("_", "-") for each in (*OPTION_NAMES, *own)]
            raise unknown_name(f"{where} key", key, sorted(known))
        if name in given:
            raise UsageError(f"{where} sets {key} twice, once with - and once with _.")
        if name not in own:
            given[name] = _flat(value)
    layer = {name: _anchored(name, value, root) for name, value in read_options(given).items()}
    for spec in layer.get("targets", ()):
        parse_spec(spec)
    return layer


def _flat(value: Any, prefix: str = "") -> Any:
    """TOML reads a name with dots in it, such as `session.use_env_allocators`, as tables in tables."""
    if not isinstance(value, dict):
        return value
    flat: dict[str, Any] = {}
    for key, item in value.items():
        flat |= _flat(item, f"{prefix}{key}.") if isinstance(item, dict) else {prefix + key: item}
    return flat


def _anchored(name: str, value: Any, root: Path) -> Any:
    """A path in the file starts at the file's folder, wherever the command was run."""
    if root == Path.cwd():
        return value
    if name == "targets":
        return tuple(_anchored("reference", spec, root) for spec in value)
    if name in ("reference", "ep"):
        return re.sub(r"(?<=@)\.\.?[/\\].*", lambda found: Path(os.path.relpath(root / found[0])).as_posix(), value)
    if name in ("image", "audio", "text"):
        return tuple(str(root / each) if name != "text" or os.path.isfile(root / each) else each for each in value)  # noqa: PTH113
    if name in ("original", "processor"):
        return str(root / value) if (root / value).exists() else value
    if name == "repro" or (name in ("browser", "native_python") and len(Path(value).parts) > 1):
        return str(root / Path(value).expanduser())
    return value
