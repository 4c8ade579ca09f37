"""The verdict in float16, where rounding is large enough to hide a wrong kernel."""

import numpy as np
import onnxruntime
import pytest
from support import TESTS, build, codes, normal
from support.planted import Kernel

import parity
from parity.graph import nudging
from parity.judge import limits

pytestmark = pytest.mark.linux
X, Z = np.full(256, 2, "f2"), normal(256).astype("f2")
INPUTS = {"x": X, "z": Z}
SIGNATURE = "g (float16[256] x, float16[256] z) => (float16[256] y)"
ROUNDING = "t = Tanh(z) e = Exp(t) m = Mul(e, z)"
BESIDE_ROUNDING = f"{SIGNATURE} {{ [atan] a = Atan(x) {ROUNDING} y = Add(a, m) }}"
FOUR_ELEMENTS = Kernel("Atan", 1.4, (0, 4), dtype="float16")


@pytest.fixture(scope="module")
def half():
    with parity.Checker("native", adapter="lavapipe", allow_fallback="all") as own:
        yield own


def named(result):
    return [each.node for each in result.culprits]


def said(result, code):
    return next(each for each in result.targets[0].findings if each.code == code)


def test_four_wrong_elements_are_a_culprit_though_the_rounding_of_the_rest_is_larger_as_a_whole(half, plant):
    text = "g (float16[65536] x, float16[65536] z) => (float16[65536] y) { [atan] a = Atan(x) %s y = Add(a, m) }"
    model = build(text % "b = Add(z, big) c = Sub(b, big) m = Tanh(c)", big=np.float16(32))
    inputs = {"x": np.full(65536, 2, "f2"), "z": normal(65536).astype("f2")}
    sound = half.check(model, inputs)
    plant(FOUR_ELEMENTS)
    result = half.check(model, inputs)
    assert result.targets[0].outputs[0].relative_l2 < 2 * sound.targets[0].outputs[0].relative_l2
    assert (sound.verdict, result.verdict, named(result)) == ("rounding", "mismatch", ["atan"])


def test_a_wrong_node_is_not_hidden_by_an_imprecise_one_after_it(half, plant):
    plant(FOUR_ELEMENTS, Kernel("Relu", 1.03, (9, 10), dtype="float16"))
    text = f"{SIGNATURE} {{ [atan] a = Atan(x) [relu] r = Relu(a) {ROUNDING} y = Add(r, m) }}"
    assert named(half.check(build(text), INPUTS)) == ["atan", "relu"]


def test_a_wrong_node_that_no_output_feels_is_imprecise(half, plant):
    plant(FOUR_ELEMENTS)
    text = f"{SIGNATURE} {{ [atan] a = Atan(x) s = Mul(a, share) {ROUNDING} y = Add(s, m) }}"
    result = half.check(build(text, share=np.float16(1e-3)), INPUTS)
    assert (result.verdict, named(result), "imprecise" in codes(result.targets[0])) == ("rounding", [], True)
    (warning,) = (each for each in result.targets[0].findings if each.code == "imprecise")
    assert warning.message == "Wrong values hardly show in these outputs. They come from Atan 'atan'."


def test_a_wrong_node_behind_a_random_output_is_a_culprit(half, plant):
    plant(FOUR_ELEMENTS)
    text = f"{SIGNATURE} {{ [atan] a = Atan(x) n = RandomNormalLike(z) y = Add(a, n) }}"
    assert named(half.check(build(text), INPUTS)) == ["atan"]


def test_a_wrong_node_that_replay_skips_does_not_pass(half, plant):
    text = f"{SIGNATURE} {{ n = Concat<axis = 0>(x, nan) [atan] l = Atan(n) a = Slice(l, first, last) y = Add(a, z) }}"
    model = build(text, nan=np.float16([np.nan]), first=[0], last=[256])
    assert half.check(model, INPUTS).ok
    plant(FOUR_ELEMENTS)
    result = half.check(model, INPUTS)
    assert (result.verdict, named(result)) == ("untestable", [])
    assert "Replay skipped Atan 'atan', as it is fed NaN." in said(result, "no-replay").message


def test_the_overflow_that_keeps_a_node_from_being_judged_is_named(half):
    """As in wav2vec2: a whole row of scores overflows before it is scaled, and the output moves a little."""
    nodes = "[scores] s = Mul(x, large) t = Mul(s, small) [softmax] p = Softmax(t) y = Add(p, z)"
    text = f"g (float16[8, 4] x, float16[8, 4] z) => (float16[8, 4] y) {{ {nodes} }}"
    x = normal(8, 4).astype("f2")
    x[0] = [-400, -410, -420, -430]
    x[1, 0] = 1e-4  # Scaled, it is a denormal beside the infinities.
    model = build(text, large=np.float16(200), small=np.float16(1e-3))
    result = half.check(model, {"x": x, "z": np.full((8, 4), 1.5, "f2")})
    finding = said(result, "no-replay")
    assert (result.verdict, named(result)) == ("untestable", [])
    assert finding.message.endswith("'softmax', as it is fed an overflow. Mul 'scores' overflows to infinity.")
    assert "float32" in finding.fix


def test_with_no_replay_only_the_narrow_budget_passes(half, plant):
    assert half.check(build(BESIDE_ROUNDING), INPUTS, replay="never").verdict == "rounding"
    plant(FOUR_ELEMENTS)
    result = half.check(build(BESIDE_ROUNDING), INPUTS, replay="never")
    assert 0.1 < result.targets[0].worst_error < 0.25
    assert (result.verdict, said(result, "no-replay").severity) == ("untestable", "error")


@pytest.mark.parametrize("replay", ["auto", "never"])
@pytest.mark.parametrize(
    ("factor", "status"), [(1, "rounding"), (0.8, "mismatch"), (1.05, "mismatch"), (1.6, "mismatch")]
)
def test_stored_outputs_are_held_against_the_cpu(half, factor, status, replay):
    model = build("g (float16[256] z) => (float16[256] y) { t = Tanh(z) y = Neg(t) }")
    result = half.check(model, {"z": Z}, expected={"y": -np.tanh(Z.astype("f4")) * factor}, replay=replay)
    errors = [each.code for each in result.targets[0].findings if each.severity == "error"]
    assert (result.verdict, errors) == (status, [] if result.ok else ["reference-differs"])


def test_stored_float32_outputs_may_be_as_far_as_the_models_own_noise(half):
    model = build("g (float16[256] z) => (float16[256] y) { m = Mul(z, gain) y = Sin(m) }", gain=np.float16(8))
    z = normal(256) * 2
    nudged = (z * (1 + 3e-3 * np.sign(normal(256, seed=1)))).astype("f2")
    result = half.check(model, {"z": nudged}, expected={"y": np.sin(8 * z)})
    assert result.targets[0].outputs[0].relative_l2 > 0.02
    assert result.verdict == "rounding"


def test_a_sound_model_past_the_narrow_budget_passes_behind_a_whole_replay(half):
    """The CPU computes the sum and the difference wider, and the GPU rounds in between."""
    model = build("g (float16[256] z) => (float16[256] y) { b = Add(z, big) y = Sub(b, big) }", big=np.float16(200))
    assert half.check(model, {"z": Z}).verdict == "rounding"
    assert half.check(model, {"z": Z}, replay="never").verdict == "untestable"


def long_sums_before_a_sine():
    """The GPU rounds each partial sum, which adds up to ten times what a few ulps on the input do."""
    products = " ".join(f"h{layer + 1} = MatMul(h{layer}, w)" for layer in range(6))
    text = f"g (float16[16, 1536] h0) => (float16[16, 1536] y) {{ {products} m = Mul(h6, gain) y = Sin(m) }}"
    rotation = np.linalg.qr(normal(1536, 1536))[0]
    return build(text, w=rotation.astype("f2"), gain=np.float16(6)), {"h0": normal(16, 1536, seed=1).astype("f2")}


def test_the_envelope_covers_what_a_gpu_rounds_in_long_sums(half):
    result = half.check(*long_sums_before_a_sine())
    (output,) = result.targets[0].outputs
    assert (result.verdict, output.error > 0.25, output.relative_l2 < output.envelope) == ("rounding", True, True)


def test_a_wrong_kernel_inside_that_envelope_is_still_named(half, plant):
    plant(Kernel("Sin", 1.4, (0, 64), dtype="float16"))
    assert [each.op for each in half.check(*long_sums_before_a_sine()).culprits] == ["Sin"]


DENSE = {"w": (normal(1536, 256) / 40).astype("f2")}
PACKED = {
    "w": np.random.default_rng(0).integers(256, size=(256, 48, 16), dtype=np.uint8),
    "scales": (normal(256, 48) / 160).astype("f2"),
}
PRODUCTS = {
    "MatMul": ("MatMul(x, w)", DENSE),
    "Gemm": ("Gemm <alpha = 0.5> (x, w)", DENSE),
    "MatMulNBits": ("com.microsoft.MatMulNBits <K = 1536, N = 256, bits = 4, block_size = 32> (x, w, scales)", PACKED),
}


def product_with_large_channels(op):
    """As in a trained language model, a few channels are far larger than the rest."""
    x = normal(64, 1536, seed=1)
    x[:, [3, 1500]] *= 100
    product, weights = PRODUCTS[op]
    return build(f"g (float16[64, 1536] x) => (float16[64, 256] y) {{ y = {product} }}", **weights), {
        "x": x.astype("f2")
    }


@pytest.mark.parametrize("op", PRODUCTS)
def test_a_few_sums_whose_large_terms_cancel_are_rounding(half, monkeypatch, op):
    assert half.check(*product_with_large_channels(op), replay="always").verdict == "rounding"
    monkeypatch.setattr(limits, "SUM_PARTS", 1)
    monkeypatch.setattr(limits, "SIGN_DRAWS", 0)
    assert [each.op for each in half.check(*product_with_large_channels(op), replay="always").culprits] == [op]


def test_large_terms_that_cancel_within_one_part_of_a_long_sum_are_rounding(half, monkeypatch):
    x = normal(64, 6144, seed=1)
    x[:, [3, 1531]] *= 1000
    text = "g (float16[64, 6144] x) => (float16[64, 256] y) { y = MatMul(x, w) }"
    case = build(text, w=(normal(6144, 256) / 80).astype("f2")), {"x": x.astype("f2")}
    assert half.check(*case, replay="always").verdict == "rounding"
    monkeypatch.setattr(limits, "SIGN_DRAWS", 0)
    assert [each.op for each in half.check(*case, replay="always").culprits] == ["MatMul"]


@pytest.mark.parametrize(("factor", "elements"), [(1.05, None), (1.4, (0, 4))])
def test_that_room_hides_neither_a_slight_fault_nor_a_rare_one(half, plant, factor, elements):
    plant(Kernel("MatMul", factor, elements, dtype="float16"))
    result = half.check(*product_with_large_channels("MatMul"), replay="always")
    assert [each.op for each in result.culprits] == ["MatMul"]


def edge_detectors_on_a_flat_picture():
    """As in a trained patch embedding: one half of each filter is the other's opposite."""
    upper = np.abs(normal(32, 3, 8, 16)) / 20
    weights = np.concatenate([upper, -upper[:, ::-1]], axis=2).astype("f2")
    picture = (1 + normal(1, 3, 64, 64, seed=1) / 20).astype("f2")
    text = "g (float16[1, 3, 64, 64] x) => (float16[1, 32, 4, 4] y) { y = Conv <strides = [16, 16]> (x, w) }"
    return build(text, w=weights), {"x": picture}


def differences_of_like_halves():
    weights = np.abs(normal(512, 64)) / 20
    weights = np.concatenate([weights, -weights[::-1]]).astype("f2")
    x = (1 + normal(16, 1024, seed=1) / 20).astype("f2")
    return build("g (float16[16, 1024] x) => (float16[16, 64] y) { y = MatMul(x, w) }", w=weights), {"x": x}


@pytest.mark.parametrize(
    ("op", "case"), [("Conv", edge_detectors_on_a_flat_picture()), ("MatMul", differences_of_like_halves())]
)
def test_sums_whose_halves_cancel_are_rounded_at_the_size_of_a_half(half, monkeypatch, op, case):
    assert half.check(*case, replay="always").verdict == "rounding"
    monkeypatch.setattr(limits, "SUM_PARTS", 1)
    assert [each.op for each in half.check(*case, replay="always").culprits] == [op]


def test_no_more_nudges_are_run_once_an_output_is_inside_its_envelope(half, monkeypatch):
    seeds = []
    nudged_model = nudging.nudged_model
    monkeypatch.setattr(nudging, "nudged_model", lambda *given: seeds.append(given[2]) or nudged_model(*given))
    assert half.check(*long_sums_before_a_sine()).ok
    assert seeds == [0]


def test_an_ort_file_is_held_to_the_narrow_budget(half, tmp_path):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.optimized_model_filepath = str(tmp_path / "m.ort")
    model = build("g (float16[256] z) => (float16[256] y) { y = Neg(z) }")
    onnxruntime.InferenceSession(model.SerializeToString(), options)
    assert half.check(tmp_path / "m.ort", {"z": Z}, expected={"y": -Z * 1.005}).verdict == "rounding"
    assert half.check(tmp_path / "m.ort", {"z": Z}, expected={"y": -Z * 1.2}).verdict == "mismatch"


def replayed(result):
    return [case.targets[0].replay is not None for case in result.cases]


def test_a_clean_replay_covers_later_runs_of_the_same_kernels(half):
    model = build(f"g (float16[n] z) => (float16[n] y) {{ {ROUNDING} y = Neg(m) }}")
    inputs = [{"z": normal(size, seed=at).astype("f2")} for at, size in enumerate((256, 256, 260, 257, 64))]
    result = half.check(model, inputs)
    assert (result.verdict, replayed(result)) == ("rounding", [True, False, False, True, True])
    assert all(replayed(half.check(model, inputs, replay="always")))


def test_a_later_run_with_a_larger_error_is_replayed(half, plant):
    plant(FOUR_ELEMENTS)
    result = half.check(build(BESIDE_ROUNDING), [{"x": X * 0, "z": Z}, INPUTS])
    assert ([case.verdict for case in result.cases], named(result)) == (["rounding", "mismatch"], ["atan"])


def test_a_reference_that_is_wrong_until_exposed_blames_no_target(half, plant):
    plant(Kernel("Atan", 3, dtype="float16", only_unexposed=True, on=("cpu",)))
    result = half.check(build(BESIDE_ROUNDING), INPUTS)
    assert (result.ok, said(result, "reference-unstable").severity) == (True, "warning")


def test_what_half_precision_loses_is_not_laid_on_the_reference(half):
    """The CPU's exposed run overflows as the GPU does, and agrees with its nodes. Its plain run is the right one."""
    result = half.check(TESTS / "cases/fp16_variance_overflow")
    assert (result.verdict, "reference-unstable" in codes(result.targets[0])) == ("mismatch", False)


@pytest.mark.parametrize(("factor", "culprits"), [(1.032, ["throws"]), (1.4, ["atan", "throws"])])
def test_beside_a_node_that_throws_another_is_named_only_if_it_moves_an_output(half, plant, factor, culprits):
    plant(Kernel("Atan", factor, dtype="float16"), Kernel("LeakyRelu", throws=True, dtype="float16"))
    model = build("g (float16[64] x) => (float16[64] y) { [atan] a = Atan(x) [throws] y = LeakyRelu(a) }")
    result = half.check(model, {"x": normal(64).astype("f2")})
    assert (result.verdict, sorted(named(result))) == ("error", culprits)
    assert ("imprecise" in codes(result.targets[0])) == (culprits == ["throws"])
