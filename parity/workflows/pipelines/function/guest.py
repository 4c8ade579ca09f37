"""Calls the user's function inside the page, under Pyodide. remote.py is the other end.

The page is sent this file, with wire.py and flat_values.py beside it. Each call of `run` leaves the page as the answer
to a job, and its outputs come back as the next job.
"""

from __future__ import annotations

import contextlib
import importlib
import importlib.util
import os
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from pyodide.ffi import can_run_sync, run_sync, to_js

if TYPE_CHECKING:
    import wire

    from parity.workflows.pipelines.function.flat_values import flatten
else:
    import parity_wire as wire
    from parity_flat_values import flatten

Ask = Callable[[wire.Frame], wire.Frame]
_fetchers: list[Callable[[str], None]] = []  # An audit hook cannot be removed, so it calls the last of these, if any.


class _Stop(BaseException):
    """Unwinds the function when the orchestrator ends the run early."""


def _on_open(event: str, arguments: tuple[Any, ...]) -> None:
    if event == "open" and _fetchers and isinstance(arguments[0], str | os.PathLike):
        _fetchers[-1](os.path.abspath(arguments[0]))  # noqa: PTH100


sys.addaudithook(_on_open)


def main(encoded: Any, exchange: Any) -> Any:
    """Run one job, and return the frame that says how it ended.

    `exchange` is a JavaScript function that sends a frame to the orchestrator, and returns a promise of the answer.
    """

    def ask(frame: wire.Frame) -> wire.Frame:
        answer = wire.from_buffer(run_sync(exchange(_encoded(frame))).to_bytes())
        if answer.header.get("stop"):
            raise _Stop
        return answer

    if not can_run_sync():
        return _encoded(wire.Frame({"kind": "no-jspi"}))
    job = wire.from_buffer(encoded.to_bytes())
    with _interpreter_restored(job):
        return _encoded(_call(job, ask))


@contextlib.contextmanager
def _interpreter_restored(job: wire.Frame) -> Iterator[None]:
    """Undo what a job changes in the interpreter, since the page serves later runs and other functions."""
    search_path = list(sys.path)
    environment = dict(os.environ)
    try:
        yield
    finally:
        _fetchers.clear()
        users_files = {blob.name for blob in job.blobs}
        for name, module in list(sys.modules.items()):
            if getattr(module, "__file__", None) in users_files:
                del sys.modules[name]
        sys.path[:] = search_path
        os.environ.clear()
        os.environ.update(environment)


def _encoded(frame: wire.Frame) -> Any:
    return to_js(b"".join(wire.encode(frame)))


def _call(job: wire.Frame, ask: Ask) -> wire.Frame:
    try:
        function = _load(job, ask)
        value = function(lambda model_path, feeds, device=None: _run(ask, model_path, feeds, device))
    except _Stop:
        return wire.Frame({"kind": "stopped"})
    except BaseException as error:
        kind = "missing" if isinstance(error, ImportError | FileNotFoundError) else "raised"
        return wire.Frame({"kind": kind, "traceback": _user_traceback(error)})
    flat_values = flatten(value)
    texts = {name: leaf for name, leaf in flat_values.items() if isinstance(leaf, str)}
    arrays = {name: leaf for name, leaf in flat_values.items() if name not in texts}
    return wire.Frame({"kind": "returned", "order": list(flat_values), "texts": texts}, _blobs(arrays))


def _user_traceback(error: BaseException) -> str:
    summary = traceback.TracebackException.from_exception(error)
    frames = [frame for frame in summary.stack if not frame.filename.startswith((__file__, "<frozen"))]
    summary.stack = traceback.StackSummary.from_list(frames)
    return "".join(summary.format())


def _load(job: wire.Frame, ask: Ask) -> Callable[..., Any]:
    """Set up the user's files, working folder and environment as they are outside, and import the function."""
    header = job.header
    for blob in job.blobs:
        _write(blob.name, blob.data)
    Path(header["cwd"]).mkdir(parents=True, exist_ok=True)
    os.chdir(header["cwd"])
    os.environ.update(header["environment"])
    sys.path[:0] = header["roots"]
    sys.dont_write_bytecode = True
    importlib.invalidate_caches()
    _fetchers.append(_file_fetcher(job, ask))
    spec = importlib.util.spec_from_file_location(header["module"], header["file"])
    assert spec and spec.loader
    module = importlib.util.module_from_spec(spec)
    sys.modules[header["module"]] = module
    spec.loader.exec_module(module)
    function: Callable[..., Any] = getattr(module, header["function"])
    return function


def _file_fetcher(job: wire.Frame, ask: Ask) -> Callable[[str], None]:
    """Make the function that copies a data file into the page, just before the user's code first opens it."""
    folders = tuple(job.header["folders"])
    asked = {blob.name for blob in job.blobs}

    def fetch(path: str) -> None:
        if path.startswith(folders) and path not in asked and "__pycache__" not in path:
            asked.add(path)
            for blob in ask(wire.Frame({"kind": "open", "path": path})).blobs:
                _write(path, blob.data)

    return fetch


def _write(path: str, data: memoryview) -> None:
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(data)


def _run(ask: Ask, model: str | os.PathLike[str], feeds: Mapping[str, Any], device: str | None) -> dict[str, Any]:
    answer = ask(wire.Frame({"kind": "run", "model": os.fspath(model), "device": device}, _blobs(feeds)))
    return {blob.name: np.frombuffer(blob.data, blob.dtype).reshape(blob.shape).copy() for blob in answer.blobs}


def _blobs(tensors: Mapping[str, Any]) -> list[wire.Blob]:
    blobs = []
    for name, value in tensors.items():
        array = np.asarray(value)
        array = array.astype(array.dtype.newbyteorder("="), copy=False)
        blobs.append(wire.Blob(name, array.dtype.name, array.shape, memoryview(array.tobytes())))
    return blobs
