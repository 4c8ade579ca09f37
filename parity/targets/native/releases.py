"""Releases of onnxruntime from PyPI, unpacked into the cache, for a worker to import in place of the installed one."""

from __future__ import annotations

import re
import subprocess
import sys
import sysconfig
import zipfile
from importlib.metadata import version as installed_version
from pathlib import Path

from parity.records.errors import UnavailableError, UsageError
from parity.targets.cache import cached
from parity.targets.npm import version_order

PACKAGE, PROVIDER_PACKAGE = "onnxruntime", "onnxruntime-ep-webgpu"
# This provider is known to load in these releases. Later ones get the provider that is installed.
_PROVIDER, _OLDEST, _NEWEST = "0.4.0", "1.24.4", "1.32.0"
_EXACT = re.compile(r"\d+\.\d+\.\d+")


class NoProviderError(UsageError):
    """The release is older than any WebGPU provider."""


def published() -> list[str]:
    """The stable releases that have a wheel for this Python, oldest first."""
    done = _pip("index", "versions", PACKAGE)
    listed = re.search(r"Available versions: (.*)", done.stdout)
    if listed is None:
        raise _unreachable(PACKAGE, done)
    return sorted(filter(_EXACT.fullmatch, listed[1].strip().split(", ")), key=version_order)


def exact(wanted: str) -> str:
    """`1.25` is the last of its series. Only that and `latest` need the network."""
    version = wanted.lower().removeprefix("v")
    if _EXACT.fullmatch(version):
        return version
    releases = published()
    fitting = [each for each in releases if version == "latest" or each.startswith(f"{version}.")]
    if not fitting:
        raise _unknown(wanted, releases)
    return fitting[-1]


def import_path(release: str, *, webgpu: bool) -> list[Path]:
    """The folders that go first on the worker's path."""
    wanted = {PACKAGE: release}
    if webgpu and version_order(release) < version_order(_OLDEST):
        raise NoProviderError(f"No native WebGPU provider loads in {PACKAGE} {release}. The oldest is {_OLDEST}.")
    if webgpu and version_order(release) <= version_order(_NEWEST):
        wanted[PROVIDER_PACKAGE] = _PROVIDER
    return [_unpacked(name, version) for name, version in wanted.items() if version != installed_version(name)]


def _unpacked(name: str, version: str) -> Path:
    def fill(folder: Path) -> None:
        done = _pip("download", "--no-deps", "--dest", str(folder), f"{name}=={version}")
        if done.returncode:
            if name == PACKAGE and version not in (releases := published()):
                raise _unknown(version, releases)
            raise _unreachable(f"{name} {version}", done)
        (wheel,) = folder.glob("*.whl")
        with zipfile.ZipFile(wheel) as archive:
            archive.extractall(folder)
        wheel.unlink()

    tag = f"{sys.implementation.cache_tag}-{sysconfig.get_platform()}"
    return cached(f"pypi/{name}-{version}-{tag}", fill, checked=True)


def _pip(*arguments: str) -> subprocess.CompletedProcess[str]:
    command = [sys.executable, "-m", "pip", *arguments, "--only-binary", ":all:", "--retries", "1"]
    command += ["--disable-pip-version-check"]
    return subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace")


def _unknown(wanted: str, releases: list[str]) -> UsageError:
    latest = ", ".join(releases[-8:])
    return UsageError(f"PyPI has no {PACKAGE} {wanted} for this Python. Its latest releases are {latest}.")


def _unreachable(what: str, done: subprocess.CompletedProcess[str]) -> UnavailableError:
    said = done.stderr.strip().rpartition("\n")[2]
    return UnavailableError("no-provider", f"pip could not fetch {what}: {said}", "Check the network and pip's index.")
