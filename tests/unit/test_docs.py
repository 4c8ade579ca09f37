"""The manual's examples run, its commands parse, and its links lead somewhere."""

import ast
import re
import shlex
from pathlib import Path

import pytest
import reference_pages
import typer.main
from support import ROOT, run_cli

from parity.cli import build_app, commands
from parity.cli.overview import EXAMPLES
from parity.diagnose.catalogue import CATALOGUE
from parity.records.codes import CODES

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md")), ROOT / "CONTRIBUTING.md", ROOT / "CHANGELOG.md"]
COMMANDS = typer.main.get_command(build_app([])).commands


def text_of(page):
    return page.read_text("utf-8")


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", "".join(text_of(page).split("```")[::2]), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_commands_have_the_flags_that_the_page_gives_them(page):
    code = "".join(text_of(page).split("```")[1::2]).replace("\\\n", " ")
    for line in re.findall(r"^(?:\$ )?parity ([a-z]+ .*)", code, re.MULTILINE):
        name, *words = shlex.split(line.partition(" #")[0].partition(" && ")[0])
        known = {flag for parameter in COMMANDS[name].params for flag in parameter.opts}
        assert {word.partition("=")[0] for word in words if re.match(r"--?[a-z]", word)} <= known, line


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files_and_headings(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text_of(page)):
        linked = page.parent / file if file else page
        assert linked.exists(), file
        assert not anchor or anchor in anchors_of(linked), f"{file}#{anchor}"


def test_the_readme_lists_every_page_and_command():
    readme = text_of(PAGES[0])
    assert [page.name for page in PAGES[1:] if f"({page.relative_to(ROOT).as_posix()})" not in readme] == []
    assert [name for name in COMMANDS if f"`{name}`" not in readme] == []


def test_the_generated_pages_are_as_the_code_has_them():
    stale = [path.name for path, text in reference_pages.build().items() if text_of(path) != text]
    assert stale == [], "Run build_scripts/reference_pages.py"


def test_the_codes_are_exactly_those_that_the_source_gives():
    trees = (ast.parse(text_of(path)) for path in (ROOT / "parity").rglob("*.py"))
    calls = (node for tree in trees for node in ast.walk(tree) if isinstance(node, ast.Call) and node.args)
    firsts = (call.args[0] for call in calls if getattr(call.func, "id", "") in ("Finding", "UnavailableError"))
    chosen = (
        each for first in firsts for each in (first, getattr(first, "body", None), getattr(first, "orelse", None))
    )
    assert {each.value for each in chosen if isinstance(each, ast.Constant)} | set(CATALOGUE) == set(CODES)


def test_the_help_groups_every_command_and_opens_each_with_an_example():
    assert set(EXAMPLES) == {path.stem for path in Path(commands.__file__).parent.glob("[!_]*.py")}
    assert re.search(
        r"Check and mend a model:\n +check +Run a model.*\n(.*\n)*Gate a release:", run_cli("--help").stdout
    )
    assert run_cli("fix", "--help").stdout.split("\n\n")[1].strip() == f"$ {EXAMPLES['fix']}"
