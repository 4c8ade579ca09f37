"""Packages from npm, by the `npm` on PATH or else the one in nodejs-bin. Nothing in them is executed."""

from __future__ import annotations

import importlib.util
import json
import os
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path, PureWindowsPath
from typing import Any

from parity.records.errors import UnavailableError, UsageError
from parity.targets.cache import cached

EXACT_VERSION = re.compile(r"\d+\.\d+\.\d+(-[\w.-]+)?")
_TIMEOUT_SECONDS = 900


def package(name: str, version: str, keep: str = ".*") -> Path:
    """The unpacked package, with the files whose paths match `keep`. `version` may also be a tag, or 1.24."""
    if not re.fullmatch(r"\w[\w.-]*", version):
        raise UsageError(f"'{version}' is neither a version of {name} nor a folder that exists.")
    exact = version.removeprefix("v")
    if not EXACT_VERSION.fullmatch(exact):
        found = _npm("view", f"{name}@{version}", "version")
        exact = max(found, key=version_order) if isinstance(found, list) else found

    def fill(folder: Path) -> None:
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            _npm("pack", f"{name}@{exact}", folder=scratch)
            _unpack(next(Path(scratch).glob("*.tgz")), folder, re.compile(keep))

    return cached(f"npm/{name.replace('/', '+')}@{exact}", fill)


def versions(name: str) -> list[str]:
    return sorted(_npm("view", name, "versions"), key=version_order)


def version_order(version: str) -> tuple[tuple[int, ...], bool, str]:
    release, _, early = version.partition("-")
    return tuple(map(int, release.split("."))), not early, early


def command() -> list[str]:
    if npm := shutil.which("npm"):
        return [npm]
    if importlib.util.find_spec("nodejs"):
        return [sys.executable, "-m", "nodejs.npm"]
    raise UnavailableError("no-provider", "There is no npm to fetch the web runtime with.", "Install Node.js.")


def _npm(verb: str, subject: str, *rest: str, folder: str | None = None) -> Any:
    # npm's own defaults wait for over a minute on a registry that is down.
    patience = {"npm_config_fetch_retries": "1", "npm_config_fetch_retry_mintimeout": "1000"}
    fix = "Check the network and npm's registry setting, or name a folder that has the build: -t web@FOLDER"
    try:
        done = subprocess.run(
            [*command(), verb, subject, *rest, "--json", "--ignore-scripts"],
            cwd=folder,
            env={**patience, **os.environ},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_TIMEOUT_SECONDS,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise UnavailableError("no-provider", f"npm did not fetch {subject}: {error}", fix) from error
    said = (done.stderr + done.stdout).decode(errors="replace")
    if re.search(r"\b(ETARGET|E404)\b", said) if done.returncode else not done.stdout.strip():
        raise UsageError(f"npm has no {subject}: that version is unknown, and it is no folder either.")
    if done.returncode:
        reason = " ".join(re.sub(r"npm (ERR!|error)", "", line).strip() for line in said.splitlines()[:4])
        raise UnavailableError("no-provider", f"npm could not fetch {subject}: {reason}", fix)
    return json.loads(done.stdout) if verb == "view" else None


def _unpack(archive: Path, folder: Path, keep: re.Pattern[str]) -> None:
    with tarfile.open(archive, "r|gz") as files:
        for member in files:
            name = member.name.partition("/")[2]
            inside = not PureWindowsPath(name).anchor and ".." not in PureWindowsPath(name).parts
            if member.isfile() and inside and keep.fullmatch(name) and (source := files.extractfile(member)):
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                with (folder / name).open("wb") as file:
                    shutil.copyfileobj(source, file)
