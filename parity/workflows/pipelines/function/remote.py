"""A function that runs in a page under Pyodide, and is called from here like any other."""

from __future__ import annotations

import inspect
import os
import re
import sys
import sysconfig
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from parity.records.errors import UnavailableError, UsageError
from parity.records.files import data_folder
from parity.records.options import Machine
from parity.targets.frames import to_blobs, to_tensors, wire
from parity.targets.shared import Shared
from parity.targets.web.page import PageWorker, browser_for
from parity.targets.web.pyodide import bundle
from parity.targets.web.server import Server
from parity.workflows.pipelines.function.trace import Flattened, Function, RemoteError

_START_SECONDS = 120


class PageLost(Exception):
    """The page hung, crashed or could not start Pyodide."""

    def __init__(self, kind: str, text: str) -> None:
        super().__init__(text)
        self.kind = kind


class PythonPage:
    """Stays warm, as Pyodide takes seconds to start."""

    def __init__(self, machine: Machine, shared: Shared) -> None:
        self._machine, self._shared = machine, shared
        self._worker: PageWorker | None = None
        self._ready = False

    @staticmethod
    def of(machine: Machine, shared: Shared) -> PythonPage:
        Server.of(shared)  # Made first, so that it is closed last.
        return shared.get((PythonPage, machine), lambda: PythonPage(machine, shared))

    def warm_up(self) -> PageWorker:
        if self._worker is None:
            opener, server = browser_for(self._machine, self._shared), Server.of(self._shared)
            here = Path(__file__).parent
            sources = {
                "parity_wire": data_folder("native") / "wire.py",
                "parity_flat_values": here / "flat_values.py",
                "parity_guest": here / "guest.py",
            }
            runtime = {
                "bundle": server.add_folder(bundle()),
                "modules": {name: server.add_file(path) for name, path in sources.items()},
            }
            self._worker = PageWorker(server, opener, "Pyodide", "pipeline.js", runtime, quiet=not self._machine.headed)
        return self._worker

    def exchange(self, job: str, frame: wire.Frame, timeout: float) -> wire.Frame:
        """The frame travels inside the job, as the page only passes it on to Python."""
        if not self._ready:
            self._ask(wire.Frame({"job": "ready"}), max(timeout, _START_SECONDS))
            self._ready = True
        data = memoryview(b"".join(wire.encode(frame)))
        reply = self._ask(wire.Frame({"job": job}, [wire.Blob("frame", "uint8", (len(data),), data)]), timeout)
        return wire.from_buffer(reply.blobs[0].data)

    def _ask(self, job: wire.Frame, timeout: float) -> wire.Frame:
        try:
            reply = self.warm_up().exchange(job, timeout)
            if not reply.header["ok"]:
                raise PageLost(reply.header["events"][-1]["kind"], reply.header["events"][-1]["text"])
        except BaseException:
            self.close()
            raise
        return reply

    def close(self) -> None:
        worker, self._worker, self._ready = self._worker, None, False
        if worker:
            worker.stop()


class RemoteFunction:
    """The page gets the function's file and the user's modules that are imported, under the paths they have here."""

    def __init__(self, function: Function, page: PythonPage, timeout: float) -> None:
        module, name = inspect.getmodule(function), getattr(function, "__name__", "")
        file = Path(getattr(module, "__file__", None) or "")
        if module is None or not file.is_file() or getattr(module, name, None) is not function:
            raise UsageError("Under Pyodide, the function must be defined at the top level of a file.")
        self._file, self._name, self._page, self._timeout = file.absolute(), name, page, timeout
        self._module = "parity_pipeline" if module.__name__ == "__main__" else module.__name__
        self._folders = (self._file.parent, Path.cwd())

    def __call__(self, run: Callable[..., Any]) -> Flattened:
        said = self._page.exchange("call", self._opening(), self._timeout)
        while said.header["said"] in ("run", "open"):
            try:
                answer = self._answer(said, run)
            except BaseException:
                self._end()
                raise
            said = self._page.exchange("resume", answer, self._timeout)
        return _ending(said)

    def _answer(self, said: wire.Frame, run: Callable[..., Any]) -> wire.Frame:
        if said.header["said"] == "run":
            outputs = run(_from_page(said.header["model"]), to_tensors(said.blobs), said.header["device"])
            return wire.Frame({}, to_blobs(outputs))
        path = Path(_from_page(said.header["path"]))
        allowed = ".." not in path.parts and any(map(path.is_relative_to, self._folders))
        return wire.Frame({}, [_file_blob(path)] if allowed and path.is_file() else [])

    def _end(self) -> None:
        """A function that will not unwind costs the page."""
        if self._page.exchange("resume", wire.Frame({"stop": True}), self._timeout).header["said"] != "stopped":
            self._page.close()

    def _opening(self) -> wire.Frame:
        modules = dict(self._own_modules())
        files = [_file_blob(path) for path in dict.fromkeys([self._file, *modules])]
        words = {word.decode() for file in files for word in re.findall(rb"""["'](\w+)["']""", file.data)}
        header = {
            "module": self._module,
            "file": _in_page(self._file),
            "function": self._name,
            "cwd": _in_page(Path.cwd()),
            "roots": list(dict.fromkeys(map(_in_page, (self._file.parent, *modules.values())))),
            "folders": [_in_page(folder).rstrip("/") + "/" for folder in self._folders],
            # Only the variables that the code names: the others are none of a page's business.
            "environment": {name: value for name, value in os.environ.items() if name in words},
        }
        return wire.Frame(header, files)

    def _own_modules(self) -> Iterator[tuple[Path, Path]]:
        """The file of each imported module that is the user's, and the folder that it is imported from."""
        installed = [sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")]
        for name, module in list(sys.modules.items()):
            file = inspect.getattr_static(module, "__file__", None)
            if not isinstance(file, str) or not file.endswith(".py") or name.split(".")[0] in ("__main__", "parity"):
                continue
            path = Path(file).absolute()
            depth = name.count(".") + (path.name == "__init__.py")
            near = any(map(path.is_relative_to, self._folders)) and not any(map(path.is_relative_to, installed))
            if near and "site-packages" not in path.parts and depth < len(path.parents) and path.is_file():
                yield path, path.parents[depth]


def _ending(said: wire.Frame) -> Flattened:
    header = said.header
    if header["said"] == "returned":
        flat_values = {**to_tensors(said.blobs), **header["texts"]}
        return Flattened({name: flat_values[name] for name in header["order"]})
    if header["said"] == "no-jspi":
        fix = "Use a browser that has it, such as Chromium 137 or later."
        raise UnavailableError("jspi-missing", "Pyodide's `run_sync` needs JSPI, which this browser lacks.", fix)
    if header["said"] == "lacking":
        raise Lacking(header["traceback"])
    raise RemoteError(header["traceback"])


class Lacking(RemoteError):
    """The function needs a package or a file that the page does not have."""


def _file_blob(path: Path) -> wire.Blob:
    data = memoryview(path.read_bytes())
    return wire.Blob(_in_page(path), "uint8", (len(data),), data)


def _in_page(path: Path) -> str:
    """`C:\\x` is `/C:/x` there."""
    return "/" + path.as_posix().removeprefix("/")


def _from_page(path: str) -> str:
    return re.sub(r"^/(?=[A-Za-z]:/)", "", path)
