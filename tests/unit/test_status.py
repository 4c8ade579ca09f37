"""The one function from facts to a status."""

import re
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import ROOT

from parity.judge.compare import compare
from parity.judge.effect import FULL_EFFECT, NO_EFFECT, Effect
from parity.judge.facts import CANNOT_TELL, Exposed, Facts, Faults, NodeRef, ReplayFacts
from parity.judge.rules import RULES
from parity.judge.status import status_of
from parity.records.graph import Noise, Traits
from parity.records.results import SkippedNode
from parity.records.status import passes

Y, NODE = ("y",), NodeRef("n", "Mul")
FLOAT32, HALF, QUANTISED = Traits(), Traits(half_outputs=Y), Traits(quantised_outputs=Y)
RANDOM = Traits(random_outputs=Y, random_nodes=("noise",))
CACHE = Traits(half_outputs=Y, caches=Y)
CLEAN, ONES = ReplayFacts(), np.ones(4, "f4")
UNJUDGED = SkippedNode("n", "Mul", "it is fed NaN")
SKIPPED = ReplayFacts(skipped={"y": UNJUDGED})
FAINT, SIZEABLE = Effect(False, 0.01, 0.001), Effect(False, 0.11, 0.001)


def off_by(error, name="y", tolerance=None):
    """Every element has this `e`, so the relative L2 error is twice that."""
    return compare(name, ONES + np.float32(2 * error), ONES, tolerance)


def one_off_by(error):
    """One of many elements, so that the relative L2 error is small."""
    right = np.ones(10_000, "f4")
    return compare("y", np.append(right[1:], np.float32(1 + 2 * error)), right)


def hidden(name="y"):
    """Three small elements are wrong, beside a large one."""
    return compare(name, np.array([1e6, 2, 2, 2], "f4"), np.array([1e6, 1, 1, 1], "f4"))


def confirmed(effect=FULL_EFFECT, half=False, far_off=False):
    return ReplayFacts(confirmed=Faults((NODE,), {"y": effect}, half, far_off))


def right_alone(effect=FULL_EFFECT, exposed_l2=0):
    return ReplayFacts(right_alone=Faults((NODE,), {"y": effect}), exposed={"y": Exposed(np.inf, exposed_l2)})


def exposed(error, **more):
    return ReplayFacts(exposed={"y": Exposed(error, error)}, **more)


def noise(drift, **more):
    return {"noise": {"y": Noise(drift, **more)}}


@pytest.mark.parametrize(
    ("output", "traits", "replay", "more", "status", "codes"),
    [
        (off_by(1e-5), FLOAT32, None, {}, "match", []),
        (off_by(1e-3), FLOAT32, CLEAN, {}, "rounding", []),
        (off_by(1e-3), FLOAT32, None, {}, "rounding", []),
        (off_by(1e-3), FLOAT32, None, noise(0.05), "rounding", []),
        (off_by(1e-3), FLOAT32, SKIPPED, {}, "rounding", []),
        (off_by(1e-3), FLOAT32, CANNOT_TELL, {}, "untestable", []),
        (off_by(1e-3), FLOAT32, confirmed(), {}, "mismatch", []),
        (off_by(1e-3), FLOAT32, ReplayFacts(untried=Faults((NODE,), {"y": FULL_EFFECT})), {}, "untestable", []),
        (off_by(1e-3), FLOAT32, right_alone(), {}, "mismatch", ["needs-context"]),
        (off_by(1e-3), FLOAT32, right_alone(exposed_l2=1), {}, "rounding", ["exposed-run"]),
        (off_by(0.02), FLOAT32, right_alone(exposed_l2=1), {}, "mismatch", ["needs-context"]),
        (off_by(0), FLOAT32, right_alone(), {}, "match", ["exposed-run"]),
        (off_by(1e-3), FLOAT32, exposed(0), {}, "rounding", []),
        (off_by(1e-3), FLOAT32, exposed(0, steadily_cured=frozenset(Y)), {}, "mismatch", ["needs-context"]),
        (off_by(0.1), FLOAT32, exposed(0.009), {}, "mismatch", ["needs-context"]),
        (off_by(0.1), FLOAT32, exposed(0.009, step=NODE), {}, "mismatch", ["amplified"]),
        (off_by(0.1), FLOAT32, exposed(0.011), {}, "mismatch", ["unexplained"]),
        (off_by(0.1), FLOAT32, CLEAN, {"noise": CANNOT_TELL}, "untestable", []),
        (off_by(np.nan), FLOAT32, ReplayFacts(nan_sources={"y": "the weight 'w'"}), {}, "mismatch", ["nan"]),
        (hidden(), FLOAT32, CLEAN, {}, "match", []),
        (hidden(), FLOAT32, None, {}, "match", []),
        (hidden(), FLOAT32, confirmed(), {}, "mismatch", []),
        (hidden(), FLOAT32, confirmed(NO_EFFECT), {}, "match", []),
        (hidden(), FLOAT32, right_alone(), {}, "mismatch", ["needs-context"]),
        (off_by(0.1), Traits(half_precision=True), CLEAN, {}, "mismatch", ["unexplained"]),
        # Half precision: the narrow budget passes by itself, and the wide one behind a whole replay.
        (off_by(0.009), HALF, None, {}, "rounding", []),
        (one_off_by(0.09), HALF, SKIPPED, {}, "rounding", []),
        (off_by(0.011), HALF, None, {}, "untestable", ["no-replay"]),
        (one_off_by(0.11), HALF, None, {}, "untestable", ["no-replay"]),
        (one_off_by(0.11), HALF, SKIPPED, {}, "untestable", ["no-replay"]),
        (off_by(0.24), HALF, CLEAN, {}, "rounding", []),
        (off_by(0.26), HALF, CLEAN, {}, "mismatch", ["unexplained"]),
        (off_by(0.1), HALF, CLEAN, {"contradicted": {"y": 0.2}}, "mismatch", []),
        (off_by(0.1), HALF, CLEAN, {"contradicted": CANNOT_TELL}, "untestable", ["no-reference"]),
        (off_by(0.005), HALF, CLEAN, {"contradicted": {"y": 0.2}}, "rounding", []),
        (off_by(0.1), HALF, confirmed(FAINT, half=True), {}, "rounding", ["imprecise"]),
        (off_by(0.001), HALF, confirmed(half=True), {}, "mismatch", []),
        (off_by(0.1), HALF, confirmed(SIZEABLE, half=True), {}, "mismatch", []),
        (off_by(0.9), HALF, confirmed(Effect(False, 0.03, 0), half=True), {}, "mismatch", []),
        (off_by(0.9), HALF, confirmed(FAINT, half=True), {}, "mismatch", ["imprecise", "unexplained"]),
        (off_by(0.1), HALF, right_alone(FAINT), {}, "rounding", ["exposed-run"]),
        (off_by(0.1), HALF, right_alone(Effect(False, 0.1, 0.11)), {}, "mismatch", ["needs-context"]),
        (off_by(0.9), HALF, ReplayFacts(overflow=NODE), {}, "mismatch", ["overflow"]),
        # A decoder's cache is left to its logits, where nothing but right nodes made it drift.
        (one_off_by(0.9), CACHE, exposed(0.9), {}, "rounding", ["amplified"]),
        (one_off_by(0.9), CACHE, None, {}, "mismatch", ["unexplained"]),
        (one_off_by(0.9), CACHE, ReplayFacts(exposed={"y": Exposed(0.2, 0.004)}), {}, "mismatch", ["unexplained"]),
        (one_off_by(0.9), CACHE, exposed(0.9, skipped={"y": UNJUDGED}), {}, "mismatch", ["unexplained"]),
        (one_off_by(0.9), CACHE, exposed(0.08), {}, "mismatch", ["needs-context"]),
        (one_off_by(0.9), CACHE, confirmed(Effect(False, 0.03, 0), half=True), {}, "mismatch", []),
        (one_off_by(0.9), CACHE, exposed(0.9, overflow=NODE), {}, "mismatch", ["overflow"]),
        (one_off_by(0.9), CACHE, exposed(0.9), {"contradicted": {"y": 0.2}}, "mismatch", []),
        (one_off_by(np.nan), CACHE, exposed(np.inf), {}, "mismatch", ["unexplained"]),
        (off_by(0.26), CACHE, exposed(0.9), {}, "mismatch", ["unexplained"]),
        (one_off_by(0.9), Traits(caches=Y), exposed(0.9), {}, "mismatch", ["unexplained"]),
        # So is a token that went to other experts, if the exposed run shows the same.
        (one_off_by(0.9), HALF, exposed(0.9, routers={"y": NODE}), {}, "rounding", ["amplified"]),
        (one_off_by(0.9), HALF, exposed(0.08, routers={"y": NODE}), {}, "mismatch", ["needs-context"]),
        (
            one_off_by(0.9),
            HALF,
            exposed(0.9, routers={"y": NODE}, skipped={"y": UNJUDGED}),
            {},
            "mismatch",
            ["unexplained"],
        ),
        (off_by(0.26), HALF, exposed(0.9, routers={"y": NODE}), {}, "mismatch", ["unexplained"]),
        # Sensitive outputs.
        (off_by(0.05), QUANTISED, CLEAN, noise(0.05), "rounding", ["amplified"]),
        (off_by(0.05), QUANTISED, None, noise(0.05), "untestable", ["no-replay"]),
        (off_by(0.05), QUANTISED, SKIPPED, noise(0.05), "untestable", ["no-replay"]),
        (off_by(0.05), QUANTISED, ReplayFacts(step=NODE), noise(0.05), "mismatch", ["amplified"]),
        (off_by(0.05), QUANTISED, CLEAN, noise(0.01), "mismatch", ["unexplained"]),
        (off_by(0.05), QUANTISED, None, noise(0.01), "mismatch", ["unexplained"]),
        (off_by(0.3), QUANTISED, CLEAN, noise(0.2), "mismatch", ["unexplained"]),
        (off_by(0.3), QUANTISED, CLEAN, noise(0.9), "rounding", ["amplified"]),
        (off_by(0.3), QUANTISED, CLEAN, {**noise(0.9), "contradicted": {"y": 0.6}}, "mismatch", []),
        (off_by(-0.5), QUANTISED, CLEAN, noise(0.9), "mismatch", ["unexplained"]),
        (off_by(0.05), FLOAT32, CLEAN, noise(0.05), "rounding", ["amplified"]),
        (off_by(np.nan), QUANTISED, CLEAN, {}, "mismatch", ["unexplained"]),
        (off_by(0.3), HALF, confirmed(SIZEABLE, half=True), noise(0.9), "rounding", ["imprecise", "amplified"]),
        (off_by(0.3), HALF, confirmed(SIZEABLE, half=True, far_off=True), noise(0.9), "mismatch", []),
        (off_by(0.3), HALF, confirmed(FAINT, True, far_off=True), noise(0.9), "rounding", ["imprecise", "amplified"]),
        # Random outputs.
        (off_by(9), RANDOM, CLEAN, {}, "rounding", ["random-operator"]),
        (off_by(9), RANDOM, None, {}, "untestable", ["random-operator"]),
        (off_by(9), RANDOM, SKIPPED, {}, "untestable", ["no-replay"]),
        (off_by(9), RANDOM, right_alone(), {}, "untestable", ["exposed-run"]),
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


def test_the_manual_gives_the_rules_in_the_order_of_the_code():
    manual = (ROOT / "docs/reference/verdict.md").read_text("utf-8")
    assert re.findall(r"(?m)^\| \d+ \| `(\w+)`", manual) == [rule.__name__ for rule in RULES]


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


def outputs_named(name):
    return st.builds(off_by, ERRORS, st.just(name), st.sampled_from([None, None, (0.1, 0.1)])) | st.just(hidden(name))


def by_name(values):
    return st.dictionaries(st.sampled_from(NAMES), values)


def faults_of(name):
    effects = by_name(st.sampled_from([FULL_EFFECT, NO_EFFECT, FAINT, SIZEABLE]))
    return st.just(Faults()) | st.builds(
        Faults, st.just((NodeRef(name, "Add"),)), effects, st.booleans(), st.booleans()
    )


FACTS = st.builds(
    Facts,
    traits=st.builds(Traits, st.booleans(), *[SOME.map(tuple)] * 3, caches=SOME.map(tuple)),
    outputs=st.tuples(*map(outputs_named, NAMES)),
    failure=st.sampled_from([None] * 8 + ["error", "untestable"]),
    placed=st.sampled_from(["match"] * 8 + ["fallback"]),
    agreement=st.sampled_from([None, "match", "mismatch"]),
    contradicted=by_name(st.sampled_from([0.1, 2])),
    noise=by_name(st.builds(Noise, st.sampled_from([1e-3, 0.1, 2]), erratic=st.booleans())),
    replay=st.builds(
        ReplayFacts,
        confirmed=faults_of("a"),
        right_alone=faults_of("b"),
        exposed=by_name(st.builds(Exposed, *[st.sampled_from([0, 0.01, 5])] * 2)),
        steadily_cured=SOME.map(frozenset),
        skipped=by_name(st.just(UNJUDGED)),
        cancelling=SOME.map(frozenset),
        overflow=MAYBE_NODE,
        step=MAYBE_NODE,
    ),
)


def with_one_step_lost(facts):
    replay = facts.replay
    yield replace(facts, reference="lost", outputs=(), replay=None)
    yield replace(facts, replay=CANNOT_TELL)
    yield replace(facts, noise=CANNOT_TELL)
    yield replace(facts, contradicted=CANNOT_TELL)
    yield replace(facts, replay=replace(replay, confirmed=Faults(), untried=replay.confirmed))
    yield replace(facts, replay=replace(replay, right_alone=Faults(), untried=replay.right_alone))


@settings(derandomize=True, max_examples=400, deadline=None)
@given(FACTS)
def test_a_step_that_cannot_tell_never_turns_a_failure_into_a_pass_nor_accuses_a_node(facts):
    whole = status_of(facts)
    for fewer in with_one_step_lost(facts):
        decision = status_of(fewer)
        assert passes(whole.status) or not passes(decision.status), fewer
        assert set(facts.replay.confirmed.nodes).issuperset(decision.culprits)
