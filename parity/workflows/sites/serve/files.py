"""Noticing that a model or its inputs were saved again, or that a case came or went."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from pathlib import Path

from parity.model.cases import find_cases
from parity.model.reading import weight_locations
from parity.records.errors import UsageError

Stamps = dict[Path, tuple[int, int] | None]


class Watcher:
    """By polling, which also sees a file that was replaced, and works on every kind of disk.

    What a check saves in the folder `written` is no change, or each run would start another.
    """

    def __init__(self, path: str, inputs: Sequence[str], written: str | Path | None = None) -> None:
        self._path, self._inputs = path, inputs
        inside = written and Path(path).resolve() in Path(written).resolve().parents
        self._written = Path(written).resolve() if written and inside else None
        self._lone_model = None if Path(path).is_dir() else find_cases(path)  # A hub is asked once.
        self._weights: dict[Path, tuple[Stamps, list[Path]]] = {}
        self._checked = self._seen = _stamps(self._files())

    def changed(self) -> bool:
        """True once for each change, when the files have stopped changing: a model takes a while to write."""
        before, self._seen = self._seen, _stamps(self._files())
        if self._seen != before or self._seen == self._checked:
            return False
        self._checked = self._seen
        return True

    def changing(self) -> bool:
        """Whether `changed` is about to be true."""
        return _stamps(self._files()) != self._checked

    def _files(self) -> list[Path]:
        given = [Path(text) for entry in self._inputs for text in (entry, entry.partition("=")[2]) if text]
        files = [*given, *(file for folder in given for file in folder.glob("*.pb"))]
        with contextlib.suppress(UsageError, OSError):  # The check says what is wrong with them.
            for case in self._lone_model or find_cases(self._path):
                assert isinstance(case.model, Path)
                if not self._is_written(case.folder):
                    files += [case.model, *self._weights_of(case.model)]
                    files += case.folder.glob("*test_data_set*/*") if case.folder else ()
        return files

    def _is_written(self, folder: Path | None) -> bool:
        return bool(folder and self._written and folder.resolve().is_relative_to(self._written))

    def _weights_of(self, model: Path) -> list[Path]:
        stamp = _stamps([model])
        if model not in self._weights or self._weights[model][0] != stamp:
            self._weights[model] = stamp, []
            with contextlib.suppress(UsageError, OSError):
                self._weights[model] = stamp, [model.parent / location for location in weight_locations(model)]
        return self._weights[model][1]


def _stamps(files: Sequence[Path]) -> Stamps:
    stamps: Stamps = dict.fromkeys(files)
    for file in stamps:
        with contextlib.suppress(OSError):
            status = file.stat()
            stamps[file] = status.st_mtime_ns, status.st_size
    return stamps
