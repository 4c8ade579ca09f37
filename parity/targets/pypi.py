"""Wheels from PyPI, by the user's own pip and its settings."""

from __future__ import annotations

import re
import subprocess
import sys
import zipfile
from pathlib import Path

from parity.records.errors import UnavailableError


def download(requirement: str, folder: Path, *options: str) -> Path:
    """Downloads a wheel into a folder that has no other, and returns its path."""
    _pip("download", requirement, "--no-deps", "--dest", str(folder), *options)
    return next(folder.glob("*.whl"))


def unpack(requirement: str, folder: Path, *options: str, leave_out: str = "(?!)") -> None:
    wheel = download(requirement, folder, *options)
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(folder, [name for name in archive.namelist() if not re.search(leave_out, name)])
    wheel.unlink()


def versions(name: str) -> list[str]:
    """The package's versions that have a wheel for this Python."""
    listed = _pip("index versions", name).partition("Available versions:")[2]
    return listed.partition("\n")[0].strip().split(", ")


def _pip(verb: str, subject: str, *options: str) -> str:
    command = [sys.executable, "-m", "pip", *verb.split(), subject, *options]
    command += ["--only-binary", ":all:", "--retries", "1", "--disable-pip-version-check"]
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace")
    if done.returncode:
        reason = done.stderr.strip().rpartition("\n")[2]
        fix = "Check the network and pip's index setting."
        raise UnavailableError("no-provider", f"pip could not fetch {subject}: {reason}", fix)
    return done.stdout
