"""Is an export still its original? Both run on the CPU, so the answer is the export's own row, and blames no target."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from parity.checking.case import Original, PreparedCase
from parity.judge import limits
from parity.judge.blocks import is_float
from parity.judge.compare import compare
from parity.judge.likeness import Departure, departures, likeness
from parity.locate import noise
from parity.locate.outcome import incomplete
from parity.locate.reference import UNOPTIMISED, Reference
from parity.locate.retry import NoAnswerError, run_twice_if_lost
from parity.locate.stored import contradictions
from parity.locate.unstable import stable_outputs
from parity.model.decoder import layout_of
from parity.model.fitting import fit_inputs
from parity.model.precision import Loss, loss_between
from parity.records.errors import UsageError
from parity.records.fidelity import EXPORT, Fidelity, Likeness, cosine_text, too_unlike
from parity.records.jobs import Array, DataSet, Job, Loaded, Run, Tensors
from parity.records.lists import first_few
from parity.records.options import EVERY_OUTPUT, Options
from parity.records.results import CaseResult, Finding, OutputDiff, TargetResult
from parity.records.status import Status

_RESEMBLANCE: dict[Loss, limits.Resemblance] = {
    "none": limits.LOSSLESS_EXPORT,
    "float16": limits.FLOAT16_EXPORT,
    "quantised": limits.QUANTISED_EXPORT,
}
_Pair = tuple[Array, Array]  # An output of the export, and the original's.


@dataclass(frozen=True)
class _Measured:
    """An export against its original, on one data set. The mappings go by output."""

    fidelity: Fidelity
    matches: bool
    past_limit: Mapping[str, str]  # The user's rtol and atol, or the budget of an export that is not lossy.
    departures: Mapping[str, Sequence[Departure]]
    few: Mapping[str, _Pair]  # Outputs of too few elements to have a pattern. They are judged over all data sets.


def on_cpu(case: PreparedCase, data_set: DataSet) -> Run:
    """The check's own reference run, where that was the CPU's."""
    if (expected := case.expected(data_set)).name == "cpu":
        return Run(Loaded(ok=True), expected.outputs)
    return run_twice_if_lost(case.reference.cpu, Job(case.model.files, data_set.feeds, UNOPTIMISED))


def with_fidelity(
    case: PreparedCase, original: Original, results: Sequence[CaseResult], computed: Sequence[Mapping[str, Run]]
) -> list[CaseResult]:
    """Adds the export's row to each data set's result. `computed` has each target's run of it, by spec."""
    loss = loss_between(case.model, original.reference.model if original.reference else None)
    found = [_measure(case, original, loss, *each) for each in zip(case.data_sets, computed, strict=True)]
    measured = [each for each in found if isinstance(each, _Measured)]
    shares = top1_shares([each.fidelity for each in measured])
    pooled = _pooled_departures(measured, loss)
    if original.reference:
        original.reference.close()
    judged = []
    for result, data_set, each in zip(results, case.data_sets, found, strict=True):
        fidelity = None
        if isinstance(each, Finding):
            status: Status = "untestable"
            findings = [each]
        else:
            whole = each if each.matches else replace(each, departures={**each.departures, **pooled})
            findings = _findings(whole, shares, case.options, made_up=data_set.made_up)
            status = _status_of(each, findings[0])
            fidelity = each.fidelity
        runtime = f"the CPU, against {original.name}"
        row = TargetResult(EXPORT, EXPORT, status, findings=tuple(findings), runtime=runtime)
        judged.append(replace(result, targets=(*result.targets, row)).with_details(fidelity=fidelity))
    return judged


def _status_of(measured: _Measured, answer: Finding) -> Status:
    if answer.severity == "error":
        return "mismatch"
    return "match" if measured.matches else "rounding"


def _measure(
    case: PreparedCase, original: Original, loss: Loss, data_set: DataSet, runs: Mapping[str, Run]
) -> _Measured | Finding:
    """The measurements, or the finding that says why there are none."""
    pairs = _outputs_of_both(case, original, data_set)
    if isinstance(pairs, Finding):
        return pairs

    def measured_on(pairs: Mapping[str, _Pair]) -> _Measured:
        outputs = tuple(likeness(name, *pair) for name, pair in pairs.items())
        on_targets = dict(_cosines_on_targets(runs, pairs))
        fidelity = Fidelity(original.name, min(each.cosine for each in outputs), outputs, on_targets, loss != "none")
        return _held_to_limits(case, data_set, loss, fidelity, pairs)

    try:
        measured = measured_on(pairs)
        if not any(_shortfalls(measured, top1_shares([measured.fidelity]), case.options)):
            return measured
        # Before the export is blamed: it may be the CPU that runs one of the two graphs wrongly.
        ours = _stable_outputs(case.reference, data_set, {name: pair[0] for name, pair in pairs.items()})
        theirs = _stable_outputs(original.reference, data_set, {name: pair[1] for name, pair in pairs.items()})
        if all(ours[name] is got and theirs[name] is wanted for name, (got, wanted) in pairs.items()):
            return measured
        return measured_on({name: (ours[name], theirs[name]) for name in pairs})
    except NoAnswerError as error:
        return incomplete("Holding the export against its original", error)


def _stable_outputs(reference: Reference | None, data_set: DataSet, outputs: Tensors) -> Tensors:
    """The same arrays, but for those that the CPU is shown to have computed wrongly."""
    if reference is None or not reference.model.has_graph:
        return outputs
    feeds, _ = fit_inputs(data_set.feeds, (*reference.model.inputs, *reference.model.overridable))
    return stable_outputs(reference, feeds, outputs)


def _held_to_limits(
    case: PreparedCase, data_set: DataSet, loss: Loss, fidelity: Fidelity, pairs: Mapping[str, _Pair]
) -> _Measured:
    """An output with a defect, such as another shape, is not measured further."""
    sound = {each.name: _in_one_type(*pairs[each.name]) for each in fidelity.outputs if not each.defect}
    differing = {name: pair for name, pair in sound.items() if compare(name, *pair).status != "match"}
    few = {name: pair for name, pair in sound.items() if pair[0].size < limits.FEWEST_FOR_A_PATTERN}
    departed = {name: _departures(case, data_set, name, pairs[name], loss) for name in differing if name not in few}
    past_limit = dict(_past_tolerance(sound, case.options))
    if loss == "none":
        undecided = {name: pair for name, pair in differing.items() if not departed.get(name)}
        past_limit |= _past_budget(case, data_set, undecided)
    matches = len(sound) == len(pairs) and not differing
    return _Measured(fidelity, matches, past_limit, departed, few)


def _outputs_of_both(case: PreparedCase, original: Original, data_set: DataSet) -> dict[str, _Pair] | Finding:
    """The outputs that can be compared, or the finding that says why none can."""
    ours = on_cpu(case, data_set)
    theirs = original.run(data_set)
    for who, run in (("The export", ours), (f"The original, {original.name},", theirs)):
        if run.lost:
            return incomplete(who, run.failure)
        if run.outputs is None:
            message = f"{who} does not run on the CPU with these inputs, so fidelity was not measured."
            return Finding("no-reference", "error", message, "Check that file alone: -t cpu", (run.failure,))
    left_out = _outputs_left_out(case)
    pairs = {
        name: ((ours.outputs or {})[name], array)
        for name, array in (theirs.outputs or {}).items()
        if name not in left_out
    }
    if all(got.shape == array.shape and (array != array).all() for got, array in pairs.values()):
        return _nothing_to_compare(case, original)
    return {name: pair for name, pair in pairs.items() if pair[0].size or pair[1].size}


def _outputs_left_out(case: PreparedCase) -> set[str]:
    layout = layout_of(case.model)
    caches = layout.presents.values() if layout.logits else ()  # What a decoder says is in its logits.
    return {*case.traits.random_outputs, *caches}


def _nothing_to_compare(case: PreparedCase, original: Original) -> Finding:
    if case.traits.random_outputs:
        message = "Every output is random or empty, so fidelity cannot be measured."
        return Finding("random-operator", "error", message, "Compare a part of the model that has no random operator.")
    message = f"{original.name} gives only empty or NaN outputs on these inputs, so fidelity cannot be measured."
    return Finding("needs-inputs", "error", message, "Give inputs on which the original works.")


def _cosines_on_targets(runs: Mapping[str, Run], pairs: Mapping[str, _Pair]) -> Iterator[tuple[str, float]]:
    for spec, run in runs.items():
        own = run.sound_outputs
        if own and pairs.keys() <= own.keys():
            yield spec, min(likeness(name, own[name], theirs).cosine for name, (_, theirs) in pairs.items())


def _in_one_type(ours: Array, theirs: Array) -> _Pair:
    """An export may give float16 for float32, or int32 for int64."""
    if ours.dtype == theirs.dtype:
        return ours, theirs
    if is_float(ours) or is_float(theirs):
        common = "float32" if max(ours.itemsize, theirs.itemsize) <= 4 else "float64"
    else:
        common = "int64"
    return ours.astype(common, copy=False), theirs.astype(common, copy=False)


def _past_tolerance(pairs: Mapping[str, _Pair], options: Options) -> Iterator[tuple[str, str]]:
    for name, pair in pairs.items():
        tolerance = options.tolerance(name)
        if tolerance and not (diff := compare(name, *pair, tolerance)).within_tolerance:
            yield name, f"is off by up to {diff.max_abs:.3g}, past rtol {tolerance[0]:g} and atol {tolerance[1]:g}"


def _past_budget(case: PreparedCase, data_set: DataSet, pairs: Mapping[str, _Pair]) -> dict[str, str]:
    """An export in its original's precision has no loss to plead, so the original's outputs count as stored ones."""
    unlimited = {name: pair for name, pair in pairs.items() if not _has_own_limit(name, case.options)}
    ours = {name: got for name, (got, _) in unlimited.items()}
    theirs = {name: wanted for name, (_, wanted) in unlimited.items()}
    return {diff.name: _how_far(diff) for diff in contradictions(case.reference, data_set.feeds, ours, theirs)}


def _how_far(diff: OutputDiff) -> str:
    return diff.note or f"has an error of {diff.error:.2g}, which rounding does not explain"


def _departures(case: PreparedCase, data_set: DataSet, name: str, pair: _Pair, loss: Loss) -> list[Departure]:
    found = departures(*pair, _RESEMBLANCE[loss])
    if not found or loss == "none" or departures(*pair, limits.SENSITIVE_EXPORT):
        return found
    return [] if noise.sensitive(case.reference, data_set.feeds, [name]) else found


def _pooled_departures(measured: Sequence[_Measured], loss: Loss) -> dict[str, list[Departure]]:
    """One score near zero may move by its own size in any lossy export, so float16 gets the wider limits too."""
    kept = limits.LOSSLESS_EXPORT if loss == "none" else limits.QUANTISED_EXPORT
    pooled = {}
    for name in dict.fromkeys(name for each in measured for name in each.few):
        pairs = [each.few[name] for each in measured if name in each.few]
        ours, theirs = (_stacked(side) for side in zip(*pairs, strict=True))
        pooled[name] = departures(ours, theirs, kept)
    return pooled


def _stacked(arrays: Sequence[Array]) -> Array:
    if len({array.shape for array in arrays}) == 1:
        return np.stack(arrays)
    return np.concatenate([array.ravel() for array in arrays])


def top1_shares(found: Sequence[Fidelity]) -> dict[str, float]:
    """By output, over all data sets."""
    counts: dict[str, tuple[int, int]] = {}
    for output in (output for each in found for output in each.outputs if output.top1 is not None):
        agreeing, rows = counts.get(output.name, (0, 0))
        counts[output.name] = agreeing + round((output.top1 or 0) * output.rows), rows + output.rows
    return {name: agreeing / rows for name, (agreeing, rows) in counts.items()}


def class_outputs(fidelity: Fidelity) -> list[str]:
    return [output.name for output in fidelity.outputs if output.classes]


def _least_cosine(name: str, options: Options) -> float | None:
    return options.min_cosine.get(name, options.min_cosine.get(EVERY_OUTPUT))


def _has_own_limit(name: str, options: Options) -> bool:
    """Whether the user's limits take the place of the default ones. A least top-1 share for all outputs does."""
    by_top1 = name in options.min_top1 or EVERY_OUTPUT in options.min_top1
    return by_top1 or _least_cosine(name, options) is not None or options.tolerance(name) is not None


def _below_least(output: Likeness, fidelity: Fidelity, shares: Mapping[str, float], options: Options) -> Iterator[str]:
    """What falls short of --min-cosine and --min-top1."""
    name = output.name
    least = _least_cosine(name, options)
    if least and output.cosine < least - 1e-12:
        yield too_unlike(output.cosine, least)
    classes = class_outputs(fidelity) or [fidelity.outputs[0].name]
    least_share = options.min_top1.get(name, options.min_top1.get(EVERY_OUTPUT) if name in classes else None)
    if not least_share:
        return
    if output.top1 is None:
        raise UsageError(f"--min-top1 needs an output with classes along its last axis, and '{name}' has none.")
    if shares[name] < least_share and output.top1 != 1:
        yield f"has the original's top class in {shares[name]:.1%} of all rows, below {least_share:.1%}"


def _shortfalls(measured: _Measured, shares: Mapping[str, float], options: Options) -> Iterator[str]:
    """One phrase for each output that fails, the worst first."""
    for output in sorted(measured.fidelity.outputs, key=lambda output: output.cosine):
        name = output.name
        if output.defect:
            if _least_cosine(name, options) != 0:  # A least cosine of 0 leaves an output out.
                yield f"'{name}' {output.defect}"
            continue
        reasons = list(_below_least(output, measured.fidelity, shares, options))
        if not _has_own_limit(name, options):
            reasons += [each.text for each in measured.departures.get(name, ())]
        if name in measured.past_limit:
            reasons.append(measured.past_limit[name])
        if reasons:
            yield f"'{name}' {reasons[0]}"


def _unseen_by_cosine(measured: _Measured, options: Options) -> Iterator[str]:
    """Departures that the user's cosine or top-1 limit let through, and was not lowered to allow."""
    for name, found in measured.departures.items():
        least = _least_cosine(name, options)
        if least == 0 or options.tolerance(name) is not None:
            continue
        allowed = min(least or 1.0, limits.QUANTISED_EXPORT.correlation)
        yield from (f"'{name}' {each.text}" for each in found if each.correlation is None or each.correlation < allowed)


def _findings(measured: _Measured, shares: Mapping[str, float], options: Options, *, made_up: bool) -> list[Finding]:
    """The first gives the answer."""
    fidelity = measured.fidelity
    own = ", ".join(f"{spec} {cosine_text(cosine)}" for spec, cosine in fidelity.targets.items())
    evidence = (f"The cosine of each target's own outputs: {own}",) if own else ()
    if short := list(_shortfalls(measured, shares, options)):
        message = f"The export is not faithful to {fidelity.original}, with both on the CPU: {first_few(short, 3)}."
        return [Finding("unfaithful-export", "error", message, _remedy(fidelity, made_up=made_up), evidence)]
    message = f"Against {fidelity.original}, with both on the CPU: cosine similarity {cosine_text(fidelity.cosine)}"
    message += "".join(f", top-1 {shares[name]:.1%} in '{name}'" for name in class_outputs(fidelity)[:1])
    findings = [Finding("faithful-export", "info", f"{message}.", "", evidence)]
    if unseen := next(_unseen_by_cosine(measured, options), None):
        fix = "A cosine does not see that. Check the export's scales and its last nodes."
        findings.append(Finding("export-scale", "warning", f"{unseen}.", fix))
    return findings


def _remedy(fidelity: Fidelity, *, made_up: bool) -> str:
    if not fidelity.lossy:
        return (
            "It has its original's precision, so look for a changed operator, attribute or weight. "
            "If the change is meant, give your own limit: --min-cosine, or --rtol and --atol."
        )
    remedy = "Ship another export, or make this one again with more bits or with a scale for each channel."
    if made_up:
        remedy += " These inputs were made up: first try real ones, with --text, --image, --audio or -i."
    return remedy
