"""An output that cannot be written costs no other, and none destroys a file."""

import contextlib
import json
from pathlib import Path

import pytest
import typer
from support import valid_json
from support.made_results import case, result

from parity import UsageError
from parity.cli.results import finish, take_reports
from parity.records import file_list
from parity.workflows.suites import baseline

FILES = {"json": "r.json", "html": "r.html", "junit": "r.xml", "markdown": "r.md"}
KNOWN = '{"parity_baseline": 1, "known": [{"name": "other", "spec": "web", "status": "error"}]}'


@pytest.fixture
def outputs(tmp_path, monkeypatch):
    """The options that ask for every output, in the working folder."""
    monkeypatch.chdir(tmp_path)
    Path("known.json").write_text(KNOWN)
    with file_list.opened():
        yield {**FILES, "baseline": "known.json", "update_baseline": True}


@pytest.mark.parametrize("failing", [*FILES, "baseline", "terminal"])
@pytest.mark.linux
def test_an_output_that_fails_at_the_end_costs_no_other(outputs, failing, capsys, monkeypatch):
    def no_room(path, text):
        raise UsageError(f"Cannot write {path}: No space left on device.")

    reports = take_reports({**outputs, **({failing: "/dev/full"} if failing in FILES else {})})
    with contextlib.ExitStack() as stack, pytest.raises((UsageError, typer.Exit)) as caught:
        if failing == "baseline":
            monkeypatch.setattr(baseline, "write_atomically", no_room)
        if failing == "terminal":
            stack.enter_context(contextlib.redirect_stdout(stack.enter_context(Path("/dev/full").open("w"))))
        finish(result(case("mismatch", "wrong_one")), reports)

    printed, said = capsys.readouterr()
    assert "No space left" in f"{caught.value} {said}"
    assert getattr(caught.value, "exit_code", 2) == 2
    assert ("wrong_one" in printed) == (failing != "terminal")
    assert all("wrong_one" in Path(name).read_text("utf-8") for kind, name in FILES.items() if kind != failing)
    known = [each["name"] for each in json.loads(Path("known.json").read_text())["known"]]
    assert known == ["other", "wrong_one"][: 1 if failing == "baseline" else 2]
    if failing != "json":  # It calls a failure known only if the baseline's file does.
        assert valid_json(Path("r.json").read_text())["cases"][0]["targets"][0]["known"] == (failing != "baseline")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"json": "./known.json"}, "would overwrite the baseline"),
        ({"html": "link.json"}, "would overwrite the baseline"),
        ({"junit": "folder/../r.json"}, "would overwrite the report of --json"),
        ({"json": "inputs.json"}, "would overwrite the inputs"),
        ({"junit": "folder"}, "it is a folder"),
        ({"junit": "inputs.json/r.xml"}, "inputs.json is not a folder"),
        ({"repro": "inputs.json"}, "it is not a folder"),
        ({"repro": "inputs.json/bugs"}, "inputs.json is not a folder"),
        ({"markdown": "n" * 300}, "too long"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_an_output_that_cannot_be_written_or_would_destroy_a_file_is_refused_before_the_work(outputs, options, message):
    Path("folder").mkdir()
    Path("inputs.json").touch()
    Path("link.json").symlink_to("known.json")
    file_list.reads("inputs.json", "the inputs")
    with pytest.raises(UsageError, match=message):
        take_reports({**outputs, **options})


def test_a_report_may_not_overwrite_the_projects_own_baseline(outputs):
    with pytest.raises(UsageError, match="would overwrite the baseline"):
        take_reports({"json": "known.json"}, baseline=Path("known.json").absolute())


def test_a_cache_that_cannot_hold_the_baselines_lock_is_refused_before_the_work(outputs, monkeypatch):
    monkeypatch.setenv("PARITY_CACHE", str(Path("known.json/cache").absolute()))
    with pytest.raises(UsageError, match=r"known\.json"):
        take_reports(outputs)
