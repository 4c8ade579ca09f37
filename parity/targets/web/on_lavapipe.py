"""The flags and environment that make lavapipe Chromium's software adapter. See native/chromium_gpu_process.py."""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
import zlib
from pathlib import Path

from parity.records.files import data_folder
from parity.targets import lavapipe
from parity.targets.cache import cached

_SOURCE = "as_swiftshader.c"
# Chromium splits this flag at spaces, so the launcher is found on PATH, and finds the rest in the environment.
_LAUNCHER = "parity-gpu-process"
_LAUNCHER_TEXT = '#!/bin/sh\nexec "$PARITY_PYTHON" -I -S "$PARITY_GPU_PROCESS" "${0%/*}" "$@"\n'
# A GPU process that is forked from the zygote would never pass through the launcher.
FLAGS = (f"--gpu-launcher={_LAUNCHER}", "--no-unsandboxed-zygote")


def prepare() -> Path:
    """The folder of the library that Chromium takes for SwiftShader. Raises UnavailableError."""
    source = data_folder("native") / _SOURCE
    name = f"lavapipe/chromium-{zlib.crc32(source.read_bytes()):08x}"
    folder = cached(name, lambda into: _build(source, into), checked=True)
    lavapipe.folder()
    if not os.access(folder / _LAUNCHER, os.X_OK):  # An archive of the cache may have lost the mode.
        (folder / _LAUNCHER).chmod(0o755)
    return folder


def variables(*, cache_shaders: bool, subgroups: bool = True) -> dict[str, str]:
    return {
        **lavapipe.mesa_variables(cache_shaders=cache_shaders, subgroups=subgroups),
        "PATH": os.pathsep.join([os.environ.get("PATH", os.defpath), str(prepare())]),
        "PARITY_PYTHON": sys.executable,
        "PARITY_GPU_PROCESS": str(data_folder("native") / "chromium_gpu_process.py"),
        "PARITY_LAVAPIPE_LIBRARY": str(lavapipe.library()),
    }


def _build(source: Path, into: Path) -> None:
    compiler = next(filter(None, map(shutil.which, ("cc", "gcc", "clang"))), None)
    if compiler is None:
        reason = "Chromium needs a small library built for it, and no C compiler was found"
        raise lavapipe.unavailable(reason, "Install gcc, or use --adapter swiftshader.")
    command = [compiler, "-O2", "-shared", "-fPIC", "-o", str(into / "libvk_swiftshader.so"), str(source), "-ldl"]
    built = subprocess.run(command, capture_output=True, text=True, errors="replace")
    if built.returncode:
        first_line = built.stderr.strip().partition("\n")[0]
        raise lavapipe.unavailable(f"{compiler} could not build the library that Chromium needs ({first_line})")
    (into / _LAUNCHER).write_text(_LAUNCHER_TEXT)
