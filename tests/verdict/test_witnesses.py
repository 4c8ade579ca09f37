"""No target vouches for itself: not as the reference, and not beside itself where there is none."""

import shutil

import numpy as np
import onnxruntime_ep_webgpu
import pytest
from support import RELU, build, codes, save, statuses
from support.watching import wrong_build

import parity
from parity.checker import engine_of
from parity.model.cases import write_data_set

# The CPU refuses the index, and a shader cannot.
NO_REFERENCE = build("g (float[3] x, int32[1] i) => (float[1] y) { y = Gather(x, i) }")
INPUTS = {"x": np.ones(3, "f4"), "i": np.array([7], "i4")}


@pytest.mark.parametrize("other_name", ["native:webgpu", "Native@pypi"])
def test_two_names_for_one_target_are_one_witness(checker, other_name):
    result = checker.check(NO_REFERENCE, INPUTS, targets=["native", other_name])
    assert (statuses(result), result.exit_code) == (["untestable", "untestable"], 3)


def test_another_runtime_is_a_second_witness(checker):
    assert checker.check(NO_REFERENCE, INPUTS, targets=["native", "native:webgpu", "web"]).ok


def test_a_capture_of_nothing_but_nan_vouches_for_nothing(checker, tmp_path):
    save(tmp_path / "model.onnx", "g (float[2] x) => (float[2] y) { y = Sqrt(x) }")
    write_data_set(tmp_path, 0, input={"x": np.float32([-1, -1])}, observed={"y": np.float32([np.nan, np.nan])})
    write_data_set(tmp_path, 1, input={"x": np.float32([-1, 4])}, observed={"y": np.float32([np.nan, 2])})
    assert [case.verdict for case in checker.check(tmp_path, targets="cpu").cases] == ["untestable", "match"]


@pytest.mark.parametrize(
    ("target", "options"),
    [
        ("native", {"reference": "native"}),
        ("Native:webgpu@pypi", {"reference": "native"}),
        ("cpu", {"reference": "native:cpu"}),
        ("cpu", {"opt_level": "disabled"}),
    ],
)
def test_a_target_that_is_the_reference_does_not_pass(checker, target, options):
    result = checker.check(build(RELU), targets=target, runs=1, **options)
    assert (result.exit_code, codes(result.targets[0])[0]) == (3, "is-reference")


@pytest.mark.parametrize("options", [{}, {"reference": "cpu"}])
def test_the_optimised_cpu_is_held_against_the_unoptimised(checker, options):
    assert checker.check(build(RELU), targets="cpu", runs=1, **options).verdict == "match"


def test_stored_outputs_vouch_for_the_runtime_that_would_be_the_reference(checker):
    x = np.ones((1, 4), "f4")
    assert checker.check(build(RELU), {"x": x}, expected={"y": x}, targets="cpu", opt_level="disabled").ok


def test_no_pass_of_a_pipeline_vouches_for_the_reference(warm_workers, tmp_path):
    model = save(tmp_path / "relu.onnx", RELU)
    result = parity.check_pipeline(
        lambda run: run(model, {"x": np.ones((1, 4), "f4")})["y"], targets=["native", "cpu"], reference="native"
    )
    assert [statuses(case) for case in result.cases] == [["untestable", "match"]] * 2


def test_an_own_build_is_the_release_only_if_its_files_are(checker, tmp_path, wrong_kernel):
    engine = engine_of(checker)
    release = engine.pool.get("web", engine.options)
    (tmp_path / "copy").mkdir()
    for file in release.build_files:
        shutil.copy(file, tmp_path / "copy")
    folders = (tmp_path / "copy", wrong_build(tmp_path / "changed"))
    own_builds = [engine.pool.get(f"web@{folder}", engine.options) for folder in folders]
    assert [own.computes_as(release) for own in own_builds] == [True, False]


def test_the_installed_provider_is_the_reference_under_its_path_too(checker):
    target = f"native@{onnxruntime_ep_webgpu.get_library_path()}"
    assert checker.check(build(RELU), targets=target, runs=1, reference="native").verdict == "untestable"
