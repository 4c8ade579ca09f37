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
    for spec in sorted(open_specs, key=lambda spec: (roles[spec.name].mask, -len(spec.shape or ()))):
        shape = _bind_shape(spec, roles, bound, sizes, ranges)
        past = past_length(roles, shapes) if _spans_the_past(spec, roles[spec.name], dims) else None
        if past is not None:
            shape[-1] = past + _sequence_length(roles, shapes, sizes)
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
    role = roles[spec.name]
    shape = []
    for axis, dim in enumerate(spec.shape):
        if isinstance(dim, int):
            shape.append(dim)
            continue
        key = _key(spec, axis, dim)
        if key not in bound and role.cache and axis in role.sizes:  # Layers may differ in it, under one name.
            shape.append(role.sizes[axis])
            continue
        if key not in bound:
            size = _sum_of(dim, bound) or role.sizes.get(axis) or _free_size(spec, axis, role, sizes)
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
        if key in bound or axis in roles[spec.name].sizes or _sum_of(dim, ones) or _is_total_length(roles, spec, axis):
            continue
        label = dim if key == dim else f"axis {axis} of {spec.name}"
        found.setdefault(key, FreeDim(key, label, spec.name, axis))
    return list(found.values())


def _symbolic_dims(specs: Sequence[TensorSpec]) -> Iterator[tuple[TensorSpec, int, str]]:
    for spec in specs:
        for axis, dim in enumerate(spec.shape or ()):
            if isinstance(dim, str):
                yield spec, axis, dim


def _is_total_length(roles: Mapping[str, Role], spec: TensorSpec, axis: int) -> bool:
    """True for the last axis of a decoder's mask, which covers the cached tokens and the new ones."""
    is_last = axis == len(spec.shape or ()) - 1
    has_cache = any(role.decoder_cache for role in roles.values())
    return is_last and has_cache and _spans_the_past(spec, roles[spec.name], {})


def is_named(dim: str) -> bool:
    """Whether a free dimension has a name of its own, by which `--dim` can give its size."""
    return dim not in ("", "?", "-1", "None")


def _key(spec: TensorSpec, axis: int, dim: str) -> str:
    """The key that equal dimensions share: the name, or for a dimension without one, its rank and axis."""
    if is_named(dim):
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
    if role.convolved:
        return sizes.spatial
    return sizes.past if role.decoder_cache and axis == role.token_axis else sizes.length


def _spans_the_past(spec: TensorSpec, role: Role, dims: Mapping[str, int]) -> bool:
    """True for a decoder's mask whose length is free, and not given in `dims`."""
    last = spec.shape[-1] if spec.shape else None
    return role.mask and not role.of_an_encoder and isinstance(last, str) and last not in dims


def past_length(roles: Mapping[str, Role], shapes: Shapes) -> int | None:
    """How many tokens the decoder's cache holds. A cache that grows tells it better than one of a fixed size."""
    caches = {name: role for name, role in roles.items() if role.decoder_cache and name in shapes}
    growing = [shapes[name][role.token_axis] for name, role in caches.items() if role.token_axis is not None]
    return next(iter(growing or [shapes[name][-2] for name in caches]), None)


def _sequence_length(roles: Mapping[str, Role], shapes: Shapes, sizes: Sizes) -> int:
    fed = (shapes.get(name, ()) for name, role in roles.items() if not role.cache and not role.mask)
    return next((shape[1] for shape in fed if len(shape) > 1), sizes.length)
