"""A worker's side of the job protocol: frames in on standard input, and out on standard output."""

from __future__ import annotations

import locale
import os
import queue
import signal
import sys
import threading
import time
from collections.abc import Callable
from typing import Any, Protocol

import wire


class WorkerUnavailableError(Exception):
    """This machine lacks something. The orchestrator reports it under `code`, as untestable."""

    def __init__(self, code: str, message: str, fix: str) -> None:
        super().__init__(message)
        self.code = code
        self.fix = fix


class Handler(Protocol):
    def load(self, job: wire.Frame) -> wire.Frame: ...
    def run(self, job: wire.Frame) -> wire.Frame: ...
    def release(self, job: wire.Frame) -> wire.Frame: ...


def require_runtime() -> None:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    try:
        import onnxruntime
    except ImportError as error:
        fix = f"{sys.executable} -m pip install numpy onnxruntime"
        raise WorkerUnavailableError("no-provider", f"The runtime cannot be imported: {error}.", fix) from error
    if not hasattr(onnxruntime, "get_ep_devices"):
        message = f"onnxruntime {onnxruntime.__version__} is too old to choose a provider's device."
        raise WorkerUnavailableError("no-provider", message, f"{sys.executable} -m pip install --upgrade onnxruntime")


def serve(start: Callable[[], object]) -> None:
    """Answers jobs until the orchestrator ends. `start` gives an object with a method for each job.

    If `start` fails, its error is the answer to every job.
    """
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the orchestrator's to handle.
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # Libraries print, and must not write into the protocol.
    handler: object
    try:
        handler = start()
    except Exception as error:
        handler = error
    # Only now: on Windows, loading a library blocks while another thread reads standard input.
    jobs: queue.SimpleQueue[wire.Frame] = queue.SimpleQueue()
    threading.Thread(target=_receive, args=(jobs,), daemon=True).start()
    while True:
        reply = _answer(handler, jobs.get())
        sys.stdout.flush()
        wire.to_stream(replies, reply)
        del reply


def _receive(jobs: queue.SimpleQueue[wire.Frame]) -> None:
    """Queues the jobs from standard input, and ends the process when that closes, even if a job hangs."""
    try:
        while True:
            jobs.put(wire.from_stream(sys.stdin.buffer))
    finally:
        os._exit(0)


def _answer(handler: object, job: wire.Frame) -> wire.Frame:
    started = time.perf_counter()
    try:
        if isinstance(handler, Exception):
            raise handler
        reply: wire.Frame = getattr(handler, job.header["job"])(job)
    except Exception as error:
        return wire.Frame({"ok": False, "events": [_event(error)]})
    return wire.Frame({"ok": True, "ms": (time.perf_counter() - started) * 1e3, **reply.header}, reply.blobs)


def _event(error: Exception) -> dict[str, Any]:
    if isinstance(error, WorkerUnavailableError):
        return {"kind": "unavailable", "text": str(error), "data": {"code": error.code, "fix": error.fix}}
    if isinstance(error, UnicodeDecodeError):  # The runtime's own message, with a path in Windows' code page.
        return {"kind": "thrown", "text": error.object.decode(locale.getpreferredencoding(False), "replace")}
    return {"kind": "thrown", "text": str(error) or type(error).__name__}
