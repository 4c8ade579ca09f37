"""The targets of an exported page. There parity itself runs under Pyodide, and its workers are the page's."""

from __future__ import annotations

import itertools
import json
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any, Protocol, TypeVar

from parity.records.jobs import Run, SessionOptions
from parity.records.options import Machine
from parity.records.results import Finding
from parity.records.serial import to_plain
from parity.records.site import SiteTarget
from parity.targets.base import Target, Worker
from parity.targets.ep_options import JSEP, WEBGPU
from parity.targets.frames import wire
from parity.targets.shared import Shared
from parity.targets.spec import Spec

T = TypeVar("T")
Answer = tuple[bytes, str]  # A frame, and as JSON the events that came ahead of it.


class PageCalls(Protocol):
    """What web/site/judge_worker.js offers."""

    def exchange(self, worker: int, runtime: str, job: bytes, timeout: float) -> Awaitable[Any]: ...

    def stop(self, worker: int) -> None: ...

    def progress(self, text: str) -> None: ...


class _MustWait(BaseException):
    """Leaves the check until a worker has answered. No handler of errors may take it."""


class Page:
    """Lets the check, which is synchronous, wait for the page's workers.

    With JSPI, `wait` suspends Python. In a browser without it, the check is left at each job, and begun again once the
    answer is there. It is deterministic, so the earlier jobs get their answers from a log.
    """

    def __init__(self, calls: PageCalls, wait: Callable[[Awaitable[Any]], Any] | None) -> None:
        self._calls = calls
        self._wait = wait
        self._log: list[Answer] = []
        self._position = 0
        self._awaited: Awaitable[Any] | None = None
        self._first_worker = 0
        self._worker_numbers = itertools.count()

    async def run(self, check: Callable[[], T]) -> T:
        """The result of `check`, which must make its targets anew each time that it is called."""
        try:
            while True:
                self._position = 0
                self._worker_numbers = itertools.count(self._first_worker)
                try:
                    return check()
                except _MustWait:
                    assert self._awaited is not None
                self._log.append(_as_answer(await self._awaited))
                self._awaited = None
        finally:
            self._first_worker = next(self._worker_numbers)
            self._log = []
            self._position = 0

    def new_worker_number(self) -> int:
        return next(self._worker_numbers)

    def exchange(self, worker: int, runtime: str, job: wire.Frame, timeout: float) -> Answer:
        if self._position < len(self._log):
            self._position += 1
            return self._log[self._position - 1]
        if self._awaited is None:  # Else this is a clean-up on the way out of the check.
            answer = self._calls.exchange(worker, runtime, b"".join(wire.encode(job)), timeout)
            if self._wait:
                return _as_answer(self._wait(answer))
            self._awaited = answer
        raise _MustWait

    def stop(self, worker: int) -> None:
        if self._is_live:
            self._calls.stop(worker)

    def progress(self, text: str) -> None:
        if self._is_live:
            self._calls.progress(text)

    @property
    def _is_live(self) -> bool:
        """False while the check repeats what it did before, and while it is being left."""
        return self._position == len(self._log) and self._awaited is None


def _as_answer(from_page: Any) -> Answer:
    frame, events = from_page
    return frame.to_bytes(), events


class _WebWorker:
    """One of the page's model workers, which starts with its first job."""

    def __init__(self, page: Page, runtime: str, site: Path) -> None:
        self._page = page
        self._runtime = runtime
        self._site = site
        self._number = page.new_worker_number()

    def exchange(self, job: wire.Frame, timeout: float) -> wire.Frame:
        frame, early_events = self._page.exchange(self._number, self._runtime, job, timeout)
        reply = wire.from_buffer(frame)
        reply.header["events"] = [*json.loads(early_events), *reply.header["events"]]
        return reply

    def locate(self, path: Path) -> str:
        return path.relative_to(self._site).as_posix()

    def stop(self) -> None:
        self._page.stop(self._number)


class SiteRuntime(Target):
    """A build of onnxruntime-web that the site carries. `site` is the folder in which Python sees the site's files."""

    language = "javascript"
    session_bytes = 2**29  # A phone's tab is killed long before a computer's memory ends.

    def __init__(self, planned: SiteTarget, page: Page, site: Path, timeout: float, browser: str) -> None:
        super().__init__(Spec("page"), Machine(), Shared())
        self.id = planned.id
        self.runtime = planned.runtime
        self.provider = planned.provider
        self.timeout = timeout
        self.versions = {**planned.releases, "browser": browser}
        self.can_force_cpu = planned.can_force_cpu
        self.divides_concat = planned.divides_concat
        self.binds_in_parts = planned.binds_in_parts
        self.through_transformers = planned.through_transformers
        self.unfed_types = planned.unfed_types
        self._planned = planned
        self._page = page
        self._site = site

    def start_worker(self) -> Worker:
        provider = "webgpu" if self.provider in (WEBGPU, JSEP) else "wasm"
        runtime = {"provider": provider, "files": to_plain(self._planned.files)}
        return _WebWorker(self._page, json.dumps(runtime), self._site)

    def survives(self, job: str, failure: Run) -> bool:
        """After most exceptions the next run would freeze the worker."""
        return False

    def advice(self, options: SessionOptions) -> list[Finding]:
        return list(self._planned.advice)
