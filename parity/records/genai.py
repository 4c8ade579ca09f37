"""What onnxruntime-genai needs to know of a model, and of a run, to make that run in its own loop."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

CONFIG = "genai_config.json"
History = tuple[tuple[int, ...], ...]  # The tokens that went into a cache, as they were fed: a tuple for each run.


@dataclass(frozen=True)
class GenaiDecoder:
    """A decoder that a genai_config.json describes. The names are those of its graph."""

    config: Path
    tokens: str
    mask: str | None
    positions: str | None
    pad_token: int | None
    context: int | None
    presents: Mapping[str, str]  # By cache input: the output that feeds it in the next step.
    token_axes: Mapping[str, int]  # By cache input: the axis that grows. A state of fixed size has none.
    app_inputs: tuple[str, ...]  # The inputs that the loop does not make, so that an app must set them.
    results: tuple[str, ...]  # The outputs that are no cache: the logits, and such as the hidden states.
    _histories: dict[bytes, History] = field(default_factory=dict, compare=False, repr=False)

    def remember(self, cache: Mapping[str, NDArray[Any]], history: History) -> None:
        """Notes which tokens a cache was made from. That loop takes tokens only, and makes its own cache of them."""
        self._histories[self._digest(cache)] = history

    def history_of(self, feeds: Mapping[str, NDArray[Any]]) -> History | None:
        """The tokens behind the cache in these feeds. None for a cache that no known tokens made."""
        if not any(feeds[name].any() for name in self.presents):
            is_empty = not any(feeds[name].shape[axis] for name, axis in self.token_axes.items())
            return () if is_empty else None
        return self._histories.get(self._digest(feeds))

    def _digest(self, cache: Mapping[str, NDArray[Any]]) -> bytes:
        """Every layer's cache depends on every token, so one stands for all."""
        name = next(iter(self.token_axes or self.presents))
        return hashlib.sha256(cache[name].tobytes()).digest()
