"""The Pyodide bundle: this package's own judge, with all that a browser needs to run it. web/python.js loads it."""

from __future__ import annotations

import base64
import hashlib
import importlib.metadata
import importlib.util
import json
import shutil
import subprocess
import sys
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from parity.records.errors import UsageError
from parity.records.files import PACKAGE_FOLDER, data_folder
from parity.records.version import VERSION
from parity.targets import npm, pypi
from parity.targets.cache import cached

PYODIDE_VERSION = "314.0.8"
_PYTHON = "3.14"
_PLATFORM = "pyemscripten_2026_0_wasm32"
_WHEELS = {"numpy": "2.6.0rc1", "onnx": "1.24.0", "protobuf": "7.37.1"}
# Some static hosts do not know the type of .mjs, and a browser refuses a module of the wrong type.
_RUNTIME = {
    "pyodide.mjs": "pyodide.js",
    "pyodide.asm.mjs": "pyodide.asm.js",
    "pyodide.asm.wasm": "pyodide.asm.wasm",
    "python_stdlib.zip": "python_stdlib.zip",
}
_LOCK = "pyodide-lock.json"
# The main job, and the layers below it. Of the targets, only what all kinds share.
_JUDGE_PACKAGES = ("", "records", "judge", "diagnose", "report", "model", "graph", "targets", "locate", "checking")
_REPORT_LIBRARIES = ("jinja2", "markupsafe", "rich")  # Pure Python suffices, so the installed ones are packed.

Files = Mapping[str, bytes]


def bundle(*, precompiled: bool = False) -> Path:
    """A folder of the cache, named after the code in it, so that it never goes stale."""
    compiler = precompiler() if precompiled else None
    wheels = {"parity_judge": (VERSION, judge_files())}
    wheels["ml_dtypes"] = ("0", {"ml_dtypes.py": Path(__file__).with_name("small_types.py").read_bytes()})
    wheels |= {name: _installed(name) for name in _REPORT_LIBRARIES}
    digest = hashlib.sha256(Path(__file__).read_bytes() + repr(wheels).encode()).hexdigest()[:12]

    def fill(folder: Path) -> None:
        runtime = npm.package("pyodide", PYODIDE_VERSION)
        for name, renamed in _RUNTIME.items():
            shutil.copyfile(runtime / name, folder / renamed)
        for name, version in _WHEELS.items():
            shutil.copy(_wheel(name, version), folder)
        for name, (version, files) in wheels.items():
            _write_wheel(folder, name, version, files)
        if compiler:
            _precompile(compiler, folder)
        info = json.loads((runtime / _LOCK).read_bytes())["info"]
        packages = {entry["name"]: entry for entry in map(_lock_entry, sorted(folder.glob("*.whl")))}
        (folder / _LOCK).write_text(json.dumps({"info": info, "packages": packages}), "utf-8")

    suffix = "-compiled" if precompiled else ""
    return cached(f"pyodide/{PYODIDE_VERSION}-{digest}{suffix}", fill, checked=True)


def precompiler() -> list[str]:
    """pyodide-build's command: of this environment, else of another one that is on PATH."""
    if importlib.util.find_spec("pyodide_build") and sys.version.startswith(f"{_PYTHON}."):
        return [sys.executable, "-m", "pyodide_cli"]
    if found := shutil.which("pyodide"):
        return [found]
    raise UsageError(
        f"--precompile needs pyodide-build on Python {_PYTHON}, the version that Pyodide has. Install parity there "
        f"with the extra [precompile], or put the command `pyodide` on PATH: "
        f"uv tool install --python {_PYTHON} pyodide-cli --with pyodide-build. The export also works without it."
    )


def _precompile(compiler: list[str], folder: Path) -> None:
    for archive in [folder / "python_stdlib.zip", *folder.glob("*.whl")]:
        done = _run(*compiler, "py-compile", "--silent", "--compression-level", "6", str(archive))
        if done.returncode:
            raise UsageError(f"pyodide-build, which must run on Python {_PYTHON}, failed: {_last_words(done)}")


def _wheel(name: str, version: str) -> Path:
    def fill(folder: Path) -> None:
        pypi.download(f"{name}=={version}", folder, "--platform", _PLATFORM, "--python-version", _PYTHON)

    return next(cached(f"pypi/{name}-{version}-{_PLATFORM}", fill, checked=True).glob("*.whl"))


def _run(*command: str) -> subprocess.CompletedProcess[str]:
    return subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace")


def _last_words(done: subprocess.CompletedProcess[str]) -> str:
    return " ".join((done.stderr.strip() or done.stdout).splitlines()[-2:])


def judge_files() -> Files:
    package = PACKAGE_FOLDER
    web = data_folder("web")
    sources = [path for name in _JUDGE_PACKAGES for path in sorted((package / name).glob("*.py"))]
    sources += sorted(package.glob("records/*.json"))
    templates = sorted(web.glob("templates/report/*"))
    return {
        **{f"parity/{path.relative_to(package).as_posix()}": path.read_bytes() for path in sources},
        **{f"parity/_data/web/{path.relative_to(web).as_posix()}": path.read_bytes() for path in templates},
        "parity/_data/native/wire.py": (data_folder("native") / "wire.py").read_bytes(),
    }


def _installed(name: str) -> tuple[str, Files]:
    """The version of a distribution, and its sources and licence."""
    found = importlib.metadata.distribution(name)
    kept = (path for path in found.files or () if path.suffix == ".py" or path.name.startswith("LICENSE"))
    return found.version, {
        path.as_posix() if path.suffix == ".py" else f"{name}/{path.name}": path.read_binary() for path in kept
    }


def _write_wheel(folder: Path, name: str, version: str, sources: Files) -> None:
    about = f"{name}-{version}.dist-info"
    files = {
        **sources,
        f"{about}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n".encode(),
        f"{about}/WHEEL": b"Wheel-Version: 1.0\nGenerator: parity\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    record = [
        f"{path},sha256={base64.urlsafe_b64encode(hashlib.sha256(data).digest()).decode().rstrip('=')},{len(data)}\n"
        for path, data in files.items()
    ]
    files[f"{about}/RECORD"] = "".join([*record, f"{about}/RECORD,,\n"]).encode()
    with zipfile.ZipFile(folder / f"{name}-{version}-py3-none-any.whl", "w") as wheel:
        for path, data in files.items():
            wheel.writestr(zipfile.ZipInfo(path), data, zipfile.ZIP_DEFLATED)


def _lock_entry(wheel: Path) -> dict[str, Any]:
    name, version = wheel.name.split("-")[:2]
    return {
        "name": name.replace("_", "-"),
        "version": version,
        "file_name": wheel.name,
        "install_dir": "site",
        "package_type": "package",
        "sha256": hashlib.sha256(wheel.read_bytes()).hexdigest(),
        "imports": [],
        "depends": [],
    }
