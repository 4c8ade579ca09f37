"""One target's side: the reference's steps over again, the prompt's tokens, and its own text."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from parity.model.gguf_file import GgufModel
from parity.records.jobs import Loaded, Run
from parity.targets.llama import Llama, LlamaTarget
from parity.workflows.pipelines.gguf.reference import Reference
from parity.workflows.pipelines.gguf.steps import Step, StoppedError, score, sound, write


class TargetRun:
    """What the target did. Whatever is missing from it was cut off by `failure`."""

    def __init__(self, spec: str, target: LlamaTarget, model: GgufModel, progress: Callable[[str], None]) -> None:
        self.spec, self.target, self._model, self._progress = spec, target, model, progress
        refusal = target.refusal(model)
        self.failure = Run(refusal) if refusal else None
        self.loaded = refusal or Loaded()
        self.steps: list[Step] = []
        self.tokenised: Mapping[str, Any] | None = None
        self.parted_at: int | None = None  # The first step at which it would have chosen another token.
        self.own_tokens: list[int] | None = None

    def follow(self, reference: Reference) -> None:
        try:
            self._tell("loading")
            llama = self.target.open(self._model, reference.context)
            self.loaded = llama.loaded
            sound(Run(llama.loaded))
            for position in range(len(reference.steps)):
                self._tell(f"step {position + 1} of {len(reference.steps)}")
                self.steps.append(score(llama, reference.prompt_ids + reference.tokens[:position]))
            self.tokenised = sound(self.target.tokenise(llama, reference.prompt)).extra
            self.own_tokens = self._write(llama, reference)
        except StoppedError as stopped:
            self.failure = stopped.run
        finally:
            self.target.close()

    def _write(self, llama: Llama, reference: Reference) -> list[int]:
        """Its own text is the reference's up to the first other choice, so only the rest is generated."""
        chosen = [step.scores.best for step in self.steps]
        self.parted_at = next((n for n, token in enumerate(reference.tokens) if chosen[n] != token), None)
        if self.parted_at is None:
            return chosen
        tokens = chosen[: self.parted_at + 1]
        if tokens[-1] not in self._model.end_tokens:
            for step in write(llama, reference.prompt_ids + tokens, reference.length - len(tokens)):
                tokens.append(step.scores.best)
                self._tell(f"its own text, token {len(tokens)} of {reference.length}")
        return tokens

    def _tell(self, text: str) -> None:
        self._progress(f"{self._model.path.name}: {self.spec}, {text}")
