"""Firefox, which Playwright cannot drive: each page is a process with a new profile, started on the page's URL."""

from __future__ import annotations

import asyncio
import contextlib
import ctypes.util
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Awaitable, Callable
from pathlib import Path

from parity.records.errors import UnavailableError
from parity.records.options import Machine
from parity.targets.installed import find_swiftshader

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
_POLL_SECONDS = 0.2


class Firefox:
    def __init__(self, executable: Path, machine: Machine) -> None:
        self._executable, self._machine = executable, machine
        self._running: dict[subprocess.Popen[bytes], Path] = {}
        self.version = ""

    async def open(self, url: str, on_gone: Callable[[str], None]) -> Callable[[], Awaitable[None]]:
        process, profile = self._launch(url)

        async def watch() -> None:
            while process.poll() is None:
                self.version = self.version or _version_in(profile)
                await asyncio.sleep(_POLL_SECONDS)
            on_gone(f"Firefox ended with exit code {process.returncode}. {_last_line(profile)}".strip())

        watching = asyncio.create_task(watch())

        async def close() -> None:
            watching.cancel()
            await asyncio.to_thread(self._end, process)

        return close

    def _launch(self, url: str) -> tuple[subprocess.Popen[bytes], Path]:
        snap = Path.home() / "snap/firefox/common"  # A snap sees no other temporary folder.
        profile = Path(tempfile.mkdtemp(prefix="parity-firefox-", dir=snap if snap.is_dir() else None))
        lines = (f"user_pref({json.dumps(name)}, {json.dumps(value)});\n" for name, value in _PREFERENCES.items())
        (profile / "user.js").write_text("".join(lines), "utf-8")
        flags = ["--no-remote", *["--headless"] * (not self._machine.headed)]
        flags += ["--wait-for-browser"] * (sys.platform == "win32")  # Its launcher would end at once.
        try:
            with (profile / "parity.log").open("wb") as log:
                process = subprocess.Popen(
                    [self._executable, *flags, "--profile", profile, url],
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    env={**self._vulkan(profile), "MOZ_CRASHREPORTER_DISABLE": "1"},
                )
        except OSError as error:
            shutil.rmtree(profile, ignore_errors=True)
            message = f"{self._executable} did not start: {error.strerror}."
            raise UnavailableError("no-browser", message, "Install Firefox.") from error
        self._running[process] = profile
        return process, profile

    def _vulkan(self, profile: Path) -> dict[str, str]:
        """The environment. Firefox brings no software adapter, so on Linux it is offered Chromium's beside the GPU."""
        environment = dict(os.environ)
        swiftshader = find_swiftshader(None) if sys.platform == "linux" else None
        if swiftshader is None:
            return environment
        if not environment.keys() & {"VK_DRIVER_FILES", "VK_ICD_FILENAMES"}:
            only = self._machine.adapter == "software"
            environment.setdefault("VK_DRIVER_FILES" if only else "VK_ADD_DRIVER_FILES", str(swiftshader))
        if not ctypes.util.find_library("vulkan"):
            # The loader alone: Chromium's other libraries must not stand in for the system's.
            (profile / _LOADER).symlink_to(swiftshader.with_name(_LOADER))
            folders = filter(None, [environment.get("LD_LIBRARY_PATH"), str(profile)])
            environment["LD_LIBRARY_PATH"] = os.pathsep.join(folders)
        return environment

    def _end(self, process: subprocess.Popen[bytes]) -> None:
        import psutil

        if process.poll() is None:
            with contextlib.suppress(psutil.Error):
                for child in psutil.Process(process.pid).children(recursive=True):
                    with contextlib.suppress(psutil.Error):
                        child.kill()
            process.kill()
        process.wait()
        if profile := self._running.get(process):
            shutil.rmtree(profile, ignore_errors=True)
            self._running.pop(process, None)

    def close(self) -> None:
        for process in list(self._running):
            self._end(process)


def _version_in(profile: Path) -> str:
    """Firefox notes its version in the profile, which saves starting it once more to ask."""
    found = re.search(r"LastVersion=([^_\s]+)", _text(profile / "compatibility.ini"))
    return f"Firefox {found[1]}" if found else ""


def _last_line(profile: Path) -> str:
    return _text(profile / "parity.log").strip().rpartition("\n")[2]


def _text(path: Path) -> str:
    return path.read_text("utf-8", "replace") if path.is_file() else ""
