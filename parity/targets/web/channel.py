"""The line between the server and one page: jobs go out, answers and evidence come back."""

from __future__ import annotations

import asyncio
from typing import Any

import numpy as np
from aiohttp import web

from parity.targets.base import failed
from parity.targets.frames import wire

_POLL_SECONDS = 60  # A page that has waited so long asks again, before the browser gives up on the request.
_WRITE_BYTES = 2**22


class Channel:
    """Used on the loop's thread only."""

    def __init__(self) -> None:
        self._jobs: asyncio.Queue[wire.Frame | None] = asyncio.Queue()
        self._answer: asyncio.Future[wire.Frame] | None = None
        self._events: list[dict[str, Any]] = []
        self._ended: str | None = None
        self.connected = asyncio.Event()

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
        reply.header["events"], self._events = [*self._events, *reply.header.get("events", ())], []
        return reply

    def note(self, event: dict[str, Any]) -> None:
        self._events.append(event)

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
        if request.method != "POST" or path not in ("events", "jobs"):
            raise web.HTTPNotFound
        if path == "events":
            self._events += await request.json()
            return web.Response(status=204)
        self.connected.set()
        if request.content_length:
            self._settle(wire.from_buffer(await _read_body(request)))
        try:
            job = await asyncio.wait_for(self._jobs.get(), _POLL_SECONDS)
        except TimeoutError:
            return web.Response(status=204)
        if job is None:
            raise web.HTTPGone
        return await _send(request, job)


async def _read_body(request: web.Request) -> memoryview:
    """Straight into one buffer, as an answer can be gigabytes."""
    body, filled = np.empty(request.content_length or 0, np.uint8).data, 0
    async for chunk, _ in request.content.iter_chunks():
        body[filled : filled + len(chunk)] = chunk
        filled += len(chunk)
    return body[:filled]


async def _send(request: web.Request, job: wire.Frame) -> web.StreamResponse:
    pieces = wire.encode(job)
    response = web.StreamResponse()
    response.content_length = sum(map(len, pieces))
    await response.prepare(request)
    for piece in pieces:
        for start in range(0, len(piece), _WRITE_BYTES):
            await response.write(piece[start : start + _WRITE_BYTES])
    return response
