"""The texts that the reference and each target wrote, added to a pipeline's result."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from parity.records.generation import Candidate, FirstDifference, GeneratedText, Generation
from parity.records.jobs import Array
from parity.records.pipeline import REFERENCE
from parity.records.results import Result
from parity.workflows.pipelines.function.flat_values import ROOT
from parity.workflows.pipelines.function.passes import Passes
from parity.workflows.pipelines.function.trace import Trace
from parity.workflows.pipelines.generate.decoder import LOGITS, last_row


def with_texts(passes: Passes, tokenizer: Any, prompt: str, prompt_ids: Sequence[int], notes: Sequence[str]) -> Result:
    traces = {REFERENCE: passes.recording, **passes.end_to_end}
    texts = tuple(_text(name, trace, passes.recording, tokenizer) for name, trace in traces.items() if trace.returned)
    *steps, last = passes.result.cases
    last = last.with_details(generation=Generation(prompt, tuple(prompt_ids), texts))
    return replace(passes.result, cases=(*steps, last), notes=(*passes.result.notes, *notes))


def _tokens(trace: Trace) -> tuple[int, ...]:
    return tuple(map(int, (trace.returned or {})[ROOT]))


def _text(name: str, trace: Trace, recording: Trace, tokenizer: Any) -> GeneratedText:
    tokens = _tokens(trace)
    # The first step reads the whole prompt, and the second is the first with one token: both compile shaders.
    times = [call.run.ms or 0.0 for call in trace.calls[2:] or trace.calls]
    return GeneratedText(
        target=name,
        text=tokenizer.decode(list(tokens), skip_special_tokens=False),
        tokens=tokens,
        tokens_per_second=1e3 * len(times) / sum(times) if sum(times) else None,
        first_difference=_first_difference(trace, recording, tokenizer),
    )


def _first_difference(trace: Trace, recording: Trace, tokenizer: Any) -> FirstDifference | None:
    pairs = enumerate(zip(_tokens(recording), _tokens(trace), strict=False))
    position, tokens = next(((at, pair) for at, pair in pairs if pair[0] != pair[1]), (0, None))
    if tokens is None:
        return None
    rows = [last_row((each.calls[position].run.outputs or {})[LOGITS]) for each in (recording, trace)]
    expected, got = (
        Candidate(token, tokenizer.decode([token], skip_special_tokens=False), *(_score(row, token) for row in rows))
        for token in tokens
    )
    return FirstDifference(position, expected, got)


def _score(row: Array, token: int) -> float | None:
    return float(row[token]) if token < len(row) else None
