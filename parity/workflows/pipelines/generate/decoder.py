"""Greedy decoding, with feeds worked out from a decoder's own signature."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from parity.model import dtypes
from parity.model.model import Model
from parity.records.errors import UsageError
from parity.records.jobs import Array, TensorSpec
from parity.workflows.pipelines.generate.folder import ModelFolder

LOGITS = "logits"
# From the new tokens, and how many came before them.
_INPUTS: dict[str, Callable[[Sequence[int], int], Any]] = {
    "input_ids": lambda new, past: [new],
    "attention_mask": lambda new, past: np.ones((1, past + len(new))),
    "position_ids": lambda new, past: [range(past, past + len(new))],
    "cache_position": lambda new, past: range(past, past + len(new)),
    "token_type_ids": lambda new, past: np.zeros((1, len(new))),
    "use_cache_branch": lambda new, past: past > 0,
    "num_logits_to_keep": lambda new, past: 1,
}
_CONTEXT = ("max_position_embeddings", "n_positions", "n_ctx", "max_seq_len")
_HEADS = ("num_attention_heads", "n_head", "num_heads", "n_heads")


class Decoder:
    def __init__(self, folder: ModelFolder, model: Model) -> None:
        self._folder = folder
        inputs, outputs = [spec.name for spec in model.inputs], [spec.name for spec in model.outputs]
        if "input_ids" not in inputs or LOGITS not in outputs:
            raise UsageError(
                f"{folder.model} is no decoder: expected the input input_ids and the output {LOGITS}, "
                f"but it takes {_listed(inputs)} and gives {_listed(outputs)}."
            )
        self._cache = {name: _present(name) for name in inputs if name.startswith("past") and _present(name) in outputs}
        if unknown := [name for name in inputs if name not in _INPUTS and name not in self._cache]:
            raise UsageError(
                f"{folder.model} takes {_listed(unknown)}, which a plain decoder does not. "
                "Write its loop as a function for `parity pipeline`."
            )
        self._plain = [spec for spec in model.inputs if spec.name in _INPUTS]
        self._empty_cache = {spec.name: self._empty(spec) for spec in model.inputs if spec.name in self._cache}
        self._stops = folder.special_tokens("eos_token_id")

    def room_after(self, prompt: Sequence[int], wanted: int) -> int:
        """How many of the wanted tokens fit the context. The last one is never fed."""
        context, vocabulary = self._folder.size(*_CONTEXT), self._folder.size("vocab_size")
        if vocabulary and max(prompt) >= vocabulary:
            raise UsageError(f"The tokenizer gave the token {max(prompt)}, but the model knows only {vocabulary}.")
        if context and len(prompt) > context:
            raise UsageError(f"The prompt has {len(prompt):,} tokens, and the model's context holds {context:,}.")
        return min(wanted, context - len(prompt) + 1) if context else wanted

    def greedy(self, run: Callable[..., Any], prompt: Sequence[int], count: int) -> list[int]:
        tokens, cache, past = list(prompt), self._empty_cache, 0
        for _ in range(count):
            feeds = {spec.name: _typed(spec, _INPUTS[spec.name](tokens[past:], past)) for spec in self._plain}
            outputs = run(self._folder.model, {**feeds, **cache}, keep=self._cache.values())
            cache = {name: outputs[present] for name, present in self._cache.items()}
            past = len(tokens) if cache else 0
            tokens.append(int(last_row(outputs[LOGITS]).argmax()))
            if tokens[-1] in self._stops:
                break
        return tokens[len(prompt) :]

    def _empty(self, spec: TensorSpec) -> Array:
        declared = spec.shape or ("",) * 4
        sizes = [size if isinstance(size, int) else self._free_size(size, axis) for axis, size in enumerate(declared)]
        if None in sizes:
            raise UsageError(f"Neither {self._folder.model} nor config.json tells the shape of '{spec.name}'.")
        return np.zeros([size or 0 for size in sizes], dtypes.dtype_of(spec.dtype or "float32"))

    def _free_size(self, name: str, axis: int) -> int | None:
        """By its name, else by its place in [batch, heads, past, width of a head]."""
        size, name = self._folder.size, name.lower()
        heads = size("num_key_value_heads", "num_kv_heads", *_HEADS)
        if re.search("past|seq", name):
            return 0
        if axis == 0:
            return heads if "head" in name else 1  # Bloom folds its heads into the batch.
        hidden, all_heads = size("hidden_size", "n_embd", "d_model"), size(*_HEADS)
        width = size("head_dim") or (hidden // all_heads if hidden and all_heads else None)
        return {1: heads, 2: 0, 3: width}.get(axis)


def last_row(logits: Array) -> Array:
    row: Array = logits.reshape(-1, logits.shape[-1])[-1]
    return row


def _present(past: str) -> str:
    return re.sub(r"^past(_key_values)?", "present", past)


def _typed(spec: TensorSpec, values: Any) -> Array:
    array = np.array(values).astype(dtypes.dtype_of(spec.dtype or "int64"))
    return array.reshape((1,) * len(spec.shape)) if array.ndim == 0 and spec.shape else array


def _listed(names: Sequence[str]) -> str:
    return ", ".join(names[:5]) + ", ..." * (len(names) > 5)
