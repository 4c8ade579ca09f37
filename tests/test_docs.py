"""The manual's examples run, its commands parse, and its links lead somewhere."""

import re
import shlex
from pathlib import Path

import pytest
import typer.main
from support import RELU, save

from parity.cli import build_app

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
COMMANDS = typer.main.get_command(build_app([])).commands


def text_of(page):
    return page.read_text("utf-8")


@pytest.mark.parametrize("page", ["README.md", "docs/api.md"])
def test_the_python_example_runs(page, tmp_path, monkeypatch):
    save(tmp_path / "model.onnx", RELU)
    monkeypatch.chdir(tmp_path)
    names = {}
    exec(re.search(r"```python\n(.*?)```", text_of(ROOT / page), re.DOTALL)[1], names)
    assert names["result"].verdict == "match"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_commands_have_the_flags_that_the_page_gives_them(page):
    code = "".join(text_of(page).split("```")[1::2]).replace("\\\n", " ")
    for line in re.findall(r"^(?:\$ )?parity ([a-z]+ .*)", code, re.MULTILINE):
        name, *words = shlex.split(line.partition(" #")[0].partition(" && ")[0])
        known = {flag for parameter in COMMANDS[name].params for flag in parameter.opts}
        assert {word.partition("=")[0] for word in words if re.match(r"--?[a-z]", word)} <= known, line


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files(page):
    links = re.findall(r"\]\((?!https?:|#)([^)#]+)", text_of(page))
    assert [link for link in links if not (page.parent / link).exists()] == []


def test_the_readme_lists_every_page_and_command():
    readme = text_of(PAGES[0])
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in readme] == []
    assert [name for name in COMMANDS if f"`{name}`" not in readme] == []
