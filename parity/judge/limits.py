"""How far healthy runs differ. docs/verdict.md says how these were fitted."""

from __future__ import annotations

from parity.records.graph import Traits

MATCH = 1e-4
FLOAT32_ENVELOPE = 5e-3
FLOAT16_ENVELOPE = 0.25
MASK_BELOW = -1e4  # Attention masks hold such values, which would hide every other element's error.
CLOSER_WHEN_EXPOSED = 100
MODEL_MOVEMENTS = 8  # A model may drift so many times as far as nudging its inputs moves it on the CPU.


def base_envelope(traits: Traits) -> float:
    return FLOAT16_ENVELOPE if traits.half_precision else FLOAT32_ENVELOPE


def envelope(traits: Traits, movement: float = 0.0) -> float | None:
    """None for a sensitive model."""
    limit = base_envelope(traits)
    return None if traits.quantises or movement * MODEL_MOVEMENTS > limit else limit
