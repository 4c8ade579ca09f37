"""Which records of a baseline are a case's own, since a case's name depends on the folder that was typed."""

from __future__ import annotations

import os
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path, PurePosixPath

from parity.records.files import relative_text
from parity.records.results import CaseResult, Result
from parity.workflows.suites.baseline_file import Entry


class Names:
    def __init__(self, entries: Iterable[Entry], baseline: Path, start: Path) -> None:
        """A record's path starts at the baseline's folder, and a result's at `start`."""
        self._start = start
        self._folder = _plain(start / baseline).parent
        entries = list(entries)
        self._recorded = {(each.test, each.name) for each in entries}
        # A line that someone copied and renamed still has the path of the case that it was copied from.
        located = (each for each in entries if Path(each.case_path).name == Path(each.name).name != "")
        self._paths = {(each.test, each.name): _plain(self._folder / each.case_path) for each in located}
        self._by_path = {(bool(test), path): (test, name) for (test, name), path in self._paths.items()}

    def of(self, case: CaseResult) -> tuple[str, str]:
        """The test and the name that it is recorded under."""
        test = case.details.test or ""
        if not test and ("", case.name) not in self._recorded:  # Release 0.1 recorded a pipeline by its steps alone.
            test = case.details.run or ""
        path = self._path(case)
        namesake = self._paths.get((test, case.name))
        if path is None or path == namesake:
            return test, case.name
        if recorded := self._by_path.get((bool(test), path)):
            return recorded
        if namesake and namesake.exists() and _in_one_tree(path, namesake, case.name):
            return test, f"./{relative_text(path, self._folder)}"  # No folder that is typed gives such a name.
        return test, case.name

    def doubt(self, case: CaseResult) -> str:
        """A note where a case takes the records of one that is still there, which may be a copy or only a namesake."""
        path = self._path(case)
        recorded = self._paths.get(self.of(case))
        if not (path and recorded and path != recorded and path.exists() and recorded.exists()):
            return ""
        ours, theirs = (relative_text(each, self._start) for each in (path, recorded))
        return (
            f"{ours} is taken for a copy of {theirs}, whose records it shares. "
            "If they are different cases, check the folder that holds both, or give each a baseline."
        )

    def path_to_record(self, case: CaseResult) -> str:
        """Empty for a case outside the project: its place may be new in each run, and means nothing to others."""
        path = self._path(case)
        inside = path and (path.is_relative_to(self._folder) or path.is_relative_to(self._start))
        # A saved result may have been made in another directory, where its paths start.
        return relative_text(path, self._folder) if path and inside and path.exists() else ""

    def _path(self, case: CaseResult) -> Path | None:
        return _plain(self._start / case.details.path) if case.details.path else None


def as_run_of(result: Result, name: str) -> Result:
    """Tells a pipeline's cases from another's, as all have a `free run` and most a `model step 1`."""
    return replace(result, cases=tuple(each.with_details(run=name) for each in result.cases))


def _plain(path: Path) -> Path:
    return Path(os.path.normpath(path))


def _in_one_tree(one: Path, other: Path, name: str) -> bool:
    """Whether one run was on a part of the other's folder. Otherwise these are two copies of one suite."""
    depth = len(PurePosixPath(name).parts)
    ours = Path(*one.parts[:-depth])
    theirs = Path(*other.parts[:-depth])
    return ours.is_relative_to(theirs) or theirs.is_relative_to(ours)
