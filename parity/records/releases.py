"""The command that upgrades ONNX Runtime's packages from some releases to others."""

from __future__ import annotations

import re
import shlex
from collections.abc import Mapping

_NPM_PACKAGES = {"onnxruntime-web", "onnxruntime-node"}


def install_command(old: Mapping[str, str], new: Mapping[str, str]) -> str:
    """What installs the packages whose release is newer. Empty if none is, or if any is older."""
    changed = {package: release for package, release in new.items() if release != old.get(package, release)}
    if not changed or any(_as_numbers(release) <= _as_numbers(old[name]) for name, release in changed.items()):
        return ""
    return pin_command(changed)


def pin_command(releases: Mapping[str, str]) -> str:
    """What installs exactly these releases, which are all of npm or all of PyPI."""
    if releases.keys() & _NPM_PACKAGES:
        return shlex.join(["npm", "install", *(f"{name}@{release}" for name, release in releases.items())])
    return shlex.join(["pip", "install", *(f"{name}=={release}" for name, release in releases.items())])


def _as_numbers(release: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", release)[:3]))
