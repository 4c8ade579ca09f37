"""`fix` from end to end. What each rule computes is in test_rewrites.py."""

import json
import os

import numpy as np
import onnx
import pytest
from support import RELU, build, normal, save, valid_json
from support.planted import Kernel
from support.rewriting import on_cpu, rewritten

import parity
from parity.checker import engine_of
from parity.graph.rewrites import RULES, Cost, Rule
from parity.graph.rewrites.builder import require
from parity.records.fixing import Fix
from parity.report import fixing
from parity.workflows.faults.fix import fix_model

DQ = "[dq] b = DequantizeLinear<axis=0>(q, s)"  # Under the fixture `wrong_dequantiser`.
STEPS = {"q": np.arange(8, dtype="i1"), "s": np.linspace(0.25, 3, 8, dtype="f4")}
WRONG = f"g (float[batch,8] x) => (float[batch,8] y) {{ {DQ}\n y = Add(x, b) }}"
INT8 = """g (int64[batch] ids) => (float[batch,64] y) {
    [rows] steps = Gather(w, ids)\n x = DequantizeLinear(steps, ws)
    q, s, z = DynamicQuantizeLinear(x)\n both = Mul(s, ws)\n [product] n = MatMulInteger(q, w, z)
    f = Cast<to=1>(n)\n y = Mul(f, both) }"""
INT8_WEIGHTS = {"w": (normal(64, 64) * 30).astype("i1"), "ws": np.float32(0.01)}


@pytest.fixture
def wrong_dequantiser(plant):
    plant(Kernel("DequantizeLinear"))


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


def test_external_weights_get_a_file_of_their_own(fix, tmp_path, out, wrong_dequantiser):
    model = build(WRONG.replace("y = Add(x, b)", "z = Add(x, b)\n y = Mul(z, w)"), **STEPS, w=normal(8))
    feeds = {"x": normal(2, 8)}
    expected = on_cpu(model, feeds)["y"]
    onnx.save(model, tmp_path / "model.onnx", save_as_external_data=True, location="weights.bin", size_threshold=0)
    fixed = fix(tmp_path / "model.onnx", feeds)
    assert (fixed.changed, fixed.weights) == (True, ("fixed.onnx_data",))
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
def test_a_node_is_mended_inside_a_body(fix, text, wrong_dequantiser):
    fixed = fix(build(text, **STEPS), runs=1)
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


def test_what_no_rule_cures_is_left_with_its_way_out(fix, monkeypatch, out, wrong_dequantiser):
    only_rule(monkeypatch, lambda site: site.again())
    fixed = fix(model := build(WRONG, **STEPS), runs=1)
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
    assert [what.partition(" on ")[0] for what, _ in fixing.left_rows(fixed)] == ["Hardmax 'a', 'b' and 1 more"]


def test_a_rewrite_that_holds_at_the_given_size_alone_is_no_cure(fix, monkeypatch, wrong_dequantiser):
    model = build("g (int8[n] q, float[m] s) => (float[n] b) {" + DQ + "}")
    feeds = STEPS
    only_rule(monkeypatch, lambda site: site.op("Neg", site.constant(-on_cpu(model, feeds)["b"])))
    fixed = fix(model, feeds)
    assert (fixed.changed, fixed.after) == (False, "mismatch")
    assert fixed.notes[0].startswith("Not kept: made-up for 'dq', as it gives")


def test_a_rewrite_that_is_no_cure_gives_way_to_the_next_and_costs_no_other_node_its_own(
    fix, monkeypatch, wrong_dequantiser
):
    text = f"""g (int8[n] q, float[m] s) => (float[n] b, float[8] c) {{ {DQ}
        [fixed] c = DequantizeLinear<axis=0>(own, scales) }}"""
    feeds = STEPS
    model = build(text, own=feeds["q"], scales=feeds["s"])

    def memorised(site):
        require(site.original.name == "dq")
        return site.op("Neg", site.constant(-on_cpu(model, feeds)["b"]))

    monkeypatch.setitem(RULES, "made-up", Rule("made-up", Cost.FOLD, frozenset(), memorised, exact=True, moves=False))
    fixed = fix(model, feeds)
    assert (fixed.after, {node for node, rule in rules(fixed) if rule != "made-up"}) == ("match", {"dq", "fixed"})
    assert [note.partition(", as")[0] for note in fixed.notes] == ["Not kept: made-up for 'dq'"]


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


def test_a_node_whose_rank_depends_on_a_size_is_left_and_the_reason_is_given(fix):
    text = """g (float[b,1,4,8] x) => (float[n,8] y) {
        s = Squeeze(x)\n [top] h = Hardmax<axis=-2>(s)\n y = Reshape(h, k) }"""
    fixed = fix(build(text, k=np.int64([-1, 8])), {"x": normal(2, 1, 4, 8)}, gpu=True)
    assert not fixed.changed
    assert "does not show that 'top' gets the same one" in fixed.notes[-1]


def test_int64_that_may_be_large_stays_int64():
    model = build("g (int64[4] x) => (int64[4] y) { y = Add(x, one) }", one=np.int64(1))
    assert rewritten(model, "int32") is None


def test_a_type_error_of_a_converter_is_mended(fix):
    fixed = fix(build("g (float[4] x) => (float[4] y) { half = Cast<to=10>(x)\n [add] y = Add(half, x) }"), runs=1)
    assert (fixed.before, fixed.after, rules(fixed)) == ("error", "match", [("add", "match-types")])


def test_nodes_that_a_converter_left_out_of_order_around_a_subgraph_are_sorted(fix, out):
    text = """g (float[4] x, bool flag) => (float[4] y) {
        y = If(flag) <then_branch = a () => (float[4] t) { t = Relu(u)\n u = Neg(late) },
                      else_branch = b () => (float[4] e) { e = Abs(late) }>
        late = Sin(x) }"""
    fixed = fix(build(text), runs=1)
    assert (fixed.before, fixed.ok, rules(fixed)) == ("error", True, [("", "sort-nodes")])
    x = normal(4)
    y = on_cpu(onnx.load(out), {"x": x, "flag": np.array(True)})["y"]
    np.testing.assert_allclose(y, np.maximum(-np.sin(x), 0), atol=1e-6)


def test_namesakes_in_the_branches_of_a_merged_model_are_each_mended_for_their_own_sizes(fix, plant, out):
    plant(Kernel("Trilu"))
    text = """g (float[n,8] x, bool[1] cached) => (float[m,8] y) { y = If(cached) <
        then_branch = a () => (float[1,8] o) { h = Gather(x, first)\n [mask] o = Trilu<upper=0>(h) },
        else_branch = b () => (float[n,8] o) { h = Neg(x)\n [mask] o = Trilu<upper=0>(h) }> }"""
    model = build(text, first=np.int64([0]))
    fixed = fix(model, runs=2)
    assert (fixed.before, fixed.ok, rules(fixed)) == ("mismatch", True, [("mask", "triangle-by-mask")] * 2)
    for cached in (True, False):
        feeds = {"x": normal(5, 8), "cached": np.array([cached])}
        np.testing.assert_array_equal(on_cpu(onnx.load(out), feeds)["y"], on_cpu(model, feeds)["y"])


def test_a_tensor_gets_no_size_from_its_namesake_in_a_function(fix, plant, out):
    plant(Kernel("Trilu"))
    text = """g (float[n,8] x) => (float[n,8] y, float z) { h = Neg(x)\n y = Trilu(h)\n z = local.total(y) }
        <domain: "local", opset_import: ["": 21]>
        total (x) => (z) { h = ReduceSum<keepdims=0>(x)\n y = Neg(h)\n z = Abs(y) }"""
    fixed = fix(model := build(text), runs=1)
    assert (fixed.before, fixed.ok) == ("mismatch", True)
    feeds = {"x": normal(5, 8)}
    np.testing.assert_array_equal(on_cpu(onnx.load(out), feeds)["y"], on_cpu(model, feeds)["y"])


def test_the_smaller_rewrite_wins_and_the_change_can_be_reviewed(fix, monkeypatch, out, wrong_dequantiser):
    def roundabout(site):
        return site.op("Neg", site.op("Neg", RULES["decode-by-cast"].build(site)))

    monkeypatch.setitem(RULES, "roundabout", Rule("roundabout", Cost.FOLD, frozenset(), roundabout, True, False))
    model = build("g (int32[n,8] q) => (float[n,8] b) { [dq] b = DequantizeLinear<axis=1>(q, s) }", s=STEPS["s"])
    onnx.helper.set_model_props(model, {"labels": "cat", "parity.rewrites": '[{"rule": "earlier"}]'})
    fixed = fix(model, runs=1)
    (rewrite,), new = fixed.rewrites, onnx.load(out)
    assert (rewrite.rule, rewrite.added, rewrite.does) == ("decode-by-cast", 1, RULES["decode-by-cast"].does)
    assert (
        json.loads(fixed.to_json())["nodes"] == {"before": 1, "after": len(new.graph.node)} == {"before": 1, "after": 2}
    )
    for text in ("\n".join(map(str, fixing.lines(fixed))), fixing.as_html(fixed), fixing.as_markdown(fixed)):
        assert "Dequantises with Cast, Sub and Mul" in text
        assert "From 1 to 2 nodes" in text
    onnx.checker.check_model(new)  # It refuses a key that stands twice.
    record = {each.key: each.value for each in new.metadata_props}
    assert record["labels"] == "cat"
    assert [each["rule"] for each in json.loads(record["parity.rewrites"])] == ["earlier", "decode-by-cast"]
    assert [each["target"] for each in json.loads(record["parity.proven_on"])] == [fixed.targets[0].id]


def test_a_run_that_mends_nothing_keeps_the_file_that_was_there(fix, monkeypatch, out, wrong_dequantiser):
    model = build(WRONG, **STEPS)
    assert fix(model, runs=1).changed
    proven = out.read_bytes()
    only_rule(monkeypatch, lambda site: site.again())
    failed = fix(model, runs=1)
    assert (failed.exit_code, failed.written, out.read_bytes()) == (1, False, proven)
    assert "the file that was there is kept" in " ".join(" ".join(map(str, fixing.lines(failed))).split())


def test_a_run_that_can_prove_nothing_keeps_the_file_that_was_there(fix, out):
    out.parent.mkdir()
    out.write_bytes(b"proven")
    fixed = fix(build("g (string[2] x) => (string[2] y) { y = Identity(x) }"), {"x": np.array(["a", "b"], object)})
    assert (fixed.exit_code, fixed.written, out.read_bytes()) == (3, False, b"proven")


def test_the_command_reports_and_exits_0(cli, tmp_path, out, wrong_dequantiser):
    done = cli(
        "fix", save(tmp_path / "m.onnx", WRONG, **STEPS), "--out", out, "-t", "native", "--json", tmp_path / "fix.json"
    )
    assert (done.returncode, "FIXED" in done.stdout) == (0, True), done.stderr
    assert Fix.load(tmp_path / "fix.json").rewrites[0].op == "DequantizeLinear"
