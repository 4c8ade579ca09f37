"""How far healthy runs differ. docs/reference/performance.md says how these were fitted."""

from __future__ import annotations

from parity.records.graph import Noise, Traits

MATCH = 1e-4
OWN_SIZE, INEXACT_SHARE = 1e-3, 0.01  # More elements than that, off by more than that, may hide behind large ones.
FLOAT32_ENVELOPE = 5e-3
FLOAT16_ENVELOPE = 0.25
MASK_BELOW = -1e4  # Attention masks hold such values, which would hide every other element's error.
CLOSER_WHEN_EXPOSED = 100
FAR_NEARER = 10
MODEL_MOVEMENTS = 8  # A model may drift so many times as far as nudging its inputs moves it on the CPU.
DRIFTS, LARGEST_ENVELOPE = 4, 0.5
NEAR_THE_CAP = LARGEST_ENVELOPE / 2
MAGNITUDES = 2


def base_envelope(traits: Traits, output: str) -> float:
    return FLOAT16_ENVELOPE if output in traits.half_outputs else FLOAT32_ENVELOPE


def measured_envelope(noise: Noise) -> float | None:
    """Of the relative L2 error. None where rounding alone comes so near the cap that only replay can judge."""
    return None if noise.drift > NEAR_THE_CAP else min(DRIFTS * noise.drift, LARGEST_ENVELOPE)
