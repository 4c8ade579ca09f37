"""A function that runs in a page under Pyodide, and is called from here like any other. guest.py is the other end."""

from __future__ import annotations

import inspect
import os
import re
import sys
import sysconfig
from collections.abc import Callable, Iterator, Sequence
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


class PageLostError(Exception):
    """The page hung, crashed or could not start Pyodide. `kind` is that of the worker's last event."""

    def __init__(self, kind: str, text: str) -> None:
        super().__init__(text)
        self.kind = kind


class MissingInPageError(RemoteError):
    """The function needs a package or a file that the page does not have."""


class PyodidePage:
    """A page that runs guest.py. It is kept open between checks, as Pyodide takes seconds to start."""

    def __init__(self, machine: Machine, shared: Shared) -> None:
        self._machine = machine
        self._shared = shared
        self._worker: PageWorker | None = None
        self._ready = False

    @staticmethod
    def of(machine: Machine, shared: Shared) -> PyodidePage:
        Server.of(shared)  # Made first, so that it is closed last.
        return shared.get((PyodidePage, machine), lambda: PyodidePage(machine, shared))

    def warm_up(self) -> PageWorker:
        if self._worker is None:
            self._worker = self._start_worker()
        return self._worker

    def _start_worker(self) -> PageWorker:
        opener = browser_for(self._machine, self._shared)
        server = Server.of(self._shared)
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
        return PageWorker(server, opener, "Pyodide", "pipeline.js", runtime, quiet=not self._machine.headed)

    def exchange(self, job: str, frame: wire.Frame, timeout: float) -> wire.Frame:
        """Send a frame to guest.py, and return its reply. Both travel as blobs, which pipeline.js passes on unread."""
        if not self._ready:
            self._ask(wire.Frame({"job": "ready"}), max(timeout, _START_SECONDS))
            self._ready = True
        data = memoryview(b"".join(wire.encode(frame)))
        blob = wire.Blob("frame", "uint8", (len(data),), data)
        reply = self._ask(wire.Frame({"job": job}, [blob]), timeout)
        return wire.from_buffer(reply.blobs[0].data)

    def _ask(self, job: wire.Frame, timeout: float) -> wire.Frame:
        try:
            reply = self.warm_up().exchange(job, timeout)
            if not reply.header["ok"]:
                last_event = reply.header["events"][-1]
                raise PageLostError(last_event["kind"], last_event["text"])
        except BaseException:
            self.close()
            raise
        return reply

    def close(self) -> None:
        worker = self._worker
        self._worker = None
        self._ready = False
        if worker:
            worker.stop()


class RemoteFunction:
    """Stands in for the user's function, and runs it in the page.

    The page gets the function's file and the user's modules that are imported, under the paths that they have here.
    """

    def __init__(self, function: Function, page: PyodidePage, timeout: float) -> None:
        module = inspect.getmodule(function)
        name = getattr(function, "__name__", "")
        file = Path(getattr(module, "__file__", None) or "")
        if module is None or not file.is_file() or getattr(module, name, None) is not function:
            raise UsageError("Under Pyodide, the function must be defined at the top level of a file.")
        self._file = file.absolute()
        self._name = name
        self._page = page
        self._timeout = timeout
        self._module = "parity_pipeline" if module.__name__ == "__main__" else module.__name__
        self._user_folders = (self._file.parent, Path.cwd())

    def __call__(self, run: Callable[..., Any]) -> Flattened:
        """Start the function, and serve its requests to run a model or to open a file until it ends."""
        message = self._page.exchange("call", self._call_frame(), self._timeout)
        while message.header["kind"] in ("run", "open"):
            try:
                answer = self._answer(message, run)
            except BaseException:
                self._stop()
                raise
            message = self._page.exchange("resume", answer, self._timeout)
        return _returned_value(message)

    def _answer(self, request: wire.Frame, run: Callable[..., Any]) -> wire.Frame:
        if request.header["kind"] == "run":
            model = _local_path(request.header["model"])
            outputs = run(model, to_tensors(request.blobs), request.header["device"])
            return wire.Frame({}, to_blobs(outputs))
        path = Path(_local_path(request.header["path"]))
        if ".." not in path.parts and self._is_in_user_folder(path) and path.is_file():
            return wire.Frame({}, [_file_blob(path)])
        return wire.Frame({}, [])

    def _stop(self) -> None:
        """Unwind the function. If it catches that and goes on, the page is closed."""
        reply = self._page.exchange("resume", wire.Frame({"stop": True}), self._timeout)
        if reply.header["kind"] != "stopped":
            self._page.close()

    def _call_frame(self) -> wire.Frame:
        import_roots = dict(self._user_modules())
        files = [_file_blob(path) for path in dict.fromkeys([self._file, *import_roots])]
        roots = [_page_path(root) for root in (self._file.parent, *import_roots.values())]
        header = {
            "module": self._module,
            "file": _page_path(self._file),
            "function": self._name,
            "cwd": _page_path(Path.cwd()),
            "roots": list(dict.fromkeys(roots)),
            "folders": [_page_path(folder).rstrip("/") + "/" for folder in self._user_folders],
            "environment": _variables_named_in(files),
        }
        return wire.Frame(header, files)

    def _user_modules(self) -> Iterator[tuple[Path, Path]]:
        """Yield the file of each imported module that is the user's, and the folder that it is imported from."""
        for name, module in list(sys.modules.items()):
            file = inspect.getattr_static(module, "__file__", None)
            if not isinstance(file, str) or not file.endswith(".py") or name.split(".")[0] in ("__main__", "parity"):
                continue
            path = Path(file).absolute()
            if not self._is_in_user_folder(path) or _is_installed(path):
                continue
            # Module a.b is ROOT/a/b.py or ROOT/a/b/__init__.py, so its name tells how far up ROOT is.
            depth = name.count(".")
            if path.name == "__init__.py":
                depth += 1
            if depth < len(path.parents) and path.is_file():
                yield path, path.parents[depth]

    def _is_in_user_folder(self, path: Path) -> bool:
        return any(path.is_relative_to(folder) for folder in self._user_folders)


def _is_installed(path: Path) -> bool:
    """Return True for a file of Python or of a package, which a virtual environment puts below the user's folder."""
    if "site-packages" in path.parts:
        return True
    return any(path.is_relative_to(sysconfig.get_path(name)) for name in ("stdlib", "purelib", "platlib"))


def _variables_named_in(files: Sequence[wire.Blob]) -> dict[str, str]:
    """Return the environment variables whose names are quoted in the code. The others may be secrets."""
    quoted = {word.decode() for file in files for word in re.findall(rb"""["'](\w+)["']""", file.data)}
    return {name: value for name, value in os.environ.items() if name in quoted}


def _returned_value(message: wire.Frame) -> Flattened:
    """Return what the page's last message says that the function returned, or raise what it raised."""
    header = message.header
    if header["kind"] == "returned":
        flat_values = {**to_tensors(message.blobs), **header["texts"]}
        return Flattened({name: flat_values[name] for name in header["order"]})
    if header["kind"] == "no-jspi":  # JavaScript Promise Integration lets wasm wait for a promise.
        fix = "Use a browser that has it, such as Chromium 137 or later."
        raise UnavailableError("jspi-missing", "Pyodide's `run_sync` needs JSPI, which this browser lacks.", fix)
    if header["kind"] == "missing":
        raise MissingInPageError(header["traceback"])
    raise RemoteError(header["traceback"])


def _file_blob(path: Path) -> wire.Blob:
    data = memoryview(path.read_bytes())
    return wire.Blob(_page_path(path), "uint8", (len(data),), data)


def _page_path(path: Path) -> str:
    """Return the path in Pyodide's file system, where `C:\\x` is `/C:/x`."""
    return "/" + path.as_posix().removeprefix("/")


def _local_path(page_path: str) -> str:
    return re.sub(r"^/(?=[A-Za-z]:/)", "", page_path)
