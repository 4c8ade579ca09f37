"""Other inputs for one node alone: each free size by itself, and awkward values."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import onnx

from parity.graph import nudging
from parity.graph.rewrites import Replacement
from parity.graph.rewrites.invariants import size_inputs
from parity.model.model import attributes
from parity.records.jobs import Array, Tensors
from parity.workflows.faults.fix.proof import undefined, values

Axes = tuple[tuple[str, int], ...]  # Of inputs, by name: axes that get one size.

_SIZES = (1, 2, 3, 0, 4, 5, 6, 7, 8, 9, 12, 16, 17, 33, 64, 192)
_EVERY_SIZE = tuple(dict.fromkeys((*_SIZES, *range(257))))  # Coordinates round otherwise at a few sizes only.
_MOST_ELEMENTS = 2**22
_ELEMENTS_FOR_A_SIZE = 2**19  # Read and written, on average. A large node gets only the first sizes.
_FEW_ELEMENTS = 2**10  # In so small a tensor, one draw misses too much.
_MODEST = range(3, 9)


@dataclass(frozen=True)
class NodeTrial:
    feeds: Tensors
    values: str = ""  # In words, where they were drawn.

    def __str__(self) -> str:
        shapes = ", ".join(str(list(array.shape)) for array in self.feeds.values())
        return f"{self.values or 'inputs'} of shape {shapes}" if shapes else "its constants"


class Draws:
    """Draws trials that are like the samples, which are inputs that the node really got."""

    def __init__(self, replacement: Replacement, samples: Sequence[Tensors]) -> None:
        self._replacement = replacement
        self._node = replacement.original
        self._random = np.random.default_rng(0)
        specs = {spec.name: spec for spec in replacement.before.inputs}
        self.settings = set() if self._node.domain else set(size_inputs(self._node, specs))
        self._parameters = undefined.parameters(self._node)
        picks_pixels = self._node.op_type == "Resize" and attributes(self._node).get("mode", "nearest") == "nearest"
        self._sizes = _EVERY_SIZE if picks_pixels else _SIZES
        self.size_budget = len(self._sizes) * _ELEMENTS_FOR_A_SIZE
        self._groups = self._free_axes(samples)
        self._sample = max(samples, key=_usefulness)

    def bases(self) -> tuple[Tensors, Tensors]:
        """Inputs to draw others from, the best first: a sample brought to modest sizes, and that sample itself."""
        modest = self._sample
        for axes in self._groups:
            name, axis = axes[0]
            modest = _with_size(modest, axes, min(max(modest[name].shape[axis], _MODEST[0]), _MODEST[-1]))
        return modest, self._sample

    def sizes(self, base: Tensors) -> Iterator[NodeTrial]:
        """Axes that were seen to go together are varied together, and then each by itself."""
        for size in self._sizes:
            if size == 0 and undefined.for_empty_inputs(self._node):
                continue
            for axes in [*self._groups, *self._single_axes()] if 0 < size <= _MODEST[-1] else self._groups:
                if max(map(math.prod, _shapes_with(base, axes, size).values())) <= _MOST_ELEMENTS:
                    yield NodeTrial(self._redrawn(_with_size(base, axes, size), values.ordinary))

    def _single_axes(self) -> list[Axes]:
        singles = [each for axes in self._groups if len(axes) > 1 for each in axes]
        # The runtime's own operators check their first input against the others, and no more.
        return [((name, axis),) for name, axis in singles if not self._node.domain or name == self._node.input[0]]

    def finite_values(self, base: Tensors) -> Iterator[NodeTrial]:
        if self.floats(base):
            yield from (NodeTrial(self._redrawn(base, draw), words) for words, draw in values.FINITE.items())

    def all_values(self, base: Tensors) -> Iterator[NodeTrial]:
        """All floats at once, and then each input by itself among ordinary ones."""
        for _ in range(3 if sum(array.size for array in base.values()) < _FEW_ELEMENTS else 1):
            yield from self.finite_values(base)
            plain = self._redrawn(base, values.ordinary)
            for name in (name for name in base if name not in self.settings):
                for words, draw in self._draws_for(name, base[name]).items():
                    yield NodeTrial({**plain, name: draw(base[name], self._random)}, words)

    def floats(self, feeds: Tensors) -> list[str]:
        """The inputs that are data to compute with."""
        return [name for name, array in feeds.items() if nudging.can_nudge(array) and name not in self.settings]

    def _draws_for_floats(self, name: str) -> Mapping[str, values.Draw]:
        if undefined.for_infinities(self._node, name):
            return {}
        if undefined.is_bias_of_scores(self._node, name):
            return values.MASKS
        draws = dict(values.INFINITE)
        if self._node.op_type not in undefined.FOR_NAN:
            draws |= values.NAN
        if not undefined.for_huge_values(self._node, name):
            draws |= values.BEYOND_SQUARES
        return draws

    def _draws_for(self, name: str, array: Array) -> Mapping[str, values.Draw]:
        op = self._node.op_type
        if nudging.can_nudge(array):
            return self._draws_for_floats(name)
        if array.dtype == bool:
            return values.FLAGS
        if "int" not in array.dtype.name:
            return {}
        if self._node.domain:
            return values.FLAGS if "Attention" in op and array.ndim > 1 and np.isin(array, (0, 1)).all() else {}
        if self._role(name) == "indices":
            return values.INDICES
        if self._role(name) != "data" or self._replacement.needs_bounds or op in undefined.FOR_LARGE_INTEGERS:
            return {}
        return values.INTEGERS if op in undefined.FOR_EXTREME_INTEGERS else {**values.INTEGERS, **values.EXTREMES}

    def _role(self, name: str) -> str:
        """The operator's own name for an input, or "data" for one that has the type of its first input or result."""
        opset = self._replacement.before.opset
        if name not in self._node.input or not onnx.defs.has(self._node.op_type, opset):
            return ""
        schema = onnx.defs.get_schema(self._node.op_type, opset)
        formal = schema.inputs[min(list(self._node.input).index(name), len(schema.inputs) - 1)]
        return "data" if formal.type_str in (schema.inputs[0].type_str, schema.outputs[0].type_str) else formal.name

    def _redrawn(self, feeds: Tensors, draw: values.Draw) -> Tensors:
        return {**feeds, **{name: draw(feeds[name], self._random) for name in self.floats(feeds)}}

    def _free_axes(self, samples: Sequence[Tensors]) -> list[Axes]:
        """Those that the rule took as free or that changed between samples, grouped by the sizes that they had."""
        if self._node.op_type in undefined.FOR_OTHER_SIZES:
            return []
        groups: dict[tuple[int, ...], list[tuple[str, int]]] = {}
        for spec in (
            spec for spec in self._replacement.after.inputs if spec.name not in self.settings | self._parameters
        ):
            shapes = [sample[spec.name].shape for sample in samples]
            if len(set(map(len, shapes))) > 1:
                continue
            for axis, sizes in enumerate(zip(*shapes, strict=True)):
                if spec.shape is None or len(set(sizes)) > 1 or spec.shape[axis : axis + 1] != sizes[:1]:
                    groups.setdefault(sizes, []).append((spec.name, axis))
        return list(map(tuple, groups.values()))


def _shapes_with(feeds: Tensors, axes: Axes, size: int) -> dict[str, list[int]]:
    shapes = {name: list(feeds[name].shape) for name, _ in axes}
    for name, axis in axes:
        shapes[name][axis] = size
    return shapes


def _with_size(feeds: Tensors, axes: Axes, size: int) -> Tensors:
    shapes = _shapes_with(feeds, axes, size)
    return {**feeds, **{name: values.resized(feeds[name], shape) for name, shape in shapes.items()}}


def _usefulness(sample: Tensors) -> tuple[int, int]:
    """An axis of size 1 hides mistakes, and a small sample is quick."""
    shapes = [array.shape for array in sample.values()]
    return sum(size > 1 for shape in shapes for size in shape), -sum(math.prod(shape) for shape in shapes)
