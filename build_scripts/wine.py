"""Runs the native side's tests under a Windows Python, in Wine, from the built wheel. Arguments go to pytest.

It shows Windows' paths, processes, encodings and DLL loading, on SwiftShader. It cannot show Direct3D 12, a browser
or Windows ML. It needs Debian or Ubuntu on x86-64, and micromamba, mamba or conda.
"""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import environment

_VERSION = "3.11"
_PYTHON_FOLDER = "Python für Windows"
_PACKAGES = ("wine", "wine64", "xvfb", "xauth", "libvulkan1", "binutils-mingw-w64-x86-64")
_LINKER = "x86_64-w64-mingw32-ld"
_OWN_LIBRARIES = "ucrtbase,msvcp140,msvcp140_1,vcruntime140,vcruntime140_1,bcryptprimitives,vulkan-1"
_FILES = ("tests/end_to_end/test_native_journeys.py", "tests/conftest.py", "build_scripts/environment.py")


def wine(home: Path, *arguments: str | Path, folder: Path | None = None) -> int:
    """Run a Windows program, print its output, and return its exit code."""
    from parity.targets.installed import find_swiftshader

    inherited = {name: value for name, value in os.environ.items() if not name.startswith(("PYTHON", "PARITY"))}
    variables = {
        **inherited,
        "LC_ALL": "C.UTF-8",
        "VK_ICD_FILENAMES": str(find_swiftshader(None)),
        "WINEDEBUG": "-all",
        "WINEDLLOVERRIDES": f"mscoree,mshtml=;{_OWN_LIBRARIES}=n,b",
        "WINEPREFIX": str(home / "prefix"),
    }
    # Wine wants a display, and python.exe wants pipes for its standard streams.
    command = ["xvfb-run", "-a", "sh", "-c", 'wine "$@"; code=$?; wineserver -k; exit $code', "sh", *arguments]
    with subprocess.Popen(
        command, cwd=folder, env=variables, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    ) as process:
        for line in process.stdout or ():
            print(line.decode("cp1252", "replace").rstrip(), flush=True)
    return process.returncode


def make_windows(home: Path) -> None:
    """Set up a Wine prefix in `home`, and a Windows Python beside it."""
    import tools

    python = home / _PYTHON_FOLDER
    os.environ["CONDA_OVERRIDE_WIN"] = "10"
    tools.create_environment(python, f"python={_VERSION}", "--platform", "win-64")
    shutil.rmtree(python / "lib", ignore_errors=True)  # Windows sees lib and Lib as one folder.
    wine(home, "winecfg", "-v", "win10")
    # Wheels written in Rust import ProcessPrng, which Wine 8 lacks.
    exports = home / "forward.def"
    exports.write_text("LIBRARY bcryptprimitives.dll\nEXPORTS\nProcessPrng = advapi32.SystemFunction036\n")
    subprocess.run([_LINKER, "--dll", "-e", "0", "-o", python / "bcryptprimitives.dll", exports], check=True)
    shutil.copy(home / "prefix/drive_c/windows/system32/vulkan-1.dll", python)  # Where Dawn looks for it.


def install_wheel(python: Path, scratch: Path) -> None:
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", str(scratch)]
    subprocess.run(build, cwd=environment.ROOT, check=True)
    # pip would evaluate the dependencies' markers for Linux.
    command = [sys.executable, "-m", "uv", "pip", "install", "--quiet", "--target", str(python / "Lib/site-packages")]
    command += ["--python-platform", "x86_64-pc-windows-msvc", "--python-version", _VERSION]
    command += ["--reinstall-package", "webgpu-parity", str(next(scratch.glob("*.whl")))]
    subprocess.run([*command, "jsonschema", "pytest", "pytest-xdist"], check=True)


def main() -> int:
    from parity.targets.cache import cached

    has_programs = all(shutil.which(program) for program in ("wine", "xvfb-run", _LINKER))
    if not has_programs and not environment.install_system_packages(*_PACKAGES):
        sys.exit(f"Install these packages: {' '.join(_PACKAGES)}")
    home = cached(f"tools/wine-python-{_VERSION}", make_windows)
    with tempfile.TemporaryDirectory(prefix="parity été ") as name:
        scratch = Path(name)
        install_wheel(home / _PYTHON_FOLDER, scratch)
        for each in _FILES:
            shutil.copy(environment.ROOT / each, scratch)
        shutil.copytree(environment.ROOT / "tests" / "support", scratch / "support")
        options = ["-o", "markers=slow\nplanted", "--basetemp", "temporary files"]
        return wine(home, home / _PYTHON_FOLDER / "python.exe", "-m", "pytest", *options, *sys.argv[1:], folder=scratch)


if __name__ == "__main__":
    if sys.prefix == sys.base_prefix:
        environment.install("dev")
        environment.ensure_browser()
        environment.hand_over(__file__, *sys.argv[1:])
    sys.exit(main())
