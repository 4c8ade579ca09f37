"""The proof refuses a faulty rule by itself. Each of these is right on ordinary inputs of the given size."""

from dataclasses import replace

import numpy as np
import pytest
from support import build, normal
from support.rewriting import changed, objections, on_cpu

import parity
from parity.checker import engine_of
from parity.graph.rewrites import RULES, Cost, Rule, elementwise, fused, invariants, reductions, sampling, site
from parity.graph.rewrites.bounds import Interval
from parity.graph.rewrites.knowledge import Knowledge
from parity.records.jobs import Job, TensorSpec
from parity.workflows.faults.fix.proof import probes

SIBLINGS = """g (float[n,8] x, bool[1] flag) => (float[m,8] y) { y = If(flag) <
    then_branch = a () => (float[n,8] o) { h = Neg(x)\n [triangle] o = Trilu<upper=0>(h) },
    else_branch = b () => (float[1,8] o) { h = Gather(x, first)\n [triangle] o = Trilu<upper=0>(h) }> }"""
SQUEEZED = """g (float[b,1,4,8] x) => (float[n,8] y) {
    s = Squeeze(x)\n h = Hardmax<axis=-2>(s)\n y = Reshape(h, rows) }"""
CAUSAL = """g (float[b,q,8] Q, float[b,k,8] K, float[b,k,8] V) => (float[b,q,8] y) {
    y = com.microsoft.MultiHeadAttention<num_heads=2, unidirectional=1>(Q, K, V) }"""


def refusal(model, rule, feeds, ops=None, seen=None):
    """Why the proof refuses a rewrite that the given inputs do not tell from the original."""
    change = changed(model, rule, ops, seen)
    np.testing.assert_allclose(on_cpu(change.model.proto, feeds)["y"], on_cpu(model, feeds)["y"], 1e-3, 1e-4)
    found = objections(change, feeds)
    assert found
    return found[0]


def assert_proven(model, rule, feeds):
    change = changed(model, rule)
    assert change.rewrites
    assert objections(change, feeds) == []


def one_node(node, shape="b,8", opset=21, **weights):
    return build(f"g (float[{shape}] x) => (y) {{ y = {node} }}", opset, **weights)


@pytest.mark.parametrize(
    "node",
    [
        "MeanVarianceNormalization<axes=[1]>(x)",
        "LayerNormalization(x, w)",
        "Softplus(x)",
        "ReduceLogSumExp(x)",
    ],
)
def test_a_definition_that_cancels_or_overflows(node):
    model, feeds = one_node(node, w=normal(8)), {"x": normal(2, 8)}
    assert not changed(model, "function-body").rewrites
    assert "it gives" in refusal(model, replace(RULES["function-body"], ops=frozenset()), feeds)


def test_a_softplus_that_rounds_small_results_to_zero(monkeypatch):
    model, feeds = one_node("Softplus(x)"), {"x": normal(2, 8)}
    assert_proven(model, "by-arithmetic", feeds)
    monkeypatch.setattr(elementwise, "_log1p", lambda x: x.builder.op("Log", x + 1))
    assert "it gives 0 in place of" in refusal(model, "by-arithmetic", feeds)


@pytest.mark.parametrize("text", [CAUSAL, CAUSAL.replace("b,q,", "b,?,").replace("b,k,", "b,?,")], ids=["named", "not"])
def test_a_causal_mask_that_needs_as_many_keys_as_queries(monkeypatch, text):
    model, feeds = build(text), {name: normal(1, 4, 8, seed=seed) for seed, name in enumerate("QKV")}
    assert_proven(model, "attend-by-steps", feeds)
    right = fused._penalties
    monkeypatch.setattr(fused, "_penalties", lambda site, q, k, mask, cached: right(site, q, k, mask, k - q))
    assert "it gives" in refusal(model, "attend-by-steps", feeds)


def test_a_resize_that_picks_another_pixel_at_a_tie(monkeypatch):
    model, feeds = one_node('Resize(x, "", "", size)', "1,n", size=np.int64([1, 224])), {"x": normal(1, 8)}
    assert_proven(model, "resize-by-axis", feeds)
    monkeypatch.setattr(sampling, "_nearest", lambda site, places: site.op("Ceil", places - 0.5))
    assert "[1, 192]" in refusal(model, "resize-by-axis", feeds)


def test_a_resize_that_interpolates_where_the_size_stays(monkeypatch):
    model = one_node('Resize<mode="linear">(x, "", scales)', "1,n", scales=np.float32([1, 1.05]))
    feeds = {"x": normal(1, 40)}
    assert_proven(model, "resize-by-axis", feeds)
    monkeypatch.setattr(sampling, "_keeps_its_shape", lambda site, axes, outs: site.constant(False))
    assert "it gives" in refusal(model, "resize-by-axis", feeds)


def test_a_grid_sample_that_takes_its_grid_for_finite(monkeypatch):
    model, feeds = one_node("GridSample(image, x)", "1,2,3,2", image=normal(1, 2, 4, 4)), {"x": normal(1, 2, 3, 2)}
    assert_proven(model, "sample-by-gather", feeds)
    monkeypatch.setattr(sampling, "_finite", lambda grid: grid)
    assert refusal(model, "sample-by-gather", feeds)


def test_a_running_sum_that_a_later_infinity_spoils(monkeypatch):
    model, feeds = one_node("CumSum(x, axis)", axis=np.int64(1)), {"x": normal(2, 8)}
    assert_proven(model, "sum-as-matmul", feeds)
    monkeypatch.setattr(reductions, "_chosen_sums", lambda site, rows, chosen: site.op("MatMul", rows, chosen))
    assert "it gives nan" in refusal(model, "sum-as-matmul", feeds)


def test_a_size_taken_from_a_square_that_overflows():
    def root_of_square(site):
        return site.op("Sqrt", site.x * site.x)

    rule = Rule("root-of-square", Cost.DECOMPOSE, frozenset(), root_of_square, exact=True, moves=False)
    assert "huge values" in refusal(one_node("Abs(x)"), rule, {"x": normal(2, 8)})


def test_a_mean_of_nothing_that_is_nan():
    def divided(site):
        return site.x.reduce("ReduceSum", [1], keep=True) / site.x.size(1).cast("float32")

    model, feeds = one_node("ReduceMean<axes=[1]>(x)", "2,n", opset=13), {"x": normal(2, 8)}
    assert_proven(model, "plain-sum", feeds)
    rule = Rule("divided", Cost.DECOMPOSE, frozenset(), divided, exact=True, moves=False)
    assert "[2, 0]" in refusal(model, rule, feeds)


@pytest.mark.parametrize(
    ("dtype", "body", "op"),
    [
        ("int8", "u = Cast<to=12>(x)\n n = Cast<to=7>(u)\n y = Add(n, one)", "Add"),
        ("int32", "n = Cast<to=7>(x)\n y = Neg(n)", "Neg"),
        ("int32", "n = Cast<to=7>(x)\n y = Abs(n)", "Abs"),
    ],
    ids=["a cast that wraps", "the lowest negated", "the size of the lowest"],
)
def test_integers_that_are_taken_to_fit(monkeypatch, dtype, body, op):
    model = build(f"g ({dtype}[4] x) => (int64[4] y) {{ {body} }}", one=np.int64(1))
    assert not changed(model, "int32").rewrites
    monkeypatch.setattr(site, "interval_of", lambda value, knowledge: Interval(0, 0))
    assert "it gives" in refusal(model, "int32", {"x": np.arange(4, dtype=dtype)}, [op])


def test_a_size_from_a_namesake_in_the_other_branch(monkeypatch):
    model, feeds = build(SIBLINGS, first=np.int64([0])), {"x": normal(1, 8), "flag": np.array([False])}
    assert len(changed(model, "triangle-by-mask").rewrites) == 2
    assert_proven(model, "triangle-by-mask", feeds)
    right = Knowledge.describe
    monkeypatch.setattr(Knowledge, "describe", lambda own, x: ("float32", (1, 8)) if x.name == "h" else right(own, x))
    assert "takes a rank or size as fixed" in refusal(model, "triangle-by-mask", feeds)


def test_a_rank_from_one_run(monkeypatch):
    model, feeds = build(SQUEEZED, rows=np.int64([-1, 8])), {"x": normal(2, 1, 4, 8)}
    seen = {"s": TensorSpec("s", "float32", (2, 4, 8))}
    assert not changed(model, "highest-rank", seen=seen).rewrites
    monkeypatch.setattr(invariants._Levels, "_keeps_its_rank", lambda own, node: True)
    assert "[4, 8]" in refusal(model, "highest-rank", feeds, seen=seen)


def test_a_size_that_the_exporter_declared_from_its_trace_is_not_relied_on():
    model = build("g (float[n,8] x) => (float[1,8] y) <float[1,8] h> { h = Neg(x)\n y = Trilu(h) }")
    assert_proven(model, "triangle-by-mask", {"x": normal(1, 8)})


def test_a_rank_from_a_run_serves_where_no_input_can_change_it():
    model = build("g (float[b,8] x) => (y) { h = com.microsoft.FastGelu(x)\n y = Hardmax(h) }")
    change = changed(model, "highest-rank", seen={"h": TensorSpec("h", "float32", (2, 8))})
    assert change.rewrites
    assert objections(change, {"x": normal(2, 8)}) == []


def test_a_node_in_a_loop_is_tried_on_what_the_loop_has_grown():
    text = """g (float[1,8] x) => (y) { y = Loop(three, "", x)
        <body = b (int64 i, bool on, float[1,8] h) => (bool go, o)
        { go = Identity(on)\n t = Trilu(h)\n o = Concat<axis=0>(t, x) }> }"""
    assert_proven(build(text, three=np.int64(3)), "triangle-by-mask", {"x": normal(1, 8)})


def test_a_node_that_no_input_reaches_is_tried_on_made_up_ones(monkeypatch):
    text = """g (float[b,8] x, int64 mode) => (float[b,8] y) { rare = Equal(mode, seven)\n y = If(rare) <
        then_branch = a () => (float[b,8] o) { o = Softplus(x) },
        else_branch = b () => (float[b,8] o) { o = Neg(x) }> }"""
    model, feeds = build(text, seven=np.int64(7)), {"x": normal(2, 8), "mode": np.array(0)}
    assert_proven(model, "by-arithmetic", feeds)
    monkeypatch.setattr(elementwise, "_log1p", lambda x: x.builder.op("Log", x + 1))
    assert refusal(model, "by-arithmetic", feeds)


def test_a_product_that_may_round_its_activations_is_held_to_one_that_does_not():
    weights = np.random.default_rng(0).integers(0, 256, (4, 2, 16)).astype("u1")
    node = "com.microsoft.MatMulNBits<K=64, N=4, bits=4, block_size=32, accuracy_level=4>(x, w, s)"
    assert_proven(one_node(node, "b,64", w=weights, s=normal(8)), "unpack-weights", {"x": normal(2, 64)})


def test_an_integer_that_decides_a_size_gets_no_extreme_value():
    model = build("g (int64[1] n, int64[1] k) => (y) { size = Add(n, one)\n y = Expand(k, size) }", one=np.int64(1))
    source = changed(model, "int32").model
    drawn = probes.at_extremes(source, [{"n": np.int64([2]), "k": np.int64([2])}])
    assert {feeds["n"].item() for feeds in drawn} == {2}
    assert max(abs(feeds["k"].item()) for feeds in drawn) > 2**62


class TestHalfPrecision:
    """The CPU computes float16 as float32. Lavapipe does not."""

    CASES = (
        ("attend-by-steps", "MultiHeadAttention<num_heads=1>(Q, K, V)"),
        ("attend-in-groups", 'GroupQueryAttention<num_heads=1, kv_num_heads=1>(Q, K, V, "", "", last, total)'),
    )

    @staticmethod
    def with_narrow_products(rule):
        def narrow(site):
            wide = site.op

            def op(name, *inputs, **settings):
                if name != "MatMul":
                    return wide(name, *inputs, **settings)
                return wide(name, *(each.cast("float16") for each in inputs)).cast("float32")

            site.op = op
            return rule.build(site)

        return replace(rule, build=narrow)

    def test_a_product_that_overflows_before_it_is_scaled(self, lavapipe):
        feeds = {name: normal(1, 4, 64, seed=seed).astype("f2") for seed, name in enumerate("QKV")}
        with parity.Checker("native") as checker:
            engine = engine_of(checker)
            target = engine.pool.get("native", engine.options)
            targets = {"native": lambda model, fed: target.run(Job(model.files, fed)).sound_outputs}
            for rule, node in self.CASES:
                outputs = "y, keys, values" if "Group" in node else "y"
                text = f"""g (float16[1,4,64] Q, float16[1,4,64] K, float16[1,4,64] V) => ({outputs}) {{
                    {outputs} = com.microsoft.{node} }}"""
                model = build(text, last=np.int32([3]), total=np.int32(4))
                seen = {name: TensorSpec(name, "float16", x.shape) for name, x in on_cpu(model, feeds).items()}
                assert objections(changed(model, rule, seen=seen), feeds, targets) == []
                faulty = changed(model, self.with_narrow_products(RULES[rule]), seen=seen)
                assert objections(faulty, feeds, targets)[0].endswith("(native)")
                assert "no target could show" in objections(faulty, feeds, {})[0]
