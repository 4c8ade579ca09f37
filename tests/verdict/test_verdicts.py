"""Models that are easy to misjudge, and their relatives. Each about.json has the right answer."""

import shutil

import numpy as np
import onnx
import pytest
from support import LEAKY, TESTS, WEB_1_31, build, codes, normal
from support.planted import Kernel

import parity
from parity.checker import engine_of
from parity.model.cases import write_data_set

VERDICTS = TESTS / "verdicts"
NATIVE = {"targets": ["native"], "runs": 1, "allow_fallback": "all"}
WRONG = "[wrong] bias = LeakyRelu<alpha=0.5>(x)"  # Under the fixture `wrong_kernel`.
X = normal(8)


def test_unspecified_rows_are_followed_through_later_nodes(checker, tmp_path):
    folder = shutil.copytree(VERDICTS / "gqa_right_padded", tmp_path / "case")
    model = onnx.load(folder / "model.onnx")
    model.graph.node.append(onnx.helper.make_node("Transpose", ["keys"], ["turned"], "turn"))
    model.graph.output[1].CopyFrom(onnx.helper.make_tensor_value_info("turned", 1, [16, 6, 1, 3]))
    onnx.save(model, folder / "model.onnx")
    assert checker.check(folder, targets=["native"], replay="always").verdict == "match"


def loop(count, body=f"{WRONG} s = Add(state, bias)"):
    text = f"""g (float[8] x) => (float[8] y, float[n,8] steps) {{
        [loop] y, steps = Loop(count, "", x) <
            body = round (int64 i, bool go, float[8] state) => (bool on, float[8] t, float[8] row) {{
            on = Identity(go) {body} t = Tanh(s) row = Neg(s) }}> }}"""
    return build(text, count=np.int64(count))


SCAN = f"""g (float[8] x) => (float[8] y, float[8,3] rows) {{
    [scan] y, rows = Scan(x, table) <num_scan_inputs = 1, scan_input_directions = [1], scan_output_axes = [1],
        body = round (float[8] state, float[8] item) => (float[8] t, float[8] row) {{
            {WRONG} s = Add(state, bias) t = Mul(s, item) row = Neg(s) }}> }}"""
FUNCTION = """g (float[8] x) => (float[8] y) { [call] y = local.Biased<slope = 0.5>(x) }
    <domain: "local", opset_import: ["": 21]> Biased <slope> (v) => (w) {
        [wrong] bias = LeakyRelu<alpha: float = @slope>(v) w = Add(v, bias) }"""
NESTED = f"""[branch] s = If(go) <then_branch = yes () => (float[8] a) {{ {WRONG} a = Add(state, bias) }},
    else_branch = no () => (float[8] b) {{ b = Neg(state) }}>"""


@pytest.mark.parametrize(
    ("model", "within"),
    [
        (loop(3), ("loop",)),
        (loop(40), ("loop",)),
        (loop(2, f'{WRONG} n, "", spread = LayerNormalization(state, state) s = Add(n, bias)'), ("loop",)),
        (loop(2, NESTED), ("loop", "branch")),
        (build(SCAN, table=normal(3, 8)), ("scan",)),
        (build(FUNCTION), ("call",)),
    ],
    ids=["loop", "long loop", "skipped output", "branch in a loop", "scan", "function"],
)
def test_a_wrong_node_is_named_inside_whatever_holds_it(checker, wrong_kernel, model, within):
    result = checker.check(model, {"x": X}, **NATIVE)
    assert [(each.node, each.within) for each in result.culprits] == [("wrong", within)]
    assert (result.verdict, "wrong" in result.targets[0].way_out.cpu_nodes) == ("mismatch", True)


def branch(condition, taken, name="branch"):
    return f"""{condition} [{name}] y = If(flag) <then_branch = yes () => (float[8] a) {{ {taken} }},
        else_branch = no () => (float[8] b) {{ b = Identity(x) }}>"""


TRUE = "flag = Constant<value = bool {1}>()"


@pytest.mark.parametrize(
    "body",
    [
        branch(TRUE, f"{WRONG} a = Add(x, bias)", "wrong"),
        branch(f"{WRONG} top = ReduceMax<keepdims = 0>(bias) flag = Greater(top, limit)", "a = Mul(x, almost)"),
    ],
    ids=["named like its If", "before a condition"],
)
def test_a_wrong_node_is_not_lost_among_branches(checker, wrong_kernel, body):
    model = build(f"g (float[8] x) => (float[8] y) {{ {body} }}", limit=1.5 * X.max(), almost=np.float32(1.004))
    result = checker.check(model, {"x": X}, replay="always", **NATIVE)
    assert (result.verdict, [(each.node, each.op) for each in result.culprits]) == (
        "mismatch",
        [("wrong", "LeakyRelu")],
    )
    assert "wrong" in result.targets[0].way_out.cpu_nodes


def test_a_node_forced_to_the_cpu_stays_there_when_its_loop_is_replayed(checker, wrong_kernel):
    assert checker.check(loop(2), {"x": X}, replay="always", **NATIVE).targets[0].way_out.cpu_nodes == ("wrong",)


def test_healthy_loops_pass_with_every_iteration_judged(checker):
    result = checker.check(loop(5, "s = Exp(state)"), {"x": X}, replay="always", **NATIVE)
    assert (result.verdict, result.targets[0].replay.judged, result.targets[0].replay.skipped) == ("match", 20, ())
    scan = build(SCAN.replace(WRONG, "bias = Abs(item)"), table=normal(3, 8))
    assert checker.check(scan, {"x": X}, replay="always", **NATIVE).verdict == "match"


def test_every_node_that_throws_is_named_with_a_wrong_one_after_them(checker, plant):
    plant(Kernel("Elu", throws=True), Kernel())
    text = f"""g (float[8] x) => (float[8] y) {{
        [first] a = Elu(x) b = Tanh(a) [second] c = Elu(b) {WRONG} y = Add(c, bias) }}"""
    result = checker.check(build(text), **NATIVE)
    assert [(each.node, each.throws) for each in result.culprits] == [
        ("first", True),
        ("second", True),
        ("wrong", False),
    ]
    assert (result.verdict, "way-out" in codes(result.targets[0])) == ("error", True)


@pytest.mark.parametrize("to", [onnx.TensorProto.BFLOAT16, onnx.TensorProto.STRING])
def test_a_node_with_no_kernel_is_named_though_its_result_could_not_be_read_and_the_rest_is_judged(
    checker, wrong_kernel, to
):
    text = (
        f"g (float[8] x) => (float[8] y) {{ [cast] a = Cast<to={to}>(x) b = Cast<to=1>(a) {WRONG} y = Add(b, bias) }}"
    )
    result = checker.check(build(text), {"x": X}, targets=WEB_1_31)
    assert [(each.node, each.throws) for each in result.culprits] == [("cast", True), ("wrong", False)]
    assert result.culprits[0].reason.startswith("throws: Provider type for Cast")


def test_a_sum_that_overflows_on_a_wrong_nodes_values_is_no_second_culprit(checker, wrong_kernel):
    text = f"g (float[8] x) => (float[1,8] y) {{ {WRONG} a = Mul(x, bias) b = Mul(a, huge) y = MatMul(b, w) }}"
    model = build(text, huge=np.full((1, 8), 1e30, "f4"), w=normal(8, 8) * 1e30)
    assert [each.node for each in checker.check(model, {"x": X}, **NATIVE).culprits] == ["wrong"]


def test_a_wrong_node_that_does_not_reach_the_inexact_elements_leaves_a_match(checker, wrong_kernel):
    text = f"""g (float[8] x) => (float[17] y) {{
        {WRONG} b = Sigmoid(bias) masked = Min(b, floor) e = Exp(x) l = Log(e) tiny = Sub(l, x)
        y = Concat<axis = 0>(tiny, masked, large) }}"""
    model = build(text, floor=np.float32(-1), large=np.full(1, 99, "f4"))
    result = checker.check(model, {"x": X}, **NATIVE)
    assert (result.verdict, result.targets[0].replay is not None) == ("match", True)
    assert [each.node for each in checker.check(model, {"x": X}, replay="always", **NATIVE).culprits] == ["wrong"]


@pytest.mark.parametrize(
    "body",
    ["w = Cast<to = 1>(stored) y = Add(x, w)", branch(TRUE, "w = Cast<to = 1>(stored) a = Add(x, w)")],
    ids=["flat", "branch"],
)
def test_half_precision_that_reaches_no_output_widens_no_envelope(checker, body):
    text = f"g (float[8] x) => (float[8] y) {{ {body} }}"
    model = build(text, stored=np.ones(8, "f2"), unused=np.ones(8, "f2"))
    assert checker.check(model, {"x": X}, expected={"y": X + 1}, targets=["cpu"]).verdict == "match"
    assert checker.check(model, {"x": X}, expected={"y": (X + 1) * 1.1}, targets=["cpu"]).verdict == "mismatch"


def test_a_half_precision_node_that_ruins_a_few_elements_of_many_is_a_culprit(lavapipe, plant):
    plant(Kernel(factor=1.4, dtype="float16"))
    text = (
        f"g (float16[4000000] many, float16[8] x) => (float16[4000008] y) {{ {WRONG} y = Concat<axis=0>(many, bias) }}"
    )
    result = parity.check(build(text), {"many": normal(4_000_000).astype("f2"), "x": X.astype("f2")}, **NATIVE)
    assert result.targets[0].outputs[0].relative_l2 < 5e-3
    assert (result.verdict, [each.node for each in result.culprits]) == ("mismatch", ["wrong"])


ONES, HALF_ONES = np.ones(8, "f4"), np.ones(8, "f2")


@pytest.mark.parametrize(
    ("nodes", "weight"),
    [
        ("[bad] y = com.microsoft.SkipLayerNormalization(x, x, w)", HALF_ONES),
        ("[bad] y = com.microsoft.BiasGelu<is_causal = 1>(x, w)", ONES),
        ("a = com.microsoft.FastGelu(x) [bad] y = Add(a, w)", HALF_ONES),
        ("a = com.microsoft.FastGelu(x) [bad] y = Add(a, w)", ONES[:5]),
        ("a = SimplifiedLayerNormalization(x, x) [bad] y = Add(a, w)", HALF_ONES),
        ("[bad] y = Gelu<unheard_of = 1>(w)", ONES),
    ],
)
def test_an_invalid_node_is_named_also_among_operators_that_only_the_runtime_knows(checker, nodes, weight):
    model = build(f"g (float[1,1,8] x) => (float[1,1,8] y) {{ {nodes} }}", w=weight)
    result = checker.check(model, runs=1)
    assert result.culprits == ()
    for target in result.targets:
        assert (target.status, codes(target)) == ("error", ["invalid-model"])
        assert "bad" in target.findings[0].message and "Simplified" not in target.findings[0].message


@pytest.mark.parametrize(
    ("signature", "node"), [("float[8] y", "SimplifiedLayerNormalization(x, x)"), ("float[] y", "Neg(x)")]
)
def test_what_only_the_checker_minds_does_not_hide_a_missing_kernel(checker, signature, node):
    model = build(f"g (float[8] x, int16[2] i) => ({signature}, int16[2] j) {{ y = {node} [short] j = Relu(i) }}")
    result = checker.check(model, **NATIVE)
    assert ([each.node for each in result.culprits], codes(result.targets[0])[0]) == (["short"], "unsupported-type")


def test_an_operator_that_no_runtime_has_is_neither_invalid_nor_a_kernel_that_threw(checker):
    result = checker.check(build("g (float[8] x) => (float[8] y) { y = local.Custom(x) }"), runs=1)
    assert [codes(target)[0] for target in result.targets] == ["load-error", "load-error"]


def test_expected_outputs_must_fit_the_model_and_tensors_are_kept_on_request(checker):
    model = build("g (float[8] x) => (float[8] y) { y = Neg(x) }")
    result = checker.check(model, {"x": X}, expected={"y": -X.astype("f8")}, keep_outputs=True, targets=["cpu"])
    assert (result.verdict, result.cases[0].reference) == ("match", "stored")
    assert np.array_equal(result.targets[0].tensors["y"], -X) and "tensors" not in result.to_json()
    with pytest.raises(parity.UsageError, match="Unknown output 'z'"):
        checker.check(model, {"x": X}, expected={"z": X}, targets=["cpu"])
    with pytest.raises(parity.UsageError, match="'x' is missing"):
        checker.check(model, expected={"y": X}, targets=["cpu"])


def test_a_sound_int8_export_is_within_its_envelope_of_the_original(checker, tmp_path):
    text = """g (float[16,64] x) => (float[16,64] y) { q, s, z = DynamicQuantizeLinear(x) p = MatMulInteger(q, w, z)
        f = Cast<to = 1>(p) m = Mul(s, step) y = Mul(f, m) }"""
    w, x = np.random.default_rng(0).integers(-63, 63, (64, 64), "i1"), normal(16, 64)
    write_data_set(tmp_path, 0, input={"x": x}, output={"y": x @ w * np.float32(0.01)})
    for step, status in ((0.01, "rounding"), (0.012, "mismatch")):
        onnx.save(build(text, w=w, step=np.float32(step)), tmp_path / "model.onnx")
        (target,) = checker.check(tmp_path, targets=["cpu"]).targets
        assert (target.status, 0.005 < target.outputs[0].envelope < 0.1) == (status, True)
    assert [(each.code, each.severity) for each in target.findings] == [("reference-differs", "error")]


def test_exact_integer_products_are_right_though_this_cpu_may_saturate_them(checker):
    a, b = np.full((2, 64), 255, "u1"), np.full((64, 4), 127, "i1")
    model = build("g (uint8[2,64] a) => (int32[2,4] y) { [product] y = MatMulInteger(a, b) }", b=b)
    result = checker.check(model, {"a": a}, targets=["web:wasm"], replay="always", keep_outputs=True)
    (target,) = result.targets
    assert np.array_equal(target.tensors["y"], a.astype("i4") @ b) and result.culprits == ()
    assert ("cpu-saturates" in codes(target)) == (target.status != "match")


def test_the_chosen_reference_is_also_that_of_replay(checker, wrong_kernel):
    model = build(f"g (float[8] x) => (float[8] y) {{ {WRONG} y = Add(x, bias) }}")
    result = checker.check(model, reference="native", replay="always", **(NATIVE | {"targets": ["web"]}))
    assert (result.verdict, result.culprits, result.targets[0].replay.judged) == ("match", (), 2)
    assert checker.check(model, replay="never", **NATIVE).verdict == "mismatch"


def test_a_name_with_a_line_break_is_not_said_to_have_been_forced_to_the_cpu(checker, wrong_kernel):
    model = build(f"g (float[8] x) => (float[8] y) {{ {WRONG} y = Add(x, bias) }}")
    model.graph.node[0].name = "two\nlines"
    result = checker.check(model, **NATIVE)
    assert [each.node for each in result.culprits] == ["two\nlines"]
    assert not any("does not cure" in finding.message for finding in result.targets[0].findings)


def test_a_reproduction_that_cannot_be_saved_costs_no_verdict(checker, wrong_kernel, tmp_path):
    (tmp_path / "file").touch()
    engine = engine_of(checker)
    result = engine.check([build(LEAKY)], None, engine.options.updated(repro=tmp_path / "file" / "in", **NATIVE))
    assert (result.verdict, [each.op for each in result.culprits]) == ("mismatch", ["LeakyRelu"])
    assert [each.severity for each in result.targets[0].findings if each.code == "repro"] == ["warning"]
