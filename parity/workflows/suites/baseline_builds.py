"""The records of a bare `web`, in a project where it now stands for several builds."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace

from parity.records.results import Result
from parity.targets.spec import parse_spec
from parity.workflows.suites.baseline_file import Entry, Key
from parity.workflows.suites.baseline_names import Names


def heirs_of(entries: dict[Key, Entry], result: Result, names: Names) -> dict[Key, list[Key]]:
    """For each record of a bare `web`, the rows of the builds that ran in its place."""
    rows = [(case, target) for case in result.cases for target in case.targets]
    split = {target.spec for _, target in rows if any(each.code == "project-build" for each in target.findings)}
    heirs: dict[Key, list[Key]] = defaultdict(list)
    ran: set[Key] = set()
    for case, target in rows:
        test, name = names.of(case)
        ran.add((test, name, case.data_set, target.spec))
        if target.spec in split:
            source = parse_spec(target.spec).source
            bare = f"web@{source}" if source else "web"
            heirs[test, name, case.data_set, bare].append((test, name, case.data_set, target.spec))
    return {key: own for key, own in heirs.items() if key in entries and key not in ran}


def handed_down(entries: dict[Key, Entry], heirs: dict[Key, list[Key]]) -> dict[Key, Entry]:
    """The entries, with each such record under the spec of every heir that has none of its own."""
    renamed = {key: entry for key, entry in entries.items() if key not in heirs}
    for key, own in heirs.items():
        for heir in own:
            renamed.setdefault(heir, replace(entries[key], spec=heir[-1]))
    return renamed
