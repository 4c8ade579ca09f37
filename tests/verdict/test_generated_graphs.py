"""The graph generator, held against ONNX's checker, the CPU provider and the WebGPU provider's own list."""

from random import Random

import numpy as np
import onnxruntime
import pytest
from support import build as model_from

from parity import UsageError
from parity.graph.generate import CPU_ONLY, GPU_OPERATORS, Scope, random_graph
from parity.graph.generate.guide import Guide
from parity.graph.generate.recipes import Recipe, RecipeStep, build
from parity.graph.stand_ins import with_stand_ins
from parity.model import walk
from parity.model.model import attributes
from parity.model.reading import read_model


def runs_as_defined(sample):
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    try:
        session = onnxruntime.InferenceSession(
            with_stand_ins(read_model(sample.model.SerializeToString())).files.source, options
        )
        outputs = [session.run(list(sample.output_shapes), dict(feeds)) for feeds in sample.runs][-1]
    except Exception:
        return False
    return [x.shape for x in outputs] == [*sample.output_shapes.values()] and all(np.isfinite(x).all() for x in outputs)


def test_every_rule_makes_graphs_that_the_cpu_runs():
    random, scope = Random(0), Scope()

    def works(operator):
        samples = (scope.graph(random, operator) for _ in range(6))
        return any(each and each.valid and runs_as_defined(each) for each in samples)

    assert [operator for operator in GPU_OPERATORS if not works(operator)] == []


def test_graphs_vary_stay_small_and_are_made_again_from_their_recipes():
    samples = [random_graph(seed) for seed in range(60)]
    assert {len(list(walk.nested(each.model.graph.node))) for each in samples} == {1, 2, 3, 4, 5}
    assert sum(map(runs_as_defined, samples)) >= 50
    assert len({each.recipe.opset for each in samples}) > 8
    assert any(len(each.runs) > 1 for each in samples)
    assert any(each.operators[-1] not in CPU_ONLY and set(CPU_ONLY) & {*each.operators} for each in samples)
    for each in samples:
        assert build(each.recipe).model == each.model


def test_a_graph_like_a_model_has_its_operators_and_attributes():
    text = """g (float[1,6,9,9] x) => (float[?,?,?,?] y) {
        c = Conv <kernel_shape = [3, 2], strides = [2, 1], group = 3> (x, w)
        t = Transpose <perm = [0, 2, 3, 1]> (c)
        y = LeakyRelu <alpha = 0.25> (t) }"""
    model = read_model(model_from(text, 17, w=np.ones((6, 2, 3, 2), "f")).SerializeToString())
    random, scope = Random(0), Scope.like(model)
    samples = [scope.graph(random, nodes=3) for _ in range(30)]
    made = {(node.op_type, repr(attributes(node))) for each in samples for node in each.model.graph.node}
    assert made == {(node.op_type, repr(dict(sorted(attributes(node).items())))) for node in model.nodes}
    assert {each.recipe.opset for each in samples} == {17}
    assert sum(map(runs_as_defined, samples)) >= 27


def test_operators_are_named_in_any_case_and_a_slip_gets_a_hint():
    assert Scope().only(["gelu", "MatMulNBits"]).operators == [
        "Gelu",
        "com.microsoft.Gelu",
        "com.microsoft.MatMulNBits",
    ]
    with pytest.raises(UsageError, match="Did you mean 'AveragePool'"):
        Scope().only(["AvgPool"])


def test_the_guide_stops_spending_graphs_on_a_known_fault():
    def share_reversed(fails):
        guide, reversed_ = Guide(Scope().only(["CumSum"]), ["CumSum"], Random(0)), []
        if fails:
            guide.found(build(Recipe((RecipeStep("CumSum", {"reverse": 1}),), 21, 0)))
        for sample in filter(None, (guide.next() for _ in range(40))):
            reversed_.append(any("reverse" in attributes(node) for node in sample.graph.nodes))
            guide.tried(sample, in_vain=fails and reversed_[-1])
        return np.mean(reversed_)

    assert share_reversed(fails=True) < share_reversed(fails=False) / 2
