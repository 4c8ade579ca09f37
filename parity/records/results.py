"""What a check gives back. The field names are the JSON contract."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Literal

from parity.records.details import Details
from parity.records.errors import ParityError
from parity.records.generation import Generation
from parity.records.pipeline import Pipeline
from parity.records.serial import NOT_STORED, Document
from parity.records.status import EXIT_CODES, WORST_FIRST, Status, worst

Severity = Literal["info", "warning", "error"]
CpuReason = Literal["shape arithmetic", "no kernel", "unsupported type", "forced"]
Defect = Literal["missing", "shape", "type", "nan", "infinity", "integers"]
InputSource = Literal["file", "caller", "made-up"]
INCOMPLETE = "Incomplete: "  # Begins the note of a result from which cases are missing.


@dataclass(frozen=True)
class Finding:
    code: str
    severity: Severity
    message: str
    fix: str = ""
    evidence: tuple[str, ...] = ()
    echoes: tuple[str, ...] = ()  # Later errors that follow from this one.


def worst_first(findings: Iterable[Finding]) -> tuple[Finding, ...]:
    return tuple(sorted(findings, key=lambda finding: ("error", "warning", "info").index(finding.severity)))


@dataclass(frozen=True)
class Adapter:
    description: str
    software: bool
    features: tuple[str, ...] = ()
    vendor: str = ""
    limits: dict[str, int] = field(default_factory=dict)
    architecture: str = ""
    subgroup_sizes: tuple[int, ...] = ()  # The least and the most, where a browser tells them.
    withheld: tuple[str, ...] = ()  # The features that the device which it plays does not have.


@dataclass(frozen=True)
class Needs:
    """What a model asks of a device. Sizes are in bytes."""

    features: tuple[str, ...] = ()  # Those that its shaders use. It does without `subgroups` where there are none.
    largest_buffer: int = 0
    largest_binding: int = 0
    storage_buffers: int = 0  # The most in one shader.
    peak_bytes: int = 0  # Of the buffers that its shaders use, held at once.
    widest: str = ""  # The shader or node that binds the most buffers.


@dataclass(frozen=True)
class Source:
    """Where a node comes from in PyTorch. What the exporter did not leave is None."""

    file: str | None = None
    line: int | None = None
    code: str | None = None
    module: str | None = None  # Its path from the exported module, as `stages.0.conv`.


@dataclass(frozen=True)
class CpuNode:
    node: str
    op: str
    reason: CpuReason
    types: tuple[str, ...] = ()
    source: Source | None = None


@dataclass(frozen=True)
class Placement:
    on_provider: int
    on_cpu: int
    cpu_nodes: tuple[CpuNode, ...] = ()
    provider: str = ""

    @property
    def all_on_cpu(self) -> bool:
        return self.on_provider == 0 and self.on_cpu > 0

    @property
    def beyond_shapes(self) -> tuple[CpuNode, ...]:
        return tuple(node for node in self.cpu_nodes if node.reason != "shape arithmetic")


@dataclass(frozen=True)
class Element:
    index: tuple[int, ...]
    got: int | float
    expected: int | float
    text: str = ""  # Both values in words, as JSON cannot tell NaN from infinity.


@dataclass(frozen=True)
class Histogram:
    """`counts[i]` elements have an error above `edges[i - 1]`, up to `edges[i]`. The last bin is open."""

    edges: tuple[float, ...]
    counts: tuple[int, ...]


@dataclass(frozen=True)
class Heatmap:
    """The largest error in each cell. A misplaced NaN or infinity is not finite."""

    cells: tuple[tuple[float, ...], ...]
    layout: Literal["last-axis", "wrapped"]  # Columns run along the last axis, or the flat tensor is wrapped.


@dataclass(frozen=True)
class OutputDiff:
    name: str
    status: Status
    error: float | None = None  # None where the tensors cannot be laid over each other.
    max_abs: float | None = None
    worst_index: tuple[int, ...] | None = None
    dtype: str = ""
    shape: tuple[int, ...] = ()
    defect: Defect | None = None  # A difference that rounding never excuses.
    note: str = ""
    share_off: float = 0.0
    cosine: float | None = None
    top_class_agrees: bool | None = None
    within_tolerance: bool | None = None  # None where the user set no limit.
    worst: tuple[Element, ...] = ()
    histogram: Histogram | None = None
    heatmap: Heatmap | None = None
    share_inexact: float = 0.0  # Of elements that are off by more than a thousandth of their own size.
    relative_l2: float | None = None
    magnitude: float | None = None  # Its norm, as a ratio to the reference's.
    envelope: float | None = None  # For a sensitive output: the relative L2 error that rounding may cause.


@dataclass(frozen=True)
class TensorInfo:
    name: str
    dtype: str
    shape: tuple[int, ...]


@dataclass(frozen=True)
class InputInfo:
    name: str
    dtype: str
    shape: tuple[int, ...]
    source: InputSource
    sha256: str


@dataclass(frozen=True)
class Culprit:
    target: str
    node: str
    op: str
    reason: str = ""
    attributes: dict[str, Any] = field(default_factory=dict)
    inputs: tuple[TensorInfo, ...] = ()
    output: str = ""
    worst: Element | None = None
    share_off: float | None = None
    repro: str | None = None
    within: tuple[str, ...] = ()  # The If, Loop, Scan or function calls around it, outermost first.
    throws: bool = False  # Or does not load, as opposed to giving wrong values.
    source: Source | None = None


@dataclass(frozen=True)
class SkippedNode:
    node: str
    op: str
    reason: str


@dataclass(frozen=True)
class DriftPoint:
    """How far a node's output is from the CPU's own, with the error of all earlier nodes in it."""

    position: int
    node: str
    op: str
    error: float


@dataclass(frozen=True)
class Replay:
    judged: int
    skipped: tuple[SkippedNode, ...] = ()
    drift: tuple[DriftPoint, ...] = ()
    subgraph: tuple[str, ...] = ()  # With `needs-context`: the fewest nodes found that still fail.


@dataclass(frozen=True)
class WayOut:
    """The mildest change of a session's options that was run and passed; or another target that passed."""

    cpu_nodes: tuple[str, ...] = ()
    opt_level: str | None = None
    target: str | None = None
    naming: str | None = None  # Where the model leaves `cpu_nodes` unnamed: a command that writes it with the names.


@dataclass(frozen=True)
class TargetResult:
    spec: str
    id: str
    status: Status
    known: bool = False
    adapter: Adapter | None = None
    placement: Placement | None = None
    outputs: tuple[OutputDiff, ...] = ()
    replay: Replay | None = None
    findings: tuple[Finding, ...] = ()
    runtime: str = ""  # The import or package that the target stands for, and where it came from.
    options: dict[str, Any] = field(default_factory=dict)
    run_ms: float | None = None
    way_out: WayOut | None = None
    runs_on: str = ""  # `runtime` in a few words.
    releases: dict[str, str] = field(default_factory=dict)  # Of ONNX Runtime's packages.
    browser: str = ""  # Its name and version.
    played_as: str | None = None  # The device that this row plays. Its spec and id end in " as NAME".
    needs: Needs | None = None  # Only a page can measure them.
    tensors: Mapping[str, Any] | None = field(default=None, repr=False, compare=False, metadata=NOT_STORED)

    @property
    def worst_error(self) -> float | None:
        return max((output.error for output in self.outputs if output.error is not None), default=None)


@dataclass(frozen=True)
class Pair:
    a: str
    b: str
    status: Status
    outputs: tuple[OutputDiff, ...] = ()


@dataclass(frozen=True)
class CaseResult:
    DERIVED: ClassVar = ("verdict",)

    name: str
    data_set: int
    reference: str  # "stored", "cpu", a target's id, or "none".
    inputs: tuple[InputInfo, ...]
    targets: tuple[TargetResult, ...]
    pairs: tuple[Pair, ...] = ()
    culprits: tuple[Culprit, ...] = ()
    notes: tuple[str, ...] = ()
    details: Details = field(default_factory=Details)
    versions: dict[str, str] = field(default_factory=dict)  # Its own, where results of several runs were merged.
    operators: tuple[str, ...] = ()  # All that the model has.
    arguments: tuple[str, ...] = ()  # Its path and flags for a command, but for -t. Empty if it was given in memory.

    @property
    def verdict(self) -> Status:
        return worst(target.status for target in self.targets)

    def with_details(self, **changes: Any) -> CaseResult:
        return replace(self, details=replace(self.details, **changes))


@dataclass(frozen=True)
class SiteVisit:
    """The device that opened an exported site, as its browser tells it."""

    device: str  # As "Pixel 8, Android 15".
    browser: str
    gpu: str  # Empty without WebGPU.
    user_agent: str
    time: str  # By the device's clock, in UTC, as "2026-05-01T09:30:00Z".
    summary: str  # All that in words. It is among the result's notes too.


@dataclass(frozen=True, repr=False)
class Result(Document):
    """Every case of one run. `targets`, `pairs` and `culprits` are those of the worst case."""

    kind: ClassVar = "check"
    DERIVED: ClassVar = ("verdict",)

    cases: tuple[CaseResult, ...]
    versions: dict[str, str] = field(default_factory=dict)
    command: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    missing: tuple[str, ...] = ()  # Which cases were not run, in sentences. With any, the result is no pass.
    shards: tuple[str, ...] = ()  # The parts of a suite that it holds, as "1/4". Empty where it is whole.
    visits: tuple[SiteVisit, ...] = ()  # Where it comes from exported sites.

    @classmethod
    def _upgraded(cls, data: dict[str, Any]) -> dict[str, Any]:
        """Adds `missing` and `shards` to a result of release 0.1, which had them in its notes alone."""
        if "missing" in data:
            return data
        notes = [note for note in data.get("notes", ()) if isinstance(note, str)]
        missing = [note for note in notes if note.startswith(INCOMPLETE)]
        shards = []
        for note in notes:
            if own := re.fullmatch(r"This is shard (\d+/\d+)\.", note):
                shards.append(own[1])
        for note in missing:
            shards += _shards_merged(note)
        return {**data, "missing": missing, "shards": shards}

    @property
    def verdict(self) -> Status:
        return self._worst(case.verdict for case in self.cases)

    @property
    def exit_code(self) -> int:
        """The exit code of the worst status, among those that no baseline knows."""
        statuses = (target.status for case in self.cases for target in case.targets if not target.known)
        return EXIT_CODES[self._worst(statuses)]

    def _worst(self, statuses: Iterable[Status]) -> Status:
        """The worst of the statuses, and at best `untestable` if cases are missing."""
        return worst((*statuses, "untestable" if self.missing else "match"))

    @property
    def ok(self) -> bool:
        return self.exit_code == 0

    @property
    def worst_case(self) -> CaseResult:
        return min(self.cases, key=lambda case: WORST_FIRST.index(case.verdict))

    @property
    def targets(self) -> tuple[TargetResult, ...]:
        return self.worst_case.targets

    @property
    def pairs(self) -> tuple[Pair, ...]:
        return self.worst_case.pairs

    @property
    def culprits(self) -> tuple[Culprit, ...]:
        return self.worst_case.culprits

    @property
    def pipeline(self) -> Pipeline | None:
        return next((case.details.pipeline for case in self.cases if case.details.pipeline), None)

    @property
    def generation(self) -> Generation | None:
        return next((case.details.generation for case in self.cases if case.details.generation), None)

    def __repr__(self) -> str:
        return f"<Result {self.verdict}, {len(self.cases)} case(s)>"


def _shards_merged(note: str) -> list[str]:
    """The shards that a merged result holds, from its note on those that it lacks."""
    lacking = re.findall(r"\d+/\d+", note)
    if "no result was given for shard" not in note or not lacking:
        return []
    count = int(lacking[0].partition("/")[2])
    every_shard = (f"{index}/{count}" for index in range(1, count + 1))
    return [shard for shard in every_shard if shard not in lacking]


class ParityAssertionError(ParityError, AssertionError):
    """A check did not pass. The message is the report."""

    def __init__(self, report: str, result: Result | None = None) -> None:
        super().__init__(report)
        self.result = result


class Interrupted(KeyboardInterrupt):
    """Ctrl-C or SIGTERM ended a suite. `result` has the cases that had finished, and says which are missing."""

    def __init__(self, result: Result, exit_code: int) -> None:
        super().__init__()
        self.result = result
        self.exit_code = exit_code
