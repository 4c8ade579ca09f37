"""Operators that only move elements. Nearly each is a Gather with the right indices."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce

from parity.graph.rewrites.builder import Tensor, require
from parity.graph.rewrites.registry import Cost, rewrite
from parity.graph.rewrites.site import NodeSite

_NO_END = (2**31 - 1, 2**63 - 1)  # The CPU provider reads these as "all the way", in either direction.


def _items(vector: Tensor | None, count: int) -> list[Tensor]:
    if vector is None:
        return []
    return [vector.cast("int64").take(0, vector.builder.constant(index)) for index in range(count)]


def _from_start(index: Tensor, size: Tensor) -> Tensor:
    return index.builder.where(index < 0, index + size, index)


@rewrite("split-as-slices", Cost.SPELL_OUT, "Split", moves=True)
def split_as_slices(site: NodeSite) -> list[Tensor]:
    """Makes each part with a Slice of its own.

    No node then has an empty part beside a full one.
    """
    axis = site.axis()
    count = len(site.outputs)
    lengths = _items(site.given("split"), count) or [(site.x.size(axis) + (count - 1)) / count] * count
    parts = []
    start = site.constant(0)
    for length in lengths:
        parts.append(site.x.slice(axis, start, start + length))
        start = start + length
    return parts


@rewrite("slice-as-gather", Cost.DECOMPOSE, "Slice")
def slice_as_gather(site: NodeSite) -> Tensor:
    """Gathers the elements of the slice, one axis at a time."""
    x = site.x
    given = site.given("starts")
    assert given is not None
    count = given.size(0).known()
    axes = site.setting("axes", range(count))
    steps = site.setting("steps", [1] * count)
    for axis, start, end, step in zip(
        axes, _items(given, count), _items(site.given("ends"), count), steps, strict=True
    ):
        size = x.size(axis)
        first = _from_start(start, size).at_least(0)
        last = _from_start(end, size)
        if step > 0:
            first = first.at_most(size)
            last = last.at_least(0).at_most(size)
        else:
            endless = end.array is not None and end.known() in _NO_END
            first = first.at_most(size - 1)
            last = site.constant(-1) if endless else last.at_least(-1).at_most(size - 1)
        x = x.take(axis % x.rank, site.op("Range", first, last, step))
    return x


@rewrite("pad-as-gather", Cost.DECOMPOSE, "Pad", moves=True)
def pad_as_gather(site: NodeSite) -> Tensor:
    """Gathers the padded tensor from the input, one axis at a time."""
    x = site.x
    mode = site.setting("mode", "constant")
    axes = [axis % x.rank for axis in site.setting("axes", range(x.rank))]
    pads = _items(site.given("pads"), 2 * len(axes))
    for axis, before, after in zip(axes, pads, pads[len(axes) :], strict=False):
        if all(each.array is not None and each.known() == 0 for each in (before, after)):
            continue
        size = x.size(axis)
        start = (0 - before).at_least(0)
        kept = size - start + after.at_most(0)  # A negative pad crops first.
        places = site.count(size + before + after) - before.at_least(0)
        if mode == "constant":
            fills = [each for name in ("value", "constant_value") if (each := site.given(name)) is not None]
            fill = fills[0].cast(x.dtype) if fills else site.constant(0, x.dtype)
            edge = site.op("Expand", fill, shape=[*x.sizes(0, axis), 1, *x.sizes(axis + 1)])
            x = site.op("Concat", x, edge, axis=axis)
            places = site.where((places > -1) & (places < kept), places, size - start)
        elif mode == "edge":
            places = places.at_least(0).at_most(kept - 1)
        elif mode == "wrap":
            places = places % kept
        else:
            period = (2 * kept - 2).at_least(1)
            places = (places % period).at_most(period - places % period)
        x = x.take(axis, places + start)
    return x


@rewrite("repeat-as-gather", Cost.DECOMPOSE, "Expand Tile")
def repeat_as_gather(site: NodeSite) -> Tensor:
    """Repeats elements by gathering them, one axis at a time."""
    x, wanted = site.operands
    asked = _items(wanted, wanted.size(0).known())
    x = x.unsqueeze(range(len(asked) - x.rank))
    for axis, number in enumerate(asked, x.rank - len(asked)):
        size = x.size(axis)
        length = size * number if site.op_type == "Tile" else site.where(number.equals(1), size, number)
        if length.array is None or length.known() != x.dims[axis]:
            x = x.take(axis, site.count(length) % size.at_least(1))
    return x


@rewrite("transpose-as-gather", Cost.DECOMPOSE, "Transpose")
def transpose_as_gather(site: NodeSite) -> Tensor:
    """Gathers the elements in their new order from the flattened input."""
    x = site.x
    order = site.setting("perm") or list(reversed(range(x.rank)))
    if order == sorted(order):
        return x
    places = [site.count(x.size(axis)).along(order.index(axis), x.rank) for axis in range(x.rank)]
    return _flat(x).take(0, _flat(_offsets(places, x.sizes()))).reshape([*map(x.size, order)])


def _flat(x: Tensor, axes: int | None = None) -> Tensor:
    """With its first axes as one."""
    axes = x.rank if axes is None else axes
    return x.reshape([x.builder.product(x.sizes(0, axes)), *x.sizes(axes)])


def _offsets(places: Sequence[Tensor], sizes: Sequence[Tensor]) -> Tensor:
    offset = places[0]
    for place, size in zip(places[1:], sizes[1:], strict=True):
        offset = offset * size + place
    return offset


@rewrite("concat-in-pairs", Cost.SPLIT, "Concat")
def concat_in_pairs(site: NodeSite) -> Tensor:
    """Joins two parts at a time, and leaves out those that are always empty."""
    axis = site.axis()
    parts = [each for each in site.operands if each.dims[axis] != 0] or site.operands[:1]
    require(len(parts) != 2 or len(site.operands) != 2)
    return reduce(lambda a, b: site.op("Concat", a, b, axis=axis), parts)


@rewrite("concat-in-steps", Cost.SPLIT, "Concat")
def concat_in_steps(site: NodeSite) -> Tensor:
    """Joins at most seven parts at a time, which every device can bind."""
    joined = site.joined(site.operands, site.axis())
    require(len(site.nodes) > 1)
    return joined


@rewrite("three-axes", Cost.RESHAPE, "Gather GatherElements")
def three_axes(site: NodeSite) -> Tensor:
    """Gathers from a tensor of rank 3, with the axes before and after the indexed one merged."""
    x, indices = site.operands
    axis = site.axis()

    def merged(x: Tensor) -> Tensor:
        return x.reshape([site.product(x.sizes(0, axis)), x.size(axis), site.product(x.sizes(axis + 1))])

    if site.op_type == "Gather":
        y = merged(x).take(1, _flat(indices))
        return y.reshape([*x.sizes(0, axis), *indices.sizes(), *x.sizes(axis + 1)])
    for other in range(x.rank):
        if other != axis and (x.dims[other] is None or x.dims[other] != indices.dims[other]):
            x = x.slice(other, 0, indices.size(other))
    return site.again(merged(x), merged(indices), axis=1)[0].reshape(indices.sizes())


@rewrite("flat-indices", Cost.DECOMPOSE, "Gather GatherElements GatherND ScatterND")
def flat_indices(site: NodeSite) -> Tensor:
    """Turns the indices into one for each place, counted from the start."""
    x = site.x
    indices = site.operands[1].cast("int64")
    if site.op_type == "Gather":
        return x.take(site.axis(), _from_start(indices, x.size(site.axis())))
    if site.op_type == "GatherElements":
        every = [site.count(indices.size(axis)).along(axis, x.rank) for axis in range(x.rank)]
        every[site.axis()] = _from_start(indices, x.size(site.axis()))
        return _flat(x).take(0, _flat(_offsets(every, x.sizes()))).reshape(indices.sizes())
    rows, offsets = _rows_and_offsets(site)
    if site.op_type == "GatherND":
        return rows.take(0, offsets)
    width = site.product(rows.sizes(1))
    offsets = _flat(offsets).unsqueeze([1])
    updates = site.operands[2].reshape([offsets.size(0), width])
    return site.again(rows.reshape([rows.size(0), width]), offsets, updates)[0].reshape(x.sizes())


@rewrite("scatter-singly", Cost.LAST_RESORT, "ScatterND")
def scatter_singly(site: NodeSite) -> Tensor:
    """Scatters into the flattened tensor, with an index for every element."""
    rows, offsets = _rows_and_offsets(site)
    width = site.product(rows.sizes(1))
    places = _flat(_flat(offsets).unsqueeze([1]) * width + site.count(width)).unsqueeze([1])
    return site.again(_flat(rows), places, _flat(site.operands[2]))[0].reshape(site.x.sizes())


def _rows_and_offsets(site: NodeSite) -> tuple[Tensor, Tensor]:
    """Of a GatherND or ScatterND: its data with the indexed axes as one, and the indices along that."""
    x = site.x
    indices = site.operands[1].cast("int64")
    batch = site.setting("batch_dims", 0)
    last = indices.rank - 1
    every = [site.count(x.size(axis)).along(axis, last) for axis in range(batch)]
    for index in range(indices.size(last).known()):
        every.append(_from_start(indices.take(last, site.constant(index)), x.size(batch + index)))
    return _flat(x, len(every)), _offsets(every, x.sizes(0, len(every)))


@rewrite("blocks-by-transpose", Cost.DECOMPOSE, "DepthToSpace SpaceToDepth", moves=True)
def blocks_by_transpose(site: NodeSite) -> Tensor:
    """Moves the blocks with a Transpose between two Reshapes."""
    block = site.setting("blocksize")
    batch, depth, height, width = site.x.sizes()
    depth_first = site.setting("mode", "DCR") == "CRD"
    if site.op_type == "SpaceToDepth":
        x = site.x.reshape([batch, depth, height / block, block, width / block, block])
        x = x.transpose([0, 1, 3, 5, 2, 4] if depth_first else [0, 3, 5, 1, 2, 4])
        return x.reshape([batch, depth * block**2, height / block, width / block])
    depth = depth / block**2
    if depth_first:
        x = site.x.reshape([batch, depth, block, block, height, width]).transpose([0, 1, 4, 2, 5, 3])
    else:
        x = site.x.reshape([batch, block, block, depth, height, width]).transpose([0, 3, 4, 1, 5, 2])
    return x.reshape([batch, depth, height * block, width * block])


@rewrite("triangle-by-mask", Cost.DECOMPOSE, "Trilu", moves=True)
def triangle_by_mask(site: NodeSite) -> Tensor:
    """Keeps the triangle with a Where on the places of rows and columns."""
    require(site.x.dtype != "bool")
    above = site.count(site.x.size(-1)) - site.count(site.x.size(-2)).unsqueeze([1])
    if (diagonal := site.input(1)) is not None:
        above = above - diagonal
    return site.where(above > -1 if site.setting("upper", 1) else above < 1, site.x, 0)
