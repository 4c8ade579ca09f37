"""Reads the project's settings from parity.toml, or from [tool.parity] in pyproject.toml.

Options come in layers, each overriding the one before: the settings for all models, those for the model at hand, and
what the user typed.
"""

from __future__ import annotations

import os
import re
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path
from typing import Any

from parity.records import file_list
from parity.records.errors import UsageError, unknown_name
from parity.records.options import EVERY_OUTPUT, OPTION_NAMES, field_name, read_options
from parity.records.profiles import anchored_device
from parity.targets.spec import parse_spec

Layer = dict[str, Any]  # Options by name, each already read and checked.
OWN_FILE = "parity.toml"
_KEYS_BESIDE_OPTIONS = ("baseline", "models")


def with_settings(typed: Mapping[str, Any], model: str | Path | None = None) -> Layer:
    """Return the project's settings, overridden by the typed flags, as `Checker(**options)` takes them.

    The settings may name inputs that this model lacks, so pass the typed flags alone as `must_fit` to the engine.
    """
    settings = find_settings()
    return merge(settings.shared, *settings.for_model(model), read_layer(typed))


@dataclass(frozen=True)
class Settings:
    root: Path  # The folder of the settings' file.
    shared: Layer = field(default_factory=dict)
    models: dict[str, Layer] = field(default_factory=dict)  # By pattern, in the file's order.
    baseline: Path | None = None

    def for_model(self, model: str | Path | None, name: str = "") -> list[Layer]:
        """Return the layers whose pattern matches the case's name, or the model's path or one of its folders."""
        names = {name} if name else set()
        if model:
            names |= self._names_of(model)
        return [layer for pattern, layer in self.models.items() if _matches_any(pattern, names)]

    def _names_of(self, model: str | Path) -> set[str]:
        """Return the model's path as given, its file name, and its path and its folders' paths from the root."""
        path = Path(os.path.abspath(model))  # noqa: PTH100 - links keep their name
        from_root = path.relative_to(self.root) if path.is_relative_to(self.root) else path
        folders = from_root.parents[:-1]
        return {str(model), path.name, from_root.as_posix(), *(folder.as_posix() for folder in folders)}


def _matches_any(pattern: str, names: set[str]) -> bool:
    # In fnmatch, `*` already crosses folders. `**/` becomes `*`, so that it also matches no folder at all.
    glob = pattern.replace("\\", "/").replace("**/", "*").removeprefix("./").rstrip("/")
    return any(name == pattern or fnmatchcase(name, glob) for name in names)


def read_layer(options: Mapping[str, Any]) -> Layer:
    return read_options(options)


def merge(*layers: Layer) -> Layer:
    """Merge layers, of which the later wins.

    An option that is a table is merged name by name, except that a limit for every output replaces all earlier limits.
    """
    merged: Layer = {}
    for layer in layers:
        for name, value in layer.items():
            if isinstance(value, Mapping) and EVERY_OUTPUT not in value:
                merged[name] = {**merged.get(name, {}), **value}
            else:
                merged[name] = value
    return merged


def find_settings(start: Path | None = None) -> Settings:
    """Read the nearest parity.toml, or pyproject.toml that has [tool.parity], in `start` or above it."""
    start = start or Path.cwd()
    for folder in (start, *start.parents):
        tables = _tables_in(folder)
        if len(tables) > 1:
            raise UsageError(f"{folder} has settings in both {OWN_FILE} and pyproject.toml. Keep them in one.")
        for path, table in tables.items():
            file_list.reads(path, "the project's settings")
            try:
                return _read_settings(table, folder, "" if path.name == OWN_FILE else "tool.parity")
            except UsageError as error:
                raise UsageError(f"{path}: {error}") from error
    return Settings(start)


def _tables_in(folder: Path) -> dict[Path, Any]:
    """Return the table of settings of each file in the folder that has one."""
    tables: dict[Path, Any] = {}
    own = folder / OWN_FILE
    if own.is_file():
        tables[own] = _read_toml(own)
        if tables[own].keys() & {"tool", "parity"}:
            raise UsageError(
                f"{own} has its keys at the top level. Remove `tool.parity` or `parity` from its headings."
            )
    shared = folder / "pyproject.toml"
    tools = _read_toml(shared).get("tool") if shared.is_file() else None
    if isinstance(tools, dict) and "parity" in tools:
        tables[shared] = tools["parity"]
    return tables


def _read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from error
    except UnicodeError as error:
        raise UsageError(f"{path} is not UTF-8, as TOML must be. Save it as UTF-8.") from error
    except tomllib.TOMLDecodeError as error:
        raise UsageError(f"{path} is not valid TOML: {error}.") from error


def _read_settings(table: Any, root: Path, name: str) -> Settings:
    """`name` is the table's dotted name in its file, which is empty for the top level."""
    shared = _read_table(table, f"[{name}]" if name else OWN_FILE, root, _KEYS_BESIDE_OPTIONS)
    models_name = f"{name}.models" if name else "models"
    models = table.get("models", {})
    if not isinstance(models, dict):
        raise UsageError(f'`models` must hold a table for each model, such as [{models_name}."encoder.onnx"].')
    baseline = table.get("baseline")
    if not isinstance(baseline, str | None):
        raise UsageError("`baseline` must be the path of a file.")
    by_pattern = {}
    for pattern, model_table in models.items():
        by_pattern[pattern] = _read_table(model_table, f'[{models_name}."{pattern}"]', root)
    return Settings(root, shared, by_pattern, root / baseline if baseline else None)


def _read_table(table: Any, heading: str, root: Path, other_keys: tuple[str, ...] = ()) -> Layer:
    """Read the options in a TOML table. `other_keys` are allowed in it too, and left to the caller."""
    if not isinstance(table, dict):
        raise UsageError(f"{heading} must be a table.")
    known = (*OPTION_NAMES, *other_keys)
    given: Layer = {}
    for key, value in table.items():
        name = field_name(key.replace("-", "_"))
        if name not in known:
            raise unknown_name(f"{heading} key", key, _spelt_like(key, known))
        if name in given:
            raise UsageError(f"{heading} sets {key} twice, once with - and once with _.")
        if name not in other_keys:
            given[name] = _with_dotted_keys(value) if isinstance(value, dict) else value
    layer = read_options(given)
    if root != Path.cwd():
        layer = {name: _with_paths_from(root, name, value) for name, value in layer.items()}
    for spec in layer.get("targets", ()):
        parse_spec(spec)  # A bad spec is reported now, with the name of the file.
    return layer


def _spelt_like(key: str, names: tuple[str, ...]) -> list[str]:
    """Return the names with underscores if the user's key has one, and else with hyphens."""
    separator = "_" if "_" in key else "-"
    return sorted(name.replace("_", separator) for name in names)


def _with_dotted_keys(table: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """Flatten nested tables. TOML reads a key with dots, such as `session.use_env_allocators`, as tables in tables."""
    flat: dict[str, Any] = {}
    for key, value in table.items():
        if isinstance(value, dict):
            flat |= _with_dotted_keys(value, f"{prefix}{key}.")
        else:
            flat[prefix + key] = value
    return flat


def _with_paths_from(root: Path, name: str, value: Any) -> Any:
    """Return an option's value with its paths made to start at `root`, wherever the command was run."""
    if name == "targets":
        return tuple(_spec_from(root, spec) for spec in value)
    if name in ("reference", "ep"):
        return _spec_from(root, value)
    if name in ("image", "audio"):
        return tuple(str(root / file) for file in value)
    if name == "text":  # Each is a file or the text itself, which can be too long for Path.is_file.
        return tuple(str(root / text) if os.path.isfile(root / text) else text for text in value)  # noqa: PTH113
    if name == "as_":
        return tuple(map(partial(anchored_device, folder=root), value))
    if name in ("original", "processor"):  # A path, or a name on a hub.
        return str(root / value) if (root / value).exists() else value
    is_path_of_program = name in ("browser", "native_python") and len(Path(value).parts) > 1
    if name == "repro" or is_path_of_program:
        return str(root / Path(value).expanduser())
    return value


def _spec_from(root: Path, spec: str) -> str:
    """Rewrite the relative path in a spec such as `web@./build`, so that it leads there from the working folder."""

    def from_working_folder(path: re.Match[str]) -> str:
        return Path(os.path.relpath(root / path[0])).as_posix()

    return re.sub(r"(?<=@)\.\.?[/\\].*", from_working_folder, spec)
