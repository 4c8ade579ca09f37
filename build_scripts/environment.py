"""The set-up that run.py and test.py share. It needs only the standard library."""

from __future__ import annotations

import hashlib
import os
import shutil
import signal
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
VENV = ROOT / ".venv"
LOCK = ROOT / "build_scripts" / "lock.txt"
PYTHON = VENV / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
_FIND_BROWSER = "import sys; from parity.targets.installed import find_browser; find_browser(None)"
# For each package manager, the command that updates its index, and the one that installs.
_SYSTEM_INSTALLERS = {
    "apt-get": (["apt-get", "update", "-qq"], ["apt-get", "install", "-y", "-qq"]),
    "dnf": (None, ["dnf", "install", "-y"]),
    "pacman": (None, ["pacman", "-S", "--noconfirm"]),
}


def say(text: str) -> None:
    print(f"set-up: {text}", file=sys.stderr, flush=True)


def succeeds(*command: str | Path) -> bool:
    """Run a command. Its output goes to standard error, which leaves standard output to `parity --json -`."""
    return subprocess.run(command, stdout=sys.stderr, check=False).returncode == 0


def install(extra: str = "") -> None:
    """Install the project into .venv, unless that was done for this pyproject.toml and lock file.

    With an extra it is the development environment, which is locked. A user's install is not.
    """
    if sys.version_info < (3, 11):  # noqa: UP036 - this script may be started by any Python
        sys.exit("parity needs Python 3.11 or later.")
    stamp = VENV / f"installed-{extra or 'base'}"
    wanted = hashlib.sha256((ROOT / "pyproject.toml").read_bytes() + LOCK.read_bytes() + bytes(ROOT)).hexdigest()
    if stamp.is_file() and stamp.read_text() == wanted:
        return
    if extra:
        pip_install("--constraint", LOCK, "--editable", f"{ROOT}[{extra}]")
    else:
        pip_install("--editable", ROOT)
    stamp.write_text(wanted)


def pip_install(*arguments: str | Path) -> None:
    if not PYTHON.is_file():
        say(f"making {VENV}")
        venv.create(VENV, with_pip=True)
    say("installing parity and its dependencies")
    if not succeeds(PYTHON, "-m", "pip", "install", "--quiet", *arguments):
        sys.exit("pip could not install parity. Its message is above.")


def install_system_packages(*packages: str) -> bool:
    """Install packages with the system's package manager, and return whether that worked."""
    manager = next((name for name in _SYSTEM_INSTALLERS if shutil.which(name)), None)
    if manager is None:
        return False
    update, add = _SYSTEM_INSTALLERS[manager]
    message = f"installing {' '.join(packages)} from the system's packages"
    sudo = []
    if hasattr(os, "geteuid") and os.geteuid() != 0:
        if not shutil.which("sudo"):
            return False
        sudo = ["sudo"]
        message += ", which needs sudo"
    say(message)
    if update:
        succeeds(*sudo, *update)
    return succeeds(*sudo, *add, *packages)


def ensure_browser() -> None:
    def found() -> bool:
        return subprocess.run([PYTHON, "-c", _FIND_BROWSER], capture_output=True, check=False).returncode == 0

    if found():
        return
    say("no browser was found, so Playwright's Chromium is being installed")
    playwright = (PYTHON, "-m", "playwright")
    if succeeds(*playwright, "install", "--no-shell", "chromium"):
        if sys.platform == "linux":
            say("installing the system libraries that Chromium needs, which may need sudo")
            succeeds(*playwright, "install-deps", "chromium")
    else:
        install_system_packages("chromium")
    if not found():
        say("no browser could be installed. Install Chromium, Chrome or Edge.")


def hand_over(*arguments: str, folder: Path | None = None) -> None:
    """Replace this process with the environment's Python, with its scripts on PATH."""
    os.environ["PATH"] = os.pathsep.join([str(PYTHON.parent), os.environ.get("PATH", "")])
    os.chdir(folder or ".")
    if os.name == "nt":  # There, exec returns before the program has ended.
        signal.signal(signal.SIGINT, lambda number, frame: None)  # The program gets Ctrl-C too, and stops in order.
        sys.exit(subprocess.run([PYTHON, *arguments], check=False).returncode)
    os.execv(PYTHON, [str(PYTHON), *arguments])
