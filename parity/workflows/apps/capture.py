"""What a page ran, as case folders: for `--capture`, and for judging."""

from __future__ import annotations

import hashlib
import itertools
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path, PureWindowsPath
from typing import Any

from parity.diagnose.page_log import CapturedRun, PageLog, PageSession
from parity.model import dtypes, session_file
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


@dataclass
class RanModel:
    """One model under one build and one set of options, with the runs of all its sessions."""

    session: PageSession  # The first.
    runtime: tuple[str, str] | None  # The variant and the release of onnxruntime-web.
    runs: list[CapturedRun] = field(default_factory=list)
    saved_at: Path | None = None

    @property
    def build(self) -> str | None:
        return self.runtime and "web:{}@{}".format(*self.runtime)


def models_that_ran(story: PageLog) -> list[RanModel]:
    found: dict[object, RanModel] = {}
    digest = cache(_digest)
    for session in story.sessions:
        if session.model and (runs := [run for run in session.captured if run.inputs is not None]):
            runtime, files = story.runtime_of(session), (session.model, *session.weights.values())
            key = (*map(digest, files), runtime, repr(session.options))
            found.setdefault(key, RanModel(session, runtime)).runs += runs
    return list(found.values())


def save_case(ran: RanModel, blobs: Path, folder: Path) -> CapturedCase:
    """Cases that are in the folder already stay as they are."""
    case = next(path for number in itertools.count(1) if not (path := folder / f"model_{number}").exists())
    runs = [run for run in ran.runs if run.saved]
    try:
        # Hidden until whole, so that an interrupted capture is never taken for a case.
        with tempfile.TemporaryDirectory(prefix=".", dir=folder) as scratch:
            write_case(Path(scratch, "case"), ran, runs, blobs)
            Path(scratch, "case").rename(case)
    except OSError as error:
        raise UsageError(f"Cannot write {case}: {error.strerror}.") from error
    ran.saved_at = case
    return CapturedCase(str(case), len(runs))


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def write_case(case: Path, ran: RanModel, runs: Sequence[CapturedRun], blobs: Path) -> None:
    model = ran.session.model
    assert model is not None
    for location, source in ran.session.weights.items():
        wanted = PureWindowsPath(location)
        if wanted.parts and not wanted.anchor and ".." not in wanted.parts:  # No model may name any other.
            _copy(source, case.joinpath(*wanted.parts))
    with model.open("rb") as file:
        _copy(model, case / ("model.ort" if file.read(8)[4:] == b"ORTM" else "model.onnx"))
    session_file.write(case, ran.build, ran.session.options)
    for number, run in enumerate(runs):
        (case / f"test_data_set_{number}").mkdir()
        write_data_set(case, number, input=tensors_of(run.inputs, blobs), observed=tensors_of(run.outputs, blobs))


def _copy(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(source, target)


def tensors_of(told: Sequence[Mapping[str, Any]] | None, blobs: Path) -> Tensors:
    return {
        each["name"]: dtypes.from_raw(
            str(dtypes.name_of(each["type"])), each["shape"], (blobs / each["blob"]).read_bytes()
        )
        for each in told or ()
    }
