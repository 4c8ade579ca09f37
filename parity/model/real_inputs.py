"""Texts, pictures and sounds as data sets, through the model's own tokenizer and preprocessor."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial, reduce
from pathlib import Path
from typing import Any

import numpy as np

from parity.model import hub, media_files, preprocessors
from parity.model.descriptions import Descriptions, encode
from parity.model.fitting import fit_inputs
from parity.model.model import Model
from parity.model.roles import roles_of
from parity.model.text_files import texts_of
from parity.model.token_feeds import TOKEN_INPUTS, empty_cache, typed
from parity.records import file_list
from parity.records.errors import UsageError
from parity.records.jobs import Case, DataSet, TensorSpec
from parity.records.lists import first_few
from parity.records.options import Options
from parity.records.results import InputSource

_PREPROCESSOR = ("preprocessor_config.json", "processor_config.json")
_OTHER_NAMES = {"input_mask": "attention_mask", "mask": "attention_mask", "segment_ids": "token_type_ids"}
# The names that transformers gives the input, and the ranks by which one of another name is known.
_MAIN_INPUTS = {
    "text": (("input_ids", "decoder_input_ids"), (1, 2)),
    "image": (("pixel_values",), (4, 5)),
    "audio": (("input_features", "input_values"), (2, 3)),
}


def with_real_inputs(
    given: Sequence[DataSet], case: Case, model: Model, options: Options, named: Options
) -> Sequence[DataSet]:
    """The given data sets, joined with those made from --text, --image and --audio.

    The n-th text, picture, sound and given data set go together, and a lone one goes with all. Given data sets
    that feed the same input as a text, picture or sound are not joined, and come last.

    `named` has the options that were meant for this very model. The rest, as from settings, serve only where they fit.
    """
    _list_files(options)
    folders = cache(partial(_folders, case, options.processor))
    by_kind: list[Sequence[DataSet]] = []
    fed: set[str] = set()
    for kind, read in (("text", _texts), ("image", _pictures), ("audio", _sounds)):
        values = getattr(options, kind)
        if not values:
            continue
        required = bool(getattr(named, kind))
        main = _main_input(kind, model)
        if main is None and required:
            raise _no_input_takes(kind, case, model)
        if main is None:
            given = noted(given, f"No input takes {kind}, so none was fed.")
        elif required or not any(main.name in each.feeds for each in given):
            by_kind.append(read(values, main, model, folders()))
            fed.add(main.name)
    return _combined(by_kind, fed, given) if by_kind else given


def _list_files(options: Options) -> None:
    for kind in _MAIN_INPUTS:
        for value in getattr(options, kind):
            file_list.reads(value, f"the file of --{kind}")


def _no_input_takes(kind: str, case: Case, model: Model) -> UsageError:
    inputs = first_few([f"{spec.name} ({spec.dtype})" for spec in model.inputs], 5)
    return UsageError(f"No input of {case.name} takes {kind}. It has: {inputs or 'none'}.")


def _combined(by_kind: Sequence[Sequence[DataSet]], fed: set[str], given: Sequence[DataSet]) -> list[DataSet]:
    joins_given = given and all(fed.isdisjoint(each.feeds) for each in given)
    data_sets = _joined_by_position([*by_kind, given]) if joins_given else [*_joined_by_position(by_kind), *given]
    return [replace(each, number=number) for number, each in enumerate(data_sets)]


def _joined_by_position(lists: Sequence[Sequence[DataSet]]) -> list[DataSet]:
    count = max(map(len, lists))
    if any(len(each) not in (1, count) for each in lists):
        counts = " and ".join(str(len(each)) for each in lists)
        raise UsageError(f"Inputs of different kinds go in pairs, but there are {counts}. Give as many, or one.")
    return [reduce(_joined, (each[position % len(each)] for each in lists)) for position in range(count)]


def _joined(one: DataSet, other: DataSet) -> DataSet:
    feeds = {**one.feeds, **other.feeds}
    sources = {**one.sources, **other.sources}
    return replace(other, feeds=feeds, sources=sources, notes=(*one.notes, *other.notes))


def noted(given: Sequence[DataSet], note: str) -> list[DataSet]:
    first, *others = given or [DataSet(0, {}, {})]
    return [replace(first, notes=(*first.notes, note)), *others]


def _main_input(kind: str, model: Model) -> TensorSpec | None:
    """The input that takes a text, picture or sound: by its name, else the only one of a fitting type and rank."""
    names, _ = _MAIN_INPUTS[kind]
    roles = roles_of(model)
    for spec in model.inputs:
        if roles[spec.name].usual_name in names:
            return spec
    takes_another_kind = any(spec.name in known for spec in model.inputs for known, _ in _MAIN_INPUTS.values())
    if takes_another_kind:
        return None
    fitting = [spec for spec in model.inputs if _could_take(kind, spec)]
    return fitting[0] if len(fitting) == 1 else None


def _could_take(kind: str, spec: TensorSpec) -> bool:
    if spec.name in TOKEN_INPUTS or spec.name in _OTHER_NAMES or re.search("mask|past|len(gth)?s?$", spec.name):
        return False
    _, ranks = _MAIN_INPUTS[kind]
    number_type = "int" if kind == "text" else "float"
    return number_type in (spec.dtype or "") and len(spec.shape or ()) in ranks


def _folders(case: Case, processor: str | None) -> list[Path]:
    """Where the model's descriptions may lie, the nearest first."""
    case_on_hub = case.name if case.name.startswith(hub.PREFIX) else None
    if name := hub.parse(processor or case_on_hub):
        place = hub.descriptions(name)
        return [place, *place.parents[: len(Path(name.path).parts)]]
    if processor:
        path = Path(processor)
        if not path.exists():
            raise UsageError(f"--processor {path}: no such file or folder.")
        return [path if path.is_dir() else path.parent]
    if not isinstance(case.model, Path):
        raise UsageError("A model that lies in no folder needs `processor` for its tokenizer or preprocessor.")
    return list(Path(os.path.abspath(case.model)).parents[:2])  # noqa: PTH100 - a link's own folder counts


def _first_folder_with(folders: Sequence[Path], *names: str) -> Path:
    for folder in folders:
        if any((folder / name).is_file() for name in names):
            return folder
    where = " or ".join(str(folder) for folder in folders if folder.is_dir()) or "the repository"
    raise UsageError(f"There is no {names[0]} in {where}. Say where it is: --processor DIR, or hf:OWNER/REPO.")


def _data_set(tensors: Mapping[str, Any], model: Model, source: InputSource, note: str, maker: str) -> DataSet:
    taken = {spec.name: tensors[spec.name] for spec in model.inputs if spec.name in tensors}
    try:
        feeds, _ = fit_inputs(taken, model.inputs)
    except UsageError as error:
        raise UsageError(f"{maker} does not fit the model. {error}") from error
    return DataSet(0, feeds, dict.fromkeys(feeds, source), notes=(note,))


def _texts(values: Sequence[str], main: TensorSpec, model: Model, folders: Sequence[Path]) -> list[DataSet]:
    texts = texts_of(values)
    described = Descriptions(_first_folder_with(folders, "tokenizer.json"))
    tokenizer = described.tokenizer()
    maker = f"The tokenizer in {described.root}"
    tables = roles_of(model)[main.name].tables
    rows = max((size for size in tables if isinstance(size, int)), default=None)
    data_sets = []
    for text in texts:
        ids = encode(tokenizer, text)
        known = max([tokenizer.get_vocab_size(with_added_tokens=False), *(token + 1 for token in ids)])
        if rows and known > rows:
            raise UsageError(f"{maker} does not fit the model: it has {known:,} tokens, and the model {rows:,}.")
        _require_length(text, len(ids), _fixed_length(main) or described.most_tokens)
        note = _length_note(text, len(ids), _fixed_length(main))
        data_sets.append(_data_set(_token_tensors(ids, main, model, described), model, "caller", note, maker))
    return data_sets


def _quoted(text: str) -> str:
    return f'"{text[:60]}..."' if len(text) > 60 else f'"{text}"'


def _require_length(text: str, tokens: int, most: int | None) -> None:
    if not tokens or (most and tokens > most):
        allowed = f"from 1 to {most or 'any number'}"
        raise UsageError(f"The text {_quoted(text)} has {tokens:,} tokens, and the model takes {allowed}.")


def _length_note(text: str, tokens: int, fixed_length: int) -> str:
    note = f"The text {_quoted(text)} is {tokens} tokens"
    if tokens < fixed_length:
        note += f", padded to the model's {fixed_length}"
    return f"{note}."


def _fixed_length(spec: TensorSpec) -> int:
    return spec.shape[-1] if spec.shape and isinstance(spec.shape[-1], int) else 0


def _token_tensors(ids: list[int], main: TensorSpec, model: Model, described: Descriptions) -> dict[str, Any]:
    pad_token = next(iter(described.special_tokens("pad_token_id")), 0)
    padded = ids + [pad_token] * (_fixed_length(main) - len(ids))
    roles = roles_of(model)
    tensors = {}
    for spec in model.inputs:
        role = roles[spec.name]
        name = "input_ids" if spec is main else _OTHER_NAMES.get(spec.name, role.usual_name)
        if name in TOKEN_INPUTS:
            values = np.array(TOKEN_INPUTS[name](padded, 0))
            if name == "attention_mask":
                values[:, len(ids) :] = 0
            unbatched = values.ndim == 2 and len(spec.shape or ()) == 1
            values = values[0] if unbatched else values
            tensors[spec.name] = values if spec is main else typed(spec, values)
        elif name.startswith("past") or (role.cache and model.genai):
            tensors[spec.name] = empty_cache(spec, role, described)
    return tensors


def _preprocessed(
    require: Callable[[Path], None],
    reader: Callable[[Path], preprocessors.Reader],
    paths: Sequence[str],
    main: TensorSpec,
    model: Model,
    folders: Sequence[Path],
) -> list[DataSet]:
    if missing := [path for path in paths if not Path(path).is_file()]:
        raise UsageError(f"{missing[0]}: no such file.")
    for path in paths:  # Before transformers is imported, which takes seconds.
        require(Path(path))
    folder = _first_folder_with(folders, *_PREPROCESSOR)
    for name in (*_PREPROCESSOR, "config.json"):
        file_list.reads(folder / name, "a file that describes the model")
    read = reader(folder)
    data_sets = []
    for path in paths:
        first, others, note = read(Path(path))
        data_sets.append(_data_set({**others, main.name: first}, model, "file", note, f"The preprocessor in {folder}"))
    return data_sets


_pictures = partial(_preprocessed, media_files.require_picture, preprocessors.picture_reader)
_sounds = partial(_preprocessed, media_files.require_sound, preprocessors.sound_reader)
