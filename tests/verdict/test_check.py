"""The main job, on the real browser and the real provider."""

import asyncio
import errno
import hashlib
import shutil

import ml_dtypes
import numpy as np
import onnx
import pytest
from support import CASES, CPU_ONLY, LEAKY, RELU, build, codes, normal, save, statuses, valid_json

import parity
from parity.model.cases import write_data_set

MIXED = "g (float[2,4] x) => (float[2,4] y) { [tanh] t = Tanh(x) [hardmax] y = Hardmax(t) }"
SHAPES = """g (float[n,4] x) => (float[n,4] y) <int64[1] zero = {0}, int64[1] rest = {-1}> {
    [shape] s = Shape(x) [first] n = Gather(s, zero) [join] j = Concat<axis=0>(n, rest)
    [tanh] t = Tanh(x) [fill] y = Reshape(t, j) }"""


def test_a_healthy_model_matches_on_both_sides(checker):
    x = normal(2, 4)
    result = checker.check(build(RELU), {"x": x})
    assert (result.verdict, result.ok, statuses(result)) == ("match", True, ["match", "match"])
    assert [(t.placement.on_provider, t.placement.on_cpu) for t in result.targets] == [(1, 0), (1, 0)]
    assert [("software-adapter" in codes(t)) for t in result.targets] == [t.adapter.software for t in result.targets]
    case = valid_json(result.to_json())["cases"][0]
    assert [target["id"] for target in case["targets"]] == ["web:webgpu@1.31.1", "native:webgpu@pypi"]
    assert case["inputs"] == [
        {"name": "x", "dtype": "float32", "shape": [2, 4], "source": "caller", "sha256": hashlib.sha256(x).hexdigest()}
    ]
    assert [pair["status"] for pair in case["pairs"]] == ["match"]


def test_minilm_passes_on_made_up_inputs_and_on_real_token_ids(checker, minilm):
    ids = np.array([[101, 7592, 1010, 2088, 999, 2129, 2024, 102]])
    real = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
    for inputs, runs in ((None, 3), (real, 1)):
        result = checker.check(minilm, inputs, allow_fallback="shape")
        assert result.verdict in ("match", "rounding")
        assert len(result.cases) == runs
        assert all(target.placement.on_provider > 100 for case in result.cases for target in case.targets)


def test_two_sides_that_agree_can_both_be_wrong(checker, wrong_kernel, tmp_path):
    result = checker.check(build(LEAKY), runs=1)
    assert (statuses(result), result.pairs[0].status, result.exit_code) == (["mismatch", "mismatch"], "match", 1)
    (tmp_path / "result.json").write_text(result.to_json())
    assert parity.Result.load(tmp_path / "result.json").to_json() == result.to_json()


@pytest.mark.parametrize(
    ("model", "allowed", "status"),
    [
        (CPU_ONLY, "some", "fallback"),
        (CPU_ONLY, "all", "match"),
        (MIXED, "some", "match"),
        (MIXED, "shape", "fallback"),
        (MIXED, "none", "fallback"),
        (SHAPES, "shape", "match"),
        (SHAPES, "none", "fallback"),
        (RELU, "none", "match"),
    ],
    ids=lambda value: {CPU_ONLY: "cpu-only", MIXED: "mixed", SHAPES: "shapes", RELU: "relu"}.get(value, value),
)
def test_how_much_may_run_on_the_cpu(checker, model, allowed, status):
    result = checker.check(build(model), runs=1, allow_fallback=allowed)
    assert statuses(result) == [status, status]
    if model in (CPU_ONLY, MIXED):
        for target in result.targets:
            assert [(node.node, node.reason) for node in target.placement.cpu_nodes] == [("hardmax", "no kernel")]
            assert "cpu-fallback" in codes(target)


def test_an_unnamed_node_on_the_cpu_is_told_by_its_position_and_type(checker):
    model = build("g (int64[8] a, float[8] x) => (int64[8] b, float[8] y) { y = Relu(x) b = Mul(a, a) }")
    for target in checker.check(model, runs=1).targets:
        assert [(node.node, node.reason) for node in target.placement.cpu_nodes] == [("Mul#1", "unsupported type")]


def test_a_model_that_folds_to_nothing_is_no_fallback(checker):
    model = build("g (float[2,3] x) => (int64[2] y) { y = Shape(x) }")
    assert statuses(checker.check(model, runs=1)) == ["match", "match"]


def test_scalars_empty_tensors_and_every_plain_type_come_back_whole(checker):
    types = ["float", "double", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64", "bool"]
    inputs = ", ".join(f"{kind}[3] in_{kind}" for kind in types)
    outputs = ", ".join(f"{kind}[3] out_{kind}" for kind in types)
    copies = " ".join(f"out_{kind} = Identity(in_{kind})" for kind in types)
    signature = f"({inputs}, float s, float[0,3] e) => ({outputs}, float t, float[0,3] f)"
    model = build(f"g {signature} {{ {copies} t = Neg(s) f = Abs(e) }}")
    result = checker.check(model, {"in_int64": np.array([2**31 - 1, -5, 0])}, runs=1, targets=["web:wasm", "native"])
    assert statuses(result) == ["match", "match"]
    assert [len(target.outputs) for target in result.targets] == [len(types) + 2] * 2


def test_a_type_that_a_target_cannot_be_fed_is_untestable_there_alone(checker):
    model = build("g (bfloat16[4] x) => (bfloat16[4] y) { y = Identity(x) }")
    result = checker.check(model, {"x": np.array([1, 2, 3, 4], ml_dtypes.bfloat16)}, targets=["web", "cpu"])
    assert (statuses(result), result.exit_code) == (["untestable", "match"], 3)


def test_external_weights_behind_links_reach_both_sides_and_replay(checker, tmp_path):
    blobs, snapshot = tmp_path / "blobs", tmp_path / "snap shot #1 %41 模型"
    blobs.mkdir()
    snapshot.mkdir()
    model = build('g (float[n,64] "in/put:0") => (float[n,64] y) { [mm] y = MatMul("in/put:0", w) }', w=normal(64, 64))
    onnx.save(model, blobs / "MODEL.ONNX", save_as_external_data=True, location="w 1#.data")
    for name in ("MODEL.ONNX", "w 1#.data"):
        (snapshot / name).symlink_to(blobs / name)
    result = checker.check(snapshot / "MODEL.ONNX", runs=1, replay="always")
    assert statuses(result) == ["match", "match"]
    assert [target.replay.judged for target in result.targets] == [1, 1]


def test_a_model_that_changed_on_disk_is_read_again(checker, tmp_path):
    assert checker.check(save(tmp_path / "m.onnx", RELU), runs=1).verdict == "match"
    assert checker.check(save(tmp_path / "m.onnx", CPU_ONLY), runs=1).verdict == "fallback"


def test_an_unreadable_case_is_an_error_and_the_rest_go_on(checker, tmp_path):
    shutil.copytree(CASES / "pow_square", tmp_path / "deep" / "good")
    (tmp_path / "bad").mkdir()
    (tmp_path / "bad" / "model.onnx").write_text("hello")
    result = checker.check(tmp_path)
    assert [(case.name, case.verdict) for case in result.cases] == [("bad", "error"), ("deep/good", "match")]


def test_a_full_disk_costs_a_suite_that_case_alone(checker, tmp_path, monkeypatch):
    def keep(case, run):
        if case.name == "a":
            raise OSError(errno.ENOSPC, "No space left on device")
        return run

    monkeypatch.setattr("parity.checking.case.PreparedCase.keep", keep)
    for name in "ab":
        shutil.copytree(CASES / "pow_square", tmp_path / name)
    result = checker.check(tmp_path, targets=["cpu"])
    assert [(case.verdict, codes(case.targets[0])) for case in result.cases] == [
        ("untestable", ["incomplete"]),
        ("match", []),
    ]


def test_stored_outputs_are_the_reference_and_the_cpu_may_contradict_them(checker, tmp_path):
    save(tmp_path / "model.onnx", RELU)
    write_data_set(tmp_path, 0, input={"x": normal(2, 4)}, output={"y": normal(2, 4)})
    result = checker.check(tmp_path, targets=["native"])
    assert (result.verdict, result.cases[0].reference, result.culprits) == ("mismatch", "stored", ())
    assert {"reference-differs", "unexplained"} <= set(codes(result.targets[0]))
    assert checker.check(tmp_path / "model.onnx", targets=["native"]).verdict == "match"


def test_another_target_can_be_the_reference(checker, wrong_kernel):
    assert checker.check(build(LEAKY), runs=1, targets=["web"], replay="never").verdict == "mismatch"
    result = checker.check(build(LEAKY), runs=1, targets=["web"], reference="native")
    assert (result.verdict, result.cases[0].reference) == ("match", "native:webgpu@pypi")


def test_with_no_reference_targets_that_agree_pass_and_a_lone_one_is_untestable(checker):
    model = build("g (float[3] x, int32[1] i) => (float[1] y) { y = Gather(x, i) }")
    inputs = {"x": np.ones(3, "f4"), "i": np.array([7], "i4")}  # The CPU refuses the index; a shader cannot.
    both = checker.check(model, inputs)
    assert statuses(both) == ["match", "match"]
    assert "no-reference" in codes(both.targets[0])
    assert checker.check(model, inputs, targets=["native"]).verdict == "untestable"


def test_made_up_inputs_that_give_only_nan_test_nothing(checker):
    model = build("g (float[8] x) => (float[8] y) { a = Exp(x) n = Neg(a) y = Sqrt(n) }")
    result = checker.check(model, targets=["native"])
    assert (result.verdict, codes(result.targets[0])[0]) == ("untestable", "needs-inputs")


def test_sizes_that_the_reference_rejects_are_left_out_and_listed(checker):
    model = build("g (float[b,n] x) => (float[8] y) <int64[1] s = {8}> { t = Tanh(x) y = Reshape(t, s) }")
    result = checker.check(model, targets=["native"])
    assert (result.verdict, len(result.cases)) == ("match", 2)
    assert "x [2, 33]" in result.cases[-1].notes[0]


@pytest.mark.parametrize(("observed", "status"), [(np.tanh, "match"), (np.zeros_like, "mismatch")])
def test_what_an_app_captured_is_under_test(checker, tmp_path, observed, status):
    save(tmp_path / "model.onnx", "g (float[8] x) => (float[8] y) { [tanh] y = Tanh(x) }")
    write_data_set(tmp_path, 0, input={"x": normal(8)}, observed={"y": observed(normal(8))})
    result = checker.check(tmp_path, targets=["cpu"])
    assert [(target.id, target.status) for target in result.targets] == [("cpu", "match"), ("captured", status)]
    assert [culprit.node for culprit in result.culprits] == ["tanh"] * (status == "mismatch")


def test_the_api_works_inside_a_running_event_loop_and_asserts_with_the_report(warm_workers):
    async def main():
        parity.assert_parity(build(CPU_ONLY), targets=["web"], runs=1)

    with pytest.raises(AssertionError, match=r"FALLBACK(.|\n)*Hardmax 'hardmax' \(no kernel\)"):
        asyncio.run(main())
