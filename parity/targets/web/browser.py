"""A browser that we launch, and that shows each worker's page in a frame. web/host.js is the other end.

A new frame is a new realm, heap and device, and costs a fraction of a new tab, as the page around it keeps the wasm
compiled. Nothing drives the browser from outside: one that does not answer is killed, and another is launched.
"""

from __future__ import annotations

import asyncio
import contextlib
import itertools
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from parity.records.errors import UnavailableError
from parity.records.files import data_folder
from parity.records.options import Machine
from parity.targets.frames import wire
from parity.targets.installed import INSTALL_COMMAND, is_firefox
from parity.targets.web import chromium, firefox
from parity.targets.web.channel import Channel
from parity.targets.web.server import Server

if TYPE_CHECKING:
    from aiohttp import web

_ANSWER_SECONDS = 5
_END_SECONDS = 5
_LAUNCHES = 2  # On a busy machine a sound browser now and then crashes as it starts.
_LOG = "parity.log"


class Browser:
    """An Opener. `close` ends the browser's processes, and may be called from any thread."""

    def __init__(
        self, server: Server, executable: Path, machine: Machine, timeout: Callable[[], float], *, true_speed: bool
    ) -> None:
        self._server, self._executable, self._machine, self._true_speed = server, executable, machine, true_speed
        self._timeout = timeout
        self._process: _Process | None = None
        self._numbers = itertools.count()
        self._turn = asyncio.Lock()
        self._closed = False
        self._closing = threading.Lock()
        self.version = ""

    async def open(self, url: str, on_gone: Callable[[str], None]) -> Callable[[], Awaitable[None]]:
        number = next(self._numbers)
        show = {"job": "show", "frame": number, "url": url}

        async def close() -> None:
            async with self._turn:
                if self._process and self._process.frames.pop(number, None):
                    await self._answers({"job": "remove", "frame": number}, _ANSWER_SECONDS)

        async with self._turn:
            shown = await self._answers(show, _ANSWER_SECONDS) or await self._launched(show)
            if shown and self._process:
                self._process.frames[number] = on_gone
            else:
                on_gone("The browser ended or froze before it had opened the page.")
        return close

    async def _answers(self, job: dict[str, Any], seconds: float) -> bool:
        """One that does not is killed."""
        if (process := self._process) is None:
            return False
        answer = (await process.channel.exchange(wire.Frame(job), seconds)).header
        if answer["ok"]:
            self.version = answer["version"]
        else:
            await asyncio.to_thread(process.end)
            self._process = None
        return bool(answer["ok"])

    async def _launched(self, job: dict[str, Any]) -> bool:
        for _ in range(_LAUNCHES):
            with self._closing:
                if self._closed:
                    return False
                self._process = process = _Process(self._server, self._executable, self._machine, self._true_speed)
            answered = await self._answers(job, chromium.launch_seconds(self._timeout()))
            if process.reached or self._closed:  # It can start, so if it failed, the next job tries again.
                return answered
        install = "Install Firefox." if is_firefox(self._executable) else f"Install one: {INSTALL_COMMAND}"
        message = f"{self._executable} did not start: {process.last_words or 'it opened no page.'}"
        raise UnavailableError("no-browser", message, "--headed needs a display." if self._machine.headed else install)

    def close(self) -> None:
        with self._closing:
            self._closed = True
        if process := self._process:
            process.end()


class _Process:
    """One launch, with a profile of its own, so that no other run's cache or lock is in its way."""

    def __init__(self, server: Server, executable: Path, machine: Machine, true_speed: bool) -> None:
        self.channel = Channel()
        self.frames: dict[int, Callable[[str], None]] = {}  # Whom to tell when each is gone.
        self.reached = False
        self.last_words = ""
        self._server, self._ending = server, threading.Lock()
        socket = server.add_handler(self._converse)
        self._paths = (socket, server.add_page("host.html", channel=socket))
        url = server.origin + server.add_ticket(self._paths[1])
        self._profile = profile = Path(tempfile.mkdtemp(prefix="parity-browser-", dir=_snap_folder(executable)))
        if is_firefox(executable):
            flags, environment = firefox.prepare(profile, machine)
        else:
            flags, environment = chromium.own_flags(profile, machine, true_speed=true_speed), None
        with (profile / _LOG).open("wb") as log:
            self._tether = subprocess.Popen(
                [sys.executable, data_folder("native") / "tether.py", executable, *flags, url],
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                env=environment,
                # Ctrl-C must not reach the browser, whose end would be taken for a crash.
                start_new_session=True,
                creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
            )
        self._watching = asyncio.create_task(self._watch())

    async def _converse(self, request: web.Request, path: str) -> web.StreamResponse:
        self.reached = True
        try:
            return await self.channel.handle(request, path)
        finally:
            self._lose("The page crashed, or the browser was killed.")

    async def _watch(self) -> None:
        while self._tether.poll() is None:
            await asyncio.sleep(0.2)
        self._lose(f"The browser ended with exit code {self._tether.returncode}.")

    def _lose(self, why: str) -> None:
        self.channel.end(why)
        for on_gone in self.frames.values():
            on_gone(why)

    def end(self) -> None:
        with self._ending:
            assert self._tether.stdin is not None
            if self._tether.stdin.closed:
                return
            if sys.platform != "win32":  # The group holds what has lost its parent, too.
                with contextlib.suppress(OSError):
                    os.killpg(self._tether.pid, signal.SIGKILL)
            self._tether.stdin.close()
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._tether.wait(_END_SECONDS)
            with contextlib.suppress(OSError):
                self.last_words = (self._profile / _LOG).read_text("utf-8", "replace").strip().rpartition("\n")[2]
            chromium.remove_socket(self._profile)
            shutil.rmtree(self._profile, ignore_errors=True)
            for path in self._paths:
                self._server.remove(path)


def _snap_folder(executable: Path) -> Path | None:
    """A snap sees no other temporary folder."""
    folder = Path.home() / "snap" / ("firefox" if is_firefox(executable) else "chromium") / "common"
    return folder if folder.is_dir() else None
