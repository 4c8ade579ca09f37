"""Lavapipe, Mesa's Vulkan driver for the CPU, which has float16: fetched once into the cache, from conda-forge.

Nothing in its folder names the folder's own path, so a cache can be restored anywhere.
"""

from __future__ import annotations

import asyncio
import functools
import json
import os
import platform
import shutil
import subprocess
import sys
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from parity.records.errors import UnavailableError
from parity.targets.cache import cache_folder, cached

VERSION = "26.2.3"
# The packages that hold the driver, each library that `ldd` lists for it, and Vulkan's loader.
_PACKAGES = Path(__file__).with_name("lavapipe_packages.json")
_DOWNLOAD_SIZE = "75 MB"
_DOWNLOAD_SECONDS = 300
_DRIVER = "libvulkan_lvp.so"
_LOADER = "libvulkan.so.1"
_MOST_SHADER_BYTES = "512M"
# In a worker the system's C++ library is loaded first, and an old one lacks what LLVM needs.
_TRY_TO_LOAD = "import ctypes, sys; ctypes.CDLL('libstdc++.so.6'); ctypes.CDLL(sys.argv[1])"


def unavailable(reason: str, fix: str = "Use --adapter swiftshader.") -> UnavailableError:
    return UnavailableError("no-adapter", f"Lavapipe cannot be used: {reason}.", fix)


def is_fetched() -> bool:
    return (cache_folder() / "lavapipe" / VERSION).is_dir()


def folder() -> Path:
    """Fetches it if need be. Raises UnavailableError, and then does not try again in this process."""
    found = _folder_or_failure(cache_folder())
    if isinstance(found, UnavailableError):
        raise found
    return found


def library() -> Path:
    return folder() / "lib" / _DRIVER


def loader() -> Path:
    return folder() / "loader" / _LOADER


def shader_cache() -> Path:
    return cache_folder() / "lavapipe" / "shaders"


def width_variables(*, subgroups: bool = True) -> dict[str, str]:
    """Subgroups of 16, as common GPUs have. With vectors of 2, which is too few for WebGPU, it offers none."""
    return {"LP_NATIVE_VECTOR_WIDTH": "512" if subgroups else "64"}


def mesa_variables(*, cache_shaders: bool, subgroups: bool = True) -> dict[str, str]:
    """Compiling shaders takes most of a check's time. Mesa keeps them by content, and drops the oldest."""
    return {
        **width_variables(subgroups=subgroups),
        "MESA_SHADER_CACHE_DIR": str(shader_cache() if subgroups else shader_cache() / "without-subgroups"),
        "MESA_SHADER_CACHE_MAX_SIZE": _MOST_SHADER_BYTES,
        "MESA_SHADER_CACHE_DISABLE": "false" if cache_shaders else "true",
    }


def vulkan_variables() -> dict[str, str]:
    """With these, a process has lavapipe as its only Vulkan driver, also on a system that has no loader."""
    manifest = str(folder() / "lvp_icd.json")
    libraries = [str(loader().parent), os.environ.get("LD_LIBRARY_PATH")]
    return {
        "VK_DRIVER_FILES": manifest,
        "VK_ICD_FILENAMES": manifest,
        "LD_LIBRARY_PATH": os.pathsep.join(filter(None, libraries)),
    }


@functools.cache
def _folder_or_failure(cache: Path) -> Path | UnavailableError:
    if sys.platform != "linux" or platform.machine() != "x86_64":
        return unavailable("parity has it for Linux on x86-64 alone")
    try:
        fetched = cached(f"lavapipe/{VERSION}", _fetch, checked=True)
        cached(f"lavapipe/{VERSION}-loads-on-glibc-{platform.libc_ver()[1]}", lambda _: _require_loading(fetched))
    except UnavailableError as error:
        if error.code == "no-adapter":
            return error
        return unavailable(error.message.removesuffix("."), error.fix)
    return fetched


def _fetch(into: Path) -> None:
    downloads = into / "downloads"
    packages = json.loads(_PACKAGES.read_bytes())
    with ThreadPoolExecutor(1) as thread:  # The caller may be inside an event loop of its own.
        thread.submit(asyncio.run, _download(packages, downloads)).result()
    (into / "lib").mkdir()
    for file, package in packages.items():
        for name in package["libraries"]:
            shutil.copyfile(downloads / file / "lib" / name, into / "lib" / name)
    shutil.rmtree(downloads)
    # The loader stands alone, as its folder goes on the library path, where the rest would hide the system's.
    (into / "loader").mkdir()
    (into / "lib" / _LOADER).rename(into / "loader" / _LOADER)
    driver = {"library_path": f"./lib/{_DRIVER}", "api_version": "1.4.0"}
    (into / "lvp_icd.json").write_text(json.dumps({"file_format_version": "1.0.1", "ICD": driver}))


async def _download(packages: Mapping[str, Any], into: Path) -> None:
    from rattler import Channel, ChannelConfig, Client
    from rattler.package_streaming import download_and_extract
    from rich.console import Console
    from rich.progress import track

    mirror = os.environ.get("CONDA_CHANNEL_ALIAS")
    channel = Channel("conda-forge", ChannelConfig(mirror) if mirror else None)
    client = Client(timeout=_DOWNLOAD_SECONDS)
    console = Console(stderr=True, highlight=False, soft_wrap=True)
    console.print(f"parity: fetching lavapipe {VERSION} ({_DOWNLOAD_SIZE}), once, for float16 without a GPU")
    files = track(packages, "lavapipe", console=console, transient=True, disable=not console.is_terminal)
    for file in files:
        url = f"{channel.base_url}linux-64/{file}"
        try:
            await download_and_extract(client, url, into / file, bytes.fromhex(packages[file]["sha256"]))
        except Exception as error:  # The library's errors have no common base.
            reason = f"{file} could not be fetched from conda-forge ({str(error).splitlines()[0]})"
            raise unavailable(reason, "Check the network, or name a mirror in CONDA_CHANNEL_ALIAS.") from error


def _require_loading(fetched: Path) -> None:
    command = [sys.executable, "-c", _TRY_TO_LOAD, str(fetched / "lib" / _DRIVER)]
    tried = subprocess.run(command, capture_output=True, text=True, errors="replace")
    if tried.returncode:
        last_line = tried.stderr.strip().rpartition("\n")[2]
        raise unavailable(f"it does not load on this system ({last_line})")
