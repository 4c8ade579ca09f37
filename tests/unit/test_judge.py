"""Comparing tensors."""

import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from support import normal

from parity.judge.compare import compare, distance, distance_of
from parity.judge.nodes import Allowance, find_fault
from parity.records.results import OutputDiff
from parity.records.serial import from_plain, to_plain

SEEDED = settings(derandomize=True, max_examples=300, deadline=None)


def by_definition(got, reference):
    got, reference = got.astype("f8"), reference.astype("f8")
    finite = np.isfinite(reference)
    if not np.array_equal(got[~finite], reference[~finite], equal_nan=True) or not np.isfinite(got[finite]).all():
        return np.inf
    ordinary = reference[finite & (reference > -1e4)]
    scale = (np.sqrt(np.mean(ordinary**2)) if ordinary.size else 0) or 1
    return np.max(np.abs(got[finite] - reference[finite]) / (np.abs(reference[finite]) + scale), initial=0)


@st.composite
def pairs(draw):
    dtype, shape = draw(st.sampled_from(["f2", "f4"])), draw(arrays.array_shapes(min_dims=0, min_side=0, max_side=5))
    reference, other = draw(arrays.arrays(dtype, shape)), draw(arrays.arrays(dtype, shape))
    return np.where(draw(arrays.arrays(bool, shape)), other, reference), reference


@SEEDED
@given(pairs())
def test_the_error_is_that_of_the_definition(pair):
    with np.errstate(all="ignore"):
        expected = by_definition(*pair)
    diff = compare("y", *pair)
    assert distance_of(diff) == pytest.approx(expected, rel=1e-4, abs=1e-30)
    assert distance(*pair) == pytest.approx(expected, rel=1e-4, abs=1e-30)
    assert (diff.status == "match") == (expected <= 1e-4)
    assert diff.histogram is None or sum(diff.histogram.counts) == pair[0].size


@pytest.mark.parametrize("shape", [(300_001,), (7, 130, 333), (2, 70_000)])
def test_one_wrong_element_is_found_in_any_block(shape):
    reference = normal(*shape)
    got, at = reference.copy(), tuple(size - 1 for size in shape)
    got[at] += 1
    diff = compare("y", got, reference)
    assert (diff.worst_index, diff.share_off) == (at, 1 / reference.size)
    assert diff.error == pytest.approx(by_definition(got, reference), rel=1e-4)
    assert [cell > 0 for row in diff.heatmap.cells for cell in row][::-1].index(True) == 0


def test_mask_values_hide_nothing_and_integers_are_exact():
    reference = np.array([-3e38, 1, 1], "f4")
    assert compare("y", reference + np.array([0, 0, 0.01], "f4"), reference).status == "mismatch"
    assert compare("y", np.array([2**60 + 1]), np.array([2**60])).defect == "integers"
    assert compare("y", np.zeros(3, "f4"), np.zeros((1, 3), "f4")).defect == "shape"
    assert compare("y", np.zeros(3, "f4"), np.zeros(3, "f2")).defect == "type"


def test_a_nan_among_the_worst_elements_survives_json():
    diff = compare("y", np.array([np.nan, 1], "f4"), np.ones(2, "f4"))
    plain = json.loads(json.dumps(to_plain(diff), allow_nan=False))
    assert to_plain(from_plain(OutputDiff, plain)) == plain
    assert plain["worst"][0]["text"] == "got nan, expected 1"


def test_logits_say_whether_the_top_class_agrees():
    logits = np.array([[1, 2, 2.001]], "f4")
    assert compare("logits", logits * 1.01, logits).top_class_agrees is True
    assert compare("logits", logits[:, [0, 2, 1]], logits).top_class_agrees is False


def test_one_outlier_does_not_hide_a_nodes_other_elements():
    expected = np.array([1e6, 1, 1, 1], "f4")
    fault = find_fault(expected + np.array([0, 0, 0.01, 0], "f4"), expected, Allowance(1e-4))
    assert (fault.worst.index, fault.share_off) == ((2,), 0.25)


@pytest.mark.parametrize(("name", "has_one"), [("pred_boxes", False), ("box_scores", True), ("y", True)])
def test_boxes_have_no_top_class(name, has_one):
    values = np.float32([[1, 2, 3, 4]])
    assert (compare(name, values, values).top_class_agrees is not None) == has_one
