"""Releases of onnxruntime and its WebGPU provider, unpacked into the cache, for a worker to import."""

from __future__ import annotations

import re
import sys
import sysconfig
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version as installed_version
from pathlib import Path

from parity.records.errors import UnavailableError, UsageError
from parity.targets import pypi
from parity.targets.cache import cached
from parity.targets.npm import version_order

PACKAGE = "onnxruntime"
PROVIDER_PACKAGE = "onnxruntime-ep-webgpu"
_OLDEST_WITH_PROVIDER = "1.24.4"
_EXACT_VERSION = re.compile(r"\d+\.\d+\.\d+")


class NoProviderError(UsageError):
    """The release is older than any WebGPU provider."""


@dataclass(frozen=True)
class Release:
    """Exact versions of onnxruntime and of its WebGPU provider. None stands for the installed one."""

    runtime: str | None
    provider: str | None

    @property
    def name(self) -> str:
        """The versions as a target spec has them after `@`."""
        return "+".join(version for version in (self.runtime, self.provider) if version)

    def import_path(self) -> list[Path]:
        """The folders that go first on the worker's path."""
        wanted = {PACKAGE: self.runtime, PROVIDER_PACKAGE: self.provider}
        return [
            _unpacked(package, version)
            for package, version in wanted.items()
            if version and version != installed_version(package)
        ]


def package_of(version: str) -> str:
    """The package that a version belongs to: the provider's begin with 0, and onnxruntime's with 1."""
    return PROVIDER_PACKAGE if version.lower().removeprefix("v").startswith("0.") else PACKAGE


def resolve(source: str, *, webgpu: bool) -> Release:
    """The release that RUNTIME, PROVIDER or RUNTIME+PROVIDER names. `latest` alone is the newest of both."""
    runtime, _, provider = source.lower().partition("+")
    if not provider and package_of(runtime) == PROVIDER_PACKAGE:
        provider = runtime
        runtime = ""
    elif not provider and webgpu and runtime == "latest":
        provider = "latest"
    if provider and not webgpu:
        raise UsageError(f"@{source} names a release of the WebGPU provider, and this target has another provider.")
    release = Release(_exact_version(PACKAGE, runtime), _exact_version(PROVIDER_PACKAGE, provider))
    if webgpu and release.runtime and version_order(release.runtime) < version_order(_OLDEST_WITH_PROVIDER):
        message = f"No native WebGPU provider loads in {PACKAGE} {release.runtime}."
        raise NoProviderError(f"{message} The oldest is {_OLDEST_WITH_PROVIDER}.")
    return release


def published(package: str) -> list[str]:
    """The stable releases that have a wheel for this Python, oldest first."""
    return sorted(filter(_EXACT_VERSION.fullmatch, pypi.versions(package)), key=version_order)


def _exact_version(package: str, wanted: str) -> str | None:
    """The exact version for `1.25.1`, for `1.25` (the last of that series) or for `latest`."""
    version = wanted.removeprefix("v")
    if not version:
        return None
    if _EXACT_VERSION.fullmatch(version):
        return version
    releases = published(package)
    fitting = [each for each in releases if version == "latest" or each.startswith(f"{version}.")]
    if not fitting:
        raise _unknown(package, wanted, releases)
    return fitting[-1]


def _unpacked(package: str, version: str) -> Path:
    tag = f"{sys.implementation.cache_tag}-{sysconfig.get_platform()}"
    try:
        return cached(f"pypi/{package}-{version}-{tag}", partial(pypi.unpack, f"{package}=={version}"), checked=True)
    except UnavailableError:
        # pip fails alike for a version that does not exist and an index that is down.
        releases = published(package)
        if version not in releases:
            raise _unknown(package, version, releases) from None
        raise


def _unknown(package: str, wanted: str, releases: list[str]) -> UsageError:
    latest = ", ".join(releases[-8:])
    return UsageError(f"PyPI has no {package} {wanted} for this Python. Its latest releases are {latest}.")
