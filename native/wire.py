"""The job protocol's frames. The orchestrator loads this same file; web/wire.js is its twin in the browser.

A frame is the length of its JSON header as four little-endian bytes, the header, and then the raw bytes of
each tensor that the header lists. Every part is padded to 8 bytes, so a typed array can lie right on it.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

ALIGNMENT = 8
MAX_HEADER_BYTES = 2**28


class Blob(NamedTuple):
    name: str
    dtype: str
    shape: tuple[int, ...]
    data: memoryview


class Frame(NamedTuple):
    header: dict[str, Any]
    blobs: Sequence[Blob] = ()


def encode(frame: Frame) -> list[bytes | memoryview]:
    """The frame in pieces, with no tensor copied."""
    listed = [[blob.name, blob.dtype, blob.shape, blob.data.nbytes] for blob in frame.blobs]
    text = json.dumps({**frame.header, "tensors": listed}).encode()
    text += b" " * (-(len(text) + 4) % ALIGNMENT)
    pieces: list[bytes | memoryview] = [len(text).to_bytes(4, "little") + text]
    for blob in frame.blobs:
        pieces += [blob.data, bytes(-blob.data.nbytes % ALIGNMENT)]
    return [piece for piece in pieces if len(piece)]


def decode(read: Callable[[int], memoryview]) -> Frame:
    """Reads a frame. Raises EOFError if it is cut short, and ValueError if it is no frame.

    `read(n)` gives the next n bytes, or fewer at the end.
    """

    def take(count: int) -> memoryview:
        data = read(count)
        if len(data) != count:
            raise EOFError("the frame is cut short")
        return data

    length = int.from_bytes(take(4), "little")
    if length > MAX_HEADER_BYTES:
        raise ValueError("not a frame")
    header = json.loads(bytes(take(length)))
    try:
        listed = header.pop("tensors")
        blobs = [
            Blob(name, dtype, tuple(shape), take(size + -size % ALIGNMENT)[:size])
            for name, dtype, shape, size in listed
        ]
    except (AttributeError, KeyError, TypeError) as error:
        raise ValueError("not a frame") from error
    return Frame(header, blobs)


def from_stream(stream: Any) -> Frame:
    """Reads a frame. Each tensor gets a buffer of its own, so that keeping one does not keep the rest."""
    import numpy as np

    def read(count: int) -> memoryview:
        buffer = np.empty(count, np.uint8).data
        return buffer[: stream.readinto(buffer)]

    return decode(read)


def from_buffer(buffer: bytes | memoryview) -> Frame:
    rest = memoryview(buffer)

    def read(count: int) -> memoryview:
        nonlocal rest
        data = rest[:count]
        rest = rest[count:]
        return data

    return decode(read)


def to_stream(stream: Any, frame: Frame) -> None:
    for piece in encode(frame):
        stream.write(piece)
    stream.flush()
