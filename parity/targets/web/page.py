"""A worker that is a page."""

from __future__ import annotations

import asyncio
import contextlib
import math
from collections.abc import Awaitable, Callable, Hashable, Mapping
from functools import partial
from pathlib import Path
from typing import Any, Protocol

from parity.records.errors import ParityError
from parity.records.options import Machine
from parity.targets import installed
from parity.targets.frames import wire
from parity.targets.shared import Shared
from parity.targets.software import EVERY_SETUP, SYSTEM, AdapterSetup
from parity.targets.web.browser import Browser, Program
from parity.targets.web.channel import SOCKET_BYTES, Channel
from parity.targets.web.chromium import Chromium
from parity.targets.web.chromium_flags import ONLY_LOOPBACK, QUICK_START
from parity.targets.web.firefox import Firefox
from parity.targets.web.playwright_driver import PlaywrightDriver
from parity.targets.web.server import Server


class Opener(Protocol):
    """Whatever can show a URL: a browser that we launch, or one that a person opened."""

    version: str

    async def open(self, url: str, on_gone: Callable[[str], None]) -> Callable[[], Awaitable[None]]:
        """Returns what closes the page again."""


def browser_for(
    machine: Machine,
    shared: Shared,
    owner: Hashable = None,
    setup: AdapterSetup = SYSTEM,
    timeout: Callable[[], float] = lambda: math.inf,
) -> Browser:
    """Each owner has its own, so that a page which freezes, or takes the GPU process down, disturbs no other."""
    installed.require_known(machine.browser)
    server = Server.of(shared)
    new_program: Callable[[], Program]
    if installed.wants_firefox(machine.browser):
        new_program = partial(Firefox, machine, setup)
    else:
        flags = ONLY_LOOPBACK if shared.true_speed else (*ONLY_LOOPBACK, QUICK_START)
        new_program = partial(Chromium, PlaywrightDriver.of(shared), machine, setup, flags, sandbox=False)
    return shared.get((Browser, machine, owner, setup), lambda: Browser(server, new_program, timeout))


def close_browsers(machine: Machine, shared: Shared, owner: Hashable) -> None:
    for setup in EVERY_SETUP:
        shared.discard((Browser, machine, owner, setup))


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
        self._server = server
        self._channel = Channel()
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

    @property
    def has_ended(self) -> bool:
        return self._channel.has_ended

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
