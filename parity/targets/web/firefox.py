"""Firefox, with the profile and environment in which it has WebGPU. Playwright cannot drive it, so it gets a URL."""

from __future__ import annotations

import asyncio
import contextlib
import ctypes.util
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from parity.records.files import data_folder
from parity.records.options import Machine
from parity.targets.installed import find_browser, find_swiftshader
from parity.targets.software import LAVAPIPE, SWIFTSHADER, AdapterSetup
from parity.targets.web.chromium import failure_to_start

_PREFERENCES = {
    "dom.webgpu.enabled": True,
    "gfx.webgpu.ignore-blocklist": True,
    "javascript.options.wasm_js_promise_integration": True,
    "dom.max_script_run_time": 0,
    # A new profile would greet, update and report. With no name lookup, only the loopback address is in reach.
    "network.dns.disabled": True,
    "network.proxy.type": 0,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "app.normandy.enabled": False,
    "app.update.auto": False,
    "browser.aboutwelcome.enabled": False,
    "browser.newtabpage.enabled": False,
    "browser.preonboarding.enabled": False,
    "browser.shell.checkDefaultBrowser": False,
    "browser.startup.homepage_override.mstone": "ignore",
    "datareporting.healthreport.uploadEnabled": False,
    "datareporting.policy.dataSubmissionEnabled": False,
    "dom.ipc.processPrelaunch.enabled": False,
    "termsofuse.bypassNotification": True,
}
_LOADER = "libvulkan.so.1"
_LOG = "parity.log"
_END_SECONDS = 5


class Firefox:
    def __init__(self, machine: Machine, setup: AdapterSetup) -> None:
        self._machine = machine
        self._setup = setup
        self._executable = find_browser(machine.browser)
        self._printed: list[str] = []

    async def open_undriven(self, url: str, seconds: float, on_end: Callable[[], None]) -> None:
        snap_folder = Path.home() / "snap/firefox/common"  # A snap sees no other temporary folder.
        parent = snap_folder if snap_folder.is_dir() else None
        self._profile = Path(tempfile.mkdtemp(prefix="parity-browser-", dir=parent))
        lines = (f"user_pref({json.dumps(name)}, {json.dumps(value)});\n" for name, value in _PREFERENCES.items())
        (self._profile / "user.js").write_text("".join(lines), "utf-8")
        with (self._profile / _LOG).open("wb") as log:
            self._tether = subprocess.Popen(
                [sys.executable, data_folder("native") / "tether.py", self._executable, *self._flags(), url],
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                env={**os.environ, **self._vulkan_variables(), "MOZ_CRASHREPORTER_DISABLE": "1"},
                # Ctrl-C must not reach the browser, whose end would be taken for a crash.
                start_new_session=True,
                creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
            )
        self._watching = asyncio.create_task(self._watch(on_end))

    def _flags(self) -> list[str]:
        flags = ["--no-remote", "--profile", str(self._profile)]
        if not self._machine.headed:
            flags.append("--headless")
        if sys.platform == "win32":
            flags.append("--wait-for-browser")  # Its launcher would end at once.
        return flags

    def _vulkan_variables(self) -> dict[str, str]:
        """Firefox brings no software adapter. Beside a GPU on Linux, it is offered Chromium's."""
        if sys.platform != "linux":
            return {}
        variables = self._setup.variables()
        if self._setup.name == LAVAPIPE.name:
            return variables
        swiftshader = find_swiftshader(None)
        if swiftshader is None:
            return variables
        if self._setup == SWIFTSHADER:
            variables["VK_DRIVER_FILES"] = str(swiftshader)
        elif "VK_ADD_DRIVER_FILES" not in os.environ:  # The loader ignores it where the drivers are named.
            variables["VK_ADD_DRIVER_FILES"] = str(swiftshader)
        if not ctypes.util.find_library("vulkan"):
            # The loader alone: Chromium's other libraries must not stand in for the system's.
            (self._profile / _LOADER).symlink_to(swiftshader.with_name(_LOADER))
            folders = filter(None, [os.environ.get("LD_LIBRARY_PATH"), str(self._profile)])
            variables["LD_LIBRARY_PATH"] = os.pathsep.join(folders)
        return variables

    async def _watch(self, on_end: Callable[[], None]) -> None:
        while self._tether.poll() is None:
            await asyncio.sleep(0.2)
        on_end()

    async def end(self) -> None:
        await asyncio.to_thread(self._end)

    def _end(self) -> None:
        assert self._tether.stdin is not None
        if sys.platform != "win32":  # The group holds what has lost its parent, too.
            with contextlib.suppress(OSError):
                os.killpg(self._tether.pid, signal.SIGKILL)
        self._tether.stdin.close()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._tether.wait(_END_SECONDS)
        with contextlib.suppress(OSError):
            self._printed = (self._profile / _LOG).read_text("utf-8", "replace").strip().splitlines()
        shutil.rmtree(self._profile, ignore_errors=True)

    def why_no_page(self) -> Exception:
        return failure_to_start(self._executable, self._printed or ["it opened no page."], self._machine)
