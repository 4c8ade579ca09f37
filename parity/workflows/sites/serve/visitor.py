"""The server's end of the live page's WebSocket. web/live.js is the other end."""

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
class VisitorChoice:
    """The web target and the seed that are selected on the live page."""

    spec: str
    seed: int


@dataclass(frozen=True)
class _Iframe:
    """A worker's page, shown inside the live page."""

    on_gone: Callable[[str], None]
    closed: asyncio.Event


class Visitor:
    """One open live page. It must be made on the event loop's thread.

    It is the `Opener` of a web target: in place of launching a browser, it has the page show each worker in an iframe.
    """

    def __init__(self, specs: Sequence[str], on_choice: Callable[[Visitor], None]) -> None:
        self.version = ""  # The browser's name and version.
        self.choice: VisitorChoice | None = None
        self.needs_check = False
        self.gone = False
        self._specs = specs
        self._on_choice = on_choice
        self._loop = asyncio.get_running_loop()
        self._outbox: asyncio.Queue[dict[str, Any]] = asyncio.Queue()
        self._iframe_numbers = itertools.count()
        self._iframes: dict[int, _Iframe] = {}

    def send(self, **message: Any) -> None:
        """Queue a message for the page. Any thread may call this."""
        self._loop.call_soon_threadsafe(self._outbox.put_nowait, message)

    async def open(self, url: str, on_gone: Callable[[str], None]) -> Callable[[], Awaitable[None]]:
        """Open a worker's page in an iframe, and return the function that closes it."""
        number = next(self._iframe_numbers)
        iframe = _Iframe(on_gone, asyncio.Event())
        self._iframes[number] = iframe
        # Only the path is sent: through a tunnel, the visitor's origin is not the server's.
        self.send(open=number, path=urlsplit(url).path)
        if self.gone:
            self._mark_gone()

        async def close() -> None:
            self.send(close=number)
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(iframe.closed.wait(), _CLOSE_SECONDS)
            del self._iframes[number]

        return close

    async def serve_socket(self, request: web.Request) -> web.WebSocketResponse:
        """Exchange messages with the page until it is closed."""
        socket = web.WebSocketResponse(compress=False)
        await socket.prepare(request)
        sending = asyncio.create_task(self._send_queued(socket))
        try:
            async for message in socket:
                if message.type == WSMsgType.TEXT:
                    self._on_message(message.json())
        finally:
            sending.cancel()
            self._mark_gone()
        return socket

    async def _send_queued(self, socket: web.WebSocketResponse) -> None:
        with contextlib.suppress(ConnectionError):
            while True:
                await socket.send_json(await self._outbox.get())

    def _on_message(self, message: dict[str, Any]) -> None:
        """Handle either of the page's two messages: an iframe was closed, or the visitor made a choice."""
        if "closed" in message:
            iframe = self._iframes.get(message["closed"])
            if iframe:
                iframe.closed.set()
            return
        try:
            self.choice = self._read_choice(message)
        except UsageError as error:
            self.send(problem=str(error))
            return
        self.version = str(message["browser"])
        self._on_choice(self)

    def _read_choice(self, message: dict[str, Any]) -> VisitorChoice:
        if message["variant"] not in self._specs:  # A spec can name a folder, so a page may not make one up.
            raise unknown_name("variant", str(message["variant"]), self._specs)
        return VisitorChoice(message["variant"], read_option("seed", message["seed"]))

    def _mark_gone(self) -> None:
        self.gone = True
        for iframe in self._iframes.values():
            iframe.on_gone(_GONE)
            iframe.closed.set()
