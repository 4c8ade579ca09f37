"""The sessions that a worker holds, and which of them make room for another."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field

from parity.records.jobs import Loaded, ModelFiles, SessionOptions

_MAX_SESSIONS = 8
_SMALL_MODEL_BYTES = 2**16
_LARGE_MODEL_BYTES = 2 * 2**30

SessionKey = tuple[str, str]  # Its model's key, and its options.


@dataclass(frozen=True)
class OpenSession:
    number: int
    model: ModelFiles
    loaded: Loaded
    captured: dict[str, tuple[int, ...]] = field(default_factory=dict)  # The input shapes of a captured graph.


def key_of(model: ModelFiles, options: SessionOptions) -> SessionKey:
    return model.key, repr(options)


def are_large(models: Iterable[ModelFiles]) -> bool:
    """Whether a further copy of their weights may be more than the machine can hold."""
    return sum(model.size for model in models) > _LARGE_MODEL_BYTES


def in_the_way_of(
    model: ModelFiles, sessions: Mapping[SessionKey, OpenSession], pinned: Collection[str], room: int
) -> list[SessionKey]:
    """The sessions used least recently, which come first, as far as the models must fit `room` bytes.

    Small ones go along, as a job for each costs more than loading it again.
    """
    staying = {key: session.model.size for key, session in sessions.items()}
    loose = [key for key, session in sessions.items() if session.model.key not in pinned]
    for key in loose:
        if len(staying) >= _MAX_SESSIONS or model.size + sum(staying.values()) > room:
            del staying[key]
    if len(staying) == len(sessions):
        return []
    # The newest stays, for the device dies with the last session.
    return [key for key in loose if key not in staying or (staying[key] < _SMALL_MODEL_BYTES and key != loose[-1])]
