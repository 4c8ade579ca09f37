"""Node replay: run the target with its inner tensors exposed, and judge each node on its own inputs."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property

import numpy as np
import onnx

from parity.graph.inline import Inlined, own_name
from parity.judge.blocks import identical
from parity.judge.compare import common_distances, distance_and_spread
from parity.judge.facts import Exposed, NodeRef
from parity.judge.nodes import Allowance, Fault, find_fault
from parity.locate import operators, unspecified
from parity.locate.drift import Drift
from parity.locate.node_judge import NodeJudge
from parity.locate.reference import Reference, lenient
from parity.locate.retry import attempt
from parity.locate.suspect import SuspectNode, describe, ref_of
from parity.locate.unspecified import NodeRun
from parity.model import walk
from parity.model.model import Model
from parity.model.traits import RANDOM_OPS, is_random
from parity.records.jobs import Job, Run, SessionOptions, Tensors
from parity.records.results import Replay, SkippedNode
from parity.targets.base import Target

RANDOM = "random"  # The reason for which a random node is skipped.
_USUAL_TYPES = ("float32", "float16", "int64", "int32", "int8", "uint8", "bool")


@dataclass
class Replayed:
    """What replay has found so far, in the model as it ran."""

    flat: Inlined
    always_follows_drift: bool = True  # Else only once there is a suspect. It costs a third of the time.
    expected: Tensors = field(default_factory=dict)  # The outputs that each exposed run is to be held against.
    judged: int = 0
    skipped: list[SkippedNode] = field(default_factory=list)
    suspects: list[SuspectNode] = field(default_factory=list)
    saturated: list[NodeRef] = field(default_factory=list)  # Nodes that the reference gets wrong.
    exposed: dict[str, Exposed] = field(default_factory=dict)  # Of the outputs in `expected`.

    @property
    def model(self) -> Model:
        return self.flat.model

    @cached_property
    def drift(self) -> Drift:
        return Drift(self.flat)

    def note_exposed_run(self, outputs: Tensors) -> None:
        """Measured at once, as a long prompt's logits are too large to keep for every slice."""
        for name, right in self.expected.items():
            error, relative_l2, _ = distance_and_spread(outputs[name], right)
            common = common_distances(outputs[name], right)
            earlier = self.exposed.get(name, Exposed(error, relative_l2, common))
            self.exposed[name] = Exposed(
                least_error=min(earlier.least_error, error),
                worst_relative_l2=max(earlier.worst_relative_l2, relative_l2),
                least_common=tuple(map(min, earlier.least_common, common)),
            )

    def skipped_before(self, outputs: Iterable[str]) -> dict[str, SkippedNode]:
        """For each of the outputs, the first node before it that was skipped and could hide a fault.

        A random node cannot be judged at all. One that only moves tensors counts where the drift leaps at it.
        """
        skipped = [each for each in self.skipped if each.reason != RANDOM]
        moving = {each.node for each in skipped if each.op in operators.CONTAINER_MOVES}
        computing = {each.node for each in skipped} - moving
        reasons = {own_name(each.node): each.reason for each in reversed(skipped)}
        first = {}
        for output in outputs if skipped else ():
            node = self.drift.first_of([output], among=computing) or self.drift.first_leap([output], among=moving)
            if node:
                first[output] = SkippedNode(node.name, node.op, reasons[node.name])
        return first

    def record(self, subgraph: Collection[str]) -> Replay:
        suspects = [own_name(each.node.name) for each in self.suspects]
        skipped = dict.fromkeys(replace(each, node=own_name(each.node)) for each in self.skipped)
        return Replay(self.judged, tuple(skipped), self.drift.points({*subgraph, *suspects}))


def replay(
    reference: Reference, target: Target, feeds: Tensors, options: SessionOptions, found: Replayed
) -> Run | None:
    """Adds to `found`. Gives the run that threw, if the target cannot run with its tensors exposed."""
    options = lenient(options, reference.model)
    slices = reference.slices(feeds)
    for nodes in slices:
        if thrown := _replay_slice(reference, target, nodes, feeds, options, found, keep=len(slices) == 1):
            return thrown
    return None


def _replay_slice(
    reference: Reference,
    target: Target,
    nodes: Sequence[onnx.NodeProto],
    feeds: Tensors,
    options: SessionOptions,
    found: Replayed,
    *,
    keep: bool,
) -> Run | None:
    """A function of its own, so that a slice's tensors go before the next one's come. `keep`: its sessions stay."""
    exposed, run = _run_exposed(reference, target, reference.around(nodes, target), feeds, options)
    outputs = run.sound_outputs
    if outputs is None:
        return run
    if not keep:
        target.release(exposed.files)
    found.note_exposed_run(outputs)
    tensors = {**feeds, **outputs}
    judge_nodes(reference, nodes, tensors, found, target.id)
    if found.always_follows_drift or found.suspects:
        references_own = reference.exposed(reference.around(nodes, reference.runtime))
        found.drift.follow(nodes, tensors, {**feeds, **(reference.run(references_own, feeds) or {})})
        if not keep:
            reference.runtime.release(references_own.files)
    return None


def _run_exposed(
    reference: Reference, target: Target, names: set[str], feeds: Tensors, options: SessionOptions
) -> tuple[Model, Run]:
    exposed = reference.exposed(names)
    run = attempt(target, Job(reference.hold(target, exposed), feeds, options))
    if not run.loaded.ok:  # Some fusions forget that a tensor is an output.
        run = attempt(target, Job(exposed.files, feeds, replace(options, opt_level="disabled")))
    if run.sound_outputs is None and (rare := names & _of_rare_types(reference)):
        exposed = reference.exposed(names - rare)
        run = attempt(target, Job(reference.hold(target, exposed), feeds, options))
    return exposed, run


def _of_rare_types(reference: Reference) -> set[str]:
    """The tensors of a rare type, and what is made of them. A build may rely on the optimiser to remove their casts."""
    rare = {name for name, dtype in reference.types().items() if dtype not in _USUAL_TYPES}
    return rare.union(*(node.output for node in reference.model.nodes if rare.intersection(node.input)))


def judge_nodes(
    reference: Reference, nodes: Sequence[onnx.NodeProto], tensors: Tensors, found: Replayed, target: str
) -> None:
    """Judges the nodes whose inputs and outputs are in `tensors`, and notes why the others are skipped."""
    nodes = [node for node in nodes if node.name not in found.flat.glue]
    reasons = {node.name: _why_skipped(reference.model, node, tensors) for node in nodes}
    expected = reference.replay([node for node in nodes if reasons[node.name] in ("", RANDOM)], tensors)
    sums = [node for node in nodes if node.op_type in operators.SUMS and not reasons[node.name]]
    absolute = cache(lambda: reference.replay(sums, tensors, absolute=True))  # In half precision, most need it.
    for node in nodes:
        run = NodeRun(reference, node, tensors, expected)
        wrong, skipped_because = _judge_node(run, reasons[node.name], absolute, found)
        if wrong:
            found.suspects.append(_suspect(run, target, *wrong))
        if skipped_because:
            found.skipped.append(SkippedNode(node.name, node.op_type, skipped_because))
        else:
            found.judged += 1
        found.drift.note_overflow(node, tensors)


def _why_skipped(model: Model, node: onnx.NodeProto, tensors: Tensors) -> str:
    if is_random(model, node):
        return RANDOM
    fed = all(name in tensors or name in model.constants for name in walk.reads(node))
    if fed and any(name in tensors for name in node.output):
        return ""
    return "its tensors cannot be read back"


def _judge_node(
    run: NodeRun, skipped_because: str, absolute: Callable[[], Tensors], found: Replayed
) -> tuple[tuple[str, Fault] | None, str]:
    """The node's wrong output with its fault, if it has one; and why its values were not judged, if they were not."""
    if skipped_because == RANDOM and run.node.op_type in RANDOM_OPS:
        return _malformed(run), RANDOM
    if skipped_because:
        return None, skipped_because
    if not all(name in run.expected for name in run.outputs):
        return None, "the reference cannot run it on these inputs"
    if all(identical(run.tensors[name], run.expected[name]) for name in run.outputs):
        return None, ""
    wrong = NodeJudge(run, absolute).fault()
    if wrong is None or _is_right_another_way(run, absolute, found):
        return None, ""
    inputs = _those_of(walk.reads(run.node), run.tensors)
    if undefined := unspecified.why_undefined(inputs, after_overflow=bool(found.drift.overflows)):
        found.drift.note_nan(run.node, run.tensors)
        return None, undefined
    return wrong, ""


def _is_right_another_way(run: NodeRun, absolute: Callable[[], Tensors], found: Replayed) -> bool:
    for latitude in unspecified.latitudes_of(run.node):
        other = latitude.other_way(run) if latitude.other_way else None
        if other and NodeJudge(other, absolute).fault() is None:
            if latitude is unspecified.SATURATION:
                found.saturated.append(ref_of(run.node))
            return True
    return False


def _malformed(run: NodeRun) -> tuple[str, Fault] | None:
    """Random values must still have the CPU's shape, and be finite."""
    for name, expected in _those_of(run.outputs, run.expected).items():
        if fault := find_fault(np.isfinite(run.tensors[name]), np.isfinite(expected), Allowance()):
            return name, Fault("values that are not finite" if fault.worst else fault.reason)
    return None


def _suspect(run: NodeRun, target: str, output: str, fault: Fault) -> SuspectNode:
    """Its tensors are copied, so that the run's large buffer can go."""
    got = _those_of(run.outputs, run.tensors)
    complete = got.keys() <= run.expected.keys()
    return SuspectNode(
        node=run.node,
        inputs=_copied(_those_of(walk.reads(run.node), run.tensors)),
        fault=describe(run.reference.model, run.node, run.tensors, target, output, fault),
        got=_copied(got),
        expected=_copied(unspecified.nearest_right(run, run.expected)) if complete else {},
    )


def _those_of(names: Iterable[str], tensors: Tensors) -> Tensors:
    return {name: tensors[name] for name in names if name in tensors}


def _copied(tensors: Tensors) -> Tensors:
    return {name: array.copy() for name, array in tensors.items()}
