"""What the targets that run llama.cpp share: the jobs that tokenise a text and score the next token."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from parity.records.jobs import Event, Job, Loaded, ModelFiles, Run, SessionOptions
from parity.targets.base import CPU_PROVIDER, Target

if TYPE_CHECKING:
    from parity.model.gguf_file import GgufModel

CANDIDATES = 64  # Asked for at each step. The whole vocabulary would take seconds.


class LlamaTarget(Target):
    """A target that runs a .gguf model with llama.cpp. Its `run` job has one of two actions.

    `score` takes the tensor `tokens`, and answers with the `ids` and `logprobs` of the likeliest next tokens.
    `tokenise` takes a `text`, and answers in `extra` with `literal`, its ids when no special token is parsed or
    added, and `count`, the number of ids that a completion would be fed. llama-server also tells those
    `ids`, and has a third action, `detokenise`.
    """

    @property
    def on_gpu(self) -> bool:
        return self.provider != CPU_PROVIDER

    @abstractmethod
    def session_for(self, model: GgufModel, context: int) -> tuple[ModelFiles, SessionOptions]:
        """What `load` gets, for sequences of up to `context` tokens."""

    @abstractmethod
    def why_no_gpu(self, loaded: Loaded) -> Loaded | None:
        """A refusal, if the layers stayed on the CPU because this machine lacks something."""

    def refusal(self, model: GgufModel) -> Loaded | None:
        """Why the model cannot run here, as far as is known before anything starts."""
        lack = self._unavailable
        return unavailable(lack.code, lack.message, lack.fix) if lack else None

    def open(self, model: GgufModel, context: int) -> Llama:
        return Llama(self, model, context)

    def tokenise(self, llama: Llama, text: str) -> Run:
        return llama.ask(action="tokenise", text=text)


class Llama:
    """One model, loaded on one target."""

    def __init__(self, target: LlamaTarget, model: GgufModel, context: int) -> None:
        self.target = target
        self.model = model
        self.context = context
        self.files, self._options = target.session_for(model, context)
        loaded = target.load(self.files, self._options)
        refusal = target.why_no_gpu(loaded) if loaded.ok and target.on_gpu else None
        self.loaded = refusal or loaded

    def score(self, tokens: Sequence[int]) -> Run:
        extra = {"action": "score", "candidates": min(CANDIDATES, self.model.vocabulary_size)}
        return self.target.run(Job(self.files, {"tokens": np.array(tokens, np.int32)}, self._options, extra))

    def ask(self, **job: object) -> Run:
        return self.target.run(Job(self.files, {}, self._options, job))


def unavailable(code: str, message: str, fix: str, seen: Loaded | None = None) -> Loaded:
    event = Event("unavailable", message, {"code": code, "fix": fix})
    return Loaded((event,), adapter=seen.adapter if seen else None)
