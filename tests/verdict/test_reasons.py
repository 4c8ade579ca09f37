"""The reason that a verdict gives must be the true one."""

import numpy as np
import pytest
from support import LEAKY, RELU, build, codes, normal
from support.planted import Kernel

from parity.checker import engine_of
from parity.locate.reference import Reference
from parity.model.reading import read_model
from parity.report import wording

NATIVE = {"targets": "native", "allow_fallback": "all"}
X = normal(8, 8)
WITH_NAN = np.where(np.arange(64).reshape(8, 8) == 19, np.float32(np.nan), X)
INNER = "g (float[8,8] x) => (float[8,8] y) { [inner] a = LeakyRelu(x) y = Tanh(a) }"


def said(result, code):
    return next(each for each in result.targets[0].findings if each.code == code)


@pytest.mark.parametrize(
    ("body", "x", "w", "source"),
    [
        ("a = MatMul(x, w)", X, WITH_NAN, "the weight 'w'"),
        ("a = MatMul(x, w)", WITH_NAN, X, "the input 'x'"),
        ("[root] r = Sqrt(x) a = Add(r, w)", X, X, "Sqrt 'root'"),
    ],
    ids=["weight", "input", "node"],
)
def test_a_mismatch_that_nan_causes_says_where_it_begins(checker, body, x, w, source):
    model = build(f"g (float[8,8] x) => (float[8,8] y) {{ {body} y = Relu(a) }}", w=w)
    result = checker.check(model, {"x": x}, **NATIVE)
    assert (result.verdict, result.culprits, "unexplained" in codes(result.targets[0])) == ("mismatch", (), False)
    assert f"NaN begins in {source}." in said(result, "nan").message


def test_made_up_inputs_are_not_blamed_for_a_weight_that_makes_every_output_nan(checker):
    model = build("g (float[8,8] x) => (float[8,8] y) { a = MatMul(x, w) y = Softmax(a) }", w=WITH_NAN)
    result = checker.check(model, runs=1, **NATIVE)
    assert (result.verdict, "the weight 'w'" in said(result, "nan").message) == ("untestable", True)


def test_a_random_length_is_not_called_precision(checker):
    text = "g (float[4096] x) => (int64[1,n] y) { r = RandomNormalLike(x) kept = Greater(r, x) y = NonZero(kept) }"
    result = checker.check(build(text), runs=1, **NATIVE)
    assert (result.verdict, wording.meaning(result.verdict, result.cases)) == (
        "rounding",
        "outputs are random, and every node is right",
    )


@pytest.mark.parametrize("throws", [False, True])
def test_no_node_is_named_where_nothing_else_runs(checker, plant, throws):
    plant(*(Kernel(op, factor=0, throws=throws) for op in ("LeakyRelu", "Neg", "Abs")))
    result = checker.check(build(LEAKY), runs=1, **NATIVE)
    assert (result.exit_code, result.culprits, "nothing-runs" in codes(result.targets[0])) == (1, (), True)


def test_an_opset_too_old_for_the_control_is_not_taken_for_a_broken_target(checker):
    result = checker.check(build(LEAKY, opset=5), runs=1, **NATIVE)
    assert ([each.node for each in result.culprits], "nothing-runs" in codes(result.targets[0])) == (["wrong"], False)


def test_the_controls_own_operator_can_be_a_culprit(checker, plant):
    plant(Kernel("Neg", factor=0))
    result = checker.check(build(RELU.replace("Relu", "Neg")), runs=1, **NATIVE)
    assert [each.op for each in result.culprits] == ["Neg"]


@pytest.mark.parametrize("stored", [False, True])
def test_the_references_exposed_run_counts_where_its_plain_run_is_wrong(checker, plant, stored):
    plant(Kernel(only_unexposed=True, on=("cpu",)))
    expected = {"y": np.tanh(np.where(X < 0, X / 100, X))} if stored else None
    result = checker.check(build(INNER), {"x": X}, expected=expected, **NATIVE)
    assert (result.verdict, said(result, "reference-unstable").severity) == ("match", "warning")
    assert "reference-differs" not in codes(result.targets[0])


def test_an_unstable_reference_hides_no_culprit(checker, plant):
    plant(Kernel(only_unexposed=True, on=("cpu",)), Kernel("Tanh"))
    result = checker.check(build(INNER), {"x": X}, **NATIVE)
    assert ([each.op for each in result.culprits], "way-out" in codes(result.targets[0])) == (["Tanh"], True)


def test_a_derived_reference_releases_its_sessions_when_a_step_raises(checker):
    engine = engine_of(checker)
    cpu = engine.pool.cpu_reference(engine.options)
    whole, part = (read_model(build(text).SerializeToString()) for text in (RELU, INNER))
    with pytest.raises(ZeroDivisionError), Reference(whole, cpu, 2**20).of(part) as reference:
        assert reference.run(part, {"x": X})
        raise ZeroDivisionError
    assert part.files.key not in {key for key, _ in cpu._sessions}
