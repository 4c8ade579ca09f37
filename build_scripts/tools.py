"""Installs the programs that the tests need beside the browser. It runs in .venv, and tests import it for the paths."""

from __future__ import annotations

import io
import platform
import shutil
import sys
import tarfile
import urllib.request
from pathlib import Path

import environment

from parity.targets.cache import cached

CONDA_PACKAGES = {
    "actionlint": "actionlint",
    "lavapipe": "mesa-lavapipe>=26",
    "llama.cpp": "llama.cpp=*=cpu*",
    # For slow tests only.
    "openvino-ir": "libopenvino-ir-frontend=2025.4.1",
    "python3.14": "python=3.14",
}
_MICROMAMBA = "https://micro.mamba.pm/api/micromamba/{}/latest"


def prefix(name: str) -> Path:
    """The conda environment that holds a package, made on first use."""
    package = CONDA_PACKAGES[name]
    # Conda writes its own path into what it installs, so the environment cannot be made elsewhere and moved.
    folder = cached("tools", lambda empty: None) / name

    def create(marker: Path) -> None:
        environment.say(f"installing {package} from conda-forge")
        shutil.rmtree(folder, ignore_errors=True)
        command = (
            "create",
            "--yes",
            "--quiet",
            "--prefix",
            str(folder),
            "--override-channels",
            "-c",
            "conda-forge",
        )
        if not environment.succeeds(_micromamba(), *command, package):
            sys.exit(f"micromamba could not install {package}.")

    cached(f"tools/{name}.installed", create)
    return folder


def program(package: str, name: str) -> Path:
    """From PATH if it is there, else from conda-forge."""
    found = shutil.which(name)
    return Path(found) if found else next(prefix(package).glob(f"**/bin/{name}{'.exe' * (sys.platform == 'win32')}"))


def lavapipe_driver() -> Path:
    return next(prefix("lavapipe").glob("share/vulkan/icd.d/lvp_icd*.json"))


def _micromamba() -> Path:
    def fetch(folder: Path) -> None:
        system = {"linux": "linux", "darwin": "osx", "win32": "win"}[sys.platform]
        machine = platform.machine().lower()
        with urllib.request.urlopen(
            _MICROMAMBA.format(f"{system}-{machine if 'arm' in machine or 'aarch' in machine else 64}")
        ) as response:
            data = response.read()
        with tarfile.open(fileobj=io.BytesIO(data)) as archive:
            archive.extractall(folder, filter="data")

    found = shutil.which("micromamba")
    return Path(found) if found else next(cached("tools/micromamba", fetch).glob("**/bin/micromamba*"))


def main() -> None:
    program("actionlint", "actionlint")
    program("llama.cpp", "llama-server")
    if sys.platform == "linux":
        lavapipe_driver()
        if not (shutil.which("firefox") or shutil.which("firefox-esr")):
            environment.install_system_packages("firefox-esr" if shutil.which("apt-get") else "firefox")


if __name__ == "__main__":
    main()
