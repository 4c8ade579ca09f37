"""A worker that is a Python process."""

from __future__ import annotations

import contextlib
import json
import os
import re
import subprocess
import sys
import tempfile
import threading
from collections.abc import Mapping
from pathlib import Path
from typing import IO, Any

from parity.records.errors import UsageError
from parity.records.files import data_folder
from parity.targets.base import failed
from parity.targets.frames import wire
from parity.targets.lanes import side_by_side

# On Windows the runtime logs in UTF-16, between the plain lines of Dawn and Python.
_WIDE_LINE = re.compile(rb"((?=[^\0]\0)(?:..)*?\n\0)", re.DOTALL)
_PIPE_BYTES = 2**20


class ProcessWorker:
    """Runs a script of native/. What it prints goes to a file, so the last words before a crash are kept."""

    def __init__(
        self, python: str, script: str, settings: Mapping[str, Any], variables: Mapping[str, str] = {}
    ) -> None:
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 - closed by `stop`
        self._busy = threading.Lock()
        self._timed_out = False
        command = [python, str(data_folder("native") / script), json.dumps(settings)]
        # numpy's idle threads spin as it is imported.
        environment = {"OPENBLAS_NUM_THREADS": "1", **os.environ, **variables}
        try:
            self._process = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=self._log, env=environment
            )
        except OSError as error:
            self._log.close()
            raise UsageError(f"Cannot start the Python interpreter {python}: {error.strerror}.") from error
        _widen(self._process.stdin, self._process.stdout)

    def locate(self, path: Path) -> str:
        return str(path)

    def exchange(self, job: wire.Frame, timeout: float) -> wire.Frame:
        if sys.platform == "win32":  # There, Ctrl-C does not reach a thread that waits on a pipe.
            return side_by_side(lambda each: self._exchange(each, timeout), [job])[0]
        return self._exchange(job, timeout)

    def _exchange(self, job: wire.Frame, timeout: float) -> wire.Frame:
        watchdog = threading.Timer(timeout, self._give_up)
        watchdog.daemon = True
        with self._busy:
            watchdog.start()
            try:
                wire.to_stream(self._process.stdin, job)
                reply = wire.from_stream(self._process.stdout)
            except (EOFError, OSError, ValueError):
                self._process.kill()
                code = self._process.wait()
                if self._timed_out:
                    return failed("timeout", f"No answer to `{job.header['job']}` in {timeout:g} s.", self._said())
                return failed("crash", f"The worker process ended with exit code {code}.", self._said())
            finally:
                watchdog.cancel()
            reply.header["events"] = [*self._said(), *reply.header.get("events", ())]
            return reply

    def _give_up(self) -> None:
        self._timed_out = True
        self._process.kill()

    def _said(self) -> list[dict[str, Any]]:
        """The lines printed since the last call. Both processes share the file's position."""
        if self._log.closed:
            return []
        self._log.seek(0)
        data = self._log.read()
        self._log.seek(0)
        self._log.truncate()
        parts = enumerate(_WIDE_LINE.split(data))
        lines = "".join(part.decode("utf-16-le" if n % 2 else "utf-8", "replace") for n, part in parts).splitlines()
        return [{"kind": "log", "text": line} for line in lines if line.strip()]

    def stop(self) -> None:
        self._process.kill()
        self._process.wait()
        with self._busy:
            for stream in (self._process.stdin, self._process.stdout, self._log):
                with contextlib.suppress(OSError):
                    assert stream is not None
                    stream.close()


def _widen(*pipes: IO[bytes] | None) -> None:
    """Replay sends gigabytes, and the two processes take turns each time that a pipe is full."""
    if sys.platform == "linux":
        import fcntl

        for pipe in filter(None, pipes):
            with contextlib.suppress(OSError):  # A user has a quota.
                fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
