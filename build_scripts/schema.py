"""Writes parity/schema.json from the records. A test fails when the two are out of step."""

from __future__ import annotations

import dataclasses
import json
import pkgutil
from collections.abc import Mapping
from importlib import import_module
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

from parity import records
from parity.records.codes import CODES
from parity.records.serial import SCHEMA_VERSION, Document, derived_fields, field_types

PATH = Path(records.__file__).parent.with_name("schema.json")
# A number that is not finite is written as null.
_SIMPLE = {str: "string", int: "integer", bool: "boolean", NoneType: "null", float: ["number", "null"]}


def build() -> str:
    # Importing every module of records makes all the subclasses of Document known.
    for module in pkgutil.iter_modules(records.__path__):
        import_module(f"{records.__name__}.{module.name}")
    definitions: dict[str, Any] = {}
    documents = sorted(Document.__subclasses__(), key=lambda document: document.kind)
    kinds = [
        {"if": {"properties": {"kind": {"const": document.kind}}}, "then": _schema(document, definitions)}
        for document in documents
    ]
    # Later releases add codes, so any is valid.
    known = {
        "examples": list(CODES),
        "description": "\n".join(f"{name}: {code.meaning}" for name, code in CODES.items()),
    }
    definitions["Finding"]["properties"]["code"] |= known
    schema = {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "What parity writes with --json",
        "type": "object",
        "required": ["schema", "kind"],
        "properties": {
            "schema": {"const": SCHEMA_VERSION},
            "kind": {"enum": [each.kind for each in documents]},
        },
        "allOf": kinds,
        "$defs": dict(sorted(definitions.items())),
    }
    return json.dumps(schema, indent=1) + "\n"


def _schema(hint: Any, definitions: dict[str, Any]) -> dict[str, Any]:
    """Return the JSON Schema of a type. A record is added to `definitions`, and referred to there."""
    origin = get_origin(hint)
    arguments = get_args(hint)
    if hint is Any:
        return {}
    if origin in (Union, UnionType):
        return {"anyOf": [_schema(argument, definitions) for argument in arguments]}
    if origin is Literal:
        return {"enum": list(arguments)}
    if origin in (tuple, list):
        return {"type": "array", "items": _schema(arguments[0], definitions)}
    if origin in (dict, Mapping):
        return {"type": "object", "additionalProperties": _schema(arguments[1], definitions)}
    if hint in _SIMPLE:
        return {"type": _SIMPLE[hint]}
    if hint.__name__ not in definitions:
        definitions[hint.__name__] = {}  # Taken first, since a record may hold others of its kind.
        definitions[hint.__name__] = _record_schema(hint, definitions)
    return {"$ref": f"#/$defs/{hint.__name__}"}


def _record_schema(record: Any, definitions: dict[str, Any]) -> dict[str, Any]:
    # A derived field is a property that is written to the JSON too.
    derived = {name: get_type_hints(getattr(record, name).fget)["return"] for name in derived_fields(record)}
    required = [field.name for field in dataclasses.fields(record) if not _has_default(field)]
    hints = derived | field_types(record)
    return {
        "type": "object",
        "required": [*derived, *required],
        "properties": {name: _schema(hint, definitions) for name, hint in hints.items()},
    }


def _has_default(field: dataclasses.Field[Any]) -> bool:
    return field.default is not dataclasses.MISSING or field.default_factory is not dataclasses.MISSING


if __name__ == "__main__":
    PATH.write_text(build(), newline="\n")
