"""What the last release's docs showed still holds, and the result and baseline that the first one wrote still open."""

import json
import typing

import keywords
import pytest
from support import TESTS, run_cli, surface, valid_json

import parity
from parity.records.options import CHOICES, OPTION_NAMES

RELEASED = TESTS / "released"


def test_every_released_name_argument_flag_and_field_is_still_there():
    assert sorted({*(RELEASED / "surface.txt").read_text().splitlines()} - surface.promises()) == []


def test_every_export_loads_and_every_record_of_a_result_is_one():
    exports = {name: getattr(parity, name) for name in parity.__all__}
    assert [each for each in surface.records_in(parity.Result) if exports.get(each.__name__) is not each] == []


def test_the_typed_keywords_are_the_options():
    assert keywords.PATH.read_text("utf-8") == keywords.build(), "Run build_scripts/keywords.py"
    typed = typing.get_type_hints(parity.CheckOptions)
    assert {*typed} == {*OPTION_NAMES} - {"dim_ranges", "original", "web_build"}  # Those follow from others.
    assert {name: typing.get_args(typing.get_args(typed[name])[0]) for name in CHOICES} == CHOICES


@pytest.mark.parametrize("function", [parity.check, parity.assert_parity, parity.check_pipeline, parity.Checker.check])
def test_an_editor_is_told_the_keywords(function):
    assert "Unpack[CheckOptions]" in str(function.__annotations__["options"])


def lost(old, new):
    """Whether anything of the old JSON is missing from the new, or differs there."""
    if isinstance(old, dict):
        return any(key not in new or lost(old[key], new[key]) for key in old)
    if isinstance(old, list):
        return len(old) != len(new) or any(map(lost, old, new))
    return old != new


def test_a_released_result_opens_whole_and_is_reported_under_its_baseline(tmp_path):
    result = parity.Result.load(RELEASED / "result.json")
    assert not lost(json.loads((RELEASED / "result.json").read_text()), valid_json(result.to_json()))
    assert (result.verdict, result.exit_code) == ("error", 1)
    flags = ("--baseline", RELEASED / "baseline.json", "--html", tmp_path / "report.html")
    assert run_cli("report", RELEASED / "result.json", *flags).returncode == 0
    assert "wrong_then_throws" in (tmp_path / "report.html").read_text("utf-8")
