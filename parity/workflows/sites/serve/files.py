"""Noticing that a model or its inputs were saved again."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from pathlib import Path

from parity.model.cases import find_cases
from parity.model.reading import weight_locations
from parity.records.errors import UsageError

Stamps = dict[Path, tuple[int, int] | None]


class Watcher:
    """By polling, which also sees a file that was replaced, and works on every kind of disk."""

    def __init__(self, path: str, inputs: Sequence[str]) -> None:
        self._path, self._inputs = path, inputs
        self._checked = self._seen = _stamps(self._files())

    def changed(self) -> bool:
        """True once for each change, when the files have stopped changing: a model takes a while to write."""
        before, self._seen = self._seen, _stamps(list(self._seen))
        if self._seen != before or self._seen == self._checked:
            return False
        self._checked = self._seen = _stamps([*self._seen, *self._files()])
        return True

    def changing(self) -> bool:
        """Whether `changed` is about to be true."""
        return _stamps(list(self._checked)) != self._checked

    def _files(self) -> list[Path]:
        given = [Path(text) for entry in self._inputs for text in (entry, entry.partition("=")[2]) if text]
        files = [*given, *(file for folder in given for file in folder.glob("*.pb"))]
        with contextlib.suppress(UsageError, OSError):  # The check says what is wrong with them.
            for case in find_cases(self._path):
                assert isinstance(case.model, Path)
                files += [case.model, *(case.folder.glob("test_data_set_*/*.pb") if case.folder else ())]
                with contextlib.suppress(UsageError, OSError):
                    files += [case.model.parent / location for location in weight_locations(case.model)]
        return files


def _stamps(files: Sequence[Path]) -> Stamps:
    stamps: Stamps = dict.fromkeys(files)
    for file in stamps:
        with contextlib.suppress(OSError):
            status = file.stat()
            stamps[file] = status.st_mtime_ns, status.st_size
    return stamps
