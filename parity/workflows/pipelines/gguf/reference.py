"""The reference's side: the prompt's tokens, and its greedy text with the scores of each step."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from parity.diagnose.layers import load_error
from parity.model.gguf_file import GgufModel
from parity.records.errors import UsageError
from parity.records.jobs import Run
from parity.targets.llama import Llama, LlamaTarget
from parity.workflows.pipelines.gguf.steps import Step, StoppedError, sound, write

_LARGEST_GUESS = 4096


class Reference:
    def __init__(self, target: LlamaTarget, model: GgufModel, prompt: str) -> None:
        self.target, self.model, self.prompt = target, model, prompt
        self.prompt_ids: list[int] = []
        self.literal_ids: list[int] = []
        self.steps: list[Step] = []
        self.wanted = self.length = 0  # The tokens asked for, and as many of them as the context has room for.
        self.failure: Run | None = None
        self._llama: Llama | None = None

    @property
    def tokens(self) -> list[int]:
        return [step.scores.best for step in self.steps]

    @property
    def context(self) -> int:
        return len(self.prompt_ids) + self.length + 1

    def generate(self, tokens: int, progress: Callable[[str], None]) -> None:
        """Leaves `steps` empty, and the cause in `failure`, unless all went well."""
        self.wanted = tokens
        try:
            progress(f"{self.model.path.name}: loading the reference")
            # Only a loaded model can tokenise, so the room that the prompt needs is first guessed.
            llama = self._open(min(len(self.prompt.encode()) + tokens + 16, _LARGEST_GUESS))
            self._read_prompt(llama)
            if llama.context < self.context:
                llama = self._open(self.context)
            steps = []
            for step in write(llama, self.prompt_ids, self.length):
                steps.append(step)
                progress(f"{self.model.path.name}: reference, token {len(steps)} of {self.length}")
            self.steps = steps
        except StoppedError as stopped:
            self.failure = stopped.run
            self._blame_file(stopped.run)

    def text_of(self, tokens: Sequence[int]) -> str:
        assert self._llama is not None
        # The token in front keeps a first space, which some tokenisers would drop.
        alone, joined = (
            self._llama.ask(action="detokenise", ids=[self.model.plain_token, *rest]).extra.get("text", "")
            for rest in ((), tokens)
        )
        return str(joined).removeprefix(alone)

    def _open(self, context: int) -> Llama:
        if refusal := self.target.refusal(self.model):
            raise StoppedError(Run(refusal))
        if self._llama:
            self.target.release(self._llama.files)
        self._llama = self.target.open(self.model, context)
        sound(Run(self._llama.loaded))
        return self._llama

    def _read_prompt(self, llama: Llama) -> None:
        told = sound(self.target.tokenise(llama, self.prompt)).extra
        self.prompt_ids, self.literal_ids = told["ids"], told["literal"]
        count, context = len(self.prompt_ids), self.model.context
        if not count:
            raise UsageError("The prompt makes no tokens. Give some text with --prompt.")
        if context and count >= context:
            raise UsageError(
                f"The prompt is too long: it has {count:,} tokens, and the model's context holds {context:,}, "
                "with what it generates."
            )
        self.length = min(self.wanted, context - count) if context else self.wanted

    def _blame_file(self, run: Run) -> None:
        """A file that llama.cpp refuses is bad input, and no fault of a target."""
        model, refused = self.model, load_error(run.evidence)
        if "unknown model architecture" in refused if refused else not (run.loaded.ok or model.known_architecture):
            raise UsageError(
                f"{model.path.name} has an unknown architecture, '{model.architecture}'. "
                "If it is a new one, a newer llama.cpp may know it."
            )
        if refused and not self.target.on_gpu:
            raise UsageError(f"llama.cpp cannot load {model.path.name}: {refused}.")
