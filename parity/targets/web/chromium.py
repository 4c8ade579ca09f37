"""Chromium, Chrome or Edge: the flags that give it WebGPU, and one driven by Playwright, for the user's own pages."""

from __future__ import annotations

import asyncio
import contextlib
import errno
import math
import os
import re
import shutil
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from parity.records.errors import UnavailableError, UsageError
from parity.records.options import Machine
from parity.targets.installed import INSTALL_COMMAND, find_browser, is_firefox
from parity.targets.shared import Shared
from parity.targets.web.loop import Loop

if TYPE_CHECKING:
    import psutil
    from playwright.async_api import Browser, Playwright

_DISABLED_FEATURES = (
    # Chromium starts renderers for its own toolbar in every context, which doubles the cost of a fresh page.
    "WebUIOmniboxPopup,WebUIOmniboxAimPopup,WebUIOmniboxFullPopup,InitialWebUI,WebUIReloadButton,PreloadTopChromeWebUI",
    # The flag replaces Playwright's own, so what matters of that is repeated: no calls home, and no surprises.
    "AimEnabled,LensOverlay,MediaRouter,NetworkTimeServiceQuerying,OptimizationHints,PreconnectToSearch,Translate",
    "AvoidUnnecessaryBeforeUnloadCheckSync,DestroyProfileOnBrowserClose,HttpsUpgrades,PaintHolding",
    "HttpsFirstBalancedModeAutoEnable,TcpPortRandomizationWin,msForceBrowserSignIn,SpareRendererForSitePerProcess",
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
    # On NVIDIA, Linux hides float16 by default. With a cache of shaders, a fresh page would not compile its own.
    "--enable-dawn-features=vulkan_enable_f16_on_nvidia,disable_blob_cache",
)
_UNATTENDED = (
    # It shows parity's own pages and can reach no others. The sandbox does not start as root, or in most containers.
    "--no-sandbox",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    # No prompts, no experiments, and nothing that starts beside the page.
    "--no-default-browser-check",
    "--password-store=basic",
    "--use-mock-keychain",
    "--disable-search-engine-choice-screen",
    "--disable-hang-monitor",
    "--disable-field-trial-config",
    "--disable-breakpad",
    "--disable-default-apps",
    "--disable-extensions",
    "--disable-component-extensions-with-background-pages",
    "--edge-skip-compat-layer-relaunch",
    # Full speed in a window that nobody sees, and in a container's small /dev/shm.
    "--disable-background-timer-throttling",
    "--disable-backgrounding-occluded-windows",
    "--disable-renderer-backgrounding",
    "--disable-dev-shm-usage",
    "--enable-unsafe-swiftshader",
)
# By default V8 spends many seconds optimising the runtime's set-up code, and slows its first run to learn what to
# inline. Hot kernels are still optimised.
_QUICK_START = "--js-flags=--wasm-tiering-budget=1000000000 --no-wasm-inlining"
# Without these, Chromium on Linux silently takes SwiftShader.
_LINUX_GPU_FLAGS = ("--enable-features=Vulkan", "--use-angle=vulkan")
_ANSWER_SECONDS = 5
_LEAST_LAUNCH_SECONDS = 10
_MOST_LAUNCH_SECONDS = 60


def launch_seconds(timeout: float) -> float:
    """How long a browser may take to show a page. Nothing tells of a renderer that died before it had loaded one."""
    return min(max(timeout, _LEAST_LAUNCH_SECONDS), _MOST_LAUNCH_SECONDS)


def launch_flags(machine: Machine) -> list[str]:
    flags = list(_FLAGS)
    if machine.adapter == "software":
        flags.append("--use-webgpu-adapter=swiftshader")
    elif sys.platform == "linux" and _has_gpu_device():
        flags += [*_LINUX_GPU_FLAGS, *([] if machine.headed else ["--disable-vulkan-surface"])]
    return flags


def may_find_gpu(machine: Machine) -> bool:
    return machine.adapter != "software" and (sys.platform != "linux" or _has_gpu_device())


def _has_gpu_device() -> bool:
    return any(any(Path("/dev").glob(pattern)) for pattern in ("nvidia[0-9]*", "dri/renderD*", "dxg"))


def own_flags(profile: Path, machine: Machine, *, true_speed: bool) -> list[str]:
    """For a browser that is launched without Playwright."""
    flags = [*launch_flags(machine), *_UNATTENDED, f"--user-data-dir={profile}"]
    return [*flags, *["--headless"] * (not machine.headed), *[_QUICK_START] * (not true_speed)]


def remove_socket(profile: Path) -> None:
    """One that was killed leaves a folder with a socket among the temporary files."""
    with contextlib.suppress(OSError):
        shutil.rmtree((profile / "SingletonSocket").readlink().parent)


def why_no_sandbox() -> str | None:
    """What is known without a launch."""
    if sys.platform == "linux" and os.geteuid() == 0:
        return "Chromium's sandbox does not start as root"
    return None


class Chromium:
    """It is launched again, and Playwright's driver with it, if either has gone or does not answer."""

    def __init__(self, loop: Loop, executable: Path, machine: Machine) -> None:
        self._loop, self._executable, self._machine = loop, executable, machine
        self._playwright: Playwright | None = None
        self._browser: Browser | None = None
        self._processes: list[psutil.Process] = []
        self._launching = asyncio.Lock()
        self.no_sandbox = why_no_sandbox()  # A clause, if its pages have no sandbox.
        self.version = ""

    @staticmethod
    def of(machine: Machine, shared: Shared) -> Chromium:
        executable, loop = find_browser(machine.browser), shared.get(Loop, Loop)
        if is_firefox(executable):
            raise UsageError("watch needs Chromium, Chrome or Edge, as only those let it into a page's workers.")
        key = (Chromium, executable, machine.headed, machine.adapter)
        return shared.get(key, lambda: Chromium(loop, executable, machine))

    async def browser(self, timeout: float = math.inf) -> Browser:
        async with self._launching:
            if self._browser is None or not await _browser_process(self._browser):
                await self._end()
                self._browser = await self._launch(launch_seconds(timeout))
                self.version = self._browser.version
                self._processes = _up_to_ours(await _browser_process(self._browser))
            return self._browser

    async def _launch(self, seconds: float) -> Browser:
        """With the sandbox, unless only a launch without it succeeds."""
        from playwright.async_api import Error, async_playwright

        self._playwright = playwright = await async_playwright().start()
        self.no_sandbox = why_no_sandbox()
        if self.no_sandbox is None:
            try:
                return await self._started(playwright, seconds, sandbox=True)
            except (Error, TimeoutError):
                self.no_sandbox = "Chromium's sandbox does not start on this machine"
        try:
            return await self._started(playwright, seconds, sandbox=False)
        except (Error, TimeoutError) as error:
            raise self._failure(str(error) or f"it showed no page in {seconds:g} s.") from error

    async def _started(self, playwright: Playwright, seconds: float, *, sandbox: bool) -> Browser:
        browser = await playwright.chromium.launch(
            executable_path=self._executable,
            headless=not self._machine.headed,
            args=launch_flags(self._machine),
            chromium_sandbox=sandbox,
            handle_sigint=False,
            timeout=seconds * 1e3,
        )
        if sandbox:
            try:  # In some containers the browser starts, and only its renderers do not.
                await (await asyncio.wait_for(browser.new_page(), seconds)).close()
            except Exception:
                await browser.close()
                raise
        return browser

    def _failure(self, log: str) -> Exception:
        if re.search("no space left on device", log, re.IGNORECASE):
            return OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        said = [line.partition("[err]")[2].strip() for line in log.splitlines() if "[err]" in line]
        message = f"{self._executable} did not start: {said[-1] if said else log.splitlines()[0]}"
        fix = "--headed needs a display." if self._machine.headed else f"Install one: {INSTALL_COMMAND}"
        return UnavailableError("no-browser", message, fix)

    def close(self) -> None:
        self._loop.call(self._close())

    async def _close(self) -> None:
        async with self._launching:
            await self._end()

    async def _end(self) -> None:
        """The driver gets a moment before it is killed too, in which it removes the browser's profile."""
        playwright, self._playwright, self._browser = self._playwright, None, None
        if playwright:
            for profile in _profiles(self._processes[:1]):
                remove_socket(profile)
            stopping = asyncio.create_task(playwright.stop())
            _kill(self._processes[:-1])
            await asyncio.wait([stopping], timeout=_ANSWER_SECONDS)
            _kill(self._processes[-1:])
            await asyncio.gather(stopping, return_exceptions=True)


async def _browser_process(browser: Browser) -> int | None:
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


def _up_to_ours(pid: int | None) -> list[psutil.Process]:
    """The browser and those that started it, of which the driver is the last."""
    import psutil

    line = [psutil.Process(pid), *psutil.Process(pid).parents()] if pid and psutil.pid_exists(pid) else []
    pids = [each.pid for each in line]
    return line[: pids.index(os.getpid())] if os.getpid() in pids else []


def _profiles(browsers: list[psutil.Process]) -> list[Path]:
    import psutil

    with contextlib.suppress(psutil.Error):
        lines = (" ".join(each.cmdline()) for each in browsers)  # Chromium joins its arguments into one title.
        return [Path(found) for line in lines for found in re.findall(r"--user-data-dir=(.*?)(?= --|$)", line)]
    return []


def _kill(processes: list[psutil.Process]) -> None:
    import psutil

    for process in processes:
        with contextlib.suppress(psutil.Error):
            for each in (*process.children(recursive=True), process):
                with contextlib.suppress(psutil.Error):
                    each.kill()
