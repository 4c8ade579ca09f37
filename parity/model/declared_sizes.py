"""The sizes of a model's inner tensors on some inputs, as far as its declared and inferred shapes tell them."""

from __future__ import annotations

import math
from collections.abc import Iterable

from parity.model.model import Model
from parity.records.jobs import Tensors


def element_counts(model: Model, names: Iterable[str], feeds: Tensors) -> dict[str, int]:
    """For those of the tensors whose every dimension is a number, or has the name of an input's."""
    bound: dict[int | str, int] = {}
    for spec in model.inputs:
        if spec.name in feeds:
            bound.update(zip(spec.shape or (), feeds[spec.name].shape, strict=False))
    counts = {}
    for name in names:
        shape = model.inferred[name].shape if name in model.inferred else None
        if shape is not None and all(isinstance(dim, int) or (dim and dim in bound) for dim in shape):
            counts[name] = math.prod(dim if isinstance(dim, int) else bound[dim] for dim in shape)
    return counts
