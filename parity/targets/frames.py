"""Tensors to frames and back, by the worker's own codec, so that there is only one in Python."""

from __future__ import annotations

import importlib.util
from collections.abc import Iterable
from typing import TYPE_CHECKING

from parity.records.files import data_folder
from parity.records.jobs import Array, Tensors

if TYPE_CHECKING:
    import wire
else:
    _spec = importlib.util.spec_from_file_location("parity._wire", data_folder("native") / "wire.py")
    wire = importlib.util.module_from_spec(_spec)
    _spec.loader.exec_module(wire)

__all__ = ["to_blobs", "to_tensors", "wire"]


def to_blobs(tensors: Tensors) -> list[wire.Blob]:
    from parity.model import dtypes  # Slow to import, so workers are started first.

    return [wire.Blob(name, array.dtype.name, array.shape, dtypes.to_raw(array)) for name, array in tensors.items()]


def to_tensors(blobs: Iterable[wire.Blob]) -> dict[str, Array]:
    from parity.model import dtypes

    return {blob.name: dtypes.from_raw(blob.dtype, blob.shape, blob.data) for blob in blobs}
