"""A worker that is a page."""

from __future__ import annotations

import asyncio
import contextlib
import math
from collections.abc import Awaitable, Callable, Hashable, Mapping
from pathlib import Path
from typing import Any, Protocol

from parity.records.errors import ParityError
from parity.records.options import Machine
from parity.targets.frames import wire
from parity.targets.installed import find_browser
from parity.targets.shared import Shared
from parity.targets.web.browser import Browser
from parity.targets.web.channel import SOCKET_BYTES, Channel
from parity.targets.web.server import Server


class Opener(Protocol):
    """Whatever can show a URL: a browser that we launch, or one that a person opened."""

    version: str

    async def open(self, url: str, on_gone: Callable[[str], None]) -> Callable[[], Awaitable[None]]:
        """Returns what closes the page again."""


def browser_for(
    machine: Machine, shared: Shared, owner: Hashable = None, timeout: Callable[[], float] = lambda: math.inf
) -> Browser:
    """Each owner has its own, so that a page which freezes, or takes the GPU process down, disturbs no other."""
    executable, server = find_browser(machine.browser), Server.of(shared)
    key = (Browser, machine, owner)
    return shared.get(key, lambda: Browser(server, executable, machine, timeout, true_speed=shared.true_speed))


def close_browser(machine: Machine, shared: Shared, owner: Hashable) -> None:
    shared.discard((Browser, machine, owner))


class PageWorker:
    """`handler` names the module of web/ that answers jobs, and `runtime` is what its `start` gets."""

    def __init__(
        self,
        server: Server,
        opener: Opener,
        title: str,
        handler: str,
        runtime: Mapping[str, Any],
        *,
        quiet: bool,
    ) -> None:
        self._server, self._channel = server, Channel()
        channel = server.add_handler(self._channel.handle)
        settings = {
            "channel": channel,
            "socketBytes": SOCKET_BYTES,
            "handler": f"{server.web}/{handler}",
            "runtime": runtime,
            "quiet": quiet,
        }
        page = server.add_page("worker.html", title=title, settings=settings)
        self._paths = (channel, page)
        self._opened = server.loop.submit(opener.open(server.origin + page, self._channel.end))

    def locate(self, path: Path) -> str:
        return self._server.add_file(path)

    def exchange(self, job: wire.Frame, timeout: float) -> wire.Frame:
        return self._server.loop.call(self._exchange(job, timeout))

    async def _exchange(self, job: wire.Frame, timeout: float) -> wire.Frame:
        await asyncio.wrap_future(self._opened)
        return await self._channel.exchange(job, timeout)

    def stop(self) -> None:
        with contextlib.suppress(ParityError):  # The loop is closed, and the browser with it.
            self._server.loop.submit(self._stop())

    async def _stop(self) -> None:
        self._channel.end("The page was stopped.")
        with contextlib.suppress(Exception):  # A page that never opened has nothing to close.
            close = await asyncio.wrap_future(self._opened)
            await close()
        # Only now, or the page would log a failed request in a console that a person may be reading.
        self._channel.hang_up()
        for path in self._paths:
            self._server.remove(path)
