"""A wrong export is never faithful, in any precision, and a healthy one always is."""

import numpy as np
import onnx
import pytest
from support import build, codes, normal, save
from support.planted import Kernel

from parity.report import markdown
from parity.report.terminal import plain_text

WEIGHTS = normal(1, 3, 3, 3) / 20  # Small, so that the mask lies near 0.5 and every cosine near 1.
PRECISIONS = ("float32", "float16", "int8")
FAULTS = {
    "inverted": {"last": "Sub(one, mask)"},
    "nearest": {"resize": 'mode="nearest"'},
    "three times": {"gain": 3},
    "half": {"gain": 0.5},
    "thousandfold": {"last": "Mul(mask, thousand)"},
    "transposed": {"last": "Transpose<perm=[0,1,3,2]>(mask)"},
    "no sigmoid": {"last": "Identity(large)"},
}
# Within what quantising may do, and so seen only in a finer export.
FINE_FAULTS = {"align corners": {"resize": 'mode="linear", coordinate_transformation_mode="align_corners"'}}
FINE_FAULTS["a tenth more"] = {"gain": 1.1}


def segmenter(precision="float32", resize='mode="linear"', last="Identity(mask)", gain=1):
    step = np.abs(WEIGHTS).max() / 127
    decode, stored = {
        "float32": ("Identity(stored)", {"stored": WEIGHTS * gain}),
        "float16": ("Cast<to=1>(stored)", {"stored": (WEIGHTS * gain).astype("f2")}),
        "int8": ("DequantizeLinear(stored, step)", {"stored": np.round(WEIGHTS / step).astype("i1")}),
    }[precision]
    text = f"""g (float[1,3,16,16] x) => (float[1,1,32,32] y) {{
        w = {decode}  small = Conv<pads=[1,1,1,1]>(x, w)  large = Resize<{resize}>(small, , scales)
        mask = Sigmoid(large)  y = {last} }}"""
    constants = {"one": 1, "thousand": 1000, "scales": [1, 1, 2, 2], "step": step * gain}
    return build(text, **stored, **{name: np.float32(value) for name, value in constants.items()})


@pytest.fixture
def check(checker, tmp_path):
    onnx.save(segmenter(), tmp_path / "original.onnx")
    return lambda export, **options: checker.check(
        export, targets="cpu", reference=tmp_path / "original.onnx", runs=1, **options
    )


@pytest.mark.parametrize(
    ("precision", "fault"),
    [
        *((precision, fault) for precision in PRECISIONS for fault in FAULTS),
        *((precision, fault) for precision in PRECISIONS[:2] for fault in FINE_FAULTS),
    ],
)
def test_a_wrong_export_is_not_faithful(check, precision, fault):
    result = check(segmenter(precision, **(FAULTS | FINE_FAULTS)[fault]))
    assert (result.exit_code, codes(result.targets[-1])) == (1, ["unfaithful-export"])
    assert result.targets[0].status == "match"


@pytest.mark.parametrize("precision", PRECISIONS)
def test_a_healthy_export_is_faithful(check, precision):
    result = check(segmenter(precision))
    assert (result.exit_code, codes(result.targets[-1])) == (0, ["faithful-export"])


def test_an_export_in_its_originals_precision_has_no_loss_to_plead(check):
    scaled = {"gain": 1.04}
    assert [check(segmenter(precision, **scaled)).ok for precision in ("float32", "int8")] == [False, True]


def test_its_loss_is_not_called_rounding(check):
    result = check(segmenter("int8"), opt_level="basic")
    assert result.targets[-1].status == "rounding"
    assert plain_text(result).startswith("FAITHFUL")
    assert "rounding" not in (plain_text(result) + markdown.render(result)).lower()


def test_rtol_and_atol_decide_both_ways(check):
    assert not check(segmenter("int8"), atol=1e-5).ok
    assert check(segmenter("int8"), rtol=0.01).ok
    assert check(segmenter(**FAULTS["nearest"]), atol={"y": 0.5}).ok
    assert not check(segmenter("int8"), atol=1e-5, min_cosine=0.9).ok


def test_a_least_cosine_decides_and_what_it_cannot_see_is_a_warning(check):
    for fault in ("inverted", "three times"):
        result = check(segmenter("int8", **FAULTS[fault]), min_cosine=0.9)
        assert (result.ok, codes(result.targets[-1])) == (True, ["faithful-export", "export-scale"])


def test_a_lone_score_is_judged_over_all_data_sets(checker, tmp_path):
    text = "g (float[1,8] x) => (float[1,1] y) { v = Cast<to=1>(w) z = MatMul(x, v) y = Sigmoid(z) }"
    weights = normal(8, 1) / 30
    original = save(tmp_path / "original.onnx", text, w=weights)

    def passes(w):
        return checker.check(build(text, w=w.astype("f2")), targets="cpu", reference=original, runs=8).ok

    assert (passes(weights), passes(-weights)) == (True, False)


def test_outputs_that_are_all_nan_show_no_fidelity(checker, tmp_path):
    text = "g (float[8] x) => (float[8] y) { y = Sqrt(x) }"
    original = save(tmp_path / "original.onnx", text)
    result = checker.check(build(text), {"x": -np.ones(8, "f4")}, targets="cpu", reference=original)
    assert (result.exit_code, codes(result.targets[-1])) == (3, ["needs-inputs"])


@pytest.mark.slow
@pytest.mark.parametrize("precision", ["float16", "int8", "q4"])
@pytest.mark.parametrize("text", [None, "A quick brown fox jumps over the lazy dog."])
def test_a_healthy_lossy_minilm_raises_no_alarm(checker, minilm, precision, text):
    from support import MINILM
    from support.real_models import converted

    options = {"targets": "cpu", "replay": "never", "text": text, "processor": MINILM}
    result = checker.check(converted(minilm, precision), reference=minilm, **options)
    assert {tuple(codes(case.targets[-1])) for case in result.cases} == {("faithful-export",)}


def test_a_graph_that_the_cpu_runs_wrongly_does_not_make_the_export_unfaithful(checker, plant, tmp_path):
    text = "g (float[8] x) => (float[8] y) {{ a = Neg(x) b = {} y = Neg(b) }}"
    leaky = save(tmp_path / "leaky.onnx", text.format("LeakyRelu<alpha=0.5>(a)"))
    twin = save(tmp_path / "twin.onnx", text.format("PRelu(a, slope)"), slope=np.float32([0.5]))
    plant(Kernel(only_unexposed=True, on=("cpu",)))
    for export, original in ((twin, leaky), (leaky, twin)):
        result = checker.check(export, targets="native", reference=original, runs=1, allow_fallback="all")
        assert (result.targets[-1].status, result.exit_code) == ("match", 0)
    assert "reference-unstable" in codes(result.targets[0])
