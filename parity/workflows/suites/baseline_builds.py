"""Applies a baseline's entries for a bare `web` in a project where that now stands for several builds."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace

from parity.records.results import Result, TargetResult
from parity.targets.spec import parse_spec
from parity.workflows.suites.baseline_file import BaselineEntry, EntryKey
from parity.workflows.suites.baseline_names import CaseNames


def builds_by_bare_entry(
    entries: dict[EntryKey, BaselineEntry], result: Result, names: CaseNames
) -> dict[EntryKey, list[EntryKey]]:
    """Map each entry for a bare `web` that did not run to the keys of the builds that ran in its place."""
    runs = [(case, target) for case in result.cases for target in case.targets]
    project_builds = {target.spec for _, target in runs if _is_project_build(target)}
    builds: dict[EntryKey, list[EntryKey]] = defaultdict(list)
    ran: set[EntryKey] = set()
    for case, target in runs:
        test, name = names.of(case)
        key = (test, name, case.data_set, target.spec)
        ran.add(key)
        if target.spec in project_builds:
            source = parse_spec(target.spec).source
            bare_spec = f"web@{source}" if source else "web"
            if target.played_as:
                bare_spec += f" as {target.played_as}"
            builds[test, name, case.data_set, bare_spec].append(key)
    return {bare: keys for bare, keys in builds.items() if bare in entries and bare not in ran}


def _is_project_build(target: TargetResult) -> bool:
    return any(finding.code == "project-build" for finding in target.findings)


def with_entries_for_builds(
    entries: dict[EntryKey, BaselineEntry], builds: dict[EntryKey, list[EntryKey]]
) -> dict[EntryKey, BaselineEntry]:
    """Replace each bare entry in `builds` with a copy for every one of its builds that has no entry of its own."""
    replaced = {key: entry for key, entry in entries.items() if key not in builds}
    for bare, keys in builds.items():
        for key in keys:
            *_, spec = key
            replaced.setdefault(key, replace(entries[bare], spec=spec))
    return replaced
