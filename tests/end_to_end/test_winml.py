"""The target `winml`, through the real wheel's Python layer. winml_stand_in/ stands in for Windows' libraries."""

import json
import os
import subprocess
import sys
import tomllib

import numpy as np
import onnx
import pytest
from support import RELU, ROOT, SUPPORT, build, codes, normal, run_cli, save, statuses, valid_json

import parity
from parity.checker import engine_of
from parity.records.errors import UsageError
from parity.records.jobs import Job, ModelFiles, SessionOptions
from parity.targets.cache import cached
from parity.targets.winml.target import PINNED_VERSION

CPU, DML, QNN, OPENVINO = (f"{name}ExecutionProvider" for name in ("CPU", "Dml", "QNN", "OpenVINO"))
LAPTOP = {"GPU": [DML, OPENVINO], "NPU": [QNN]}
SEVERAL = """g (float[n,4] x, float gain, int64[2] picks, bool flag, float[0] none)
    => (float[n,4] y, float total, int64[2] doubled, bool negated, float[0] still_none) {
    y = Mul(x, gain)
    total = ReduceSum<keepdims=0>(y)
    doubled = Add(picks, picks)
    negated = Not(flag)
    still_none = Neg(none)
}"""


@pytest.fixture(scope="session")
def wheel():
    def fetch(folder):
        wanted = ["--no-deps", "--platform", "win_amd64", "--only-binary", ":all:", f"windowsml=={PINNED_VERSION}"]
        subprocess.run([sys.executable, "-m", "pip", "install", "--quiet", "--target", folder, *wanted], check=True)

    return cached(f"tools/windowsml-{PINNED_VERSION}", fetch)


class Windows:
    """Checks on a machine that is described as in winml_stand_in/runtime_core.py."""

    def __init__(self, checker, monkeypatch, journal):
        self._checker, self._monkeypatch, self._journal = checker, monkeypatch, journal
        self._started = []

    def has(self, devices=LAPTOP, **machine):
        described = {"devices": devices, "journal": str(self._journal), **machine}
        self._monkeypatch.setenv("WINML_MACHINE", json.dumps(described))
        return self

    def target(self, spec, **options):
        engine = engine_of(self._checker)
        self._started.append(engine.pool.get(spec, engine.options.updated(**options)))
        return self._started[-1]

    def check(self, specs, model=None, inputs=None, **options):
        for spec in specs:
            self.target(spec, **options)
        return self._checker.check(model or build(RELU), inputs, targets=specs, **options)

    @property
    def stages(self):
        return [json.loads(line) for line in self._journal.read_text().splitlines()] if self._journal.exists() else []

    def close(self):
        for target in self._started:
            engine_of(self._checker).pool.discard(target)


@pytest.fixture
def windows(checker, wheel, monkeypatch, tmp_path):
    stand_in = SUPPORT / "winml_stand_in"
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(map(str, (stand_in, wheel))), prepend=os.pathsep)
    machine = Windows(checker, monkeypatch, tmp_path / "journal")
    yield machine
    machine.close()


def test_scalars_and_several_outputs_match_on_each_class_of_device(windows):
    inputs = {"x": normal(3, 4), "gain": np.float32(2), "picks": np.array([2**40, -1]), "flag": np.bool_(True)}
    result = windows.has().check(["winml:cpu", "winml", "winml:npu"], build(SEVERAL), inputs)
    assert statuses(result) == ["match"] * 3
    assert [each.shape for each in result.targets[1].outputs] == [(3, 4), (), (2,), (), (0,)]
    assert [(each.id, each.placement.provider) for each in result.targets] == [
        ("winml:cpu", CPU),
        ("winml:gpu", DML),
        ("winml:npu", QNN),
    ]
    assert (result.targets[2].adapter.description, result.versions["windowsml"]) == (f"NPU, {QNN}", PINNED_VERSION)


def test_a_wrong_provider_is_replayed_also_with_external_weights(windows, tmp_path):
    model = build("g (float[2,64] x) => (float[2,64] y) { [product] y = MatMul(x, w) }", w=normal(64, 64))
    onnx.save(model, tmp_path / "model.onnx", save_as_external_data=True, location="weights.bin")
    result = windows.has(wrong_on=DML).check(["winml:gpu"], tmp_path / "model.onnx", runs=1)
    assert (result.verdict, [culprit.node for culprit in result.culprits]) == ("mismatch", ["product"])


def test_an_absent_class_of_device_is_untestable_and_never_swapped(windows):
    (npu,) = windows.has({"GPU": [DML]}).check(["winml:npu"]).targets
    assert (npu.status, codes(npu), windows.stages) == ("untestable", ["no-adapter"], [])


def test_auto_takes_the_first_class_that_is_there(windows):
    (found,) = windows.has({}).check(["winml"], device="auto").targets
    assert (found.id, found.status, found.placement.provider) == ("winml:auto", "match", CPU)


@pytest.mark.parametrize(
    ("resolves", "status", "code"),
    [(["CPU", OPENVINO], "fallback", "cpu-fallback"), (["NPU", QNN], "untestable", "no-adapter")],
)
def test_a_stage_that_resolves_elsewhere_is_no_pass(windows, resolves, status, code):
    (gpu,) = windows.has(resolves=resolves).check(["winml:gpu"]).targets
    assert (gpu.status, codes(gpu)[0]) == (status, code)


def test_nodes_on_the_cpu_are_a_fallback_where_none_is_allowed(windows):
    assert windows.has(needs_cpu=True).check(["winml:gpu"]).verdict == "match"
    assert windows.check(["winml:gpu"], allow_fallback="none").verdict == "fallback"


def test_the_provider_the_adapter_and_the_options_reach_the_stage(windows):
    options = {"ep": "OpenVINO", "device_luid": "0x1_0x2", "ep_options": "precision=FP32", "session_config": "a=b"}
    result = windows.has(luids={2**32 + 2: "GPU"}).check(["winml"], io="gpu", **options)
    assert (result.verdict, result.targets[0].placement.provider) == ("match", OPENVINO)
    assert windows.stages == [
        {"kind": "GPU", "provider": OPENVINO, "by_luid": True, "options": {"precision": "FP32"}, "config": {"a": "b"}}
    ]


@pytest.mark.parametrize(("options", "code"), [({"ep": "cuda"}, "no-provider"), ({"device_luid": "7"}, "no-adapter")])
def test_an_absent_provider_or_adapter_is_untestable(windows, options, code):
    (gpu,) = windows.has().check(["winml:gpu"], **options).targets
    assert (gpu.status, codes(gpu), windows.stages) == ("untestable", [code], [])


def test_the_api_without_its_runtime_is_untestable(windows):
    (gpu,) = windows.has(no_runtime=True).check(["winml:gpu"]).targets
    assert (gpu.status, codes(gpu), "[with-ort]" in gpu.findings[0].fix) == ("untestable", ["no-provider"], True)


def test_a_provider_is_downloaded_only_when_asked(windows):
    (npu,) = windows.has(catalog={QNN: False}).check(["winml"], ep="qnn").targets
    assert (npu.status, windows.stages) == ("untestable", []) and "--install-ep" in npu.findings[0].fix
    assert windows.check(["winml"], ep="qnn", install_ep=True).verdict == "match"


def test_an_output_can_stay_in_the_worker_for_the_next_run(windows):
    target = windows.has().target("winml:gpu")
    model = build("g (float[2] x) => (float[2] y, float[2] z) { y = Add(x, x) \n z = Neg(x) }")
    files, x = ModelFiles("doubles", model.SerializeToString()), np.ones(2, np.float32)
    assert list(target.run(Job(files, {"x": x}, SessionOptions(), {"keep": ["y"]})).outputs) == ["z"]
    assert target.run(Job(files, {}, SessionOptions(), {"feed_kept": {"x": "y"}})).outputs["y"].tolist() == [4, 4]


def test_each_stage_of_a_pipeline_gets_its_own_execution_target(windows, tmp_path):
    first, second = (save(tmp_path / name, RELU) for name in ("first.onnx", "second.onnx"))

    def both(run):
        return run(second, {"x": run(first, {"x": normal(1, 4)}, device="cpu")["y"]})["y"]

    assert windows.has() and parity.check_pipeline(both, targets=["winml:npu"]).verdict == "match"
    assert {(stage["kind"], stage["provider"]) for stage in windows.stages} == {("CPU", CPU), ("NPU", QNN)}


def test_perf_times_it(windows, tmp_path):
    windows.has()
    done = run_cli("perf", save(tmp_path / "relu.onnx", RELU), "-t", "winml:gpu", "--json", "-")
    (timed,) = valid_json(done.stdout)["targets"]
    assert (done.returncode, timed["id"]) == (0, "winml:gpu") and timed["median_ms"] > 0


@pytest.mark.parametrize(
    ("spec", "options"),
    [("winml:tpu", {}), ("winml@pypi", {}), ("winml:gpu", {"device": "npu"}), ("winml:gpu", {"ep": "cpu"})],
)
def test_a_contradiction_is_a_wrong_call(checker, spec, options):
    with pytest.raises(UsageError, match="winml"):
        checker.check(build(RELU), targets=[spec], **options)


def test_without_windows_ml_it_is_untestable(checker):
    (gpu,) = checker.check(build(RELU), targets=["winml"]).targets
    engine_of(checker).pool.discard(engine_of(checker).pool.get("winml", engine_of(checker).options))
    assert (gpu.status, codes(gpu)) == ("untestable", ["no-provider"])


def test_the_extra_pins_the_version_that_is_tested():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert project["optional-dependencies"]["winml"][0].startswith(f"windowsml[with-ort]=={PINNED_VERSION};")
