"""From facts to a status. docs/verdict.md gives the steps in words."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from parity.judge import limits
from parity.judge.compare import distance_of
from parity.records.graph import Traits
from parity.records.jobs import Array, Tensors
from parity.records.results import Finding, OutputDiff, Placement
from parity.records.status import Status, worst

# Failures that say what this machine lacks, and nothing about the model or the runtime.
UNTESTABLE_CODES = frozenset({"no-browser", "no-provider", "no-adapter", "no-webgpu", "jspi-missing", "shader-f16"})


@dataclass(frozen=True)
class NodeRef:
    name: str
    op: str

    def __str__(self) -> str:
        return f"{self.op} '{self.name}'"


@dataclass(frozen=True)
class ReplayFacts:
    culprits: int = 0  # Without those that reach only outputs which the user's own limits judge.
    needs_context: bool = False
    overflow: NodeRef | None = None  # The first node that made an infinity of finite inputs.
    unjudged: NodeRef | None = None  # A node that replay had to skip, and at which the drift leaps.
    step: NodeRef | None = None  # Where the drift begins, if that is a step operator other than a quantiser.


@dataclass(frozen=True)
class Decision:
    status: Status
    outputs: tuple[OutputDiff, ...]
    findings: tuple[Finding, ...] = ()


def open_outputs(outputs: Sequence[OutputDiff], traits: Traits) -> list[OutputDiff]:
    """Those that differ, and that neither the user's limit nor randomness accounts for."""
    return [
        output
        for output in outputs
        if output.status != "match" and output.within_tolerance is None and output.name not in traits.random_outputs
    ]


def decide(
    outputs: Sequence[OutputDiff], traits: Traits, replay: ReplayFacts | None = None, movement: float = 0.0
) -> Decision:
    """`replay` is None where none was possible or wanted."""
    unsettled = open_outputs(outputs, traits)
    random = [output for output in outputs if output.name in traits.random_outputs and output.status != "match"]
    envelope = limits.envelope(traits, movement)
    statuses: dict[str, Status] = {}
    findings: list[Finding] = []
    if replay and (replay.culprits or replay.needs_context):
        return Decision("mismatch", tuple(outputs))
    if unsettled:
        status, findings = _without_culprit(unsettled, envelope, replay)
        for output in unsettled:
            inside = not output.defect and (envelope is None or distance_of(output) <= envelope)
            statuses[output.name] = "rounding" if inside and envelope is not None else status
    if random:
        statuses |= dict.fromkeys((output.name for output in random), "rounding" if replay else "untestable")
        findings.append(_random_finding(traits, replayed=replay is not None))
    decided = tuple(replace(output, status=statuses.get(output.name, output.status)) for output in outputs)
    return Decision(worst(output.status for output in decided), decided, tuple(findings))


def _without_culprit(
    outputs: Sequence[OutputDiff], envelope: float | None, replay: ReplayFacts | None
) -> tuple[Status, list[Finding]]:
    error = max(map(distance_of, outputs))
    exact_parts_agree = not any(output.defect for output in outputs)
    if exact_parts_agree and envelope is not None and error <= envelope:
        return "rounding", []
    if exact_parts_agree and envelope is None:
        if replay is None:
            message = f"Outputs differ by {error:.1e}. Rounding can move this model that far, so only replay can tell."
            return "untestable", [Finding("no-replay", "error", message, _REPLAY_FIX)]
        if replay.unjudged:
            message = f"Outputs differ by {error:.1e}, from {replay.unjudged} on, which replay could not judge."
            return "untestable", [Finding("no-replay", "error", message, "Set --rtol and --atol.")]
        if replay.step is None and replay.overflow is None:
            message = f"Every node is right, but this model amplifies rounding: its outputs drift by {error:.1e}."
            fix = "Judge it by its task's own metric, or set --rtol and --atol."
            return "rounding", [Finding("amplified", "warning", message, fix)]
    return "mismatch", [_reason(replay)]


_REPLAY_FIX = "Run `parity check` on the .onnx file, with replay on, to name the node; or set --rtol and --atol."


def _reason(replay: ReplayFacts | None) -> Finding:
    if replay is None:
        return Finding("unexplained", "error", "Outputs differ by more than rounding explains.", _REPLAY_FIX)
    if replay.overflow:
        message = (
            f"Every node is right, but {replay.overflow} overflows to infinity. The CPU hides that by computing wider."
        )
        return Finding(
            "overflow", "error", message, "Keep that node and those after it in float32, or scale its input."
        )
    if replay.step:
        message = f"Every node is right, but {replay.step} turns a rounding difference into a jump."
        return Finding("amplified", "error", message, "Move its input off the edge, or compute that part in integers.")
    message = "No node is wrong on its own inputs, yet outputs differ by more than rounding explains."
    return Finding("unexplained", "error", message, "Check the reference, and the nodes that replay skipped.")


def _random_finding(traits: Traits, *, replayed: bool) -> Finding:
    names = ", ".join(traits.random_nodes[:4])
    if replayed:
        return Finding(
            "random-operator",
            "info",
            f"Outputs depend on random or unordered nodes ({names}), so replay alone decided.",
        )
    return Finding(
        "random-operator", "error", f"Outputs depend on random or unordered nodes ({names}).", "Turn replay on."
    )


def failure_status(findings: Sequence[Finding], *, unavailable: bool = False) -> Status | None:
    """For the findings of a run. None where the run counts."""
    cause = next((finding for finding in findings if finding.severity == "error"), None)
    if cause is None:
        return None
    return "untestable" if unavailable or cause.code in UNTESTABLE_CODES else "error"


def exceeds_allowance(placement: Placement, allowed: str) -> bool:
    return {
        "none": placement.on_cpu > 0,
        "shape": bool(placement.beyond_shapes) or placement.all_on_cpu,
        "some": placement.all_on_cpu,
        "all": False,
    }[allowed]


def pair_outputs(outputs: Sequence[OutputDiff], traits: Traits, *, both_pass: bool) -> tuple[OutputDiff, ...]:
    """Two targets against each other. Where each passed against the reference, what parts them is rounding."""
    if both_pass:
        return tuple(replace(each, status="rounding") if each.status != "match" else each for each in outputs)
    return decide(outputs, traits).outputs


def says_nothing(reference: Tensors) -> bool:
    """Whether every output is empty or all NaN, so that any result would pass."""
    return all(_all_nan(reference[name]) for name in reference)


def _all_nan(array: Array) -> bool:
    return array.size == 0 or bool(array.flat[0] != array.flat[0] and (array != array).all())
