"""Telling rounding from a bug, and naming the node."""

import re

import ml_dtypes
import numpy as np
import onnx
import pytest
from support import LEAKY, WEB_1_31, awkward, build, codes, normal, statuses
from support.planted import Kernel

from parity.checker import engine_of
from parity.locate.reference import Reference
from parity.model.reading import read_model

NATIVE = ["native"]
WRONG = "bias = LeakyRelu<alpha=0.5>(x)"  # Under the fixture `wrong_kernel`.


def planted(before="", after="y = Add(t, bias)", name="[wrong]", **weights):
    return build(f"g (float[2,8] x) => (float[2,8] y) {{ t = Tanh(x) {before} {name} {WRONG} {after} }}", **weights)


def named(result):
    return [culprit.node for culprit in result.culprits]


def finding(result, code):
    return next(each for each in result.targets[0].findings if each.code == code)


def test_the_culprit_is_named_with_its_details_and_a_way_out_that_was_tried(checker, wrong_kernel):
    x = np.arange(16, dtype="f4").reshape(2, 8) / 4
    result = checker.check(planted(after="s = Add(t, bias) y = Softmax(s)"), {"x": x})
    assert (statuses(result), named(result)) == (["mismatch"] * 2, ["wrong"] * 2)
    culprit = result.culprits[0]
    assert (culprit.op, culprit.attributes) == ("LeakyRelu", {"alpha": 0.5})
    assert [(each.dtype, each.shape) for each in culprit.inputs] == [("float32", (2, 8))]
    assert (culprit.worst.index, culprit.worst.expected, culprit.share_off) == ((1, 7), 3.75, 15 / 16)
    assert 'forceCpuNodeNames: ["wrong"]' in finding(result, "way-out").fix
    forced = checker.check(planted(), runs=1, ep_options={"forceCpuNodeNames": ["wrong"]})
    assert statuses(forced) == ["match", "match"]


def test_a_masked_fault_is_found_only_by_replay_always(checker, wrong_kernel):
    model = planted(after="b = Sigmoid(bias) c = Min(b, floor) y = Add(t, c)", name="", floor=np.float32(-1))
    assert checker.check(model, runs=1, targets=NATIVE).verdict == "match"
    result = checker.check(model, runs=1, targets=NATIVE, replay="always")
    assert (result.verdict, named(result)) == ("mismatch", ["LeakyRelu#1"])


def test_without_replay_a_large_difference_is_a_mismatch_with_no_node(checker, wrong_kernel):
    result = checker.check(planted(), runs=1, targets=NATIVE, replay="never")
    assert (result.verdict, result.targets[0].replay, named(result)) == ("mismatch", None, [])


def test_the_users_limit_decides_and_replay_only_names_the_node(checker, wrong_kernel):
    assert checker.check(planted(), runs=1, targets=NATIVE, atol={"y": 100}).verdict == "match"
    result = checker.check(planted(), runs=1, targets=NATIVE, atol=100, rtol=0, replay="always")
    assert (result.verdict, named(result)) == ("match", ["wrong"])
    exp = build("g (float[999] x) => (float[999] y) { y = Exp(x) }")
    assert checker.check(exp, runs=1, targets=NATIVE, atol=0).verdict == "mismatch"


def test_a_limit_on_one_output_does_not_excuse_a_culprit_that_reaches_another(checker, wrong_kernel):
    model = build(f"g (float[8] x) => (float[8] y, float[8] z) {{ [wrong] {WRONG} y = Add(x, bias) z = Neg(x) }}")
    assert checker.check(model, runs=1, targets=NATIVE, atol={"y": 100}, replay="always").verdict == "match"
    assert checker.check(model, runs=1, targets=NATIVE, atol={"z": 100}).verdict == "mismatch"


@pytest.mark.parametrize(
    "pattern", ["Tanh, (denormal|near zero)", "MatMul, 4096", "Div", "Resize linear", "TopK", "Quant"]
)
def test_awkward_values_raise_no_false_alarm(checker, pattern):
    chosen = {name: case for name, case in awkward.cases() if re.match(pattern, name)}
    results = {
        name: checker.check(*case, targets=NATIVE, replay="always", allow_fallback="all")
        for name, case in chosen.items()
    }
    assert chosen
    assert [name for name, result in results.items() if not result.ok] == []


def test_the_log_of_zero_is_no_culprit(checker):
    model = build("g (float[4] x) => (float[4] y) { l = Log(x) y = Exp(l) }")
    assert checker.check(model, {"x": np.arange(4, dtype="f4")}, targets=NATIVE, replay="always").ok


def test_slices_find_the_same_culprit_and_judge_every_node(checker, wrong_kernel):
    result = checker.check(
        planted(after="a = Add(t, bias) b = Neg(a) y = Abs(b)"), runs=1, targets=NATIVE, replay_memory=100
    )
    assert (named(result), result.targets[0].replay.judged) == (["wrong"], 5)


def test_branches_functions_and_contrib_operators_are_judged_node_by_node(checker, wrong_kernel):
    model = build(
        f"""g (float[2,8] x, bool flag) => (float[2,8] y) {{
            [gelu] g = com.microsoft.FastGelu(x)
            [call] f = local.Twice(g)
            [branch] y = If(flag) <
                then_branch = yes () => (float[2,8] a) {{ [wrong] {WRONG} a = Add(f, bias) }},
                else_branch = no () => (float[2,8] b) {{ b = Neg(f) }}>
        }}
        <domain: "local", opset_import: ["": 21]> Twice (v) => (w) {{ w = Add(v, v) }}""",
    )
    result = checker.check(model, {"x": normal(2, 8), "flag": np.array(True)}, targets=NATIVE)
    assert (named(result), result.targets[0].replay.judged) == (["wrong"], 4)


def test_external_weights_inside_a_branch_and_unnamed_nodes_are_replayed(checker, tmp_path):
    model = build(
        """g (float[1,600] x, bool flag) => (float[1,600] y) { t = MatMul(x, w)
            y = If(flag) <then_branch = yes () => (float[1,600] a) { a = MatMul(t, inner) },
                          else_branch = no () => (float[1,600] b) { b = Neg(t) }> }""",
        w=normal(600, 600),
    )
    model.graph.node[1].attribute[0].g.initializer.append(onnx.numpy_helper.from_array(normal(600, 600), "inner"))
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True)
    result = checker.check(tmp_path / "m.onnx", runs=1, replay="always")
    assert [(target.status, target.replay.judged) for target in result.targets] == [("match", 2)] * 2
    assert result.cases[0].reference == "cpu"


def test_a_half_precision_node_with_no_cpu_kernel_is_widened(checker):
    model = read_model(build("g (bfloat16[4] x) => (bfloat16[4] y) { y = Tanh(x) }").SerializeToString())
    engine, x = engine_of(checker), normal(4).astype(ml_dtypes.bfloat16)
    replayed = Reference(model, engine.pool.cpu_reference(engine.options), 2**20).replay(model.nodes, {"x": x})
    assert replayed["y"].tobytes() == np.tanh(x.astype("f4")).astype(x.dtype).tobytes()


def test_random_operators_are_skipped_and_replay_alone_decides(checker, wrong_kernel):
    noisy = "[noise] n = RandomNormalLike(t) u = Add(t, n)"
    healthy = build(f"g (float[2,8] x) => (float[2,8] y) {{ t = Tanh(x) {noisy} y = Neg(u) }}")
    result = checker.check(healthy, runs=1, targets=NATIVE)
    assert (result.ok, [each.node for each in result.targets[0].replay.skipped]) == (True, ["noise"])
    assert checker.check(healthy, runs=1, targets=NATIVE, replay="never").verdict == "untestable"
    assert named(checker.check(planted(noisy, "y = Add(u, bias)"), runs=1, targets=NATIVE)) == ["wrong"]


def test_a_limit_does_not_excuse_a_culprit_behind_a_random_output(checker, wrong_kernel):
    model = planted("n = RandomNormalLike(t) u = Add(t, n)", "y = Add(u, bias)")
    assert checker.check(model, runs=1, targets=NATIVE, atol=1e-3).verdict == "mismatch"


@pytest.mark.parametrize(
    "before",
    ["d = Dropout(x)", "t = Tanh(x) w = Cast<to=11>(t) n = Cast<to=1>(w) d = Neg(n)"],
    ids=["Dropout", "casts to float64 and back"],
)
def test_a_node_that_the_build_can_only_optimise_away_does_not_stop_replay(checker, plant, before):
    model = build(f"g (float[8] x) => (float[8] y) {{ {before} [wrong] {WRONG} y = Add(d, bias) }}")
    sound = checker.check(model, runs=1, replay="always", targets=WEB_1_31)
    assert (sound.ok, "no-replay" in codes(sound.targets[0])) == (True, False)
    plant(Kernel())
    assert named(checker.check(model, runs=1, targets=WEB_1_31)) == ["wrong"]


def test_a_dropout_that_is_switched_off_inside_a_branch_is_not_random(checker, wrong_kernel):
    branch = f"off = Constant<value = bool {{0}}>() d = Dropout(x, ratio, off) [wrong] {WRONG} a = Add(d, bias)"
    model = build(
        f"""g (float[8] x, bool flag) => (float[8] y) {{ [branch] y = If(flag) <
            then_branch = yes () => (float[8] a) {{ {branch} }},
            else_branch = no () => (float[8] b) {{ b = Neg(x) }}> }}""",
        ratio=np.float32(0.5),
    )
    assert named(checker.check(model, runs=1, targets=NATIVE)) == ["wrong"]


def test_a_wrong_node_beside_a_sequence_in_a_quantised_branch_is_named(checker, wrong_kernel):
    model = build(
        f"""g (float[8] x, bool flag) => (float[8] y) {{
            u, step, zero = DynamicQuantizeLinear(x) f = Cast<to=1>(u) list = SequenceConstruct(f)
            [branch] y = If(flag) <
                then_branch = yes () => (float[8] a) {{ [wrong] {WRONG} v = SequenceAt(list, at) a = Mul(v, bias) }},
                else_branch = no () => (float[8] b) {{ b = Neg(f) }}> }}""",
        at=np.int64(0),
    )
    result = checker.check(model, runs=1, targets=NATIVE, allow_fallback="all")
    assert (result.verdict, named(result)) == ("mismatch", ["wrong"])


def test_a_stale_output_is_no_drift_of_a_sensitive_model(checker, monkeypatch):
    model = build(
        "g (float[64] x) => (float[64] y) { u, s, z = DynamicQuantizeLinear(x) f = Cast<to=1>(u) y = Neg(f) }"
    )
    engine = engine_of(checker)
    target = engine.pool.get("cpu", engine.options)
    target.refresh()  # A used worker's failure would be run again, and the second run is stale only once.
    run, answers = target.run, []

    def stale(job):
        """The real run, but that the second of all gives the first one's outputs again."""
        answers.append(run(job))
        return answers[0 if len(answers) == 2 else -1]

    monkeypatch.setattr(target, "run", stale)
    result = checker.check(model, runs=2, targets=["cpu"])
    assert ([case.verdict for case in result.cases], codes(result.targets[0])) == (
        ["match", "mismatch"],
        ["order-dependent"],
    )


def test_a_model_that_quantises_may_drift_and_needs_replay_to_pass(checker, plant):
    plant(Kernel("Sin", 1.00002))  # As a GPU rounds, which moves some elements to the next step.
    model = build(
        """g (float[256,256] x) => (float[256,256] y) {
            s = Sin(x) q, scale, zero = DynamicQuantizeLinear(s) p = MatMulInteger(q, w, zero)
            f = Cast<to=1>(p) y = Mul(f, scale) }""",
        w=np.random.default_rng(0).integers(-127, 127, (256, 256), "i1"),
    )
    inputs = {"x": normal(256, 256) * 100}
    result = checker.check(model, inputs, targets=NATIVE)
    assert (result.verdict, finding(result, "amplified").severity) == ("rounding", "warning")
    assert checker.check(model, inputs, targets=NATIVE, replay="never").verdict == "untestable"


def test_a_fusion_that_only_rounds_otherwise_before_a_quantiser_is_no_fault(checker):
    """Exposed, every bit is the reference's. Fused, a few elements fall on the next step, however x is nudged."""
    model = build(
        """g (float[1,8,32,32] x) => (float[1,2048,32,32] y) {
            steps, a, b = DynamicQuantizeLinear(x) f = Cast<to=1>(steps) c = Conv(f, w) m = Mul(c, factor)
            q, scale, zero = DynamicQuantizeLinear(m) y = DequantizeLinear(q, scale, zero) }""",
        w=normal(2048, 8, 1, 1),
        factor=np.float32(0.37),
    )
    result = checker.check(model, targets="cpu")
    assert (result.verdict, {code for target in result.targets for code in codes(target)}) == (
        "rounding",
        {"amplified"},
    )


def test_a_step_that_turns_rounding_into_a_jump_is_amplified(checker):
    model = build("g (float[4000] x) => (float[4000] y) { l = Log(x) e = Exp(l) [step] y = Floor(e) }")
    result = checker.check(model, {"x": np.arange(4000, dtype="f4") % 50 + 1}, targets=NATIVE)
    assert (result.verdict, named(result)) == ("mismatch", [])
    assert "Floor 'step'" in finding(result, "amplified").message


@pytest.mark.parametrize(
    ("node", "weight"),
    [("Reshape(a, w)", np.int64([2, 3])), ("MatMul(a, w)", normal(4, 2)), ("Add(a, w)", normal(4))],
    ids=["Reshape", "MatMul", "Add"],
)
def test_a_node_that_rejects_unfit_inputs_as_the_cpu_does_is_no_culprit(checker, node, weight):
    model = build(f"g (float[m,n] x) => (float[p,q] y) {{ a = Abs(x) [picky] b = {node} y = Neg(b) }}", w=weight)
    result = checker.check(model, {"x": normal(1, 5)}, targets=["web:jsep", "native"])
    assert (statuses(result), named(result)) == (["error"] * 2, [])
    for target in result.targets:
        (why,) = (each for each in target.findings if each.code == "no-reference")
        assert "'picky'" in " ".join([why.message, *why.evidence])


def test_a_fault_left_by_another_case_is_only_a_warning(checker, plant):
    plant(Kernel(only_second_run=True))
    assert checker.check(build(LEAKY), runs=1, targets=NATIVE).ok
    result = checker.check(planted(), runs=1, targets=NATIVE)
    assert (result.verdict, finding(result, "order-dependent").severity) == ("match", "warning")
