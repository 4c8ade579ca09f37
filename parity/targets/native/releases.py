"""Releases of onnxruntime from PyPI, unpacked into the cache, for a worker to import in place of the installed one."""

from __future__ import annotations

import re
import sys
import sysconfig
from functools import partial
from importlib.metadata import version as installed_version
from pathlib import Path

from parity.records.errors import UnavailableError, UsageError
from parity.targets import pypi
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
    return sorted(filter(_EXACT.fullmatch, pypi.versions(PACKAGE)), key=version_order)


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
    tag = f"{sys.implementation.cache_tag}-{sysconfig.get_platform()}"
    try:
        return cached(f"pypi/{name}-{version}-{tag}", partial(pypi.unpack, f"{name}=={version}"), checked=True)
    except UnavailableError:
        # pip fails alike for a version that does not exist and an index that is down.
        if name == PACKAGE and version not in (releases := published()):
            raise _unknown(version, releases) from None
        raise


def _unknown(wanted: str, releases: list[str]) -> UsageError:
    latest = ", ".join(releases[-8:])
    return UsageError(f"PyPI has no {PACKAGE} {wanted} for this Python. Its latest releases are {latest}.")
