"""What the reference computes in place of a node that only the GPU has a kernel for.

Each stand-in follows its operator's specification, in float32 and from operators that the CPU has. None is a rule of
`fix`, whose results they judge. Importing a module of them registers them.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator

import onnx

from parity.graph.rewrites.builder import NotApplicable
from parity.graph.stand_ins import attention, diffusion, projections  # noqa: F401
from parity.graph.stand_ins.site import STAND_INS, StandInSite, cpu_lacks
from parity.model import walk
from parity.model.model import Model

_ONNX_OPSET = 17  # For a model that imports no version of ONNX's own operators.


def needs_stand_ins(proto: onnx.ModelProto) -> bool:
    return any(map(cpu_lacks, walk.nested(proto.graph.node)))


def with_stand_ins(model: Model) -> Model:
    """The model as the CPU can run it. A form of an operator that has no stand-in stays, and the CPU refuses it."""
    proto = onnx.ModelProto()
    proto.CopyFrom(model.proto)
    if not any(opset.domain in ("", "ai.onnx") for opset in proto.opset_import):
        proto.opset_import.add(domain="", version=_ONNX_OPSET)
    _replace_in(proto.graph, Model(proto, model.weight_files), itertools.count())
    return Model(proto, model.weight_files)


def _replace_in(graph: onnx.GraphProto, model: Model, numbers: Iterator[int]) -> None:
    nodes = []
    for node in graph.node:
        for body in walk.subgraphs(node):
            _replace_in(body, model, numbers)
        nodes += _stand_in_for(node, model, next(numbers)) if cpu_lacks(node) else [node]
    replaced = onnx.GraphProto(node=nodes)
    del graph.node[:]
    graph.node.extend(replaced.node)


def _stand_in_for(node: onnx.NodeProto, model: Model, number: int) -> list[onnx.NodeProto]:
    try:
        site = StandInSite(node, model, f"{node.name}::stand-in{number}")
        return site.finished(STAND_INS[node.op_type].build(site))
    except NotApplicable:
        return [node]
