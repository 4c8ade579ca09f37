"""Work for several targets at once, on daemon threads, so that Ctrl-C never waits for a worker."""

from __future__ import annotations

import queue
import threading
from collections.abc import Callable, Hashable, Iterable
from concurrent.futures import FIRST_EXCEPTION, Future, wait
from functools import partial
from typing import Any, Self, TypeVar

from parity.records.errors import UsageError

T = TypeVar("T")
R = TypeVar("R")


class Lanes:
    """Threads, one for each key, that each do their work in order. On exit, work that has not begun is dropped."""

    def __init__(self) -> None:
        self._queues: dict[Hashable, queue.SimpleQueue[tuple[Callable[[], Any], Future[Any]] | None]] = {}
        self._exited = False

    def submit(self, lane: Hashable, work: Callable[[], R]) -> Future[R]:
        if lane not in self._queues:
            self._queues[lane] = queue.SimpleQueue()
            threading.Thread(target=self._serve, args=(lane,), daemon=True).start()
        future: Future[R] = Future()
        self._queues[lane].put((work, future))
        return future

    def _serve(self, lane: Hashable) -> None:
        while (task := self._queues[lane].get()) and not self._exited:
            _attempt(*task)
            del task  # It holds tensors, and the next may be long in coming.

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._exited = True
        for waiting in self._queues.values():
            waiting.put(None)


def _attempt(work: Callable[[], R], future: Future[R]) -> None:
    try:
        future.set_result(work())
    except BaseException as error:
        future.set_exception(error)


def finish(futures: Iterable[Future[Any]]) -> None:
    """Waits for all, and only then raises the first error. Bad input is refused at once: a browser may never answer."""
    awaited = list(futures)
    pending = set(awaited)
    while pending:
        # On Windows a wait with no end cannot be interrupted.
        done, pending = wait(pending, timeout=0.5, return_when=FIRST_EXCEPTION)
        for future in done:
            error = future.exception()
            if isinstance(error, UsageError):
                raise error
    for future in awaited:
        future.result()


def side_by_side(work: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """Applies `work` to all the items at once, each on a thread of its own."""
    with Lanes() as lanes:
        futures = [lanes.submit(number, partial(work, item)) for number, item in enumerate(items)]
        finish(futures)
    return [future.result() for future in futures]
