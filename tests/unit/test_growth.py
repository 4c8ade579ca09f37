"""Which sizes `--explore` takes to fit, from the tensors that it has seen."""

import pytest

from parity.checking.explore.growth import LARGEST_INNER_TENSOR, Growth
from parity.model.size_plan import sizes_to_try


def climbed(tensor_bytes):
    """The largest tensor among the sizes that are tried."""
    growth = Growth(outer={"x"})
    largest = 0
    climbing, filling = sizes_to_try([], (1, 2**30))
    for size in (8, *climbing, *filling):
        if growth.fits({"n": size}):
            growth.add({"n": size}, {"x": 4 * size, "inner": tensor_bytes(size)})
            largest = max(largest, tensor_bytes(size))
    return largest


@pytest.mark.parametrize(
    "tensor_bytes",
    [
        lambda n: 4000 * n,
        lambda n: 48 * n**2,
        lambda n: 4 * n**3,
        lambda n: 4 * n**4,
        lambda n: 48 * (n // 32) ** 2,
        lambda n: 48 * max(n // 32, 1) ** 2,
    ],
    ids=["linear", "attention", "cubic", "attention over a square", "after a stride", "after padding and a stride"],
)
def test_the_climb_comes_near_the_limit_and_never_passes_it(tensor_bytes):
    assert LARGEST_INNER_TENSOR / 20 < climbed(tensor_bytes) <= LARGEST_INNER_TENSOR


def test_a_model_that_is_past_the_limit_at_its_own_size_is_tried_at_that_size_and_below():
    growth = Growth(outer={"x"})
    growth.add({"n": 8}, {"inner": 4 * LARGEST_INNER_TENSOR})
    assert [growth.fits({"n": size}) for size in (3, 8, 9)] == [True, True, False]
