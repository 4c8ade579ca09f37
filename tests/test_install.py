"""The installed package works from an empty folder, with an empty cache, and with no node or npm on PATH."""

import os
import site
import subprocess
import sys
import venv
import zipfile
from pathlib import Path

import pytest

from parity.targets.installed import find_browser

ROOT = Path(__file__).parent.parent


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder], cwd=ROOT, check=True)
    return next(folder.glob("*.whl"))


def demo_after_installing(folder, *requirement, borrow_dependencies=False):
    venv.create(folder / "env")
    scripts = folder / "env" / ("Scripts" if os.name == "nt" else "bin")
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    pip = [sys.executable, "-m", "pip", "--python", folder / "env", "install", "--quiet"]
    subprocess.run([*pip, *requirement], check=True, env=environment)
    if borrow_dependencies:
        (next(folder.glob("env/**/site-packages")) / "borrowed.pth").write_text("\n".join(site.getsitepackages()))
    (folder / "empty").mkdir()
    # The browser's launcher may be a shell script, so PATH keeps every other program.
    (folder / "path").mkdir()
    for program in (each for place in os.get_exec_path() for each in Path(place).glob("*")):
        if program.stem not in ("node", "nodejs", "npm", "npx") and not (folder / "path" / program.name).is_symlink():
            (folder / "path" / program.name).symlink_to(program)
    environment |= {"PATH": str(folder / "path"), "PARITY_CACHE": str(folder / "cache")}
    command = [scripts / "parity", "demo", "--browser", find_browser(None)]
    return subprocess.run(command, cwd=folder / "empty", env=environment, capture_output=True, text=True)


def test_the_wheel_adds_one_top_level_package_and_its_demo_runs(wheel, tmp_path):
    with zipfile.ZipFile(wheel) as archive:
        names = archive.namelist()
    assert {name.partition("/")[0] for name in names if "dist-info" not in name} == {"parity"}
    assert "parity/schema.json" in names
    done = demo_after_installing(tmp_path, "--no-deps", wheel, borrow_dependencies=True)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.slow
def test_an_install_from_git_brings_all_that_it_needs(tmp_path):
    done = demo_after_installing(tmp_path, f"git+{ROOT.as_uri()}")
    assert done.returncode == 0, done.stdout + done.stderr
