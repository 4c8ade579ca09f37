"""An exported site: what `parity export` says of it, and the plan that its page follows."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, ClassVar

from parity.records.graph import NodeFacts, Noise, Traits
from parity.records.results import Finding, InputInfo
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
class SiteTarget:
    spec: str
    id: str
    runtime: str
    provider: str
    bundle: str
    wasm_paths: dict[str, str]


@dataclass(frozen=True)
class RecordedRun:
    """The run of a target that is no browser, made when the site was exported."""

    id: str
    status: Status  # Of its outputs against the reference.
    outputs: str


@dataclass(frozen=True)
class SiteDataSet:
    number: int
    inputs: tuple[InputInfo, ...]
    feeds: str
    reference: str
    expected: str | None
    noise: dict[str, Noise] | None  # Of the sensitive outputs. None where it could not be measured.
    recorded: tuple[RecordedRun, ...]
    findings: tuple[Finding, ...]
    contradicted: dict[str, float] | None  # As in `Expected`.
    notes: tuple[str, ...]


@dataclass(frozen=True)
class SiteCase:
    name: str
    load: dict[str, Any]  # The header of its `load` job.
    timeout: float
    allow_fallback: str
    rtol: dict[str, float]
    atol: dict[str, float]
    forced_to_cpu: tuple[str, ...]
    traits: Traits
    nodes: tuple[NodeFacts, ...]
    data_sets: tuple[SiteDataSet, ...]


@dataclass(frozen=True)
class Plan:
    python: str
    targets: tuple[SiteTarget, ...]
    cases: tuple[SiteCase, ...]
    versions: dict[str, str]
    notes: tuple[str, ...]
