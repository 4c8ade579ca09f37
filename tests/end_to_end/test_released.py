"""The released exit codes, routes and baselines, on real workers."""

import dataclasses
import re
import shutil
import subprocess
import sys
import urllib.error
import urllib.request

import pytest
from support import CASES, RELU, TESTS, run_cli, save

from parity.workflows.suites.baseline import Baseline

RELEASED = TESTS / "released"
VERDICTS = TESTS / "verdicts"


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
