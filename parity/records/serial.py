"""Records to strict JSON and back, driven by their type annotations."""

from __future__ import annotations

import dataclasses
import json
import math
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, ClassVar, Literal, Self, TypeVar, Union, cast, get_args, get_origin, get_type_hints

from parity.records.errors import UsageError

SCHEMA_VERSION = 1
NOT_STORED = {"stored": False}  # As a field's metadata, keeps it out of JSON.
T = TypeVar("T")


class Document:
    """A record that a command writes with `--json`. Subclasses are dataclasses that set `kind`."""

    kind: ClassVar[str]

    def to_dict(self) -> dict[str, Any]:
        return {"schema": SCHEMA_VERSION, "kind": self.kind, **to_plain(self)}

    def to_json(self) -> str:
        return json.dumps(self.to_dict(), allow_nan=False) + "\n"

    @classmethod
    def load(cls, path: str | Path) -> Self:
        """Read a file that `--json` wrote."""
        try:
            data = json.loads(Path(path).read_bytes())
        except OSError as error:
            raise UsageError(f"Cannot read {path}: {error.strerror}.") from error
        except ValueError as error:
            raise UsageError(f"{path} is not JSON: {error}.") from error
        if not isinstance(data, dict) or data.get("kind") != cls.kind:
            raise UsageError(f'{path} is not a parity result of the kind "{cls.kind}".')
        if data.get("schema") != SCHEMA_VERSION:
            raise UsageError(f"{path} has schema {data.get('schema')}, which needs a newer parity.")
        try:
            return from_plain(cls, cls._upgraded(data))
        except (TypeError, ValueError) as error:
            raise UsageError(f"{path} is damaged: {error}.") from error

    @classmethod
    def _upgraded(cls, data: dict[str, Any]) -> dict[str, Any]:
        """What an earlier release wrote, with the fields that it lacked filled in."""
        return data


def kind_of(path: str | Path) -> str | None:
    """The kind of a file that `--json` wrote. None if it has none: loading it then says what is wrong."""
    try:
        return str(json.loads(Path(path).read_bytes())["kind"])
    except (OSError, ValueError, TypeError, KeyError, RecursionError):
        return None


def derived_fields(record_type: type) -> tuple[str, ...]:
    """The properties that a record writes beside its fields, and ignores when it is read."""
    return getattr(record_type, "DERIVED", ())


@cache
def field_types(record_type: type) -> dict[str, Any]:
    hints = get_type_hints(record_type)
    return {field.name: hints[field.name] for field in dataclasses.fields(record_type) if field.metadata != NOT_STORED}


def to_plain(value: Any) -> Any:
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, Mapping):
        return {key: to_plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [to_plain(item) for item in value]
    record_type: type = type(value)
    names = (*derived_fields(record_type), *field_types(record_type))
    return {name: to_plain(getattr(value, name)) for name in names}


def from_plain(record_type: type[T], data: Any) -> T:
    """Builds a record from JSON data, and ignores unknown keys. Raises TypeError or ValueError for a misfit."""
    return cast(T, _read(record_type, data))


def _read(hint: Any, data: Any) -> Any:
    origin = get_origin(hint)
    arguments = get_args(hint)
    if hint is Any:
        return data
    if origin in (Union, UnionType):
        return _read_union(arguments, data)
    if origin is Literal:
        return _read_literal(arguments, data)
    if origin is tuple:
        return tuple(_read(arguments[0], item) for item in _expect(list, data))
    if origin in (dict, Mapping):
        return {key: _read(arguments[1], item) for key, item in _expect(dict, data).items()}
    if isinstance(hint, type) and dataclasses.is_dataclass(hint):
        return _read_record(hint, _expect(dict, data))
    if hint is float:
        return math.nan if data is None else float(data)  # A float that is not finite is stored as null.
    return _expect(hint, data)


def _read_union(options: tuple[Any, ...], data: Any) -> Any:
    if data is None and NoneType in options:
        return None
    if data is None and float in options:
        return math.nan
    return _read(type(data) if type(data) in options else options[0], data)


def _read_literal(options: tuple[Any, ...], data: Any) -> Any:
    if data not in options:
        raise ValueError(f"{data!r} is not one of {', '.join(map(str, options))}")
    return data


def _read_record(record_type: type, data: dict[str, Any]) -> Any:
    fields = field_types(record_type)
    return record_type(**{name: _read(fields[name], item) for name, item in data.items() if name in fields})


def _expect(kind: type, data: Any) -> Any:
    if not isinstance(data, kind):
        raise TypeError(f"expected {kind.__name__}, found {data!r:.40}")
    return data
