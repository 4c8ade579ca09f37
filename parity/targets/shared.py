"""What several targets use together, such as the server and a browser."""

from __future__ import annotations

import threading
from collections.abc import Callable, Hashable
from typing import Protocol, TypeVar, cast

from parity.records.errors import ParityError


class Closable(Protocol):
    def close(self) -> None: ...


T = TypeVar("T", bound=Closable)


class Shared:
    """Makes each shared resource once, on first use, and closes them all in reverse order."""

    def __init__(self) -> None:
        self._made: dict[Hashable, Closable] = {}
        self._lock = threading.RLock()
        self._closed = False
        # Whether browsers optimise wasm as users' do. That is for timing, and slows their start.
        self.true_speed = False
        self.large_load = threading.Lock()  # Held by the one target that is loading a large model.

    def get(self, key: Hashable, make: Callable[[], T]) -> T:
        with self._lock:
            if self._closed:
                raise ParityError("This Checker is closed.")
            if key not in self._made:
                self._made[key] = make()
            return cast(T, self._made[key])

    def discard(self, key: Hashable) -> None:
        with self._lock:
            made = self._made.pop(key, None)
        if made:
            made.close()

    def close(self) -> None:
        with self._lock:
            self._closed = True
            made = list(self._made.values())
            self._made = {}
        for each in reversed(made):
            each.close()
