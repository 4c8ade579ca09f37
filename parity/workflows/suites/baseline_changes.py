"""Compares a target's result with its baseline entry, to tell what got worse and what got better.

The result is first put in the form of an entry too. Throughout, `known` is the baseline's entry, and `now` this run's.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import replace

from parity.records.codes import Property, codes_with
from parity.records.lists import first_few
from parity.records.results import CaseResult, CpuNode, Culprit, TargetResult
from parity.records.status import passes, worst
from parity.report.wording import cause_of
from parity.workflows.suites.baseline_file import BaselineEntry
from parity.workflows.suites.baseline_names import CaseNames
from parity.workflows.suites.baseline_nodes import cpu_kinds, culprit_kinds, with_current_names

KNOWN = "known-failure"
NEW = "not-in-baseline"


def entry_for(case: CaseResult, target: TargetResult, names: CaseNames) -> BaselineEntry:
    """Describe a target's result on one data set as an entry."""
    test, name = names.of(case)
    culprits = culprits_of(case, target)
    on_cpu = _unwanted_on_cpu(target)
    wrong_outputs = []
    if target.status == "mismatch":
        wrong_outputs = [output.name for output in target.outputs if output.status == "mismatch"]
    return BaselineEntry(
        name=name,
        spec=target.spec,
        status=target.status,
        data_set=case.data_set,
        test=test,
        cause=_cause(target) if target.status in ("error", "untestable") else "",
        outputs=sorted_names(wrong_outputs),
        culprits=sorted_names(culprit.node for culprit in culprits),
        throws=sorted_names(culprit.node for culprit in culprits if culprit.throws),
        cpu_nodes=sorted_names(node.node for node in on_cpu),
        culprit_kinds=culprit_kinds(culprits),
        cpu_kinds=cpu_kinds(on_cpu),
        case_path=names.path_to_record(case),
    )


def culprits_of(case: CaseResult, target: TargetResult) -> list[Culprit]:
    if passes(target.status):
        return []
    return [culprit for culprit in case.culprits if culprit.target == target.id]


def without_baseline(target: TargetResult) -> TargetResult:
    """Undo what an earlier baseline did to a target's result, since a saved result may be compared with another."""
    own = tuple(finding for finding in target.findings if finding.code not in (KNOWN, NEW))
    only_warned = any(each.code == "cpu-fallback" and each.severity == "warning" for each in own)
    if target.status == "fallback" and only_warned:  # Only a baseline fails a target for a warning.
        target = replace(target, status=worst(output.status for output in target.outputs))
    return replace(target, known=False, findings=own)


def machine_failed(target: TargetResult) -> bool:
    """Return True if the target was untestable because of this machine, and not because of the case."""
    if target.status != "untestable":
        return False
    return cut_short(target) or _cause(target) not in codes_with(Property.LIES_IN_THE_CASE)


def cut_short(target: TargetResult) -> bool:
    """Return True if a step of the check could not run, so that its status or its culprits may be incomplete."""
    return any(finding.code == "incomplete" for finding in target.findings)


def in_current_terms(known: BaselineEntry, now: BaselineEntry, culprits: Sequence[Culprit]) -> BaselineEntry:
    """Rewrite an entry so that it can be compared with this run's by name.

    Its nodes get their current names, and each of this run's `culprits` that it accounts for is listed in it.
    """
    known = with_current_names(known, now)
    covered = _covered_culprits(known, culprits)
    enclosing = {name for culprit in covered for name in culprit.within}
    kept = [name for name in known.culprits if name not in enclosing]
    return replace(known, culprits=sorted_names(kept + [culprit.node for culprit in covered]))


def _covered_culprits(known: BaselineEntry, culprits: Sequence[Culprit]) -> list[Culprit]:
    """Return those of the culprits, which are in the graph's order, that the entry accounts for.

    A recorded If, Loop or function accounts for the nodes inside it.

    An entry for an error may not say which nodes throw. The search that made it stopped at the first throw after its
    last culprit, so the entry also accounts for everything from that throw on, or for all if it has no culprit.
    """
    recorded = set(known.culprits)
    covered = [culprit for culprit in culprits if recorded.intersection((culprit.node, *culprit.within))]
    if known.status != "error" or known.throws:
        return covered
    if not recorded:
        return list(culprits)
    if not covered:
        return []
    from_last_covered = culprits[culprits.index(covered[-1]) :]
    from_first_throw = itertools.dropwhile(lambda culprit: not culprit.throws, from_last_covered)
    return [*covered, *from_first_throw]


def regressions(known: BaselineEntry, now: BaselineEntry) -> list[str]:
    """Return a phrase for each failure of this run that the entry does not have."""
    change = _new_status_or_cause(known, now)
    found = [change] if change else []
    found += _added_names("the culprit", known.culprits, now.culprits)
    if not change:  # A new status or cause already explains the outputs.
        found += _added_names("the wrong output", known.outputs, now.outputs)
    found += _added_names("on the CPU, the node", known.cpu_nodes, now.cpu_nodes)
    return found


def _added_names(noun: str, before: Sequence[str], after: Sequence[str]) -> list[str]:
    """Return a phrase that lists the names that are new, or nothing if none is."""
    added = [name for name in after if name not in before]
    if not added:
        return []
    if len(added) > 1:
        noun += "s"
    return [f"{noun} {_listed(added)}"]


def _new_status_or_cause(known: BaselineEntry, now: BaselineEntry) -> str | None:
    only_placement_is_left = now.status == "fallback" and now.cpu_nodes and not passes(known.status)
    if not passes(now.status) and now.status != known.status and not only_placement_is_left:
        before = "passed" if passes(known.status) else f"had {known.status}"
        return f"{now.status}, where it {before}"
    only_named_now = known.cause == "unknown" and now.cause not in codes_with(Property.ALWAYS_RECOGNISED)
    if now.cause != known.cause and now.cause and known.cause and not only_named_now:
        return f"the cause is {now.cause}, where it was {known.cause}"
    return None


def improvement(known: BaselineEntry, now: BaselineEntry) -> str:
    """Return a phrase for what got better, or "" if nothing did."""
    if now.status in ("error", "untestable"):  # A run that threw or could not be made shows no improvement.
        return ""
    if passes(now.status) and not passes(known.status):
        return f"now passes (was {known.status})"
    if now.status == "fallback" and known.status in ("error", "mismatch"):
        return f"now gives the right outputs (was {known.status})"
    cleared = [name for name in known.culprits if name not in now.culprits]
    if cleared and now.culprits:  # Outputs that stay wrong with no node to blame are no better.
        return f"no longer has the culprit {_listed(cleared)}"
    moved = [name for name in known.cpu_nodes if name not in now.cpu_nodes]
    return f"no longer falls to the CPU for {_listed(moved)}" if moved else ""


def sorted_names(names: Iterable[str]) -> tuple[str, ...]:
    return tuple(sorted(set(names)))


def _cause(target: TargetResult) -> str:
    in_the_case = (each for each in target.findings if each.code in codes_with(Property.LIES_IN_THE_CASE))
    cause = cause_of(target) or next(in_the_case, None)
    return cause.code if cause else ""


def _unwanted_on_cpu(target: TargetResult) -> Sequence[CpuNode]:
    """Return the nodes on the CPU that the report fails for, or else those that it warns of."""
    severity = next((each.severity for each in target.findings if each.code == "cpu-fallback"), "info")
    if target.placement is None or severity == "info":
        return ()
    if severity == "error":
        return target.placement.cpu_nodes
    return [node for node in target.placement.beyond_shapes if node.reason != "forced"]


def _listed(names: list[str]) -> str:
    return first_few([f"'{name}'" for name in names], 6)
