"""One rewrite by itself: the nodes that go and the nodes that come, as two models with the same inputs."""

from __future__ import annotations

from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass

import onnx
import onnx_ir as ir
from onnx import helper

from parity.graph.rewrites.builder import Tensor
from parity.graph.rewrites.knowledge import Knowledge
from parity.graph.rewrites.registry import Rule
from parity.graph.rewrites.site import NodeSite
from parity.model import dtypes
from parity.model.model import Model
from parity.records.jobs import Tensors


@dataclass(frozen=True, eq=False)
class Replacement:
    """The inputs of `before` and `after` are declared with the shapes that the rule relied on."""

    node: str
    op: str
    rule: Rule
    source: Model  # The model in which the node stands.
    before: Model
    after: Model
    readers: Mapping[str, tuple[str, int]]  # By input: the scoped first output of a node that reads it, and where.
    needs_bounds: bool  # Whether it holds only for the integers that the graph can give it.
    half_tensors: frozenset[str]  # Those of `after` that are float16.

    @property
    def original(self) -> onnx.NodeProto:
        """The node that the rule was asked to replace, of all those that go."""
        return next(node for node in self.before.proto.graph.node if node.name == self.node)

    def takes(self, feeds: Tensors) -> bool:
        """Whether there is a tensor for each input, in a shape that the rule allowed for."""
        return all(spec.name in feeds and _fits(feeds[spec.name].shape, spec.shape) for spec in self.after.inputs)


def _fits(shape: Sequence[int], declared: Sequence[int | str] | None) -> bool:
    if declared is None:
        return True
    return len(shape) == len(declared) and all(a in ("", b) for a, b in zip(declared, shape, strict=True))


def replacement_of(site: NodeSite, rule: Rule, results: Sequence[ir.Value]) -> Replacement:
    knowledge = site.knowledge
    old = [value for value in site.last.outputs if value.name]
    outputs = [value.name or "" for value in old]
    before = _needed(site.taken, old, knowledge)
    after = _needed(site.nodes, results, knowledge)
    fed = _fed([*before, *after], knowledge)
    readers = {
        value.name or "": (knowledge.scoped_name(node.outputs[0]), position)
        for node in before
        for position, value in enumerate(node.inputs)
        if value is not None and value in fed
    }
    declared = [_declared(value, site.tensor(value)) for value in fed]
    renamed = dict(zip(results, outputs, strict=True))
    return Replacement(
        node=site.original.name or "",
        op=site.op_type,
        rule=rule,
        source=knowledge.model,
        before=_as_model(before, declared, dict(zip(old, outputs, strict=True)), knowledge),
        after=_as_model(after, declared, renamed, knowledge),
        readers=readers,
        needs_bounds=site.needs_bounds,
        half_tensors=_half_tensors(site, renamed),
    )


def _needed(nodes: Sequence[ir.Node], results: Container[ir.Value], knowledge: Knowledge) -> list[ir.Node]:
    """Of sorted nodes, those that the results depend on. A constant that is no result becomes a weight."""
    read: set[ir.Value | None] = set()
    found = []
    for node in reversed(nodes):
        if any(value in results or (value in read and knowledge.held(value) is None) for value in node.outputs):
            found.append(node)
            read.update(node.inputs)
    return found[::-1]


def _fed(nodes: Sequence[ir.Node], knowledge: Knowledge) -> list[ir.Value]:
    """What the nodes read from the rest of the graph, less the constants."""
    made = {value for node in nodes for value in node.outputs}
    read = dict.fromkeys(value for node in nodes for value in node.inputs if value is not None and value.name)
    return [value for value in read if value not in made and knowledge.held(value) is None]


def _declared(value: ir.Value, known: Tensor) -> onnx.ValueInfoProto:
    element_type = dtypes.onnx_type_of(known.dtype) if known.dtype else onnx.TensorProto.UNDEFINED
    return helper.make_tensor_value_info(value.name or "", element_type, known.shape)


def _half_tensors(site: NodeSite, renamed: Mapping[ir.Value, str]) -> frozenset[str]:
    values = (each.value for each in site.made if each.dtype == "float16")
    return frozenset(renamed.get(value, value.name or "") for value in values if value is not None)


def _as_model(
    nodes: Sequence[ir.Node],
    inputs: Sequence[onnx.ValueInfoProto],
    outputs: Mapping[ir.Value, str],
    knowledge: Knowledge,
) -> Model:
    whole = knowledge.model.proto
    # Before version 4 every weight had to be an input as well.
    proto = onnx.ModelProto(ir_version=max(whole.ir_version, 4), opset_import=whole.opset_import)
    proto.functions.extend(whole.functions)
    proto.graph.name = "replacement"
    proto.graph.input.extend(inputs)
    proto.graph.output.extend(onnx.ValueInfoProto(name=name) for name in outputs.values())
    renamed = {value.name: name for value, name in outputs.items()}
    for node in map(ir.serde.serialize_node, nodes):
        node.input[:] = [renamed.get(name, name) for name in node.input]
        node.output[:] = [renamed.get(name, name) for name in node.output]
        proto.graph.node.append(node)
    for value in dict.fromkeys(value for node in nodes for value in node.inputs):
        if value is not None and value not in outputs and (held := knowledge.held(value)) is not None:
            proto.graph.initializer.append(held)
            proto.graph.initializer[-1].name = value.name or ""
    return Model(proto, knowledge.model.weight_files)
