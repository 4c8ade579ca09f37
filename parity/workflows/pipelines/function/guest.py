"""The user's function under Pyodide. The page is sent this file, with wire.py and flat_values.py beside it.

Each call of `run` leaves the page as the answer to a job, and its outputs come back as the next job.
"""

from __future__ import annotations

import importlib
import importlib.util
import os
import sys
import traceback
from collections.abc import Callable, Mapping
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
_fetchers: list[Callable[[str], None]] = []


class _Stop(BaseException):
    """The orchestrator has seen enough."""


def _on_open(event: str, arguments: tuple[Any, ...]) -> None:
    if event == "open" and _fetchers and isinstance(arguments[0], str | os.PathLike):
        _fetchers[-1](os.path.abspath(arguments[0]))  # noqa: PTH100


sys.addaudithook(_on_open)


def main(encoded: Any, exchange: Any) -> Any:
    """`exchange` hands a frame to the orchestrator, and promises its answer."""

    def ask(frame: wire.Frame) -> wire.Frame:
        answer = wire.from_buffer(run_sync(exchange(_encoded(frame))).to_bytes())
        if answer.header.get("stop"):
            raise _Stop
        return answer

    if not can_run_sync():
        return _encoded(wire.Frame({"said": "no-jspi"}))
    job = wire.from_buffer(encoded.to_bytes())
    search_path, environment = list(sys.path), dict(os.environ)
    try:
        return _encoded(_call(job, ask))
    finally:  # The page serves later runs, and later functions.
        _fetchers.clear()
        own = {blob.name for blob in job.blobs}
        for name in [name for name, module in sys.modules.items() if getattr(module, "__file__", None) in own]:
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
        return wire.Frame({"said": "stopped"})
    except BaseException as error:
        summary = traceback.TracebackException.from_exception(error)
        own = [frame for frame in summary.stack if not frame.filename.startswith((__file__, "<frozen"))]
        summary.stack = traceback.StackSummary.from_list(own)
        lacking = isinstance(error, ImportError | FileNotFoundError)
        return wire.Frame({"said": "lacking" if lacking else "raised", "traceback": "".join(summary.format())})
    flat_values = flatten(value)
    texts = {name: leaf for name, leaf in flat_values.items() if isinstance(leaf, str)}
    arrays = {name: leaf for name, leaf in flat_values.items() if name not in texts}
    return wire.Frame({"said": "returned", "order": list(flat_values), "texts": texts}, _blobs(arrays))


def _load(job: wire.Frame, ask: Ask) -> Callable[..., Any]:
    header = job.header
    for blob in job.blobs:
        _write(blob.name, blob.data)
    Path(header["cwd"]).mkdir(parents=True, exist_ok=True)
    os.chdir(header["cwd"])
    os.environ.update(header["environment"])
    sys.path[:0], sys.dont_write_bytecode = header["roots"], True
    importlib.invalidate_caches()
    asked = {blob.name for blob in job.blobs}

    def fetch(path: str) -> None:
        """A data file comes over when the function opens it."""
        if path.startswith(tuple(header["folders"])) and path not in asked and "__pycache__" not in path:
            asked.add(path)
            for blob in ask(wire.Frame({"said": "open", "path": path})).blobs:
                _write(path, blob.data)

    _fetchers.append(fetch)
    spec = importlib.util.spec_from_file_location(header["module"], header["file"])
    assert spec and spec.loader
    module = sys.modules[header["module"]] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    function: Callable[..., Any] = getattr(module, header["function"])
    return function


def _write(path: str, data: memoryview) -> None:
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(data)


def _run(ask: Ask, model: str | os.PathLike[str], feeds: Mapping[str, Any], device: str | None) -> dict[str, Any]:
    answer = ask(wire.Frame({"said": "run", "model": os.fspath(model), "device": device}, _blobs(feeds)))
    return {blob.name: np.frombuffer(blob.data, blob.dtype).reshape(blob.shape).copy() for blob in answer.blobs}


def _blobs(tensors: Mapping[str, Any]) -> list[wire.Blob]:
    arrays = {name: np.asarray(value) for name, value in tensors.items()}
    native = {name: array.astype(array.dtype.newbyteorder("="), copy=False) for name, array in arrays.items()}
    return [wire.Blob(name, x.dtype.name, x.shape, memoryview(x.tobytes())) for name, x in native.items()]
