"""How a model's tensors grow with its free dimensions, so that no size is tried whose tensors would not fit."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import onnx

from parity.graph import derive
from parity.locate.reference import Reference
from parity.model import dtypes
from parity.model.model import attributes
from parity.records.jobs import Tensors

LARGEST_INPUT_OR_OUTPUT = 2**27  # WebGPU promises no larger binding.
LARGEST_INNER_TENSOR = 2**25  # Every worker holds several at once, and keeps the room of earlier sizes.
_LEAST_STEP = 1.5  # Between sizes nearer than this, rounding hides how a tensor grows.
_POWER_UNTIL_SEEN = 2  # That of attention.
_STEP_FROM_EMPTY = 16  # An empty tensor says nothing of how it will grow.
_FUSED_ATTENTION = ("Attention", "MultiHeadAttention", "GroupQueryAttention")

Sizes = Mapping[str, int]  # By free dimension.


def step(start: Sizes, end: Sizes) -> float:
    """The product of the factors by which dimensions grow. One that shrinks counts as staying."""
    return math.prod(max(size / max(start[dim], 1), 1) for dim, size in end.items())


@dataclass
class _Measurement:
    sizes: Sizes
    tensor_bytes: Mapping[str, int]
    longest_step: float = 1.0


class Growth:
    """Each tensor is taken to grow with the steepest power of the step that it has shown so far."""

    def __init__(self, outer: Collection[str]) -> None:
        """`outer` names the model's inputs and outputs."""
        self._outer = outer
        self._measurements: list[_Measurement] = []
        self._powers: dict[str, float] = {}

    def knows(self, sizes: Sizes) -> bool:
        return any(each.sizes == sizes for each in self._measurements)

    def fits(self, sizes: Sizes) -> bool:
        if not self._measurements:
            return True
        return any(step(each.sizes, sizes) <= each.longest_step for each in self._measurements)

    def add(self, sizes: Sizes, tensor_bytes: Mapping[str, int]) -> None:
        new = _Measurement(sizes, tensor_bytes)
        smaller = [each for each in self._measurements if _lies_below(each.sizes, sizes)]
        larger = [each for each in self._measurements if _lies_below(sizes, each.sizes)]
        before = dict(self._powers)
        if smaller:
            self._learn(min(smaller, key=lambda each: step(each.sizes, sizes)), new)
        if larger:
            self._learn(new, min(larger, key=lambda each: step(sizes, each.sizes)))
        self._measurements.append(new)
        for each in [new] if self._powers == before else self._measurements:
            each.longest_step = self._longest_step(each)

    def _learn(self, small: _Measurement, large: _Measurement) -> None:
        for name, size in small.tensor_bytes.items():
            grown = large.tensor_bytes.get(name, 0)
            if grown > size > 0:  # Else it does not depend on these dimensions, or not yet.
                power = math.log(grown / size, step(small.sizes, large.sizes))
                self._powers[name] = max(self._powers.get(name, 1), round(power, 2))

    def _longest_step(self, start: _Measurement) -> float:
        longest = math.inf
        for name, size in start.tensor_bytes.items():
            limit = LARGEST_INPUT_OR_OUTPUT if name in self._outer else LARGEST_INNER_TENSOR
            if size:
                longest = min(longest, (limit / size) ** (1 / self._powers.get(name, _POWER_UNTIL_SEEN)))
            else:
                longest = min(longest, _STEP_FROM_EMPTY)
        return max(longest, 1)


def _lies_below(small: Sizes, large: Sizes) -> bool:
    return step(large, small) == 1 and step(small, large) >= _LEAST_STEP


def inner_bytes(reference: Reference, feeds: Tensors) -> dict[str, int]:
    """Of each tensor that the model makes on these inputs, in branches and loops too. Raises NoAnswerError."""
    if not reference.model.has_graph:
        return {}
    inner, flat = reference.inlined(feeds)
    types = {name: dtype for name, dtype in inner.types().items() if dtype != "string"}
    measured = inner.run(derive.measure(flat.model, types), flat.feeds, inner.cpu) if types else None
    if not measured:
        return {}
    shapes: dict[str, Sequence[int]] = {name: array.shape for name, array in flat.feeds.items()}
    shapes |= {name: measured[name + derive.REPLAYED].tolist() for name in types}
    sizes = {name: math.prod(shapes[name]) * dtypes.dtype_of(dtype).itemsize for name, dtype in types.items()}
    for node in flat.model.nodes:
        if node.op_type in _FUSED_ATTENTION and len(shapes.get(node.input[0], ())) in (3, 4):
            sizes[f"the scores of {node.name}"] = _score_bytes(node, shapes)
    return sizes


def _score_bytes(node: onnx.NodeProto, shapes: Mapping[str, Sequence[int]]) -> int:
    """A fused attention holds a float for each query and key, which no tensor of the graph shows."""
    query = shapes[node.input[0]]
    settings = attributes(node)
    heads = query[1] if len(query) == 4 else settings.get("q_num_heads", settings.get("num_heads", 1))
    # The keys' length is the last axis but one of the queries, the keys or the cache, whichever is longest.
    holders = (shapes.get(name, ()) for name in (*node.input[:2], *node.output[1:]))
    keys = max(shape[-2] for shape in holders if len(shape) >= 3)
    return int(query[0] * heads * query[-2] * keys * 4)
