"""Node replay: run the target with its inner tensors exposed, and judge each node on its own inputs."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import onnx

from parity.graph import derive
from parity.judge.blocks import identical, is_float
from parity.judge.compare import distance
from parity.judge.decide import NodeRef
from parity.judge.limits import MASK_BELOW, MATCH, base_envelope
from parity.judge.nodes import Allowance, Fault, find_fault
from parity.locate import operators
from parity.locate.bench import Bench
from parity.locate.node_judge import NodeJudge
from parity.model import dtypes, walk
from parity.model.model import Model, attributes
from parity.model.traits import RANDOM_OPS, is_random, traits_of
from parity.records.jobs import Array, Job, SessionOptions, Tensors
from parity.records.results import Culprit, DriftPoint, OutputDiff, Replay, SkippedNode, TensorInfo
from parity.targets.base import Target

_DRIFT_POINTS = 300
_LEAP = 10
_RANDOM = "random"


@dataclass
class Replayed:
    """What replay has found so far. `culprit_inputs` keeps what each culprit was fed, for a reproduction."""

    model: Model
    judged: int = 0
    skipped: list[SkippedNode] = field(default_factory=list)
    culprits: list[Culprit] = field(default_factory=list)
    culprit_inputs: dict[str, Tensors] = field(default_factory=dict)
    drift: dict[str, float] = field(default_factory=dict)
    overflows: set[str] = field(default_factory=set)
    steps: set[str] = field(default_factory=set)
    exposed_outputs: list[Tensors] = field(default_factory=list)

    def deciding_culprits(self, outputs: Sequence[OutputDiff]) -> int:
        """Where the user set a limit, it decides, and replay only names the node."""
        limited = {output.name for output in outputs if output.within_tolerance is not None}
        limited -= set(traits_of(self.model).random_outputs)  # No limit can be held against these.
        rest = walk.upstream(self.model.nodes, {spec.name for spec in self.model.outputs} - limited)
        return len({node.name for node in rest} & {culprit.node for culprit in self.culprits})

    def overflow(self, outputs: Collection[str]) -> NodeRef | None:
        found = (node for node in walk.upstream(self.model.nodes, outputs) if node.name in self.overflows)
        return next((NodeRef(node.name, node.op_type) for node in found), None)

    def step(self, outputs: Collection[str], *, anywhere: bool) -> NodeRef | None:
        """The step operator at which the drift of these outputs begins; or, with `anywhere`, the first to jump."""
        limit = base_envelope(traits_of(self.model))
        drifting = [node for node in walk.upstream(self.model.nodes, outputs) if self.drift.get(node.name, 0) > limit]
        found = (node for node in (drifting if anywhere else drifting[:1]) if node.name in self.steps)
        return next((NodeRef(node.name, node.op_type) for node in found), None)

    def unjudged_jump(self, outputs: Collection[str]) -> NodeRef | None:
        """A skipped node at which the drift leaps, so that nothing shows it to be rounding."""
        skipped = {each.node for each in self.skipped if each.reason != _RANDOM}
        before = base_envelope(traits_of(self.model)) / _LEAP
        for node in walk.upstream(self.model.nodes, outputs):
            drift = self.drift.get(node.name, 0.0)
            if node.name in skipped and drift > _LEAP * before:
                return NodeRef(node.name, node.op_type)
            before = max(before, drift)
        return None

    def cancels(self, output: str) -> bool:
        """Whether the output's drift begins all at once, at a node that is right and was fed what the CPU was.

        That node's result is so near zero that its own rounding is large beside it, which nudging cannot show.
        """
        nodes, limit = walk.upstream(self.model.nodes, [output]), base_envelope(traits_of(self.model))
        onset = next((node for node in nodes if self.drift.get(node.name, 0) > limit), None)
        if onset is None or any(each.node == onset.name for each in self.skipped):
            return False
        feeding = (node for node in nodes if not set(node.output).isdisjoint(walk.reads(onset)))
        return all(self.drift.get(node.name, math.inf) <= MATCH for node in feeding)

    def record(self) -> Replay:
        points = [
            DriftPoint(position, node.name, node.op_type, self.drift[node.name])
            for position, node in enumerate(self.model.nodes)
            if node.name in self.drift
        ]
        stride, named = (
            math.ceil(len(points) / _DRIFT_POINTS) or 1,
            {culprit.node for culprit in self.culprits},
        )
        kept = {max(points[at : at + stride], key=lambda p: p.error).node for at in range(0, len(points), stride)}
        return Replay(self.judged, tuple(self.skipped), tuple(p for p in points if p.node in kept or p.node in named))


def for_replay(options: SessionOptions) -> SessionOptions:
    """The user's options, less those that only their own model can meet."""
    ep_options = {key: value for key, value in options.ep_options.items() if key != "enableGraphCapture"}
    config = {key: value for key, value in options.session_config.items() if "cpu_ep_fallback" not in key}
    extra = {key: value for key, value in options.extra.items() if key != "keep"}
    return replace(options, ep_options=ep_options, session_config=config, io="cpu", placement=False, extra=extra)


def replay(bench: Bench, target: Target, feeds: Tensors, options: SessionOptions) -> Replayed | str:
    """Gives the reason where the target cannot run with its tensors exposed."""
    found, options, types = Replayed(bench.model), for_replay(options), bench.types()
    slices = bench.slices(feeds)
    for nodes in slices:
        names = bench.around(nodes)
        exposed = bench.exposed(name for name in names if not types[name].startswith(target.unfed_types))
        run = target.run(Job(bench.hold(target, exposed), feeds, options))
        if not run.loaded.ok:  # Some fusions forget that a tensor is an output.
            run = target.run(Job(exposed.files, feeds, replace(options, opt_level="disabled")))
        if (outputs := run.sound_outputs) is None:
            return run.failure
        if len(slices) > 1:
            target.release(exposed.files)
        found.exposed_outputs.append({spec.name: outputs[spec.name].copy() for spec in bench.model.outputs})
        tensors = {**feeds, **outputs}
        judge_nodes(bench, nodes, tensors, found, target.id)
        _trace(nodes, tensors, bench.inner(names, feeds), found)
        if len(slices) > 1:
            bench.cpu.release(bench.exposed(names).files)
    return found


def judge_nodes(bench: Bench, nodes: Sequence[onnx.NodeProto], tensors: Tensors, found: Replayed, target: str) -> None:
    """Judges the nodes whose inputs and outputs are in `tensors`, and notes why the others are skipped."""
    reasons = {node.name: _why_not(bench.model, node, tensors) for node in nodes}
    expected = bench.replay([node for node in nodes if reasons[node.name] in ("", _RANDOM)], tensors)
    for node in nodes:
        names, reason = [name for name in walk.writes(node) if name in tensors], reasons[node.name]
        if reason == _RANDOM and node.op_type in RANDOM_OPS and (wrong := _malformed(names, tensors, expected)):
            found.culprits.append(describe(bench.model, node, tensors, target, *wrong))
            found.culprit_inputs[node.name] = {name: tensors[name] for name in walk.reads(node) if name in tensors}
        if not reason and not all(name in expected for name in names):
            reason = "the CPU cannot run it on these inputs"
        if not reason and not all(identical(tensors[name], expected[name]) for name in names):
            inputs = {name: tensors[name] for name in walk.reads(node) if name in tensors}
            if wrong := NodeJudge(bench, node, tensors, expected).fault():
                reason = _excuse(inputs, after_overflow=bool(found.overflows))
                if not reason:
                    found.culprits.append(describe(bench.model, node, tensors, target, *wrong))
                    found.culprit_inputs[node.name] = {name: array.copy() for name, array in inputs.items()}
        if reason:
            found.skipped.append(SkippedNode(node.name, node.op_type, reason))
        else:
            found.judged += 1
        if _overflows(bench.model, node, tensors):
            found.overflows.add(node.name)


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
            inputs.append(TensorInfo(name, tensors[name].dtype.name, tensors[name].shape))
        elif (weight := model.constants.get(name)) is not None:
            inputs.append(TensorInfo(name, dtypes.name_of(weight.data_type) or "?", tuple(weight.dims)))
    return Culprit(
        target,
        node.name,
        node.op_type,
        fault.reason,
        attributes(node),
        tuple(inputs),
        output,
        fault.worst,
        fault.share_off,
    )


def replay_part(
    bench: Bench, nodes: Sequence[onnx.NodeProto], target: Target, feeds: Tensors, options: SessionOptions
) -> Replayed | str:
    """Replays some nodes as a model of their own."""
    part, part_feeds = derive.cut_out(bench.model, nodes, feeds)
    own_bench = Bench(bench.cpu, part, bench.memory)
    try:
        return replay(own_bench, target, part_feeds, options)
    finally:
        own_bench.close()
