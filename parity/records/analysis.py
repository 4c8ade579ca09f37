"""What `parity analyze` finds: where each node would run, with nothing compared."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import ClassVar, Literal

from parity.records.results import Adapter, CpuReason, Finding, Needs, Placement
from parity.records.serial import Document
from parity.records.status import EXIT_CODES, Status, worst


@dataclass(frozen=True)
class Fallback:
    """The nodes of one operator that are on the CPU for one reason."""

    op: str
    reason: CpuReason
    nodes: tuple[str, ...]
    fix: str


@dataclass(frozen=True)
class Crossing:
    """A copy that the runtime put between the provider and the CPU. One to the CPU also waits for the GPU."""

    tensor: str
    to: Literal["cpu", "provider"]


@dataclass(frozen=True)
class TargetAnalysis:
    spec: str
    id: str
    placement: Placement | None
    failure: Status | None = None  # `untestable` or `error` where there is no placement.
    adapter: Adapter | None = None
    fallbacks: tuple[Fallback, ...] = ()
    crossings: tuple[Crossing, ...] = ()
    findings: tuple[Finding, ...] = ()
    runtime: str = ""
    played_as: str | None = None
    needs: Needs | None = None  # On WebGPU. Estimated from the graph, in which a size that stays free counts as 1.


@dataclass(frozen=True)
class Difference:
    """A node that some targets keep on the CPU, and others do not."""

    node: str
    op: str
    on_cpu: tuple[str, ...]
    not_on_cpu: tuple[str, ...]


@dataclass(frozen=True)
class Analysis(Document):
    kind: ClassVar = "analyze"

    name: str
    targets: tuple[TargetAnalysis, ...]
    differences: tuple[Difference, ...] = ()
    findings: tuple[Finding, ...] = ()  # Those of the model, and each target's once.
    versions: dict[str, str] = field(default_factory=dict)

    @property
    def exit_code(self) -> int:
        """The exit code of the worst failure. A target too old for the model's opset is an answer, not one."""
        too_new = [t for t in self.targets if any(finding.code == "model-version" for finding in t.findings)]
        return EXIT_CODES[worst(t.failure for t in self.targets if t.failure and t not in too_new)]
