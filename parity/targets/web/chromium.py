"""Chromium, Chrome or Edge, launched and watched by Playwright."""

from __future__ import annotations

import asyncio
import contextlib
import sys
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TYPE_CHECKING

from parity.records.errors import UnavailableError
from parity.records.options import Machine
from parity.targets.installed import INSTALL_COMMAND
from parity.targets.web.loop import Loop

if TYPE_CHECKING:
    from playwright.async_api import Browser, BrowserContext, Playwright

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
# Without these, Chromium on Linux silently takes SwiftShader, or hides float16 on NVIDIA.
_LINUX_GPU_FLAGS = (
    "--enable-features=Vulkan",
    "--use-angle=vulkan",
    "--enable-dawn-features=vulkan_enable_f16_on_nvidia",
)
_CLOSE_SECONDS = 10


def launch_flags(machine: Machine) -> list[str]:
    flags = list(_FLAGS)
    if machine.adapter == "software":
        flags.append("--use-webgpu-adapter=swiftshader")
    elif sys.platform == "linux" and _has_gpu_device():
        flags += [*_LINUX_GPU_FLAGS, *([] if machine.headed else ["--disable-vulkan-surface"])]
    return flags


def _has_gpu_device() -> bool:
    return any(any(Path("/dev").glob(pattern)) for pattern in ("nvidia[0-9]*", "dri/renderD*", "dxg"))


class Chromium:
    """One browser process for many pages. It is launched again if it went away."""

    def __init__(self, loop: Loop, executable: Path, machine: Machine) -> None:
        self._loop, self._executable, self._machine = loop, executable, machine
        self._playwright: Playwright | None = None
        self._browser: Browser | None = None
        self._launching = asyncio.Lock()
        self.version = ""

    async def browser(self) -> Browser:
        async with self._launching:
            if self._browser is None or not self._browser.is_connected():
                self._browser = await self._launch()
                self.version = self._browser.version
            return self._browser

    async def new_context(self) -> BrowserContext:
        return await (await self.browser()).new_context()

    async def open(self, url: str, on_gone: Callable[[str], None]) -> Callable[[], Awaitable[None]]:
        """Opens a page that shares nothing with the others, and returns what closes it."""
        from playwright.async_api import Error

        context = None

        async def close() -> None:
            with contextlib.suppress(Error, TimeoutError):
                if context:
                    await asyncio.wait_for(context.close(), _CLOSE_SECONDS)

        try:
            context = await self.new_context()
            page = await context.new_page()
            page.on("crash", lambda _: on_gone("The page crashed."))
            page.on("close", lambda _: on_gone("The page was closed, or the browser was killed."))
            await page.goto(url, wait_until="commit", timeout=0)
        except Error as error:
            on_gone(f"The browser did not open the page: {error.message.splitlines()[0]}")
        return close

    async def _launch(self) -> Browser:
        from playwright.async_api import Error, async_playwright

        self._playwright = self._playwright or await async_playwright().start()
        try:
            return await self._playwright.chromium.launch(
                executable_path=self._executable,
                headless=not self._machine.headed,
                args=launch_flags(self._machine),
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
