"""Which browser --browser means, and the SwiftShader that Chromium brings."""

from __future__ import annotations

import contextlib
import functools
import os
import re
import shutil
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from parity.records.errors import UnavailableError, UsageError, unknown_name

NAMES = ("chromium", "chrome", "edge", "firefox")
INSTALL_COMMAND = "playwright install --with-deps --no-shell chromium"
_COMMANDS = {
    "chromium": ("chromium", "chromium-browser"),
    "chrome": ("google-chrome", "google-chrome-stable", "chrome"),
    "edge": ("microsoft-edge", "microsoft-edge-stable", "msedge"),
    "firefox": ("firefox", "firefox-esr"),
}
# Playwright finds these where their installers put them.
_CHANNELS = {"chrome": "chrome", "edge": "msedge"}
_APPLICATIONS = {
    "chromium": ("Chromium/Application/chrome.exe", "Chromium.app/Contents/MacOS/Chromium"),
    "firefox": ("Mozilla Firefox/firefox.exe", "Firefox.app/Contents/MacOS/firefox"),
}
_ALIASES = {"msedge": "edge", "google-chrome": "chrome", "firefox-esr": "firefox"}
_INSTALL = {
    "chrome": "playwright install chrome",
    "edge": "playwright install msedge",
    "firefox": "the system's package firefox or firefox-esr, or Mozilla's installer",
}
_NO_SAFARI = (
    "Safari cannot be started from here. Write a page that checks the model wherever it is opened, "
    "and open that in Safari: parity export model.onnx --out site"
)
# Where distributions keep the browser that a script on PATH starts.
_LIBRARY_FOLDERS = (
    *(f"/usr/{lib}/{name}" for lib in ("lib", "lib64") for name in ("chromium", "chromium-browser")),
    "/snap/chromium/current/usr/lib/chromium-browser",
)
_MANIFEST = "vk_swiftshader_icd.json"
_PATH_IN_SCRIPT = re.compile(r"""["'](/[^"'$\n\0]+)["']|(/[^\s"'$;:)\0]+)""")


def _name_of(wanted: str | None) -> str | None:
    """Of a browser that is asked for by name. A path has none."""
    name = wanted and _ALIASES.get(wanted.lower(), wanted.lower())
    return name if name in _COMMANDS else None


def _application_folders() -> list[Path]:
    roots = [os.environ.get(name) for name in ("PROGRAMFILES", "PROGRAMFILES(X86)", "LOCALAPPDATA")]
    return [Path(root) for root in (*roots, "/Applications") if root]


def _of_the_system(name: str) -> Path | None:
    on_path = [Path(found) for command in _COMMANDS[name] if (found := shutil.which(command))]
    applications = [root / app for root in _application_folders() for app in _APPLICATIONS.get(name, ())]
    return next((path for path in (*on_path, *applications) if path.is_file()), None)


def _at_path(wanted: str) -> Path:
    if wanted.lower() in ("safari", "webkit"):
        raise UsageError(_NO_SAFARI)
    if path := shutil.which(str(Path(wanted).expanduser())):
        return Path(path).absolute()
    if not re.search(r"[/\\.]", wanted):
        raise unknown_name("browser", wanted, _COMMANDS)
    raise UnavailableError("no-browser", f"There is no browser at {wanted}.", install_advice(None))


def require_known(wanted: str | None) -> None:
    """Refuses a name that is no browser's, and a path with nothing there, before anything is started."""
    if wanted and _name_of(wanted) is None:
        _at_path(wanted)


def chromium_executable(wanted: str | None, playwrights: Path) -> Path | None:
    """By name or path, or else the first of Chromium's family. `playwrights` is where Playwright would have its own."""
    name = _name_of(wanted)
    if wanted and name is None:
        return _at_path(wanted)
    if name in (None, "chromium") and playwrights.is_file():
        return playwrights
    names = [name] if name else ["chromium", *_CHANNELS]
    return next(filter(None, map(_of_the_system, names)), None)


def channels(wanted: str | None) -> list[str]:
    """What Playwright is to look for, where no executable was found."""
    return [channel for name, channel in _CHANNELS.items() if _name_of(wanted) in (None, name)]


def find_browser(wanted: str | None) -> Path:
    """The executable that a launch would take, unless only one of Playwright's channels leads to it."""
    if _name_of(wanted) == "firefox":
        found = _of_the_system("firefox")
    elif wanted and _name_of(wanted) is None:
        found = _at_path(wanted)
    else:
        found = chromium_executable(wanted, _playwrights_chromium())
    if found is None:
        raise none_found(wanted)
    return found


@functools.cache
def _playwrights_chromium() -> Path:
    """Its full build: the headless shell has no GPU path. Asking takes half a second."""
    from playwright.sync_api import sync_playwright

    def ask() -> Path:
        with sync_playwright() as playwright:
            return Path(playwright.chromium.executable_path)

    with ThreadPoolExecutor(1) as thread:  # The caller may be inside an event loop, or a Playwright, of its own.
        return thread.submit(ask).result()


def none_found(wanted: str | None) -> UnavailableError:
    message = f"No {_name_of(wanted) or 'Chromium, Chrome or Edge'} was found."
    return UnavailableError("no-browser", message, install_advice(wanted))


def install_advice(wanted: str | None) -> str:
    name = "firefox" if wants_firefox(wanted) else _name_of(wanted)
    return f"Install one: {_INSTALL.get(name or '', INSTALL_COMMAND)}"


def wants_firefox(wanted: str | None) -> bool:
    if wanted is None or _name_of(wanted):
        return _name_of(wanted) == "firefox"
    path = Path(shutil.which(wanted) or wanted).expanduser()
    return "firefox" in path.name.lower() or "firefox" in path.resolve().name.lower()


def is_confined(wanted: str | None) -> bool:
    """Whether the browser is a snap or a flatpak, or the script that starts one."""
    # Playwright's own is never confined, and is asked for only if the system's is.
    executable = chromium_executable(wanted, Path())
    if executable is None or not _is_confined(executable):
        return False
    return find_browser(wanted) == executable


def _is_confined(executable: Path) -> bool:
    with executable.open("rb") as file:
        head = file.read(2**16)
    script = os.fsdecode(head) if head.startswith(b"#!") else ""
    return bool(re.search(r"/snap/|/snap$|flatpak", f"{script} {executable} {executable.resolve()}"))


def find_swiftshader(browser: str | None) -> Path | None:
    """The driver manifest of the chosen browser, else of any other."""
    manifests = (path for folder in _browser_folders(browser) for path in folder.glob(_MANIFEST))
    return next(manifests, None)


def _browser_folders(browser: str | None) -> Iterator[Path]:
    """Playwright's comes last, since it is slow to ask for."""
    with contextlib.suppress(UnavailableError, UsageError):
        if browser:
            yield from _folders_behind(find_browser(browser))
    for executable in filter(None, map(_of_the_system, ["chromium", *_CHANNELS])):
        yield from _folders_behind(executable)
    yield from map(Path, _LIBRARY_FOLDERS)
    for root in _application_folders():  # On Windows it lies in a folder that is named for the version.
        for pattern in ("*/Application/[0-9]*.*", "*/*/Application/[0-9]*.*"):
            yield from root.glob(pattern)
    yield _playwrights_chromium().parent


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
