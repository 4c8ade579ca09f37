"""Case folders in ONNX's own layout."""

from __future__ import annotations

import os
import re
import shutil
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import onnx
from onnx import numpy_helper

from parity.model import genai_config, hub, session_file
from parity.model.fitting import fit_inputs
from parity.model.model import Model
from parity.model.reading import list_model_files
from parity.model.tensor_files import Named, read_tensor_file
from parity.records import file_list
from parity.records.errors import UsageError
from parity.records.files import relative_text, write_atomically
from parity.records.jobs import Array, Case, DataSet, Tensors, TensorSpec
from parity.records.lists import first_few
from parity.records.results import InputSource

ModelLike = str | os.PathLike[str] | bytes | onnx.ModelProto
Inputs = Mapping[str, Any] | str | os.PathLike[str] | Sequence[Mapping[str, Any] | str | os.PathLike[str]]
_DATA_SET = r"test_data_set_(\d+)"
_TENSOR = r"(input|output|observed)_(\d+)\.pb"
# These also match a name that a download or a copy has changed, such as "input_0 (1).pb".
_LIKE_DATA_SET = r"test.?data.?set"
_LIKE_TENSOR = r"\.pb\b|(input|output|observed)_\d+($|.*\.(npy|npz|safetensors|json)$)"


def find_cases(given: ModelLike) -> list[Case]:
    """The cases in a model, a case folder, or a folder of cases or models. Their files are listed, but not yet read."""
    cases = _cases_at(given)
    for case in cases:
        if isinstance(case.model, Path):
            list_model_files(case.model)
        if case.folder and _is_readable(case.folder):
            _list_case_files(case.folder)
    return cases


def _list_case_files(folder: Path) -> None:
    file_list.reads(folder / session_file.NAME, "the session options of a case")
    if not file_list.current().overwrites_anything:
        return
    for path in folder.glob("*/*"):
        if re.fullmatch(f"{_DATA_SET}/{_TENSOR}", path.relative_to(folder).as_posix(), re.IGNORECASE):
            file_list.reads(path, "a tensor of a case")


def _cases_at(given: ModelLike) -> list[Case]:
    if isinstance(given, onnx.ModelProto):
        return [Case(given.graph.name or "model", given.SerializeToString())]
    if isinstance(given, bytes):
        return [Case("model", given)]
    if not isinstance(given, str | os.PathLike):
        raise UsageError(f"A model is a path, bytes or an onnx.ModelProto, not {type(given).__name__}.")
    if name := hub.parse(given):
        return [Case(str(each), hub.download(each)) for each in hub.models_to_check(name)[0]]
    path = Path(given)
    if not path.exists():
        raise UsageError(f"{path}: no such file or folder.")
    if not path.is_dir():
        return [Case(relative_text(path), path)]
    return _cases_of_folder(path)


def _cases_of_folder(path: Path) -> list[Case]:
    if genai_config.has_config(path):
        genai_config.files_of(genai_config.read_config(path))  # A broken folder gets one message, and no rows.
    if model := _model_in(path):
        return _cases_in(path, Path(os.path.abspath(path)).name, model)  # noqa: PTH100 - links keep their name
    return _cases_below(path)


def _cases_below(path: Path) -> list[Case]:
    """The case folders below `path`, or if there are none, each model."""
    found = list(_models_below(path, set()))
    cases = [
        case
        for folder, model in found
        if folder
        for case in _cases_in(folder, folder.relative_to(path).as_posix(), model)
    ]
    if not cases:
        names = {model: model.relative_to(path) for _, model in found}
        cases = [Case(name.as_posix(), model) for model, name in names.items() if "node_modules" not in name.parts]
    if not cases:
        raise UsageError(f"{path} holds no case and no .onnx file. A case is a folder with model.onnx in it.")
    return cases


def _cases_in(folder: Path, name: str, model: Path) -> list[Case]:
    """The folder's case, or one for each part of a model that has several, such as `vision` and `decoder`."""
    parts = _genai_parts(folder)
    if len(parts) > 1:
        return [Case(f"{name}/{part}", file) for part, file in parts.items()]
    return [Case(name, model, folder=folder)]


def _genai_parts(folder: Path) -> dict[str, Path]:
    """The graphs that the folder's genai_config.json names. Reading the model reports a config that is broken."""
    if not _is_readable(folder) or not genai_config.has_config(folder):
        return {}
    try:
        names = genai_config.read_config(folder).parts
    except UsageError:
        names = {genai_config.DECODER: "model.onnx"}
    return {part: folder / name for part, name in names.items()}


def find_all_cases(given: Sequence[ModelLike]) -> list[Case]:
    """The cases of several paths, each once.

    Cases that would share a name are named by their paths, since results and baselines go by name.
    """
    cases = {case.model: case for each in given for case in find_cases(each)}.values()
    names = Counter(case.name for case in cases)
    return [replace(case, name=_path_of(case)) if names[case.name] > 1 else case for case in cases]


def _path_of(case: Case) -> str:
    return relative_text(case.folder or case.model) if isinstance(case.model, Path) else case.name


def left_out(given: ModelLike) -> list[str]:
    """Notes on the models below a folder that a check of it passes over."""
    if name := hub.parse(given):
        _, notes = hub.models_to_check(name)
        return notes
    if not isinstance(given, str | os.PathLike) or not Path(given).is_dir():
        return []
    path = Path(given)
    own_model = _model_in(path)
    if own_model:
        reason = f"{own_model.name} makes their folder one case"
        checked = [own_model]
        skipped = list(filter(_holds_a_model, _entries(path)))
    else:
        reason = "a case is a folder with model.onnx in it"
        found = list(_models_below(path, set()))
        checked = [model for folder, model in found if folder]
        skipped = [model for folder, model in found if not folder and checked]  # With no case, each is checked.
    return _skipped_notes(path, skipped, reason, checked)


def _skipped_notes(root: Path, skipped: Sequence[Path], reason: str, checked: Sequence[Path]) -> list[str]:
    def listed(paths: Sequence[Path]) -> str:
        return first_few([path.relative_to(root).as_posix() for path in paths], 5)

    notes = []
    if skipped:
        notes.append(f"Not checked, since {reason}: {listed(skipped)}.")
    beside = [other for model in checked for other in _models_beside(model)]
    if beside:
        notes.append(f"Not checked, since a case has one model: {listed(beside)}. To check such a file, give its path.")
    return notes


def _holds_a_model(entry: Path) -> bool:
    if not entry.is_dir() or not _is_readable(entry):
        return False
    return _model_in(entry) is not None or any(map(_is_model, _entries(entry)))


def _models_beside(model: Path) -> list[Path]:
    if not _is_readable(model.parent):
        return []
    checked = {model, *_genai_parts(model.parent).values()}
    return [entry for entry in _entries(model.parent) if _is_model(entry) and entry not in checked]


def _entries(folder: Path) -> list[Path]:
    try:
        return sorted(entry for entry in folder.iterdir() if not entry.name.startswith((".", "__MACOSX")))
    except OSError as error:
        raise UsageError(f"Cannot read {folder}: {error.strerror}.") from error


def _is_readable(folder: Path) -> bool:
    return os.access(folder, os.R_OK | os.X_OK)


def _is_model(path: Path) -> bool:
    return path.suffix.lower() in (".onnx", ".ort") and not path.is_dir()


def _model_in(folder: Path) -> Path | None:
    """The model of a case folder, or None if the folder is no case.

    A folder with data sets is a case even if its model is missing, so that the loss is reported.
    """
    if parts := _genai_parts(folder):
        return next(iter(parts.values()))
    models = list(filter(_is_model, _entries(folder)))
    named = [entry for entry in models if entry.stem.lower() == "model"]
    if named:
        return named[0]
    if any(_is_data_set(entry) for entry in _entries(folder)):
        return models[0] if len(models) == 1 else folder / "model.onnx"
    return None


def _is_data_set(entry: Path) -> bool:
    """True for test_data_set_N, and for a folder of a similar name that holds tensors rather than cases."""
    if re.fullmatch(_DATA_SET, entry.name, re.IGNORECASE):
        return True
    if not (re.search(_LIKE_DATA_SET, entry.name, re.IGNORECASE) and entry.is_dir()):
        return False
    return any(re.search(_LIKE_TENSOR, each.name, re.IGNORECASE) for each in _entries(entry))


def _models_below(folder: Path, seen: set[Path]) -> Iterator[tuple[Path | None, Path]]:
    """Each model below the folder, as its case folder (None if it is in none) and its path."""
    seen = seen | {folder.resolve()}
    for entry in _entries(folder):
        if _is_model(entry):
            yield None, entry
            continue
        is_new_folder = entry.is_dir() and entry.resolve() not in seen
        is_broken_folder_link = not entry.exists() and not entry.suffix[1:].isalpha()
        if not is_new_folder and not is_broken_folder_link:
            continue
        # What cannot be opened may be a case, so it is listed as one, and is reported as unreadable.
        model = _model_in(entry) if _is_readable(entry) else entry / "model.onnx"
        if model:
            yield entry, model
        else:
            yield from _models_below(entry, seen)


def _numbered(folder: Path, pattern: str) -> list[tuple[int, Path]]:
    matches = ((re.fullmatch(pattern, entry.name, re.IGNORECASE), entry) for entry in _entries(folder))
    return sorted((int(match[1]), entry) for match, entry in matches if match)


def data_set_folders(folder: Path) -> list[tuple[int, Path]]:
    """The number and the folder of each of a case's data sets, in order."""
    numbered = _numbered(folder, _DATA_SET)
    _refuse_misnamed(set(filter(_is_data_set, _entries(folder))) - {path for _, path in numbered}, "test_data_set_N")
    return numbered


def read_data_sets(folder: Path, model: Model) -> list[DataSet]:
    numbered = data_set_folders(folder)
    if not numbered:
        loose = (entry for entry in _entries(folder) if re.fullmatch(_TENSOR, entry.name, re.IGNORECASE))
        _refuse_misnamed(loose, "test_data_set_N/input_N.pb or test_data_set_N/output_N.pb")
    return [
        replace(
            fitted_data_set(number, stored_inputs(path, model), "file", model),
            expected=stored_tensors(path, "output", model.outputs) or None,
            observed=stored_tensors(path, "observed", model.outputs) or None,
        )
        for number, path in numbered
    ]


def _refuse_misnamed(paths: Iterable[Path], pattern: str) -> None:
    """Raises if there are any paths: to ignore them would check other tensors than the user meant."""
    if names := sorted(map(str, paths)):
        raise UsageError(f"{first_few(names, 3)} would not be read, as the name is not {pattern}. Rename or remove it.")


def stored_inputs(folder: Path, model: Model) -> Named:
    """The inputs in a data set's folder, by name."""
    entries = {entry.name.lower(): entry for entry in _entries(folder)}
    misnamed = []
    for name, entry in entries.items():
        # Beside input_0.pb, an input_0.npy or input_0.pb.bak is the user's own copy.
        is_copy = not name.endswith(".pb") and f"{name.partition('.')[0]}.pb" in entries
        if re.search(_LIKE_TENSOR, name) and not re.fullmatch(_TENSOR, name) and not is_copy:
            misnamed.append(entry)
    _refuse_misnamed(misnamed, "input_N.pb or output_N.pb")
    return stored_tensors(folder, "input", _feedable(model))


def _feedable(model: Model) -> tuple[TensorSpec, ...]:
    return (*model.inputs, *model.overridable)


def stored_tensors(folder: Path, kind: str, specs: Sequence[TensorSpec]) -> Named:
    """The tensors in KIND_N.pb, matched to `specs` by the names in the files if all fit, else by N."""
    names = [spec.name for spec in specs]

    def read(number: int, path: Path) -> tuple[str, Array]:
        by_number = specs[number].dtype if number < len(specs) else None
        return read_tensor_file(path, lambda own: _type_of(own, specs) or by_number)[0].popitem()

    files = [
        (number, path, *read(number, path))
        for number, path in _numbered(folder, rf"{kind}_(\d+)\.pb")
        if number >= len(specs) or specs[number].dtype is not None
    ]
    own_names = {name for _, _, name, _ in files}
    if own_names <= set(names) and len(own_names) == len(files):
        return {name: array for _, _, name, array in files}
    for number, path, _, _ in files:
        if number >= len(names):
            raise UsageError(f"{path} is one too many: the model has {len(names)} of that kind.")
    return {names[number]: array for number, _, _, array in files}


def _type_of(name: str, specs: Sequence[TensorSpec]) -> str | None:
    return next((spec.dtype for spec in specs if spec.name == name), None)


def fitted_data_set(number: int, named: Mapping[str, Any], source: InputSource, model: Model) -> DataSet:
    feeds, notes = fit_inputs(named, _feedable(model))
    return DataSet(number, feeds, dict.fromkeys(feeds, source), notes=tuple(notes))


def write_model(folder: Path, source: Path | bytes, model: Model) -> None:
    """Copies the user's own files into a case folder, with the external weights where the model names them."""
    if isinstance(source, bytes):
        (folder / "model.onnx").write_bytes(source)
        return
    shutil.copyfile(source, folder / ("model.onnx" if model.has_graph else "model.ort"))
    for location, path in model.weight_files.items():
        if not path.samefile(source):
            (folder / location).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, folder / location)


def write_data_set(folder: Path, number: int, **tensors_by_kind: Tensors) -> None:
    """Writes test_data_set_N. The kinds are `input`, `output` and `observed`, each in the model's order."""
    for kind, tensors in tensors_by_kind.items():
        for index, (name, array) in enumerate(tensors.items()):
            path = folder / f"test_data_set_{number}" / f"{kind}_{index}.pb"
            write_atomically(path, numpy_helper.from_array(array, name).SerializeToString())


def one_case(model: ModelLike) -> Case:
    """The case of a command that takes exactly one model. Raises if there are more."""
    first, *others = find_cases(model)
    if others and isinstance(model, str | os.PathLike) and genai_config.has_config(Path(model)):
        files = ", ".join(str(case.model) for case in (first, *others))
        raise UsageError(f"{model} is a model of {len(others) + 1} parts, and this takes one graph. Name one: {files}.")
    if others:
        raise UsageError(f"{model!s} holds {len(others) + 1} cases. Give one model or one case folder.")
    return first
