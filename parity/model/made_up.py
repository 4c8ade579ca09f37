"""Inputs for a model that came with none, or with only some."""

from __future__ import annotations

import math
import re
import zlib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Literal

import ml_dtypes
import numpy as np

from parity.model import dtypes, sizes
from parity.model.decoder import MASK, TOKENS
from parity.model.decoder_runs import decoder_of
from parity.model.model import Model
from parity.model.roles import roles_of
from parity.model.sizes import SMALL, FreeDim, Shapes, Sizes
from parity.records.errors import UsageError
from parity.records.jobs import Array, DataSet, Tensors, TensorSpec
from parity.records.limits import MAX_MADE_UP_BYTES, size_text
from parity.records.options import Options
from parity.records.results import InputSource

Style = Literal["ordinary", "padded", "zeros", "large"]
_LARGE = 30  # Enough for the exponential inside an activation to overflow.


class InputMaker:
    """Makes up the inputs that a data set lacks, in sizes and values that suit what the model does with each."""

    def __init__(self, model: Model, options: Options) -> None:
        self._specs = [spec for spec in model.inputs if spec.dtype not in (None, "string")]
        self._options = options
        self._roles = roles_of(model)
        self._decoder = decoder_of(model)

    def attempts(self, given: DataSet, number: int, wanted: Sizes) -> Iterator[tuple[Sizes, DataSet]]:
        """Data sets to try until the model accepts one: `given`, completed in the wanted sizes, then in others."""
        ranks = (len(spec.shape or ()) for spec in self._specs if self._roles[spec.name].convolved)
        tried: list[Shapes] = []
        for candidate in sizes.candidates(wanted, max(ranks, default=0)):
            shapes = self.shapes(given, {}, candidate)
            if shapes in tried:
                continue
            missing = [spec for spec in self._specs if spec.name not in given.feeds]
            total = sum(math.prod(shapes[spec.name]) * dtypes.dtype_of(spec.dtype or "").itemsize for spec in missing)
            if total > MAX_MADE_UP_BYTES:
                if tried or number:
                    continue
                limit = size_text(MAX_MADE_UP_BYTES)
                raise UsageError(f"Made-up inputs would take {size_text(total)}, past the limit of {limit}.")
            tried.append(shapes)
            yield candidate, self.completed(given, number, shapes, "padded" if candidate.padded else "ordinary")

    def free_dims(self, given: DataSet) -> list[FreeDim]:
        """The dimensions that neither the given inputs nor the options decide."""
        found = sizes.free_dims(self._specs, self._roles, self._fixed(given))
        return [dim for dim in found if dim.key not in self._options.dims]

    def shapes(self, given: DataSet, dims: Mapping[str, int], others: Sizes = SMALL) -> Shapes:
        named = {**self._options.dims, **dims}
        ranges = self._options.dim_ranges
        return sizes.shapes_for(self._specs, self._roles, self._fixed(given), named, others, ranges)

    def completed(self, given: DataSet, number: int, shapes: Shapes, style: Style) -> DataSet:
        missing = [spec for spec in self._specs if spec.name not in given.feeds]
        made = {spec.name: self._values(spec, shapes, number, style) for spec in missing}
        if self._decoder:
            made |= self._as_a_decoder_is_fed(made, shapes)
        sources: dict[str, InputSource] = {**given.sources, **dict.fromkeys(made, "made-up")}
        return replace(given, number=number, feeds={**given.feeds, **made}, sources=sources)

    def _as_a_decoder_is_fed(self, made: Tensors, shapes: Shapes) -> dict[str, Array]:
        """What differs from any other model's inputs: an empty past has zero states, and padding has its own token."""
        assert self._decoder is not None
        has_past = bool(sizes.past_length(self._roles, shapes))
        changed = {}
        for name, array in made.items():
            if self._roles[name].usual_name == "use_cache_branch":
                changed[name] = np.full_like(array, has_past)
            elif self._roles[name].cache and not has_past:
                changed[name] = np.zeros_like(array)
        tokens = self._decoder.inputs.get(TOKENS, "")
        mask = made.get(self._decoder.inputs.get(MASK, ""))
        pad_token = self._decoder.pad_token
        if tokens in made and tokens not in self._options.ranges and mask is not None and pad_token is not None:
            changed[tokens] = _with_pad_token(made[tokens], mask, pad_token)
        return changed

    def styles(self, given: DataSet) -> list[Style]:
        """The styles of values that make a difference to the inputs that are made up."""
        masked = any(self._roles[spec.name].mask for spec in self._specs if spec.name not in given.feeds)
        return ["ordinary", "padded", "zeros", "large"] if masked else ["ordinary", "zeros", "large"]

    def _fixed(self, given: DataSet) -> Shapes:
        return {**self._options.shapes, **{name: array.shape for name, array in given.feeds.items()}}

    def _values(self, spec: TensorSpec, shapes: Shapes, number: int, style: Style) -> Array:
        shape = shapes[spec.name]
        dtype = dtypes.dtype_of(spec.dtype or "")
        # Seeded by name, so that an input keeps its values when another is given or left out.
        random = np.random.default_rng([self._options.seed, number, zlib.crc32(spec.name.encode())])
        if spec.name in self._options.ranges:
            values = self._in_given_range(spec, shape, random, style)
        elif self._roles[spec.name].mask:
            values = _mask(shape, style == "padded")
        elif dtype.kind == "b":
            # A lone switch picks a branch, so successive runs take both.
            values = np.full(shape, number % 2 == 0) if math.prod(shape) == 1 else random.random(shape) < 0.5
        elif "int" in dtype.name:
            values = self._integers(spec, shapes, random, style)
        else:
            values = self._floats(spec, shape, random, style)
        return np.asarray(values).astype(dtype, copy=False)

    def _in_given_range(
        self, spec: TensorSpec, shape: tuple[int, ...], random: np.random.Generator, style: Style
    ) -> Array:
        low, high = self._options.ranges[spec.name]
        if style == "zeros" and low <= 0 <= high:
            low = high = 0
        if spec.dtype == "bool" or "int" in (spec.dtype or ""):
            return _integers_between(spec, low, high, random, shape)
        return random.uniform(low, high, shape)

    def _floats(self, spec: TensorSpec, shape: tuple[int, ...], random: np.random.Generator, style: Style) -> Array:
        if self._is_a_setting(spec):
            return np.ones(shape)
        values = random.standard_normal(shape, np.float32)
        if style == "zeros":
            values = np.zeros_like(values)
        elif style == "large":
            values = values * _LARGE
        return np.abs(values) + 0.1 if self._roles[spec.name].positive else values

    def _is_a_setting(self, spec: TensorSpec) -> bool:
        """True for a tiny input beside the real one, such as a speed or a scale."""
        shape = spec.shape
        tiny = shape is not None and len(shape) <= 1 and all(isinstance(size, int) and size <= 3 for size in shape)
        return tiny and any(other.shape != spec.shape for other in self._specs)

    def _integers(self, spec: TensorSpec, shapes: Shapes, random: np.random.Generator, style: Style) -> Array:
        shape = shapes[spec.name]
        role = self._roles[spec.name]
        limits = ml_dtypes.iinfo(dtypes.dtype_of(spec.dtype or ""))
        if re.search(r"position", role.usual_name, re.IGNORECASE) and shape:
            past = sizes.past_length(self._roles, shapes) or 0
            return np.broadcast_to(np.arange(past, past + shape[-1]), shape).copy()
        if role.scatter and _has_elements_along(shape, role.scatter.axis or 0):
            ends = self._table_sizes(role.scatter.tables, shapes)
            return _distinct_indices(shape, ends, role.scatter.axis, random)
        if role.tables:
            end = min(*self._table_sizes(role.tables, shapes), int(limits.max))
            return _indices(shape, end, random, style)
        is_length = role.length or re.search(r"len(gth)?s?$", spec.name, re.IGNORECASE)
        if is_length and len(shape) <= 1:
            return np.full(shape, _sequence_length(shapes))
        if limits.bits <= 8:
            return random.integers(int(limits.min), int(limits.max), shape, endpoint=True)
        return random.integers(1, 10, shape)

    def _table_sizes(self, tables: Iterable[int | str], shapes: Shapes) -> list[int]:
        return [max(self._size_of(dim, shapes), 1) for dim in tables]

    def _size_of(self, dim: int | str, shapes: Shapes) -> int:
        """A fixed size, or the size that an input has along the named dimension, or else 2."""
        if isinstance(dim, int):
            return dim
        for spec in self._specs:
            for name, size in zip(spec.shape or (), shapes[spec.name], strict=False):
                if dim and name == dim:
                    return size
        return 2


def _sequence_length(shapes: Shapes) -> int:
    return next((shape[1] for shape in shapes.values() if len(shape) > 1), 1)


def _has_elements_along(shape: tuple[int, ...], axis: int) -> bool:
    return all(shape) and -len(shape) <= axis < len(shape)


def _indices(shape: tuple[int, ...], end: int, random: np.random.Generator, style: Style) -> Array:
    if style == "zeros":
        return np.zeros(shape, np.int64)
    start = max(end - 8, 0) if style == "large" else 0
    return random.integers(start, end, shape)


def _distinct_indices(shape: tuple[int, ...], ends: list[int], axis: int | None, random: np.random.Generator) -> Array:
    """Indices below `ends` that differ along `axis`, or as coordinates, unless there are too few to choose."""
    if axis is not None:
        chosen = random.choice(ends[0], shape[axis], replace=shape[axis] > ends[0])
        return chosen[random.random(shape).argsort(axis)]
    ends = (ends + [2] * shape[-1])[: shape[-1]]
    count = math.prod(shape[:-1])
    room = math.prod(ends)
    return np.stack(np.unravel_index(random.choice(room, count, replace=count > room), ends), -1).reshape(shape)


def _mask(shape: tuple[int, ...], padded: bool) -> Array:
    mask = np.ones(shape, np.int8)
    if padded and mask.ndim and mask.size:
        length = shape[-1]
        last_row = mask.reshape(-1, length)[-1]
        last_row[length - length // 4 :] = 0
    return mask


def _with_pad_token(tokens: Array, mask: Array, pad_token: int) -> Array:
    """The tokens with the pad token wherever the mask is 0, and nowhere else: onnxruntime-genai masks by that token."""
    if mask.ndim != 2 or mask[:, -tokens.shape[-1] :].shape != tokens.shape:
        return tokens
    without = np.where(tokens == pad_token, abs(pad_token - 1), tokens)
    return np.where(mask[:, -tokens.shape[-1] :] == 0, pad_token, without).astype(tokens.dtype)


def _integers_between(
    spec: TensorSpec, low: float, high: float, random: np.random.Generator, shape: tuple[int, ...]
) -> Array:
    least = 0
    most = 1
    if spec.dtype != "bool":
        limits = ml_dtypes.iinfo(dtypes.dtype_of(spec.dtype or ""))
        least = int(limits.min)
        most = min(int(limits.max), 2**63 - 1)
    if not least <= math.ceil(low) <= math.floor(high) <= most:
        raise UsageError(f"The range {low:g}:{high:g} does not fit input '{spec.name}', which is {spec.dtype}.")
    return random.integers(math.ceil(low), math.floor(high), shape, endpoint=True)
