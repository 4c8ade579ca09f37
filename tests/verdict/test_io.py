"""Where tensors live, graph capture, and provider options, in the browser and natively."""

import numpy as np
import pytest
from support import RELU, build, codes, normal

from parity.checker import engine_of
from parity.records.jobs import Job, SessionOptions

STEP = """g (float[n,4] x, float[n,4] past) => (float[n,4] y, float[n,4] present) {
    present = Add(x, past)
    y = Neg(present)
}"""
MIXED = """g (float[n,3] x, bool[n,3] mask, float[0] nothing) => (float[n,3] y, int8[n,3] small, int64[2] size,
                                                                  bool[n,3] not, float[0] empty) {
    negated = Neg(x)
    y = Where(mask, x, negated)
    small = Cast<to=3>(mask)
    size = Shape(x)
    not = Not(mask)
    empty = Identity(nothing)
}"""
CAPTURE = {"enableGraphCapture": True}


def test_gpu_buffers_carry_every_kind_of_tensor_through_growing_shapes(checker):
    result = checker.check(build(MIXED), io="gpu")
    assert result.verdict == "match"
    assert [target.options["io"] for target in result.targets] == ["gpu", "gpu"]


@pytest.mark.parametrize("spec", ["web", "native", "cpu"])
@pytest.mark.parametrize(
    "options",
    [SessionOptions(), SessionOptions(io="gpu"), SessionOptions(io="gpu", ep_options={"enableGraphCapture": "1"})],
    ids=["cpu", "gpu", "captured"],
)
def test_kept_outputs_stay_in_the_worker_and_feed_the_next_run(checker, spec, options):
    engine = engine_of(checker)
    target = engine.pool.get(spec, engine.options)
    model, x = engine.read(build(STEP).SerializeToString(), engine.options).files, normal(2, 4)
    run = target.run(Job(model, {"x": x, "past": x}, options, {"keep": ["present"]}))
    for _ in range(3):
        run = target.run(Job(model, {"x": x}, options, {"keep": ["present"], "feed_kept": {"past": "present"}}))
    assert (run.failure, list(run.outputs)) == ("", ["y"])
    np.testing.assert_allclose(run.outputs["y"], -5 * x, rtol=1e-6)


def test_a_sound_model_passes_under_graph_capture_also_when_a_later_check_has_other_shapes(checker):
    for rows in (2, 5):
        result = checker.check(build(RELU), {"x": normal(rows, 4)}, ep_options=CAPTURE)
        assert [case.verdict for case in result.cases] == ["match"] * 3
        assert not any("order-dependent" in codes(target) for target in result.targets)


def test_provider_options_reach_each_side_in_its_own_form(checker):
    model = build(
        "g (int64[4] x, float[4] z) => (int64[4] y, float[4] w) { y = Add(x, x)\n [a] v = Neg(z)\n [b] w = Exp(v) }"
    )
    options = {"enableInt64": "True", "forceCpuNodeNames": ["a", "b"], "preferredLayout": "nchw"}
    for target in checker.check(model, ep_options=options, runs=1).targets:
        assert (target.status, target.placement.on_provider) == ("match", 1)
        assert {(node.node, node.reason) for node in target.placement.cpu_nodes} == {("a", "forced"), ("b", "forced")}
        assert target.options["ep_options"].keys() == options.keys()


def test_an_option_that_would_be_ignored_is_a_warning_with_the_right_name(checker):
    options = {"preferred_layout": "NCHW", "enableRobustness": "1"}
    web, native = checker.check(build(RELU), ep_options=options, runs=1).targets
    assert [f.fix for f in native.findings if f.severity == "warning"] == ["Did you mean 'preferredLayout'?"]
    assert [f.code for f in web.findings if f.severity == "warning"] == ["unknown-option", "ignored-option"]


def test_an_option_of_the_device_gets_a_new_one_in_a_warm_worker(checker):

    engine = engine_of(checker)
    target = engine.pool.get("native", engine.options)
    checker.check(build(RELU), targets="native", runs=2)
    checker.check(build(RELU), targets="native", runs=1, ep_options={"storageBufferCacheMode": "disabled"})
    assert target.runs == 1


def test_transposes_that_the_runtime_inserts_are_not_counted_as_nodes(checker):
    model = build("g (float[1,2,4,4] x) => (float[1,2,3,3] y) { y = Conv(x, w) }", w=normal(2, 2, 2, 2))
    assert [target.placement.on_provider for target in checker.check(model, runs=1).targets] == [1, 1]
