"""A node that looks wrong, and how it is described to the user."""

from __future__ import annotations

from dataclasses import dataclass, field

import onnx

from parity.graph.inline import own_name
from parity.judge.facts import Answer, NodeRef
from parity.judge.nodes import Fault
from parity.model import dtypes, walk
from parity.model.model import Model, attributes
from parity.model.sources import source_of
from parity.records.jobs import Tensors
from parity.records.results import Culprit, TensorInfo


@dataclass(frozen=True)
class SuspectNode:
    """A node that was past its limit in replay, or near which a run threw. The latter has only `inputs`."""

    node: onnx.NodeProto
    inputs: Tensors
    fault: Culprit | None = None
    got: Tensors = field(default_factory=dict)
    expected: Tensors = field(default_factory=dict)


@dataclass(frozen=True)
class Proof:
    """What a suspect did as a model of its own. With FAILS, `culprit` says how."""

    answer: Answer
    suspect: SuspectNode
    culprit: Culprit | None = None


def ref_of(node: onnx.NodeProto) -> NodeRef:
    """The node as the user's model has it. All iterations of a loop's node share one."""
    return NodeRef(own_name(node.name), node.op_type)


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
        source=source_of(node),
    )
