"""What the reference computes for a node that only the GPU has, held against the operator's specification."""

from random import Random

import numpy as np
import pytest
from onnx import helper
from support import NATIVE_0_5, build, codes, normal, statuses
from support.planted import Kernel
from support.specified import SPECIFIED

from parity.checker import engine_of
from parity.graph.generate import Scope
from parity.graph.stand_ins.site import STAND_INS, cpu_lacks
from parity.locate.reference import UNOPTIMISED
from parity.model.model import attributes
from parity.model.reading import read_model
from parity.records.jobs import Job

_MOST_INPUTS = 22
_SAMPLES = 12


@pytest.fixture
def reference(checker):
    engine = engine_of(checker)
    return engine.pool.cpu_reference(engine.options)


def generated(op, count=_SAMPLES):
    """Nodes of the operator in a form that the CPU lacks, in the opsets that models with it have."""
    random = Random(0)
    scope = Scope(opsets=(11, 13, 14, 17, 18, 21, 23))
    while count:
        sample = scope.graph(random, f"com.microsoft.{op}")
        if sample and cpu_lacks(sample.graph.nodes[0]):
            count -= 1
            yield sample


def assert_as_specified(reference, proto, feeds, weights):
    (node,) = proto.graph.node
    run = reference.run_once(Job(read_model(proto.SerializeToString()).files, feeds, UNOPTIMISED))
    assert not run.failure
    given = {name: x.astype("f8") if x.dtype.kind == "f" else x for name, x in {**weights, **feeds}.items()}
    inputs = [given.get(name) for name in node.input] + [None] * _MOST_INPUTS
    specified = SPECIFIED[node.op_type](inputs, attributes(node))
    for name, right in zip(node.output, specified, strict=False):
        got = run.outputs[name]
        assert (got.shape, got.dtype) == (right.shape, feeds[node.input[0]].dtype)
        limit = 1e-5 if got.dtype == np.float32 else 4e-3
        assert np.abs(got - right).max() <= limit * np.abs(right).max(), (name, attributes(node))


def test_every_stand_in_has_its_specification_here():
    assert STAND_INS.keys() == SPECIFIED.keys()


@pytest.mark.parametrize("op", SPECIFIED)
def test_a_stand_in_computes_what_its_operator_specifies(reference, op):
    for sample in generated(op):
        assert_as_specified(reference, sample.model, sample.runs[-1], sample.graph.weights)


@pytest.mark.parametrize(
    ("op", "changes"),
    [
        ("GroupQueryAttention", {"q_norm_epsilon": 0.5, "k_norm_epsilon": 2.0}),
        ("PagedAttention", {"softcap": 1.5, "qk_norm_epsilon": 0.5}),
    ],
)
def test_attributes_that_fuzz_does_not_draw_are_heeded(reference, op, changes):
    for sample in generated(op, 4):
        sample.model.graph.node[0].attribute.extend(helper.make_attribute(*each) for each in changes.items())
        assert_as_specified(reference, sample.model, sample.runs[-1], sample.graph.weights)


def test_group_norm_takes_its_channels_first_too(reference):
    weights = {"gamma": normal(6, seed=1), "beta": normal(6, seed=2)}
    text = """g (float[2,6,3,5] x) => (float[2,6,3,5] y) {
        y = com.microsoft.GroupNorm<groups=3, activation=1, channels_last=0>(x, gamma, beta) }"""
    assert_as_specified(reference, build(text, **weights), {"x": normal(2, 6, 3, 5)}, weights)


GROUP_NORM = build(
    """g (float[1,4,4,8] x) => (float[1,4,4,8] y) {
        rough = com.microsoft.QuickGelu(x)
        [norm] y = com.microsoft.GroupNorm<groups=2, activation=0>(rough, gamma, beta) }""",
    gamma=normal(8, seed=1),
    beta=normal(8, seed=2),
)


def test_a_lone_target_is_judged_on_what_only_the_gpu_has(checker, plant):
    assert statuses(checker.check(GROUP_NORM, targets=[NATIVE_0_5], runs=1)) == ["match"]
    plant(Kernel("GroupNorm"))
    assert [each.node for each in checker.check(GROUP_NORM, targets=[NATIVE_0_5], runs=1).culprits] == ["norm"]


def test_the_target_cpu_is_still_the_cpu_that_users_have(checker):
    (cpu,) = checker.check(GROUP_NORM, targets=["cpu"], runs=1, replay="never").targets
    assert cpu.status == "error"
    assert "no-reference" not in codes(cpu)
