"""The reference's run: it tokenises the prompt, and generates greedily, keeping the scores of each step."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from parity.diagnose.layers import load_error
from parity.model.gguf_file import GgufModel
from parity.records.errors import UsageError
from parity.records.jobs import Run
from parity.targets.llama import Llama, LlamaTarget
from parity.workflows.pipelines.gguf.steps import StoppedError, TokenStep, generate_greedily, require_success

_LARGEST_GUESSED_CONTEXT = 4096


class ReferenceRun:
    def __init__(self, target: LlamaTarget, model: GgufModel, prompt: str) -> None:
        self.target = target
        self.model = model
        self.prompt = prompt
        self.prompt_ids: list[int] = []
        self.literal_ids: list[int] = []  # The prompt's tokens with no special ones added or parsed.
        self.steps: list[TokenStep] = []
        self.wanted = 0  # How many tokens were asked for.
        self.length = 0  # How many of them the model's context has room for.
        self.failure: Run | None = None
        self._llama: Llama | None = None

    @property
    def tokens(self) -> list[int]:
        return [step.scores.best for step in self.steps]

    def tokens_before(self, position: int) -> list[int]:
        """Return what is fed in a step: the prompt, and the reference's tokens up to that position."""
        return self.prompt_ids + self.tokens[:position]

    @property
    def context(self) -> int:
        """The size of context that the run needs."""
        return len(self.prompt_ids) + self.length + 1

    def generate(self, tokens: int, progress: Callable[[str], None]) -> None:
        """Fill `steps`. If a job fails, they stay empty, and `failure` has that job."""
        self.wanted = tokens
        try:
            progress(f"{self.model.path.name}: loading the reference")
            # Only a loaded model can tokenise, so the room that the prompt needs is first guessed.
            guess = len(self.prompt.encode()) + tokens + 16
            llama = self._open(min(guess, _LARGEST_GUESSED_CONTEXT))
            self._tokenise_prompt(llama)
            if llama.context < self.context:
                llama = self._open(self.context)
            steps = []
            for step in generate_greedily(llama, self.prompt_ids, self.length):
                steps.append(step)
                progress(f"{self.model.path.name}: reference, token {len(steps)} of {self.length}")
            self.steps = steps
        except StoppedError as stopped:
            self.failure = stopped.run
            self._require_loadable_file(stopped.run)

    def text_of(self, tokens: Sequence[int]) -> str:
        # A token is put in front and its text taken off again, as some tokenisers drop a space at the start.
        prefix = self._detokenise([self.model.plain_token])
        return self._detokenise([self.model.plain_token, *tokens]).removeprefix(prefix)

    def _detokenise(self, ids: list[int]) -> str:
        assert self._llama is not None
        return str(self._llama.ask(action="detokenise", ids=ids).extra.get("text", ""))

    def _open(self, context: int) -> Llama:
        refusal = self.target.refusal(self.model)
        if refusal:
            raise StoppedError(Run(refusal))
        if self._llama:
            self.target.release(self._llama.files)
        self._llama = self.target.open(self.model, context)
        require_success(Run(self._llama.loaded))
        return self._llama

    def _tokenise_prompt(self, llama: Llama) -> None:
        tokenised = require_success(self.target.tokenise(llama, self.prompt)).extra
        self.prompt_ids = tokenised["ids"]
        self.literal_ids = tokenised["literal"]
        count = len(self.prompt_ids)
        context = self.model.context
        if not count:
            raise UsageError("The prompt makes no tokens. Give some text with --prompt.")
        if context and count >= context:
            raise UsageError(
                f"The prompt is too long: it has {count:,} tokens, and the model's context holds {context:,}, "
                "with what it generates."
            )
        self.length = min(self.wanted, context - count) if context else self.wanted

    def _require_loadable_file(self, run: Run) -> None:
        """Raise if the failed run shows that llama.cpp refuses the file. That is bad input, and no target's fault."""
        model = self.model
        refused = load_error(run.evidence)
        if refused:
            unknown_architecture = "unknown model architecture" in refused
        else:
            unknown_architecture = not run.loaded.ok and not model.known_architecture
        if unknown_architecture:
            raise UsageError(
                f"{model.path.name} has an unknown architecture, '{model.architecture}'. "
                "If it is a new one, a newer llama.cpp may know it."
            )
        if refused and not self.target.on_gpu:
            raise UsageError(f"llama.cpp cannot load {model.path.name}: {refused}.")
