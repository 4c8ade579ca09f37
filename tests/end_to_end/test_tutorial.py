"""The tutorial, followed as it is written."""

import re
import shlex
import subprocess
import sys

import pytest
import tools
from support import RELU, ROOT, save

TEXT = (ROOT / "docs" / "tutorial.md").read_text("utf-8")
FILES = dict(re.findall(r"```(?:toml|python|yaml)\n# (\S+)\n(.*?)```", TEXT, re.DOTALL))


def write(folder, name):
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    (folder / name).write_text(FILES[name], "utf-8")
    return folder / name


def test_its_workflow_is_valid(tmp_path):
    workflow = write(tmp_path, ".github/workflows/parity.yml")
    assert subprocess.run([tools.program("actionlint", "actionlint"), workflow]).returncode == 0


@pytest.mark.slow
def test_its_commands_lead_from_a_failing_check_to_a_passing_test(tmp_path):
    said = []
    for line in re.findall(r"^\$ (.*)", TEXT, re.MULTILINE):
        if line.startswith("pytest"):
            write(tmp_path, "pyproject.toml"), write(tmp_path, "test_model.py")
        command = [sys.executable, "-m", *shlex.split(line, comments=True)]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, encoding="utf-8")
        print(line, done.stdout, done.stderr, sep="\n")
        assert done.returncode == line.endswith("# Exits 1."), line
        said.append(done.stdout)
    shown = re.search(r"```text\n(.*?)```", TEXT, re.DOTALL)[1].splitlines()
    assert [each for each in shown if each.strip() != "..." and each not in said[0].splitlines()] == []
    assert "1 passed" in said[-1] and (tmp_path / "report" / "parity.html").is_file()


def text_of(page):
    return page.read_text("utf-8")


@pytest.mark.parametrize("page", ["README.md", "docs/reference/api.md"])
def test_the_python_example_runs(page, tmp_path, monkeypatch):
    save(tmp_path / "model.onnx", RELU)
    monkeypatch.chdir(tmp_path)
    names = {}
    exec(re.search(r"```python\n(.*?)```", text_of(ROOT / page), re.DOTALL)[1], names)
    assert names["result"].verdict == "match"
