"""How near an export is to its original. A case keeps this in `details.fidelity`."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import ClassVar

EXPORT = "export"  # A result reports the export's own fidelity as a target of this name.


@dataclass(frozen=True)
class Likeness:
    """How near one output of an export is to the original's."""

    name: str
    cosine: float
    top1: float | None = None  # The share of rows whose largest element is the same one.
    rows: int = 0
    classes: bool = False  # Whether it looks like class scores.
    magnitude: float = 1.0  # Its norm over the original's, to which a cosine is blind.
    defect: str = ""  # Why the two cannot be compared, such as another shape.
    correlation: float | None = None  # The cosine once the means are taken off. None for a constant or a few numbers.
    spread: float | None = None  # Its standard deviation over the original's.


@dataclass(frozen=True)
class Fidelity:
    """How near an export is to its original on one data set, with both run on the CPU."""

    original: str
    cosine: float
    outputs: tuple[Likeness, ...]
    targets: dict[str, float] = field(default_factory=dict)  # The worst cosine of each target's own outputs, by spec.
    lossy: bool = True  # False where it has its original's precision, in weights and in arithmetic.


@dataclass(frozen=True)
class TextPair:
    """What a language model and its export each wrote, on their own, after one prompt."""

    prompt: str
    original: str
    export: str


@dataclass(frozen=True)
class NextTokens:
    """A language model's next-token distributions against its original's, where both are fed the original's tokens."""

    DERIVED: ClassVar = ("faithful",)  # Properties that are written to the JSON too.

    original: str
    tokens: int  # How many positions were compared.
    mean_kl: float  # KL(original || export), in nats.
    worst_kl: float
    top1: float  # The share of positions at which both find the same token likeliest.
    perplexity_ratio: float  # The export's perplexity on those tokens, over the original's.
    cosine: float  # The worst, of the logits without their means. It decides nothing.
    max_kl: float  # The limit of `mean_kl`.
    texts: tuple[TextPair, ...] = ()

    @property
    def faithful(self) -> bool:
        return self.mean_kl <= self.max_kl


def too_unlike(cosine: float, least: float) -> str:
    """It follows an output's name."""
    return f"has a cosine similarity of {cosine_text(cosine)} (1 is identical), below {least:g}"


def cosine_text(cosine: float | None) -> str:
    """A cosine to four decimals, rounded down, so that none seems to meet a limit that it misses."""
    if cosine is None:
        return "-"
    ten_thousandths = round(cosine * 1e4, 3)  # Or a product that falls just short of a whole number would lose one.
    return f"{math.floor(ten_thousandths) / 1e4:.4f}"
