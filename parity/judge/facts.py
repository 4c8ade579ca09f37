"""All that a status rests on. A step that could not run leaves CANNOT_TELL in place of its result."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from typing import Final, Literal

from parity.diagnose.findings import diagnose
from parity.diagnose.placement import CPU, fallback_finding, read_placement
from parity.judge.compare import Tolerance, compare_all
from parity.judge.effect import Effect
from parity.records.codes import Property, codes_with
from parity.records.graph import NodeFacts, Noise, Traits
from parity.records.jobs import Expected, Run
from parity.records.results import Adapter, Finding, OutputDiff, Placement, SkippedNode
from parity.records.status import Status


class Answer(Enum):
    FAILS = auto()
    PASSES = auto()
    CANNOT_TELL = auto()


CANNOT_TELL: Final = Answer.CANNOT_TELL
Unknown = Literal[Answer.CANNOT_TELL]


@dataclass(frozen=True)
class NodeRef:
    name: str
    op: str

    def __str__(self) -> str:
        return f"{self.op} '{self.name}'"


@dataclass(frozen=True)
class Faults:
    """Nodes that were past their limit in replay, or at which a run threw, and what they do together."""

    nodes: tuple[NodeRef, ...] = ()
    effects: Mapping[str, Effect] = field(default_factory=dict)  # For each output downstream of them.
    in_half_precision: bool = False  # All are, so with no effect they are only imprecise. Never under --replay always.
    far_off: bool = False  # One of them is past half precision's narrow budget in its own output.


@dataclass(frozen=True)
class Exposed:
    """How far one output is off when inner tensors are exposed. Replay makes one such run for each slice."""

    least_error: float
    worst_relative_l2: float
    least_common: tuple[float, ...] = ()  # Of `common_distances`.


@dataclass(frozen=True)
class ReplayFacts:
    # The suspects, by what each did as a model of its own.
    confirmed: Faults = Faults()  # It failed.
    right_alone: Faults = Faults()  # It passed.
    untried: Faults = Faults()  # It could not be run.
    imprecise: tuple[NodeRef, ...] = ()  # It failed in half precision, and does little beside a node that is sure.
    # By output.
    exposed: Mapping[str, Exposed] = field(default_factory=dict)
    steadily_cured: frozenset[str] = frozenset()  # Its error goes with tensors exposed: locate/exposure.py.
    skipped: Mapping[str, SkippedNode] = field(default_factory=dict)  # A node before it that replay did not judge.
    cancelling: frozenset[str] = frozenset()  # Its drift begins at a right node with a result near zero.
    nan_sources: Mapping[str, str] = field(default_factory=dict)  # The weight, input or node where its NaN begins.
    routers: Mapping[str, NodeRef] = field(default_factory=dict)  # Where its drift begins, if that picks experts.
    # For all outputs that differ.
    overflow: NodeRef | None = None  # The first node that made an infinity of finite inputs.
    step: NodeRef | None = None  # Where the drift begins, if that is a step operator other than a quantiser.


@dataclass(frozen=True)
class Facts:
    traits: Traits | None  # None where the outputs have been judged by limits of their own, as a .gguf's are.
    outputs: tuple[OutputDiff, ...] = ()
    failure: Status | None = None  # Of the run itself.
    findings: tuple[Finding, ...] = ()
    placement: Placement | None = None
    placed: Status = "match"
    # "refused": it cannot run the model. "lost": it hung or died. "useless inputs": made-up ones test nothing.
    reference: Literal["known", "refused", "lost", "useless inputs"] = "known"
    # The stored outputs that the CPU contradicts, each with the CPU's relative L2 error.
    contradicted: Mapping[str, float] | Unknown = field(default_factory=dict)
    is_reference: bool = False  # The target itself computed the expected outputs, so they say nothing for it.
    agreement: Status | None = None  # With the other targets. It counts where there is no reference.
    replay: ReplayFacts | Unknown | None = None  # None where none was wanted or possible.
    noise: Mapping[str, Noise] | Unknown = field(default_factory=dict)  # Of the outputs that amplify rounding.
    order_dependent: bool = False  # Right as a fresh worker's first run, and wrong where it stands.


def facts_of(run: Run, expected: Expected, traits: Traits, tolerance: Callable[[str], Tolerance | None]) -> Facts:
    """What a run shows by itself."""
    findings = diagnose(run.evidence, run.loaded.adapter, half_precision=traits.half_precision)
    failure = failure_status(findings, run.loaded.adapter, unavailable=run.saw("unavailable"))
    if failure is None and run.outputs is None:
        failure = "error"
    compared = not failure and expected.state != "useless inputs"
    return Facts(
        traits,
        outputs=compare_all(run.outputs or {}, expected.outputs or {}, tolerance) if compared else (),
        failure=failure,
        findings=(*findings, *(expected.findings if failure != "untestable" else ())),
        reference=expected.state,
        contradicted=CANNOT_TELL if expected.contradicted is None else expected.contradicted,
    )


def failure_status(
    findings: Sequence[Finding], adapter: Adapter | None = None, *, unavailable: bool = False
) -> Status | None:
    """For the findings of a run. None where the run counts."""
    cause = next((finding for finding in findings if finding.severity == "error"), None)
    if cause is None:
        return None
    if adapter and cause.code in adapter.withheld and not unavailable:  # The device lacks it, and not this machine.
        return "error"
    return "untestable" if unavailable or cause.code in codes_with(Property.MACHINE_LACKS) else "error"


def with_placement(
    facts: Facts,
    run: Run,
    provider: str,
    nodes: Callable[[], Mapping[str, NodeFacts]],
    forced: Collection[str],
    allowed: str,
    *,
    refused: bool = False,
) -> Facts:
    """`refused`: the runtime would not load the model with CPU fallback switched off."""
    if not run.loaded.ok:
        return facts
    placement = read_placement(run.loaded, provider, nodes, forced)
    if facts.failure == "untestable" or (placement is None and (allowed == "all" or provider == CPU)):
        return replace(facts, placement=placement)
    if placement is None:
        message = "This runtime does not tell where the nodes ran, so it may have been the CPU."
        untold = Finding("no-placement", "error", message, "Use a newer build, or --allow-fallback all.")
        return replace(facts, placed="untestable", findings=(*facts.findings, untold))
    exceeds = refused or exceeds_allowance(placement, allowed)
    findings = (*facts.findings, *filter(None, [fallback_finding(placement, exceeds, allowed)]))
    return replace(facts, placement=placement, placed="fallback" if exceeds else "match", findings=findings)


def exceeds_allowance(placement: Placement, allowed: str) -> bool:
    return {
        "none": placement.on_cpu > 0,
        "shape": bool(placement.beyond_shapes) or placement.all_on_cpu,
        "some": placement.all_on_cpu,
        "all": False,
    }[allowed]
