"""Installs the programs that the tests need beside the browser. It runs in .venv, and tests import it for the paths."""

from __future__ import annotations

import shutil
import sys
from pathlib import Path

import environment

from parity.targets.cache import cached
from parity.targets.web import on_lavapipe

CONDA_PACKAGES = {
    "actionlint": "actionlint=1.7.12",
    "llama.cpp": "llama.cpp=9222=cpu*",
    # For slow tests only.
    "openvino-ir": "libopenvino-ir-frontend=2025.4.1",
    "python3.14": "python=3.14",
}


def prefix(name: str) -> Path:
    """Return the conda environment that holds a package. It is made on first use."""
    # Conda writes its own path into what it installs, so the environment cannot be made elsewhere and moved.
    folder = cached("tools", lambda empty: None) / name
    cached(f"tools/{name}.installed", lambda marker: create_environment(folder, CONDA_PACKAGES[name]))
    return folder


def create_environment(folder: Path, package: str, *options: str) -> None:
    environment.say(f"installing {package} from conda-forge")
    shutil.rmtree(folder, ignore_errors=True)
    command = ("create", "--yes", "--quiet", "--prefix", str(folder), "--override-channels", "-c", "conda-forge")
    if not environment.succeeds(_conda(), *command, *options, package):
        sys.exit(f"{package} could not be installed.")


def program(package: str, name: str) -> Path:
    """Return a program's path: from PATH if it is there, and else from conda-forge."""
    found = shutil.which(name)
    if found:
        return Path(found)
    file_name = f"{name}.exe" if sys.platform == "win32" else name
    return next(prefix(package).glob(f"**/bin/{file_name}"))


def _conda() -> str:
    found = next(filter(None, map(shutil.which, ("micromamba", "mamba", "conda"))), None)
    if found is None:
        raise FileNotFoundError("Some tests need programs from conda-forge. Install micromamba, mamba or conda.")
    return found


def main() -> None:
    if sys.platform == "linux" and not (shutil.which("firefox") or shutil.which("firefox-esr")):
        environment.install_system_packages("firefox-esr" if shutil.which("apt-get") else "firefox")
    if sys.platform == "linux":
        if not shutil.which("cc"):
            environment.install_system_packages("gcc")
        on_lavapipe.prepare()  # Once, and not by each test process at its first check.
    try:
        program("actionlint", "actionlint")
        program("llama.cpp", "llama-server")
    except FileNotFoundError as error:
        environment.say(f"{error} Until then those tests fail.")


if __name__ == "__main__":
    main()
