"""The last case of a pipeline's result: the free runs, where each stage ran, and what crossed between stages."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from parity.judge.facts import Facts
from parity.judge.status import status_of
from parity.records.details import Details
from parity.records.pipeline import FREE_RUN, REFERENCE, Pipeline, StageSummary, Transfer
from parity.records.results import CaseResult, Pair, Placement, TargetResult
from parity.records.status import Status, passes, worst
from parity.targets.base import CPU_PROVIDER, Target
from parity.workflows.pipelines.function.end_to_end import EndToEndRun
from parity.workflows.pipelines.function.returned import compare_returned, preview
from parity.workflows.pipelines.function.stages import Setting, Stage
from parity.workflows.pipelines.function.trace import Trace

_OF_PLACEMENT = ("cpu-fallback", "no-placement")


@dataclass(frozen=True)
class Row:
    """One free run."""

    target_spec: str
    target: Target
    end_to_end: EndToEndRun
    in_pyodide: bool = False

    @property
    def spec(self) -> str:
        return self.target_spec + "+pyodide" * self.in_pyodide

    @property
    def id(self) -> str:
        return self.target.id + "+pyodide" * self.in_pyodide


def end_to_end_case(
    name: str, setting: Setting, recording: Trace, steps: Sequence[CaseResult], rows: Sequence[Row]
) -> CaseResult:
    by_stage: dict[Stage, list[CaseResult]] = {}
    for call, case in zip(recording.calls, steps, strict=True):
        by_stage.setdefault(call.stage, []).append(case)
    returned = {REFERENCE: recording.returned, **{row.spec: row.end_to_end.trace.returned for row in rows}}
    pipeline = Pipeline(
        name=name,
        stages=tuple(_stage(stage, recording, cases[0]) for stage, cases in by_stage.items()),
        transfers=_transfers(recording),
        returned={spec: preview(flat_values) for spec, flat_values in returned.items() if flat_values is not None},
        parted={row.spec: row.end_to_end.divergence for row in rows if row.end_to_end.divergence},
    )
    firsts = [cases[0] for cases in by_stage.values()]
    return CaseResult(
        name=FREE_RUN,
        data_set=0,
        reference=setting.reference.id,
        inputs=(),
        targets=tuple(_target_result(row, firsts) for row in rows),
        pairs=tuple(filter(None, itertools.starmap(_pair, itertools.combinations(rows, 2)))),
        culprits=tuple(replace(culprit, target=row.id) for row in rows for culprit in row.end_to_end.culprits),
        details=Details(pipeline=pipeline),
    )


def _stage(stage: Stage, recording: Trace, first: CaseResult) -> StageSummary:
    calls = [call for call in recording.calls if call.stage is stage]
    placed = {target.spec: target.placement for target in first.targets if target.placement}
    return StageSummary(
        name=stage.name,
        model=stage.source.as_posix() if isinstance(stage.source, Path) else "",
        device=stage.device,
        calls=len(calls),
        bytes_in=sum(sum(call.sources.values()) for call in calls),
        bytes_out=sum(call.bytes_out for call in calls),
        providers={spec: CPU_PROVIDER if each.all_on_cpu else each.provider for spec, each in placed.items()},
    )


def _transfers(recording: Trace) -> tuple[Transfer, ...]:
    crossed: Counter[tuple[str, str]] = Counter()
    for call in recording.calls:
        crossed.update({(source, call.stage.name): count for source, count in call.sources.items()})
    return tuple(Transfer(*ends, count) for ends, count in crossed.items() if count)


def _target_result(row: Row, firsts: Sequence[CaseResult]) -> TargetResult:
    """A free run on stages that fell to the CPU has tested the GPU no more than their steps have."""
    own = [target for case in firsts for target in case.targets if target.spec == row.target_spec]
    misplaced = [(t, f) for t in own for f in t.findings if f.code in _OF_PLACEMENT and f.severity == "error"]
    placed: list[Status] = ["fallback" if target.placement else "untestable" for target, _ in misplaced]
    times = [call.run.ms for call in row.end_to_end.trace.calls if call.run.ms is not None]
    return TargetResult(
        spec=row.spec,
        id=row.id,
        status=status_of(Facts(None, failure=row.end_to_end.status, placed=worst(placed))).status,
        adapter=next((target.adapter for target in own if target.adapter), None),
        placement=_together([target.placement for target in own if target.placement]),
        outputs=row.end_to_end.outputs,
        findings=(*row.end_to_end.findings, *dict.fromkeys(finding for _, finding in misplaced)),
        runtime=row.target.runtime + ", called from Pyodide" * row.in_pyodide,
        options=own[0].options if own else {},
        run_ms=sum(times) if times else None,
    )


def _together(placements: Sequence[Placement]) -> Placement | None:
    """Stages that are on the CPU as asked do not count, unless all are."""
    counted = [each for each in placements if each.provider != CPU_PROVIDER] or placements
    if not counted:
        return None
    return Placement(
        on_provider=sum(each.on_provider for each in counted),
        on_cpu=sum(each.on_cpu for each in counted),
        cpu_nodes=tuple(node for each in counted for node in each.cpu_nodes),
        provider=counted[0].provider,
    )


def _pair(a: Row, b: Row) -> Pair | None:
    if a.end_to_end.trace.returned is None or b.end_to_end.trace.returned is None:
        return None
    differing: Status = worst(
        ["rounding", *(row.end_to_end.status for row in (a, b) if not passes(row.end_to_end.status))]
    )
    outputs = tuple(
        diff if diff.status == "match" else replace(diff, status=differing)
        for diff in compare_returned(a.end_to_end.trace.returned, b.end_to_end.trace.returned)
    )
    return Pair(a.id, b.id, worst(output.status for output in outputs), outputs)
