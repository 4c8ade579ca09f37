"""Inputs of the whole model, which show the shapes and integers that its nodes can get."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from parity.graph.rewrites.invariants import size_inputs
from parity.model import walk
from parity.model.made_up import InputMaker
from parity.model.model import Model
from parity.model.sizes import Shapes
from parity.records.jobs import DataSet, Tensors
from parity.records.options import Options
from parity.workflows.faults.fix.proof import values

MOST_BYTES = 2**28
_MOST_EXTREME_INPUTS = 8


def smallest(given: Sequence[Tensors]) -> Tensors:
    return min(given, key=lambda feeds: sum(array.size for array in feeds.values()))


def at_other_sizes(model: Model, given: Sequence[Tensors], options: Options) -> list[Tensors]:
    """Each free size varied by itself, down to 1, and each of those on each branch. The model may refuse some."""
    base = smallest(given)
    probes: list[Tensors] = []
    for shapes in _shapes(model, base, options):
        if sum(base[name].itemsize * math.prod(shape) for name, shape in shapes.items()) <= MOST_BYTES:
            probes.append({**base, **{name: values.resized(base[name], shape) for name, shape in shapes.items()}})
    return probes + [flipped for feeds in (base, *probes) for flipped in on_other_branches(feeds)]


def on_other_branches(feeds: Tensors) -> list[Tensors]:
    """With each lone boolean input flipped in turn."""
    switches = (name for name, array in feeds.items() if array.dtype == bool and array.size == 1)
    return [{**feeds, name: np.asarray(~feeds[name])} for name in switches]


def _shapes(model: Model, base: Tensors, options: Options) -> Iterator[Shapes]:
    rankless = {spec.name: base[spec.name] for spec in model.inputs if spec.shape is None and spec.name in base}
    for name, array in rankless.items():
        for axis, size in enumerate(array.shape):
            yield from ({name: (*array.shape[:axis], other, *array.shape[axis + 1 :])} for other in _others(size))
    maker = InputMaker(model, replace(options, shapes={}, dims={}))
    fixed = DataSet(0, rankless, {})
    sizes = {dim.key: base[dim.input].shape[dim.axis] for dim in maker.free_dims(fixed)}
    varied = [{**sizes, key: other} for key, size in sizes.items() for other in _others(size)]
    if len(sizes) > 1:  # Two sizes may have to be equal, though their names differ.
        varied += [dict.fromkeys(sizes, 1), {key: 2 * size for key, size in sizes.items()}]
    yield from (maker.shapes(fixed, dims) for dims in varied)


def _others(size: int) -> list[int]:
    """Twice the size is for a model that needs multiples."""
    return sorted({1, size + 1, max(2 * size, 3)} - {size})


def at_extremes(model: Model, given: Sequence[Tensors]) -> list[Tensors]:
    """One integer input at a time, with any values of its type."""
    base = smallest(given)
    random = np.random.default_rng(0)
    steering = _steering_sizes(model)
    names = [name for name, array in base.items() if array.dtype.kind in "iu" and name not in steering]
    draws = {**values.INTEGERS, **values.EXTREMES}.values()
    return [{**base, name: draw(base[name], random)} for name in names[:_MOST_EXTREME_INPUTS] for draw in draws]


def _steering_sizes(model: Model) -> set[str]:
    """The tensors whose values may decide a size or a trip count. A huge one would fill the memory, or never end."""
    nodes = list(walk.nested(model.nodes))
    producers: dict[str, list[str]] = {}
    pending: list[str] = []
    for node in nodes:
        opaque = node.op_type in ("Loop", "Scan") or model.function_of(node)
        pending += node.input if opaque else size_inputs(node, model.inferred)
        if node.op_type not in ("Shape", "Size"):
            for name in walk.writes(node):
                producers.setdefault(name, []).extend(walk.reads(node))
    found: set[str] = set()
    while pending:
        if (name := pending.pop()) not in found:
            found.add(name)
            pending += producers.get(name, ())
    return found
