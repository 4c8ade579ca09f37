"""What other values inside a model do to its outputs, measured on the reference."""

from __future__ import annotations

import numpy as np

from parity.locate.reference import Reference
from parity.records.jobs import Array, Tensors


def changed_elements(reference: Reference, feeds: Tensors, one: Tensors, other: Tensors) -> dict[str, Array]:
    """For each output, the elements that differ when inner tensors get the one values or the other.

    An output that cannot be computed both ways gets a single True.
    """
    first = reference.fed(one, feeds)
    second = reference.fed(other, feeds)
    changed = {}
    for spec in reference.model.outputs:
        a, b = first.get(spec.name), second.get(spec.name)
        if a is None or b is None or a.shape != b.shape:
            changed[spec.name] = np.array(True)
        else:
            both_nan = (a != a) & (b != b)
            changed[spec.name] = (a != b) & ~both_nan
    return changed
