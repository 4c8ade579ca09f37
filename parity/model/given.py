"""The inputs and the expected outputs that a user gives beside a model, as arrays or as files."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np

from parity.model import dtypes
from parity.model.cases import Inputs, data_set_folders, fitted_data_set, stored_inputs, stored_tensors
from parity.model.model import Model
from parity.model.tensor_files import Named, read_tensor_file
from parity.records.errors import UsageError, unknown_name
from parity.records.jobs import Array, DataSet, TensorSpec
from parity.records.lists import first_few
from parity.records.results import InputSource

_Group = tuple[dict[str, Any], InputSource]  # The tensors of one data set, by name.


@dataclass(frozen=True)
class _Side:
    """A model's inputs, or its outputs."""

    kind: Literal["input", "output"]
    model: Model

    @property
    def required(self) -> Sequence[TensorSpec]:
        return self.model.inputs if self.kind == "input" else self.model.outputs

    @property
    def types(self) -> dict[str, str | None]:
        optional = self.model.overridable if self.kind == "input" else ()
        return {spec.name: spec.dtype for spec in (*self.required, *optional)}

    def stored_in(self, folder: Path) -> Named:
        if self.kind == "input":
            return stored_inputs(folder, self.model)
        return stored_tensors(folder, "output", self.model.outputs)


def given_data_sets(inputs: Inputs, model: Model) -> list[DataSet]:
    groups = _groups(inputs, _Side("input", model))
    return [fitted_data_set(number, named, source, model) for number, (named, source) in enumerate(groups)]


def has_inputs_too(expected: Inputs) -> bool:
    """Whether these are case or data set folders, which hold the inputs that gave their outputs."""
    entries = _entries(expected)
    return bool(entries) and all(isinstance(each, str | os.PathLike) and Path(each).is_dir() for each in entries)


def with_expected(given: Sequence[DataSet], expected: Inputs, model: Model) -> list[DataSet]:
    """The data sets, with the user's outputs as their stored ones."""
    wanted = [named for named, _ in _groups(expected, _Side("output", model))]
    if not all(wanted):
        raise UsageError(_how_to_give("output"))
    given = given or [DataSet(0, {}, {})]
    lacking = [spec.name for each in given for spec in model.inputs if spec.name not in each.feeds]
    if lacking:
        raise UsageError(f"`expected` needs every input that gives it, and '{lacking[0]}' is missing. Give it with -i.")
    if len(wanted) != len(given):
        raise UsageError(f"There are {len(given)} sets of inputs, and {len(wanted)} of `expected`.")
    return [
        replace(data_set, expected={name: _as_model_gives(name, value, model) for name, value in own.items()})
        for data_set, own in zip(given, wanted, strict=True)
    ]


def _as_model_gives(name: str, value: Any, model: Model) -> Array:
    """An expected output in the model's type. Numpy readily makes float64, and JSON writes 1.0 as 1."""
    types = {spec.name: spec.dtype for spec in model.outputs}
    if name not in types:
        raise unknown_name("output", name, types)
    try:
        array = np.asarray(value)
        with np.errstate(all="ignore"):
            converted = array.astype(dtypes.dtype_of(types[name] or array.dtype.name), order="C")
    except (TypeError, ValueError, RuntimeError) as error:
        raise UsageError(f"The expected '{name}' is no array of numbers: {error}") from error
    if "float" in converted.dtype.name or np.array_equal(converted, array):
        return converted
    return array  # The model's type cannot hold these values, which is a mismatch.


def _how_to_give(kind: str) -> str:
    what = "inputs" if kind == "input" else "`expected`"
    return f"Give {what} as a dict of arrays by name, a list of such dicts, or files."


def _entries(given: Inputs) -> Sequence[Any]:
    several = isinstance(given, Sequence) and not isinstance(given, str)
    return given if several else [given]  # type: ignore[return-value]


def _groups(given: Inputs, side: _Side) -> list[_Group]:
    """The tensors of each data set.

    Files that give different tensors make one data set. A dict, or a tensor that is given again, starts the next.
    """
    groups: list[_Group] = []
    for entry in _entries(given):
        if isinstance(entry, Mapping):
            groups.append((dict(entry), "caller"))
            continue
        if not isinstance(entry, str | os.PathLike):
            raise UsageError(_how_to_give(side.kind))
        for named in _read_entry(os.fspath(entry), side):
            last, last_source = groups[-1] if groups else ({}, None)
            if last_source == "file" and last.keys().isdisjoint(named):
                last.update(named)
            else:
                groups.append((named, "file"))
    return groups


def _read_entry(entry: str, side: _Side) -> list[Named]:
    """The data sets in FILE, NAME=FILE, a test_data_set folder, or a case folder."""
    types = side.types
    name = None
    path = Path(entry)
    if "=" in entry and not path.exists():
        fitting = [each for each in types if entry.startswith(f"{each}=")]  # A tensor's name may contain "=".
        name = max(fitting, key=len, default=entry.partition("=")[0])
        path = Path(entry[len(name) + 1 :]).expanduser()

    def wanted_dtype(name_in_file: str) -> str | None:
        """Return the model's type for a tensor: by its name in the file, by NAME, or as the only one required."""
        if name_in_file in types:
            return types[name_in_file]
        only_name = side.required[0].name if len(side.required) == 1 else ""
        return types.get(name or only_name)

    if path.is_dir():
        folders = [folder for _, folder in data_set_folders(path)] or [path]
        sets = [side.stored_in(folder) for folder in folders]
    else:
        sets = read_tensor_file(path, wanted_dtype)
    if not all(sets):
        raise UsageError(f"{path} holds no {side.kind}.")
    return [_assigned(named, name, path, side) for named in sets]


def _assigned(named: Named, name: str | None, path: Path, side: _Side) -> Named:
    """A file's tensors under the model's names. `name` is the NAME of NAME=FILE."""
    names = [spec.name for spec in side.required]
    only_name_in_file = next(iter(named)) if len(named) == 1 else None
    nameless = only_name_in_file in ("", "arr_0") and "arr_0" not in names  # np.savez calls an unnamed array arr_0.
    if name is None and nameless:
        if len(names) != 1:
            choices = first_few(names, 20)
            raise UsageError(f"{path} does not say which {side.kind} it is. Write NAME={path}, with one of: {choices}.")
        name = names[0]
    if name is None:
        return named
    if name not in named and len(named) != 1:
        raise UsageError(f"{path} holds no tensor '{name}', only: {', '.join(named)}.")
    return {name: named[name] if name in named else next(iter(named.values()))}
