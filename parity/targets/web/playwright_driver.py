"""Playwright's driver: one process that launches and ends all of a Checker's browsers."""

from __future__ import annotations

import asyncio
import contextlib
from operator import attrgetter
from typing import TYPE_CHECKING

from parity.targets.shared import Shared
from parity.targets.web.loop import Loop

if TYPE_CHECKING:
    import psutil
    from playwright.async_api import Playwright

_STOP_SECONDS = 5


class PlaywrightDriver:
    """It is started on first use, and again once it has died or was given up."""

    def __init__(self, loop: Loop) -> None:
        self.loop = loop
        self._playwright: Playwright | None = None
        self._process: psutil.Process | None = None
        self._changing = asyncio.Lock()

    @staticmethod
    def of(shared: Shared) -> PlaywrightDriver:
        loop = shared.get(Loop, Loop)
        return shared.get(PlaywrightDriver, lambda: PlaywrightDriver(loop))

    async def running(self) -> Playwright:
        from playwright.async_api import async_playwright

        async with self._changing:
            if self._playwright is None or not await self._answers(self._playwright):
                await self._end()
                self._playwright = await async_playwright().start()
                self._process = _process_of(self._playwright)
            return self._playwright

    async def _answers(self, playwright: Playwright) -> bool:
        async def ask() -> None:
            await (await playwright.request.new_context()).dispose()  # The cheapest call that reaches the driver.

        try:
            await asyncio.wait_for(ask(), _STOP_SECONDS)
        except Exception:  # Playwright raises a plain one when its driver has died.
            return False
        return True

    def close(self) -> None:
        self.loop.call(self._close())

    async def _close(self) -> None:
        async with self._changing:
            await self._end()

    async def _end(self) -> None:
        """The driver gets a moment before it is killed too, in which it removes its temporary files."""
        playwright = self._playwright
        process = self._process
        self._playwright = self._process = None
        if playwright is None:
            return
        stopping = asyncio.create_task(playwright.stop())
        kill_below(process)
        await asyncio.wait([stopping], timeout=_STOP_SECONDS)
        kill_with_children(process)
        await asyncio.gather(stopping, return_exceptions=True)


def _process_of(playwright: Playwright) -> psutil.Process | None:
    """No public call tells it. Without it, only a driver that has frozen could not be ended."""
    import psutil

    with contextlib.suppress(AttributeError, psutil.Error):
        return psutil.Process(attrgetter("_impl_obj._connection._transport._proc.pid")(playwright))
    return None


def kill_below(process: psutil.Process | None) -> None:
    import psutil

    with contextlib.suppress(psutil.Error):
        for child in process.children(recursive=True) if process else ():
            with contextlib.suppress(psutil.Error):
                child.kill()


def kill_with_children(process: psutil.Process | None) -> None:
    import psutil

    kill_below(process)
    with contextlib.suppress(psutil.Error):
        if process:
            process.kill()
