"""Chromium, Chrome or Edge, launched and watched by Playwright."""

from __future__ import annotations

import asyncio
import contextlib
import sys
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TYPE_CHECKING

from parity.records.errors import UnavailableError, UsageError
from parity.records.options import Machine
from parity.targets.installed import INSTALL_COMMAND, find_browser, is_firefox
from parity.targets.shared import Shared
from parity.targets.web.loop import Loop

if TYPE_CHECKING:
    from playwright.async_api import Browser, BrowserContext, Page, Playwright

_DISABLED_FEATURES = (
    # Chromium starts renderers for its own toolbar in every context, which doubles the cost of a fresh page.
    "WebUIOmniboxPopup,WebUIOmniboxAimPopup,WebUIOmniboxFullPopup,InitialWebUI,WebUIReloadButton,PreloadTopChromeWebUI",
    # The flag replaces Playwright's own, so what matters of that is repeated: no calls home, and no surprises.
    "AimEnabled,LensOverlay,MediaRouter,NetworkTimeServiceQuerying,OptimizationHints,PreconnectToSearch,Translate",
    "AvoidUnnecessaryBeforeUnloadCheckSync,DestroyProfileOnBrowserClose,HttpsUpgrades,PaintHolding",
    "HttpsFirstBalancedModeAutoEnable,TcpPortRandomizationWin,msForceBrowserSignIn",
)
_FLAGS = (
    f"--disable-features={','.join(_DISABLED_FEATURES)}",
    "--enable-unsafe-webgpu",
    "--enable-webgpu-developer-features",  # Names the adapter in full.
    "--disable-gpu-process-crash-limit",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-quic",
    "--disable-sync",
    "--no-first-run",
)
# By default V8 spends many seconds optimising the runtime's set-up code. Hot kernels still get there.
_QUICK_START = "--js-flags=--wasm-tiering-budget=1000000000"
# Without these, Chromium on Linux silently takes SwiftShader, or hides float16 on NVIDIA.
_LINUX_GPU_FLAGS = (
    "--enable-features=Vulkan",
    "--use-angle=vulkan",
    "--enable-dawn-features=vulkan_enable_f16_on_nvidia",
)
_CLOSE_SECONDS, _SPARE_SECONDS = 10, 2


def launch_flags(machine: Machine) -> list[str]:
    flags = list(_FLAGS)
    if machine.adapter == "software":
        flags.append("--use-webgpu-adapter=swiftshader")
    elif sys.platform == "linux" and _has_gpu_device():
        flags += [*_LINUX_GPU_FLAGS, *([] if machine.headed else ["--disable-vulkan-surface"])]
    return flags


def _has_gpu_device() -> bool:
    return any(any(Path("/dev").glob(pattern)) for pattern in ("nvidia[0-9]*", "dri/renderD*", "dxg"))


async def _discard(page: Page) -> None:
    from playwright.async_api import Error

    with contextlib.suppress(Error, TimeoutError):
        await asyncio.wait_for(page.context.close(), _CLOSE_SECONDS)


class Chromium:
    """One browser process for many pages. It is launched again if it went away."""

    def __init__(self, loop: Loop, executable: Path, machine: Machine, *, true_speed: bool) -> None:
        self._flags = [*launch_flags(machine), *([] if true_speed else [_QUICK_START])]
        self._loop, self._executable, self._machine = loop, executable, machine
        self._playwright: Playwright | None = None
        self._browser: Browser | None = None
        self._launching = asyncio.Lock()
        self._spare: list[Page] = []
        self.version = ""

    @staticmethod
    def of(machine: Machine, shared: Shared) -> Chromium:
        executable, loop = find_browser(machine.browser), shared.get(Loop, Loop)
        if is_firefox(executable):
            raise UsageError("watch needs Chromium, Chrome or Edge, as only those let it into a page's workers.")
        key = (Chromium, executable, machine.headed, machine.adapter)
        return shared.get(key, lambda: Chromium(loop, executable, machine, true_speed=True))

    async def browser(self) -> Browser:
        async with self._launching:
            if self._browser is None or not self._browser.is_connected():
                self._browser = await self._launch()
                self.version = self._browser.version
            return self._browser

    async def new_context(self) -> BrowserContext:
        return await (await self.browser()).new_context()

    async def open(self, url: str, on_gone: Callable[[str], None]) -> Callable[[], Awaitable[None]]:
        """Opens a page that shares no state with the others, and returns what closes it."""
        from playwright.async_api import Error

        page = None

        def crashed(_: Page) -> None:
            on_gone("The page crashed.")

        def closed(_: Page) -> None:
            on_gone("The page was closed, or the browser was killed.")

        async def close() -> None:
            if page:
                page.remove_listener("crash", crashed)
                page.remove_listener("close", closed)
                self._spare.append(page)
                await asyncio.sleep(_SPARE_SECONDS)
                if page in self._spare:
                    self._spare.remove(page)
                    await _discard(page)

        try:
            page = await self._tab()
            page.on("crash", crashed)
            page.on("close", closed)
            await page.goto(url, wait_until="commit", timeout=0)
        except Error as error:
            on_gone(f"The browser did not open the page: {error.message.splitlines()[0]}")
        return close

    async def _tab(self) -> Page:
        """One that was just given up, if it still answers: its process has the runtime's wasm compiled.

        Loading a page there makes a new realm, heap and device.
        """
        from playwright.async_api import Error

        await asyncio.sleep(0.02)  # The page that this one replaces is on its way out.
        while self._spare:
            page = self._spare.pop()
            with contextlib.suppress(Error, TimeoutError):
                await asyncio.wait_for(page.title(), _SPARE_SECONDS)
                return page
            await _discard(page)
        return await (await self.new_context()).new_page()

    async def _launch(self) -> Browser:
        from playwright.async_api import Error, async_playwright

        self._playwright = self._playwright or await async_playwright().start()
        try:
            return await self._playwright.chromium.launch(
                executable_path=self._executable,
                headless=not self._machine.headed,
                args=self._flags,
                handle_sigint=False,
            )
        except Error as error:
            said = [line.partition("[err]")[2].strip() for line in error.message.splitlines() if "[err]" in line]
            message = f"{self._executable} did not start: {said[-1] if said else error.message.splitlines()[0]}"
            fix = "--headed needs a display." if self._machine.headed else f"Install one: {INSTALL_COMMAND}"
            raise UnavailableError("no-browser", message, fix) from error

    def close(self) -> None:
        self._loop.call(self._close())

    async def _close(self) -> None:
        async with self._launching:
            if self._playwright:  # Its driver closes the browser, and kills one that hangs.
                await self._playwright.stop()
