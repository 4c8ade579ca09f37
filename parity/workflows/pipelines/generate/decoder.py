"""Greedy decoding, with feeds worked out from a decoder's own signature."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Sequence
from typing import Any

from parity.model.model import Model
from parity.model.token_feeds import TOKEN_INPUTS, empty_cache, typed
from parity.records.errors import UsageError
from parity.records.jobs import Array
from parity.workflows.pipelines.generate.folder import ModelFolder

LOGITS = "logits"
_NAMES_SHOWN = 5


class Decoder:
    """A decoder-only language model, with or without inputs for its key-value cache."""

    def __init__(self, folder: ModelFolder, model: Model) -> None:
        self._folder = folder
        self._cache_outputs = _cache_outputs(model)
        _require_plain_decoder(folder, model, self._cache_outputs)
        self._token_inputs = [spec for spec in model.inputs if spec.name in TOKEN_INPUTS]
        cache_inputs = [spec for spec in model.inputs if spec.name in self._cache_outputs]
        self._empty_cache = {spec.name: empty_cache(spec, folder) for spec in cache_inputs}
        self._end_tokens = folder.special_tokens("eos_token_id")

    def tokens_that_fit(self, prompt: Sequence[int], wanted: int) -> int:
        """Return how many of the wanted tokens fit in the context. Refuse a prompt that the model cannot take."""
        context = self._folder.context
        vocabulary = self._folder.size("vocab_size")
        if vocabulary and max(prompt) >= vocabulary:
            raise UsageError(f"The tokenizer gave the token {max(prompt)}, but the model knows only {vocabulary}.")
        if not context:
            return wanted
        if len(prompt) > context:
            raise UsageError(f"The prompt has {len(prompt):,} tokens, and the model's context holds {context:,}.")
        return min(wanted, context - len(prompt) + 1)  # The last token is never fed, so it needs no room.

    def generate_greedily(self, run: Callable[..., Any], prompt: Sequence[int], count: int) -> list[int]:
        """Return up to `count` new tokens. `run` is the one that a pipeline's function is given."""
        tokens = list(prompt)
        cache = self._empty_cache
        cached_count = 0
        for _ in range(count):
            feeds = self._token_feeds(tokens[cached_count:], cached_count)
            outputs = run(self._folder.model, {**feeds, **cache}, keep=self._cache_outputs.values())
            cache = {past: outputs[present] for past, present in self._cache_outputs.items()}
            if cache:
                cached_count = len(tokens)
            next_token = int(last_row(outputs[LOGITS]).argmax())
            tokens.append(next_token)
            if next_token in self._end_tokens:
                break
        return tokens[len(prompt) :]

    def _token_feeds(self, new_tokens: list[int], cached_count: int) -> dict[str, Array]:
        feeds = {}
        for spec in self._token_inputs:
            values = TOKEN_INPUTS[spec.name](new_tokens, cached_count)
            feeds[spec.name] = typed(spec, values)
        return feeds


def last_row(logits: Array) -> Array:
    """Return the scores for the next token, which are those of the last position."""
    row: Array = logits.reshape(-1, logits.shape[-1])[-1]
    return row


def _cache_outputs(model: Model) -> dict[str, str]:
    """Map each `past` input of the key-value cache to the `present` output that feeds it in the next step."""
    outputs = {spec.name for spec in model.outputs}
    cache_outputs = {}
    for spec in model.inputs:
        present = re.sub(r"^past(_key_values)?", "present", spec.name)
        if spec.name.startswith("past") and present in outputs:
            cache_outputs[spec.name] = present
    return cache_outputs


def _require_plain_decoder(folder: ModelFolder, model: Model, cache_inputs: Collection[str]) -> None:
    inputs = [spec.name for spec in model.inputs]
    outputs = [spec.name for spec in model.outputs]
    if "input_ids" not in inputs or LOGITS not in outputs:
        raise UsageError(
            f"{folder.model} is no decoder: expected the input input_ids and the output {LOGITS}, "
            f"but it takes {_first_few(inputs)} and gives {_first_few(outputs)}."
        )
    unknown = [name for name in inputs if name not in TOKEN_INPUTS and name not in cache_inputs]
    if unknown:
        raise UsageError(
            f"{folder.model} takes {_first_few(unknown)}, which a plain decoder does not. "
            "Write its loop as a function for `parity pipeline`."
        )


def _first_few(names: Sequence[str]) -> str:
    text = ", ".join(names[:_NAMES_SHOWN])
    if len(names) > _NAMES_SHOWN:
        text += ", ..."
    return text
