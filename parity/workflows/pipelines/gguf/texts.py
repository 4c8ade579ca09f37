"""The texts that the sides wrote by themselves. They are shown, and decide nothing."""

from __future__ import annotations

from collections.abc import Sequence

from parity.records.generation import Candidate, FirstDifference, GeneratedText, Generation
from parity.workflows.pipelines.gguf.reference import Reference
from parity.workflows.pipelines.gguf.steps import tokens_per_second
from parity.workflows.pipelines.gguf.target_run import TargetRun


def generation(reference: Reference, target_runs: Sequence[TargetRun]) -> Generation:
    tokens = tuple(reference.tokens)
    texts = [GeneratedText("reference", reference.text_of(tokens), tokens, tokens_per_second(reference.steps))]
    texts += [
        GeneratedText(
            target_run.spec,
            reference.text_of(target_run.own_tokens),
            tuple(target_run.own_tokens),
            tokens_per_second(target_run.steps),
            _first_difference(reference, target_run),
        )
        for target_run in target_runs
        if target_run.own_tokens is not None
    ]
    return Generation(reference.prompt, tuple(reference.prompt_ids), tuple(texts), "log-probability")


def _first_difference(reference: Reference, target_run: TargetRun) -> FirstDifference | None:
    if target_run.parted_at is None:
        return None
    theirs, ours = reference.steps[target_run.parted_at].scores, target_run.steps[target_run.parted_at].scores
    expected, got = (
        Candidate(token, reference.text_of([token]), theirs.of(token), ours.of(token))
        for token in (theirs.best, ours.best)
    )
    return FirstDifference(target_run.parted_at, expected, got)
