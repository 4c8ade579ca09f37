"""The findings that put a ruling into words. Nothing here decides anything."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

from parity.judge import limits
from parity.judge.facts import NodeRef
from parity.judge.output import OutputFacts
from parity.judge.rules import Reason
from parity.records.lists import first_few
from parity.records.results import Finding

_TURN_REPLAY_ON = "Run `parity check` on the .onnx file, with replay on, to name the node; or set --rtol and --atol."
_AVOID_THE_OVERFLOW = "Keep that node and those after it in float32, or scale its input."
IS_REFERENCE = Finding(
    "is-reference",
    "error",
    "This target is the reference itself, so its agreement is no evidence.",
    "Name only the other targets with -t, or pick another --reference.",
)
ONLY_WHEN_EXPOSED = Finding(
    "exposed-run",
    "warning",
    "With its inner tensors exposed the model went wrong, though each node is right alone. "
    "That does not show in the outputs of the graph that you run.",
    "Check again whenever the model's graph or weights change.",
)


def imprecise(nodes: Sequence[NodeRef], *, far_off: bool = False) -> Finding:
    listed = first_few([str(node) for node in nodes], 3)
    if far_off:
        message = f"Wrong values hardly show in these outputs. They come from {listed}."
        fix = "Other inputs or weights may show them. `--replay always` makes it a failure."
        return Finding("imprecise", "warning", message, fix)
    message = f"Half precision loses more than usual in {listed}, but other errors outweigh that."
    return Finding("imprecise", "warning", message, "Nothing needs doing. `--replay always` makes it a failure.")


def reference_differs(relative_l2: Mapping[str, float]) -> Finding:
    """For stored outputs that the CPU contradicts. status.py makes it an error if one of them fails."""
    names = ", ".join(f"'{name}' (relative L2 error {error:.2g})" for name, error in relative_l2.items())
    message = f"The CPU provider contradicts the stored {names}: that much is the model's doing, and no target's."
    fix = "Check that the stored outputs are this model's, and how it was converted."
    return Finding("reference-differs", "warning", message, fix)


def _needs_context(output: OutputFacts) -> Finding:
    """It names no node: a fault in a copy or a reused buffer shows at whichever sound node reads it."""
    seen_in_replay = output.replay.right_alone.nodes
    where = "shows only among other nodes" if seen_in_replay else "goes when inner tensors are exposed"
    message = f"Each node is right alone, and the fault {where}: fusion, a copy or buffer reuse is at fault."
    return Finding("needs-context", "error", message, "Report it, with the subgraph that --repro DIR saves.")


def _overflow(output: OutputFacts) -> Finding:
    node = output.replay.overflow
    message = (
        f"{node} overflows to infinity: its result is too large for its type. The model is at fault, and no kernel. "
        "The CPU hides it by computing float16 in float32."
    )
    return Finding("overflow", "error", message, _AVOID_THE_OVERFLOW)


def _nan(output: OutputFacts) -> Finding:
    source = output.replay.nan_sources[output.name]
    message = f"NaN begins in {source}. What a GPU makes of NaN is unspecified, so the outputs differ."
    return Finding("nan", "error", message, "Remove the NaN at its source. No kernel is to blame.")


def _step(output: OutputFacts) -> Finding:
    message = (
        f"{output.replay.step} turns a rounding difference in its input into a jump in its output. "
        "The model is at fault, and no kernel."
    )
    return Finding("amplified", "error", message, "Move its input off the edge, or compute that part in integers.")


def _unexplained(output: OutputFacts) -> Finding:
    every_node_was_tried = output.was_replayed and not output.replay.untried.nodes
    if output.noise and not output.random:
        error = f"The relative L2 error of '{output.name}' is {output.relative_l2:.2g}"
        message = f"{error}, past what rounding does to this model."
    elif every_node_was_tried:
        message = f"No node is wrong on its own inputs, yet '{output.name}' differs by more than rounding explains."
    else:
        message = "Outputs differ by more than rounding explains."
    if every_node_was_tried:
        return Finding("unexplained", "error", message, "Check the reference, and the nodes that replay skipped.")
    return Finding("unexplained", "error", message, _TURN_REPLAY_ON if output.facts.replay is None else "")


def _stored_output_unchecked(output: OutputFacts) -> Finding:
    message = (
        f"'{output.name}' differs from the stored one by {output.error:.1e}. "
        "The CPU gave no result, so it is unknown whether rounding moves this model that far."
    )
    return Finding("no-reference", "error", message, "Set --rtol and --atol.")


def _no_replay(output: OutputFacts) -> Finding:
    who = "this model" if output.sensitive else "half precision"
    message = f"Outputs differ by {output.error:.1e}. Rounding can move {who} that far, so only replay can tell."
    return Finding("no-replay", "error", message, _TURN_REPLAY_ON)


def _node_skipped(output: OutputFacts) -> Finding:
    skipped = output.replay.skipped[output.name]
    message = (
        f"Outputs differ by {output.error:.1e}, which passes only if every node is right. "
        f"Replay skipped {NodeRef(skipped.node, skipped.op)}, as {skipped.reason}."
    )
    if overflow := output.replay.overflow:
        return Finding("no-replay", "error", f"{message} {overflow} overflows to infinity.", _AVOID_THE_OVERFLOW)
    return Finding("no-replay", "error", message, "Set --rtol and --atol.")


def _random(output: OutputFacts) -> Finding:
    depends = f"Outputs depend on random or unordered nodes ({', '.join(output.traits.random_nodes[:4])})"
    if output.was_replayed:
        return Finding("random-operator", "info", f"{depends}, so replay alone decided.")
    return Finding("random-operator", "error", f"{depends}.", "Turn replay on.")


def _amplified(output: OutputFacts) -> Finding:
    message = f"No node is at fault, but this model amplifies rounding: '{output.name}' drifts by {output.error:.2g}."
    if router := output.replay.routers.get(output.name):
        message += f" The drift begins at {router}, which picks each token's experts."
    if output.noise and limits.measured_envelope(output.noise) is None:
        message += " It drifts too far by itself to have an envelope, so replay and the outputs' magnitude decided."
    return Finding("amplified", "warning", message, "Judge it by its task's own metric, or set --rtol and --atol.")


# The other reasons get no finding here. A culprit is a record of its own, a contradicted stored output has
# `reference_differs` whatever the ruling, and a step that did not run leaves the note `incomplete`.
_FINDINGS: dict[Reason, Callable[[OutputFacts], Finding]] = {
    Reason.WRONG_AMONG_OTHER_NODES: _needs_context,
    Reason.RIGHT_WHEN_EXPOSED: _needs_context,
    Reason.OVERFLOW: _overflow,
    Reason.NAN: _nan,
    Reason.STEP: _step,
    Reason.UNEXPLAINED: _unexplained,
    Reason.STORED_OUTPUT_UNCHECKED: _stored_output_unchecked,
    Reason.NO_REPLAY: _no_replay,
    Reason.NODE_SKIPPED: _node_skipped,
    Reason.RANDOM: _random,
    Reason.AMPLIFIED: _amplified,
}


def finding_for(reason: Reason, output: OutputFacts) -> Finding | None:
    return _FINDINGS[reason](output) if reason in _FINDINGS else None
