"""`check --save`: the model, its inputs and the reference's outputs as a case, which a later export must meet."""

from __future__ import annotations

import shlex
import shutil
import tempfile
from pathlib import Path

from parity.checking.case import PreparedCase
from parity.locate.retry import NoAnswerError
from parity.locate.unstable import with_stable_reference
from parity.model import session_file
from parity.model.cases import write_data_set, write_model
from parity.records import file_list
from parity.records.errors import UsageError
from parity.records.jobs import Case, DataSet, Tensors
from parity.records.results import INCOMPLETE


def require_empty(folder: Path) -> None:
    """Last week's outputs are the point of a saved case, so none is ever written over."""
    file_list.writes_into(folder, "--save")
    if folder.is_dir() and any(folder.iterdir()):
        raise UsageError(f"--save would overwrite what is in {folder}. Name a new or empty folder, or remove that one.")
    file_list.writes(folder / "model.onnx", "--save", "the model that --save writes")


def save_case(case: Case, prepared: PreparedCase, folder: Path) -> str:
    """Gives the note for the report. It begins with INCOMPLETE if nothing was saved."""
    if any(expected.state != "known" or not expected.outputs for expected in prepared.all_expected()):
        return f"{INCOMPLETE}nothing was saved in {folder}, since the reference gave no outputs to hold a model to."
    try:
        folder.mkdir(parents=True, exist_ok=True)
        # Hidden until whole, so that a case that was cut short is never taken for one.
        with tempfile.TemporaryDirectory(prefix=".saving-", dir=folder) as scratch:
            _write(case, prepared, Path(scratch))
            for entry in sorted(Path(scratch).iterdir(), key=lambda entry: entry.stem == "model"):
                entry.rename(folder / entry.name)
    except (OSError, UsageError, NoAnswerError) as error:
        return f"{INCOMPLETE}nothing was saved in {folder}: {getattr(error, 'strerror', None) or error}"
    command = f"parity check NEW.onnx --expected {shlex.quote(str(folder))}"
    return f"Saved the model, its inputs and the reference's outputs. Hold a later export to them: {command}"


def _write(case: Case, prepared: PreparedCase, folder: Path) -> None:
    model = prepared.model
    write_model(folder, case.model, model)
    if case.folder and (case.folder / session_file.NAME).is_file():
        shutil.copyfile(case.folder / session_file.NAME, folder / session_file.NAME)
    for number, data_set in enumerate(prepared.data_sets):
        outputs = _right_outputs(prepared, data_set)
        feedable = (spec.name for spec in (*model.inputs, *model.overridable))
        write_data_set(
            folder,
            number,
            input={name: data_set.feeds[name] for name in feedable if name in data_set.feeds},
            output={spec.name: outputs[spec.name] for spec in model.outputs if spec.name in outputs},
        )


def _right_outputs(prepared: PreparedCase, data_set: DataSet) -> Tensors:
    """What the reference computed wrongly would be held against every later export."""
    expected = prepared.expected(data_set)
    if prepared.model.has_graph:
        try:
            expected = with_stable_reference(prepared.reference, data_set.feeds, expected)
        finally:
            prepared.reference.close()
    return expected.outputs or {}
