"""What `parity perf` measures."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, ClassVar

from parity.records.changes import Change
from parity.records.results import Adapter, Finding, InputInfo, Placement, Source
from parity.records.serial import Document
from parity.records.status import EXIT_CODES, Status, worst


@dataclass(frozen=True)
class OperatorTime:
    """The time of one operator's nodes in one run. On a GPU, `host_ms` is only the time to queue the work."""

    op: str
    provider: str
    nodes: int
    host_ms: float
    gpu_ms: float | None = None  # None where the runtime has no timestamps.


@dataclass(frozen=True)
class NodeTime:
    """A node's time in one run, as OperatorTime has it."""

    DERIVED: ClassVar = ("ms",)

    node: str
    op: str
    provider: str
    host_ms: float
    gpu_ms: float | None = None
    source: Source | None = None

    @property
    def ms(self) -> float:
        """The GPU's time where it is known, and else the host's."""
        return self.host_ms if self.gpu_ms is None else self.gpu_ms


@dataclass(frozen=True)
class ModuleTime:
    """The time of a PyTorch module's nodes in one run, with those of the modules inside it."""

    module: str
    nodes: int
    ms: float


@dataclass(frozen=True)
class TargetTiming:
    spec: str
    id: str
    status: Status
    create_ms: float | None
    first_run_ms: float | None
    median_ms: float | None
    p95_ms: float | None
    iterations: int = 0
    software: bool = False  # Such times say nothing about a GPU.
    adapter: Adapter | None = None
    placement: Placement | None = None
    profile: tuple[OperatorTime, ...] = ()
    findings: tuple[Finding, ...] = ()
    runtime: str = ""
    options: dict[str, Any] = field(default_factory=dict)
    peak_gpu_bytes: int | None = None  # Of the buffers held at once. Only a page can count them.
    nodes: tuple[NodeTime, ...] = ()
    modules: tuple[ModuleTime, ...] = ()
    gpu_wait_ms: float | None = None  # How long nodes on the CPU waited for the GPU's results, in a profiled run.
    releases: dict[str, str] = field(default_factory=dict)  # Of ONNX Runtime's packages.
    played_as: str | None = None


@dataclass(frozen=True)
class Timing(Document):
    kind: ClassVar = "perf"
    DERIVED: ClassVar = ("verdict",)

    name: str
    targets: tuple[TargetTiming, ...]
    inputs: tuple[InputInfo, ...] = ()
    versions: dict[str, str] = field(default_factory=dict)
    download_bytes: int | None = None  # Of the model with its weights.
    changes: tuple[Change, ...] = ()  # Since the baseline.
    arguments: tuple[str, ...] = ()  # As a case of `check` has them.
    untested: tuple[str, ...] = ()  # Why this run cannot show that nothing got worse since the baseline.

    @property
    def verdict(self) -> Status:
        return worst(target.status for target in self.targets)

    @property
    def exit_code(self) -> int:
        """Non-zero only if a target has no times, or is worse or lost since the baseline. Wrong values do not count."""
        if any(change.direction == "worse" for change in self.changes):
            return 1
        untimed = [target.status for target in self.targets if target.median_ms is None]
        if any(status != "untestable" for status in untimed):
            return EXIT_CODES["error"]
        return EXIT_CODES["untestable"] if untimed or self.untested else 0
