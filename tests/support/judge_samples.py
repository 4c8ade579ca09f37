"""Awkward tensors through the judge. This same file runs in CPython and in Pyodide, where integers are 32 bits wide."""

import json

import numpy as np

from parity.judge.compare import compare
from parity.judge.facts import Facts
from parity.judge.status import status_of
from parity.records.graph import Traits
from parity.records.serial import to_plain


def samples():
    wave = ((np.arange(300_000, dtype="i8") * 7919 % 10007 - 5003) / 1024).astype("f4")
    spiked, holed, masked = wave.copy(), wave.copy(), np.where(wave > 4, np.float32(-3e38), wave)
    spiked[[5, 70_000, 299_999]] += [1, 2, 3]
    holed[[3, 99_999]] = np.nan, np.inf
    large = np.array([2**62, -(2**40), 5], "i8")
    yield "same", wave, wave.copy()
    for size in (1e-6, 1e-3, 1e-1):
        yield f"scaled by {size}", (wave[:600] * np.float32(1 + size)).reshape(3, 200), wave[:600].reshape(3, 200)
    yield "spikes", spiked.reshape(100, 30, 100), wave.reshape(100, 30, 100)
    yield "nan and infinity", holed, wave
    yield "masked", masked + np.float32(0.5), masked
    yield "half", (wave[:99] + np.float32(0.01)).astype("f2"), wave[:99].astype("f2")
    yield "double", np.array([1e300, 1e-300]), np.array([1.5e300, 0.0])
    yield "tiny", np.float32([1e-40, 3e-38]), np.float32([0, 1e-38])
    yield "large integers", large + np.array([1, 0, 0], "i8"), large
    yield "unsigned", np.array([0, 2**64 - 1], "u8"), np.array([255, 2**64 - 1], "u8")
    yield "booleans", wave[:9] > 0, wave[:9] > 2
    yield "scalar", np.array(1.5, "f4"), np.array(1, "f4")
    yield "empty", wave[:0], wave[:0]
    yield "shape", wave[:4], wave[:5]
    yield "type", large.astype("i4"), large


def answers():
    found = {}
    for name, got, reference in samples():
        diffs = [compare(name, got, reference, tolerance) for tolerance in (None, (1e-2, 1e-2))]
        kinds = (Traits(), Traits(half_outputs=(name,)), Traits(quantised_outputs=(name,)))
        statuses = [status_of(Facts(traits, (diff,))).status for diff in diffs for traits in kinds]
        found[name] = {"statuses": statuses, "diff": to_plain(diffs[0])}
    return json.dumps(found)
