"""Asking a loaded model for the next token, once or in a greedy loop."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from parity.judge.logprobs import Scores
from parity.records.jobs import Run
from parity.targets.llama import Llama


@dataclass(frozen=True)
class TokenStep:
    """The scores for one next token, and how long they took."""

    scores: Scores
    ms: float


class StoppedError(Exception):
    """A job failed, so the jobs that would follow it are not tried."""

    def __init__(self, run: Run) -> None:
        super().__init__(run.failure)
        self.run = run


def require_success(run: Run) -> Run:
    if run.failure or not run.loaded.ok:
        raise StoppedError(run)
    return run


def score(llama: Llama, prefix: Sequence[int]) -> TokenStep:
    run = require_success(llama.score(prefix))
    assert run.outputs is not None
    return TokenStep(Scores(run.outputs["ids"], run.outputs["logprobs"]), run.ms or 0.0)


def generate_greedily(llama: Llama, start: Sequence[int], length: int) -> Iterator[TokenStep]:
    """Yield up to `length` steps, each fed the best token of the one before. An end token is the last."""
    prefix = list(start)
    for _ in range(length):
        step = score(llama, prefix)
        yield step
        if step.scores.best in llama.model.end_tokens:
            return
        prefix.append(step.scores.best)


def tokens_per_second(steps: Sequence[TokenStep]) -> float | None:
    """Return the speed after the first step, which is slower as it reads the whole prompt."""
    total = sum(step.ms for step in steps[1:])
    return 1e3 * (len(steps) - 1) / total if total else None
