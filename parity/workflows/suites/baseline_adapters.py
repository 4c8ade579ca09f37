"""The adapters that a baseline was recorded on. Another may find other faults, and lack or have float16."""

from __future__ import annotations

from collections.abc import Mapping

from parity.records.results import Result
from parity.targets.software import TITLES, software_name


def adapters_of(result: Result) -> dict[str, str]:
    """Return each target's adapter. A software adapter goes by its name alone, which outlives its releases."""
    found = {}
    for case in result.cases:
        for target in case.targets:
            has_moved = any(finding.code == "other-adapter" for finding in target.findings)
            if target.adapter and not has_moved and not target.played_as:
                found[target.spec] = TITLES.get(software_name(target.adapter) or "", target.adapter.description)
    return found


def adapter_changes(recorded: Mapping[str, str], result: Result) -> list[str]:
    specs_by_change: dict[tuple[str, str], list[str]] = {}
    for spec, adapter in adapters_of(result).items():
        if recorded.get(spec, adapter) != adapter:
            specs_by_change.setdefault((recorded[spec], adapter), []).append(spec)
    return [
        f"Another adapter: the baseline has {' and '.join(specs)} on {before}, and this run on {now}. "
        "What is new or fixed may be the adapter's doing."
        for (before, now), specs in specs_by_change.items()
    ]
