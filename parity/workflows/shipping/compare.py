"""Which export to ship: each is compared with its original, timed, and checked, on the same inputs and warm workers."""

from __future__ import annotations

import math
import os
from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Unpack

import numpy as np
import onnx

from parity.checker import Checker, engine_of
from parity.checking.assemble import describe_inputs, not_run
from parity.checking.case import PreparedCase, session_options
from parity.checking.engine import Engine
from parity.checking.fidelity import class_outputs, top1_shares
from parity.checking.job import begin
from parity.model.export_names import dtype_of
from parity.model.exports import (
    ExportFile,
    filtered,
    find_exports,
)
from parity.records.comparison import Choice, ComparedExport, Comparison, ExportOnTarget, Part
from parity.records.errors import UsageError
from parity.records.fidelity import Fidelity
from parity.records.jobs import Run
from parity.records.keywords import CheckOptions
from parity.records.options import Options
from parity.records.results import CaseResult, TargetResult
from parity.records.status import WORST_FIRST, passes
from parity.report.devices import PLAYED
from parity.targets.base import Target
from parity.targets.lanes import Lanes, finish
from parity.workflows.pipelines.generate.fidelity import ExportVerdict, Prompts
from parity.workflows.shipping.compare_cases import PreparedExport, PreparedPart, prepare_parts
from parity.workflows.shipping.perf import Measured, TimingPlan, measure, timed_job, timing_of
from parity.workflows.suites.settings import Settings, read_layer
from parity.workflows.suites.suite import Suite

if TYPE_CHECKING:
    from parity.model.cases import Inputs

Paths = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]
_SOFTWARE = "A software adapter ran the shaders on the CPU, so its times mean little, and the advice goes by size."
_MADE_UP = "The inputs{} were made up. Real ones say more of fidelity: --text, --image, --audio or -i."
_TINY_MODEL = '<ir_version: 8, opset_import: ["": 17]> g (float[4] x) => (float[4] y) { y = Relu(x) }'


def compare(
    models: Paths,
    inputs: Inputs | None = None,
    *,
    only: Sequence[str] | str = (),
    prompts: Sequence[str] | str = (),
    **options: Unpack[CheckOptions],
) -> Comparison:
    """Compare the exports of one model, given as files, folders, globs or hub names, and advise one for each target.

    `only` filters the exports, as `--only` does. `prompts` are what a language model's exports are held against
    their original on. The other options are those of `check`.
    """
    with Checker() as checker:
        suite = Suite(engine_of(checker), Settings(Path.cwd()), read_layer(options))
        asked = Prompts([prompts] if isinstance(prompts, str) else prompts) if prompts else None
        return compare_exports(suite, exports_named(models, only), inputs, asked)


def exports_named(models: Paths, only: Sequence[str] | str = ()) -> list[ExportFile]:
    found = find_exports([models] if isinstance(models, str | os.PathLike) else models)
    return filtered(found, [only] if isinstance(only, str) else only)


def compare_exports(
    suite: Suite, exports: Sequence[ExportFile], inputs: Inputs | None, prompts: Prompts | None = None
) -> Comparison:
    """Time all exports, and then check them. A check leaves hooks on WebGPU in a worker, which slow it down."""
    engine = suite.engine
    options = engine.pool.with_all_rows(suite.options_at(None))
    with _speed_for_timing(engine, options), engine.working(options) as targets, Lanes() as lanes:
        warming_up = _start_tiny_model(engine, options, targets, lanes)
        parts = prepare_parts(suite, exports, inputs, options, prompts)
        finish(warming_up)
        prepared = [export for part in parts for export in part.exports]
        measured = [_time(export, targets, lanes) for export in prepared]
        rows = [
            _check(export, times, options.targets, targets, lanes)
            for export, times in zip(prepared, measured, strict=True)
        ]
    places = {part.name: place for place, part in enumerate(parts)}
    rows.sort(key=lambda row: (places[row.part], row.next_tokens.mean_kl if row.next_tokens else math.inf))
    summaries = tuple(_part_summary(part, options.targets, rows) for part in parts)
    return Comparison(tuple(rows), summaries, dict(engine.versions), _notes(parts, rows))


def _speed_for_timing(engine: Engine, options: Options) -> AbstractContextManager[None]:
    """Launch browsers as users do, if any target's times will count. For checks they are tuned to start quickly."""
    if any(engine.pool.get(spec, options).wants_true_speed for spec in options.targets):
        return engine.pool.at_true_speed()
    return nullcontext()


def _start_tiny_model(engine: Engine, options: Options, targets: Sequence[Target], lanes: Lanes) -> list[Future[Run]]:
    """Have each target run a tiny model while the exports are read, so that no export pays for a runtime's start."""
    tiny = engine.read(onnx.parser.parse_model(_TINY_MODEL).SerializeToString(), options)
    job = timed_job(tiny, {"x": np.zeros(4, np.float32)}, session_options(options, tiny))
    return [lanes.submit(target, partial(target.run_once, job)) for target in dict.fromkeys(targets)]


def _time(export: PreparedExport, targets: Sequence[Target], lanes: Lanes) -> dict[Target, Measured]:
    """Time an export. The targets load it side by side, and are then timed in turn, each with the GPU to itself."""
    case = export.case
    if isinstance(case, UsageError):
        return {}
    case.progress("timing")
    job = timed_job(case.model, case.data_sets[0].feeds, case.session)
    worth_timing = [target for target in targets if not _is_software(target) and not case.unfed_by(target)]
    first_runs = {target: lanes.submit(target, partial(target.run, job)) for target in dict.fromkeys(worth_timing)}
    finish(first_runs.values())
    plan = TimingPlan(brief=True)
    return {target: measure(target, job, first_run.result(), plan) for target, first_run in first_runs.items()}


def _is_software(target: Target) -> bool:
    return bool(target.adapter and target.adapter.software)


def _check(
    export: PreparedExport,
    measured: Mapping[Target, Measured],
    specs: Sequence[str],
    targets: Sequence[Target],
    lanes: Lanes,
) -> ComparedExport:
    """Check an export on each target and against its original, and make its row of the comparison."""
    case = export.case
    measured = dict(measured)
    if isinstance(case, UsageError):
        results = not_run(export.file.name, specs, targets, case)
    else:
        case.progress("running")
        wait_for_results = begin(case, targets, lanes)
        results = wait_for_results()
        for position, target in enumerate(targets):
            if target not in measured and results[0].targets[position].run_ms is not None:
                measured[target] = _times_from_check(case, target, results, position)
        for target in (*targets, case.reference.cpu):
            target.release(case.model.files)
    on_targets = [
        _on_target(spec, position, measured.get(target), results)
        for position, (spec, target) in enumerate(zip(specs, targets, strict=True))
    ]
    row = _export_row(export, results, on_targets)
    return _with_next_tokens(row, export.on_prompts()) if export.on_prompts else row


def _with_next_tokens(row: ComparedExport, verdict: ExportVerdict) -> ComparedExport:
    measured = verdict.measured
    return replace(
        row,
        faithful=passes(verdict.row.status),
        findings=verdict.row.findings,
        next_tokens=measured,
        cosine=measured.cosine if measured else None,
        top1=measured.top1 if measured else None,
    )


def _fidelities(results: Sequence[CaseResult]) -> list[Fidelity]:
    return [result.details.fidelity for result in results if result.details.fidelity]


def _on_target(spec: str, position: int, measured: Measured | None, results: Sequence[CaseResult]) -> ExportOnTarget:
    timing = timing_of(measured, [result.targets[position] for result in results])
    cosines = [fidelity.targets[spec] for fidelity in _fidelities(results) if spec in fidelity.targets]
    culprits = {each.node: each for result in results for each in result.culprits if each.target == timing.id}
    return ExportOnTarget(**vars(timing), cosine=min(cosines, default=None), culprits=tuple(culprits.values()))


def _export_row(
    export: PreparedExport, results: Sequence[CaseResult], on_targets: Sequence[ExportOnTarget]
) -> ComparedExport:
    """Sum up an export by its worst data set."""
    file = export.file
    worst = _against_original(min(results, key=_fidelity_rank))
    fidelities = _fidelities(results)
    cosine = None
    if fidelities and worst.status != "untestable":
        cosine = min(fidelity.cosine for fidelity in fidelities)
    shares = top1_shares(fidelities)
    top1 = min((shares[name] for fidelity in fidelities for name in class_outputs(fidelity)), default=None)
    # A file with an odd suffix, which names no precision, cannot be selected in transformers.js.
    has_no_dtype = file.odd_suffix or _is_for_genai(export)
    return ComparedExport(
        name=file.name,
        bytes=_size_of(export),
        cosine=cosine,
        targets=tuple(on_targets),
        faithful=passes(worst.status),
        top1=top1,
        dtype=None if has_no_dtype else dtype_of(file.place),
        part=export.part,
        findings=worst.findings,
        arguments=results[0].arguments,
    )


def _is_for_genai(export: PreparedExport) -> bool:
    return isinstance(export.case, PreparedCase) and export.case.model.genai is not None


def _against_original(result: CaseResult) -> TargetResult:
    """Return the verdict on the export itself, which is listed after the targets. If it is unreadable, all say so."""
    return result.targets[-1]


def _fidelity_rank(result: CaseResult) -> tuple[int, float]:
    """Order data sets from the worst: by the export's own status, and then by its cosine."""
    fidelity = result.details.fidelity
    return WORST_FIRST.index(_against_original(result).status), fidelity.cosine if fidelity else 0


def _times_from_check(case: PreparedCase, target: Target, results: Sequence[CaseResult], position: int) -> Measured:
    """For a target that was not timed, use the check's own runs: those whose inputs have the first one's shapes."""
    first_shapes = [each.shape for each in results[0].inputs]
    times = []
    for result in results:
        run_ms = result.targets[position].run_ms
        if run_ms is not None and [each.shape for each in result.inputs] == first_shapes:
            times.append(run_ms)
    loaded = target.load(case.model.files, case.session)
    return Measured(Run(loaded), create_ms=loaded.ms, first_run_ms=times[0], times=times[1:] or times)


def _size_of(export: PreparedExport) -> int:
    if isinstance(export.case, UsageError):
        return export.file.size
    weight_files = set(export.case.model.weight_files.values())
    return sum(path.stat().st_size for path in weight_files) or export.file.size


def _part_summary(part: PreparedPart, specs: Sequence[str], rows: Sequence[ComparedExport]) -> Part:
    part_rows = [row for row in rows if row.part == part.name]
    return Part(
        part.name,
        part.original_file.name if part.original_file else "nothing",
        tuple(_choose(spec, part_rows) for spec in specs),
        describe_inputs(part.original.data_sets[0]) if part.original else (),
        part.language_model,
    )


def _choose(spec: str, exports: Sequence[ComparedExport]) -> Choice:
    """Choose the fastest export that is right on a target, or the smallest if its adapter is software."""
    on_target = [(export, target) for export in exports for target in export.targets if target.spec == spec]
    by_size = any(target.software for _, target in on_target)
    costs = []
    for export, target in on_target:
        if _can_be_advised(export) and passes(target.status):
            milliseconds = target.median_ms or 0
            costs.append((export.name, export.bytes if by_size else milliseconds))
    if not costs:
        return Choice(spec, None, by_size)
    best, _ = min(costs, key=lambda name_and_cost: name_and_cost[1])
    return Choice(spec, best, by_size)


def _can_be_advised(export: ComparedExport) -> bool:
    """Return True for a faithful export, unless its outputs have the wrong scale, which no cosine shows."""
    return export.faithful and all(finding.code != "export-scale" for finding in export.findings)


def _notes(parts: Sequence[PreparedPart], rows: Sequence[ComparedExport]) -> tuple[str, ...]:
    notes = [note for part in parts for note in part.notes]
    targets = [target for row in rows for target in row.targets]
    if any(target.software for target in targets):
        notes.append(_SOFTWARE)
    if any(target.played_as for target in targets):
        notes.append(PLAYED)
    made_up = [part.name for part in parts if _was_judged_on_made_up_inputs(part)]
    if made_up:
        of_which = f" of {', '.join(made_up)}" if len(parts) > 1 else ""
        notes.append(_MADE_UP.format(of_which))
    return tuple(notes)


def _was_judged_on_made_up_inputs(part: PreparedPart) -> bool:
    if part.language_model or part.original is None:  # A language model is judged on prompts.
        return False
    return bool(part.original.data_sets[0].made_up)
