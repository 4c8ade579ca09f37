"""`parity watch` judges what a page computed, and its advice works when it is pasted in."""

import json
import re
import shutil
import subprocess
import sys

import numpy as np
import onnx
import pytest
from support import (
    build,
    printed_command,
    statuses,
    valid_json,
)
from support.planted import Kernel
from support.watching import browser, flagged, options_file, watched, way_files, write_folder, wrong_files

from parity.records.errors import UsageError
from parity.records.results import ParityAssertionError
from parity.report.case_view import CaseView
from parity.report.next_steps import steps_for

WRONG = build("g (float[2,4] x) => (float[2,4] y) { [wrong] d = LeakyRelu<alpha=0.5>(x) y = Neg(d) }")


def to_paste(fix):
    """The indented line of a fix."""
    return next(line.strip() for line in fix.splitlines() if line.startswith("  "))


@pytest.fixture(scope="module")
def parity_checker(checker):
    return checker


def test_wrong_values_name_their_node_and_the_pasted_advice_cures_the_app_and_its_capture(
    checker, tmp_path, wrong_kernel, cli
):
    files = wrong_files(WRONG)
    result = watched(browser(checker), files, judge=checker)
    assert flagged(result) == [("wrong-values", "error")]
    assert "LeakyRelu 'wrong'" in result.findings[0].message
    (judged,) = result.judged
    assert [each.id.partition("@")[0] for each in judged.result.targets] == ["web:webgpu", "native:webgpu", "captured"]
    valid_json(result.to_json())

    mending = tmp_path / "mending"
    watched(browser(checker), files, capture=mending / "cases")
    assert cli(*printed_command(result.findings[0].fix, "fix"), cwd=mending).returncode == 0
    mended = watched(browser(checker), files | {"model.onnx": mending / "fixed.onnx"}, judge=checker)
    assert (flagged(mended), mended.judged[0].result.verdict) == ([], "match")
    shutil.rmtree(mending)

    files["options.js"] = options_file(to_paste(result.findings[0].fix), 'graphOptimizationLevel: "basic"')
    result = watched(browser(checker), files, judge=checker, capture=tmp_path)
    assert (flagged(result), result.judged[0].result.verdict) == ([], "match")
    assert [(each.node, each.reason) for each in result.sessions[0].placement.cpu_nodes] == [("wrong", "forced")]
    again = checker.check(tmp_path)
    assert statuses(again) == ["match"] * 3
    assert again.targets[0].options["opt_level"] == "basic"


@pytest.mark.slow
def test_a_page_whose_wrong_node_has_no_name_is_cured_on_wasm_as_advised(checker, wrong_kernel):
    files = wrong_files(build("g (float[2,4] x) => (float[2,4] y) { y = LeakyRelu<alpha=0.5>(x) }"))
    files["options.js"] = options_file(to_paste(watched(browser(checker), files, judge=checker).findings[0].fix))
    result = watched(browser(checker), files, judge=checker)
    assert (result.ok, result.ran_on_gpu, statuses(result.judged[0].result)[-1]) == (True, False, "match")


@pytest.mark.slow
def test_the_session_option_that_lowers_optimisation_reaches_a_pages_session(checker, plant, tmp_path):
    plant(Kernel(only_at_levels=("all", "extended")))
    (step, *_) = steps_for(CaseView("m", checker.check(WRONG, targets="web", runs=1).cases))
    files = way_files("runWithOptions", WRONG) | {"options.js": options_file(step.code)}
    watched(browser(checker), files, capture=tmp_path)
    (web, *_) = checker.check(tmp_path, targets="web").targets  # With the options that the page had.
    assert (web.status, web.options["opt_level"]) == ("match", "basic")


@pytest.mark.slow
def test_int64_goes_to_a_pages_gpu_with_the_session_option_that_is_advised(checker):
    text = "g (float[2,4] x) => (float[2,4] y) { i = Cast<to=7>(x) [sub] d = Sub(i, one) y = Cast<to=1>(d) }"
    files = way_files("runWithOptions", build(text, one=np.int64([1]))) | {"options.js": options_file()}
    before = watched(browser(checker), files)
    option = re.search(r"extra: \{.*?\} \}", " ".join(each.fix for each in before.findings))[0]
    after = watched(browser(checker), files | {"options.js": options_file(option)})
    assert [each.sessions[0].placement.on_cpu > 0 for each in (before, after)] == [True, False]


def test_the_way_out_for_python_is_a_program_that_runs(checker, tmp_path, wrong_kernel, monkeypatch):
    monkeypatch.chdir(tmp_path)  # It names the model as seen from where the check ran.
    onnx.save(WRONG, tmp_path / "model.onnx")
    x = np.float32([[-4, -2, 0, 2]] * 2)
    native = checker.check(tmp_path / "model.onnx", {"x": x}, targets=["native"]).targets[0]
    program = next(each.fix for each in native.findings if each.code == "way-out")
    assert "forceCpuNodeNames" in program
    program += f"\nprint(session.run(None, {{'x': {x.tolist()}}})[0].tolist())"
    program += "\nassert 'WebGpuExecutionProvider' in session.get_providers()"
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout) == [[2, 1, 0, -2]] * 2


def test_check_advises_int64_as_analyze_does_and_does_not_warn_of_a_forced_node(checker):
    def fallback(model, **options):
        native = checker.check(model, targets=["native"], runs=1, **options).targets[0]
        return next(each for each in native.findings if each.code == "cpu-fallback")

    integers = build("g (int64[4] x, float[4] z) => (int64[4] y, float[4] r) { y = Sub(x, x) r = Relu(z) }")
    assert "enableInt64=1" in fallback(integers).fix
    forced = fallback(WRONG, ep_options={"forceCpuNodeNames": "wrong"})
    assert forced.severity == "info" and "(forced)" in forced.message


def test_a_capture_names_the_build_that_web_stands_for_and_the_users_options_win(checker, tmp_path):
    files = way_files("askFor", providers=[{"name": "webgpu", "preferredLayout": "NCHW"}], bundle="ort.all.min.mjs")
    watched(browser(checker), files, capture=tmp_path)
    web = checker.check(tmp_path, targets=["web"]).targets[0]
    assert (web.spec, web.id, web.options["ep_options"]) == ("web", "web:jsep@1.31.1", {"preferredLayout": "NCHW"})
    native = checker.check(tmp_path, targets=["native"], ep_options={"preferredLayout": "NHWC"}).targets[0]
    assert native.options["ep_options"] == {"preferredLayout": "NHWC"}
    (tmp_path / "model_1" / "session.json").write_text(json.dumps({"opt_levl": "basic"}))
    with pytest.raises(UsageError, match=r"session\.json.*Did you mean 'opt_level'"):
        checker.check(tmp_path / "model_1", targets=["native"])


def test_a_page_that_runs_on_every_frame_is_sampled(checker):
    result = watched(browser(checker), way_files("runOnFrames", frames=70), judge=checker)
    assert (flagged(result), result.sessions[0].runs) == ([], 70)
    assert result.judged[0].runs == (1, 2, 4, 8, 16, 32, 64)


@pytest.mark.slow
@pytest.mark.parametrize("bundle", ["ort.webgpu.min.mjs", "ort.all.min.mjs", "ort.jspi.min.mjs"])
def test_a_captured_graph_is_judged_on_what_its_buffers_held_at_each_run(checker, bundle):
    fixed = "g (float[2,4] x) => (float[2,4] y) { y = Relu(x) }"
    result = watched(browser(checker), way_files("replayCapturedGraph", fixed, bundle=bundle), judge=checker)
    assert (flagged(result), result.judged[0].runs, result.judged[0].result.verdict) == ([], (1, 2, 4, 8), "match"), (
        result
    )


@pytest.mark.slow
def test_random_outputs_are_no_wrong_values(checker):
    noisy = "g (float[2,4] x) => (float[2,4] y) { noise = RandomNormalLike(x) y = Add(x, noise) }"
    assert watched(browser(checker), way_files("runOnFrames", noisy, frames=2), judge=checker).ok


def test_the_fixture_fails_with_the_report(parity_watch, tmp_path, wrong_kernel):
    folder = write_folder(tmp_path, wrong_files(WRONG))
    with pytest.raises(
        ParityAssertionError, match=r"(?s)wrong-values.*'wrong'.*forceCpuNodeNames.*parity fix \S*model\.onnx"
    ):
        parity_watch(folder)
    (folder / "index.html").write_text("<p>Nothing runs.")
    with pytest.raises(ParityAssertionError, match="no-inference"):
        parity_watch(folder, wait=0.1)
