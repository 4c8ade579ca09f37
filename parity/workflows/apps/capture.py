"""Writes the models and tensors that a page ran as case folders, for `--capture` and for judging.

`blobs` is the folder of the files that the page sent out.
"""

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
    """Make and test the folder. Call this before the page is opened, so that nobody drives an app for nothing."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        reason = "it is a file" if isinstance(error, FileExistsError) else error.strerror
        raise UsageError(f"Cannot capture into {folder}: {reason}.") from error


@dataclass
class RanModel:
    """One model under one build and one set of options, with the runs of all its sessions."""

    session: PageSession  # The first of them.
    runtime: tuple[str, str] | None  # The variant and the release of onnxruntime-web.
    runs: list[CapturedRun] = field(default_factory=list)
    saved_at: Path | None = None

    @property
    def build(self) -> str | None:
        """The spec of the page's runtime, if that is known."""
        if self.runtime is None:
            return None
        variant, release = self.runtime
        return f"web:{variant}@{release}"


def models_that_ran(page_log: PageLog) -> list[RanModel]:
    """Group the captured runs by model, runtime and options. A page may make many sessions of one model."""
    models: dict[object, RanModel] = {}
    digest = cache(_digest)
    for session in page_log.sessions:
        runs = [run for run in session.captured if run.inputs is not None]
        if not session.model or not runs:
            continue
        runtime = page_log.runtime_of(session)
        digests = tuple(digest(file) for file in (session.model, *session.weights.values()))
        key = (digests, runtime, repr(session.options))
        if key not in models:
            models[key] = RanModel(session, runtime)
        models[key].runs += runs
    return list(models.values())


def save_case(ran: RanModel, blobs: Path, folder: Path) -> CapturedCase:
    """Save a model and its runs as the next free model_N in the folder. Earlier cases stay as they are."""
    candidates = (folder / f"model_{number}" for number in itertools.count(1))
    case = next(path for path in candidates if not path.exists())
    runs = [run for run in ran.runs if run.saved]
    try:
        # Hidden until whole, so that an interrupted capture is never taken for a case.
        with tempfile.TemporaryDirectory(prefix=".", dir=folder) as scratch:
            draft = Path(scratch, "case")
            write_case(draft, ran, runs, blobs)
            draft.rename(case)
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
        path = PureWindowsPath(location)  # It splits at both kinds of slash.
        stays_inside = path.parts and not path.anchor and ".." not in path.parts
        if stays_inside:  # The runtime would refuse any other location.
            _copy(source, case.joinpath(*path.parts))
    _copy(model, case / ("model.ort" if _is_ort_format(model) else "model.onnx"))
    session_file.write(case, ran.build, ran.session.options)
    for number, run in enumerate(runs):
        (case / f"test_data_set_{number}").mkdir()
        write_data_set(case, number, input=tensors_of(run.inputs, blobs), observed=tensors_of(run.outputs, blobs))


def _copy(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(source, target)


def _is_ort_format(model: Path) -> bool:
    with model.open("rb") as file:
        return file.read(8)[4:] == b"ORTM"


def tensors_of(descriptions: Sequence[Mapping[str, Any]] | None, blobs: Path) -> Tensors:
    """Read the inputs or the outputs of a captured run."""
    tensors = {}
    for description in descriptions or ():
        dtype = str(dtypes.name_of(description["type"]))
        data = (blobs / description["blob"]).read_bytes()
        tensors[description["name"]] = dtypes.from_raw(dtype, description["shape"], data)
    return tensors
