"""Moves float values by a few ulps, as rounding does, to measure how much a result depends on rounding."""

from __future__ import annotations

import math
from collections.abc import Iterable

import ml_dtypes
import numpy as np
import onnx

from parity.graph import derive
from parity.model import walk
from parity.model.model import Model
from parity.records.jobs import Array, Tensors

ULPS = 4
HARD = 4e-3  # Enough to flip a quantiser, whose steps are 1/255 of its range.
_NUDGED_TYPES = ("float16", "bfloat16", "float32", "float64")
_LARGEST_NUDGED = 2.0**24
_SMALL_WEIGHT = 2**16
# Inputs that decide a shape or a branch, and that no kernel rounds.
_SETTINGS = {"Resize": (1, 2), "Upsample": (1,), "Range": (0, 1, 2), "OneHot": (0, 1), "Dropout": (1,)}


def can_nudge(array: Array) -> bool:
    return array.dtype.name in _NUDGED_TYPES


def nudge(array: Array, random: np.random.Generator, direction: int | None = None, by: float = 0.0) -> Array:
    """Moves each element by up to 4 ulps, or by up to the fraction `by` if that is more. Zero stays zero.

    With a `direction` of 1 or -1, every element moves by the full amount, away from zero or towards it.
    """
    # Float64 is nudged as float32 is, since the limits are the same for both.
    share = max(0.75 * ULPS * max(float(ml_dtypes.finfo(array.dtype).eps), 2.0**-23), by)
    steps = direction or random.uniform(-1, 1, array.shape)
    with np.errstate(all="ignore"):
        wide = array.astype("f8")
        moved = np.asarray(wide * (1 + steps * share)).astype(array.dtype)
        return np.where((np.abs(wide) < _LARGEST_NUDGED) & np.isfinite(moved), moved, array)


def settings_of(nodes: Iterable[onnx.NodeProto]) -> set[str]:
    """The names of the nodes' inputs that decide a shape or a branch, and so must not be nudged."""
    return {node.input[slot] for node in nodes for slot in _SETTINGS.get(node.op_type, ()) if slot < len(node.input)}


def is_whole(array: Array) -> bool:
    with np.errstate(all="ignore"):
        return not (np.nan_to_num(array.astype("f8"), posinf=0, neginf=0) % 1).any()


def nudged_model(model: Model, feeds: Tensors, seed: int, by: float = 0.0) -> tuple[Model, Tensors]:
    """The model and its inputs, with the float inputs nudged, or the small weights if there are none.

    A nudge with `by` and an odd seed moves both, since a float input such as a cache may reach few of the quantisers.
    """
    random = np.random.default_rng(seed)
    fixed = settings_of(walk.nested(model.nodes))

    def nudged(tensors: Iterable[tuple[str, Array]]) -> dict[str, Array]:
        # Whole numbers are counts or indices in disguise.
        return {
            name: nudge(array, random, by=by)
            for name, array in tensors
            if can_nudge(array) and name not in fixed and not is_whole(array)
        }

    moved = nudged(feeds.items())
    moves_both = by and seed % 2 == 1
    if moved and not moves_both:
        return model, {**feeds, **moved}
    small = (name for name, tensor in model.weights.items() if math.prod(tensor.dims) <= _SMALL_WEIGHT)
    weights = nudged((name, model.value(name)) for name in small)
    if not weights:  # An untrained model's gains are all 1, and in a large one no other weight is small.
        weights = {name: nudge(gain, random, by=by) for name, gain in _gains_of(model).items()}
    if weights:
        model = derive.with_weights(model, weights)
    return model, {**feeds, **moved}


def _gains_of(model: Model) -> dict[str, Array]:
    """The vectors of weights by which a normalisation multiplies, be it one node or written out."""
    scaling = (node for node in model.nodes if node.op_type == "Mul" or node.op_type.endswith("Normalization"))
    names = sorted({name for node in scaling for name in node.input} & model.weights.keys())
    vectors = {name: model.value(name) for name in names if len(model.weights[name].dims) == 1}
    return {name: each for name, each in vectors.items() if can_nudge(each) and each.size > 1 and (each == 1).all()}
