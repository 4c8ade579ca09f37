"""What the first release promised still holds, and what it wrote still opens. It wrote all that is in released/."""

import dataclasses
import json
import re
import shutil
import subprocess
import sys
import typing
import urllib.error
import urllib.request
from pathlib import Path

import pytest
import surface
from support import CASES, RELU, run_cli, save, valid_json

import parity
from parity.records.options import CHOICES, OPTION_NAMES
from parity.workflows.suites.baseline import Baseline

RELEASED = Path(__file__).parent / "released"
VERDICTS = Path(__file__).parent / "verdicts"


def test_every_released_name_argument_flag_and_field_is_still_there():
    assert sorted({*(RELEASED / "surface.txt").read_text().splitlines()} - surface.promises()) == []


def test_every_export_loads_and_every_record_of_a_result_is_one():
    exports = {name: getattr(parity, name) for name in parity.__all__}
    assert [each for each in surface.records_in(parity.Result) if exports.get(each.__name__) is not each] == []


def test_the_typed_keywords_are_the_options():
    keywords = typing.get_type_hints(parity.CheckOptions)
    assert {*keywords} == {*OPTION_NAMES} - {"dim_ranges", "original", "web_build"}  # Those follow from others.
    assert {name: typing.get_args(typing.get_args(keywords[name])[0]) for name in CHOICES} == CHOICES


@pytest.mark.parametrize("function", [parity.check, parity.assert_parity, parity.check_pipeline, parity.Checker.check])
def test_an_editor_is_told_the_keywords(function):
    assert "Unpack[CheckOptions]" in str(function.__annotations__["options"])


def test_the_exit_codes_of_the_command(tmp_path):
    model = save(tmp_path / "model.onnx", RELU)
    calls = {
        0: (model, "-t", "native"),
        1: (CASES / "dequant_blocked_1d", "-t", "native", "--replay", "never"),
        2: (tmp_path / "absent.onnx", "-t", "native"),
        3: (model, "-t", "native:qnn"),
    }
    assert [run_cli("check", *arguments).returncode for arguments in calls.values()] == list(calls)


def test_the_routes_of_the_live_page(tmp_path):
    def fetched(url, **headers):
        try:
            with urllib.request.urlopen(urllib.request.Request(url, headers=headers)) as answer:
                return answer.status, answer.read().decode()
        except urllib.error.HTTPError as refusal:
            with refusal:
                return refusal.code, ""

    command = [sys.executable, "-m", "parity", "serve", save(tmp_path / "model.onnx", RELU), "-t", "web"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, encoding="utf-8") as process:
        try:
            url = process.stdout.readline().strip()
            origin, token = re.fullmatch(r"(http://127\.0\.0\.1:\d+)/([\w-]+)/.*", url).groups()
            status, page = fetched(url)
            script = re.search(rf"/{token}/\w+/live\.js", page)[0]
            assert (status, fetched(origin + script)[0]) == (200, 200)
            assert fetched(f"{origin}/{token}/model.onnx")[0] == 404
            assert (fetched(origin)[0], fetched(url, Host="other.invalid")[0]) == (403, 403)
        finally:
            process.terminate()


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


@pytest.mark.parametrize(
    ("name", "spec", "culprits"),
    [
        ("inside_if", "native", ["dq"]),  # Recorded as the If.
        ("wrong_then_throws", "native", ["dq", "conv"]),  # Recorded as the first.
        ("type_error", "native", []),  # Recorded as `unknown`.
        ("innocent_add", "web:jsep@1.31.1", []),  # Recorded as a sound node.
    ],
)
def test_a_failure_in_a_released_baseline_stays_known_and_another_is_new(checker, tmp_path, name, spec, culprits):
    baseline = Baseline.open(shutil.copy(RELEASED / "baseline.json", tmp_path), update=False)
    result = checker.check(VERDICTS / name, targets=[spec], allow_fallback="all")
    judged = baseline.settle(result)
    assert ([each.node for each in judged.culprits], judged.targets[0].known, judged.notes) == (culprits, True, ())

    other = checker.check(CASES / "dequant_blocked_1d", targets=["native"]).cases[0]
    renamed = dataclasses.replace(other, name=name, targets=(dataclasses.replace(other.targets[0], spec=spec),))
    assert not baseline.settle(dataclasses.replace(result, cases=(renamed,))).ok
