"""The one function from facts to a status."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from parity.judge.compare import compare
from parity.judge.facts import CANNOT_TELL, Answer, Facts, NodeRef, ReplayFacts, Suspect
from parity.judge.status import status_of
from parity.records.graph import Noise, Traits
from parity.records.status import passes

Y, NODE = ("y",), NodeRef("n", "Mul")
FLOAT32, HALF, QUANTISED = Traits(), Traits(half_outputs=Y), Traits(quantised_outputs=Y)
RANDOM = Traits(random_outputs=Y, random_nodes=("noise",))
CLEAN, ONES = ReplayFacts(), np.ones(4, "f4")


def off_by(error, name="y", tolerance=None):
    return compare(name, ONES + np.float32(2 * error), ONES, tolerance)


def hidden(name="y"):
    """Three small elements are wrong, beside a large one."""
    return compare(name, np.array([1e6, 2, 2, 2], "f4"), np.array([1e6, 1, 1, 1], "f4"))


def suspect(alone, harmless=False, **more):
    return ReplayFacts((Suspect(NODE, frozenset(Y), alone, harmless),), **more)


def noise(drift, **more):
    return {"noise": {"y": Noise(drift, **more)}}


@pytest.mark.parametrize(
    ("output", "traits", "replay", "more", "status", "codes"),
    [
        (off_by(1e-5), FLOAT32, None, {}, "match", []),
        (off_by(1e-3), FLOAT32, CLEAN, {}, "rounding", []),
        (off_by(1e-3), FLOAT32, None, {}, "rounding", []),
        (off_by(1e-3), FLOAT32, CANNOT_TELL, {}, "untestable", []),
        (off_by(1e-3), FLOAT32, suspect(Answer.FAILS), {}, "mismatch", []),
        (off_by(1e-3), FLOAT32, suspect(CANNOT_TELL), {}, "untestable", []),
        (off_by(1e-3), FLOAT32, suspect(Answer.PASSES), {}, "mismatch", ["needs-context"]),
        (off_by(1e-3), FLOAT32, suspect(Answer.PASSES, exposed_l2={"y": 1}), {}, "rounding", ["exposed-run"]),
        (off_by(0.02), FLOAT32, suspect(Answer.PASSES, exposed_l2={"y": 1}), {}, "mismatch", ["needs-context"]),
        (off_by(0), FLOAT32, suspect(Answer.PASSES), {}, "match", ["exposed-run"]),
        (off_by(1e-3), FLOAT32, ReplayFacts(unexposed=Answer.FAILS), {}, "mismatch", ["needs-context"]),
        (off_by(0.1), FLOAT32, CLEAN, {}, "mismatch", ["unexplained"]),
        (off_by(0.1), FLOAT32, CLEAN, {"noise": CANNOT_TELL}, "untestable", []),
        (hidden(), FLOAT32, CLEAN, {}, "match", []),
        (hidden(), FLOAT32, None, {}, "match", []),
        (hidden(), FLOAT32, suspect(Answer.FAILS), {}, "mismatch", []),
        (hidden(), FLOAT32, suspect(Answer.PASSES), {}, "mismatch", ["needs-context"]),
        (off_by(0.1), HALF, CLEAN, {}, "rounding", []),
        (off_by(0.1), Traits(half_precision=True), CLEAN, {}, "mismatch", ["unexplained"]),
        (off_by(0.1), HALF, suspect(Answer.FAILS, harmless=True), {}, "rounding", ["imprecise"]),
        (off_by(0.1), HALF, suspect(Answer.FAILS, harmless=True), {"every_node_counts": True}, "mismatch", []),
        (off_by(0.9), HALF, suspect(Answer.FAILS, harmless=True), {}, "mismatch", []),
        (
            off_by(0.9),
            HALF,
            suspect(Answer.FAILS, True, faint=True),
            {},
            "mismatch",
            ["imprecise", "unexplained"],
        ),
        (off_by(0.9), HALF, ReplayFacts(overflow=NODE), {}, "mismatch", ["overflow"]),
        (off_by(0.05), QUANTISED, CLEAN, noise(0.05), "rounding", ["amplified"]),
        (off_by(0.05), QUANTISED, None, noise(0.05), "untestable", ["no-replay"]),
        (off_by(0.05), QUANTISED, ReplayFacts(unjudged=NODE), noise(0.05), "untestable", ["no-replay"]),
        (off_by(0.05), QUANTISED, ReplayFacts(step=NODE), noise(0.05), "mismatch", ["amplified"]),
        (off_by(0.05), QUANTISED, CLEAN, noise(0.01), "mismatch", ["unexplained"]),
        (off_by(0.05), QUANTISED, None, noise(0.01), "mismatch", ["unexplained"]),
        (off_by(0.3), QUANTISED, CLEAN, noise(0.2), "mismatch", ["unexplained"]),
        (off_by(0.3), QUANTISED, CLEAN, noise(0.9), "rounding", ["amplified"]),
        (off_by(0.3), QUANTISED, CLEAN, {**noise(0.9), "contradicted": {"y": 0.6}}, "mismatch", []),
        (off_by(-0.5), QUANTISED, CLEAN, noise(0.9), "mismatch", ["unexplained"]),
        (off_by(0.05), FLOAT32, CLEAN, noise(0.05), "rounding", ["amplified"]),
        (off_by(np.nan), QUANTISED, CLEAN, {}, "mismatch", ["unexplained"]),
        (off_by(9), RANDOM, CLEAN, {}, "rounding", ["random-operator"]),
        (off_by(9), RANDOM, None, {}, "untestable", ["random-operator"]),
        (off_by(np.nan), RANDOM, CLEAN, noise(1), "mismatch", ["unexplained"]),
        (off_by(np.inf), RANDOM, CLEAN, noise(1), "mismatch", ["unexplained"]),
        (compare("y", ONES[:3], ONES), RANDOM, CLEAN, noise(1), "mismatch", ["unexplained"]),
        (compare("y", ONES.astype("f2"), ONES), RANDOM, CLEAN, noise(1, erratic=True), "mismatch", ["unexplained"]),
        (compare("y", ONES[:3], ONES), RANDOM, CLEAN, noise(1, erratic=True), "rounding", ["random-operator"]),
    ],
)
def test_the_rules(output, traits, replay, more, status, codes):
    decision = status_of(Facts(traits, (output,), replay=replay, **more))
    assert (decision.status, [finding.code for finding in decision.findings]) == (status, codes)


@pytest.mark.parametrize(
    ("reference", "agreement", "status"),
    [
        ("refused", "match", "match"),
        ("refused", "mismatch", "mismatch"),
        ("lost", "match", "untestable"),
        ("lost", "mismatch", "mismatch"),
    ],
)
def test_agreement_passes_only_where_no_reference_can_exist(reference, agreement, status):
    assert status_of(Facts(FLOAT32, reference=reference, agreement=agreement)).status == status


NAMES = ("y", "z")
SOME = st.sets(st.sampled_from(NAMES))
MAYBE_NODE = st.sampled_from([None, None, None, NODE])
ERRORS = st.sampled_from([0, 1e-5, 1e-3, 0.02, 0.1, 0.4, 3, np.nan])
KNOWN = st.sampled_from([Answer.FAILS, Answer.PASSES])


def outputs_named(name):
    return st.builds(off_by, ERRORS, st.just(name), st.sampled_from([None, None, (0.1, 0.1)])) | st.just(hidden(name))


def by_name(values):
    return st.dictionaries(st.sampled_from(NAMES), values)


FACTS = st.builds(
    Facts,
    traits=st.builds(Traits, st.booleans(), *[SOME.map(tuple)] * 3),
    outputs=st.tuples(*map(outputs_named, NAMES)),
    failure=st.sampled_from([None] * 8 + ["error", "untestable"]),
    placed=st.sampled_from(["match"] * 8 + ["fallback"]),
    agreement=st.sampled_from([None, "match", "mismatch"]),
    contradicted=by_name(st.sampled_from([0.1, 2])),
    noise=by_name(st.builds(Noise, st.sampled_from([1e-3, 0.1, 2]), erratic=st.booleans())),
    every_node_counts=st.booleans(),
    replay=st.builds(
        ReplayFacts,
        suspects=st.lists(
            st.builds(
                Suspect,
                st.builds(NodeRef, st.sampled_from("abc"), st.just("Add")),
                SOME.map(frozenset),
                KNOWN,
                st.booleans(),
            ),
            max_size=3,
            unique_by=lambda each: each.node,
        ).map(tuple),
        exposed_l2=by_name(st.sampled_from([0, 0.01, 5])),
        unexposed=KNOWN,
        faint=st.booleans(),
        cancelling=SOME.map(frozenset),
        overflow=MAYBE_NODE,
        unjudged=MAYBE_NODE,
        step=MAYBE_NODE,
    ),
)


def with_one_step_lost(facts):
    replay = facts.replay
    yield replace(facts, reference="lost", outputs=(), replay=None)
    yield replace(facts, replay=CANNOT_TELL)
    yield replace(facts, noise=CANNOT_TELL)
    yield replace(facts, contradicted=CANNOT_TELL)
    yield replace(facts, replay=replace(replay, unexposed=CANNOT_TELL))
    for lost in replay.suspects:
        for change in ({"alone": CANNOT_TELL}, {"harmless": False}):
            suspects = tuple(replace(each, **change) if each is lost else each for each in replay.suspects)
            yield replace(facts, replay=replace(replay, suspects=suspects))


@settings(derandomize=True, max_examples=1500, deadline=None)
@given(FACTS)
def test_a_step_that_cannot_tell_never_turns_a_failure_into_a_pass_nor_accuses_a_node(facts):
    whole = status_of(facts)
    proven = {each.node for each in facts.replay.suspects if each.alone is Answer.FAILS}
    for fewer in with_one_step_lost(facts):
        decision = status_of(fewer)
        assert passes(whole.status) or not passes(decision.status), fewer
        assert proven.issuperset(decision.culprits)
