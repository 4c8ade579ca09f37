"""The shapes of made-up inputs."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from parity.model.roles import Role
from parity.records.errors import UsageError
from parity.records.jobs import TensorSpec

Shapes = dict[str, tuple[int, ...]]


@dataclass(frozen=True)
class Sizes:
    """The size that each kind of free dimension gets."""

    batch: int
    length: int
    spatial: int  # Of an input that is convolved.
    past: int
    padded: bool = False


# Size 1 alone hides bugs, attention takes another kernel from length 32, and some faults need a batch that grows.
SMALL = Sizes(batch=1, length=8, spatial=56, past=8)
LARGE = Sizes(batch=2, length=33, spatial=70, past=33, padded=True)


def candidates(first: Sizes, longest_convolved_rank: int) -> Iterator[Sizes]:
    """The wanted sizes, then others that common models insist on."""
    is_large = first.padded
    # Images are often halved five times, or cut into a fixed grid; audio comes in long fixed windows.
    image_sizes = (96 if is_large else 64, 224)
    spatial = image_sizes if longest_convolved_rank > 3 else (3000, 16000)
    for batch in dict.fromkeys((first.batch, 1)):
        base = replace(first, batch=batch)
        yield base
        yield from (replace(base, spatial=size) for size in spatial)
        yield replace(base, length=1)
        yield replace(base, past=0)
        yield replace(base, length=64 if is_large else 32)


def is_mask(name: str) -> bool:
    return "mask" in name.lower()


def _is_cache(spec: TensorSpec) -> bool:
    return bool(re.search(r"past|cache", spec.name, re.IGNORECASE)) and len(spec.shape or ()) >= 3


def _is_decoder_cache(spec: TensorSpec) -> bool:
    return _is_cache(spec) and "encoder" not in spec.name


def shapes_for(
    specs: Sequence[TensorSpec],
    roles: Mapping[str, Role],
    fixed: Shapes,
    dims: Mapping[str, int],
    sizes: Sizes,
    ranges: Mapping[str, tuple[int, int]],
) -> Shapes:
    """A shape for every input. `fixed` holds those that the user gave, whose sizes bind the free dimensions."""
    bound = {**_dims_bound_by(specs, fixed), **dims}
    shapes = dict(fixed)
    open_specs = [spec for spec in specs if spec.name not in fixed]
    # Masks come last, as their lengths follow from the others'.
    for spec in sorted(open_specs, key=lambda spec: (is_mask(spec.name), -len(spec.shape or ()))):
        shape = _bind_shape(spec, roles, bound, sizes, ranges)
        past = past_length(specs, shapes) if _spans_the_past(spec, dims) else None
        if past is not None:
            shape[-1] = past + _sequence_length(specs, shapes, sizes)
        shapes[spec.name] = tuple(shape)
    return shapes


def _dims_bound_by(specs: Sequence[TensorSpec], fixed: Shapes) -> dict[str, int]:
    bound: dict[str, int] = {}
    for spec in specs:
        for axis, (dim, size) in enumerate(zip(spec.shape or (), fixed.get(spec.name, ()), strict=False)):
            if isinstance(dim, str):
                bound.setdefault(_key(spec, axis, dim), size)
    return bound


def _bind_shape(
    spec: TensorSpec,
    roles: Mapping[str, Role],
    bound: dict[str, int],
    sizes: Sizes,
    ranges: Mapping[str, tuple[int, int]],
) -> list[int]:
    """The input's shape. A dimension that has no size yet gets one, which is added to `bound`."""
    if spec.shape is None:
        raise UsageError(f"The model does not give the rank of '{spec.name}'. Add --shape {spec.name}=1x8.")
    shape = []
    for axis, dim in enumerate(spec.shape):
        if isinstance(dim, int):
            shape.append(dim)
            continue
        key = _key(spec, axis, dim)
        if key not in bound:
            size = _sum_of(dim, bound) or _free_size(spec, axis, roles[spec.name], sizes)
            low, high = ranges.get(key, (size, size))
            bound[key] = min(max(size, low), high)
        shape.append(bound[key])
    return shape


@dataclass(frozen=True)
class FreeDim:
    key: str
    label: str  # Its name, or else where it first stands.
    input: str
    axis: int


def free_dims(specs: Sequence[TensorSpec], roles: Mapping[str, Role], fixed: Shapes) -> list[FreeDim]:
    """The dimensions that follow neither from the `fixed` inputs, nor from other dimensions, nor from a weight."""
    symbolic = list(_symbolic_dims(specs))
    ones = {_key(spec, axis, dim): 1 for spec, axis, dim in symbolic}
    bound = {_key(spec, axis, dim) for spec, axis, dim in symbolic if spec.name in fixed}
    found: dict[str, FreeDim] = {}
    for spec, axis, dim in symbolic:
        key = _key(spec, axis, dim)
        is_channels = axis == 1 and roles[spec.name].channels
        if key in bound or is_channels or _sum_of(dim, ones) or _is_total_length(specs, spec, axis):
            continue
        label = dim if key == dim else f"axis {axis} of {spec.name}"
        found.setdefault(key, FreeDim(key, label, spec.name, axis))
    return list(found.values())


def _symbolic_dims(specs: Sequence[TensorSpec]) -> Iterator[tuple[TensorSpec, int, str]]:
    for spec in specs:
        for axis, dim in enumerate(spec.shape or ()):
            if isinstance(dim, str):
                yield spec, axis, dim


def _is_total_length(specs: Sequence[TensorSpec], spec: TensorSpec, axis: int) -> bool:
    """True for the last axis of a decoder's mask, which covers the cached tokens and the new ones."""
    is_last = axis == len(spec.shape or ()) - 1
    return is_last and _spans_the_past(spec, {}) and any(map(_is_decoder_cache, specs))


def _key(spec: TensorSpec, axis: int, dim: str) -> str:
    """The key that equal dimensions share: the name, or for a dimension without one, its rank and axis."""
    if dim and dim not in ("?", "-1", "None"):
        return dim
    rank = len(spec.shape or ())
    return "?batch" if axis == 0 and rank > 1 else f"?{rank}.{axis}"


def _sum_of(dim: str, named: Mapping[str, int]) -> int | None:
    """The size of a dimension such as "past + 1", or None if it is no sum of known terms."""
    terms = [term.strip() for term in dim.split("+")]
    if len(terms) > 1 and all(term.isdigit() or term in named for term in terms):
        return sum(int(term) if term.isdigit() else named[term] for term in terms)
    return None


def _free_size(spec: TensorSpec, axis: int, role: Role, sizes: Sizes) -> int:
    shape = spec.shape or ()
    name = str(shape[axis]).lower()
    leads = axis == 0 and (len(shape) > 1 or role.length) and not re.search(r"seq|len|time", name)
    if "batch" in name or leads:
        return sizes.batch
    if axis == 1 and role.channels:
        return role.channels
    if role.convolved:
        return sizes.spatial
    return sizes.past if _is_decoder_cache(spec) else sizes.length


def _spans_the_past(spec: TensorSpec, dims: Mapping[str, int]) -> bool:
    """True for a decoder's mask whose length is free, and not given in `dims`."""
    last = spec.shape[-1] if spec.shape else None
    return is_mask(spec.name) and "encoder" not in spec.name and isinstance(last, str) and last not in dims


def past_length(specs: Sequence[TensorSpec], shapes: Shapes) -> int | None:
    for spec in specs:
        if _is_decoder_cache(spec) and spec.name in shapes:
            return shapes[spec.name][-2]
    return None


def _sequence_length(specs: Sequence[TensorSpec], shapes: Shapes, sizes: Sizes) -> int:
    fed = (shapes.get(spec.name, ()) for spec in specs if not _is_cache(spec) and not is_mask(spec.name))
    return next((shape[1] for shape in fed if len(shape) > 1), sizes.length)
