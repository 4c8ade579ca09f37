"""Checks given tensors against a model's inputs, and converts those that differ only in type or memory layout."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from parity.model import dtypes
from parity.model.model import Model
from parity.records.errors import UsageError, unknown_name
from parity.records.jobs import Array, TensorSpec
from parity.records.limits import require_tensor_fits
from parity.records.options import EVERY_OUTPUT, Options


def fit_inputs(given: Mapping[str, Any], specs: Sequence[TensorSpec]) -> tuple[dict[str, Array], list[str]]:
    """The tensors as they can be fed, and a note for each conversion."""
    by_name = {spec.name: spec for spec in specs}
    feeds = {}
    notes = []
    for name, value in given.items():
        if name not in by_name:
            raise unknown_name("input", str(name), by_name)
        try:
            array = np.asarray(value)
        except (TypeError, ValueError, RuntimeError) as error:
            raise UsageError(f"Input '{name}' is no array: {error}") from error
        require_shape(by_name[name], array.shape)
        require_tensor_fits(f"Input '{name}'", array.shape, array.itemsize)
        feeds[name] = _converted(by_name[name], array)
        notes += [f"Input '{name}' was converted from {form}." for form in _conversions_made(array, feeds[name])]
    return feeds, notes


def require_shape(spec: TensorSpec, shape: Sequence[int]) -> None:
    if spec.shape is None:
        return
    fixed_sizes_fit = (want == got for want, got in zip(spec.shape, shape, strict=False) if isinstance(want, int))
    if len(shape) != len(spec.shape) or not all(fixed_sizes_fit):
        wanted = ", ".join(str(size) or "?" for size in spec.shape)
        raise UsageError(f"Input '{spec.name}' has shape {list(shape)}, but the model takes [{wanted}].")


def require_fit(model: Model, options: Options, typed: Options) -> None:
    """Refuses a shape in `options` that does not fit, and any name in `typed` that the model lacks.

    `typed` holds the options that were given for this very model, unlike those of a settings file.
    """
    inputs = {spec.name: spec for spec in model.inputs}
    for name in options.shapes.keys() & inputs.keys():
        require_shape(inputs[name], options.shapes[name])
    dims = [dim for spec in model.inputs for dim in spec.shape or () if isinstance(dim, str) and dim]
    outputs_with_limits = {*typed.rtol, *typed.atol, *typed.min_cosine, *typed.min_top1} - {EVERY_OUTPUT}
    _require_known("input", [*typed.shapes, *typed.ranges], list(inputs))
    _require_known("dimension", [*typed.dims, *typed.dim_ranges], dims)
    _require_known("output", outputs_with_limits, [spec.name for spec in model.outputs])


def _require_known(what: str, given: Iterable[str], known: Sequence[str]) -> None:
    for name in given:
        if name not in known:
            raise unknown_name(what, name, dict.fromkeys(known))


def _converted(spec: TensorSpec, array: Array) -> Array:
    if spec.dtype in (None, "string"):
        return array  # No target can be fed these, and each says so.
    wanted = dtypes.dtype_of(spec.dtype)
    if array.dtype == wanted:
        return array if array.flags.c_contiguous else np.ascontiguousarray(array)
    refusal = f"Input '{spec.name}' has type {array.dtype.name}, but the model takes {wanted.name}"
    # The types of ml_dtypes, such as bfloat16 and int4, have no numeric kind, so they are known by name.
    numeric = array.dtype.kind in "iufb" or any(kind in array.dtype.name for kind in ("float", "int"))
    both_complex = array.dtype.kind == "c" and wanted.kind == "c"
    if not numeric and not both_complex:
        raise UsageError(f"{refusal}.")
    require_tensor_fits(f"Input '{spec.name}', converted to {wanted.name},", array.shape, wanted.itemsize)
    with np.errstate(all="ignore"):
        converted = array.astype(wanted, order="C")
        from_fractional = "float" in array.dtype.name or "complex" in array.dtype.name
        to_fractional = "int" not in wanted.name and wanted.kind != "b"
        if from_fractional and to_fractional:  # Rounding is accepted, and overflow is not.
            changed = np.isfinite(array) & ~np.isfinite(converted)
        else:
            sign_changed = (converted < 0) != (array < 0)  # -1 comes back from an unsigned type as -1.
            changed = (converted.astype(array.dtype) != array) | sign_changed
    if changed.any():
        raise UsageError(f"{refusal}, and converting would change the value {array[changed].flat[0]}.")
    return converted


def _conversions_made(given: Array, fed: Array) -> list[str]:
    forms = []
    if given.dtype.name != fed.dtype.name:
        forms.append(f"{given.dtype.name} to {fed.dtype.name}")
    if not given.dtype.isnative:
        forms.append("big-endian byte order")
    if given.flags.f_contiguous and not given.flags.c_contiguous:
        forms.append("Fortran order")
    return forms
