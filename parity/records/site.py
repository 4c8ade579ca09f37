"""An exported site: what `parity export` says of it, and the plan that its page follows."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, ClassVar

from parity.records.jobs import TensorSpec
from parity.records.results import Finding, InputSource
from parity.records.serial import Document
from parity.records.status import Status


@dataclass(frozen=True)
class Export(Document):
    kind: ClassVar = "export"

    path: str
    cases: tuple[str, ...]
    targets: tuple[str, ...]  # The ids of those that a visitor's browser runs.
    files: int
    bytes: int
    precompiled: bool
    notes: tuple[str, ...] = ()


# In what follows, a file is named by its URL from the page. Tensors lie in frames of the job protocol.


@dataclass(frozen=True)
class RuntimeFiles:
    bundle: str
    wasm: str
    loader: str | None  # None where the bundle holds it.


@dataclass(frozen=True)
class SiteTarget:
    """What the export knows of a target, in the names that `Target` has for it."""

    spec: str
    id: str
    runtime: str
    runs_on: str
    provider: str
    releases: dict[str, str]
    can_force_cpu: bool
    divides_concat: bool
    binds_in_parts: bool
    through_transformers: bool
    unfed_types: tuple[str, ...]
    advice: tuple[Finding, ...]
    files: RuntimeFiles | None  # None for one that ran when the site was made.


@dataclass(frozen=True)
class RecordedRun:
    """The run of a target that is no browser, made when the site was exported."""

    target: SiteTarget
    status: Status  # Of its outputs against the reference.
    outputs: str


@dataclass(frozen=True)
class SiteDataSet:
    number: int
    feeds: str
    sources: dict[str, InputSource]
    reference: str
    expected: str | None
    recorded: tuple[RecordedRun, ...]
    findings: tuple[Finding, ...]
    contradicted: dict[str, float] | None  # As in `Expected`.
    notes: tuple[str, ...]


@dataclass(frozen=True)
class SiteModel:
    """A `Model`, taken apart."""

    file: str  # What a worker loads.
    graph: str  # The model without its large weights, which is what Python parses.
    weight_files: dict[str, str]  # By location.
    loaded_weights: tuple[str, ...]  # The locations that `file` itself names.
    size: int
    unnamed: tuple[str, ...]
    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]


@dataclass(frozen=True)
class SiteCase:
    DERIVED: ClassVar = ("files",)

    name: str
    model: SiteModel
    options: dict[str, Any]  # Those fields of `Options` that decide how it is run and judged.
    targets: tuple[SiteTarget, ...]
    data_sets: tuple[SiteDataSet, ...]

    @property
    def files(self) -> tuple[str, ...]:
        """Those of its model and its tensors."""
        names = [self.model.file, self.model.graph, *self.model.weight_files.values()]
        for data_set in self.data_sets:
            names += [data_set.feeds, data_set.expected or "", *(run.outputs for run in data_set.recorded)]
        return tuple(filter(None, dict.fromkeys(names)))


@dataclass(frozen=True)
class SitePlan:
    python: str
    cpu: SiteTarget  # The page downloads it only if nodes must be replayed.
    cases: tuple[SiteCase, ...]
    versions: dict[str, str]
    notes: tuple[str, ...]
