"""What `parity compare` finds of a model's exports."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import ClassVar

from parity.records.fidelity import NextTokens
from parity.records.results import Culprit, Finding, InputInfo
from parity.records.serial import Document
from parity.records.status import EXIT_CODES, passes, worst
from parity.records.timing import TargetTiming


@dataclass(frozen=True)
class ExportOnTarget(TargetTiming):
    DERIVED: ClassVar = ("first_result_ms",)

    cosine: float | None = None  # Of this target's outputs to the original's on the CPU.
    culprits: tuple[Culprit, ...] = ()

    @property
    def first_result_ms(self) -> float | None:
        return None if self.create_ms is None or self.first_run_ms is None else self.create_ms + self.first_run_ms


@dataclass(frozen=True)
class ComparedExport:
    DERIVED: ClassVar = ("ok",)

    name: str
    bytes: int
    cosine: float | None  # The worst over inputs and outputs, CPU against CPU. None where it could not be measured.
    targets: tuple[ExportOnTarget, ...]
    faithful: bool = False
    top1: float | None = None
    dtype: str | None = None  # What selects it in transformers.js.
    part: str = ""
    findings: tuple[Finding, ...] = ()
    arguments: tuple[str, ...] = ()  # As a case of `check` has them.
    next_tokens: NextTokens | None = None  # Of a language model. Then `cosine` and `top1` are those of its logits.

    @property
    def ok(self) -> bool:
        return self.faithful and all(passes(target.status) for target in self.targets)


@dataclass(frozen=True)
class Choice:
    """The advice for one part on one target. `name` is None where no export is right there."""

    spec: str
    name: str | None
    by_size: bool = False  # The adapter was a software one, whose times say little.


@dataclass(frozen=True)
class Part:
    """One of a model's graphs, such as its encoder, whose exports stand in for each other."""

    name: str
    reference: str
    choices: tuple[Choice, ...]
    inputs: tuple[InputInfo, ...] = ()  # Of the data set that was timed.
    language_model: bool = False  # Its exports were held against the original on prompts, and are listed by their KL.


@dataclass(frozen=True)
class Comparison(Document):
    kind: ClassVar = "compare"
    DERIVED: ClassVar = ("reference", "best")

    exports: tuple[ComparedExport, ...]
    parts: tuple[Part, ...] = ()
    versions: dict[str, str] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    command: tuple[str, ...] = ()

    @property
    def reference(self) -> str:
        return ", ".join(part.reference for part in self.parts)

    @property
    def best(self) -> dict[str, str]:
        """The exports to use, by target. A target is left out if some part has no export that is right on it."""
        names: dict[str, list[str | None]] = {}
        for part in self.parts:
            for choice in part.choices:
                names.setdefault(choice.spec, []).append(choice.name)
        return {spec: ", ".join(filter(None, each)) for spec, each in names.items() if all(each)}

    def exports_of(self, part: Part) -> list[ComparedExport]:
        return [export for export in self.exports if export.part == part.name]

    @property
    def exit_code(self) -> int:
        if any(not export.faithful and export.cosine is not None for export in self.exports):
            return 1
        statuses = [target.status for export in self.exports for target in export.targets]
        return EXIT_CODES[worst([*statuses, "match" if self.ok else "untestable"])]

    @property
    def ok(self) -> bool:
        return all(export.ok for export in self.exports)
