"""The texts that the reference and each target wrote, added to a pipeline's result."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from parity.records.generation import Candidate, FirstDifference, GeneratedText, Generation
from parity.records.pipeline import REFERENCE
from parity.records.results import Result
from parity.workflows.pipelines.function.flat_values import ROOT
from parity.workflows.pipelines.function.passes import Passes
from parity.workflows.pipelines.function.trace import Call, Trace
from parity.workflows.pipelines.generate.decoder import last_row
from parity.workflows.pipelines.generate.fidelity import ExportVerdict


def with_texts(
    passes: Passes, tokenizer: Any, prompt: str, prompt_ids: Sequence[int], notes: Sequence[str], *, scores: str
) -> Result:
    """Return the pipeline's result, with the generated texts in the details of its last case, the free run."""
    traces = {REFERENCE: passes.recording, **passes.free_runs}
    finished = {name: trace for name, trace in traces.items() if trace.returned}
    texts = tuple(_generated_text(name, trace, passes.recording, tokenizer, scores) for name, trace in finished.items())
    *steps, last = passes.result.cases
    last = last.with_details(generation=Generation(prompt, tuple(prompt_ids), texts))
    return replace(passes.result, cases=(*steps, last), notes=(*passes.result.notes, *notes))


def with_export(result: Result, export: ExportVerdict) -> Result:
    """Return the result with the export's own row in its last case."""
    *steps, last = result.cases
    last = replace(last, targets=(*last.targets, export.row)).with_details(next_tokens=export.measured)
    return replace(result, cases=(*steps, last))


def _tokens(trace: Trace) -> tuple[int, ...]:
    returned = trace.returned or {}
    return tuple(int(token) for token in returned[ROOT])


def _generated_text(name: str, trace: Trace, recording: Trace, tokenizer: Any, scores: str) -> GeneratedText:
    tokens = _tokens(trace)
    return GeneratedText(
        target=name,
        text=tokenizer.decode(list(tokens), skip_special_tokens=False),
        tokens=tokens,
        tokens_per_second=_tokens_per_second(trace),
        first_difference=_first_difference(trace, recording, tokenizer, scores),
    )


def _tokens_per_second(trace: Trace) -> float | None:
    # The first step reads the whole prompt, and the second is the first with one token: both compile shaders.
    timed_calls = trace.calls[2:] or trace.calls
    total_ms = sum(call.run.ms or 0.0 for call in timed_calls)
    return 1e3 * len(timed_calls) / total_ms if total_ms else None


def _first_difference(trace: Trace, recording: Trace, tokenizer: Any, scores: str) -> FirstDifference | None:
    def candidate(token: int, position: int) -> Candidate:
        text = tokenizer.decode([token], skip_special_tokens=False)
        return Candidate(token, text, *(_score(each.calls[position], scores, token) for each in (recording, trace)))

    for position, (expected, got) in enumerate(zip(_tokens(recording), _tokens(trace), strict=False)):
        if expected != got:
            return FirstDifference(position, candidate(expected, position), candidate(got, position))
    return None


def _score(call: Call, scores: str, token: int) -> float | None:
    row = last_row((call.run.outputs or {})[scores])
    return float(row[token]) if token < len(row) else None
