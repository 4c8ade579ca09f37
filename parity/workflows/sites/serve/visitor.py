"""A browser that a person opened, as the live page's socket shows it. web/live.js is the other end."""

from __future__ import annotations

import asyncio
import contextlib
import itertools
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

from aiohttp import WSMsgType, web

from parity.records.errors import UsageError, unknown_name
from parity.records.options import read_option

_CLOSE_SECONDS = 5
_GONE = "The page was closed."


@dataclass(frozen=True)
class Choice:
    spec: str
    seed: int


class Visitor:
    """An Opener: a worker's page is shown in a frame of the live page. Made on the loop's thread."""

    def __init__(self, specs: Sequence[str], on_choice: Callable[[Visitor], None]) -> None:
        self.version = ""
        self.choice: Choice | None = None
        self.stale = self.gone = False
        self._specs, self._on_choice = specs, on_choice
        self._loop = asyncio.get_running_loop()
        self._outbox: asyncio.Queue[dict[str, Any]] = asyncio.Queue()
        self._numbers = itertools.count()
        self._frames: dict[int, tuple[Callable[[str], None], asyncio.Event]] = {}

    def send(self, **message: Any) -> None:
        """From any thread."""
        self._loop.call_soon_threadsafe(self._outbox.put_nowait, message)

    async def open(self, url: str, on_gone: Callable[[str], None]) -> Callable[[], Awaitable[None]]:
        number, closed = next(self._numbers), asyncio.Event()
        self._frames[number] = on_gone, closed
        self.send(open=number, path=urlsplit(url).path)  # Through a tunnel, the visitor's origin is another.
        if self.gone:
            self._leave()

        async def close() -> None:
            self.send(close=number)
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(closed.wait(), _CLOSE_SECONDS)
            del self._frames[number]

        return close

    async def converse(self, request: web.Request) -> web.WebSocketResponse:
        socket = web.WebSocketResponse(compress=False)
        await socket.prepare(request)
        sending = asyncio.create_task(self._deliver(socket))
        try:
            async for message in socket:
                if message.type == WSMsgType.TEXT:
                    self._hear(message.json())
        finally:
            sending.cancel()
            self._leave()
        return socket

    async def _deliver(self, socket: web.WebSocketResponse) -> None:
        with contextlib.suppress(ConnectionError):
            while True:
                await socket.send_json(await self._outbox.get())

    def _hear(self, message: dict[str, Any]) -> None:
        if "closed" in message:
            if frame := self._frames.get(message["closed"]):
                frame[1].set()
            return
        try:
            if message["variant"] not in self._specs:  # A spec can name a folder, so a page may not make one up.
                raise unknown_name("variant", str(message["variant"]), self._specs)
            self.choice = Choice(message["variant"], read_option("seed", message["seed"]))
        except UsageError as error:
            self.send(problem=str(error))
            return
        self.version = str(message["browser"])
        self._on_choice(self)

    def _leave(self) -> None:
        self.gone = True
        for on_gone, closed in self._frames.values():
            on_gone(_GONE)
            closed.set()
