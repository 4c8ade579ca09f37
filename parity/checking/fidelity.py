"""Is an export still its original? Both run on the CPU, so the answer is the export's own row, and blames no target."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from parity.checking.case import Original, PreparedCase
from parity.judge.blocks import blocks, is_float
from parity.judge.compare import compare
from parity.judge.limits import MASK_BELOW, MATCH
from parity.locate.outcome import incomplete
from parity.locate.reference import UNOPTIMISED, run_twice_if_lost
from parity.model import hub
from parity.model.exports import find_original, original_beside
from parity.model.fitting import fit_inputs
from parity.model.model import Model
from parity.model.real_inputs import noted
from parity.records.errors import UsageError
from parity.records.fidelity import EXPORT, Fidelity, Likeness, cosine_text
from parity.records.jobs import Array, Case, DataSet, Job, Loaded, Run, Tensors, TensorSpec
from parity.records.lists import first_few
from parity.records.options import EVERY_OUTPUT, Options
from parity.records.results import CaseResult, Finding, TargetResult
from parity.records.serial import to_plain
from parity.records.status import Status
from parity.targets.base import Target

LEAST_COSINE = 0.9  # Where no limit is given. Published 8-bit exports lie well above it, and broken ones far below.
_MAGNITUDES = (0.8, 1.25)
_SURELY_A_MASK = -1e9  # Masks are left out, as they would outweigh all else.


def find_original_of(
    case: Case,
    model: Model,
    given: Sequence[DataSet],
    options: Options,
    named: Options,
    read: Callable[[Path | bytes, Options], Model],
    cpu: Target,
) -> tuple[Original | None, Sequence[DataSet]]:
    """With the data sets to check. Stored outputs that stand for the original are no longer the targets' reference."""
    if not (options.original or options.min_cosine or options.min_top1):
        return None, given
    if not options.original and given and all(each.expected for each in given):
        stored = {each.number: Run(Loaded(ok=True), each.expected) for each in given}
        original = Original("the expected outputs", lambda data_set: stored.get(data_set.number, Run(Loaded())))
        return original, [replace(each, expected=None) for each in given]
    source = hub.parse(case.name) if case.name.startswith(hub.PREFIX) else case.model
    beside = None if options.original or not isinstance(source, Path | hub.HubName) else original_beside(source)
    file = find_original(options.original) if options.original else beside
    if file is None:
        if named.min_cosine or named.min_top1:
            raise UsageError(f"A least cosine or top-1 share needs the original of {case.name}: --reference FILE.onnx")
        return None, noted(given, "No original was named or found, so no cosine or top-1 limit was applied.")
    source_model = read(file.fetch().model, options)
    require_same_signature(model, source_model, file.name)

    def run(data_set: DataSet) -> Run:
        feeds, _ = fit_inputs(data_set.feeds, (*source_model.inputs, *source_model.overridable))
        return run_twice_if_lost(cpu, Job(source_model.files, feeds, UNOPTIMISED))

    return Original(file.name, run), given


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


def on_cpu(case: PreparedCase, data_set: DataSet) -> Run:
    """The check's own reference run, where that was the CPU's."""
    if (expected := case.expected(data_set)).name == "cpu":
        return Run(Loaded(ok=True), expected.outputs)
    return run_twice_if_lost(case.reference.cpu, Job(case.model.files, data_set.feeds, UNOPTIMISED))


def with_fidelity(
    case: PreparedCase, original: Original, results: Sequence[CaseResult], computed: Sequence[Mapping[str, Run]]
) -> list[CaseResult]:
    """Adds the export's row to each data set's result. `computed` has each target's run of it, by spec."""
    found = [_measured(case, original, *each) for each in zip(case.data_sets, computed, strict=True)]
    shares = top1_shares([each for each in found if isinstance(each, Fidelity)])
    judged = []
    for result, data_set, each in zip(results, case.data_sets, found, strict=True):
        status: Status = "untestable"
        findings, details = [each] if isinstance(each, Finding) else [], result.details
        if isinstance(each, Fidelity):
            findings = list(_findings(each, shares, case.options, made_up=data_set.made_up))
            same = each.cosine > 1 - 1e-8 and all(abs(output.magnitude - 1) < MATCH for output in each.outputs)
            status = "mismatch" if findings[0].severity == "error" else "match" if same else "rounding"
            details = {**details, "fidelity": to_plain(each)}
        row = TargetResult(
            EXPORT, EXPORT, status, findings=tuple(findings), runtime=f"the CPU, against {original.name}"
        )
        judged.append(replace(result, targets=(*result.targets, row), details=details))
    return judged


def _measured(case: PreparedCase, original: Original, data_set: DataSet, runs: Mapping[str, Run]) -> Fidelity | Finding:
    """Or why it cannot be measured."""
    ours, theirs = on_cpu(case, data_set), original.run(data_set)
    for who, run in (("The export", ours), (f"The original, {original.name},", theirs)):
        if run.lost:
            return incomplete(who, run.failure)
        if run.outputs is None:
            message = f"{who} does not run on the CPU with these inputs, so fidelity was not measured."
            return Finding("no-reference", "error", message, "Check that file alone: -t cpu", (run.failure,))
    wanted = {
        name: x for name, x in (theirs.outputs or {}).items() if name not in case.traits.random_outputs and x.size
    }
    if not wanted:
        message = "Every output is random or empty, so fidelity cannot be measured."
        return Finding("random-operator", "error", message, "Compare a part of the model that has no random operator.")

    def likenesses(outputs: Tensors) -> tuple[Likeness, ...]:
        return tuple(likeness(name, outputs[name], array) for name, array in wanted.items())

    outputs = likenesses(ours.outputs or {})
    sound = {spec: run.sound_outputs for spec, run in runs.items()}
    targets = {spec: _worst(likenesses(own)).cosine for spec, own in sound.items() if own and wanted.keys() <= {*own}}
    return Fidelity(original.name, _worst(outputs).cosine, outputs, targets)


def likeness(name: str, got: Array, original: Array) -> Likeness:
    """What cannot be laid over the original has a cosine of 0."""
    if got.shape != original.shape:
        return Likeness(name, 0.0, defect=f"has shape {list(got.shape)}, and the original's {list(original.shape)}")
    if not got.size:
        return Likeness(name, 1.0)
    if not (is_float(got) or is_float(original)):  # Labels have no angle, but their one-hot codes have this cosine.
        share = float(np.mean(got == original))
        return Likeness(name, share, share, got.size, classes=True)
    sums = np.zeros(3)
    for _, pair in blocks(got, original):
        masked = (pair[0] <= MASK_BELOW) & ((pair[0] == pair[1]) | (pair[1] <= _SURELY_A_MASK))
        ours, theirs = (each[~masked].astype("f8") for each in pair)
        finite = np.isfinite(ours) & np.isfinite(theirs)
        if not np.array_equal(ours[~finite], theirs[~finite], equal_nan=True):
            return Likeness(name, 0.0, defect="has NaN or infinity in other places than the original")
        ours, theirs = ours[finite], theirs[finite]
        sums += (ours @ theirs, ours @ ours, theirs @ theirs)
    product, our_norm, their_norm = float(sums[0]), math.sqrt(sums[1]), math.sqrt(sums[2])
    if not (our_norm and their_norm):
        found = Likeness(name, float(our_norm == their_norm))
    else:
        found = Likeness(name, max(-1.0, min(1.0, product / our_norm / their_norm)), magnitude=our_norm / their_norm)
    if got.ndim == 0 or got.shape[-1] < 2:
        return found
    agrees = got.argmax(-1) == original.argmax(-1)
    classes = compare(name, original, original).top_class_agrees is not None
    return replace(found, top1=float(np.mean(agrees)), rows=agrees.size, classes=classes)


def top1_shares(found: Sequence[Fidelity]) -> dict[str, float]:
    """By output, over all data sets."""
    counts: dict[str, tuple[int, int]] = {}
    for output in (output for each in found for output in each.outputs if output.top1 is not None):
        agreeing, rows = counts.get(output.name, (0, 0))
        counts[output.name] = agreeing + round((output.top1 or 0) * output.rows), rows + output.rows
    return {name: agreeing / rows for name, (agreeing, rows) in counts.items()}


def class_outputs(fidelity: Fidelity) -> list[str]:
    return [output.name for output in fidelity.outputs if output.classes]


def _worst(outputs: Sequence[Likeness]) -> Likeness:
    return min(outputs, key=lambda output: output.cosine)


def _shortfalls(fidelity: Fidelity, shares: Mapping[str, float], options: Options) -> Iterator[str]:
    cosines = options.min_cosine or ({} if options.min_top1 else {EVERY_OUTPUT: LEAST_COSINE})
    classes = class_outputs(fidelity) or [fidelity.outputs[0].name]
    for output in sorted(fidelity.outputs, key=lambda output: output.cosine):
        name, least = output.name, cosines.get(output.name, cosines.get(EVERY_OUTPUT))
        least_share = options.min_top1.get(name, options.min_top1.get(EVERY_OUTPUT) if name in classes else None)
        if output.defect and (least or least_share):
            yield f"'{name}' {output.defect}"
            continue
        if least and output.cosine < least - 1e-12:
            yield f"'{name}' has a cosine of {cosine_text(output.cosine)}, below {least:g}"
        if least_share and output.top1 is None:
            raise UsageError(f"--min-top1 needs an output with classes along its last axis, and '{name}' has none.")
        if least_share and shares[name] < least_share and output.top1 != 1:
            yield f"'{name}' has the original's top class in {shares[name]:.1%} of all rows, below {least_share:.1%}"


def _findings(fidelity: Fidelity, shares: Mapping[str, float], options: Options, *, made_up: bool) -> Iterator[Finding]:
    """The first gives the answer."""
    own = ", ".join(f"{spec} {cosine_text(cosine)}" for spec, cosine in fidelity.targets.items())
    evidence = (f"The cosine of each target's own outputs: {own}",) * bool(own)
    if short := list(_shortfalls(fidelity, shares, options)):
        message = f"The export is not faithful to {fidelity.original}, with both on the CPU: {first_few(short, 3)}."
        fix = "Export or quantise it again, more finely, or ship another export."
        fix += " These inputs were made up: first try real ones, with --text, --image, --audio or -i." * made_up
        yield Finding("unfaithful-export", "error", message, fix, evidence)
    else:
        message = f"Against {fidelity.original}, with both on the CPU: cosine {cosine_text(fidelity.cosine)}"
        message += "".join(f", top-1 {shares[name]:.1%} in '{name}'" for name in class_outputs(fidelity)[:1])
        yield Finding("faithful-export", "info", f"{message}.", "", evidence)
    if scaled := [each for each in fidelity.outputs if not _MAGNITUDES[0] <= each.magnitude <= _MAGNITUDES[1]]:
        message = f"'{scaled[0].name}' is {scaled[0].magnitude:.3g} times as large as the original's."
        yield Finding("export-scale", "warning", message, "A cosine does not see that. Check the export's scales.")
