"""What a data set should give: its stored outputs, or else the reference's."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from parity.judge.blocks import is_float
from parity.judge.reasons import reference_differs
from parity.locate.outcome import incomplete
from parity.locate.reference import Reference
from parity.locate.retry import NoAnswerError
from parity.locate.stored import contradictions
from parity.locate.unstable import with_stable_reference
from parity.model.model import Model
from parity.records.jobs import Array, DataSet, Expected, Run, Tensors
from parity.records.results import Finding

_REAL_INPUTS = "Give real inputs with -i, or sizes and values with --shape, --dim and --range."


def expected_from(reference: Reference, data_set: DataSet, run: Run) -> Expected:
    """`run` is the reference's run of the data set. A reference that the user chose overrules stored outputs."""
    if data_set.expected and reference.chosen is None:
        return _stored(reference, data_set.feeds, data_set.expected, run)
    if run.lost:
        return Expected("none", None, "lost", (incomplete("The reference", run.failure),))
    name = reference.chosen.id if reference.chosen else "cpu"
    computed = run.sound_outputs
    if computed is None and data_set.made_up and run.refused_inputs:
        message = "The reference rejected every made-up input."
        finding = Finding("needs-inputs", "error", message, _REAL_INPUTS, (run.failure,))
        return Expected("none", None, "useless inputs", (finding,))
    if computed is None:
        message = f"The reference ({name}) cannot run this, so a pass takes two different targets that agree."
        fix = "Store the expected outputs in a case folder, or pick another --reference."
        return Expected("none", None, "refused", (Finding("no-reference", "warning", message, fix, (run.failure,)),))
    if data_set.made_up and all(map(_says_nothing, computed.values())):
        return Expected(name, computed, "useless inputs", (_why_nothing_is_tested(reference.model),))
    if data_set.observed and _only_nan(data_set.observed) and _only_nan(computed):
        message = "The app got only NaN, as the reference does on the same inputs, which tests nothing."
        fix = "Look for NaN in the inputs that the app feeds, and in the model's weights."
        return Expected(name, computed, "useless inputs", (Finding("needs-inputs", "error", message, fix),))
    return Expected(name, computed)


def _stored(reference: Reference, feeds: Tensors, stored: Tensors, run: Run) -> Expected:
    """An output with no stored value is still judged, against the CPU."""
    if run.lost:
        lost = incomplete("The reference", run.failure)
        if any(spec.name not in stored for spec in reference.model.outputs):
            return Expected("stored", stored, "lost", (lost,))
        return Expected("stored", stored, findings=(replace(lost, severity="warning"),), contradicted=None)
    computed = run.sound_outputs
    if computed is None:
        return Expected("stored", stored, contradicted=None)
    try:
        return _held_against_the_cpu(reference, feeds, stored, Expected("cpu", computed))
    except NoAnswerError as error:
        lost = replace(incomplete("Holding the stored outputs against the CPU", error), severity="warning")
        return Expected("stored", {**computed, **stored}, findings=(lost,), contradicted=None)


def _held_against_the_cpu(reference: Reference, feeds: Tensors, stored: Tensors, cpu: Expected) -> Expected:
    far = contradictions(reference, feeds, cpu.outputs or {}, stored)
    if far:  # It may be the CPU that is wrong.
        cpu = with_stable_reference(reference, feeds, cpu)
        far = contradictions(reference, feeds, cpu.outputs or {}, stored) if cpu.findings else far
    expected = Expected("stored", {**(cpu.outputs or {}), **stored}, findings=cpu.findings)
    if not far:
        return expected
    errors = {diff.name: math.inf if diff.relative_l2 is None else diff.relative_l2 for diff in far}
    return replace(expected, findings=(*expected.findings, reference_differs(errors)), contradicted=errors)


def _says_nothing(array: Array) -> bool:
    """Whether it is empty or all NaN, so that any result would pass."""
    if array.size == 0:
        return True
    return is_float(array) and bool(np.isnan(array.flat[0]) and np.isnan(array).all())


def _only_nan(outputs: Tensors) -> bool:
    """Whether there are floats, and all are NaN. Empty outputs can be an app's right answer."""
    floats = [array for array in outputs.values() if array.size and is_float(array)]
    return bool(floats) and all(map(_says_nothing, floats))


def _why_nothing_is_tested(model: Model) -> Finding:
    """No input helps a model whose weights hold NaN."""
    for name in model.constants:
        if name in model.live and is_float(weight := model.value(name)) and np.isnan(weight).any():
            message = f"NaN begins in the weight '{name}', and the outputs are all NaN, which tests nothing."
            return Finding("nan", "error", message, "Export or convert the model again.")
    return Finding(
        "needs-inputs", "error", "Made-up inputs give only empty or NaN outputs, which test nothing.", _REAL_INPUTS
    )
