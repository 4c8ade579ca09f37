"""Finding the original that an export is held against."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from parity.checking.case import Original
from parity.locate.reference import UNOPTIMISED, Reference
from parity.locate.retry import run_twice_if_lost
from parity.model import hub
from parity.model.exports import ExportFile, find_original, original_beside
from parity.model.fitting import fit_inputs
from parity.model.model import Model
from parity.model.real_inputs import noted
from parity.records.errors import UsageError
from parity.records.jobs import Case, DataSet, Job, Loaded, Run, TensorSpec
from parity.records.lists import first_few
from parity.records.options import Options
from parity.targets.base import Target


def find_original_of(
    case: Case,
    model: Model,
    given: Sequence[DataSet],
    options: Options,
    named: Options,
    read: Callable[[Path | bytes, Options], Model],
    cpu: Target,
) -> tuple[Original | None, Sequence[DataSet]]:
    """The original, if any, and the data sets to check. Stored outputs that stand for it are taken out of those."""
    if not (options.original or options.min_cosine or options.min_top1):
        return None, given
    if not options.original and given and all(each.expected for each in given):
        stored = {each.number: Run(Loaded(ok=True), each.expected) for each in given}
        original = Original("the expected outputs", lambda data_set: stored.get(data_set.number, Run(Loaded())))
        return original, [replace(each, expected=None) for each in given]
    file = find_original(options.original) if options.original else _named_after(case)
    if file is None:
        if named.min_cosine or named.min_top1:
            raise UsageError(f"A least cosine or top-1 share needs the original of {case.name}: --reference FILE.onnx")
        return None, noted(given, "No original was named or found, so no cosine or top-1 limit was applied.")
    source_model = read(file.fetch().model, options)
    require_same_signature(model, source_model, file.name)

    def run(data_set: DataSet) -> Run:
        feeds, _ = fit_inputs(data_set.feeds, (*source_model.inputs, *source_model.overridable))
        return run_twice_if_lost(cpu, Job(source_model.files, feeds, UNOPTIMISED))

    return Original(file.name, run, Reference(source_model, cpu, options.replay_memory)), given


def _named_after(case: Case) -> ExportFile | None:
    """The float32 file beside the export, here or on the hub."""
    source = hub.parse(case.name) if case.name.startswith(hub.PREFIX) else case.model
    return original_beside(source) if isinstance(source, Path | hub.HubName) else None


def require_same_signature(export: Model, original: Model, name: str) -> None:
    if difference := signature_difference(export, original):
        raise UsageError(f"The reference {name} is not this model's original: {difference}.")


def signature_difference(export: Model, original: Model) -> str:
    """Types may differ, as a float16 export's do, and so may which sizes are free."""
    for side, ours, theirs in (("input", export.inputs, original.inputs), ("output", export.outputs, original.outputs)):
        by_name = {spec.name: spec for spec in theirs}
        if by_name.keys() != {spec.name for spec in ours}:
            own = first_few([spec.name for spec in ours], 5)
            return f"its {side}s are {first_few([*by_name], 5) or 'none'}, and the export's are {own or 'none'}"
        for spec in ours:
            if _shapes_conflict(spec, other := by_name[spec.name]):
                return f"its {side} '{spec.name}' has shape {list(other.shape or ())}, not {list(spec.shape or ())}"
    return ""


def _shapes_conflict(one: TensorSpec, other: TensorSpec) -> bool:
    if not (one.shape and other.shape):
        return False
    fixed = (pair for pair in zip(one.shape, other.shape, strict=False) if all(isinstance(size, int) for size in pair))
    return len(one.shape) != len(other.shape) or any(a != b for a, b in fixed)
