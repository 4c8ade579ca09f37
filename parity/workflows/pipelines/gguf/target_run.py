"""One target's run: it repeats the reference's steps, tokenises the prompt, and generates a text of its own."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from parity.model.gguf_file import GgufModel
from parity.records.jobs import Loaded, Run
from parity.targets.llama import Llama, LlamaTarget
from parity.workflows.pipelines.gguf.reference import ReferenceRun
from parity.workflows.pipelines.gguf.steps import StoppedError, TokenStep, generate_greedily, require_success, score


class TargetRun:
    """What a target gave. If it failed, `failure` has that job, and whatever was to come after it is left unset."""

    def __init__(self, spec: str, target: LlamaTarget, model: GgufModel, progress: Callable[[str], None]) -> None:
        self.spec = spec
        self.target = target
        self._model = model
        self._progress = progress
        failed_load = target.refusal(model)  # Set if it is known beforehand that the model cannot run there.
        self.failure = Run(failed_load) if failed_load else None
        self.loaded = failed_load or Loaded()
        self.steps: list[TokenStep] = []
        self.tokenised: Mapping[str, Any] | None = None
        self.diverged_at: int | None = None  # The first step at which it would have chosen another token.
        self.own_tokens: list[int] | None = None

    def run(self, reference: ReferenceRun) -> None:
        try:
            self._report_progress("loading")
            llama = self.target.open(self._model, reference.context)
            self.loaded = llama.loaded
            require_success(Run(llama.loaded))
            for position in range(len(reference.steps)):
                self._report_progress(f"step {position + 1} of {len(reference.steps)}")
                self.steps.append(score(llama, reference.tokens_before(position)))
            self.tokenised = require_success(self.target.tokenise(llama, reference.prompt)).extra
            self.own_tokens = self._generate_own_text(llama, reference)
        except StoppedError as stopped:
            self.failure = stopped.run
        finally:
            self.target.close()

    def _generate_own_text(self, llama: Llama, reference: ReferenceRun) -> list[int]:
        """Return the target's own greedy tokens. Up to its first different choice, its steps already have them."""
        chosen = [step.scores.best for step in self.steps]
        differing = [position for position, token in enumerate(reference.tokens) if chosen[position] != token]
        self.diverged_at = min(differing, default=None)
        if self.diverged_at is None:
            return chosen
        tokens = chosen[: self.diverged_at + 1]
        if tokens[-1] not in self._model.end_tokens:
            for step in generate_greedily(llama, reference.prompt_ids + tokens, reference.length - len(tokens)):
                tokens.append(step.scores.best)
                self._report_progress(f"its own text, token {len(tokens)} of {reference.length}")
        return tokens

    def _report_progress(self, text: str) -> None:
        self._progress(f"{self._model.path.name}: {self.spec}, {text}")
