"""Greedy decoding, with feeds worked out from a decoder's own signature."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from typing import Any

from parity.model.model import Model
from parity.model.token_feeds import TOKEN_INPUTS, empty_cache, typed
from parity.records.errors import UsageError
from parity.records.jobs import Array
from parity.workflows.pipelines.generate.folder import ModelFolder

LOGITS = "logits"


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
        if unknown := [name for name in inputs if name not in TOKEN_INPUTS and name not in self._cache]:
            raise UsageError(
                f"{folder.model} takes {_listed(unknown)}, which a plain decoder does not. "
                "Write its loop as a function for `parity pipeline`."
            )
        self._plain = [spec for spec in model.inputs if spec.name in TOKEN_INPUTS]
        self._empty_cache = {spec.name: empty_cache(spec, folder) for spec in model.inputs if spec.name in self._cache}
        self._stops = folder.special_tokens("eos_token_id")

    def room_after(self, prompt: Sequence[int], wanted: int) -> int:
        """How many of the wanted tokens fit the context. The last one is never fed."""
        context, vocabulary = self._folder.context, self._folder.size("vocab_size")
        if vocabulary and max(prompt) >= vocabulary:
            raise UsageError(f"The tokenizer gave the token {max(prompt)}, but the model knows only {vocabulary}.")
        if context and len(prompt) > context:
            raise UsageError(f"The prompt has {len(prompt):,} tokens, and the model's context holds {context:,}.")
        return min(wanted, context - len(prompt) + 1) if context else wanted

    def greedy(self, run: Callable[..., Any], prompt: Sequence[int], count: int) -> list[int]:
        tokens, cache, past = list(prompt), self._empty_cache, 0
        for _ in range(count):
            feeds = {spec.name: typed(spec, TOKEN_INPUTS[spec.name](tokens[past:], past)) for spec in self._plain}
            outputs = run(self._folder.model, {**feeds, **cache}, keep=self._cache.values())
            cache = {name: outputs[present] for name, present in self._cache.items()}
            past = len(tokens) if cache else 0
            tokens.append(int(last_row(outputs[LOGITS]).argmax()))
            if tokens[-1] in self._stops:
                break
        return tokens[len(prompt) :]


def last_row(logits: Array) -> Array:
    row: Array = logits.reshape(-1, logits.shape[-1])[-1]
    return row


def _present(past: str) -> str:
    return re.sub(r"^past(_key_values)?", "present", past)


def _listed(names: Sequence[str]) -> str:
    return ", ".join(names[:5]) + ", ..." * (len(names) > 5)
