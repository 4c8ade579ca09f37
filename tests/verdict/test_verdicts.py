"""Models that are easy to misjudge, and their relatives. Each about.json has the right answer."""

import json
import shutil

import numpy as np
import onnx
import pytest
import tools
from support import CASES, TESTS, build, codes, normal

import parity
from parity.checker import engine_of
from parity.locate.thrower import named_in
from parity.model.cases import write_data_set
from parity.records.jobs import Event, Loaded, Run

VERDICTS = TESTS / "verdicts"
ABOUT = {path.parent.name: json.loads(path.read_bytes()) for path in sorted(VERDICTS.glob("*/about.json"))}
NATIVE = {"targets": ["native"], "runs": 1, "allow_fallback": "all"}
# The WebGPU kernel ignores block_size on a vector, so this node is wrong on every adapter.
WRONG = "[wrong] bias = DequantizeLinear<axis=0, block_size=4>(q, scale)"
WEIGHTS = {"q": np.arange(1, 9, dtype="i1"), "scale": np.array([0.25, 3], "f4")}
X = normal(8)


def on_an_older_release(name):
    return any("@" in word and not word.endswith("1.31.1") for word in ABOUT[name]["args"])


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.slow] * on_an_older_release(name)) for name in ABOUT]
)
def test_each_case_gives_its_status_culprits_and_findings(checker, name):
    about = ABOUT[name]
    flags = list(zip(about["args"][::2], about["args"][1::2], strict=True))
    options = {flag[2:].replace("-", "_"): value for flag, value in flags if flag != "-t"}
    result = checker.check(VERDICTS / name, targets=[value for flag, value in flags if flag == "-t"] or None, **options)
    for target in result.targets:
        named = sorted(culprit.node for culprit in result.culprits if culprit.target == target.id)
        assert (target.status, named) == (about["status"], named if about["culprits"] is None else about["culprits"])
        assert set(about["findings"]) <= set(codes(target))
        assert "unknown" not in codes(target)


@pytest.mark.slow
def test_attention_whose_output_is_wrong_stays_a_mismatch_though_its_cache_is_excused(checker):
    assert checker.check(VERDICTS / "gqa_right_padded", targets=["web@1.24.3"]).verdict == "mismatch"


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
    return build(text, count=np.int64(count), **WEIGHTS)


SCAN = f"""g (float[8] x) => (float[8] y, float[8,3] rows) {{
    [scan] y, rows = Scan(x, table) <num_scan_inputs = 1, scan_input_directions = [1], scan_output_axes = [1],
        body = round (float[8] state, float[8] item) => (float[8] t, float[8] row) {{
            {WRONG} s = Add(state, bias) t = Mul(s, item) row = Neg(s) }}> }}"""
FUNCTION = """g (float[8] x) => (float[8] y) { [call] y = local.Biased<size = 4>(x, q, scale) }
    <domain: "local", opset_import: ["": 21]> Biased <size> (v, a, b) => (w) {
        [wrong] bias = DequantizeLinear<axis = 0, block_size: int = @size>(a, b) w = Add(v, bias) }"""
NESTED = f"""[branch] s = If(go) <then_branch = yes () => (float[8] a) {{ {WRONG} a = Add(state, bias) }},
    else_branch = no () => (float[8] b) {{ b = Neg(state) }}>"""


@pytest.mark.parametrize(
    ("model", "within"),
    [
        (loop(3), ("loop",)),
        (loop(40), ("loop",)),
        (loop(2, f'{WRONG} n, "", spread = LayerNormalization(state, state) s = Add(n, bias)'), ("loop",)),
        (loop(2, NESTED), ("loop", "branch")),
        (build(SCAN, table=normal(3, 8), **WEIGHTS), ("scan",)),
        (build(FUNCTION, **WEIGHTS), ("call",)),
    ],
    ids=["loop", "long loop", "skipped output", "branch in a loop", "scan", "function"],
)
def test_a_wrong_node_is_named_inside_whatever_holds_it(checker, model, within):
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
def test_a_wrong_node_is_not_lost_among_branches(checker, body):
    model = build(
        f"g (float[8] x) => (float[8] y) {{ {body} }}", limit=np.float32(23), almost=np.float32(1.004), **WEIGHTS
    )
    result = checker.check(model, {"x": X}, replay="always", **NATIVE)
    assert (result.verdict, [(each.node, each.op) for each in result.culprits]) == (
        "mismatch",
        [("wrong", "DequantizeLinear")],
    )
    assert "wrong" in result.targets[0].way_out.cpu_nodes


def test_a_node_forced_to_the_cpu_stays_there_when_its_loop_is_replayed(checker):
    assert checker.check(loop(2), {"x": X}, replay="always", **NATIVE).targets[0].way_out.cpu_nodes == ("wrong",)


def test_healthy_loops_pass_with_every_iteration_judged(checker):
    result = checker.check(loop(5, "s = Exp(state)"), {"x": X}, replay="always", **NATIVE)
    assert (result.verdict, result.targets[0].replay.judged, result.targets[0].replay.skipped) == ("match", 20, ())
    scan = build(SCAN.replace(WRONG, "bias = Abs(item)"), table=normal(3, 8))
    assert checker.check(scan, {"x": X}, replay="always", **NATIVE).verdict == "match"


def test_every_node_that_throws_is_named_with_a_wrong_one_after_them(checker):
    conv = "Conv<group = 2, kernel_shape = [1, 1, 1]>"
    text = f"""g (float[1,2,2,2,8] x) => (float[1,2,2,2,8] y) {{
        [first] a = {conv}(x, w) b = Tanh(a) [second] c = {conv}(b, w) {WRONG} y = Add(c, bias) }}"""
    result = checker.check(build(text, w=normal(2, 1, 1, 1, 1), **WEIGHTS), **NATIVE)
    assert [(each.node, each.throws) for each in result.culprits] == [
        ("first", True),
        ("second", True),
        ("wrong", False),
    ]
    assert (result.verdict, "way-out" in codes(result.targets[0])) == ("error", True)


@pytest.mark.parametrize("to", [onnx.TensorProto.BFLOAT16, onnx.TensorProto.STRING])
def test_a_node_with_no_kernel_is_named_though_its_result_could_not_be_read_and_the_rest_is_judged(checker, to):
    text = (
        f"g (float[8] x) => (float[8] y) {{ [cast] a = Cast<to={to}>(x) b = Cast<to=1>(a) {WRONG} y = Add(b, bias) }}"
    )
    result = checker.check(build(text, **WEIGHTS), {"x": X}, targets="web@1.31.1")
    assert [(each.node, each.throws) for each in result.culprits] == [("cast", True), ("wrong", False)]
    assert result.culprits[0].reason.startswith("throws: Provider type for Cast")


def test_nodes_that_throw_on_different_data_sets_are_each_named(checker):
    text = """g (float[n,4] a, float[m,4] b) => (float[1,4] y) {
        [first] p = ReduceMax(a, axes) [second] q = ReduceMax(b, axes) y = Max(p, q) }"""
    full, empty = normal(2, 4), normal(0, 4)
    inputs = [{"a": empty, "b": full}, {"a": full, "b": empty}]
    result = checker.check(build(text, axes=np.array([0])), inputs, **NATIVE)
    assert [[each.node for each in case.culprits] for case in result.cases] == [["first"], ["second"]]


def padded_attention(settings, outputs="y"):
    text = f"""g (float[2,4,64] q, float[2,4,32] k, float[2,4,32] v, int32[2] last, int32 total) => ({outputs}) {{
        [attend] a, keys, values = com.microsoft.GroupQueryAttention<num_heads=2, kv_num_heads=1, {settings}>(
            q, k, v, "", "", last, total) y = Tanh(a) }}"""
    rows = {"q": normal(2, 4, 64), "k": normal(2, 4, 32, seed=1), "v": normal(2, 4, 32, seed=2)}
    return build(text), {**rows, "last": np.int32([3, 1]), "total": np.array(4, "i4")}


def test_what_padding_tokens_attend_to_is_not_compared_but_their_neighbours_are(checker):
    result = checker.check(*padded_attention("local_window_size=2"), replay="always", keep_outputs=True, **NATIVE)
    on_cpu = checker.check(*padded_attention("local_window_size=2"), targets="cpu", keep_outputs=True)
    assert not np.allclose(result.targets[0].tensors["y"][1, 2:], on_cpu.targets[0].tensors["y"][1, 2:], atol=1e-2)
    assert result.verdict == "match"
    capped = checker.check(*padded_attention("softcap=1.5"), **NATIVE)  # WebGPU ignores it.
    assert (capped.verdict, [each.node for each in capped.culprits]) == ("mismatch", ["attend"])


def test_a_wrong_output_of_a_node_counts_only_where_it_is_read(checker):
    for outputs, named in (("y", []), ("y, keys", ["attend"])):  # With a window and no past, the caches stay empty.
        result = checker.check(*padded_attention("local_window_size=3", outputs), replay="always", **NATIVE)
        assert (result.ok, [each.node for each in result.culprits]) == (not named, named)


@pytest.mark.parametrize(("guard", "named"), [(0, []), (1, ["soft"])])
def test_zeros_in_place_of_nan_are_a_fault_only_where_the_outputs_tell_them_apart(checker, guard, named):
    text = """g (float[2,8] x) => (float[2,8] y) {
        a = Add(x, mask) [soft] s = Softmax(a) lost = IsNaN(s) y = Where(lost, guard, s) }"""
    model = build(text, mask=np.float32([[0], [-np.inf]]), guard=np.float32(guard))
    result = checker.check(model, replay="always", **NATIVE)
    assert (result.ok, [each.node for each in result.culprits]) == (not named, named)


def test_a_sum_that_overflows_on_a_wrong_nodes_values_is_no_second_culprit(checker):
    text = f"g (float[8] x) => (float[1,8] y) {{ {WRONG} a = Mul(x, bias) b = Mul(a, huge) y = MatMul(b, w) }}"
    model = build(text, huge=np.full((1, 8), 1e30, "f4"), w=normal(8, 8) * 1e30, **WEIGHTS)
    assert [each.node for each in checker.check(model, {"x": X}, **NATIVE).culprits] == ["wrong"]


def test_a_wrong_node_that_does_not_reach_the_inexact_elements_leaves_a_match(checker):
    text = f"""g (float[8] x) => (float[17] y) {{
        {WRONG} b = Sigmoid(bias) masked = Min(b, floor) e = Exp(x) l = Log(e) tiny = Sub(l, x)
        y = Concat<axis = 0>(tiny, masked, large) }}"""
    result = checker.check(build(text, floor=np.float32(-1), large=np.full(1, 99, "f4"), **WEIGHTS), {"x": X}, **NATIVE)
    assert (result.verdict, result.targets[0].replay is not None) == ("match", True)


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


def test_lost_half_precision_is_a_culprit_only_where_it_matters(monkeypatch):
    monkeypatch.setenv("VK_DRIVER_FILES", str(tools.lavapipe_driver()))  # SwiftShader has no float16.
    text = """g (float16[1,4096] x, float16[1,64] z) => (float16[1,64] y) {
        [long_sum] s = MatMul(x, w) m = Mul(s, share) t = Tanh(z) e = Exp(t) y = Add(e, m) }"""
    inputs = {"x": (1 + np.abs(normal(1, 4096)) / 9).astype("f2"), "z": normal(1, 64).astype("f2")}
    w = (1 + np.abs(normal(4096, 64)) / 9).astype("f2")
    with parity.Checker("native") as own:
        faint, plain = (build(text, w=w, share=np.float16(share)) for share in (1e-6, 1e-3))
        result = own.check(faint, inputs)
        assert (result.verdict, result.culprits, "imprecise" in codes(result.targets[0])) == ("rounding", (), True)
        for result in (own.check(faint, inputs, replay="always"), own.check(plain, inputs)):
            assert (result.verdict, [each.node for each in result.culprits]) == ("mismatch", ["long_sum"])


def test_a_half_precision_node_that_ruins_a_few_elements_of_many_is_a_culprit(monkeypatch):
    monkeypatch.setenv("VK_DRIVER_FILES", str(tools.lavapipe_driver()))
    text = f"g (float16[4000000] x) => (float16[4000008] y) {{ {WRONG} y = Concat<axis = 0>(x, bias) }}"
    model = build(text, q=WEIGHTS["q"], scale=np.array([0.25, 0.5], "f2"))
    result = parity.check(model, {"x": normal(4_000_000).astype("f2")}, **NATIVE)
    assert result.targets[0].outputs[0].relative_l2 < 5e-3
    assert (result.verdict, [each.node for each in result.culprits]) == ("mismatch", ["wrong"])


def test_lost_half_precision_is_not_blamed_for_a_fault_among_other_nodes(monkeypatch):
    monkeypatch.setenv("VK_DRIVER_FILES", str(tools.lavapipe_driver()))
    # JSEP splits on the CPU, and the copy of one part overwrites another. Its Resize has float16 coordinates.
    text = """g (float16[1,257,4,16] x, float16[1,1,4,16] s, float16[1,1,8,99] z)
        => (float16[1,1,4,16] q, float16[1,128,4,16] k, float16[1,128,4,16] v, float16[1,1,8,128] y) {
        [split] q, a, b = Split<axis = 1>(x, parts) [mul] k = Mul(a, s) [relu] v = Relu(b)
        [resize] r = Resize<mode = "linear", coordinate_transformation_mode = "align_corners">(z, "", "", size)
        m = Mul(r, share) t = Tanh(other) y = Add(m, t) }"""
    shapes = {"x": (1, 257, 4, 16), "s": (1, 1, 4, 16), "z": (1, 1, 8, 99)}
    inputs = {name: normal(*shape, seed=ord(name)).astype("f2") for name, shape in shapes.items()}
    weights = {"parts": [1, 128, 128], "size": [1, 1, 8, 128], "other": normal(1, 1, 8, 128).astype("f2")}
    with parity.Checker("web:jsep", browser="firefox") as own:
        result = own.check(build(text, 18, share=np.float16(0.002), **weights), inputs)
        assert (result.verdict, result.culprits) == ("mismatch", ())
        assert {"needs-context", "imprecise"} <= set(codes(result.targets[0]))
        assert result.targets[0].replay.subgraph == ("split", "mul", "relu")
        result = own.check(build(text, 18, share=np.float16(100), **weights), inputs)
        assert [each.node for each in result.culprits] == ["resize"]  # Here its error is the output's.


def test_a_shader_that_does_not_compile_is_laid_to_its_own_node_and_not_a_later_one(monkeypatch):
    monkeypatch.setenv("VK_DRIVER_FILES", str(tools.lavapipe_driver()))
    text = """g (float16[1,1,4,4] x) => (float16[1,1,8,8] y) {
        [cubic] r = Resize<mode = "cubic">(x, "", scales) [later] y = Mul(r, r) }"""
    model = build(text, scales=np.array([1, 1, 2, 2], "f4"))
    assert [each.node for each in parity.check(model, **NATIVE).culprits] == ["cubic"]
    late = "while running Mul node. Name:'later' Status Message: [Invalid ShaderModule \"ResizeBiCubic\"] is invalid"
    assert named_in(Run(Loaded((Event("thrown", late),))), model.graph.node).name == "cubic"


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


def test_the_chosen_reference_is_also_that_of_replay(checker):
    model = build(f"g (float[8] x) => (float[8] y) {{ {WRONG} y = Add(x, bias) }}", **WEIGHTS)
    result = checker.check(model, reference="native", replay="always", **NATIVE)
    assert (result.verdict, result.culprits, result.targets[0].replay.judged) == ("match", (), 2)


def test_a_name_with_a_line_break_is_not_said_to_have_been_forced_to_the_cpu(checker):
    model = build(f"g (float[8] x) => (float[8] y) {{ {WRONG} y = Add(x, bias) }}", **WEIGHTS)
    model.graph.node[0].name = "two\nlines"
    result = checker.check(model, **NATIVE)
    assert [each.node for each in result.culprits] == ["two\nlines"]
    assert not any("does not cure" in finding.message for finding in result.targets[0].findings)


def test_a_reproduction_that_cannot_be_saved_costs_no_verdict(checker, tmp_path):
    (tmp_path / "file").touch()
    engine = engine_of(checker)
    result = engine.check(
        [CASES / "dequant_blocked_1d"], None, engine.options.updated(repro=tmp_path / "file" / "in", **NATIVE)
    )
    assert (result.verdict, [each.op for each in result.culprits]) == ("mismatch", ["DequantizeLinear"])
    assert [each.severity for each in result.targets[0].findings if each.code == "repro"] == ["warning"]
