"""doctor, analyze, perf and compile."""

import copy
import sys

import numpy as np
import pytest
from support import (
    RELU,
    build,
    codes,
    leaky_case,
    normal,
    save,
    valid_json,
)

import parity
from parity.checker import engine_of
from parity.records.results import Adapter
from parity.report import analysis, machine, timing
from parity.workflows.shipping import doctor
from parity.workflows.shipping.analyze import analyze
from parity.workflows.shipping.perf import TimingPlan, perf

WEBGPU, CPU = "WebGpuExecutionProvider", "CPUExecutionProvider"
# Conv and Relu are fused, which the native placement API does not show.
CROSSING = """g (float[1,1,4,4] x) => (float[1,1,4,4] y) {
    [conv] a = Conv(x, w)
    [relu] b = Relu(a)
    [hardmax] c = Hardmax(b)
    [neg] y = Neg(c)
}"""
INT8 = """g (float[2,4] x) => (int32[2,4] y) {
    q, scale, zero = DynamicQuantizeLinear(x)
    y = MatMulInteger(q, w, zero)
}"""


@pytest.fixture
def engine(checker):
    """The session's warm workers, under other options."""

    def under(**options):
        other = copy.copy(engine_of(checker))
        other.options = other.options.updated(**options)
        return other

    return under


def text_of(lines):
    return "\n".join(each.plain for each in lines)


def test_doctor_runs_a_model_on_each_side_and_lists_what_it_finds(engine):
    found = doctor.examine(engine(browser="chromium"))
    document = valid_json(found.to_json())
    assert (found.exit_code, [target.status for target in found.targets]) == (0, ["match", "match"])
    devices = {provider["name"]: provider["devices"] for provider in document["providers"]}
    assert devices[WEBGPU][0].keys() >= {"type", "vendor", "id"}
    assert [device["type"] for device in devices[CPU]] == ["cpu"]
    (browser,) = found.browsers
    assert browser.adapter.limits["maxBufferSize"] > 0
    assert browser.version in text_of(machine.lines(found))
    if sys.platform == "linux" and "shader-f16" not in found.targets[1].adapter.features:
        assert any("--adapter lavapipe" in finding.fix for finding in found.findings)


def test_doctor_gives_the_command_that_mends_a_missing_browser(tmp_path, cli):
    done = cli("doctor", "--browser", tmp_path / "no.browser", "--json", "-")
    findings = {finding["code"]: finding for finding in valid_json(done.stdout)["findings"]}
    assert done.returncode == 3
    assert "playwright install" in findings["no-browser"]["fix"]


def test_doctor_lists_the_software_adapter_that_a_check_takes(cli, lavapipe):
    assert "llvmpipe" in cli("doctor", "--list-device").stdout


def test_doctor_can_list_the_providers_alone(cli):
    done = cli("doctor", "--list-ep")
    assert (done.returncode, WEBGPU in done.stdout, "Browsers" in done.stdout) == (0, True, False)


@pytest.mark.parametrize(
    ("web", "native", "expected"),
    [
        (Adapter("SwiftShader", True), Adapter("SwiftShader Device (Subzero)", True), []),
        (Adapter("nvidia hopper", False, vendor="nvidia"), Adapter("NVIDIA H100", False, vendor="nvidia"), []),
        (Adapter("Apple M2 Pro", False, vendor="apple"), Adapter("Apple GPU", False, vendor="apple"), []),
        (Adapter("Iris Xe", False, vendor="intel"), Adapter("not known: Iris Xe or RTX 4070", False), []),
        (Adapter("intel gen-12lp", False, vendor="intel"), Adapter("RTX 4070", False, vendor="nvidia"), ["adapters"]),
        (Adapter("SwiftShader", True), Adapter("llvmpipe", True, ("shader-f16",)), ["adapters", "features"]),
    ],
)
def test_doctor_points_out_different_adapters_and_features(web, native, expected):
    assert [finding.code for finding in doctor.compare_adapters(web, native)] == [f"{x}-differ" for x in expected]


def test_analyze_shows_the_fallback_and_its_crossings_alike_on_both_sides(engine):
    found = analyze(engine(ep="all"), build(CROSSING, w=normal(1, 1, 1, 1)))
    valid_json(found.to_json())
    by_id = {target.id: target for target in found.targets}
    web, native = found.targets[0], by_id["native:webgpu@pypi"]
    assert by_id["native:cpu@pypi"].placement.on_cpu == 0
    assert (found.exit_code, found.differences, web.placement) == (0, (), native.placement)
    for target in (web, native):
        assert [(each.op, each.reason, each.nodes) for each in target.fallbacks] == [
            ("Hardmax", "no kernel", ("hardmax",))
        ]
        assert sorted(each.to for each in target.crossings) == ["cpu", "provider"]
    assert "Replace Hardmax" in text_of(analysis.lines(found))


def test_analyze_names_the_nodes_that_targets_place_differently(engine):
    found = analyze(engine(targets=["native", "web:jsep"], ep_options={"forceCpuNodeNames": "relu"}), build(RELU))
    assert [(each.node, each.on_cpu) for each in found.differences] == [("relu", ("native:webgpu@pypi",))]


def test_analyze_warns_of_int8_unless_the_model_is_a_language_model(engine):
    weights = np.ones((4, 4), np.int8)
    assert "int8-model" in codes(analyze(engine(), build(INT8, w=weights)))
    assert "int8-model" not in codes(analyze(engine(), build(INT8.replace("x", "past_key_values"), w=weights)))


def test_analyze_warns_of_float16_and_of_a_tensor_past_the_adapters_limit(engine):
    model = build("g (float16[n,1024] x) => (float16[n,1024] y) { y = Relu(x) }")
    assert "buffer-limit" not in codes(analyze(engine(), model))
    for target in analyze(engine(dims={"n": 2**31}), model).targets:
        if target.adapter.limits:
            assert "buffer-limit" in codes(target)
            assert ("shader-f16" in codes(target)) == ("shader-f16" not in target.adapter.features)


def test_analyze_warns_of_an_opset_that_one_target_cannot_load(engine):
    found = analyze(engine(), build(RELU, opset=27))
    web, native = found.targets
    assert (found.exit_code, web.placement, native.placement.on_provider) == (0, None, 1)
    assert [(finding.code, finding.severity) for finding in web.findings] == [("model-version", "warning")]


def test_perf_times_each_target_and_each_operator(engine):
    model = build(CROSSING, w=normal(1, 1, 1, 1))
    found = perf(engine(runs=1), model, None, TimingPlan(warmup=1, iterations=7, profile=True))
    valid_json(found.to_json())
    assert (found.exit_code, found.verdict) == (0, "match")
    for target in found.targets:
        assert min(target.create_ms, target.first_run_ms) > 0
        assert (target.iterations, 0 < target.median_ms <= target.p95_ms) == (7, True)
        assert {(each.op, each.provider, each.nodes) for each in target.profile} >= {
            ("Hardmax", CPU, 1),
            ("Neg", WEBGPU, 1),
        }
        assert target.software == ("software-adapter" in codes(target)) == target.adapter.software
    assert any(each.gpu_ms for each in found.targets[0].profile)
    assert any(each.gpu_ms for each in found.targets[0].nodes if each.op == "Neg")
    assert all(target.gpu_wait_ms > 0 for target in found.targets)
    assert "MemcpyToHost" not in {each.op for target in found.targets for each in target.profile}
    assert "Time by operator" in text_of(timing.lines(found))


def test_perf_shows_a_wrong_result_beside_its_times(wrong_kernel, tmp_path, cli):
    done = cli("perf", leaky_case(tmp_path), "-t", "native", "--iterations", "2", "--json", "-")
    (target,) = valid_json(done.stdout)["targets"]
    assert (done.returncode, target["status"], target["iterations"]) == (0, "mismatch", 2)


def test_perf_of_an_absent_provider_has_no_times():
    with parity.Checker("native:vitisai") as checker:
        found = perf(engine_of(checker), build(RELU), None, TimingPlan())
    assert (found.exit_code, found.targets[0].median_ms, codes(found.targets[0])) == (3, None, ["no-provider"])


@pytest.mark.parametrize("provider", ["webgpu", "cpu"])
def test_compile_gives_the_original_where_the_provider_compiles_nothing(tmp_path, provider, cli):
    model = save(tmp_path / "relu.onnx", RELU)
    done = cli("compile", model, "--ep", provider, "--json", "-")
    document = valid_json(done.stdout)
    assert (done.returncode, document["compiled"], document["cached"], document["path"]) == (
        0,
        False,
        False,
        str(model),
    )
