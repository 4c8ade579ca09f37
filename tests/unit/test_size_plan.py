"""The sizes that `--explore` tries, and how it says where a fault lies."""

import pytest

from parity.model.size_plan import sizes_to_try, where


@pytest.mark.parametrize(
    ("failing", "words"),
    [
        (lambda size: size % 3 == 0, "at n 2,040, 2,043, 2,046..."),
        (lambda size: size > 2048, "from n 2,049"),
        (lambda size: size < 2043, "up to n 2,042"),
        (lambda size: size in (2041, 2050), "at n 2,041, 2,050"),
        (lambda size: True, ""),
    ],
)
def test_a_fault_is_placed_by_the_sizes_around_it(failing, words):
    sizes = range(2040, 2060)
    assert where("n", list(filter(failing, sizes)), [size for size in sizes if not failing(size)]) == words


def test_the_sizes_to_try_lie_around_edges_and_strides():
    sizes = {size for each in sizes_to_try([24], None) for size in each}
    assert {1, 7, 31, 32, 33, 47, 48, 49, 2048, 2049, 65536, 65537} <= sizes
