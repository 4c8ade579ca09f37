"""Generated texts, as the last case of `parity generate` holds them in `details.generation`."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Candidate:
    """A token, and its score on each side. A score is None where that side did not tell it."""

    token: int
    text: str
    reference: float | None
    target: float | None


@dataclass(frozen=True)
class FirstDifference:
    position: int  # Among the generated tokens, from 0.
    expected: Candidate  # The reference's choice.
    got: Candidate


@dataclass(frozen=True)
class GeneratedText:
    target: str  # The spec as typed, or "reference".
    text: str
    tokens: tuple[int, ...]
    tokens_per_second: float | None = None
    first_difference: FirstDifference | None = None


@dataclass(frozen=True)
class Generation:
    prompt: str
    prompt_tokens: tuple[int, ...]
    texts: tuple[GeneratedText, ...]  # The reference's comes first. A target that could not run has none.
    scores: str = "logit"  # Or "log-probability".
