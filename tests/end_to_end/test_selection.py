"""Choosing the native provider, its device and its adapter."""

import numpy as np
import onnxruntime as ort
import onnxruntime_ep_webgpu
import pytest
from support import CPU_ONLY, RELU, build, codes, normal, save, statuses

import parity
from parity.targets.lavapipe import vulkan_variables


@pytest.fixture(scope="module")
def native():
    """A Checker of its own, so that the many workers of this module end with it."""
    with parity.Checker("native", runs=1) as checker:
        yield lambda **options: checker.check(build(RELU), **options).targets[0]


@pytest.mark.parametrize("command", ["doctor", "analyze", "perf", "compile"])
def test_every_command_exits_2_on_a_contradiction(tmp_path, command, cli):
    model = [] if command == "doctor" else [save(tmp_path / "relu.onnx", RELU)]
    done = cli(command, *model, "--ep", "cpu", "--device", "npu")
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)


def test_ep_sets_the_bare_native_target_alone():
    with parity.Checker(["native", "native:webgpu"], ep="CPUExecutionProvider", runs=1) as own:
        result = own.check(build(RELU))
    assert [(t.id, t.status) for t in result.targets] == [("native:cpu@pypi", "match"), ("native:webgpu@pypi", "match")]


@pytest.mark.parametrize("options", [{"ep": "vitisai"}, {"device_luid": "7"}], ids=str)
def test_what_is_absent_is_untestable(native, options):
    target = native(**options)
    assert (target.status, codes(target)) == ("untestable", ["no-provider"])


def test_a_provider_comes_from_a_library_file_and_only_the_named_one(native):
    library = onnxruntime_ep_webgpu.get_library_path()
    target = native(ep=f"webgpu@{library}")
    assert (target.status, target.runtime, target.placement.on_provider) == ("match", library, 1)
    other = native(ep=f"qnn@{library}")
    assert (other.status, codes(other)) == ("untestable", ["no-provider"])
    assert "offers WebGpuExecutionProvider" in other.findings[0].message


def test_a_policy_that_lands_on_the_cpu_is_a_fallback_unless_the_cpu_was_asked_for(native):
    fell, asked = native(policy="PREFER-NPU"), native(policy="prefer_cpu")
    assert (fell.status, fell.placement.on_provider, codes(fell)) == ("fallback", 0, ["cpu-fallback"])
    assert fell.id == asked.id == "native:cpu@pypi"
    assert asked.status == "match"


@pytest.mark.usefixtures("lavapipe")
class TestOnLavapipe:
    """With it as the user's only driver, every machine is one without a GPU."""

    @pytest.fixture(autouse=True)
    def only_driver(self, monkeypatch):
        monkeypatch.setenv("VK_DRIVER_FILES", vulkan_variables()["VK_DRIVER_FILES"])

    HALF = "g (float16[2,4] x) => (float16[2,4] y) { y = Add(x, x) }"

    def test_float16_runs_natively_and_hardware_is_untestable(self):
        with parity.Checker("native") as checker:
            inputs = {"x": normal(2, 4).astype(np.float16)}
            (target,) = checker.check(build(self.HALF), inputs).targets
            assert (target.status, target.placement.on_provider) == ("match", 1)
            assert ("llvmpipe" in target.adapter.description, target.adapter.software) == (True, True)

            (target,) = checker.check(build(self.HALF), inputs, adapter="hardware").targets
            assert (target.status, codes(target)[0]) == ("untestable", "no-adapter")

    def test_a_software_adapter_is_no_gpu_so_auto_goes_on_to_the_cpu(self, native):
        assert native(device="gpu").status == "untestable"
        assert native(device="auto").id == "native:cpu@pypi"

    def test_a_driver_that_does_not_load_is_not_swapped_for_another(self, monkeypatch, tmp_path):
        monkeypatch.setenv("VK_DRIVER_FILES", str(tmp_path / "missing.json"))
        (target,) = parity.check(build(RELU), targets="native").targets
        assert (target.status, codes(target)) == ("untestable", ["no-adapter"])
        assert "missing.json" in target.findings[0].message


def _as_ort(path, text):
    options = ort.SessionOptions()
    options.optimized_model_filepath = str(path)
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_BASIC
    ort.InferenceSession(build(text).SerializeToString(), options, providers=["CPUExecutionProvider"])
    return path


def test_an_ort_model_runs_on_both_sides_with_its_placement_and_no_replay(checker, tmp_path):
    result = checker.check(_as_ort(tmp_path / "relu.ort", RELU), replay="always")
    assert [(t.status, t.placement.on_provider, t.replay) for t in result.targets] == [("match", 1, None)] * 2
    assert all(".onnx" in f.message for t in result.targets for f in t.findings if f.code == "no-replay")
    assert all("no-replay" in codes(target) for target in result.targets)
    assert statuses(checker.check(_as_ort(tmp_path / "hardmax.ort", CPU_ONLY))) == ["fallback", "fallback"]
