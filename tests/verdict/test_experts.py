"""Mixtures of experts: a near tie between experts is rounding, and it hides no wrong kernel."""

from dataclasses import replace

import numpy as np
import onnx
import pytest
from support import build, codes, normal
from support.genai_folders import LLM
from support.planted import Kernel

from parity.locate.rerun import UNCHANGED, Setup
from parity.model.reading import read_model
from parity.model.traits import traits_of

NATIVE = ["native"]
MIXTURE = LLM / "lfm2_moe"


def test_tokens_that_go_to_other_experts_are_rounding(checker):
    results = [checker.check(MIXTURE, targets=NATIVE, runs=1, seed=seed) for seed in range(4)]
    assert {result.verdict for result in results} == {"rounding"}
    assert max(output.error for result in results for output in result.targets[0].outputs) > 0.5


@pytest.mark.parametrize(
    "kernel", [Kernel("QMoE", 1.2, dtype="float16"), Kernel("GatherElements", 1.2)], ids=lambda each: each.op
)
def test_a_wrong_expert_or_router_is_named(checker, plant, kernel):
    plant(kernel)
    result = checker.check(MIXTURE, targets=NATIVE, runs=1, seed=1)
    assert (result.verdict, [each.op for each in result.culprits]) == ("mismatch", [kernel.op])


def test_a_node_that_is_a_little_off_is_not_blamed_for_the_tie_that_it_tips(checker, plant):
    plant(Kernel("Sigmoid", 1.015, dtype="float16"))
    usual, always = (checker.check(MIXTURE, targets=NATIVE, runs=1, seed=2, replay=mode) for mode in ("auto", "always"))
    assert (usual.verdict, "imprecise" in codes(usual.targets[0])) == ("rounding", True)
    assert [each.op for each in always.culprits] == ["Sigmoid"]


@pytest.mark.slow
def test_a_fault_that_exposing_cures_is_not_put_down_to_the_router(checker, plant):
    plant(Kernel("QMoE", 1.5, dtype="float16", only_unexposed=True))
    result = checker.check(MIXTURE, targets=NATIVE, runs=1, seed=1)
    assert (result.verdict, result.culprits, codes(result.targets[0])[0]) == ("mismatch", (), "needs-context")


def test_a_topk_that_samples_from_the_logits_is_no_router(tmp_path):
    text = """g (int64[1,n] input_ids, float[1,1,past,4] past_key) => (logits, present_key, best) {
        x = Gather(table, input_ids) [routing] top, experts = TopK(x, two) logits = MatMul(top, head)
        [sampling] score, best = TopK(logits, two) present_key = Identity(past_key) }"""
    (tmp_path / "m.onnx").write_bytes(
        build(text, table=normal(8, 4), head=normal(2, 8), two=np.int64([2])).SerializeToString()
    )
    assert traits_of(read_model(tmp_path / "m.onnx")).routers == ("routing",)


def test_a_function_of_the_users_is_no_router_for_its_name(tmp_path):
    text = """<ir_version: 10, opset_import: ["": 21, "own": 1]> g (float[8] x) => (float[8] y) { y = own.MoE(x) }
        <domain: "own", opset_import: ["": 21]> MoE (x) => (y) { y = Relu(x) }"""
    onnx.save(onnx.parser.parse_model(text), tmp_path / "m.onnx")
    assert traits_of(read_model(tmp_path / "m.onnx")).routers == ()


class TestOneTieAmongManyTokens:
    """A Sin that is off by as much as it may be sends the first of 64 tokens to the other expert."""

    TIPS = Kernel("Sin", 1.0009)

    def check(self, checker, more_outputs="", more_nodes="", **options):
        model = build(
            f"""g (float[64,16] x, float[64,1] a, float[64,1] other_score, float[1,1,2,4] past_key)
                => (float[64,16] logits, float[1,1,2,4] present_key {more_outputs}) {{
                score = Sin(a) scores = Concat<axis=1>(score, other_score) [router] top, expert = TopK(scores, one)
                gain = Gather(gains, expert) mixed = Mul(x, gain) r = LeakyRelu(mixed) n = Neg(r) logits = Abs(n)
                present_key = Identity(past_key) {more_nodes} }}""",
            one=np.int64([1]),
            gains=np.float32([1, 0.2]),
        )
        other_score = np.full((64, 1), np.sin(1) - 0.1, "f4")
        other_score[0] = np.sin(1) * 1.0006
        x = np.abs(normal(64, 16)) + 0.5
        inputs = {"x": x, "a": np.ones((64, 1), "f4"), "other_score": other_score, "past_key": normal(1, 1, 2, 4)}
        (native,) = checker.check(model, inputs, targets=NATIVE, **options).targets
        return native

    def test_it_is_rounding_and_the_router_is_named(self, checker, plant):
        plant(self.TIPS)
        native = self.check(checker)
        assert (native.status, native.outputs[0].error > 0.25) == ("rounding", True)
        assert any("TopK 'router'" in finding.message for finding in native.findings)

    @pytest.mark.parametrize(
        ("elements", "options"), [(None, {"replay_memory": 5000}), ((600, 1024), {})], ids=["slices", "some tokens"]
    )
    def test_it_hides_no_fault_that_exposing_cures(self, checker, plant, elements, options):
        plant(self.TIPS, Kernel("LeakyRelu", 1.2, elements, only_unexposed=True))
        native = self.check(checker, **options)
        assert (native.status, codes(native)[0]) == ("mismatch", "needs-context")

    def test_a_refused_run_is_no_evidence_against_such_a_fault(self, checker, plant, monkeypatch):
        def refused_when_exposed(setup, model, sequence, condition=UNCHANGED, rerun=Setup.rerun):
            run = rerun(setup, model, sequence, condition)
            return replace(run, outputs=None) if condition.exposed else run

        monkeypatch.setattr(Setup, "rerun", refused_when_exposed)
        plant(self.TIPS, Kernel("LeakyRelu", 1.2, only_unexposed=True))
        native = self.check(checker)
        assert (native.status, "incomplete" in codes(native)) == ("mismatch", True)

    def test_it_excuses_no_jump_in_another_output(self, checker, plant):
        plant(self.TIPS)
        native = self.check(
            checker, ", float[64,1] z", "over = Sub(score, other_score) s = Sign(over) z = Mul(s, other_score)"
        )
        assert (native.status, native.outputs[2].status) == ("mismatch", "mismatch")


def test_nodes_that_are_a_little_off_are_named_where_no_tie_makes_the_error(checker, plant):
    plant(Kernel("LeakyRelu", 1.018, dtype="float16"))
    chain = " ".join(f"t{at + 1} = LeakyRelu(t{at})" for at in range(14))
    model = build(
        f"""g (float16[64,16] t0, float16[1,1,2,4] past_key) => (float16[64,16] logits, float16[1,1,2,4] present_key) {{
            {chain} top, expert = TopK(t1, one) gain = Gather(gains, expert) logits = Mul(t14, gain)
            present_key = Identity(past_key) }}""",
        one=np.int64([1]),
        gains=np.ones(16, "f2"),
    )
    inputs = {"t0": (np.abs(normal(64, 16)) + 0.5).astype("f2"), "past_key": normal(1, 1, 2, 4).astype("f2")}
    result = checker.check(model, inputs, targets=NATIVE)
    assert (result.verdict, [each.op for each in result.culprits]) == ("mismatch", ["LeakyRelu"] * 14)


class TestAGateOfOneNumber:
    """The CPU rounds its input to 8 bits. Where the sum cancels, that is much of what is left."""

    weights = np.random.default_rng(0).integers(0, 256, (1, 8, 16)).astype("u1")
    model = build(
        """g (float16[1,256] x) => (float16[1,1] y) {
            [gate] y = com.microsoft.MatMulNBits<K=256, N=1, bits=4, block_size=32, accuracy_level=4>(x, w, s) }""",
        w=weights,
        s=np.ones(8, "f2"),
    )

    def inputs_with_a_sum_of(self, total):
        column = np.stack([self.weights & 15, self.weights >> 4], -1).reshape(256) - 8.0
        x = normal(256)
        return {"x": (x + column * (total - x @ column) / (column @ column)).astype("f2")[None]}

    def test_a_sum_that_cancels_names_no_node(self, checker):
        result = checker.check(self.model, self.inputs_with_a_sum_of(1), targets=NATIVE)
        (native,) = result.targets
        assert (native.outputs[0].relative_l2 > 0.05, result.culprits, result.verdict) == (True, (), "rounding")
        assert "amplified" in codes(native)

    def test_a_wrong_sum_is_named(self, checker, plant):
        plant(Kernel("MatMulNBits", 1.15, dtype="float16"))
        result = checker.check(self.model, self.inputs_with_a_sum_of(70), targets=NATIVE)
        assert [each.node for each in result.culprits] == ["gate"]
