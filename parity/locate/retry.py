"""A worker that hung or died says nothing of the model. It has been replaced, and the new one gets one try."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

from parity.records.jobs import Job, Run
from parity.targets.base import Target

T = TypeVar("T")


class NoAnswerError(Exception):
    """A step could not run. Whoever catches this learns nothing about the model."""

    def __init__(self, why: str, *, lost: bool = True) -> None:
        super().__init__(why)
        self.lost = lost  # A worker hung or died, so that another check may go otherwise.


def retry_if_lost(step: Callable[[], T], lost: Callable[[T], bool]) -> list[T]:
    """The result of each try. The last one counts."""
    tries = [step()]
    if lost(tries[0]):
        tries.append(step())
    return tries


def run_twice_if_lost(target: Target, job: Job) -> Run:
    """The run that counts, which may be a lost one too."""
    return retry_if_lost(lambda: target.run(job), lambda run: run.lost)[-1]


def attempt(target: Target, job: Job) -> Run:
    """A run with outputs, or with the runtime's refusal. Raises NoAnswerError if the worker is lost twice."""
    return answered(target, run_twice_if_lost(target, job))


def answered(target: Target, run: Run) -> Run:
    """The run itself. Raises NoAnswerError if its worker was lost."""
    if run.lost:
        raise NoAnswerError(f"{target.id}: {run.failure}")
    return run
