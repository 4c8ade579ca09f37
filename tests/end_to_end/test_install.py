"""The installed package: in an empty folder with no node or npm, on the lowest versions, and beside an old pytest."""

import os
import re
import shutil
import site
import subprocess
import sys
import venv
import zipfile
from pathlib import Path

import pytest
import tools
from support import CASES, MINILM, RELU, ROOT, save, valid_json

from parity.targets.installed import find_browser


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder], cwd=ROOT, check=True)
    return next(folder.glob("*.whl"))


def demo_after_installing(folder, *requirement, borrow_dependencies=False, adapter="auto"):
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
    command = [scripts / "parity", "demo", "--browser", find_browser(None), "--adapter", adapter]
    return subprocess.run(command, cwd=folder / "empty", env=environment, capture_output=True, text=True)


def test_the_wheel_adds_one_top_level_package_and_its_demo_runs(wheel, tmp_path):
    with zipfile.ZipFile(wheel) as archive:
        names = archive.namelist()
    assert {name.partition("/")[0] for name in names if "dist-info" not in name} == {"parity"}
    assert "parity/schema.json" in names
    done = demo_after_installing(tmp_path, "--no-deps", wheel, borrow_dependencies=True, adapter="swiftshader")
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.slow
def test_an_install_from_git_brings_all_that_it_needs(tmp_path):
    done = demo_after_installing(tmp_path, f"git+{ROOT.as_uri()}")
    assert done.returncode == 0, done.stdout + done.stderr


def python_with(folder, wheel, *requirements):
    """A function that runs the Python of a new environment, which has these and then the wheel alone."""
    venv.create(folder / "env")
    python = folder / "env" / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    for wanted in (requirements, ("--no-deps", wheel)):
        subprocess.run([sys.executable, "-m", "uv", "pip", "install", "-q", "--python", python, *wanted], check=True)

    def run(*arguments, exits=0):
        done = subprocess.run([python, "-m", *arguments], cwd=folder, env=environment, capture_output=True, text=True)
        assert done.returncode == exits, done.stdout + done.stderr
        return done.stdout

    return run


@pytest.mark.parametrize("old", [("pytest==7.0.0", "pluggy==1.0.0"), ("pytest==6.2.5", "pluggy==0.13.1")], ids=str)
def test_a_pytest_that_is_too_old_for_the_plugin_is_unharmed(wheel, tmp_path, old):
    (tmp_path / "test_own.py").write_text("def test_plain(): pass\ndef test_model(parity_check): pass")
    said = python_with(tmp_path, wheel, *old)("pytest", exits=1)
    assert ("1 passed, 1 error" in said, "needs a newer pytest" in said) == (True, True), said


@pytest.mark.slow
def test_the_main_job_and_the_plugin_run_on_the_lowest_stated_versions(wheel, tmp_path):
    extras = [word for extra in ("audio", "image", "pytest", "text") for word in ("--extra", extra)]
    run = python_with(tmp_path, wheel, "--resolution", "lowest-direct", "-r", ROOT / "pyproject.toml", *extras)
    assert "onnxruntime==1.24.4" in run("pip", "freeze")
    commands = re.findall(r"^  ([a-z]+)  ", run("parity", "--help"), re.MULTILINE)
    assert "check" in commands
    for command in commands:
        run("parity", command, "--help")

    faulty = shutil.copytree(CASES / "dequant_blocked_1d", tmp_path / "faulty")
    run("parity", "check", faulty, "--html", "r.html", "--repro", "bugs", "--json", "r.json", exits=1)
    (case,) = valid_json((tmp_path / "r.json").read_text("utf-8"))["cases"]
    assert [target["status"] for target in case["targets"]] == ["mismatch", "mismatch"]
    assert {culprit["op"] for culprit in case["culprits"]} == {"DequantizeLinear"}
    run("parity", "fix", faulty, "-t", "native", "--out", "fixed.onnx")
    run("parity", "check", MINILM, "-t", "native", "--text", "The lowest versions.")

    save(tmp_path / "relu.onnx", RELU)
    (tmp_path / "test_own.py").write_text("def test_model(parity_check): parity_check('relu.onnx')")
    said = run("pytest", "test_own.py", "--parity-target", "native", "--parity-cases", faulty, exits=1)
    assert ("1 failed, 1 passed" in said, "DequantizeLinear" in said) == (True, True), said


def test_the_projects_own_workflows_pass_actionlint():
    workflows = list(ROOT.glob(".github/workflows/*.yml"))
    done = subprocess.run([tools.program("actionlint", "actionlint"), *workflows], capture_output=True, text=True)
    assert (len(workflows), done.returncode) == (2, 0), done.stdout + done.stderr
