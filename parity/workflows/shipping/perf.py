"""How fast a model is on each target, and whether it is right there."""

from __future__ import annotations

import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from parity.checking.engine import Engine
from parity.diagnose.findings import diagnose
from parity.diagnose.profile import NodeTimes, by_module, by_operator, read_node_times, with_sources
from parity.model.cases import Inputs, ModelLike, one_case
from parity.model.model import Model
from parity.model.traits import node_facts
from parity.records.jobs import Job, Loaded, Run, SessionOptions, Tensors
from parity.records.options import Options
from parity.records.results import Finding, TargetResult
from parity.records.status import WORST_FIRST
from parity.records.timing import TargetTiming, Timing
from parity.targets.base import Target

_BATCH_SECONDS = 5.0
_PROFILED_RUNS = 3


@dataclass(frozen=True)
class TimingPlan:
    """How many runs to make. A count that is None is the usual one, or a smaller one if the model is slow."""

    warmup: int | None = None
    iterations: int | None = None
    profile: bool = False
    brief: bool = False  # Far fewer runs, which are enough to rank several models.


@dataclass(frozen=True)
class _Budget:
    """Make `most_runs` runs. Stop early once they have taken `seconds`, but never before `fewest_runs`."""

    most_runs: int
    fewest_runs: int
    seconds: float

    def overridden_by(self, exact_runs: int | None) -> _Budget:
        if exact_runs is None:
            return self
        return _Budget(exact_runs, exact_runs, _BATCH_SECONDS)

    def allows_more(self, times_ms: list[float]) -> bool:
        if len(times_ms) < self.fewest_runs:
            return True
        return len(times_ms) < self.most_runs and sum(times_ms) < self.seconds * 1e3


_WARMUP = _Budget(most_runs=10, fewest_runs=1, seconds=2.0)
_TIMED = _Budget(most_runs=100, fewest_runs=5, seconds=9.0)
_BRIEF_WARMUP = _Budget(most_runs=3, fewest_runs=1, seconds=0.05)
_BRIEF_TIMED = _Budget(most_runs=30, fewest_runs=3, seconds=0.25)


@dataclass
class Measured:
    """One target's times for one model, in milliseconds."""

    last_run: Run  # If it failed, timing stopped there.
    create_ms: float | None = None
    first_run_ms: float | None = None
    times: list[float] = field(default_factory=list)
    profile: NodeTimes = field(default_factory=NodeTimes)


def perf(
    engine: Engine, given: ModelLike, inputs: Inputs | None, plan: TimingPlan, typed: Options | None = None
) -> Timing:
    """Time the model on each target, and then check it. Timing comes first, so that it meets fresh workers."""
    options = engine.pool.with_project_builds(replace(engine.options, as_=()))  # No speed can be played.
    targets = [engine.pool.get(spec, options) for spec in options.targets]
    case = one_case(given)
    with engine.pool.at_true_speed():
        prepared = engine.prepare(case, options, inputs, must_fit=typed)
        job = timed_job(prepared.model, prepared.data_sets[0].feeds, prepared.session, memory=True)
        measured = {}
        for target in dict.fromkeys(targets):
            prepared.progress(f"timing {target.id}")
            target.refresh()
            if not prepared.unfed_by(target):
                measured[target] = measure(target, job, target.run(job), plan)
        results = engine.check_case(case, options, inputs, must_fit=typed)
    timings = []
    for position, target in enumerate(targets):
        target_results = [result.targets[position] for result in results]
        timing = timing_of(measured.get(target), target_results)
        if target in measured:
            timing = _with_profile(timing, measured[target].profile, prepared.model)
        timings.append(timing)
    size = prepared.model.files.size
    return Timing(case.name, tuple(timings), results[0].inputs, dict(engine.versions), size, (), prepared.arguments)


def _with_profile(timing: TargetTiming, profile: NodeTimes, model: Model) -> TargetTiming:
    nodes = with_sources(profile.nodes, node_facts(model)) if profile.nodes else ()
    return replace(
        timing, nodes=nodes, modules=by_module(nodes), profile=by_operator(nodes), gpu_wait_ms=profile.gpu_wait_ms
    )


def timed_job(model: Model, feeds: Tensors, session: SessionOptions, *, memory: bool = False) -> Job:
    """Make a job that runs as in an app, with no log and no probe. `memory` also counts the GPU's buffers."""
    # The runtime's threads spin by default, which parity switches off where workers share the cores.
    config = {"session.intra_op.allow_spinning": "1", **session.session_config}
    quiet = replace(session, placement=False, session_config=config, extra={"probe": False, "memory": memory})
    return Job(model.files, feeds, quiet)


def measure(target: Target, job: Job, first_run: Run, plan: TimingPlan) -> Measured:
    """Warm up, time and profile a job that has run once, and then release its model."""
    measured = Measured(first_run)
    if first_run.loaded.ok:
        measured.create_ms = first_run.loaded.ms
    if not first_run.failure:
        measured.first_run_ms = first_run.ms
        warmup = _BRIEF_WARMUP if plan.brief else _WARMUP
        timed = _BRIEF_TIMED if plan.brief else _TIMED
        _repeat(target, job, measured, warmup.overridden_by(plan.warmup))
        measured.times = _repeat(target, job, measured, timed.overridden_by(plan.iterations))
    if plan.profile and measured.times:
        is_slow = np.median(measured.times) >= 1e3
        measured.profile = _profile(target, job, 1 if is_slow else _PROFILED_RUNS)
    target.release(job.model)
    return measured


def _repeat(target: Target, job: Job, measured: Measured, budget: _Budget) -> list[float]:
    """Return the times of repeated runs, or none if a run has failed. It updates `measured.last_run`.

    The loop runs inside the worker, in batches that are short enough for the time limit of a job.
    """
    if measured.last_run.failure:
        return []
    times: list[float] = []
    batch_seconds = min(_BATCH_SECONDS, target.timeout / 4, budget.seconds)
    while budget.allows_more(times):
        repeat = {"count": budget.most_runs - len(times), "seconds": batch_seconds}
        measured.last_run = target.run(replace(job, extra={"repeat": repeat}))
        if measured.last_run.failure:
            return []
        times += measured.last_run.extra["times"]
    return times


def _profile(target: Target, job: Job, runs: int) -> NodeTimes:
    """Time each node, in a session of its own, since profiling slows a session down."""
    with tempfile.TemporaryDirectory() as folder:
        options = replace(job.options, extra={**job.options.extra, "profile": folder})
        extra = {"repeat": {"count": runs + 1, "seconds": target.timeout}, "end_profile": True}
        run = target.run(replace(job, options=options, extra=extra))
        target.restart()  # JSEP goes on profiling every later session.
    return read_node_times(run, skipped=1)  # The first run compiles shaders.


def timing_of(measured: Measured | None, results: Sequence[TargetResult]) -> TargetTiming:
    """Combine a target's times, if it was timed, with the worst of its results from the check."""
    result = min(results, key=lambda each: WORST_FIRST.index(each.status))
    if measured is None:
        measured = Measured(Run(Loaded()))
    times = measured.times
    software = bool(result.adapter and result.adapter.software)
    return TargetTiming(
        spec=result.spec,
        id=result.id,
        status=result.status if times or result.status == "untestable" else "error",
        create_ms=measured.create_ms,
        first_run_ms=measured.first_run_ms,
        median_ms=float(np.median(times)) if times else None,
        p95_ms=float(np.percentile(times, 95)) if times else None,
        iterations=len(times),
        software=software,
        adapter=result.adapter,
        placement=result.placement,
        findings=_timing_findings(result, measured.last_run, software=software),
        runtime=result.runtime,
        options=result.options,
        releases=result.releases,
        played_as=result.played_as,
        peak_gpu_bytes=measured.last_run.extra.get("peak_bytes") or None,
    )


def _timing_findings(result: TargetResult, last_run: Run, *, software: bool) -> tuple[Finding, ...]:
    """Return the check's findings and those of a failed timing run. A software adapter gets a warning about times."""
    findings = [finding for finding in result.findings if finding.code != "software-adapter"]
    if last_run.failure:
        known = {finding.code for finding in findings}
        findings += [finding for finding in diagnose(last_run.evidence, None) if finding.code not in known]
    if software:
        message = "The shaders ran on the CPU, on a software adapter: these times say nothing about a GPU."
        findings.append(Finding("software-adapter", "warning", message, "Time it on the hardware that users have."))
    return tuple(findings)
