"""A case and its options as command-line arguments, so that a report can print a command that works as it stands."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from parity.model import hub
from parity.model.cases import Inputs, data_set_folders
from parity.model.model import Model
from parity.model.sizes import is_named
from parity.records.files import relative_text
from parity.records.jobs import Case, DataSet, Tensors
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


def arguments_for_copy(case: Case, arguments: Sequence[str], path: str) -> tuple[str, ...]:
    """The same run on a model that lies apart from the case's data sets and its tokenizer, so those are named."""
    flags = list(arguments[1:])
    if case.folder and "-i" not in flags:
        flags += [word for _, folder in data_set_folders(case.folder) for word in ("-i", str(folder))]
    if {"--text", "--image", "--audio"} & set(flags) and "--processor" not in flags:
        flags += ["--processor", _processor_of(case)]
    return (path, *flags) if arguments else ()


def _processor_of(case: Case) -> str:
    """Where the tokenizer or preprocessor was found: on the hub, beside the model, or above it."""
    if case.name.startswith(hub.PREFIX) or not isinstance(case.model, Path):
        return case.name
    folder = case.model.absolute().parent
    is_beside = any(any(folder.glob(pattern)) for pattern in ("tokenizer*.json", "*processor_config.json"))
    return relative_text(folder if is_beside else folder.parent)


def sizes_of(model: Model, feeds: Tensors, options: Options) -> dict[str, Any]:
    """The `dims` and `shapes` that make up inputs as large as these, beyond what the options say already.

    Dimensions go by name where they can, as a decoder has a few of those and many inputs.
    """
    free = [spec for spec in model.inputs if spec.name in feeds and spec.name not in options.shapes]
    seen: dict[str, set[int]] = {}
    for spec in free:
        for dim, size in zip(spec.shape or (), feeds[spec.name].shape, strict=False):
            if isinstance(dim, str):
                seen.setdefault(dim, set()).add(size)
    dims = {dim: min(sizes) for dim, sizes in seen.items() if is_named(dim) and len(sizes) == 1}
    shapes = {
        spec.name: feeds[spec.name].shape
        for spec in free
        if spec.shape is None or any(isinstance(dim, str) and dim not in dims for dim in spec.shape)
    }
    return {"dims": {dim: size for dim, size in dims.items() if dim not in options.dims}, "shapes": shapes}


def size_flags(model: Model, feeds: Tensors, options: Options) -> tuple[str, ...]:
    sizes = sizes_of(model, feeds, options)
    return (*_typed("--shape", sizes["shapes"]), *_typed("--dim", sizes["dims"]))


def explore_flags(model: Model, options: Options) -> tuple[str, ...]:
    return (*_typed("--explore", options.explore), *_typed("--dim", _as_far_as_it_fits(options.dim_ranges, model)))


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
