"""Stored outputs held against the CPU. Replay judges a target's nodes, and says nothing of these.

checking/expected.py asks once for each data set, and the answer becomes `Facts.contradicted`.
"""

from __future__ import annotations

from parity.judge import limits
from parity.judge.compare import compare_all
from parity.locate.noise import measured_noise, sensitive
from parity.locate.reference import Reference
from parity.model.traits import traits_of
from parity.records.jobs import Tensors
from parity.records.results import OutputDiff


def contradictions(reference: Reference, feeds: Tensors, computed: Tensors, stored: Tensors) -> list[OutputDiff]:
    """The stored outputs that are further from the `computed` ones than the narrow budget and the model's noise allow.

    Random outputs are left out. Raises NoAnswerError where the noise is needed and cannot be measured.
    """
    traits = traits_of(reference.model)
    far = []
    for output in compare_all(computed, stored):
        if output.name in traits.random_outputs or limits.narrow_budget(traits, output.name).holds(output):
            continue
        if output.defect or not _is_noise(reference, feeds, output):
            far.append(output)
    return far


def _is_noise(reference: Reference, feeds: Tensors, output: OutputDiff) -> bool:
    """Whether rounding alone can move the reference's own output that far."""
    traits = traits_of(reference.model)
    is_sensitive = bool(sensitive(reference, feeds, [output.name]))
    if not is_sensitive and output.name not in traits.half_outputs:
        return False
    noise = measured_noise(reference, feeds).get(output.name)
    if noise is None:
        return False
    narrow = limits.narrow_budget(traits, output.name)
    return limits.noise_budget(noise, narrow, sensitive=is_sensitive).holds(output)
