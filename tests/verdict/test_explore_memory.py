"""`--explore` tries no size at which an inner tensor is past its limit."""

import numpy as np
import pytest
from support import build

from parity.checking.explore import growth

LIMIT = 2**18
HEADS = 4
ATTENTION = "t = Transpose<perm=[0,1,3,2]>(x)  scores = MatMul(x, t)  weights = Softmax(scores)  y = MatMul(weights, x)"
SIGNATURE = "g (float[1,4,n,2] x) => (float[1,4,n,2] y)"
MODELS = {
    "plain": f"{SIGNATURE} {{ {ATTENTION} }}",
    "in a branch": f"""{SIGNATURE} {{ y = If<
        then_branch = a () => (float[1,4,n,2] z) {{ {ATTENTION.replace("y =", "z =")} }},
        else_branch = b () => (float[1,4,n,2] same) {{ same = Identity(x) }}>(yes) }}""",
    "fused": "g (float[1,n,8] x) => (float[1,n,8] y) { y = com.microsoft.MultiHeadAttention<num_heads=4>(x, x, x) }",
}


@pytest.mark.parametrize("text", MODELS.values(), ids=MODELS)
def test_attention_is_explored_as_far_as_its_scores_fit(checker, monkeypatch, text):
    monkeypatch.setattr(growth, "LARGEST_INNER_TENSOR", LIMIT)
    result = checker.check(build(text, yes=np.True_), targets="cpu", explore=0.7, dims={"n": (1, 1024)})
    longest = max(result.cases[0].details["explored"]["sizes"]["n"])
    assert LIMIT / 4 < HEADS * longest**2 * 4 <= LIMIT


def test_a_size_for_which_the_reference_has_no_memory_is_not_called_refused(checker):
    text = """g (float[n] x) => (float y) {
        size = Shape(x)  over = Greater(size, most)  count = Where(over, huge, size)
        filled = ConstantOfShape(count)  y = ReduceSum<keepdims=0>(filled) }"""
    model = build(text, most=np.array([40]), huge=np.array([2**58]))
    explored = checker.check(model, targets="cpu", explore=0.3).cases[0].details["explored"]
    assert (explored["refused"], explored["unjudged"] > 0) == (0, True)
