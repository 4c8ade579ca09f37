"""A language model's likeliest next tokens against a reference's. docs/reference/gguf.md has the fitted limits."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from parity.judge.compare import Tolerance, compare
from parity.records.jobs import Array
from parity.records.results import OutputDiff

OUTPUT = "logprobs"
JUDGED = 10
_FLOOR = -100.0  # Below this a float32 probability underflows, and llama.cpp tells the lowest float instead.
_FEWEST_FOR_A_MEDIAN = 4


@dataclass(frozen=True)
class Scores:
    """One step's likeliest tokens, the likeliest first."""

    ids: Array
    logprobs: Array

    @property
    def best(self) -> int:
        return int(self.ids[0])

    @property
    def sound(self) -> bool:
        return not np.isnan(self.logprobs).any()

    @property
    def spread(self) -> float:
        return float(np.ptp(np.maximum(self.logprobs, _FLOOR)))

    def of(self, token: int) -> float | None:
        return next((float(value) for value in self.logprobs[self.ids == token]), None)

    def at_most(self, tokens: Array) -> Array:
        """A token that is not listed gets the last listed one's score, which is the most that it can have."""
        known = dict(zip(self.ids.tolist(), self.logprobs.tolist(), strict=True))
        values = [known.get(token, self.logprobs[-1]) for token in tokens.tolist()]
        return np.maximum(np.array(values, np.float32), _FLOOR)


@dataclass(frozen=True)
class Limits:
    """How far log-probabilities may differ: at any step, and at the median step."""

    worst: float
    typical: float

    def times(self, factor: float) -> Limits:
        return Limits(self.worst * factor, self.typical * factor)


# As shares of the reference's spread, since rounding grows with the logits: a fixed limit passes any fault in a
# model whose tokens are all about as likely.
FLOAT_SHARES = Limits(0.02, 0.005)
BFLOAT_SHARES = Limits(0.08, 0.02)
QUANTISED_SHARES = Limits(0.25, 0.08)
_GPU_FACTOR = 2  # llama.cpp's GPU backends may sum float16 products in float16, where the CPU sums in float32.


def is_quantised(weight_types: Iterable[str]) -> bool:
    return bool(set(weight_types) - {"F64", "F32", "F16", "BF16"})


def limits_for(weight_types: Sequence[str], reference: Sequence[Scores], *, on_gpu: bool) -> Limits:
    floats = BFLOAT_SHARES if "BF16" in weight_types else FLOAT_SHARES
    shares = QUANTISED_SHARES if is_quantised(weight_types) else floats.times(_GPU_FACTOR if on_gpu else 1)
    return shares.times(float(np.mean([step.spread for step in reference])))


def judge_steps(
    got: Sequence[Scores], reference: Sequence[Scores], limits: Limits, tolerance: Tolerance | None = None
) -> list[OutputDiff]:
    """One diff for each of as many steps as both have. The user's tolerance, where there is one, decides."""
    diffs = [compare(OUTPUT, *_side_by_side(*step), tolerance) for step in zip(got, reference, strict=False)]
    if tolerance:
        return diffs
    distances = [diff.max_abs or 0.0 for diff in diffs]
    drifts = len(diffs) >= _FEWEST_FOR_A_MEDIAN and np.median(distances) > limits.typical
    return [_held_to(diff, limits.typical if drifts else limits.worst) for diff in diffs]


def _side_by_side(got: Scores, reference: Scores) -> tuple[Array, Array]:
    """Both sides' scores of the tokens that are likeliest on either side, so that neither can hide one."""
    tokens = np.union1d(got.ids[:JUDGED], reference.ids[:JUDGED])
    ours = got.at_most(tokens)
    theirs = reference.at_most(tokens)
    order = np.argsort(-np.fmax(ours, theirs), kind="stable")[:JUDGED]
    return ours[order], theirs[order]


def _held_to(diff: OutputDiff, limit: float) -> OutputDiff:
    if diff.status == "match" or diff.defect or diff.max_abs is None:
        return diff
    if diff.max_abs <= limit:
        return replace(diff, status="rounding", note=f"differs by {diff.max_abs:.2g}, within the limit of {limit:.2g}")
    return replace(diff, note=f"differs by {diff.max_abs:.2g}, past the limit of {limit:.2g}")
