"""The last case of a pipeline's result.

It has the free runs, which are the function's runs on each target's own outputs. It also tells where each stage, or
model, ran, and what was passed from one to another.
"""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from parity.judge.facts import Facts
from parity.judge.status import status_of
from parity.records.codes import Property, codes_with
from parity.records.details import Details
from parity.records.pipeline import FREE_RUN, REFERENCE, Pipeline, StageSummary, Transfer
from parity.records.results import CaseResult, Finding, Pair, Placement, TargetResult
from parity.records.status import Status, passes, worst
from parity.targets import labels
from parity.targets.base import CPU_PROVIDER, Target
from parity.workflows.pipelines.function.free_run import FreeRun
from parity.workflows.pipelines.function.returned import compare_returned, preview
from parity.workflows.pipelines.function.stages import PipelineContext, Stage
from parity.workflows.pipelines.function.trace import Trace


@dataclass(frozen=True)
class FreeRunRow:
    """A free run as the report lists it. A web target has a second row if the function also ran in Pyodide."""

    target_spec: str
    target: Target
    free_run: FreeRun
    in_pyodide: bool = False

    @property
    def spec(self) -> str:
        return f"{self.target_spec}+pyodide" if self.in_pyodide else self.target_spec

    @property
    def id(self) -> str:
        return f"{self.target.id}+pyodide" if self.in_pyodide else self.target.id

    @property
    def runtime(self) -> str:
        return f"{self.target.runtime}, called from Pyodide" if self.in_pyodide else self.target.runtime

    @property
    def short_runtime(self) -> str:
        short = labels.short_runtime(self.target)
        return f"{short}, from Pyodide" if self.in_pyodide else short


def free_run_case(
    name: str, context: PipelineContext, recording: Trace, steps: Sequence[CaseResult], rows: Sequence[FreeRunRow]
) -> CaseResult:
    """Make the last case. `steps` has the case of each recorded call."""
    first_steps: dict[Stage, CaseResult] = {}  # A stage is loaded once, so its first step tells where it ran.
    for call, case in zip(recording.calls, steps, strict=True):
        first_steps.setdefault(call.stage, case)
    pipeline = Pipeline(
        name=name,
        stages=tuple(_stage_summary(stage, recording, case) for stage, case in first_steps.items()),
        transfers=_transfers(recording),
        returned=_previews(recording, rows),
        parted={row.spec: row.free_run.divergence for row in rows if row.free_run.divergence},
    )
    pairs = [_pair(a, b) for a, b in itertools.combinations(rows, 2)]
    return CaseResult(
        name=FREE_RUN,
        data_set=0,
        reference=context.reference.id,
        inputs=(),
        targets=tuple(_target_result(row, first_steps.values()) for row in rows),
        pairs=tuple(pair for pair in pairs if pair),
        culprits=tuple(replace(culprit, target=row.id) for row in rows for culprit in row.free_run.culprits),
        details=Details(pipeline=pipeline),
    )


def _previews(recording: Trace, rows: Sequence[FreeRunRow]) -> dict[str, str]:
    traces = {REFERENCE: recording}
    for row in rows:
        traces[row.spec] = row.free_run.trace
    return {spec: preview(trace.returned) for spec, trace in traces.items() if trace.returned is not None}


def _stage_summary(stage: Stage, recording: Trace, first_step: CaseResult) -> StageSummary:
    calls = [call for call in recording.calls if call.stage is stage]
    providers = {}
    for target in first_step.targets:
        if target.placement:
            providers[target.spec] = CPU_PROVIDER if target.placement.all_on_cpu else target.placement.provider
    return StageSummary(
        name=stage.name,
        model=stage.source.as_posix() if isinstance(stage.source, Path) else "",
        device=stage.device,
        calls=len(calls),
        bytes_in=sum(sum(call.bytes_in_by_source.values()) for call in calls),
        bytes_out=sum(call.bytes_out for call in calls),
        providers=providers,
    )


def _transfers(recording: Trace) -> tuple[Transfer, ...]:
    totals: Counter[tuple[str, str]] = Counter()
    for call in recording.calls:
        for source, size in call.bytes_in_by_source.items():
            totals[source, call.stage.name] += size
    return tuple(Transfer(source, destination, size) for (source, destination), size in totals.items() if size)


def _target_result(row: FreeRunRow, first_steps: Iterable[CaseResult]) -> TargetResult:
    stage_results = [target for case in first_steps for target in case.targets if target.spec == row.target_spec]
    placement_status, placement_errors = _judge_placement(stage_results)
    times = [call.run.ms for call in row.free_run.trace.calls if call.run.ms is not None]
    return TargetResult(
        spec=row.spec,
        id=row.id,
        status=status_of(Facts(traits=None, failure=row.free_run.status, placed=placement_status)).status,
        adapter=next((result.adapter for result in stage_results if result.adapter), None),
        placement=_combined_placement([result.placement for result in stage_results if result.placement]),
        outputs=row.free_run.outputs,
        findings=(*row.free_run.findings, *placement_errors),
        runtime=row.runtime,
        runs_on=row.short_runtime,
        browser=labels.browser_of(row.target),
        played_as=row.target.played_as,
        options=stage_results[0].options if stage_results else {},
        run_ms=sum(times) if times else None,
    )


def _judge_placement(stage_results: Sequence[TargetResult]) -> tuple[Status, list[Finding]]:
    """Carry the stages' placement errors over: a free run on stages that fell to the CPU has not tested the GPU."""
    statuses: list[Status] = []
    errors = []
    for result in stage_results:
        for finding in result.findings:
            if finding.code in codes_with(Property.PLACEMENT) and finding.severity == "error":
                statuses.append("fallback" if result.placement else "untestable")
                errors.append(finding)
    return worst(statuses), list(dict.fromkeys(errors))


def _combined_placement(placements: Sequence[Placement]) -> Placement | None:
    """Add up the stages' placements. Stages that were asked to run on the CPU count only if all were."""
    counted = [each for each in placements if each.provider != CPU_PROVIDER] or placements
    if not counted:
        return None
    return Placement(
        on_provider=sum(each.on_provider for each in counted),
        on_cpu=sum(each.on_cpu for each in counted),
        cpu_nodes=tuple(node for each in counted for node in each.cpu_nodes),
        provider=counted[0].provider,
    )


def _pair(a: FreeRunRow, b: FreeRunRow) -> Pair | None:
    """Compare what two free runs returned. A difference is rounding, unless one of them failed on its own."""
    if a.free_run.trace.returned is None or b.free_run.trace.returned is None:
        return None
    failures = [row.free_run.status for row in (a, b) if not passes(row.free_run.status)]
    status_of_a_difference = worst(["rounding", *failures])
    outputs = tuple(
        diff if diff.status == "match" else replace(diff, status=status_of_a_difference)
        for diff in compare_returned(a.free_run.trace.returned, b.free_run.trace.returned)
    )
    return Pair(a.id, b.id, worst(output.status for output in outputs), outputs)
