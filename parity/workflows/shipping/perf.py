"""How fast a model is on each target, and whether it is right there."""

from __future__ import annotations

import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from parity.checking.engine import Engine
from parity.diagnose.findings import diagnose
from parity.diagnose.profile import time_by_operator
from parity.model.cases import Inputs, ModelLike, one_case
from parity.model.model import Model
from parity.records.jobs import Job, Run, SessionOptions, Tensors
from parity.records.options import Options
from parity.records.results import Finding, TargetResult
from parity.records.status import WORST_FIRST
from parity.records.timing import OperatorTime, TargetTiming, Timing
from parity.targets.base import Target

_BATCH_SECONDS = 5.0
_PROFILED_RUNS = 3


@dataclass(frozen=True)
class Plan:
    """A count that is not given is the usual one, or fewer where the model is slow."""

    warmup: int | None = None
    iterations: int | None = None
    profile: bool = False
    brief: bool = False  # Where times only rank several models.


@dataclass(frozen=True)
class _Budget:
    """So many runs, but after `seconds` only as far as `fewest`."""

    runs: int
    fewest: int
    seconds: float

    def unless(self, asked: int | None) -> _Budget:
        return self if asked is None else _Budget(asked, asked, _BATCH_SECONDS)

    def allows_more(self, times: list[float]) -> bool:
        return len(times) < self.fewest or (len(times) < self.runs and sum(times) < self.seconds * 1e3)


_WARMUP, _TIMED = _Budget(10, 1, 2.0), _Budget(100, 5, 9.0)
_BRIEF_WARMUP, _BRIEF_TIMED = _Budget(3, 1, 0.05), _Budget(30, 3, 0.25)


@dataclass
class Measured:
    last: Run
    create_ms: float | None = None
    first_run_ms: float | None = None
    times: list[float] = field(default_factory=list)
    profile: tuple[OperatorTime, ...] = ()


def perf(engine: Engine, given: ModelLike, inputs: Inputs | None, plan: Plan, typed: Options | None = None) -> Timing:
    """Timing comes first, while the workers are new: only then is the first run a first run."""
    options = engine.pool.with_project_builds(engine.options)
    targets = [engine.pool.get(spec, options) for spec in options.targets]
    case = one_case(given)
    with engine.pool.at_true_speed():
        prepared = engine.prepare(case, options, inputs, must_fit=typed)
        job = timed_job(prepared.model, prepared.data_sets[0].feeds, prepared.session, memory=True)
        measured = {}
        for target in dict.fromkeys(targets):
            prepared.progress(f"timing {target.id}")
            target.refresh()
            measured[target] = None if prepared.unfed_by(target) else measure(target, job, target.run(job), plan)
        results = engine.check_case(case, options, inputs, must_fit=typed)
    timings = (
        timing_of(measured[target], [result.targets[position] for result in results])
        for position, target in enumerate(targets)
    )
    return Timing(case.name, tuple(timings), results[0].inputs, dict(engine.versions), prepared.model.files.size)


def timed_job(model: Model, feeds: Tensors, session: SessionOptions, *, memory: bool = False) -> Job:
    """With no log and no probe. `memory` counts the GPU's buffers, from the worker's start on."""
    # The runtime's threads spin by default, which parity switches off where workers share the cores.
    config = {"session.intra_op.allow_spinning": "1", **session.session_config}
    quiet = replace(session, placement=False, session_config=config, extra={"probe": False, "memory": memory})
    return Job(model.files, feeds, quiet)


def measure(target: Target, job: Job, first: Run, plan: Plan) -> Measured:
    measured = Measured(first, first.loaded.ms if first.loaded.ok else None)
    if not first.failure:
        measured.first_run_ms = first.ms
        warmup, timed = (_BRIEF_WARMUP, _BRIEF_TIMED) if plan.brief else (_WARMUP, _TIMED)
        _repeat(target, job, measured, warmup.unless(plan.warmup))
        measured.times = _repeat(target, job, measured, timed.unless(plan.iterations))
    if plan.profile and measured.times:
        measured.profile = _profile(target, job, _PROFILED_RUNS if np.median(measured.times) < 1e3 else 1)
    target.release(job.model)
    return measured


def _repeat(target: Target, job: Job, measured: Measured, budget: _Budget) -> list[float]:
    """The loop is inside the worker, in batches short enough for the time limit of a job."""
    times: list[float] = []
    seconds = min(_BATCH_SECONDS, target.timeout / 4, budget.seconds)
    while budget.allows_more(times) and not measured.last.failure:
        repeat = {"count": budget.runs - len(times), "seconds": seconds}
        measured.last = target.run(replace(job, extra={"repeat": repeat}))
        times += () if measured.last.failure else measured.last.extra["times"]
    return [] if measured.last.failure else times


def _profile(target: Target, job: Job, runs: int) -> tuple[OperatorTime, ...]:
    """In a session of its own, since profiling slows it. Its first run compiles shaders, and is left out."""
    with tempfile.TemporaryDirectory() as folder:
        options = replace(job.options, extra={**job.options.extra, "profile": folder})
        extra = {"repeat": {"count": runs + 1, "seconds": target.timeout}, "end_profile": True}
        run = target.run(replace(job, options=options, extra=extra))
        target.restart()  # JSEP goes on profiling every later session.
    return time_by_operator(run, skipped=1)


def timing_of(measured: Measured | None, results: Sequence[TargetResult]) -> TargetTiming:
    result = min(results, key=lambda each: WORST_FIRST.index(each.status))
    times = measured.times if measured else []
    findings = [finding for finding in result.findings if finding.code != "software-adapter"]
    if measured and measured.last.failure:
        known = {finding.code for finding in findings}
        findings += [finding for finding in diagnose(measured.last.evidence, None) if finding.code not in known]
    software = bool(result.adapter and result.adapter.software)
    if software:
        message = "The shaders ran on the CPU, on a software adapter: these times say nothing about a GPU."
        findings.append(Finding("software-adapter", "warning", message, "Time it on the hardware that users have."))
    return TargetTiming(
        spec=result.spec,
        id=result.id,
        status=result.status if times or result.status == "untestable" else "error",
        create_ms=measured.create_ms if measured else None,
        first_run_ms=measured.first_run_ms if measured else None,
        median_ms=float(np.median(times)) if times else None,
        p95_ms=float(np.percentile(times, 95)) if times else None,
        iterations=len(times),
        software=software,
        adapter=result.adapter,
        placement=result.placement,
        profile=measured.profile if measured else (),
        findings=tuple(findings),
        runtime=result.runtime,
        options=result.options,
        peak_gpu_bytes=(measured.last.extra.get("peak_bytes") or None) if measured else None,
    )
