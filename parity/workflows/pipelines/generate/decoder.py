"""Greedy decoding, with feeds worked out from a decoder's own signature."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from parity.model.decoder import LOGITS, TOKENS, DecoderLayout, is_paged, layout_of
from parity.model.model import Model
from parity.model.roles import roles_of
from parity.model.token_feeds import TOKEN_INPUTS, empty_cache, typed
from parity.records.errors import UsageError
from parity.records.genai import History
from parity.records.jobs import Array
from parity.records.lists import first_few
from parity.workflows.pipelines.generate.folder import ModelFolder

_NAMES_SHOWN = 5
RunStep = Callable[[Mapping[str, Any]], Mapping[str, Any]]  # From a step's feeds to its outputs.


class Decoder:
    """A decoder-only language model, with or without inputs for its caches."""

    def __init__(self, folder: ModelFolder, model: Model) -> None:
        self.folder = folder
        self.model = model
        self.layout = layout_of(model)
        _require_plain_decoder(folder, model, self.layout)
        self.logits = self.layout.logits or LOGITS
        self.end_tokens = folder.special_tokens("eos_token_id")
        self._roles = roles_of(model)
        cache_inputs = [spec for spec in model.inputs if spec.name in self.layout.presents]
        self.empty_cache = {spec.name: empty_cache(spec, self._roles[spec.name], folder) for spec in cache_inputs}

    def tokens_that_fit(self, prompt: Sequence[int], wanted: int) -> int:
        """Return how many of the wanted tokens fit in the context. Refuse a prompt that the model cannot take."""
        context = min(filter(None, (self.folder.context, self.layout.context)), default=None)
        vocabulary = self.folder.size("vocab_size")
        if vocabulary and max(prompt) >= vocabulary:
            raise UsageError(f"The tokenizer gave the token {max(prompt)}, but the model knows only {vocabulary}.")
        if not context:
            return wanted
        if len(prompt) > context:
            raise UsageError(f"The prompt has {len(prompt):,} tokens, and the model's context holds {context:,}.")
        return min(wanted, context - len(prompt) + 1)  # The last token is never fed, so it needs no room.

    def generate_greedily(self, run: RunStep, prompt: Sequence[int], count: int) -> list[int]:
        """Return up to `count` new tokens."""
        sequence = TokenSequence(self, run)
        tokens: list[int] = []
        while len(tokens) < count and not (tokens and tokens[-1] in self.end_tokens):
            tokens.append(int(sequence.feed(tokens[-1:] or prompt).argmax()))
        return tokens

    def token_feeds(self, new_tokens: Sequence[int], cached_count: int) -> dict[str, Array]:
        feeds = {}
        for spec in self.model.inputs:
            if spec.name not in self.layout.presents:
                values = TOKEN_INPUTS[self._roles[spec.name].usual_name](new_tokens, cached_count)
                feeds[spec.name] = typed(spec, values)
        return feeds


class TokenSequence:
    """One text as it grows, with its cache."""

    def __init__(self, decoder: Decoder, run: RunStep) -> None:
        self._decoder = decoder
        self._run = run
        self._cache: Mapping[str, Any] = decoder.empty_cache
        self._history: History = ()

    def feed(self, new_tokens: Sequence[int]) -> Array:
        """Return the scores of the token that follows these."""
        decoder = self._decoder
        earlier = [token for tokens in self._history for token in tokens]
        if self._cache:
            feeds = decoder.token_feeds(new_tokens, len(earlier))
        else:
            feeds = decoder.token_feeds([*earlier, *new_tokens], 0)
        outputs = self._run({**feeds, **self._cache})
        self._cache = {past: outputs[present] for past, present in decoder.layout.presents.items()}
        self._history += (tuple(new_tokens),)
        genai = decoder.model.files.decoder
        if genai and all(isinstance(each, np.ndarray) for each in self._cache.values()):  # Else it is on the device.
            genai.remember(self._cache, self._history)
        return last_row(outputs[decoder.logits]).copy()


def last_row(logits: Array) -> Array:
    """Return the scores for the next token, which are those of the last position."""
    row: Array = logits.reshape(-1, logits.shape[-1])[-1]
    return row


def _require_plain_decoder(folder: ModelFolder, model: Model, layout: DecoderLayout) -> None:
    if TOKENS not in layout.inputs or not layout.logits:
        inputs = first_few([spec.name for spec in model.inputs], _NAMES_SHOWN)
        outputs = first_few([spec.name for spec in model.outputs], _NAMES_SHOWN)
        raise UsageError(
            f"{folder.model} is no decoder: expected the input {TOKENS} and the output {LOGITS}, "
            f"but it takes {inputs} and gives {outputs}."
        )
    unknown = [name for usual, name in layout.inputs.items() if usual not in TOKEN_INPUTS]
    if unknown:
        which = "as its cache is paged" if is_paged(layout) else "which a plain decoder does not"
        raise UsageError(
            f"{folder.model} takes {first_few(unknown, _NAMES_SHOWN)}, {which}. "
            "Write its loop as a function for `parity pipeline`."
        )
