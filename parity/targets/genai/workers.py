"""Two processes as one worker. onnxruntime-genai loads its own copy of the runtime, which shares no device."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path

from parity.targets.base import Worker, failed
from parity.targets.frames import wire


class PairedWorkers:
    """The user's model runs in the loop's process. The models that are cut from it run as plain sessions."""

    def __init__(self, loop: Worker, start_plain: Callable[[], Worker]) -> None:
        self._loop = loop
        self._start_plain = start_plain
        self._plain: Worker | None = None
        self._in_loop: set[int] = set()  # The numbers of its sessions.
        self._stopped = False

    def locate(self, path: Path) -> str:
        return self._loop.locate(path)

    def exchange(self, job: wire.Frame, timeout: float) -> wire.Frame:
        if self._stopped:
            return failed("crash", "The worker was stopped.")
        if job.header["job"] == "release":  # Each passes over the sessions that it does not have.
            answers = [worker.exchange(job, timeout) for worker in self._running()]
            return min(answers, key=lambda answer: answer.header["ok"])
        if "genai" in job.header:
            self._in_loop.add(job.header["session"])
        if job.header.get("session") in self._in_loop:
            return self._loop.exchange(job, timeout)
        self._plain = self._plain or self._start_plain()
        return self._plain.exchange(job, timeout)

    def stop(self) -> None:
        self._stopped = True
        for worker in self._running():
            worker.stop()

    def _running(self) -> list[Worker]:
        return [self._loop, self._plain] if self._plain else [self._loop]
