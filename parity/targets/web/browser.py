"""A browser that we launch, and that shows each worker's page in a frame. web/host.js is the other end.

A new frame is a new realm, heap and device, and costs a fraction of a new tab, as the page around it keeps the wasm
compiled. The page takes its orders from the server: a browser that does not answer is killed, and another is launched.
"""

from __future__ import annotations

import asyncio
import itertools
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any, Protocol

from parity.records.errors import UnavailableError
from parity.targets.frames import wire
from parity.targets.web.channel import Channel
from parity.targets.web.chromium import launch_seconds
from parity.targets.web.server import Server

if TYPE_CHECKING:
    from aiohttp import web

_ANSWER_SECONDS = 5
_LAUNCHES = 2  # On a busy machine a sound browser now and then crashes as it starts.


class Program(Protocol):
    """One launch of Chromium or Firefox, with a profile of its own."""

    async def open_undriven(self, url: str, seconds: float, on_end: Callable[[], None]) -> None:
        """Raises UnavailableError if the browser does not start."""

    async def end(self) -> None: ...

    def why_no_page(self) -> Exception: ...


class Browser:
    """An Opener. `close` ends the browser's processes, and may be called from any thread but the loop's."""

    def __init__(self, server: Server, new_program: Callable[[], Program], timeout: Callable[[], float]) -> None:
        self._server = server
        self._new_program = new_program
        self._timeout = timeout
        self._host: _HostPage | None = None
        self._numbers = itertools.count()
        self._turn = asyncio.Lock()
        self._closed = False
        self.version = ""

    async def open(self, url: str, on_gone: Callable[[str], None]) -> Callable[[], Awaitable[None]]:
        number = next(self._numbers)
        show = {"job": "show", "frame": number, "url": url}

        async def close() -> None:
            async with self._turn:
                if self._host and self._host.frames.pop(number, None):
                    await self._answers({"job": "remove", "frame": number}, _ANSWER_SECONDS)

        async with self._turn:
            shown = await self._answers(show, _ANSWER_SECONDS) or await self._launched(show)
            if shown and self._host:
                self._host.frames[number] = on_gone
            else:
                on_gone("The browser ended or froze before it had opened the page.")
        return close

    async def _answers(self, job: dict[str, Any], seconds: float) -> bool:
        """Whether the host page does the job in time. If not, its browser is killed."""
        host = self._host
        if host is None:
            return False
        answer = (await host.channel.exchange(wire.Frame(job), seconds)).header
        if answer["ok"]:
            self.version = answer["version"]
        else:
            await self._end_host()
        return bool(answer["ok"])

    async def _launched(self, job: dict[str, Any]) -> bool:
        """Whether a new browser does the job. Raises UnavailableError if none even opens its page."""
        seconds = launch_seconds(self._timeout())
        failures: list[Exception] = []
        while len(failures) < _LAUNCHES:
            if self._closed:
                return False
            self._host = host = _HostPage(self._server, self._new_program())
            try:
                await host.open(seconds)
            except UnavailableError as error:
                await self._end_host()
                failures.append(error)
                continue
            answered = await self._answers(job, seconds)
            if host.reached or self._closed:  # It can start, so if it failed, the next job tries again.
                return answered
            failures.append(host.program.why_no_page())
        raise failures[-1]

    async def _end_host(self) -> None:
        host = self._host
        self._host = None
        if host:
            await host.end()

    def close(self) -> None:
        self._closed = True
        self._server.loop.call(self._end_host())


class _HostPage:
    def __init__(self, server: Server, program: Program) -> None:
        self.program = program
        self.channel = Channel()
        self.frames: dict[int, Callable[[str], None]] = {}  # Whom to tell when each is gone.
        self.reached = False
        self._server = server
        self._socket = server.add_handler(self._converse)
        self._page = server.add_page("host.html", channel=self._socket)

    async def open(self, seconds: float) -> None:
        url = self._server.origin + self._server.add_ticket(self._page)
        await self.program.open_undriven(url, seconds, lambda: self._lose("The browser ended."))

    async def _converse(self, request: web.Request, path: str) -> web.StreamResponse:
        self.reached = True
        try:
            return await self.channel.handle(request, path)
        finally:
            self._lose("The page crashed, or the browser was killed.")

    def _lose(self, why: str) -> None:
        self.channel.end(why)
        for on_gone in self.frames.values():
            on_gone(why)

    async def end(self) -> None:
        await self.program.end()
        self._lose("The browser was ended.")
        self._server.remove(self._socket)
        self._server.remove(self._page)
