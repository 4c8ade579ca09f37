"""`--browser firefox`."""

import pytest
from support import (
    RELU,
    leaky_case,
    run_cli,
    save,
    valid_json,
)

import parity


def test_firefox_names_the_culprit_with_no_gpu(lavapipe, wrong_kernel, tmp_path):
    done = run_cli("check", leaky_case(tmp_path), "--browser", "firefox", "-t", "web", "--json", "-")
    result = valid_json(done.stdout)
    (case,) = result["cases"]
    assert (done.returncode, [culprit["op"] for culprit in case["culprits"]]) == (1, ["LeakyRelu"])
    assert case["targets"][0]["placement"]["on_provider"] == 1
    assert result["versions"]["browser"].startswith("Firefox ")


@pytest.mark.slow
def test_firefox_needs_no_driver_to_be_named(tmp_path):
    assert parity.check(save(tmp_path / "m.onnx", RELU), targets="web", browser="firefox").verdict == "match"


def test_a_firefox_that_is_not_there_is_untestable(checker, tmp_path):
    result = checker.check(save(tmp_path / "m.onnx", RELU), targets="web", browser=tmp_path / "firefox")
    assert (result.verdict, result.targets[0].findings[0].code) == ("untestable", "no-browser")
