"""Inputs that are made up must be ones that the model can take, and that can show a fault."""

import numpy as np
import pytest
from support import build, normal

from parity import UsageError
from parity.model.made_up import InputMaker
from parity.model.reading import read_model
from parity.model.sizes import LARGE, SMALL
from parity.records.jobs import DataSet
from parity.records.options import Options

DECODER = build(
    """g (int64[b,seq] input_ids, int64[b,total] attention_mask, int64[b,seq] position_ids,
          float[b,2,past,4] "past_key_values.0.key", float[1] speed) => (float[b,seq,4] y) {
        ids = Cast<to=6>(input_ids) y = Gather(table, ids) }""",
    table=normal(5, 4),
)


def made(model, sizes=SMALL, number=0, given=None, **options):
    maker = InputMaker(read_model(model.SerializeToString()), Options().updated(**options))
    return next(maker.attempts(DataSet(0, given or {}, {}), number, sizes))[1].feeds


def test_a_decoder_gets_ids_inside_its_table_and_a_mask_over_past_and_sequence():
    feeds = made(DECODER)
    assert feeds["input_ids"].shape == (1, 8)
    assert set(made(DECODER, LARGE)["input_ids"].ravel()) == set(range(5))
    assert feeds["attention_mask"].tolist() == [[1] * 16]
    assert feeds["position_ids"].tolist() == [list(range(8, 16))]
    assert feeds["speed"].tolist() == [1]


@pytest.mark.parametrize("number", range(5))
def test_indices_of_a_scatter_that_overwrites_are_distinct_and_inside(number):
    def indices(op, shape, updates):
        text = f"g (float[4,5] x, int64{shape} i, float{updates} u) => (y) {{ y = {op}(x, i, u) }}"
        return made(build(text), number=number)["i"]

    assert all(sorted(row) == [0, 1, 2, 3, 4] for row in indices("ScatterElements<axis=-1>", [3, 5], [3, 5]).tolist())
    assert sorted(indices("ScatterND", [4, 1], [4, 5]).ravel()) == [0, 1, 2, 3]
    assert set(map(tuple, indices("ScatterND", [2, 10, 2], [2, 10]).reshape(-1, 2))) == set(np.ndindex(4, 5))


def test_the_third_run_grows_and_pads():
    mask = made(DECODER, LARGE)["attention_mask"]
    assert (mask.shape, mask[0].all(), mask[1, 0], mask[1, -1]) == ((2, 66), True, 1, 0)


def test_values_follow_the_seed_and_the_run():
    first, again, next_run, other_seed = (
        made(DECODER, **each)["past_key_values.0.key"].tobytes() for each in ({}, {}, {"number": 1}, {"seed": 1})
    )
    assert first == again
    assert len({first, next_run, other_seed}) == 3


def test_what_the_user_gives_binds_the_other_inputs():
    assert made(DECODER, given={"input_ids": np.zeros((3, 5), "i8")})["attention_mask"].shape == (3, 13)
    feeds = made(DECODER, shapes=["input_ids=1x7"], dims=["past=0"], ranges=["speed=4:5"])
    assert (feeds["attention_mask"].shape, 4 <= feeds["speed"][0] <= 5) == ((1, 7), True)


def test_an_image_gets_the_channels_and_size_that_its_convolution_needs():
    model = build("g (float[n,c,h,w] x) => (float[n,4,h,w] y) { s = Mul(x, x) y = Conv(s, k) }", k=normal(4, 3, 1, 1))
    assert made(model)["x"].shape == (1, 3, 56, 56)


def test_integers_that_reach_a_comparison_are_lengths():
    model = build("g (float[b,t] x, int64[b] n, int64[t] r) => (bool[t] y) { y = Less(r, n) }")
    assert made(model, LARGE)["n"].tolist() == [33, 33]


def test_inputs_past_the_limit_are_refused_before_they_are_made():
    with pytest.raises(UsageError, match="past the limit of 2 GiB"):
        made(DECODER, dims=["past=10000000000"])
