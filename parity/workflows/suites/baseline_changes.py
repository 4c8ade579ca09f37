"""A target's result on a data set as a row, and what is new or better in a row since its record."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from parity.records.codes import Property, codes_with
from parity.records.lists import first_few
from parity.records.results import CaseResult, CpuNode, Culprit, TargetResult
from parity.records.status import passes, worst
from parity.report.wording import cause_of
from parity.workflows.suites.baseline_file import Entry
from parity.workflows.suites.baseline_names import Names
from parity.workflows.suites.baseline_nodes import cpu_kinds, culprit_kinds, under_todays_names

KNOWN = "known-failure"
NEW = "not-in-baseline"


def row_of(case: CaseResult, target: TargetResult, names: Names) -> Entry:
    wrong = target.status == "mismatch"
    test, name = names.of(case)
    culprits = culprits_of(case, target)
    on_cpu = list(_unwanted_on_cpu(target))
    return Entry(
        name=name,
        spec=target.spec,
        status=target.status,
        data_set=case.data_set,
        test=test,
        cause=_cause(target) if target.status in ("error", "untestable") else "",
        outputs=in_order(output.name for output in target.outputs if wrong and output.status == "mismatch"),
        culprits=in_order(culprit.node for culprit in culprits),
        throws=in_order(culprit.node for culprit in culprits if culprit.throws),
        cpu_nodes=in_order(node.node for node in on_cpu),
        culprit_kinds=culprit_kinds(culprits),
        cpu_kinds=cpu_kinds(on_cpu),
        case_path=names.path_to_record(case),
    )


def culprits_of(case: CaseResult, target: TargetResult) -> list[Culprit]:
    return [culprit for culprit in case.culprits if culprit.target == target.id and not passes(target.status)]


def as_it_ran(target: TargetResult) -> TargetResult:
    """Without what a baseline did to it, since a saved result may be held against another."""
    own = tuple(finding for finding in target.findings if finding.code not in (KNOWN, NEW))
    only_warned = any((each.code, each.severity) == ("cpu-fallback", "warning") for each in own)
    if target.status == "fallback" and only_warned:
        target = replace(target, status=worst(output.status for output in target.outputs))
    return replace(target, known=False, findings=own)


def machine_failed(target: TargetResult) -> bool:
    """Whether the result says something of this machine today, and nothing of the case."""
    return target.status == "untestable" and (
        cut_short(target) or _cause(target) not in codes_with(Property.LIES_IN_THE_CASE)
    )


def cut_short(target: TargetResult) -> bool:
    """Whether a step of the check could not run, so that its status or its culprits may not be all there is."""
    return any(finding.code == "incomplete" for finding in target.findings)


def restated(known: Entry, now: Entry, culprits: Sequence[Culprit]) -> Entry:
    """The record under today's node names, with the culprits that it covers unnamed. They come in the graph's order.

    A node stands for those inside it. The record of an error that does not say which nodes throw was made by a
    search that ended at its last culprit or found none, so it covers what lies from the next throw on.
    """
    known = under_todays_names(known, now)
    covered = [each for each in culprits if {each.node, *each.within} & {*known.culprits}]
    if known.status == "error" and not known.throws:
        if not known.culprits:
            covered = list(culprits)
        elif covered:
            rest = culprits[culprits.index(covered[-1]) :]
            covered += next((rest[place:] for place, each in enumerate(rest) if each.throws), [])
    around = {name for each in covered for name in each.within}
    return replace(known, culprits=in_order([*({*known.culprits} - around), *(each.node for each in covered)]))


def news(known: Entry, now: Entry) -> list[str]:
    """What is amiss that the record does not have."""
    change = _new_status_or_cause(known, now)
    found = [change] if change else []
    for what, ours, theirs in (
        ("the culprit", now.culprits, known.culprits),
        ("the wrong output", () if found else now.outputs, known.outputs),
        ("on the CPU, the node", now.cpu_nodes, known.cpu_nodes),
    ):
        if added := [name for name in ours if name not in theirs]:
            noun = what if len(added) == 1 else f"{what}s"
            found.append(f"{noun} {_listed(added)}")
    return found


def _new_status_or_cause(known: Entry, now: Entry) -> str | None:
    only_placement_is_left = now.status == "fallback" and now.cpu_nodes and not passes(known.status)
    if not passes(now.status) and now.status != known.status and not only_placement_is_left:
        before = "passed" if passes(known.status) else f"had {known.status}"
        return f"{now.status}, where it {before}"
    only_named_now = known.cause == "unknown" and now.cause not in codes_with(Property.ALWAYS_RECOGNISED)
    if now.cause != known.cause and now.cause and known.cause and not only_named_now:
        return f"the cause is {now.cause}, where it was {known.cause}"
    return None


def gain(known: Entry, now: Entry) -> str:
    """What is better than the record has it. A run that threw or could not be made shows nothing of the kind."""
    if now.status in ("error", "untestable"):
        return ""
    if passes(now.status) and not passes(known.status):
        return f"now passes (was {known.status})"
    if now.status == "fallback" and known.status in ("error", "mismatch"):
        return f"now gives the right outputs (was {known.status})"
    # Outputs that stay wrong with no node to blame are no better.
    if now.culprits and (cleared := [name for name in known.culprits if name not in now.culprits]):
        return f"no longer has the culprit {_listed(cleared)}"
    moved = [name for name in known.cpu_nodes if name not in now.cpu_nodes]
    return f"no longer falls to the CPU for {_listed(moved)}" if moved else ""


def in_order(names: Iterable[str]) -> tuple[str, ...]:
    return tuple(sorted(set(names)))


def _cause(target: TargetResult) -> str:
    cause = cause_of(target) or next(
        (each for each in target.findings if each.code in codes_with(Property.LIES_IN_THE_CASE)), None
    )
    return cause.code if cause else ""


def _unwanted_on_cpu(target: TargetResult) -> Iterator[CpuNode]:
    """Those that the report warns of or fails for: not shape arithmetic, nor any under --allow-fallback all."""
    severity = next((each.severity for each in target.findings if each.code == "cpu-fallback"), "info")
    if target.placement and severity != "info":
        nodes = target.placement.cpu_nodes if severity == "error" else target.placement.beyond_shapes
        yield from (node for node in nodes if node.reason != "forced" or severity == "error")


def _listed(names: list[str]) -> str:
    return first_few([f"'{name}'" for name in names], 6)
