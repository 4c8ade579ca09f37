"""Tensors that must be kept for later, on disk once they add up."""

from __future__ import annotations

import os
import tempfile
import threading
import weakref
from collections.abc import Iterator, Mapping
from typing import IO

from parity.model import dtypes
from parity.records.jobs import Array, Tensors


class Spool:
    """Keeps the first `in_memory` bytes of tensors in memory, and later ones in a temporary file.

    The file is deleted once the spool and all the tensors that it returned are gone.
    """

    def __init__(self, in_memory: int = 256 * 2**20) -> None:
        self._room = in_memory
        self._file: IO[bytes] | None = None
        self._lock = threading.Lock()

    def keep(self, tensors: Tensors) -> Tensors:
        if isinstance(tensors, _Spooled):
            return tensors
        with self._lock:
            if self._room > 0:
                self._room -= sum(array.nbytes for array in tensors.values())
                return tensors
            if self._file is None:
                self._file = tempfile.TemporaryFile()  # noqa: SIM115 - closed with the spool
                weakref.finalize(self, self._file.close)
            places = {}
            for name, array in tensors.items():
                start = self._file.seek(0, os.SEEK_END)
                length = self._file.write(dtypes.to_raw(array))
                places[name] = (array.dtype.name, array.shape, start, length)
            return _Spooled(self, places)

    def read(self, start: int, length: int) -> bytes:
        assert self._file is not None
        with self._lock:
            self._file.seek(start)
            return self._file.read(length)


class _Spooled(Mapping[str, Array]):
    def __init__(self, spool: Spool, places: dict[str, tuple[str, tuple[int, ...], int, int]]) -> None:
        self._spool = spool
        self._places = places

    def __getitem__(self, name: str) -> Array:
        dtype, shape, start, length = self._places[name]
        return dtypes.from_raw(dtype, shape, self._spool.read(start, length))

    def __contains__(self, name: object) -> bool:
        return name in self._places

    def __iter__(self) -> Iterator[str]:
        return iter(self._places)

    def __len__(self) -> int:
        return len(self._places)
