"""The texts that the reference and the targets generated. Reports show them, but no status depends on them."""

from __future__ import annotations

from collections.abc import Sequence

from parity.records.generation import Candidate, FirstDifference, GeneratedText, Generation
from parity.workflows.pipelines.gguf.reference import ReferenceRun
from parity.workflows.pipelines.gguf.steps import tokens_per_second
from parity.workflows.pipelines.gguf.target_run import TargetRun


def generation(reference: ReferenceRun, target_runs: Sequence[TargetRun]) -> Generation:
    tokens = tuple(reference.tokens)
    texts = [GeneratedText("reference", reference.text_of(tokens), tokens, tokens_per_second(reference.steps))]
    for target_run in target_runs:
        if target_run.own_tokens is None:
            continue
        text = GeneratedText(
            target=target_run.spec,
            text=reference.text_of(target_run.own_tokens),
            tokens=tuple(target_run.own_tokens),
            tokens_per_second=tokens_per_second(target_run.steps),
            first_difference=_first_difference(reference, target_run),
        )
        texts.append(text)
    return Generation(reference.prompt, tuple(reference.prompt_ids), tuple(texts), "log-probability")


def _first_difference(reference: ReferenceRun, target_run: TargetRun) -> FirstDifference | None:
    position = target_run.diverged_at
    if position is None:
        return None
    expected = reference.steps[position].scores
    got = target_run.steps[position].scores

    def candidate(token: int) -> Candidate:
        return Candidate(token, reference.text_of([token]), expected.of(token), got.of(token))

    return FirstDifference(position, candidate(expected.best), candidate(got.best))
