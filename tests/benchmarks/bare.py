"""What the benchmarks share: timing, and running plain.py, the script that a user would write without parity."""

import os
import re
import subprocess
import sys
import time
from pathlib import Path

from parity.targets.installed import find_browser, find_swiftshader
from parity.targets.software import LAVAPIPE, SWIFTSHADER, SYSTEM
from parity.targets.web import on_lavapipe
from parity.targets.web.chromium_flags import launch_flags
from parity.targets.web.runtime import resolve

sys.path.insert(0, str(Path(__file__).parent.parent))  # For support and real_models.


def seconds(work):
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def command_seconds(*command, exit_codes=(0,), **options):
    started = time.perf_counter()
    done = subprocess.run([*map(str, command)], capture_output=True, text=True, **options)
    assert done.returncode in exit_codes, done.stdout + done.stderr
    return time.perf_counter() - started


def native_environment(adapter="auto"):
    """What a user must set by hand where there is no GPU."""
    environment = {**os.environ, "ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER": "1", "ORT_DISABLE_TELEMETRY": "1"}
    if adapter == "lavapipe":
        return environment | LAVAPIPE.variables()
    has_gpu = "--use-angle=vulkan" in launch_flags(SYSTEM)
    if sys.platform == "linux" and not has_gpu and "VK_DRIVER_FILES" not in environment:
        driver = find_swiftshader(None)
        environment |= {"VK_DRIVER_FILES": str(driver), "LD_LIBRARY_PATH": str(driver.parent)}
    return environment


def plain_seconds(target, cases, out, *flags, adapter="auto"):
    """plain.py on a folder of cases. `target` is native, webgpu or jsep."""
    command = [sys.executable, Path(__file__).with_name("plain.py"), target, cases, out, *flags]
    if target == "native":
        return command_seconds(*command, env=native_environment(adapter))
    command += ["--dist", resolve(target, None).bundle.parent, "--browser", find_browser(None)]
    # It gets the flags without which it would miss the GPU, and none of those that make parity faster.
    all_flags = launch_flags({"auto": SYSTEM, "lavapipe": LAVAPIPE}.get(adapter, SWIFTSHADER))
    needed = (
        flag for flag in all_flags if re.search("(?i)vulkan|swiftshader|unsafe_apis|Experimental|launcher|zygote", flag)
    )
    variables = on_lavapipe.variables(cache_shaders=True) if adapter == "lavapipe" else {}
    return command_seconds(*command, *(f"--flag={flag}" for flag in needed), env=os.environ | variables)


def show(what, ours, baseline, goal, unit="s"):
    print(f"{what:<66} {ours:8.2f} {unit} / {baseline:8.2f} {unit} = {ours / baseline:6.2f}   goal {goal}", flush=True)
