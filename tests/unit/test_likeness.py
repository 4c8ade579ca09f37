"""An export's output keeps its original's mean, spread and pattern, or it is told which it lost."""

import numpy as np
import pytest
from support import build, normal

from parity.judge.likeness import departures
from parity.judge.limits import FLOAT16_EXPORT, QUANTISED_EXPORT
from parity.model.precision import loss_between
from parity.model.reading import read_model

PATTERN = normal(1, 4, 16, 16)
CHANNEL_MEANS = np.float32([-30, -10, 10, 30]).reshape(1, 4, 1, 1)
FAULTS = {
    "inverted": lambda x: -x,
    "scaled up": lambda x: 1.3 * x,
    "scaled down": lambda x: 0.75 * x,
    "shifted": lambda x: x + 1.5,
    "transposed": lambda x: x.swapaxes(2, 3),
    "off by one": lambda x: np.roll(x, 1, 3),
    "blank": np.zeros_like,
}


def noisy(array, share, seed=1):
    return array + share * normal(*array.shape, seed=seed)


def softmax(logits):
    return np.exp(logits) / np.exp(logits).sum(-1, keepdims=True)


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize(("mean", "size"), [(0, 1), (0.5, 0.01), (-100, 3), (0, 1e-12)])
def test_a_fault_is_seen_whatever_mean_it_rides_on(fault, mean, size):
    original = mean + size * PATTERN
    assert departures(mean + size * noisy(FAULTS[fault](PATTERN), 0.05), original, QUANTISED_EXPORT)
    assert not departures(mean + size * noisy(PATTERN, 0.3), original, QUANTISED_EXPORT)


@pytest.mark.parametrize("fault", ["inverted", "transposed", "blank"])
def test_a_pattern_is_seen_under_the_means_of_its_channels(fault):
    (found,) = departures(CHANNEL_MEANS + FAULTS[fault](PATTERN), CHANNEL_MEANS + PATTERN, QUANTISED_EXPORT)
    assert "along its axis" in found.text


@pytest.mark.parametrize("noise", [0.5, 1, 2, 5])
def test_noise_that_drowns_a_faint_pattern_is_no_departure(noise):
    assert not departures(CHANNEL_MEANS + noisy(PATTERN, noise), CHANNEL_MEANS + PATTERN, QUANTISED_EXPORT)


def test_float16_has_less_room_but_all_that_its_ulps_need():
    assert departures(1.1 * PATTERN, PATTERN, FLOAT16_EXPORT)
    assert not departures((1000 + PATTERN / 10).astype("f2"), 1000 + PATTERN / 10, FLOAT16_EXPORT)


def test_probabilities_pass_if_their_logits_do():
    logits = 2 * normal(1, 100)
    moved = logits.copy()
    moved[0, logits.argmax()] += 1.2
    assert softmax(moved).std() > 1.5 * softmax(logits).std()
    assert not departures(softmax(moved), softmax(logits), QUANTISED_EXPORT)
    assert departures(softmax(3 * logits), softmax(logits), QUANTISED_EXPORT)


def test_a_constant_or_a_few_numbers_keep_their_size():
    for original in (np.ones(50, "f4"), np.float32([0.50, 0.51]), np.float32(3)):
        assert not departures(noisy(np.asarray(original), 0.02), np.asarray(original), QUANTISED_EXPORT)
        assert departures(np.asarray(3 * original), np.asarray(original), QUANTISED_EXPORT)
    assert departures(np.ones(50, "f4"), np.zeros(50, "f4"), QUANTISED_EXPORT)


def test_a_sparse_mask_must_keep_its_foreground_and_a_picture_need_not_be_exact():
    mask = PATTERN > 1.6
    assert departures(np.zeros_like(mask), mask, QUANTISED_EXPORT)
    assert not departures(noisy(PATTERN, 0.05) > 1.6, mask, QUANTISED_EXPORT)
    picture = (128 + 30 * PATTERN).astype("u1")
    assert not departures(picture + 1, picture, QUANTISED_EXPORT)
    assert departures(255 - picture, picture, QUANTISED_EXPORT)


W = normal(4, 4)
BODIES = {
    "float32": ("y = MatMul(x, w)", {"w": W}),
    "float16 weights": ("v = Cast<to=1>(w) y = MatMul(x, v)", {"w": W.astype("f2")}),
    "float16 arithmetic": ("h = Cast<to=10>(x) r = Relu(h) y = Cast<to=1>(r)", {}),
    "bfloat16 arithmetic": ("h = Cast<to=16>(x) r = Relu(h) y = Cast<to=1>(r)", {}),
    "int8 weights": ("v = DequantizeLinear(w, s) y = MatMul(x, v)", {"w": W.astype("i1"), "s": np.float32(1)}),
    "fake int8": ("q = QuantizeLinear(w, s) v = DequantizeLinear(q, s) y = MatMul(x, v)", {"w": W, "s": np.float32(1)}),
}


@pytest.mark.parametrize(
    ("export", "original", "loss"),
    [
        *((each, each, "none") for each in BODIES),
        ("float16 weights", "float32", "float16"),
        ("float16 arithmetic", "float32", "float16"),
        ("float32", "float16 arithmetic", "float16"),
        ("bfloat16 arithmetic", "float32", "quantised"),
        ("int8 weights", "float32", "quantised"),
        ("fake int8", "float32", "quantised"),
    ],
)
def test_the_graphs_tell_whether_an_export_is_lossy(export, original, loss):
    def model(name):
        body, weights = BODIES[name]
        return read_model(build(f"g (float[4,4] x) => (float[4,4] y) {{ {body} }}", **weights).SerializeToString())

    assert loss_between(model(export), model(original)) == loss
