"""Node replay: run the target with its inner tensors exposed, and judge each node on its own inputs."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import cache

import numpy as np
import onnx

from parity.graph.inline import Inlined, own_name
from parity.judge.blocks import identical, is_float
from parity.judge.compare import distance
from parity.judge.facts import NodeRef
from parity.judge.limits import MASK_BELOW, MATCH, wide_budget
from parity.judge.nodes import Allowance, Fault, find_fault
from parity.locate import operators
from parity.locate.node_judge import NodeJudge, is_right_unsaturated
from parity.locate.reference import Reference, attempt, lenient
from parity.model import dtypes, walk
from parity.model.model import Model, attributes
from parity.model.traits import RANDOM_OPS, is_random, traits_of
from parity.records.jobs import Array, Job, Run, SessionOptions, Tensors
from parity.records.results import Culprit, DriftPoint, Replay, SkippedNode, TensorInfo
from parity.targets.base import Target

_DRIFT_POINTS = 300
_LEAP = 10
_RANDOM = "random"
_USUAL_TYPES = ("float32", "float16", "int64", "int32", "int8", "uint8", "bool")


@dataclass(frozen=True)
class Sighting:
    """A node that looks wrong, and what it was fed. One that was only near a throw has no `fault` yet."""

    node: onnx.NodeProto
    inputs: Tensors
    fault: Culprit | None = None
    got: Tensors = field(default_factory=dict)
    expected: Tensors = field(default_factory=dict)


@dataclass
class Replayed:
    """What replay has found so far, in the model as it ran."""

    flat: Inlined
    judged: int = 0
    skipped: list[SkippedNode] = field(default_factory=list)
    sightings: list[Sighting] = field(default_factory=list)
    saturated: list[NodeRef] = field(default_factory=list)  # Nodes that the reference gets wrong.
    drift: dict[str, float] = field(default_factory=dict)
    overflows: set[str] = field(default_factory=set)
    steps: set[str] = field(default_factory=set)
    exposed_outputs: list[Tensors] = field(default_factory=list)

    @property
    def model(self) -> Model:
        return self.flat.model

    def _envelope(self, outputs: Collection[str]) -> float:
        return min((wide_budget(traits_of(self.model), name).error for name in outputs), default=0.0)

    def overflow(self, outputs: Collection[str]) -> NodeRef | None:
        found = (node for node in walk.upstream(self.flat.flow, outputs) if node.name in self.overflows)
        return next((ref_of(node) for node in found), None)

    def step(self, outputs: Collection[str], *, anywhere: bool) -> NodeRef | None:
        """The step operator at which the drift of these outputs begins; or, with `anywhere`, the first to jump."""
        limit = self._envelope(outputs)
        drifting = [node for node in walk.upstream(self.flat.flow, outputs) if self.drift.get(node.name, 0) > limit]
        found = (node for node in (drifting if anywhere else drifting[:1]) if node.name in self.steps)
        return next((ref_of(node) for node in found), None)

    def unjudged_jump(self, outputs: Collection[str]) -> NodeRef | None:
        """A skipped node at which the drift leaps, so that nothing shows it to be rounding."""
        skipped = {each.node for each in self.skipped if each.reason != _RANDOM}
        before = self._envelope(outputs) / _LEAP
        for node in walk.upstream(self.flat.flow, outputs):
            drift = self.drift.get(node.name, 0.0)
            if node.name in skipped and drift > _LEAP * before:
                return ref_of(node)
            before = max(before, drift)
        return None

    def cancels(self, output: str) -> bool:
        """Whether the output's drift begins all at once, at a node that is right and was fed what the CPU was.

        That node's result is so near zero that its own rounding is large beside it, which nudging cannot show.
        """
        nodes, limit = walk.upstream(self.flat.flow, [output]), self._envelope([output])
        onset = next((node for node in nodes if self.drift.get(node.name, 0) > limit), None)
        not_right = {*(each.node for each in self.skipped), *(each.node.name for each in self.sightings)}
        if onset is None or onset.name in not_right:
            return False
        feeding = (node for node in nodes if not set(node.output).isdisjoint(walk.reads(onset)))
        return all(self.drift.get(node.name, math.inf) <= MATCH for node in feeding)

    def record(self, subgraph: Collection[str]) -> Replay:
        """A long drift is thinned out, but for the suspects and the nodes of the failing subgraph."""
        points = [
            DriftPoint(position, own_name(node.name), node.op_type, self.drift[node.name])
            for position, node in enumerate(self.model.nodes)
            if node.name in self.drift and node.name not in self.flat.glue
        ]
        stride = math.ceil(len(points) / _DRIFT_POINTS) or 1
        seen = {*subgraph, *(own_name(each.node.name) for each in self.sightings)}
        kept = {max(points[at : at + stride], key=lambda p: p.error).position for at in range(0, len(points), stride)}
        skipped = dict.fromkeys(replace(each, node=own_name(each.node)) for each in self.skipped)
        return Replay(self.judged, tuple(skipped), tuple(p for p in points if p.position in kept or p.node in seen))


def ref_of(node: onnx.NodeProto) -> NodeRef:
    return NodeRef(own_name(node.name), node.op_type)


def replay(
    reference: Reference, target: Target, feeds: Tensors, options: SessionOptions, found: Replayed
) -> Run | None:
    """Adds to `found`. Gives the run that threw, if the target cannot run with its tensors exposed."""
    options, slices = lenient(options, reference.model), reference.slices(feeds)
    for nodes in slices:
        names = reference.around(nodes, target)
        exposed = reference.exposed(names)
        run = attempt(target, Job(reference.hold(target, exposed), feeds, options))
        if not run.loaded.ok:  # Some fusions forget that a tensor is an output.
            run = attempt(target, Job(exposed.files, feeds, replace(options, opt_level="disabled")))
        if run.sound_outputs is None and (rare := names & _of_rare_types(reference)):
            exposed = reference.exposed(names - rare)
            run = attempt(target, Job(reference.hold(target, exposed), feeds, options))
        if (outputs := run.sound_outputs) is None:
            return run
        found.exposed_outputs.append({spec.name: outputs[spec.name].copy() for spec in reference.model.outputs})
        tensors = {**feeds, **outputs}
        judge_nodes(reference, nodes, tensors, found, target.id)
        own = reference.exposed(reference.around(nodes, reference.runtime))
        _trace(nodes, tensors, reference.run(own, feeds) or {}, found)
        if len(slices) > 1:
            target.release(exposed.files)
            reference.runtime.release(own.files)
    return None


def _of_rare_types(reference: Reference) -> set[str]:
    """With what is made of them. A build may lack such a type, and rely on the optimiser to remove its casts."""
    rare = {name for name, dtype in reference.types().items() if dtype not in _USUAL_TYPES}
    return rare.union(*(node.output for node in reference.model.nodes if rare.intersection(node.input)))


def judge_nodes(
    reference: Reference, nodes: Sequence[onnx.NodeProto], tensors: Tensors, found: Replayed, target: str
) -> None:
    """Judges the nodes whose inputs and outputs are in `tensors`, and notes why the others are skipped."""
    model, nodes = reference.model, [node for node in nodes if node.name not in found.flat.glue]
    reasons = {node.name: _why_not(model, node, tensors) for node in nodes}
    expected = reference.replay([node for node in nodes if reasons[node.name] in ("", _RANDOM)], tensors)
    sums = [node for node in nodes if node.op_type in operators.SUMS and not reasons[node.name]]
    absolute = cache(lambda: reference.replay(sums, tensors, absolute=True))  # In half precision, most need it.
    for node in nodes:
        names, reason = [name for name in walk.writes(node) if name in tensors], reasons[node.name]
        inputs = {name: tensors[name] for name in walk.reads(node) if name in tensors}
        wrong = _malformed(names, tensors, expected) if reason == _RANDOM and node.op_type in RANDOM_OPS else None
        if not reason and not all(name in expected for name in names):
            reason = "the reference cannot run it on these inputs"
        if not reason and not all(identical(tensors[name], expected[name]) for name in names):
            expected |= _as_left_open(model, node, tensors, expected)
            wrong = NodeJudge(reference, node, tensors, expected, absolute).fault()
            if wrong and (own := _without_dropped_nan(reference, names, tensors, expected)):
                wrong = NodeJudge(reference, node, tensors, {**expected, **own}, absolute).fault()
            if wrong and is_right_unsaturated(reference, node, tensors):
                found.saturated.append(ref_of(node))
                wrong = None
            if wrong and (reason := _excuse(inputs, after_overflow=bool(found.overflows))):
                wrong = None
        if wrong:
            fed, got, right = (
                {n: each[n].copy() for n in own if n in each}
                for each, own in ((inputs, inputs), (tensors, names), (expected, names))
            )
            found.sightings.append(Sighting(node, fed, describe(model, node, tensors, target, *wrong), got, right))
        if reason:
            found.skipped.append(SkippedNode(node.name, node.op_type, reason))
        else:
            found.judged += 1
        if _overflows(model, node, tensors):
            found.overflows.add(node.name)


def _as_left_open(model: Model, node: onnx.NodeProto, tensors: Tensors, expected: Tensors) -> dict[str, Array]:
    """Where an operator leaves elements unspecified, the target's own are as right as any."""
    masks = operators.UNSPECIFIED[node.op_type](model, node, tensors) if node.op_type in operators.UNSPECIFIED else {}
    return {n: np.where(mask, tensors[n], expected[n]) for n, mask in masks.items() if mask.shape == expected[n].shape}


def _without_dropped_nan(reference: Reference, names: Sequence[str], tensors: Tensors, expected: Tensors) -> Tensors:
    """The target's values in place of NaN, if the outputs are the same with either: exports guard a masked Softmax."""
    nan = {n: np.isnan(expected[n]) for n in names if is_float(expected[n]) and tensors[n].shape == expected[n].shape}
    own = {n: np.where(nan[n], tensors[n], expected[n]) for n in nan if not np.isnan(tensors[n][nan[n]]).all()}
    if not own:
        return {}
    ours, theirs = (reference.fed(values, tensors) for values in (own, {n: expected[n] for n in own}))
    outputs = [spec.name for spec in reference.model.outputs]
    return own if all(n in ours and n in theirs and identical(ours[n], theirs[n]) for n in outputs) else {}


def _malformed(names: Sequence[str], tensors: Tensors, expected: Tensors) -> tuple[str, Fault] | None:
    """Random values must still have the CPU's shape, and be finite."""
    for name in (name for name in names if name in expected):
        if fault := find_fault(np.isfinite(tensors[name]), np.isfinite(expected[name]), Allowance()):
            return name, Fault("values that are not finite" if fault.worst else fault.reason)
    return None


def _why_not(model: Model, node: onnx.NodeProto, tensors: Tensors) -> str:
    if is_random(model, node):
        return _RANDOM
    fed = all(name in tensors or name in model.constants for name in walk.reads(node))
    return "" if fed and any(name in tensors for name in node.output) else "its tensors cannot be read back"


def _excuse(inputs: Tensors, *, after_overflow: bool) -> str:
    """WGSL leaves arithmetic on these open, and the node that made them is the one to name."""
    floats = [array for array in inputs.values() if is_float(array)]
    if any(np.isnan(array).any() for array in floats):
        return "it is fed NaN"
    return "it is fed an overflow" if after_overflow and any(np.isinf(array).any() for array in floats) else ""


def _overflows(model: Model, node: onnx.NodeProto, tensors: Tensors) -> bool:
    """Whether it makes an infinity of finite inputs in half precision. A mask that becomes -inf is meant so."""
    made = [tensors[name] for name in walk.writes(node) if name in tensors and tensors[name].dtype.name == "float16"]
    if not any(np.isinf(array).any() for array in made):
        return False
    given = (name for name in walk.reads(node) if name in tensors or name in model.constants)
    inputs = [array for name in given if is_float(array := tensors[name] if name in tensors else model.value(name))]
    masks = any((array < MASK_BELOW).any() for array in inputs) and not any(np.isposinf(a).any() for a in made)
    return bool(inputs) and all(np.isfinite(array).all() for array in inputs) and not masks


def _trace(nodes: Sequence[onnx.NodeProto], tensors: Tensors, on_cpu: Tensors, found: Replayed) -> None:
    """Follows the target's tensors against the CPU's own, in which error does pile up."""
    for node in nodes:
        pairs = [(tensors[name], on_cpu[name]) for name in walk.writes(node) if name in tensors and name in on_cpu]
        if not pairs:
            continue
        found.drift[node.name] = max(distance(*pair) for pair in pairs)
        if found.drift[node.name] == math.inf and any(_more_infinities(*pair) for pair in pairs):
            found.overflows.add(node.name)
        takes_floats = any(is_float(tensors[name]) for name in walk.reads(node) if name in tensors)
        keeps_floats = node.op_type.startswith("Cast") and is_float(pairs[0][0])
        at_its_pole = node.op_type == "Log" and found.drift[node.name] == math.inf
        if at_its_pole or (takes_floats and node.op_type in operators.STEPS and not keeps_floats):
            found.steps.add(node.name)


def _more_infinities(got: Array, on_cpu: Array) -> bool:
    return is_float(got) and bool(np.count_nonzero(np.isinf(got)) > np.count_nonzero(np.isinf(on_cpu)))


def describe(model: Model, node: onnx.NodeProto, tensors: Tensors, target: str, output: str, fault: Fault) -> Culprit:
    inputs = []
    for name in walk.reads(node):
        if name in tensors:
            inputs.append(TensorInfo(own_name(name), tensors[name].dtype.name, tensors[name].shape))
        elif (weight := model.constants.get(name)) is not None:
            inputs.append(TensorInfo(own_name(name), dtypes.name_of(weight.data_type) or "?", tuple(weight.dims)))
    return Culprit(
        target,
        own_name(node.name),
        node.op_type,
        fault.reason,
        attributes(node),
        tuple(inputs),
        own_name(output),
        fault.worst,
        fault.share_off,
    )
