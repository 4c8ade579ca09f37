"""`parity fix`: rewrite what fails, prove the result, and hand back a file."""

from __future__ import annotations

import os
import shutil
import statistics
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Unpack

from parity.checker import Checker, engine_of
from parity.checking.arguments import arguments_for_copy, explore_flags
from parity.checking.case import PreparedCase
from parity.checking.engine import Engine
from parity.diagnose.placement import summarise
from parity.graph.rewrites import saving, whole
from parity.locate.reference import lenient
from parity.model.cases import Inputs, ModelLike, one_case
from parity.model.model import Model
from parity.model.skeleton import read_skeleton
from parity.records import file_list
from parity.records.errors import UsageError
from parity.records.fixing import FileSizes, Fix, FixedTarget, NodeCounts, Standing
from parity.records.jobs import Job
from parity.records.keywords import CheckOptions
from parity.records.options import Options
from parity.records.status import passes
from parity.targets.base import Target
from parity.workflows.faults.fix import genai_folder, provenance, twin
from parity.workflows.faults.fix.destination import Destination, require_a_file_name
from parity.workflows.faults.fix.leftovers import left_in, open_rank_notes
from parity.workflows.faults.fix.reported import Reported
from parity.workflows.faults.fix.search import Search
from parity.workflows.faults.fix.survey import Survey

_NOT_FOR_CHECKS: dict[str, Any] = {"repro": None, "explore": None, "original": None, "min_cosine": {}, "min_top1": {}}
_TIMED = {"count": 20, "seconds": 2}


def fix(
    model: ModelLike,
    out: str | os.PathLike[str],
    inputs: Inputs | None = None,
    *,
    gpu: bool = False,
    from_result: str | os.PathLike[str] | None = None,
    **options: Unpack[CheckOptions],
) -> Fix:
    """Writes to `out` a model that works on every target, as far as rewrites can.

    `gpu` also moves work off the CPU. The culprits of `from_result`, a result from another device, are rewritten too.
    """
    with Checker(**options) as checker:
        engine = engine_of(checker)
        return fix_model(engine, model, out, inputs, engine.options, gpu=gpu, from_result=from_result)


@file_list.opened()
def fix_model(
    engine: Engine,
    given: ModelLike,
    out: str | os.PathLike[str],
    inputs: Inputs | None,
    options: Options,
    *,
    gpu: bool = False,
    must_fit: Options | None = None,
    from_result: str | os.PathLike[str] | None = None,
) -> Fix:
    reported = Reported(Path(from_result), one_case(given)) if from_result else None
    if reported:
        options = reported.with_its_builds(options)
    options = engine.pool.with_all_rows(options)
    with engine.working(options) as targets:
        case = one_case(given)
        prepared = engine.prepare(
            case, replace(options, **_NOT_FOR_CHECKS), inputs, must_fit=replace(must_fit or options, **_NOT_FOR_CHECKS)
        )
        if not prepared.model.has_graph:
            raise UsageError(
                f"{case.name} is an .ort file, which cannot be rewritten. Fix the .onnx that it was made from."
            )
        if reported:
            reported.require_nodes_in(prepared.model)
        whole_folder = genai_folder.new_folder(case, prepared.model, out)
        out = whole_folder.model_file if whole_folder else out
        require_a_file_name(out)
        arguments = prepared.arguments
        if seconds := (must_fit or options).explore:  # The settings' `explore` is for checks.
            engine.add_what_exploring_finds(prepared, targets, seconds)
            arguments = arguments and (*arguments, *explore_flags(prepared.model, options))
        if devices := twin.devices_that_need_one(prepared, targets):
            fixed = _written_with_twin(engine, case.model, prepared, out, options, devices, reported, gpu=gpu)
        else:
            fixed = _written(engine, case.model, prepared, out, options, reported, gpu=gpu)
    fixed = replace(fixed, arguments=arguments_for_copy(case, arguments, fixed.path))
    if reported:  # Only now, since a model that only another device can prove is written all the same.
        fixed = reported.told_in(fixed, prepared)
    if not fixed.written or not prepared.model.genai:
        return fixed
    if whole_folder is None:
        return replace(fixed, notes=(*fixed.notes, genai_folder.ONLY_THE_GRAPH))
    whole_folder.complete()
    return fixed


def _written_with_twin(
    engine: Engine,
    source: Path | bytes,
    case: PreparedCase,
    out: str | os.PathLike[str],
    options: Options,
    devices: Sequence[str],
    reported: Reported | None,
    *,
    gpu: bool,
) -> Fix:
    second_out = twin.twin_path(Path(out))
    require_a_file_name(second_out)
    with Destination(second_out, case.model).staging() as folder:
        first = _written(engine, source, twin.given_float16(engine, case, devices), out, options, reported, gpu=gpu)
        widened_file = folder / "model.onnx"
        widened = twin.widened_case(engine, case, devices, widened_file)
        cosine = twin.least_cosine(case, widened)
        second = _written(engine, widened_file, widened, second_out, options, None, gpu=gpu)
    return twin.with_twin(first, second, devices, cosine, options)


def _written(
    engine: Engine,
    source: Path | bytes,
    case: PreparedCase,
    out: str | os.PathLike[str],
    options: Options,
    reported: Reported | None,
    *,
    gpu: bool,
) -> Fix:
    """Searches for the best version of the case's model, and puts it at `out`."""
    targets = [engine.pool.get(spec, case.options) for spec in case.options.targets]
    destination = Destination(Path(out), case.model)
    names = destination.weight_names
    with destination.staging() as folder:
        search = Search(
            engine, case, targets, folder, names, gpu=gpu, least_cosine=options.min_cosine, reported=reported
        )
        best = search.best()
        fixed = replace(_described(search, best, targets, str(out), gpu=gpu), versions=dict(engine.versions))
        search.close()
        if destination.is_occupied and _failed(fixed):
            return replace(fixed, written=False)
        if fixed.changed:
            staged = search.files[best]
            proven_on = (target for target, status in best.statuses.items() if passes(status))
            provenance.append_record(staged, case.model, best.rewrites, proven_on)
        else:
            staged = _copied(source, case.model, search.next_file(), names)
        weights = destination.take(staged)
    return replace(fixed, weights=tuple(weights), notes=(*fixed.notes, *destination.notes(weights)))


def _failed(fixed: Fix) -> bool:
    """Nothing was mended, or nothing could be proven. That is worth less than whatever an earlier run wrote."""
    return not fixed.ok and not (fixed.changed and fixed.exit_code == 1)


def _described(search: Search, best: Survey, targets: list[Target], out: str, *, gpu: bool) -> Fix:
    first = search.first
    changed = best is not first
    rows = []
    for spec, target in zip(first.case.options.targets, targets, strict=True):
        timed = changed and (gpu or _is_on_a_gpu(target)) and not target.profile  # No speed can be played.
        before, after = (_standing(each, target, timed=timed) for each in (first, best))
        rows.append(FixedTarget(spec, target.id, before, after, target.played_as))
    return Fix(
        path=out,
        changed=changed,
        before=first.verdict,
        after=best.verdict,
        rewrites=best.rewrites,
        left=tuple(left_in(best, search.culprits.tried, Path(out), gpu=gpu)),
        cosine=search.cosines.get(best),
        targets=tuple(rows),
        notes=tuple(_notes(search, best, gpu=gpu)),
        nodes=NodeCounts(whole.count_nodes(first.model), whole.count_nodes(best.model)),
        sizes=FileSizes(first.model.files.size, best.model.files.size),
        devices=first.case.options.as_,
    )


def _notes(search: Search, best: Survey, *, gpu: bool) -> Iterator[str]:
    changed = best is not search.first
    yield from dict.fromkeys(search.notes)
    if changed and not search.original.loads:
        yield "The CPU does not run the old model, so the new one could not be held against it."
    if gpu and (staying := summarise(best.work_on_cpu())):
        yield f"No rewrite took these off the CPU: {staying}."
    yield from open_rank_notes(best, gpu=gpu)
    if gpu and changed and any(target.adapter and target.adapter.software for target in best.statuses):
        yield "A software adapter ran the shaders on the CPU, so the times say nothing of a GPU."


def _is_on_a_gpu(target: Target) -> bool:
    return target.adapter is not None and not target.adapter.software


def _standing(survey: Survey, target: Target, *, timed: bool) -> Standing:
    standing = survey.standing(target)
    case = survey.case
    if not timed or standing.status in ("error", "untestable"):
        return standing
    case.progress(f"timing on {target.id}")
    job = Job(case.model.files, case.data_sets[0].feeds, lenient(case.session))
    target.run(job)  # It compiles the shaders.
    times = target.run_once(replace(job, extra={"repeat": _TIMED})).extra.get("times")
    return replace(standing, median_ms=statistics.median(times) if times else None)


def _copied(source: Path | bytes, model: Model, path: Path, weight_names: Mapping[str, str]) -> Path:
    """Byte for byte, unless its files of weights need their new names."""
    if isinstance(source, bytes):
        path.write_bytes(source)
    elif weight_names:
        saving.save(Model(read_skeleton(source), model.weight_files), path, weight_names)
    else:
        shutil.copyfile(source, path)
    return path
