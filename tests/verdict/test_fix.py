"""`fix` from end to end. What each rule computes is in test_rewrites.py."""

import json
import os

import numpy as np
import onnx
import pytest
import tools
from support import CASES, RELU, build, normal, run_cli, save, valid_json
from support.fixing_models import half_hifigan, wrong_weights
from support.rewriting import on_cpu, rewritten

import parity
from parity.checker import engine_of
from parity.graph.rewrites import RULES, Cost, Rule
from parity.graph.rewrites.builder import require
from parity.records.fixing import Fix
from parity.report import fixing
from parity.workflows.faults.fix import fix_model

DQ = "[dq] b = DequantizeLinear<axis=0, block_size=4>(q, s)"
WRONG = f"g (float[batch,8] x) => (float[batch,8] y) {{ {DQ}\n y = Add(x, b) }}"
FUSED = """g (float[1,2,2,2,8] x) => (float[1,2,2,2,8] y) {
    [fused] y = com.microsoft.FusedConv<activation="Tanh", group=2, kernel_shape=[1,1,1]>(x, w) }"""
INT8 = """g (int64[batch] ids) => (float[batch,64] y) {
    [rows] steps = Gather(w, ids)\n x = DequantizeLinear(steps, ws)
    q, s, z = DynamicQuantizeLinear(x)\n both = Mul(s, ws)\n [product] n = MatMulInteger(q, w, z)
    f = Cast<to=1>(n)\n y = Mul(f, both) }"""
INT8_WEIGHTS = {"w": (normal(64, 64) * 30).astype("i1"), "ws": np.float32(0.01)}


@pytest.fixture
def out(tmp_path):
    return tmp_path / "mended" / "fixed.onnx"


@pytest.fixture
def fix(checker, out):
    def run(model, inputs=None, gpu=False, engine=engine_of(checker), **options):  # noqa: B008
        options = engine.options.updated(**{"targets": "native", **options})
        fixed = fix_model(engine, model, out, inputs, options, gpu=gpu)
        valid_json(fixed.to_json())
        return fixed

    return run


def rules(fixed):
    return [(each.node, each.rule) for each in fixed.rewrites]


def test_every_culprit_is_mended_and_all_else_is_kept(fix, tmp_path, out):
    text = f"""g (float[batch,2,depth,2,8] x) => (float[batch,2,depth,2,8] y) {{
        {DQ}\n z = Add(x, b)\n [conv] c = Conv<group=2, kernel_shape=[1,1,1]>(z, w)\n y = MatMul(c, big) }}"""
    model = build(text, **wrong_weights(), w=normal(2, 1, 1, 1, 1), big=normal(8, 8), unused=normal(2**18 + 1))
    onnx.helper.set_model_props(model, {"labels": "cat, dog"})
    onnx.save(model, path := tmp_path / "model.onnx")
    fixed, new = fix(path, runs=1), onnx.load(out)
    assert (fixed.before, fixed.after, fixed.changed, fixed.left) == ("error", "match", True, ())
    assert sorted(rules(fixed)) == [("conv", "depth-as-channels"), ("dq", "fold-constant")]
    assert onnx.load(path) == model
    onnx.checker.check_model(new, full_check=True)
    assert (new.graph.input, new.graph.output) == (model.graph.input, model.graph.output)
    assert new.metadata_props == model.metadata_props
    assert new.graph.initializer[-1].raw_data == model.graph.initializer[-1].raw_data
    feeds = {"x": normal(3, 2, 7, 2, 8)}
    np.testing.assert_allclose(on_cpu(new, feeds)["y"], on_cpu(model, feeds)["y"], rtol=1e-4, atol=1e-4)
    assert list(out.parent.iterdir()) == [out]


def test_a_graph_that_only_jsep_gets_wrong_stays_wholly_on_the_gpu(fix, checker, out):
    case = CASES / "dequant_uint8_below_zero_point"
    assert fix(case, targets="web:jsep").after == "match"
    assert checker.check(out, case / "test_data_set_0", targets="web:jsep", allow_fallback="none").ok


def test_external_weights_get_a_file_of_their_own(fix, tmp_path, out):
    model = build(WRONG.replace("y = Add(x, b)", "z = Add(x, b)\n y = Mul(z, w)"), **wrong_weights(), w=normal(8))
    feeds = {"x": normal(2, 8)}
    expected = on_cpu(model, feeds)["y"]
    onnx.save(model, tmp_path / "model.onnx", save_as_external_data=True, location="weights.bin", size_threshold=0)
    assert fix(tmp_path / "model.onnx", feeds).weights == ("fixed.onnx_data",)
    (tmp_path / "weights.bin").unlink()
    np.testing.assert_allclose(on_cpu(onnx.load(out), feeds)["y"], expected, rtol=1e-6)


@pytest.mark.parametrize(
    "text",
    [
        f"""g (float[8] x, bool flag) => (float[8] y) {{ y = If(flag) <
            then_branch = a () => (float[8] t) {{ {DQ}\n t = Add(x, b) }},
            else_branch = c () => (float[8] e) {{ e = Neg(x) }}> }}""",
        f"""g (float[8] x) => (float[8] y) {{ y = local.biased(x, q, s) }}
            <domain: "local", opset_import: ["": 21]> biased (x, q, s) => (y) {{ {DQ}\n y = Add(x, b) }}""",
    ],
    ids=["If", "function"],
)
def test_a_node_is_mended_inside_a_body(fix, text):
    fixed = fix(build(text, **wrong_weights()), runs=1)
    assert (fixed.before, fixed.after, fixed.rewrites[-1].op) == ("mismatch", "match", "DequantizeLinear")


def test_a_sound_model_is_written_as_it_is(fix, tmp_path, out):
    path = save(tmp_path / "model.onnx", RELU)
    fixed = fix(path)
    assert (fixed.changed, fixed.exit_code, out.read_bytes()) == (False, 0, path.read_bytes())


def test_the_input_is_never_the_output(checker, tmp_path):
    path, engine = save(tmp_path / "model.onnx", RELU), engine_of(checker)
    os.link(path, tmp_path / "link.onnx")
    with pytest.raises(parity.UsageError, match="never changes its input"):
        fix_model(engine, tmp_path, tmp_path / "link.onnx", None, engine.options.updated(targets="native"))


def only_rule(monkeypatch, build):
    for name in list(RULES):
        monkeypatch.delitem(RULES, name)
    monkeypatch.setitem(RULES, "made-up", Rule("made-up", Cost.FOLD, frozenset(), build, exact=True, moves=False))


def test_what_no_rule_cures_is_left_with_its_way_out(fix, monkeypatch, out):
    only_rule(monkeypatch, lambda site: site.again())
    fixed = fix(model := build(WRONG, **wrong_weights()), runs=1)
    (left,) = fixed.left
    assert (fixed.changed, fixed.exit_code, left.node, onnx.load(out)) == (False, 1, "dq", model)
    assert "made-up" in left.reason
    assert "forceCpuNodeNames" in left.way_out
    for text in ("\n".join(map(str, fixing.lines(fixed))), fixing.as_html(fixed), fixing.as_markdown(fixed)):
        assert "not fixed" in text.lower()
        assert "Tried without a cure" in text


def test_nodes_that_are_left_for_one_reason_share_a_row(fix, monkeypatch):
    only_rule(monkeypatch, lambda site: site.again())
    text = "g (float[4] x) => (float[4] y) { [a] s = Hardmax(x) [b] t = Hardmax(s) [c] y = Hardmax(t) }"
    fixed = fix(build(text), runs=1)
    assert [each.node for each in fixed.left] == ["a", "b", "c"]
    assert [what.partition(" on ")[0] for what, _, _ in fixing.left_rows(fixed)] == ["Hardmax 'a', 'b' and 1 more"]


def test_a_fused_operator_is_taken_apart_and_then_its_part_is_mended(fix):
    fixed = fix(build(FUSED, w=normal(2, 1, 1, 1, 1)), runs=1)
    assert (fixed.before, fixed.after) == ("error", "match")
    assert [each.rule for each in fixed.rewrites] == ["unfuse-conv", "depth-as-channels"]


def test_taking_an_operator_apart_is_not_kept_where_it_cures_nothing(fix, monkeypatch):
    for name in set(RULES) - {"unfuse-conv"}:
        monkeypatch.delitem(RULES, name)
    fixed = fix(build(FUSED, w=normal(2, 1, 1, 1, 1)), runs=1)
    assert (fixed.changed, [each.node for each in fixed.left]) == (False, ["fused"])


def test_a_rewrite_that_holds_at_the_given_size_alone_is_no_cure(fix, monkeypatch):
    model = build("g (int8[n] q, float[m] s) => (float[n] b) {" + DQ + "}")
    feeds = wrong_weights()
    only_rule(monkeypatch, lambda site: site.op("Neg", site.constant(-on_cpu(model, feeds)["b"])))
    fixed = fix(model, feeds)
    assert (fixed.changed, fixed.after) == (False, "mismatch")
    assert "not the same on the CPU" in fixed.notes[0]


def test_a_rewrite_that_is_no_cure_gives_way_to_the_next_and_costs_no_other_node_its_own(fix, monkeypatch):
    text = f"""g (int8[n] q, float[m] s) => (float[n] b, float[8] c) {{ {DQ}
        [fixed] c = DequantizeLinear<axis=0, block_size=4>(own, scales) }}"""
    feeds = wrong_weights()
    model = build(text, own=feeds["q"], scales=feeds["s"])

    def memorised(site):
        require(site.original.name == "dq")
        return site.op("Neg", site.constant(-on_cpu(model, feeds)["b"]))

    monkeypatch.setitem(RULES, "made-up", Rule("made-up", Cost.FOLD, frozenset(), memorised, exact=True, moves=False))
    fixed = fix(model, feeds)
    assert (fixed.after, {node for node, rule in rules(fixed) if rule != "made-up"}) == ("match", {"dq", "fixed"})
    assert fixed.notes == ("Not kept: made-up, as the result is not the same on the CPU.",)


@pytest.mark.parametrize(
    ("text", "shape"),
    [
        (
            "g (float[] x) => (float[] y) { y = MaxPool<kernel_shape=[2,2], strides=[2,2], ceil_mode=1>(x) }",
            (1, 2, 5, 5),
        ),
        ("g (float[n] x) => (int64[1] y) { y = ArgMax(x) }", (8,)),
    ],
    ids=["no rank", "a shader that is reused for other lengths"],
)
def test_a_node_is_mended_whatever_its_input_leaves_open(fix, text, shape):
    fixed = fix(build(text), {"x": normal(*shape)}, targets="web:jsep@1.31.1")
    assert (fixed.before, fixed.after) == ("error", "match")


def test_gpu_moves_a_quantised_product_and_says_what_that_costs(fix):
    model, options = build(INT8, **INT8_WEIGHTS), {"allow_fallback": "shape", "runs": 1}
    assert "--gpu" in fix(model, **options).left[0].reason
    assert "on made-up ids [1], and --min-cosine is 1" in fix(model, gpu=True, min_cosine=1, **options).notes[0]
    fixed = fix(model, gpu=True, **options)
    (target,) = fixed.targets
    assert fixed.after == "match"
    assert {(each.rule, each.exact) for each in fixed.rewrites} == {
        ("float-activations", False),
        ("decode-table", True),
    }
    assert 0.999 < fixed.cosine < 1
    assert target.before.on_cpu > target.after.on_cpu == 0
    assert target.before.median_ms > 0 < target.after.median_ms


def test_gpu_moves_masks_and_positions(fix):
    text = """g (float[2,n] x, bool[2,n] mask) => (float[2,n] y, float[2,n,4] e) {
        p = Softmax(x)\n nan = IsNaN(p)\n clean = Where(nan, zero, p)
        keep = GatherND(mask, rows)\n y = Where(keep, clean, zero)
        ones = Cast<to=7>(mask)\n count = CumSum(ones, one)\n place = Mul(count, ones)\n e = Gather(table, place) }"""
    model = build(text, zero=np.float32(0), rows=np.int64([[1], [0]]), one=np.int64(1), table=normal(99, 4))
    feeds = {"x": np.float32([[1, 2, 3], [-np.inf] * 3]), "mask": np.array([[1, 1, 0], [1, 0, 1]], bool)}
    fixed = fix(model, feeds, gpu=True, allow_fallback="shape")
    assert (fixed.before, fixed.after) == ("fallback", "match")
    assert {each.op for each in fixed.rewrites} >= {"IsNaN", "CumSum", "Mul"}


def test_gpu_moves_what_the_runtime_put_in_place_of_an_operator(fix):
    model = build("g (float[2,4] x) => (float[2,4] y) { a = Tanh(x) [mish] y = Mish(a) }")
    fixed = fix(model, gpu=True, runs=1, targets="web:jsep@1.31.1")
    assert (fixed.ok, fixed.targets[0].before.on_cpu, fixed.targets[0].after.on_cpu) == (True, 1, 0)
    assert rules(fixed) == [("mish", "by-arithmetic")]


def test_int64_that_may_be_large_stays_int64():
    model = build("g (int64[4] x) => (int64[4] y) { y = Add(x, one) }", one=np.int64(1))
    assert rewritten(model, "int32") is None


def test_a_type_error_of_a_converter_is_mended(fix):
    fixed = fix(build("g (float[4] x) => (float[4] y) { half = Cast<to=10>(x)\n [add] y = Add(half, x) }"), runs=1)
    assert (fixed.before, fixed.after, rules(fixed)) == ("error", "match", [("add", "match-types")])


class TestHalfPrecision:
    """On lavapipe, which has shader-f16."""

    @pytest.fixture
    def engine(self):
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("VK_DRIVER_FILES", os.fspath(tools.lavapipe_driver()))
            with parity.Checker("native") as checker:
                yield engine_of(checker)

    def test_only_the_nodes_that_overflow_are_widened(self, fix, engine):
        fixed = fix(CASES / "fp16_variance_overflow", engine=engine)
        assert (fixed.before, fixed.ok) == ("mismatch", True)
        assert [(each.op, each.rule) for each in fixed.rewrites] == [("Pow", "float32"), ("ReduceMean", "float32")]

    @pytest.mark.slow
    def test_a_vocoder_holds_at_lengths_that_were_not_given(self, fix, engine, out):
        fixed = fix(half_hifigan(16, kernels=(3,)), engine=engine, dims={"frames": 12}, runs=1)
        assert (fixed.before, fixed.ok, {each.op for each in fixed.rewrites}) == ("mismatch", True, {"ConvTranspose"})
        assert engine.check([out], None, engine.options.updated(dims={"frames": 300}, runs=1)).ok


@pytest.mark.slow
@pytest.mark.parametrize("case", sorted(path.name for path in CASES.iterdir() if not path.name.startswith("fp16")))
def test_a_case_is_mended_on_every_build_that_gets_it_wrong(fix, case):
    builds = json.loads((CASES / case / "about.json").read_text())["swiftshader"]
    for build_ in (name for name, result in builds.items() if result in ("wrong", "throws")):
        fixed = fix(CASES / case, targets=build_)
        assert (fixed.changed, fixed.ok) == (True, True), build_


def test_the_command_reports_and_exits_0(tmp_path, out):
    done = run_cli("fix", CASES / "dequant_blocked_1d", "--out", out, "-t", "native", "--json", tmp_path / "fix.json")
    assert (done.returncode, "FIXED" in done.stdout) == (0, True), done.stderr
    assert Fix.load(tmp_path / "fix.json").rewrites[0].op == "DequantizeLinear"
