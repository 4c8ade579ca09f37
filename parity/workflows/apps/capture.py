"""`watch --capture`: what a page ran, as case folders."""

from __future__ import annotations

import hashlib
import itertools
import shutil
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path, PureWindowsPath
from typing import Any

from parity.diagnose.story import Session
from parity.model import dtypes
from parity.model.cases import write_data_set
from parity.records.errors import UsageError
from parity.records.jobs import Tensors
from parity.records.watching import CapturedCase


def require_writable(folder: Path) -> None:
    """Before the page is opened, so that nobody drives an app for nothing."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        reason = "it is a file" if isinstance(error, FileExistsError) else error.strerror
        raise UsageError(f"Cannot capture into {folder}: {reason}.") from error


def save_cases(sessions: Sequence[Session], blobs: Path, folder: Path) -> Iterator[CapturedCase]:
    """A case for each model that ran. Cases that are in the folder already stay as they are."""
    by_model: dict[tuple[str, ...], list[Session]] = {}
    for session in sessions:
        if session.model and any(run.inputs is not None for run in session.captured):
            by_model.setdefault(tuple(map(_digest, (session.model, *session.weights.values()))), []).append(session)
    for alike in by_model.values():
        case = next(path for number in itertools.count(1) if not (path := folder / f"model_{number}").exists())
        try:
            # Hidden until whole, so that an interrupted capture is never taken for a case.
            with tempfile.TemporaryDirectory(prefix=".", dir=folder) as scratch:
                count = _write_case(Path(scratch, "case"), alike, blobs)
                Path(scratch, "case").rename(case)
        except OSError as error:
            raise UsageError(f"Cannot write {case}: {error.strerror}.") from error
        yield CapturedCase(str(case), count)


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _write_case(case: Path, sessions: Sequence[Session], blobs: Path) -> int:
    model = sessions[0].model
    assert model is not None
    for location, source in sessions[0].weights.items():
        wanted = PureWindowsPath(location)
        if wanted.parts and not wanted.anchor and ".." not in wanted.parts:  # No model may name any other.
            _copy(source, case.joinpath(*wanted.parts))
    with model.open("rb") as file:
        _copy(model, case / ("model.ort" if file.read(8)[4:] == b"ORTM" else "model.onnx"))
    runs = [run for session in sessions for run in session.captured if run.inputs is not None]
    for number, run in enumerate(runs):
        (case / f"test_data_set_{number}").mkdir()
        write_data_set(case, number, input=_tensors(run.inputs, blobs), observed=_tensors(run.outputs, blobs))
    return len(runs)


def _copy(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(source, target)


def _tensors(told: Sequence[Mapping[str, Any]] | None, blobs: Path) -> Tensors:
    return {
        each["name"]: dtypes.from_raw(
            str(dtypes.name_of(each["type"])), each["shape"], (blobs / each["blob"]).read_bytes()
        )
        for each in told or ()
    }
