"""Chromium, Chrome or Edge, which Playwright launches: for parity's own pages, and for the user's."""

from __future__ import annotations

import asyncio
import contextlib
import errno
import math
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from parity.records.errors import UnavailableError
from parity.records.options import Machine
from parity.targets import installed, lavapipe
from parity.targets.shared import Shared
from parity.targets.software import LAVAPIPE, AdapterChoice, AdapterSetup
from parity.targets.web import on_lavapipe
from parity.targets.web.chromium_flags import launch_flags
from parity.targets.web.playwright_driver import PlaywrightDriver, kill_with_children

if TYPE_CHECKING:
    import psutil
    from playwright.async_api import Browser, Playwright

_ANSWER_SECONDS = 5
_LEAST_LAUNCH_SECONDS = 10
_MOST_LAUNCH_SECONDS = 60
_NO_SUCH_CHANNEL = re.compile(r"distribution '\S+' is not (found|supported)")


def launch_seconds(timeout: float) -> float:
    """How long a browser may take to show a page. Nothing tells of a renderer that died before it had loaded one."""
    return min(max(timeout, _LEAST_LAUNCH_SECONDS), _MOST_LAUNCH_SECONDS)


def why_no_sandbox() -> str | None:
    """What is known without a launch."""
    if sys.platform == "linux" and os.geteuid() == 0:
        return "Chromium's sandbox does not start as root"
    return None


def adapter_choice(machine: Machine) -> AdapterChoice:
    """Firefox takes the drivers that its environment names. Chromium does not, and has to be given lavapipe."""
    if installed.wants_firefox(machine.browser):
        return AdapterChoice(machine.adapter)

    def prepare() -> None:
        if installed.is_confined(machine.browser):
            raise lavapipe.unavailable("the browser is a snap or a flatpak, and cannot load it")
        on_lavapipe.prepare()

    return AdapterChoice(machine.adapter, prepare, heeds_environment=False)


def failure_to_start(browser: object, log: Sequence[str], machine: Machine) -> Exception:
    """A browser goes on printing after the line that says why it gives up."""
    if any("no space left on device" in line.lower() for line in log):
        return OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    fatal = [line for line in log if "FATAL" in line]
    reason = fatal[0] if fatal else log[-1]
    fix = "--headed needs a display." if machine.headed else installed.install_advice(machine.browser)
    return UnavailableError("no-browser", f"{browser} did not start: {reason}", fix)


class Chromium:
    """One browser. It is launched again if it has gone or does not answer."""

    def __init__(
        self, driver: PlaywrightDriver, machine: Machine, setup: AdapterSetup, flags: Sequence[str], *, sandbox: bool
    ) -> None:
        """With `sandbox`, pages run in it unless only a launch without it succeeds."""
        self._driver = driver
        self._machine = machine
        self._setup = setup
        self._flags = [*launch_flags(setup, headed=machine.headed), *flags]
        self._wants_sandbox = sandbox
        self._browser: Browser | None = None
        self._process: psutil.Process | None = None
        self._folders: list[Path] = []
        self._launching = asyncio.Lock()
        self._ended = False
        self.no_sandbox = why_no_sandbox()  # A clause, if its pages have no sandbox.
        self.version = ""

    @staticmethod
    def for_watching(machine: Machine, setup: AdapterSetup, shared: Shared) -> Chromium:
        driver = PlaywrightDriver.of(shared)
        key = (Chromium, machine.browser, machine.headed, setup)
        return shared.get(key, lambda: Chromium(driver, machine, setup, (), sandbox=True))

    async def browser(self, timeout: float = math.inf) -> Browser:
        async with self._launching:
            if self._browser is None or not await _process_id(self._browser):
                self._kill()
                self._browser = await self._launch(launch_seconds(timeout))
                self.version = self._browser.version
                self._note_process(await _process_id(self._browser))
            browser = self._browser
            if self._ended:
                self._kill()
            return browser

    async def open_undriven(self, url: str, seconds: float, on_end: Callable[[], None]) -> None:
        """Opens a page outside every context of Playwright's, which would copy each of its messages and tensors."""
        browser = await self.browser(seconds)
        browser.on("disconnected", lambda _: on_end())
        with contextlib.suppress(Exception):  # It has gone or frozen already, and the page's silence will tell.
            session = await asyncio.wait_for(browser.new_browser_cdp_session(), seconds)
            await asyncio.wait_for(session.send("Target.createTarget", {"url": url}), seconds)

    def why_no_page(self) -> Exception:
        return failure_to_start(self._machine.browser or "Chromium", ["it opened no page."], self._machine)

    async def _launch(self, seconds: float) -> Browser:
        playwright = await self._driver.running()
        executable = installed.chromium_executable(self._machine.browser, Path(playwright.chromium.executable_path))
        if executable:
            return await self._launch_from(playwright, {"executable_path": executable}, seconds)
        for channel in installed.channels(self._machine.browser):
            try:
                return await self._launch_from(playwright, {"channel": channel}, seconds)
            except UnavailableError as error:
                if not _NO_SUCH_CHANNEL.search(error.message):
                    raise
        raise installed.none_found(self._machine.browser)

    async def _launch_from(self, playwright: Playwright, which: dict[str, Any], seconds: float) -> Browser:
        self.no_sandbox = why_no_sandbox()
        if self._wants_sandbox and self.no_sandbox is None:
            try:
                return await self._started(playwright, which, seconds, sandbox=True)
            except Exception:
                self.no_sandbox = "Chromium's sandbox does not start on this machine"
        try:
            return await self._started(playwright, which, seconds, sandbox=False)
        except Exception as error:  # Playwright raises a plain one when its driver has died.
            lines = str(error).splitlines() or [f"it showed no page in {seconds:g} s."]
            printed = [line.partition("[err]")[2].strip() for line in lines if "[err]" in line]
            (name,) = which.values()
            raise failure_to_start(name, printed or lines[:1], self._machine) from error

    async def _started(
        self, playwright: Playwright, which: dict[str, Any], seconds: float, *, sandbox: bool
    ) -> Browser:
        variables: dict[str, str | float | bool] = {**os.environ}
        if self._setup.name == LAVAPIPE.name:
            variables |= on_lavapipe.variables(cache_shaders=self._setup.cache_shaders, subgroups=self._setup.subgroups)
        # Playwright's driver may end before it has removed a folder of its own making.
        self._folders.append(artifacts := Path(tempfile.mkdtemp(prefix="parity-")))
        launching = playwright.chromium.launch(
            **which,
            artifacts_dir=artifacts,
            headless=not self._machine.headed,
            args=self._flags,
            env=variables,
            chromium_sandbox=sandbox,
            handle_sigint=False,  # The browser's end would be taken for a crash.
            timeout=seconds * 1e3,
        )
        browser = await asyncio.wait_for(launching, seconds + _ANSWER_SECONDS)
        if sandbox:
            try:  # In some containers the browser starts, and only its renderers do not.
                await (await asyncio.wait_for(browser.new_page(), seconds)).close()
            except Exception:
                await browser.close()
                raise
        return browser

    def _note_process(self, pid: int | None) -> None:
        import psutil

        with contextlib.suppress(psutil.Error):
            self._process = psutil.Process(pid) if pid else None
            title = " ".join(self._process.cmdline()) if self._process else ""  # Chromium joins its arguments.
            for profile in map(Path, re.findall(r"--user-data-dir=(.*?)(?= --|$)", title)):
                self._folders.append(profile)
                with contextlib.suppress(OSError):
                    self._folders.append((profile / "SingletonSocket").readlink().parent)

    def close(self) -> None:
        self._driver.loop.call(self.end())

    async def end(self) -> None:
        """It does not wait for a launch that is under way, whose browser ends as soon as it is there."""
        self._ended = True
        self._kill()

    def _kill(self) -> None:
        """A browser that froze would not close when asked, and a driver that died would not remove its files."""
        kill_with_children(self._process)
        for folder in self._folders:
            shutil.rmtree(folder, ignore_errors=True)
        self._browser = None
        self._process = None
        self._folders = []


async def _process_id(browser: Browser) -> int | None:
    """None if no answer comes."""

    async def ask() -> int:
        session = await browser.new_browser_cdp_session()
        told = await session.send("SystemInfo.getProcessInfo")
        await session.detach()
        return next(int(each["id"]) for each in told["processInfo"] if each["type"] == "browser")

    try:
        return await asyncio.wait_for(ask(), _ANSWER_SECONDS)
    except Exception:  # Playwright raises a plain one when its driver has died.
        return None
