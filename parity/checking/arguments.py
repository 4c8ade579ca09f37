"""A case and its options as command-line arguments, so that a report can print a command that works as it stands."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from parity.model.cases import Inputs
from parity.model.model import Model
from parity.records.files import relative_text
from parity.records.jobs import Case, DataSet
from parity.records.options import EVERY_OUTPUT, OPTIONS, Options

# The groups of flags that `check` and `fix` both take. Whoever prints a command adds the targets.
_GROUPS = ("devices", "browser", "native", "timeout", "session", "real inputs", "made-up inputs", "verdict")
_DEFAULTS = Options()


def arguments_of(
    case: Case, inputs: Inputs | None, options: Options, model: Model, given: Sequence[DataSet]
) -> tuple[str, ...]:
    """The case's path, and then its flags. Empty where the model or its inputs were given in memory."""
    files = _input_files(inputs)
    if files is None or not isinstance(case.model, Path):
        return ()
    arguments = [path_argument(case)]
    for file in files:
        arguments += ["-i", file]
    fed = any(data_set.feeds for data_set in given)  # Settings may have texts for a model that takes none.
    for name, declaration in OPTIONS.items():
        flag = next((each for each in declaration.flags if each.group in _GROUPS), None)
        value = getattr(options, name)
        if flag is None or value == getattr(_DEFAULTS, name) or (flag.group == "real inputs" and not fed):
            continue
        if declaration.per_model and isinstance(value, Mapping):
            value = _as_far_as_it_fits(value, model)
        arguments += _typed(flag.usage.split()[0], value)
    return tuple(arguments)


def path_argument(case: Case) -> str:
    """What names a case that lies in files, from the working folder."""
    if case.name.startswith("hf:") or not isinstance(case.model, Path):
        return case.name
    path = case.folder or case.model
    text = relative_text(path)
    if text.startswith("../"):
        return path.absolute().as_posix()
    return f"./{text}" if text.startswith("-") else text


def _input_files(inputs: Inputs | None) -> list[str] | None:
    """None where any input is an array."""
    if inputs is None:
        return []
    listed: Sequence[Any] = inputs if isinstance(inputs, list | tuple) else [inputs]
    if all(isinstance(each, str | os.PathLike) for each in listed):
        return [os.fspath(each) for each in listed]
    return None


def _as_far_as_it_fits(table: Mapping[str, Any], model: Model) -> dict[str, Any]:
    """Settings and suites may name what one model lacks, and a command for that model alone would refuse it."""
    tensors = (*model.inputs, *model.outputs)
    names = {EVERY_OUTPUT, *(spec.name for spec in tensors), *(size for spec in tensors for size in spec.shape or ())}
    return {name: value for name, value in table.items() if name in names}


def _typed(flag: str, value: Any) -> Iterator[str]:
    if value is True:
        yield flag
    elif isinstance(value, Mapping):
        for name, item in value.items():
            text = ("x" if flag == "--shape" else ":").join(map(str, item)) if isinstance(item, tuple) else str(item)
            yield from (flag, text if name == EVERY_OUTPUT else f"{name}={text}")
    else:
        for item in value if isinstance(value, tuple) else (value,):
            yield from (flag, str(item).removesuffix(".0") if isinstance(item, float) else str(item))
