"""Finds the name under which a baseline has a case. A case's own name depends on the folder that was typed."""

from __future__ import annotations

import os
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path, PurePosixPath

from parity.records.files import relative_text
from parity.records.results import CaseResult, Result
from parity.workflows.suites.baseline_file import BaselineEntry

_TestAndName = tuple[str, str]


class CaseNames:
    """Matches a result's cases to a baseline's entries, by path where both have one, and else by name.

    An entry's path starts at the folder of the file `baseline`, and a case's path at `start`.
    """

    def __init__(self, entries: Iterable[BaselineEntry], baseline: Path, start: Path) -> None:
        self._start = start
        self._folder = _normalised(start / baseline).parent
        self._recorded: set[_TestAndName] = set()
        self._paths: dict[_TestAndName, Path] = {}
        for entry in entries:
            self._recorded.add((entry.test, entry.name))
            if _has_own_path(entry):
                self._paths[entry.test, entry.name] = _normalised(self._folder / entry.case_path)
        # A case that a pytest test checked is another than the same folder under the command.
        self._by_path = {(bool(test), path): (test, name) for (test, name), path in self._paths.items()}

    def of(self, case: CaseResult) -> _TestAndName:
        """Return the test and the name under which the case is recorded, or would be."""
        test = case.details.test or ""
        if not test and ("", case.name) not in self._recorded:  # Release 0.1 recorded a pipeline by its steps alone.
            test = case.details.run or ""
        path = self._path(case)
        namesake = self._paths.get((test, case.name))  # The path of the recorded case that has this name.
        if path is None or path == namesake:
            return test, case.name
        recorded = self._by_path.get((bool(test), path))
        if recorded:
            return recorded
        if namesake and namesake.exists() and _in_one_tree(path, namesake, case.name):
            # It is another case, and needs a name of its own. No folder that is typed gives one that starts with ./
            return test, f"./{relative_text(path, self._folder)}"
        return test, case.name

    def ambiguity_note(self, case: CaseResult) -> str:
        """Return a note if the case gets the entries of another folder that still exists, or else an empty text."""
        path = self._path(case)
        recorded = self._paths.get(self.of(case))
        if path is None or recorded is None or path == recorded:
            return ""
        if not (path.exists() and recorded.exists()):
            return ""
        return (
            f"{relative_text(path, self._start)} is taken for a copy of {relative_text(recorded, self._start)}, "
            "whose records it shares. "
            "If they are different cases, check the folder that holds both, or give each a baseline."
        )

    def path_to_record(self, case: CaseResult) -> str:
        """Return the path for the case's entry, or "" if it would mean nothing in another run or on another machine."""
        path = self._path(case)
        # A saved result may have been made in another directory, so that its paths lead nowhere from here.
        if path is None or not path.exists():
            return ""
        if path.is_relative_to(self._folder) or path.is_relative_to(self._start):
            return relative_text(path, self._folder)
        return ""

    def _path(self, case: CaseResult) -> Path | None:
        return _normalised(self._start / case.details.path) if case.details.path else None


def _has_own_path(entry: BaselineEntry) -> bool:
    """Return False also for a line that someone copied and renamed, which still has the other case's path."""
    last_part = Path(entry.case_path).name
    return last_part != "" and last_part == Path(entry.name).name


def as_run_of(result: Result, name: str) -> Result:
    """Mark each case with its pipeline's name. Every pipeline has a `free run`, and most have a `model step 1`."""
    return replace(result, cases=tuple(each.with_details(run=name) for each in result.cases))


def _normalised(path: Path) -> Path:
    return Path(os.path.normpath(path))


def _in_one_tree(one: Path, other: Path, name: str) -> bool:
    """Return True if one run was given a folder inside the other's. If not, the two are copies of one suite."""
    depth = len(PurePosixPath(name).parts)
    one_root = Path(*one.parts[:-depth])
    other_root = Path(*other.parts[:-depth])
    return one_root.is_relative_to(other_root) or other_root.is_relative_to(one_root)
