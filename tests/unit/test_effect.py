"""Whether a fault explains an output's error."""

import numpy as np
import pytest
from support import normal

from parity.judge.effect import effect_on

RIGHT = normal(100_000)
NOISE = normal(100_000, seed=1) * 0.01


def explains(got, with_fault, expected=RIGHT, *, half=True):
    return effect_on(got, expected, with_fault, expected, half=half).explains_an_element


def with_four_elements_times(factor):
    spoilt = RIGHT.copy()
    spoilt[np.flatnonzero(np.abs(RIGHT) > 1)[:4]] *= factor
    return spoilt


@pytest.mark.parametrize("factor", [1.4, 0.6, np.nan, np.inf])
def test_a_few_ruined_elements_count_among_the_rounding_of_many(factor):
    faulty = with_four_elements_times(factor)
    assert explains(faulty + NOISE, faulty)


def test_a_fault_below_the_other_nodes_noise_does_not_count_wherever_that_noise_happens_to_be_zero():
    faulty = RIGHT + normal(100_000, seed=2) * 0.005
    assert not explains(faulty + NOISE, faulty)
    assert explains(faulty, faulty)


def test_a_fault_that_the_target_does_not_show_explains_nothing():
    assert not explains(RIGHT + NOISE, with_four_elements_times(1.4))
    assert not explains(with_four_elements_times(0.6), with_four_elements_times(1.4))


def test_masks_and_nan_that_both_sides_have_hide_no_fault_and_make_none():
    ends = np.float32([-np.inf, np.nan, -65504])
    expected, faulty = np.append(RIGHT, ends), np.append(with_four_elements_times(1.4), ends)
    assert explains(faulty, faulty, expected)
    assert not explains(faulty, expected, expected)


def test_in_float32_a_small_element_counts_by_its_own_size():
    expected, faulty = np.float32([1, 1, 1e-9]), np.float32([1, 1, 2e-9])
    assert explains(faulty, faulty, expected, half=False)
