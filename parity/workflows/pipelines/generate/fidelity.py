"""Is a language model's export still its original? Both run on the CPU, and the export is fed the original's tokens."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean
from typing import Any

from parity.checking.engine import Engine
from parity.judge import limits
from parity.judge.distributions import TokenDistance, is_distribution, token_distance
from parity.locate.outcome import incomplete
from parity.locate.reference import Reference
from parity.locate.retry import NoAnswerError
from parity.locate.unstable import SteadyRuns
from parity.model.spool import Spool
from parity.records.errors import UsageError
from parity.records.fidelity import EXPORT, NextTokens, TextPair
from parity.records.jobs import Tensors
from parity.records.options import Options
from parity.records.results import Finding, TargetResult
from parity.records.status import Status
from parity.workflows.pipelines.generate.decoder import Decoder, TokenSequence
from parity.workflows.pipelines.generate.folder import ModelFolder
from parity.workflows.pipelines.generate.prompt import encode_prompt

# A fact, an explanation, code and a story, as a model may keep one of them and lose another.
USUAL_PROMPTS = (
    "What is the capital of France, and what is it known for?",
    "Explain why the sky is blue.",
    "Write a Python function that reverses a string.",
    "Tell a short story about a fox and a lighthouse.",
)
USUAL_TOKENS = 32


@dataclass(frozen=True)
class Prompts:
    texts: Sequence[str] = USUAL_PROMPTS
    tokens: int = USUAL_TOKENS  # The most that follow each.
    chat: bool = True


@dataclass(frozen=True)
class ExportVerdict:
    """The export's own row, and the measurements behind it, if they could be made."""

    row: TargetResult
    measured: NextTokens | None = None


class _RefusedError(Exception):
    """The CPU gives no scores for one of the two models. The message is a finding's, and the cause its evidence."""


@dataclass(frozen=True)
class _Continuation:
    """What the original wrote after one prompt, with its scores before each token."""

    prompt: str
    prompt_tokens: Sequence[int]
    tokens: Sequence[int]
    scores: Sequence[Tensors]


class OriginalLanguageModel:
    """Writes its texts once, however many exports are held against it."""

    def __init__(self, engine: Engine, options: Options, name: str, folder: ModelFolder, prompts: Prompts) -> None:
        self.name = name
        self._engine = engine
        self._options = options
        self._prompts = prompts
        self._decoder = Decoder(folder, engine.read(folder.model, options))
        self._tokenizer = folder.tokenizer()
        self._prompt_tokens = [
            encode_prompt(folder, self._tokenizer, text, chat=prompts.chat)[0] for text in prompts.texts
        ]
        self._counts = [self._decoder.tokens_that_fit(tokens, prompts.tokens) for tokens in self._prompt_tokens]

    def require_same_vocabulary(self, export: ModelFolder) -> None:
        if export.root != self._decoder.folder.root and export.tokenizer().get_vocab() != self._tokenizer.get_vocab():
            raise UsageError(f"The reference {self.name} is not the original of {export.model}: their tokens differ.")

    def judge(self, export: Decoder, label: str) -> ExportVerdict:
        runtime = f"the CPU, against {self.name}"
        try:
            measured = self._measure(export, label)
        except NoAnswerError as error:
            finding = incomplete("Holding the export against its original", error)
        except _RefusedError as error:
            finding = Finding("no-reference", "error", str(error), "Check that model alone: -t cpu")
        else:
            finding = _finding(measured)
            return ExportVerdict(
                TargetResult(EXPORT, EXPORT, _status(measured), findings=(finding,), runtime=runtime), measured
            )
        return ExportVerdict(TargetResult(EXPORT, EXPORT, "untestable", findings=(finding,), runtime=runtime))

    def _measure(self, export: Decoder, label: str) -> NextTokens:
        continuations = self._continuations
        distances: list[TokenDistance] = []
        texts = []
        with _OnCpu(self._engine, self._options, export, "The export") as run:
            for number, written in enumerate(continuations, 1):
                self._engine.progress(f"{label}: prompt {number} of {len(continuations)}, against {self.name}")
                count = export.tokens_that_fit(written.prompt_tokens, len(written.tokens))
                own = self._distances(export, run, written, count)
                distances += own
                tokens = written.tokens[:count]
                if not all(each.same_top for each in own):
                    most = export.tokens_that_fit(written.prompt_tokens, self._prompts.tokens)
                    tokens = export.generate_greedily(run, written.prompt_tokens, most)
                texts.append(TextPair(written.prompt, self._text(written.tokens), self._text(tokens)))
        most_kl = limits.MEAN_KL if self._options.max_kl is None else self._options.max_kl
        return _summed_up(self.name, distances, texts, most_kl)

    def _distances(self, export: Decoder, run: _OnCpu, written: _Continuation, count: int) -> list[TokenDistance]:
        theirs = [scores["row"] for scores in written.scores[:count]]
        if export.model.files.key == self._decoder.model.files.key:
            return [token_distance(row, row) for row in theirs]
        sequence = TokenSequence(export, run)
        fed = [written.prompt_tokens, *([token] for token in written.tokens)]
        return [token_distance(sequence.feed(tokens), row) for tokens, row in zip(fed, theirs, strict=False)]

    @cached_property
    def _continuations(self) -> list[_Continuation]:
        spool = Spool()
        continuations: list[_Continuation] = []
        with _OnCpu(self._engine, self._options, self._decoder, f"The original, {self.name},") as run:
            for text, prompt_tokens, count in zip(self._prompts.texts, self._prompt_tokens, self._counts, strict=True):
                self._engine.progress(f"{self.name}: prompt {len(continuations) + 1} of {len(self._counts)}")
                continuations.append(self._continued(run, text, prompt_tokens, count, spool.keep))
        return continuations

    def _continued(
        self, run: _OnCpu, text: str, prompt_tokens: Sequence[int], count: int, keep: Callable[[Tensors], Tensors]
    ) -> _Continuation:
        sequence = TokenSequence(self._decoder, run)
        tokens: list[int] = []
        scores = []
        while len(tokens) < count and not (tokens and tokens[-1] in self._decoder.end_tokens):
            row = sequence.feed(tokens[-1:] or prompt_tokens)
            if not is_distribution(row):
                raise _RefusedError(f"The original, {self.name}, gives NaN on the CPU, so fidelity was not measured.")
            scores.append(keep({"row": row}))
            tokens.append(int(row.argmax()))
        return _Continuation(text, prompt_tokens, tokens, scores)

    def _text(self, tokens: Sequence[int]) -> str:
        return str(self._tokenizer.decode(list(tokens), skip_special_tokens=False))


class _OnCpu:
    """Runs a decoder's steps on the CPU, and releases it at the end."""

    def __init__(self, engine: Engine, options: Options, decoder: Decoder, who: str) -> None:
        self._reference = Reference(decoder.model, engine.pool.cpu_reference(options), options.replay_memory)
        self._runs = SteadyRuns(self._reference)
        self._who = who

    def __enter__(self) -> _OnCpu:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: Any) -> None:
        if kind is None:
            self._reference.close()
            self._reference.cpu.release(self._reference.model.files)

    def __call__(self, feeds: Tensors) -> Tensors:
        run = self._runs.run(feeds)
        if run.lost:
            raise NoAnswerError(run.failure)
        if run.sound_outputs is None:
            raise _RefusedError(f"{self._who} does not run on the CPU, so fidelity was not measured: {run.failure}")
        return run.sound_outputs


def _summed_up(original: str, distances: Sequence[TokenDistance], texts: Sequence[TextPair], most: float) -> NextTokens:
    added_surprise = fmean(each.added_surprise for each in distances)
    return NextTokens(
        original=original,
        tokens=len(distances),
        mean_kl=fmean(each.kl for each in distances),
        worst_kl=max(each.kl for each in distances),
        top1=fmean(each.same_top for each in distances),
        perplexity_ratio=math.exp(added_surprise) if added_surprise < limits.LARGEST_EXPONENT else math.inf,
        cosine=min(each.cosine for each in distances),
        max_kl=most,
        texts=tuple(texts),
    )


def _status(measured: NextTokens) -> Status:
    if not measured.faithful:
        return "mismatch"
    return "match" if measured.worst_kl <= limits.MATCH**2 else "rounding"


def _finding(measured: NextTokens) -> Finding:
    others = (
        f"The worst is {measured.worst_kl:.2g}, top-1 agreement {measured.top1:.1%}, "
        f"and perplexity {measured.perplexity_ratio:.3g} times the original's."
    )
    kl = f"the mean KL divergence over {measured.tokens:,} tokens is {measured.mean_kl:.2g}"
    if measured.faithful:
        return Finding("faithful-export", "info", f"Against {measured.original}, with both on the CPU: {kl}. {others}")
    message = (
        f"The export is not faithful to {measured.original}, with both on the CPU: {kl}, "
        f"past the limit of {measured.max_kl:g}. {others}"
    )
    fix = "Ship another export, or quantise to more bits or in smaller blocks. If its texts will do, raise --max-kl."
    return Finding("unfaithful-export", "error", message, fix)
