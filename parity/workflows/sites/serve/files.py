"""Noticing that a model or its inputs were saved again, or that a case came or went."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from pathlib import Path

from parity.model.cases import find_cases
from parity.model.reading import weight_locations
from parity.records.errors import UsageError

# Each file's time of modification and size, or None if it does not exist.
Stamps = dict[Path, tuple[int, int] | None]


class FileWatcher:
    """Polls the files of the cases under `path`, and the given inputs.

    Polling also sees a file that was replaced, and works on every kind of disk. The cases that a check itself saves in
    `repro_folder` are ignored, or each check would start another.
    """

    def __init__(self, path: str, inputs: Sequence[str], repro_folder: str | Path | None = None) -> None:
        self._path = path
        self._inputs = inputs
        self._ignored_folder: Path | None = None
        if repro_folder and Path(path).resolve() in Path(repro_folder).resolve().parents:
            self._ignored_folder = Path(repro_folder).resolve()
        # A single model is looked up only once, as it may be on a hub.
        self._fixed_cases = None if Path(path).is_dir() else find_cases(path)
        self._weights_cache: dict[Path, tuple[Stamps, list[Path]]] = {}
        self._last_polled = _stamps(self._files())
        self._last_reported = self._last_polled

    def changed(self) -> bool:
        """Poll, and return True once for each change. A model takes a while to write, so two polls must agree."""
        previous = self._last_polled
        self._last_polled = _stamps(self._files())
        if self._last_polled != previous or self._last_polled == self._last_reported:
            return False
        self._last_reported = self._last_polled
        return True

    def changing(self) -> bool:
        """Return True if there is a change that `changed` has not reported yet."""
        return _stamps(self._files()) != self._last_reported

    def _files(self) -> list[Path]:
        return [*self._input_files(), *self._case_files()]

    def _input_files(self) -> list[Path]:
        """Return every path that an input may mean: it is a file, a folder of .pb files, or NAME=FILE."""
        files = []
        for entry in self._inputs:
            _, _, after_name = entry.partition("=")
            for text in filter(None, (entry, after_name)):
                files.append(Path(text))
                with contextlib.suppress(OSError, ValueError):  # A text can be too long for a path.
                    files.extend(Path(text).glob("*.pb"))
        return files

    def _case_files(self) -> list[Path]:
        files = []
        with contextlib.suppress(UsageError, OSError):  # The check says what is wrong with them.
            for case in self._fixed_cases or find_cases(self._path):
                assert isinstance(case.model, Path)
                if self._is_ignored(case.folder):
                    continue
                files.append(case.model)
                files.extend(self._weights_of(case.model))
                if case.folder:
                    files.extend(case.folder.glob("*test_data_set*/*"))
        return files

    def _is_ignored(self, folder: Path | None) -> bool:
        if folder is None or self._ignored_folder is None:
            return False
        return folder.resolve().is_relative_to(self._ignored_folder)

    def _weights_of(self, model: Path) -> list[Path]:
        """Return the model's external data files. The model is parsed again only when it has changed."""
        stamp = _stamps([model])
        cached_stamp, weights = self._weights_cache.get(model, (None, []))
        if cached_stamp != stamp:
            try:
                weights = [model.parent / location for location in weight_locations(model)]
            except (UsageError, OSError):
                weights = []
            self._weights_cache[model] = (stamp, weights)
        return weights


def _stamps(files: Sequence[Path]) -> Stamps:
    stamps: Stamps = {}
    for file in files:
        try:
            status = file.stat()
            stamps[file] = (status.st_mtime_ns, status.st_size)
        except (OSError, ValueError):
            stamps[file] = None
    return stamps
