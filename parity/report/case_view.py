"""One case, over all its data sets, as reports arrange it: each thing once, at its worst."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Generic, TypeVar

from parity.records.fidelity import EXPORT, Fidelity
from parity.records.results import CaseResult, CpuNode, Culprit, Finding, OutputDiff, Pair, Replay, TargetResult
from parity.records.status import WORST_FIRST, Status, passes, worst
from parity.report import stages, wording

T = TypeVar("T")
_SEVERITIES = ("error", "warning", "info")


@dataclass
class Seen(Generic[T]):
    """Something, the data set that it is from, and the targets that had just the same."""

    what: T
    run: CaseResult
    where: list[str] = field(default_factory=list)


def _merged(found: Iterable[tuple[Hashable, T, CaseResult, str]]) -> list[Seen[T]]:
    merged: dict[Hashable, Seen[T]] = {}
    for key, what, run, where in found:
        seen = merged.setdefault(key, Seen(what, run))
        if where not in seen.where:
            seen.where.append(where)
    return list(merged.values())


def _badness(status: Status, error: float | None) -> tuple[int, float]:
    return WORST_FIRST.index(status), -(error or 0.0)


def _target_badness(target: TargetResult) -> tuple[bool, int, float]:
    """A failure that a baseline knows comes after one that is new."""
    return passes(target.status) or target.known, *_badness(target.status, target.worst_error)


def is_overtaken(finding: Finding, target: TargetResult) -> bool:
    """That one output or run only drifts by rounding is no part of the account of a target that is wrong."""
    return finding.code == "amplified" and finding.severity == "warning" and target.status in ("error", "mismatch")


def case_views(cases: Iterable[CaseResult]) -> list[CaseView]:
    grouped: dict[tuple[str, str], list[CaseResult]] = {}
    for case in cases:
        grouped.setdefault((case.details.test or "", stages.title_of(case)), []).append(case)
    return [CaseView(f"{test}: {name}" if test else name, runs) for (test, name), runs in grouped.items()]


class CaseView:
    """A case's results on all its data sets. `targets` has each target on its worst one."""

    def __init__(self, name: str, runs: Sequence[CaseResult]) -> None:
        self.name = name
        self.runs = runs
        self.verdict = worst(run.verdict for run in runs)
        pairs = [(run, target) for run in runs for target in run.targets]
        self._worst_first = sorted(pairs, key=lambda each: _target_badness(each[1]))
        self._specs = {target.id: target.spec for _, target in pairs}
        at_worst = {target.spec: Seen(target, run) for run, target in reversed(self._worst_first)}
        self.targets = {target.spec: at_worst[target.spec] for _, target in pairs}

    @cached_property
    def failing(self) -> dict[str, TargetResult]:
        """The targets with a failure that no baseline knows, by spec."""
        rows = (seen.what for seen in self.targets.values())
        return {row.spec: row for row in rows if not passes(row.status) and not row.known}

    @property
    def to_explain(self) -> dict[str, TargetResult]:
        """The targets that do not pass, or else all of them. The worst comes first."""
        rows = [self.targets[spec].what for spec in dict.fromkeys(row.spec for _, row in self._worst_first)]
        failed = [row for row in rows if not passes(row.status)]
        return {row.spec: row for row in failed or rows}

    def rows_of(self, spec: str) -> list[TargetResult]:
        """A target on every data set, the worst first."""
        return [target for _, target in self._worst_first if target.spec == spec]

    def culprits_of(self, spec: str) -> list[Culprit]:
        """A target's culprits, each node once."""
        nodes: dict[Hashable, Culprit] = {}
        for culprit in (culprit for run in self.runs for culprit in run.culprits):
            if self.spec(culprit.target) == spec:
                nodes.setdefault((culprit.node, culprit.within), culprit)
        return list(nodes.values())

    def faults(self, culprit: Culprit) -> list[str]:
        """How a node goes wrong. Where its targets differ in that, each has a line of its own."""
        specs_of: dict[str, list[str]] = {}
        for spec in self.targets:
            for own in self.culprits_of(spec):
                if (own.node, own.within) == (culprit.node, culprit.within):
                    specs_of.setdefault(wording.culprit_fault(own), []).append(spec)
        if len(specs_of) <= 1:
            return [wording.culprit_fault(culprit)]
        return [f"on {wording.listed(specs)}: {fault}" for fault, specs in specs_of.items()]

    @property
    def badness(self) -> tuple[bool, int]:
        return _target_badness(self._worst_first[0][1])[:2] if self._worst_first else (True, len(WORST_FIRST))

    @property
    def fails(self) -> bool:
        """Whether it has a failure that no baseline knows."""
        return not self.badness[0]

    def statuses(self, spec: str) -> list[Status]:
        """All the statuses that a target had, beginning with the one that is shown."""
        return list(dict.fromkeys(target.status for target in self.rows_of(spec)))

    @property
    def operators(self) -> list[str]:
        """The operators that the suite's filter offers. A conformance case has only the one that it tests."""
        tested = self.runs[0].details.operator
        if tested:
            return [tested]
        return sorted({op for run in self.runs for op in (*run.operators, *(each.op for each in run.culprits))})

    @property
    def keywords(self) -> str:
        """What a search finds it by, besides its name: operators, nodes and findings."""
        words = [self.runs[0].details.operator or ""]
        for run in self.runs:
            words += run.operators
            words += [word for each in run.culprits for word in (each.op, each.node, *each.within)]
        for _, target in self._worst_first:
            words += [finding.code for finding in target.findings]
            if target.placement:
                words += [node.op for node in target.placement.cpu_nodes]
                words += [node.node for node in target.placement.beyond_shapes]
            if replay := target.replay:
                words += [*replay.subgraph, *(each.op for each in replay.drift), *(each.op for each in replay.skipped)]
        return " ".join(dict.fromkeys(filter(None, words)))

    @property
    def disagrees(self) -> bool:
        """Whether one target fails and another does not, or two give different outputs."""
        failing = {seen.what.status in ("error", "mismatch") for spec, seen in self.targets.items() if spec != EXPORT}
        return len(failing) > 1 or any(pair.status == "mismatch" for run in self.runs for pair in run.pairs)

    def spec(self, target_id: str) -> str:
        return self._specs.get(target_id, target_id)

    @cached_property
    def pairs(self) -> list[Seen[Pair]]:
        found = [(run, pair) for run in self.runs for pair in run.pairs]
        found.sort(key=lambda each: _badness(each[1].status, self.pair_error(each[1])))
        return _merged(((pair.a, pair.b), pair, run, "") for run, pair in found)

    @staticmethod
    def pair_error(pair: Pair) -> float | None:
        return max((output.error for output in pair.outputs if output.error is not None), default=None)

    @staticmethod
    def wrong_alike(seen: Seen[Pair]) -> bool:
        sides = [target for target in seen.run.targets if target.id in (seen.what.a, seen.what.b)]
        return passes(seen.what.status) and all(target.status == "mismatch" for target in sides)

    @cached_property
    def outputs(self) -> list[Seen[OutputDiff]]:
        return _differing((run, target.spec, target.outputs) for run, target in self._worst_first)

    @cached_property
    def pair_outputs(self) -> list[Seen[OutputDiff]]:
        return _differing(
            (run, f"{self.spec(pair.a)} against {self.spec(pair.b)}", pair.outputs)
            for run in self.runs
            for pair in run.pairs
        )

    @cached_property
    def culprits(self) -> list[Seen[Culprit]]:
        """Each node at fault once, with all the targets that it fails on."""
        found = ((run, culprit) for run in self.runs for culprit in run.culprits)
        return _merged(((each.node, each.within), each, run, self.spec(each.target)) for run, each in found)

    @cached_property
    def fidelity(self) -> Fidelity | None:
        """The export's figures on the data set where it is furthest from its original."""
        measured = [run.details.fidelity for run in self.runs if run.details.fidelity]
        return min(measured, key=lambda each: each.cosine, default=None)

    @cached_property
    def subgraphs(self) -> list[Seen[list[str]]]:
        """The fewest nodes that fail only together, each with its operator where that is known."""
        return _merged(
            (replay.subgraph, _with_operators(replay), run, target.spec)
            for run, target in self._worst_first
            if (replay := target.replay) and replay.subgraph
        )

    @cached_property
    def replays(self) -> list[Seen[TargetResult]]:
        found = _merged((t.spec, t, run, t.spec) for run, t in self._worst_first if t.replay)
        return _merged(
            (repr((each.what.replay, self.blamed(each))), each.what, each.run, each.what.spec) for each in found
        )

    @staticmethod
    def blamed(seen: Seen[TargetResult]) -> list[str]:
        return [culprit.node for culprit in seen.run.culprits if culprit.target == seen.what.id]

    @cached_property
    def placements(self) -> list[Seen[list[list[CpuNode]]]]:
        """For the targets that left nodes on the CPU: those nodes by operator and reason, the costly first."""
        placed = ((seen.what.placement, seen.run, spec) for spec, seen in self.targets.items())
        return _merged(
            (placement, _by_operator(placement.cpu_nodes), run, spec)
            for placement, run, spec in placed
            if placement and placement.cpu_nodes
        )

    @property
    def cpu_nodes_with_sources(self) -> list[CpuNode]:
        """A node for each line of source code that ran on the CPU, shape arithmetic aside."""
        placements = (seen.what.placement for seen in self.targets.values() if seen.what.placement)
        return wording.one_for_each_line(node for placement in placements for node in placement.beyond_shapes)

    @cached_property
    def findings(self) -> list[Seen[Finding]]:
        def each_once() -> Iterator[tuple[Hashable, Finding, CaseResult, str]]:
            first_run: dict[tuple[str, str], CaseResult] = {}
            for run, target in self._worst_first:
                for finding in target.findings:
                    if is_overtaken(finding, self.targets[target.spec].what):
                        continue
                    if first_run.setdefault((target.spec, finding.code), run) is run:
                        yield replace(finding, evidence=(), echoes=()), finding, run, target.spec

        return sorted(_merged(each_once()), key=lambda seen: _SEVERITIES.index(seen.what.severity))

    @property
    def notes(self) -> list[str]:
        return list(dict.fromkeys(note for run in self.runs for note in run.notes))

    @property
    def details(self) -> dict[str, object]:
        """What a workflow added, as far as it is a plain value."""
        details = replace(self.runs[0].details, device=None)  # It is what was asked for, and not where the stage ran.
        return {name: value for name, value in details.items() if isinstance(value, str | int | float)}

    def software_adapter_findings(self) -> list[Seen[Finding]]:
        """That a target has a software adapter, once and only for the targets that have a culprit."""
        blamed = {spec for seen in self.culprits for spec in seen.where}
        found = [seen for seen in self.findings if seen.what.code == "software-adapter" and blamed & set(seen.where)]
        specs = [spec for seen in found for spec in seen.where if spec in blamed]
        return [replace(seen, where=specs) for seen in found[:1]]


def _with_operators(replay: Replay) -> list[str]:
    operators = {each.node: f"{each.op} " for each in replay.drift} | {e.node: f"{e.op} " for e in replay.skipped}
    return [f"{operators.get(name, '')}'{name}'" for name in replay.subgraph]


def _differing(sides: Iterable[tuple[CaseResult, str, tuple[OutputDiff, ...]]]) -> list[Seen[OutputDiff]]:
    found = [(run, side, output) for run, side, outputs in sides for output in outputs if output.status != "match"]
    found.sort(key=lambda each: _badness(each[2].status, each[2].error))
    at_worst = _merged(((side, output.name), output, run, side) for run, side, output in found)
    return _merged((_gist(each.what), each.what, each.run, each.where[0]) for each in at_worst)


def _gist(output: OutputDiff) -> str:
    """The difference as text, in which NaN equals itself. Targets may be wrong alike but for the sign of a zero."""
    return repr(replace(output, worst=()))


def _by_operator(nodes: Iterable[CpuNode]) -> list[list[CpuNode]]:
    groups: dict[tuple[str, str], list[CpuNode]] = {}
    for node in nodes:
        groups.setdefault((node.op, node.reason), []).append(node)
    return sorted(groups.values(), key=lambda group: (group[0].reason == "shape arithmetic", -len(group)))
