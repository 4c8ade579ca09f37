"""`fix` on real faults, each on an exact release. The about.json of a case has its report."""

import json

import ml_dtypes
import numpy as np
import onnx
import pytest
from support import CASES, JSEP_1_31, NATIVE_0_4, build, normal, save, valid_json
from support.fixing_models import half_hifigan, wrong_weights
from support.rewriting import on_cpu

import parity
from parity.checker import engine_of
from parity.graph.rewrites import RULES
from parity.workflows.faults.fix import fix_model

DQ = "[dq] b = DequantizeLinear<axis=0, block_size=4>(q, s)"
FUSED = """g (float[1,2,2,2,8] x) => (float[1,2,2,2,8] y) {
    [fused] y = com.microsoft.FusedConv<activation="Tanh", group=2, kernel_shape=[1,1,1]>(x, w) }"""


@pytest.fixture
def out(tmp_path):
    return tmp_path / "mended" / "fixed.onnx"


@pytest.fixture
def fix(checker, out):
    def run(model, inputs=None, gpu=False, engine=engine_of(checker), **options):  # noqa: B008
        options = engine.options.updated(**{"targets": NATIVE_0_4, **options})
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
    assert sorted(rules(fixed)) == [("conv", "split-groups"), ("dq", "fold-constant")]
    assert onnx.load(path) == model
    onnx.checker.check_model(new, full_check=True)
    assert (new.graph.input, new.graph.output) == (model.graph.input, model.graph.output)
    assert [each for each in new.metadata_props if not each.key.startswith("parity")] == list(model.metadata_props)
    assert model.graph.initializer[-1] in new.graph.initializer
    feeds = {"x": normal(3, 2, 7, 2, 8)}
    np.testing.assert_allclose(on_cpu(new, feeds)["y"], on_cpu(model, feeds)["y"], rtol=1e-4, atol=1e-4)
    assert list(out.parent.iterdir()) == [out]


def test_a_graph_that_only_jsep_gets_wrong_stays_wholly_on_the_gpu(fix, checker, out):
    case = CASES / "dequant_uint8_below_zero_point"
    assert fix(case, targets=JSEP_1_31).after == "match"
    assert checker.check(out, case / "test_data_set_0", targets=JSEP_1_31, allow_fallback="none").ok


def test_a_pool_that_rounds_up_stays_one_node_at_free_sizes(fix):
    text = """g (float[1,2,h,w] x) => (float[1,2,a,b] y) {
        [pool] y = AveragePool<kernel_shape=[3,3], strides=[2,2], ceil_mode=1, count_include_pad=1>(x) }"""
    fixed = fix(build(text), {"x": normal(1, 2, 8, 8)}, targets=JSEP_1_31)
    assert (fixed.ok, rules(fixed), fixed.nodes.after) == (True, [("pool", "ceil-as-pads")], 1)


def test_a_table_of_4_bits_is_mended_on_a_build_that_has_no_cast_from_them(fix, tmp_path, out):
    random, rows = np.random.default_rng(0), 2**15  # Large enough to stay in its file.
    table, zeros = (random.integers(0, 16, (rows, width)).astype(ml_dtypes.uint4) for width in (64, 2))
    text = """g (int64[n] ids) => (float[n,64] y) {
        [embed] y = com.microsoft.GatherBlockQuantized<block_size=32>(table, ids, scales, zeros) }"""
    path = save(tmp_path / "model.onnx", text, table=table, scales=normal(rows, 2), zeros=zeros)
    fixed = fix(path, targets="web:jsep@1.22.0-dev.20250409-89f8206ba4", runs=1)
    assert (fixed.before, fixed.after, rules(fixed)) == ("mismatch", "match", [("embed", "unpack-table")])
    assert out.stat().st_size < 1.01 * path.stat().st_size


def test_a_fused_operator_is_taken_apart_and_then_its_part_is_mended(fix):
    fixed = fix(build(FUSED, w=normal(2, 1, 1, 1, 1)), runs=1)
    assert (fixed.before, fixed.after) == ("error", "match")
    assert [each.rule for each in fixed.rewrites] == ["unfuse-conv", "depth-as-channels"]


def test_taking_an_operator_apart_is_not_kept_where_it_cures_nothing(fix, monkeypatch):
    for name in set(RULES) - {"unfuse-conv"}:
        monkeypatch.delitem(RULES, name)
    fixed = fix(build(FUSED, w=normal(2, 1, 1, 1, 1)), runs=1)
    assert (fixed.changed, [each.node for each in fixed.left]) == (False, ["fused"])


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
    fixed = fix(build(text), {"x": normal(*shape)}, targets=JSEP_1_31)
    assert (fixed.before, fixed.after) == ("error", "match")


def test_gpu_moves_what_the_runtime_put_in_place_of_an_operator(fix):
    model = build("g (float[2,4] x) => (float[2,4] y) { a = Tanh(x) [mish] y = Mish(a) }")
    fixed = fix(model, gpu=True, runs=1, targets=JSEP_1_31)
    assert (fixed.ok, fixed.targets[0].before.on_cpu, fixed.targets[0].after.on_cpu) == (True, 1, 0)
    assert rules(fixed) == [("mish", "by-arithmetic")]


class TestHalfPrecision:
    """On lavapipe, which has shader-f16."""

    @pytest.fixture
    def engine(self, lavapipe):
        with parity.Checker(NATIVE_0_4) as checker:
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
