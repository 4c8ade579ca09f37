"""A pipeline as a whole, as the last case of its result holds it in `details.pipeline`."""

from __future__ import annotations

from dataclasses import dataclass, field

FREE_RUN = "free run"
FUNCTION = "function"  # In a transfer: the user's own code.
REFERENCE = "reference"  # Beside the specs of the targets.


@dataclass(frozen=True)
class StageSummary:
    name: str
    model: str
    device: str  # "cpu" where the function asked for that, else "gpu": the target's own provider.
    calls: int
    bytes_in: int
    bytes_out: int
    providers: dict[str, str] = field(default_factory=dict)  # Where it ran, by spec. Absent where that is not known.


@dataclass(frozen=True)
class Transfer:
    """What was fed to a stage: outputs of `source` passed on as they are, or arrays that the function made."""

    source: str
    destination: str
    bytes: int


@dataclass(frozen=True)
class Parting:
    """The call after which a free run left the reference's path."""

    stage: str
    step: int
    output: str
    margin: float | None  # The reference's gap between two choices, or else the largest difference in `output`.


@dataclass(frozen=True)
class Pipeline:
    name: str
    stages: tuple[StageSummary, ...]
    transfers: tuple[Transfer, ...] = ()
    returned: dict[str, str] = field(default_factory=dict)  # In short, by spec.
    parted: dict[str, Parting] = field(default_factory=dict)
