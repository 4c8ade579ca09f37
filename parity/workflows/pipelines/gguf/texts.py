"""The texts that the sides wrote by themselves. They are shown, and decide nothing."""

from __future__ import annotations

from collections.abc import Sequence

from parity.records.generation import Candidate, FirstDifference, GeneratedText, Generation
from parity.workflows.pipelines.gguf.reference import Reference
from parity.workflows.pipelines.gguf.steps import tokens_per_second
from parity.workflows.pipelines.gguf.trial import Trial


def generation(reference: Reference, trials: Sequence[Trial]) -> Generation:
    tokens = tuple(reference.tokens)
    texts = [GeneratedText("reference", reference.text_of(tokens), tokens, tokens_per_second(reference.steps))]
    texts += [
        GeneratedText(
            trial.spec,
            reference.text_of(trial.own_tokens),
            tuple(trial.own_tokens),
            tokens_per_second(trial.steps),
            _first_difference(reference, trial),
        )
        for trial in trials
        if trial.own_tokens is not None
    ]
    return Generation(reference.prompt, tuple(reference.prompt_ids), tuple(texts), "log-probability")


def _first_difference(reference: Reference, trial: Trial) -> FirstDifference | None:
    if trial.parted_at is None:
        return None
    theirs, ours = reference.steps[trial.parted_at].scores, trial.steps[trial.parted_at].scores
    expected, got = (
        Candidate(token, reference.text_of([token]), theirs.of(token), ours.of(token))
        for token in (theirs.best, ours.best)
    )
    return FirstDifference(trial.parted_at, expected, got)
