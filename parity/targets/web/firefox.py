"""The profile, flags and environment with which Firefox has WebGPU."""

from __future__ import annotations

import ctypes.util
import json
import os
import sys
from pathlib import Path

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


def prepare(profile: Path, machine: Machine) -> tuple[list[str], dict[str, str]]:
    """Fills a new profile, and gives the flags and the environment that go with it."""
    lines = (f"user_pref({json.dumps(name)}, {json.dumps(value)});\n" for name, value in _PREFERENCES.items())
    (profile / "user.js").write_text("".join(lines), "utf-8")
    flags = ["--no-remote", *["--headless"] * (not machine.headed)]
    flags += ["--wait-for-browser"] * (sys.platform == "win32")  # Its launcher would end at once.
    return [*flags, "--profile", str(profile)], {**_with_vulkan(profile, machine), "MOZ_CRASHREPORTER_DISABLE": "1"}


def _with_vulkan(profile: Path, machine: Machine) -> dict[str, str]:
    """Firefox brings no software adapter, so on Linux it is offered Chromium's beside the GPU."""
    environment = dict(os.environ)
    swiftshader = find_swiftshader(None) if sys.platform == "linux" else None
    if swiftshader is None:
        return environment
    if not environment.keys() & {"VK_DRIVER_FILES", "VK_ICD_FILENAMES"}:
        only = machine.adapter == "software"
        environment.setdefault("VK_DRIVER_FILES" if only else "VK_ADD_DRIVER_FILES", str(swiftshader))
    if not ctypes.util.find_library("vulkan"):
        # The loader alone: Chromium's other libraries must not stand in for the system's.
        (profile / _LOADER).symlink_to(swiftshader.with_name(_LOADER))
        folders = filter(None, [environment.get("LD_LIBRARY_PATH"), str(profile)])
        environment["LD_LIBRARY_PATH"] = os.pathsep.join(folders)
    return environment
