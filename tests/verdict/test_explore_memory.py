"""`--explore` tries no size at which an inner tensor is past its limit."""

import math
from itertools import islice

import numpy as np
import pytest
from support import build

from parity.checker import engine_of
from parity.checking.explore import growth
from parity.checking.explore.points import Points
from parity.model.cases import one_case
from parity.model.size_plan import plan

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


def explored(checker, model):
    """What the first points of the plan cover. No clock decides how far it gets."""
    engine = engine_of(checker)
    options = engine.options.updated(targets="cpu", explore=1, dims={"n": (1, 1024)})
    with engine.working(options) as targets:
        points = Points(engine.prepare(one_case(model), options))
        for point in islice(plan(points.base, points.rounds, points.styles, 0), 30):
            if points.affordable(point, math.inf):
                points.answers(point, targets)
        points.close()
    return points.coverage()


@pytest.mark.parametrize("text", MODELS.values(), ids=MODELS)
def test_attention_is_explored_as_far_as_its_scores_fit(checker, monkeypatch, text):
    monkeypatch.setattr(growth, "LARGEST_INNER_TENSOR", LIMIT)
    longest = max(explored(checker, build(text, yes=np.True_)).sizes["n"])
    assert LIMIT / 4 < HEADS * longest**2 * 4 <= LIMIT


def test_a_size_for_which_the_reference_has_no_memory_is_not_called_refused(checker):
    text = """g (float[n] x) => (float y) {
        size = Shape(x)  over = Greater(size, most)  count = Where(over, huge, size)
        filled = ConstantOfShape(count)  y = ReduceSum<keepdims=0>(filled) }"""
    model = build(text, most=np.array([40]), huge=np.array([2**58]))
    coverage = explored(checker, model)
    assert (coverage.refused, coverage.unjudged > 0) == (0, True)
