"""The event loop of the server and Playwright, on a thread of its own so that the caller may have another."""

from __future__ import annotations

import asyncio
import threading
from collections.abc import Coroutine
from concurrent.futures import Future, wait
from typing import Any, TypeVar

from parity.records.errors import ParityError

T = TypeVar("T")


class Loop:
    def __init__(self) -> None:
        # Jupyter on Windows sets a policy whose loops cannot start processes.
        self._loop: asyncio.AbstractEventLoop = getattr(asyncio, "ProactorEventLoop", asyncio.new_event_loop)()
        self._loop.set_exception_handler(_tell_unless_playwrights)
        self._thread = threading.Thread(target=self._loop.run_forever, name="parity-loop", daemon=True)
        self._thread.start()

    def submit(self, work: Coroutine[Any, Any, T]) -> Future[T]:
        if self._loop.is_closed():
            work.close()
            raise ParityError("This Checker is closed.")
        return asyncio.run_coroutine_threadsafe(work, self._loop)

    def call(self, work: Coroutine[Any, Any, T]) -> T:
        future = self.submit(work)
        while wait([future], timeout=0.5).not_done:  # On Windows a wait with no end cannot be interrupted.
            pass
        return future.result()

    def close(self) -> None:
        self.call(_cancel_the_rest())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()


def _tell_unless_playwrights(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    """A call to a killed browser fails after its caller has stopped waiting, and asyncio would print that."""
    error = context.get("exception")
    from_playwright = type(error).__module__.startswith("playwright") or "from the driver" in str(error)
    if not (from_playwright and "never retrieved" in context["message"]):
        loop.default_exception_handler(context)


async def _cancel_the_rest() -> None:
    tasks = asyncio.all_tasks() - {asyncio.current_task()}
    for task in tasks:
        task.cancel()
    if tasks:
        await asyncio.wait(tasks, timeout=5)
