"""Rules for operators that move elements about: reshaping, slicing, gathering and scattering."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from parity.graph.generate.builder import SOME_AXES, TYPES, Named, NodeBuilder, Value, rule
from parity.graph.generate.choices import UnfitError

_TO_THE_END = 2**63 - 1  # What exporters write for "to the end".


@rule("Transpose")
def transpose(b: NodeBuilder) -> None:
    x = b.operand()
    left = list(range(x.rank))
    order = [left.pop(b.integer(f"takes.{axis}", 0, len(left) - 1)) for axis in range(x.rank)]
    b.add(x, perm=order if order and not b.chance("reversed", 0.15) else None)


@rule("Reshape")
def reshape(b: NodeBuilder) -> None:
    x = b.operand()
    cut = b.integer("cut", 0, x.rank)
    shape = [*x.shape[:cut], math.prod(x.shape[cut:])][:: b.pick("order", 1, -1)]
    form = b.pick("form", "sizes", "inferred", "copied") if all(x.shape) else "zero"
    if form == "inferred":
        shape[-1] = -1
    if form == "copied" and x.shape[:1] == tuple(shape[:1]):
        shape[0] = 0
    b.add(x, shape=shape, allowzero=1 if form == "zero" else None)


@rule("Flatten")
def flatten(b: NodeBuilder) -> None:
    x = b.operand(SOME_AXES)
    b.add(x, axis=b.axis(x.rank))


@rule("Squeeze")
def squeeze(b: NodeBuilder) -> None:
    x = b.operand(SOME_AXES)
    ones = [axis for axis, size in enumerate(x.shape) if size == 1]
    ones = [axis - x.rank if b.chance("negative axes", 0.3) else axis for axis in ones]
    b.add(x, axes=ones[: b.integer("count", 0, len(ones))] or None)


@rule("Unsqueeze")
def unsqueeze(b: NodeBuilder) -> None:
    x = b.operand()
    count = b.integer("count", 1, 2)
    b.add(x, axes=b.axes(x.rank + count)[:count] if count > 1 else [b.axis(x.rank + 1)])


@rule("Shape")
def shape_of(b: NodeBuilder) -> None:
    b.add(b.operand(), start=b.pick("start", None, 1, -1), end=b.pick("end", None, 2, -1))


@rule("Expand")
def expand(b: NodeBuilder) -> None:
    x = b.operand()
    shape = [
        b.size(f"to.{axis}", 9) if size == 1 else b.pick(f"to.{axis}", size, 1) for axis, size in enumerate(x.shape)
    ]
    b.add(x, shape=[b.size(f"new.{axis}", 5) for axis in range(b.integer("new axes", 0, 2))] + shape)


@rule("Tile")
def tile(b: NodeBuilder) -> None:
    x = b.operand(SOME_AXES)
    b.add(x, repeats=[b.pick(f"repeats.{axis}", *[1, 2, 3] * 5, 0) for axis in range(x.rank)])


@rule("Concat")
def concat(b: NodeBuilder) -> None:
    x = b.operand(SOME_AXES)
    axis = b.axis(x.rank)
    parts = [x]
    for number in range(b.pick("others", 1, 1, 1, 0, 2, 3, 9, 17)):  # A shader binds about 8 buffers.
        length = 0 if number < 2 and b.chance(f"empty part.{number}", 0.1) else b.size(f"length.{number % 3}", 9)
        parts.append(b.tensor(f"part{number}", _with_size(x.shape, axis, length)))
    b.add(*parts[:: b.pick("order", 1, -1)], axis=axis)


@rule("Split")
def split(b: NodeBuilder) -> None:
    x = b.operand(SOME_AXES)
    axis = b.axis(x.rank)
    count = b.pick("parts", 2, 2, 1, 3, 4, 11)
    if not b.chance("with sizes"):
        b.add(x, outputs=count, axis=axis, num_outputs=count)
        return
    least = 0 if b.chance("empty part", 0.15) else 1
    sizes: list[int] = []
    for number in range(1, count):
        sizes.append(b.integer(f"length.{number}", least, x.shape[axis] - sum(sizes) - least * (count - number)))
    b.add(x, outputs=count, axis=axis, split=[*sizes, x.shape[axis] - sum(sizes)])


@rule("Slice")
def slice_(b: NodeBuilder) -> None:
    x = b.operand(SOME_AXES)
    axes = b.axes(x.rank) if b.chance("with axes", 0.7) else None
    bounds = [_slice_bounds(b, number, x.shape[axis]) for number, axis in enumerate(axes or range(x.rank))]
    starts, ends, steps = map(list, zip(*bounds, strict=True))
    named: Named = {"starts": starts, "ends": ends, "axes": axes, "steps": steps if set(steps) != {1} else None}
    if b.opset >= 10 and b.chance("int32 indices", 0.2):
        narrow = {name: np.clip(each, -(2**31), 2**31 - 1) for name, each in named.items() if each}
        named = {name: b.setting(name, each, "int32") for name, each in narrow.items()}
    b.add(x, **named)


def _slice_bounds(b: NodeBuilder, number: int, size: int) -> tuple[int, int, int]:
    """The start, end and step of a slice along an axis of this size."""
    step = b.pick(f"step.{number}", 1, 1, 1, 2, 3, -1, -2) if b.opset >= 10 else 1
    low = b.integer(f"first.{number}", 0, max(size - 1, 0))
    high = low + b.integer(f"length.{number}", 1, max(size - low, 1))
    if step > 0:
        start = low
        end = high
    else:
        start = high - 1
        end = low - 1 if low else -size - 1  # An end of -1 would mean the last element.
    negative_start = b.chance(f"negative start.{number}", 0.3)
    form = b.pick(f"end.{number}", "inside", "inside", "inside", "negative", "far", "far", "at the start")
    ends = {
        "inside": end,
        "negative": end - size if 0 <= end < size else end,
        "far": _TO_THE_END if step > 0 else -_TO_THE_END,
        "at the start": start,
    }
    return start - size if negative_start else start, ends[form], step


@rule("Pad")
def pad(b: NodeBuilder) -> None:
    x = b.operand(SOME_AXES)
    modes = [None, None, "reflect", "edge"]
    if b.opset >= 19:
        modes.append("wrap")
    mode = b.pick("mode", *modes)
    axes = b.axes(x.rank) if b.opset >= 18 and b.chance("with axes", 0.3) else None
    constant = mode in (None, "constant")
    pads = _pads(b, [x.shape[axis] for axis in axes or range(x.rank)], mode)
    if not constant and not all(x.shape):
        raise UnfitError
    filled = constant and b.chance("with value")
    value = b.setting("value", 3, x.dtype) if filled and b.opset >= 11 else None
    b.add(x, pads=pads, mode=mode, axes=axes, constant_value=value, value=3.0 if filled else None)


def _pads(b: NodeBuilder, sizes: Sequence[int], mode: str | None) -> list[int]:
    constant = mode in (None, "constant")
    pads = []
    for side in ("before", "after"):
        for number, size in enumerate(sizes):
            available = size - 1 if mode == "reflect" else size
            pads.append(b.integer(f"{side}.{number}", 0, 3 if constant else min(3, available)))
    if constant and sizes[-1] > 1 and b.chance("crops", 0.2):
        pads[b.pick("cropped side", -1, len(sizes) - 1)] = -1
    return pads


@rule("Trilu")
def triangle(b: NodeBuilder) -> None:
    b.add(b.operand((2, 3, 4)), k=b.pick("k", None, 0, 1, -1, 3, -40), upper=b.pick("upper", None, 0))


@rule("DepthToSpace")
def depth_to_space(b: NodeBuilder) -> None:
    block = b.pick("blocksize", 2, 1, 3)
    shape = [b.size("batch", 3), b.size("channels", 5) * block**2, b.size("height", 17), b.size("width", 17)]
    b.add(b.shaped(shape, TYPES), blocksize=block, mode=b.pick("mode", None, "CRD"))


@rule("Range")
def range_(b: NodeBuilder) -> None:
    dtype = b.pick("type", "float32", "int32", "int64")
    start = b.pick("start", 0, 3, -5)
    fractions = [0.25] if dtype == "float32" else []
    delta = b.pick("delta", 1, 2, -1, -3, *fractions)
    count = 0 if b.chance("empty", 0.1) else b.size("count")
    limit = start + delta * count - b.pick("short", 0, delta // 2)
    first = b.add_input("start", np.asarray(start, dtype), fed=True)
    b.add(first, b.setting("limit", limit, dtype), b.setting("delta", delta, dtype))


@rule("Gather")
def gather(b: NodeBuilder) -> None:
    x = b.operand(SOME_AXES)
    axis = b.axis(x.rank)
    shape = [b.size(f"indices.{number}", 9) for number in range(b.pick("indices rank", 1, 0, 1, 2, 3))]
    shape = [0, *shape[1:]] if b.chance("no indices", 0.05) else shape
    b.add(x, indices_of(b, _indices_below(b, x.shape[axis], shape), x.shape[axis]), axis=axis)


@rule("GatherElements ScatterElements")
def by_elements(b: NodeBuilder) -> None:
    x = b.operand(SOME_AXES, empty=False)
    axis = b.axis(x.rank)
    shape = [size - b.integer(f"fewer.{number}", 0, size - 1) for number, size in enumerate(x.shape)]
    if b.op == "GatherElements":
        shape = _with_size(shape, axis, b.size("count", 9))
        b.add(x, indices_of(b, _indices_below(b, x.shape[axis], shape), x.shape[axis]), axis=axis)
        return
    reduction = _reduction(b)
    permutations = b.rng("indices").random(_with_size(shape, axis, x.shape[axis])).argsort(axis)
    distinct = permutations.take(range(shape[axis]), axis)
    indices = indices_of(b, _indices_below(b, x.shape[axis], shape) if reduction else distinct, x.shape[axis])
    b.add(x, indices, _updates(b, shape, reduction), axis=axis, reduction=reduction)


@rule("GatherND")
def gather_nd(b: NodeBuilder) -> None:
    x = b.operand(SOME_AXES, empty=False)
    batch = b.integer("batch_dims", 0, min(2, x.rank - 1)) if b.opset >= 12 else 0
    sizes = x.shape[batch : batch + b.integer("depth", 1, x.rank - batch)]
    lead = [*x.shape[:batch], *(b.size(f"indices.{number}", 5) for number in range(b.integer("indices rank", 0, 2)))]
    indices = b.rng("indices").integers(0, sizes, [*lead, len(sizes)])
    b.add(x, indices_of(b, indices, sizes, ["int64"]), batch_dims=batch or None)


@rule("ScatterND")
def scatter_nd(b: NodeBuilder) -> None:
    x = b.operand(SOME_AXES, empty=False)
    sizes = x.shape[: b.integer("depth", 1, x.rank)]
    reduction = _reduction(b)
    lead = [b.size(f"indices.{number}", 5) for number in range(b.pick("indices rank", 1, 1, 0, 2))]
    if not reduction and math.prod(lead) > math.prod(sizes):
        raise UnfitError
    flat = b.rng("indices").choice(math.prod(sizes), lead, replace=bool(reduction))
    indices = indices_of(b, np.stack(np.unravel_index(flat, sizes), -1), sizes, ["int64"])
    b.add(x, indices, _updates(b, [*lead, *x.shape[len(sizes) :]], reduction), reduction=reduction)


def indices_of(
    b: NodeBuilder, indices: object, sizes: int | Sequence[int], types: Sequence[str] = ("int64", "int32")
) -> Value:
    """An input that holds these indices into axes of these sizes, counted from either end."""
    array = np.asarray(indices)
    if b.chance("negative indices", 0.3):
        array = array - np.asarray(sizes)
    return b.add_input(
        "indices", np.asarray(array, b.pick("indices type", *types)), fed=not b.chance("constant indices")
    )


def _reduction(b: NodeBuilder) -> str | None:
    """Chooses a scatter's reduction. With none, the indices must differ: ONNX does not say which update is kept."""
    known = []
    if b.dtype != "bool" and b.opset >= 16:
        known += ["add", "mul"]
    if b.dtype != "bool" and b.opset >= 18:
        known += ["max", "min"]
    reduction = b.pick("reduction", None, None, *known)
    template_has_none = b.template and "reduction" not in b.template.attributes
    return None if reduction == "none" or template_has_none else reduction


def _updates(b: NodeBuilder, shape: Sequence[int], reduction: str | None) -> Value:
    return b.tensor("updates", shape, "unit" if reduction == "mul" else "small")


def _indices_below(b: NodeBuilder, size: int, shape: Sequence[int]) -> object:
    if not size:
        raise UnfitError
    return b.rng("indices").integers(0, size, shape)


def _with_size(shape: Sequence[int], axis: int, size: int) -> list[int]:
    changed = list(shape)
    changed[axis] = size
    return changed
