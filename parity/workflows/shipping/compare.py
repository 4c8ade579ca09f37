"""Which export to ship: each is held against its original, timed, and checked, on the same inputs and warm workers."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Unpack

import numpy as np
import onnx

from parity.checker import Checker, engine_of
from parity.checking.assemble import describe_inputs, not_run
from parity.checking.case import Original, PreparedCase, session_options
from parity.checking.engine import NOTHING_NAMED, Engine
from parity.checking.fidelity import class_outputs, on_cpu, top1_shares
from parity.checking.job import begin
from parity.checking.original import require_same_signature, signature_difference
from parity.model.export_names import dtype_of, roles_in
from parity.model.exports import (
    ExportFile,
    filtered,
    find_exports,
    find_original,
    into_parts,
    original_among,
    original_beside,
)
from parity.model.fitting import fit_inputs
from parity.model.model import Model
from parity.model.precision import loss_between
from parity.records.comparison import Choice, ComparedExport, Comparison, ExportOnTarget, Part
from parity.records.errors import UsageError
from parity.records.jobs import Case, DataSet, Run
from parity.records.keywords import CheckOptions
from parity.records.options import Options
from parity.records.results import CaseResult
from parity.records.status import WORST_FIRST, passes
from parity.targets.base import Target
from parity.targets.lanes import Lanes, finish
from parity.workflows.shipping.perf import Measured, Plan, measure, timed_job, timing_of
from parity.workflows.suites.settings import Settings, read_layer
from parity.workflows.suites.suite import Suite

if TYPE_CHECKING:
    from parity.model.cases import Inputs

Paths = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]
_Read = tuple[Case, Model] | UsageError
_SOFTWARE = "A software adapter ran the shaders on the CPU, so its times mean little, and the advice goes by size."
_MADE_UP = "The inputs{} were made up. Real ones say more of fidelity: --text, --image, --audio or -i."
_TINY = '<ir_version: 8, opset_import: ["": 17]> g (float[4] x) => (float[4] y) { y = Relu(x) }'


@dataclass
class _Entrant:
    file: ExportFile
    part: str
    case: PreparedCase | UsageError
    measured: dict[Target, Measured] = field(default_factory=dict)


def compare(
    models: Paths, inputs: Inputs | None = None, *, only: Sequence[str] | str = (), **options: Unpack[CheckOptions]
) -> Comparison:
    """Exports of one model, as files, folders, globs or hub names, on workers of their own."""
    with Checker() as checker:
        suite = Suite(engine_of(checker), Settings(Path.cwd()), read_layer(options))
        return compare_exports(suite, exports_named(models, only), inputs)


def exports_named(models: Paths, only: Sequence[str] | str = ()) -> list[ExportFile]:
    found = find_exports([models] if isinstance(models, str | os.PathLike) else models)
    return filtered(found, [only] if isinstance(only, str) else only)


def compare_exports(suite: Suite, exports: Sequence[ExportFile], inputs: Inputs | None) -> Comparison:
    """All are timed before any is checked, since a check leaves its probes in the workers."""
    engine = suite.engine
    options = engine.pool.with_project_builds(suite.options_at(None))
    timed = any(engine.pool.get(spec, options).wants_true_speed for spec in options.targets)
    with engine.pool.at_true_speed() if timed else nullcontext(), engine.working(options) as targets, Lanes() as lanes:
        # A tiny model runs while the exports are read, so that none of them pays for a runtime's start.
        tiny = engine.read(onnx.parser.parse_model(_TINY).SerializeToString(), options)
        job = timed_job(tiny, {"x": np.zeros(4, "f4")}, session_options(options))
        started = [lanes.submit(target, partial(target.run_once, job)) for target in dict.fromkeys(targets)]
        read = {export: _read(engine, export, options) for export in exports}
        exports = [replace(each, reduced=_is_reduced(read[each])) for each in exports]
        signatures = {file: _names_in(each[1]) for file, each in read.items() if not isinstance(each, UsageError)}
        groups = into_parts(exports, signatures)
        files = _originals(engine, groups, read, options)
        originals = _prepared_originals(suite, files, inputs)
        entrants = [
            _Entrant(file, name, _prepared(suite, file, read[file], files.get(name), originals.get(name)))
            for name, own in groups.items()
            for file in own
        ]
        finish(started)
        for entrant in entrants:
            _time(entrant, targets, lanes)
        rows = [_checked(entrant, options.targets, targets, lanes) for entrant in entrants]
    parts = tuple(
        Part(
            name,
            files[name].name if name in files else "nothing",
            tuple(_choice(spec, [row for row in rows if row.part == name]) for spec in options.targets),
            describe_inputs(originals[name].data_sets[0]) if name in originals else (),
        )
        for name in groups
    )
    notes = [_SOFTWARE] * any(target.software for row in rows for target in row.targets)
    made_up = [name for name, case in originals.items() if case.data_sets[0].made_up]
    notes += [_MADE_UP.format(" of " + ", ".join(made_up) if len(groups) > 1 else "")] * bool(made_up)
    return Comparison(tuple(rows), parts, dict(engine.versions), tuple(notes))


def _read(engine: Engine, file: ExportFile, options: Options) -> _Read:
    try:
        case = file.fetch()
        return case, engine.read(case.model, options)
    except UsageError as error:
        return error


def _is_reduced(read: _Read) -> bool:
    return not isinstance(read, UsageError) and read[1].has_graph and loss_between(read[1], None) != "none"


def _names_in(model: Model) -> object:
    return {spec.name for spec in model.inputs}, {spec.name for spec in model.outputs}


def _originals(
    engine: Engine, groups: Mapping[str, Sequence[ExportFile]], read: Mapping[ExportFile, _Read], options: Options
) -> dict[str, ExportFile]:
    """For each part of which any export can be read. A reference that was named must fit all that are of its kind."""
    named, found = find_original(options.original) if options.original else None, {}
    if named and any(file.name == named.name and file.source != named.source for file in read):
        named = replace(named, name=str(options.original))
    reference = named and engine.read(named.fetch().model, options)
    for name, files in groups.items():
        models = [each[1] for file in files if not isinstance(each := read[file], UsageError)]
        if not models:
            continue
        if named and reference:
            if not all(signature_difference(model, reference) for model in models):
                found[name] = next((file for file in files if file.source == named.source), named)
                continue
            if roles_in(name) == roles_in(named.place) or len(groups) == 1:
                require_same_signature(models[0], reference, named.name)
        if not (original := original_among(files) or original_beside(files[0].source)):
            raise UsageError(f"No float32 original lies beside {files[0].name}. Name one with --reference FILE.")
        found[name] = original
    if named and found and all(file.source != named.source for file in found.values()):
        raise UsageError(f"The reference {named.name} has other inputs or outputs than each of the exports.")
    return found


def _options_for(suite: Suite, case: Case) -> Options:
    options = replace(suite.options_for(case), targets=suite.options_at(None).targets)
    return suite.engine.pool.with_project_builds(options)


def _prepared_originals(
    suite: Suite, files: Mapping[str, ExportFile], inputs: Inputs | None
) -> dict[str, PreparedCase]:
    """Their data sets are those of all their exports. Of several parts, each takes the inputs that fit it."""

    def prepare(file: ExportFile, inputs: Inputs | None, named: Options) -> PreparedCase:
        case = file.fetch()
        options = replace(_options_for(suite, case), original=None, min_cosine={}, min_top1={})
        folder = file.source.parent if isinstance(file.source, Path) else None
        case = replace(case, folder=folder if folder and (folder / "test_data_set_0").is_dir() else None)
        return suite.engine.prepare(case, options, inputs, label=file.name, must_fit=named)

    if len(files) > 1:
        found = {}
        for name, file in files.items():
            try:
                found[name] = prepare(file, inputs, NOTHING_NAMED)
            except UsageError:
                found[name] = prepare(file, None, NOTHING_NAMED)
        wanted = inputs is not None or any(suite.typed.get(kind) for kind in ("text", "image", "audio"))
        if not wanted or any({*case.data_sets[0].sources.values()} - {"made-up"} for case in found.values()):
            return found
    return {name: prepare(file, inputs, suite.named(suite.options_at(None))) for name, file in files.items()}


def _prepared(
    suite: Suite, file: ExportFile, read: _Read, source: ExportFile | None, original: PreparedCase | None
) -> PreparedCase | UsageError:
    if isinstance(read, UsageError):
        return read
    assert source and original
    (case, model), engine, prepared = read, suite.engine, original
    theirs = {each.number: each for each in original.data_sets}
    if file.source != source.source:
        try:
            require_same_signature(model, original.model, source.name)
            data_sets = [
                DataSet(each.number, fit_inputs(each.feeds, model.inputs)[0], each.sources) for each in theirs.values()
            ]
        except UsageError as error:
            return error
        options = _options_for(suite, case)
        prepared = PreparedCase(
            file.name, model, data_sets, options, engine.pool, lambda text: engine.progress(f"{file.name}: {text}")
        )
    prepared.original = Original(
        source.name, lambda data_set: on_cpu(original, theirs[data_set.number]), original.reference
    )
    return prepared


def _time(entrant: _Entrant, targets: Sequence[Target], lanes: Lanes) -> None:
    """The targets load it side by side, and then each has the GPU to itself. A software adapter is not worth timing."""
    if isinstance(case := entrant.case, UsageError):
        return
    case.progress("timing")
    job = timed_job(case.model, case.data_sets[0].feeds, case.session)
    timed = (each for each in targets if not (each.adapter and each.adapter.software) and not case.unfed_by(each))
    first = {target: lanes.submit(target, partial(target.run, job)) for target in dict.fromkeys(timed)}
    finish(first.values())
    entrant.measured = {target: measure(target, job, run.result(), Plan(brief=True)) for target, run in first.items()}


def _checked(entrant: _Entrant, specs: Sequence[str], targets: Sequence[Target], lanes: Lanes) -> ComparedExport:
    file, case = entrant.file, entrant.case
    if isinstance(case, UsageError):
        results = not_run(file.name, specs, targets, case)
    else:
        case.progress("running")
        results = begin(case, targets, lanes)()
        for index, target in enumerate(targets):
            if target not in entrant.measured and results[0].targets[index].run_ms is not None:
                entrant.measured[target] = _as_checked(case, target, results, index)
        for target in (*targets, case.reference.cpu):
            target.release(case.model.files)
    worst = min(results, key=_export_rank).targets[-1]
    found = [fidelity for result in results if (fidelity := result.details.fidelity)]
    shares = top1_shares(found)
    on_targets = (
        ExportOnTarget(
            **vars(timing_of(entrant.measured.get(target), [result.targets[index] for result in results])),
            cosine=min((each.targets[spec] for each in found if spec in each.targets), default=None),
        )
        for index, (spec, target) in enumerate(zip(specs, targets, strict=True))
    )
    return ComparedExport(
        name=file.name,
        bytes=file.size if isinstance(case, UsageError) else _size_of(case.model, file),
        cosine=min(each.cosine for each in found) if found and worst.status != "untestable" else None,
        targets=tuple(on_targets),
        faithful=passes(worst.status),
        top1=min((shares[name] for each in found for name in class_outputs(each)), default=None),
        dtype=None if file.odd_suffix else dtype_of(file.place),
        part=entrant.part,
        findings=worst.findings,
    )


def _export_rank(result: CaseResult) -> tuple[int, float]:
    """The export's own row is the last. Where it could not be read, each row says so."""
    return WORST_FIRST.index(result.targets[-1].status), found.cosine if (found := result.details.fidelity) else 0


def _as_checked(case: PreparedCase, target: Target, results: Sequence[CaseResult], index: int) -> Measured:
    """The times of the check's own runs, on inputs of the first one's sizes."""
    sizes = [[each.shape for each in result.inputs] for result in results]
    alike = (result.targets[index].run_ms for result, own in zip(results, sizes, strict=True) if own == sizes[0])
    times, loaded = [ms for ms in alike if ms is not None], target.load(case.model.files, case.session)
    return Measured(Run(loaded), loaded.ms, times[0], times[1:] or times)


def _size_of(model: Model, file: ExportFile) -> int:
    return sum(path.stat().st_size for path in set(model.weight_files.values())) or file.size


def _can_be_advised(export: ComparedExport) -> bool:
    """Meeting --min-cosine is not enough for an export that is wrong in a way that no cosine sees."""
    return export.faithful and all(finding.code != "export-scale" for finding in export.findings)


def _choice(spec: str, exports: Sequence[ComparedExport]) -> Choice:
    own = [(export, target) for export in exports for target in export.targets if target.spec == spec]
    right = [(export, target) for export, target in own if _can_be_advised(export) and passes(target.status)]
    by_size = any(target.software for _, target in own)
    best = min(right, key=lambda pair: pair[0].bytes if by_size else pair[1].median_ms or 0, default=None)
    return Choice(spec, best[0].name if best else None, by_size)
