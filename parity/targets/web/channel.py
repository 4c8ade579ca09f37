"""The line between the server and one page: jobs go out, answers and evidence come back. web/worker.js is its end.

A request costs the browser more than a small model's run, so small frames travel on a WebSocket. Large ones travel
in requests, which are read straight into one buffer.
"""

from __future__ import annotations

import asyncio
import contextlib
from typing import TYPE_CHECKING, Any

import numpy as np

from parity.targets.base import failed
from parity.targets.frames import wire

if TYPE_CHECKING:
    from aiohttp import web

SOCKET_BYTES = 2**17  # The largest frame that travels on the socket.
_WRITE_BYTES = 2**22
_GRACE_SECONDS = 2  # The browser knows better why a socket closed, and says so a moment later.


class Channel:
    """Used on the loop's thread only."""

    def __init__(self) -> None:
        self._jobs: asyncio.Queue[wire.Frame | None] = asyncio.Queue()
        self._large_job: list[bytes | memoryview] = []
        self._answer: asyncio.Future[wire.Frame] | None = None
        self._events: list[dict[str, Any]] = []
        self._ended: str | None = None

    async def exchange(self, job: wire.Frame, timeout: float) -> wire.Frame:
        self._answer = asyncio.get_running_loop().create_future()
        if self._ended is None:
            self._jobs.put_nowait(job)
        else:
            self._answer.set_result(failed("crash", self._ended))
        try:
            reply = await asyncio.wait_for(self._answer, timeout)
        except TimeoutError:
            reply = failed("timeout", f"No answer to `{job.header['job']}` in {timeout:g} s.")
        reply.header["events"] = [*self._events, *reply.header.get("events", ())]
        self._events = []
        return reply

    @property
    def has_ended(self) -> bool:
        return self._ended is not None

    def end(self, why: str) -> None:
        """The page is gone, or should go."""
        if self._ended is None:
            self._ended = why
            self._settle(failed("crash", why))

    def hang_up(self) -> None:
        """Turns away a page that still waits for a job."""
        self._jobs.put_nowait(None)

    def _settle(self, reply: wire.Frame) -> None:
        if self._answer and not self._answer.done():
            self._answer.set_result(reply)

    async def handle(self, request: web.Request, path: str) -> web.StreamResponse:
        from aiohttp import web

        match request.method, path:
            case "GET", "socket":
                return await self._converse(request)
            case "GET", "job" if self._large_job:
                pieces = self._large_job
                self._large_job = []
                return await _send(request, pieces)
            case "POST", "answer":
                self._settle(wire.from_buffer(await _read_body(request)))
            case "POST", "events":
                self._events += await request.json()
            case "POST", "unconnected":
                self.end("The page could not open its WebSocket to parity.")
            case _:
                raise web.HTTPNotFound
        return web.Response(status=204)

    async def _converse(self, request: web.Request) -> web.WebSocketResponse:
        from aiohttp import WSMsgType, web

        socket = web.WebSocketResponse(compress=False, timeout=_GRACE_SECONDS)
        await socket.prepare(request)
        delivering = asyncio.create_task(self._deliver(socket))
        try:
            async for message in socket:
                if message.type == WSMsgType.BINARY:
                    self._settle(wire.from_buffer(memoryview(bytearray(message.data))))
        finally:
            delivering.cancel()
            asyncio.get_running_loop().call_later(_GRACE_SECONDS, self.end, "The connection to the page was lost.")
        return socket

    async def _deliver(self, socket: web.WebSocketResponse) -> None:
        with contextlib.suppress(ConnectionError):
            while await self._deliver_next(socket):
                pass
            await socket.close()

    async def _deliver_next(self, socket: web.WebSocketResponse) -> bool:
        if (job := await self._jobs.get()) is None:
            return False
        pieces = wire.encode(job)
        if sum(map(len, pieces)) <= SOCKET_BYTES:
            await socket.send_bytes(b"".join(pieces))
        else:
            self._large_job = pieces
            await socket.send_str("fetch")
        return True


async def _read_body(request: web.Request) -> memoryview:
    """Straight into one buffer, as an answer can be gigabytes."""
    body = np.empty(request.content_length or 0, np.uint8).data
    filled = 0
    async for chunk, _ in request.content.iter_chunks():
        body[filled : filled + len(chunk)] = chunk
        filled += len(chunk)
    return body[:filled]


async def _send(request: web.Request, pieces: list[bytes | memoryview]) -> web.StreamResponse:
    from aiohttp import web

    response = web.StreamResponse()
    response.content_length = sum(map(len, pieces))
    await response.prepare(request)
    for piece in pieces:
        for start in range(0, len(piece), _WRITE_BYTES):
            await response.write(piece[start : start + _WRITE_BYTES])
    return response
