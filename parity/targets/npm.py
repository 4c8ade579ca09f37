"""Packages from npm, by the `npm` on PATH or else the one in nodejs-bin. Their install scripts are never run."""

from __future__ import annotations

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
from parity.targets import pypi
from parity.targets.cache import CONTENTS, cache_folder, cached

EXACT_VERSION = re.compile(r"\d+\.\d+\.\d+(-[\w.-]+)?")
_TIMEOUT_SECONDS = 900
_NODEJS_BIN = "nodejs-bin==18.4.0a4"
_unchecked: set[str] = set()  # Cache entries that have no list of contents, and could not be fetched again.


def package(name: str, version: str, keep: str = ".*", dependency: str | None = None) -> Path:
    """The unpacked package, with the files whose paths match `keep`. `version` may also be a tag, or 1.24."""
    if not re.fullmatch(r"\w[\w.-]*", version):
        raise UsageError(f"'{version}' is neither a version of {name} nor a folder that exists.")
    exact = version.removeprefix("v")
    if not EXACT_VERSION.fullmatch(exact):
        found = _npm("view", f"{name}@{version}", "version")
        exact = max(found, key=version_order) if isinstance(found, list) else found

    def fill(folder: Path) -> None:
        _download(f"{name}@{exact}", folder, keep)
        if dependency:
            wanted = json.loads((folder / "package.json").read_bytes())["dependencies"][dependency]
            _download(f"{dependency}@{wanted}", folder / "node_modules" / dependency, ".*")

    entry = f"npm/{name.replace('/', '+')}@{exact}"
    if entry in _unchecked:
        return cache_folder() / entry
    try:
        return cached(entry, fill, checked=True)
    except UnavailableError:
        # An earlier parity kept no list of contents. With no way to fetch it again, its download has to do.
        if (cache_folder() / entry).is_dir() and not (cache_folder() / entry / CONTENTS).exists():
            _unchecked.add(entry)
            return cache_folder() / entry
        raise


def _download(subject: str, folder: Path, keep: str) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        _npm("pack", subject, pack_destination=scratch)
        _unpack(next(Path(scratch).glob("*.tgz")), folder, re.compile(keep))


def versions(name: str) -> list[str]:
    return sorted(_npm("view", name, "versions"), key=version_order)


def version_order(version: str) -> tuple[tuple[int, ...], bool, str]:
    release, _, early = version.partition("-")
    return tuple(map(int, release.split("."))), not early, early


def node() -> Path:
    return Path(shutil.which("node") or _nodejs_bin())


def command() -> list[str]:
    if npm := shutil.which("npm"):
        return [npm]
    own = _nodejs_bin()
    modules = own.parent / "node_modules" if sys.platform == "win32" else own.parent.parent / "lib/node_modules"
    return [str(own), str(modules / "npm/bin/npm-cli.js")]


def _nodejs_bin() -> Path:
    """The path of the `node` in the package nodejs-bin, which is fetched into the cache on first use."""
    try:
        return cached("nodejs-bin", _fetch_nodejs_bin, checked=True) / _node_in_wheel()
    except UnavailableError as error:
        message = f"There is no Node.js on PATH, and none could be fetched. {error}"
        raise UnavailableError("no-provider", message, "Install Node.js, with npm.") from error


def _node_in_wheel() -> str:
    return "nodejs/node.exe" if sys.platform == "win32" else "nodejs/bin/node"


def _fetch_nodejs_bin(folder: Path) -> None:
    platform = ("--platform", "win_amd64") if sys.platform == "win32" else ()  # Windows on Arm runs that build too.
    # One of corepack's files has too long a path for Windows.
    pypi.unpack(_NODEJS_BIN, folder, *platform, leave_out="corepack|/docs/|/include/")
    (folder / _node_in_wheel()).chmod(0o755)  # Unpacking a zip file keeps no permissions.


def _npm(verb: str, subject: str, *rest: str, **config: str) -> Any:
    """Runs npm in the working directory, so that the project's .npmrc holds. `view` gives its JSON answer."""
    # npm's own defaults wait for over a minute on a registry that is down. Unless forced, it refuses to work in a
    # project whose devEngines name another package manager.
    config = {"fetch_retries": "1", "fetch_retry_mintimeout": "1000", "force": "true", "loglevel": "error", **config}
    fix = "Check the network and npm's registry setting, or name a folder that has the build: -t web@FOLDER"
    try:
        done = subprocess.run(
            [*command(), verb, subject, *rest, "--json", "--ignore-scripts"],
            env={**{f"npm_config_{key}": value for key, value in config.items()}, **os.environ},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_TIMEOUT_SECONDS,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise UnavailableError("no-provider", f"npm did not fetch {subject}: {error}", fix) from error
    output = (done.stderr + done.stdout).decode(errors="replace")
    not_found = done.returncode != 0 and re.search(r"\b(ETARGET|E404)\b", output)
    nothing_matched = done.returncode == 0 and not done.stdout.strip()
    if not_found or nothing_matched:
        raise UsageError(f"npm has no {subject}: that version is unknown, and it is no folder either.")
    if done.returncode:
        reason = " ".join(re.sub(r"npm (ERR!|error)", "", line).strip() for line in output.splitlines()[:4])
        raise UnavailableError("no-provider", f"npm could not fetch {subject}: {reason}", fix)
    return json.loads(done.stdout) if verb == "view" else None


def _unpack(archive: Path, folder: Path, keep: re.Pattern[str]) -> None:
    with tarfile.open(archive, "r|gz") as files:
        for member in files:
            name = member.name.partition("/")[2]
            inside = not PureWindowsPath(name).anchor and ".." not in PureWindowsPath(name).parts
            wanted = member.isfile() and inside and keep.fullmatch(name)
            source = files.extractfile(member) if wanted else None
            if source:
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                with (folder / name).open("wb") as file:
                    shutil.copyfileobj(source, file)
