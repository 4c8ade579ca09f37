"""Asking a loaded model for the next token, once or in a greedy loop."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from parity.judge.logprobs import Scores
from parity.records.jobs import Run
from parity.targets.llama import Llama


@dataclass(frozen=True)
class Step:
    scores: Scores
    ms: float


class StoppedError(Exception):
    """A job failed, so the jobs that would follow it are not tried."""

    def __init__(self, run: Run) -> None:
        super().__init__(run.failure)
        self.run = run


def sound(run: Run) -> Run:
    if run.failure or not run.loaded.ok:
        raise StoppedError(run)
    return run


def score(llama: Llama, prefix: Sequence[int]) -> Step:
    run = sound(llama.score(prefix))
    assert run.outputs is not None
    return Step(Scores(run.outputs["ids"], run.outputs["logprobs"]), run.ms or 0.0)


def write(llama: Llama, start: Sequence[int], length: int) -> Iterator[Step]:
    """Up to `length` greedy tokens, or to the one that ends the text."""
    prefix = list(start)
    for _ in range(length):
        step = score(llama, prefix)
        yield step
        if step.scores.best in llama.model.end_tokens:
            return
        prefix.append(step.scores.best)


def tokens_per_second(steps: Sequence[Step]) -> float | None:
    """Without the first step, which reads the whole prompt."""
    total = sum(step.ms for step in steps[1:])
    return 1e3 * (len(steps) - 1) / total if total else None
