"""Finding the browsers on this machine, and the SwiftShader that Chromium brings."""

from __future__ import annotations

import contextlib
import os
import re
import shutil
import sys
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

from parity.records.errors import UnavailableError, UsageError, unknown_name

INSTALL_COMMAND = "playwright install --with-deps --no-shell chromium"
_COMMANDS = {
    "chromium": ("chromium", "chromium-browser"),
    "chrome": ("google-chrome", "google-chrome-stable", "chrome"),
    "edge": ("microsoft-edge", "microsoft-edge-stable", "msedge"),
    "firefox": ("firefox", "firefox-esr"),
}
_APPLICATIONS = {
    "chromium": ("Chromium/Application/chrome.exe", "Chromium.app/Contents/MacOS/Chromium"),
    "chrome": ("Google/Chrome/Application/chrome.exe", "Google Chrome.app/Contents/MacOS/Google Chrome"),
    "edge": ("Microsoft/Edge/Application/msedge.exe", "Microsoft Edge.app/Contents/MacOS/Microsoft Edge"),
    "firefox": ("Mozilla Firefox/firefox.exe", "Firefox.app/Contents/MacOS/firefox"),
}
_ALIASES = {"msedge": "edge", "google-chrome": "chrome", "firefox-esr": "firefox"}
_INSTALL = {
    "chrome": "playwright install chrome",
    "edge": "playwright install msedge",
    "firefox": "the system's package firefox or firefox-esr, or Mozilla's installer",
}
# Where distributions keep the browser that a script on PATH starts.
_LIBRARY_FOLDERS = (
    *(f"/usr/{lib}/{name}" for lib in ("lib", "lib64") for name in ("chromium", "chromium-browser")),
    "/snap/chromium/current/usr/lib/chromium-browser",
)
_MANIFEST = "vk_swiftshader_icd.json"
_PATH_IN_SCRIPT = re.compile(r"""["'](/[^"'$\n\0]+)["']|(/[^\s"'$;:)\0]+)""")


def browsers() -> Iterator[tuple[str, Path]]:
    """Name and executable of each one found, the preferred first."""
    yield from (("chromium", path) for path in _playwright_builds())
    roots = [os.environ.get(name) for name in ("PROGRAMFILES", "PROGRAMFILES(X86)", "LOCALAPPDATA")]
    for name, commands in _COMMANDS.items():
        applications = [Path(root, app) for root in (*roots, "/Applications") if root for app in _APPLICATIONS[name]]
        on_path = [Path(found) for command in commands if (found := shutil.which(command))]
        yield from ((name, path) for path in (*on_path, *applications) if path.is_file())


def find_browser(wanted: str | None) -> Path:
    """By name, by path, or the first of Chromium's family that is installed."""
    name = wanted and _ALIASES.get(wanted.lower(), wanted.lower())
    if wanted and name not in _COMMANDS:
        if path := shutil.which(str(Path(wanted).expanduser())):
            return Path(path).absolute()
        if not re.search(r"[/\\.]", wanted):
            raise unknown_name("browser", wanted, _COMMANDS)
        raise UnavailableError("no-browser", f"There is no browser at {wanted}.", f"Install one: {INSTALL_COMMAND}")
    for found, executable in browsers():
        if found == name or (name is None and found != "firefox"):
            return executable
    install = _INSTALL.get(name or "")
    message = f"No {name or 'Chromium, Chrome or Edge'} was found."
    raise UnavailableError("no-browser", message, f"Install one: {install or INSTALL_COMMAND}")


def is_firefox(executable: Path) -> bool:
    return any("firefox" in path.name.lower() for path in (executable, executable.resolve()))


def _playwright_builds() -> list[Path]:
    """The full builds, newest first. The headless shell has no GPU path."""
    caches = {"win32": os.environ.get("LOCALAPPDATA", ""), "darwin": "~/Library/Caches"}
    cache = caches.get(sys.platform) or os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    root = Path(os.environ.get("PLAYWRIGHT_BROWSERS_PATH") or Path(cache, "ms-playwright")).expanduser()
    patterns = ("chrome-linux*/chrome", "chrome-win*/chrome.exe", "chrome-mac*/*.app/Contents/MacOS/*")
    builds = [path for pattern in patterns for path in root.glob(f"chromium-[0-9]*/{pattern}")]
    return sorted(builds, reverse=True)


def find_swiftshader(browser: str | None) -> Path | None:
    """The driver manifest of the chosen browser, else of any other."""
    executables = [path for _, path in browsers()]
    with contextlib.suppress(UnavailableError, UsageError):
        executables.insert(0, find_browser(browser))
    folders = chain(*map(_folders_behind, executables), map(Path, _LIBRARY_FOLDERS))
    # On Windows it lies in a folder that is named for the version.
    manifests = (path for folder in folders for inside in ("", "[0-9]*.*/") for path in folder.glob(inside + _MANIFEST))
    return next(manifests, None)


def _folders_behind(program: Path, depth: int = 2) -> Iterator[Path]:
    """Its own, and where it is a script around the browser, those of the paths that it names."""
    program = program.resolve()
    yield program if program.is_dir() else program.parent
    with contextlib.suppress(OSError), program.open("rb") as file:
        if depth and file.read(2) == b"#!":
            for found in _PATH_IN_SCRIPT.findall(os.path.expandvars(os.fsdecode(file.read(2**16)))):
                # What follows a variable, as in $HERE/../lib, most likely starts at the script.
                for path in (Path("".join(found)), program.parent / "".join(found)[1:]):
                    if path.is_dir() or path.is_file():
                        yield from _folders_behind(path, depth - 1)
