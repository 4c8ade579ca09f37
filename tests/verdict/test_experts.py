"""Mixtures of experts: a near tie between experts is rounding, and it hides no wrong kernel."""

import numpy as np
import pytest
from support import build, codes, normal
from support.genai_folders import LLM
from support.planted import Kernel

from parity.locate.operators import routers_of
from parity.model.reading import read_model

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
    assert routers_of(read_model(tmp_path / "m.onnx")) == {"routing"}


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
