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
    """The n-th text, picture, sound and given data set go together, and a lone one goes with all.

    Given data sets that feed the same input as they do follow them instead.
    `named` has those that were meant for this very model. The rest, as from settings, serve only where they fit.
    """
    for kind in _MAIN_INPUTS:
        for value in getattr(options, kind):
            file_list.reads(value, f"the file of --{kind}")
    beside = cache(partial(_folders, case, options.processor))
    columns: list[Sequence[DataSet]] = []
    fed: set[str] = set()
    for kind, read in (("text", _texts), ("image", _pictures), ("audio", _sounds)):
        values, main = getattr(options, kind), _main_input(kind, model)
        if values and not main and not getattr(named, kind):
            given = noted(given, f"No input takes {kind}, so none was fed.")
        elif values and not main:
            inputs = first_few([f"{spec.name} ({spec.dtype})" for spec in model.inputs], 5)
            raise UsageError(f"No input of {case.name} takes {kind}. It has: {inputs or 'none'}.")
        if values and main and (getattr(named, kind) or not any(main.name in each.feeds for each in given)):
            columns.append(read(values, main, model, beside()))
            fed.add(main.name)
    if not columns:
        return given
    apart = any(fed & each.feeds.keys() for each in given)
    columns += [given] if given and not apart else []
    count = max(map(len, columns))
    if any(len(column) not in (1, count) for column in columns):
        counts = " and ".join(str(len(column)) for column in columns)
        raise UsageError(f"Inputs of different kinds go in pairs, but there are {counts}. Give as many, or one.")
    joined = [reduce(_joined, (column[row % len(column)] for column in columns)) for row in range(count)]
    return [replace(each, number=number) for number, each in enumerate([*joined, *(given if apart else ())])]


def _joined(one: DataSet, other: DataSet) -> DataSet:
    feeds, sources = {**one.feeds, **other.feeds}, {**one.sources, **other.sources}
    return replace(other, feeds=feeds, sources=sources, notes=(*one.notes, *other.notes))


def noted(given: Sequence[DataSet], note: str) -> list[DataSet]:
    first, *others = given or [DataSet(0, {}, {})]
    return [replace(first, notes=(*first.notes, note)), *others]


def _main_input(kind: str, model: Model) -> TensorSpec | None:
    names, ranks = _MAIN_INPUTS[kind]
    if by_name := [spec for spec in model.inputs if spec.name in names]:
        return by_name[0]
    if any(spec.name in known for spec in model.inputs for known, _ in _MAIN_INPUTS.values()):
        return None
    taken = {*TOKEN_INPUTS, *_OTHER_NAMES}
    fitting = [
        spec
        for spec in model.inputs
        if spec.name not in taken and not re.search("mask|past|len(gth)?s?$", spec.name)
        if ("int" if kind == "text" else "float") in (spec.dtype or "") and len(spec.shape or ()) in ranks
    ]
    return fitting[0] if len(fitting) == 1 else None


def _folders(case: Case, processor: str | None) -> list[Path]:
    """Where the model's descriptions may lie, the nearest first."""
    if name := hub.parse(processor or (case.name if case.name.startswith(hub.PREFIX) else None)):
        place = hub.descriptions(name)
        return [place, *place.parents[: len(Path(name.path).parts)]]
    if processor:
        if not (path := Path(processor)).exists():
            raise UsageError(f"--processor {path}: no such file or folder.")
        return [path if path.is_dir() else path.parent]
    if not isinstance(case.model, Path):
        raise UsageError("A model that lies in no folder needs `processor` for its tokenizer or preprocessor.")
    return list(Path(os.path.abspath(case.model)).parents[:2])  # noqa: PTH100 - a link's own folder counts


def _holding(folders: Sequence[Path], *names: str) -> Path:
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
    described = Descriptions(_holding(folders, "tokenizer.json"))
    tokenizer, maker = described.tokenizer(), f"The tokenizer in {described.root}"
    tables = roles_of(model)[main.name].tables if model.has_graph else ()
    rows = max((size for size in tables if isinstance(size, int)), default=None)
    data_sets = []
    for text in texts:
        ids, shown = encode(tokenizer, text), f'The text "{text[:60]}{"..." * (len(text) > 60)}"'
        known = max([tokenizer.get_vocab_size(with_added_tokens=False), *(token + 1 for token in ids)])
        if rows and known > rows:
            raise UsageError(f"{maker} does not fit the model: it has {known:,} tokens, and the model {rows:,}.")
        room = _fixed_length(main) or described.most_tokens
        if not ids or (room and len(ids) > room):
            raise UsageError(f"{shown} has {len(ids):,} tokens, and the model takes from 1 to {room or 'any number'}.")
        padded = f", padded to the model's {room}" * (len(ids) < _fixed_length(main))
        note = f"{shown} is {len(ids)} tokens{padded}."
        data_sets.append(_data_set(_token_tensors(ids, main, model, described), model, "caller", note, maker))
    return data_sets


def _fixed_length(spec: TensorSpec) -> int:
    return spec.shape[-1] if spec.shape and isinstance(spec.shape[-1], int) else 0


def _token_tensors(ids: list[int], main: TensorSpec, model: Model, described: Descriptions) -> dict[str, Any]:
    padded = ids + [*described.special_tokens("pad_token_id"), 0][:1] * (_fixed_length(main) - len(ids))
    tensors = {}
    for spec in model.inputs:
        name = "input_ids" if spec is main else _OTHER_NAMES.get(spec.name, spec.name)
        if name in TOKEN_INPUTS:
            values = np.array(TOKEN_INPUTS[name](padded, 0))
            if name == "attention_mask":
                values[:, len(ids) :] = 0
            unbatched = values.ndim == 2 and len(spec.shape or ()) == 1
            values = values[0] if unbatched else values
            tensors[spec.name] = values if spec is main else typed(spec, values)
        elif name.startswith("past"):
            tensors[spec.name] = empty_cache(spec, described)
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
    folder = _holding(folders, *_PREPROCESSOR)
    for name in (*_PREPROCESSOR, "config.json"):
        file_list.reads(folder / name, "a file that describes the model")
    read, data_sets = reader(folder), []
    for path in paths:
        first, others, note = read(Path(path))
        data_sets.append(_data_set({**others, main.name: first}, model, "file", note, f"The preprocessor in {folder}"))
    return data_sets


_pictures = partial(_preprocessed, media_files.require_picture, preprocessors.picture_reader)
_sounds = partial(_preprocessed, media_files.require_sound, preprocessors.sound_reader)
