"""What a workflow adds to a case's result, such as a pipeline's step or the test that made the check."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, fields
from typing import Any

from parity.records.fidelity import Fidelity, NextTokens
from parity.records.generation import Generation
from parity.records.pipeline import Pipeline
from parity.records.serial import to_plain


@dataclass(frozen=True)
class Coverage:
    """How many sets of inputs `--explore` tried, and what they spanned."""

    judged: int = 0
    refused: int = 0
    unjudged: int = 0
    unrepeated: int = 0
    sizes: dict[str, tuple[int, ...]] = field(default_factory=dict)  # By free dimension.
    values: tuple[str, ...] = ()


@dataclass(frozen=True)
class FailingInputs:
    """The inputs at which `--explore` found a target to fail."""

    target: str
    sizes: dict[str, int]
    values: str
    where: str


@dataclass(frozen=True)
class FaultKind:
    """What tells a fault that `fuzz` found from the others."""

    operators: tuple[str, ...]
    symptom: str
    conditions: tuple[str, ...] = ()


@dataclass(frozen=True)
class Details(Mapping[str, Any]):
    """As a mapping it is its own JSON, which leaves out the fields that are None."""

    path: str | None = None  # Where the case lies, from where the run started.
    test: str | None = None  # The id of the pytest test.
    run: str | None = None  # The pipeline's name, under which a baseline records its steps.
    origin: str | None = None  # The files that a merged case came from.
    operator: str | None = None  # What a conformance case tests.
    stage: str | None = None
    step: int | None = None  # Among the calls of that stage, from 1.
    call: int | None = None  # Among all calls, from 1.
    device: str | None = None  # "cpu" where the function asked for that, else "gpu".
    pipeline: Pipeline | None = None  # In the last case of a pipeline.
    generation: Generation | None = None  # In the last case of a generation.
    fidelity: Fidelity | None = None
    next_tokens: NextTokens | None = None  # In the last case of a generation that has an original.
    explored: Coverage | None = None
    found: FailingInputs | None = None
    cause: FaultKind | None = None
    saved: str | None = None  # The folder that `fuzz` saved the fault in.

    def __iter__(self) -> Iterator[str]:
        return (each.name for each in fields(self) if getattr(self, each.name) is not None)

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __getitem__(self, name: str) -> Any:
        if name not in list(self):
            raise KeyError(name)
        return to_plain(getattr(self, name))
