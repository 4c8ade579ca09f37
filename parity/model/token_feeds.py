"""What a language model is fed for some tokens: their mask and positions, and a cache with nothing in it."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from parity.model import dtypes
from parity.model.descriptions import Descriptions
from parity.model.roles import Role
from parity.records.errors import UsageError
from parity.records.jobs import Array, TensorSpec

# From the new tokens, and how many came before them.
TOKEN_INPUTS: dict[str, Callable[[Sequence[int], int], Any]] = {
    "input_ids": lambda new, past: [new],
    "attention_mask": lambda new, past: np.ones((1, past + len(new))),
    "position_ids": lambda new, past: [range(past, past + len(new))],
    "cache_position": lambda new, past: range(past, past + len(new)),
    "token_type_ids": lambda new, past: np.zeros((1, len(new))),
    "use_cache_branch": lambda new, past: past > 0,
    "num_logits_to_keep": lambda new, past: 1,
}
_HEADS = ("num_attention_heads", "n_head", "num_heads", "n_heads")


def typed(spec: TensorSpec, values: Any) -> Array:
    """The values in the input's type and rank. Positions are the same along an axis for time, height and width."""
    array = np.array(values).astype(dtypes.dtype_of(spec.dtype or "int64"))
    lacking = (spec.shape or ())[: max(len(spec.shape or ()) - array.ndim, 0)]
    leading = [size if isinstance(size, int) else 1 for size in lacking]
    return np.broadcast_to(array, (*leading, *array.shape)).copy()


def empty_cache(spec: TensorSpec, role: Role, described: Descriptions) -> Array:
    """A cache with no token in it, or a state of zeros."""
    declared = [role.sizes.get(axis, size) for axis, size in enumerate(spec.shape or ("",) * 4)]
    sizes = [size if isinstance(size, int) else _free_size(size, axis, described) for axis, size in enumerate(declared)]
    if None in sizes:
        raise UsageError(f"Neither the model nor its config.json tells the shape of '{spec.name}'.")
    return np.zeros([size or 0 for size in sizes], dtypes.dtype_of(spec.dtype or "float32"))


def _free_size(name: str, axis: int, described: Descriptions) -> int | None:
    """The size of a free dimension of an empty cache: by its name, else by its axis in [batch, heads, past, width]."""
    size = described.size
    name = name.lower()
    heads = size("num_key_value_heads", "num_kv_heads", *_HEADS)
    if re.search("past|seq", name):
        return 0
    if axis == 0:
        return heads if "head" in name else 1  # Bloom folds its heads into the batch.
    hidden = size("hidden_size", "n_embd", "d_model")
    all_heads = size(*_HEADS)
    width = size("head_dim") or (hidden // all_heads if hidden and all_heads else None)
    return {1: heads, 2: 0, 3: width}.get(axis)
