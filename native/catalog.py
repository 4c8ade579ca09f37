"""Windows ML's catalog, read in a process of its own: its bindings break TensorRT RTX in one that runs models.

`python catalog.py NAME INSTALL` prints it as JSON. NAME is the provider to make ready, in lower case, or `all`.
"""

from __future__ import annotations

import json
import subprocess
import sys
from typing import Any

EVERY = "all"
_WEBGPU = "webgpuexecutionprovider"


def read(wanted: str, *, install: bool) -> dict[str, Any]:
    """Reads the catalog in a subprocess, and makes the wanted providers ready.

    Gives `providers`, the `windows_build`, whether the package is `installed`, and an `error` if it could not be read.
    """
    command = [sys.executable, __file__, wanted, str(int(install))]
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, encoding="utf-8", errors="replace")
    if done.returncode:
        reason = done.stderr.strip().rpartition("\n")[2] or f"its reader ended with exit code {done.returncode}"
        return {"providers": [], "installed": True, "error": reason, "windows_build": _windows_build()}
    listing: dict[str, Any] = json.loads(done.stdout.splitlines()[-1])
    return listing


def _listing(wanted: str, *, install: bool) -> dict[str, Any]:
    try:
        import windowsml
    except ImportError as error:
        return {"providers": [], "installed": False, "error": str(error)}
    with windowsml.EpCatalog() as catalog:  # A provider's handle dies with the catalog.
        found = [each for each in catalog.find_all_providers() if wanted in (EVERY, each.name.lower())]
        providers = [_readied(each, install=install and _may_install(each, wanted)) for each in found]
        return {"providers": providers, "installed": True, "error": None}


def _may_install(provider: Any, wanted: str) -> bool:
    """True for the provider that was named, for certified ones, and for WebGPU, which is never certified."""
    return provider.name.lower() in (wanted, _WEBGPU) or provider.certification.name == "Certified"


def _readied(provider: Any, *, install: bool) -> dict[str, Any]:
    """Makes a provider ready, and gives its name with its library or an error.

    `ensure_ready` adds a provider that is present to this app, and downloads one that is not.
    """
    entry = {"name": provider.name, "library": None, "error": None}
    state = provider.ready_state.name
    if state == "NotPresent" and not install:
        return entry
    try:
        if state != "Ready":
            provider.ensure_ready()
        library = provider.library_path
    except OSError as error:
        return {**entry, "error": str(error)}
    return {**entry, "library": library} if library else {**entry, "error": "it has no library"}


def _windows_build() -> int | None:
    version = getattr(sys, "getwindowsversion", None)
    return version().build if version else None


if __name__ == "__main__":
    print(json.dumps({**_listing(sys.argv[1], install=sys.argv[2] == "1"), "windows_build": _windows_build()}))
