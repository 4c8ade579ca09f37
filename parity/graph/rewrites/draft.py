"""A model under change: rules are applied to its nodes, and what they leave unused is dropped."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import onnx
import onnx_ir as ir

from parity.graph.rewrites.builder import NotApplicable, Tensor, require
from parity.graph.rewrites.knowledge import Knowledge, RunConstant
from parity.graph.rewrites.registry import Rule
from parity.graph.rewrites.replacement import Replacement, replacement_of
from parity.graph.rewrites.site import HALF, NodeSite
from parity.model import dtypes
from parity.model.model import Model
from parity.records.fixing import Rewrite
from parity.records.jobs import TensorSpec

_GRAPHS = (ir.AttributeType.GRAPH, ir.AttributeType.GRAPHS)
_TAKES_INT32_INDICES = ("Gather", "GatherElements")


@dataclass(frozen=True)
class ModelChange:
    """A new model, and how it came about. Only exact rules have `replacements`, which the proof tries."""

    model: Model
    rewrites: tuple[Rewrite, ...] = ()
    replacements: tuple[Replacement, ...] = ()

    def then(self, later: ModelChange) -> ModelChange:
        return ModelChange(later.model, (*self.rewrites, *later.rewrites), (*self.replacements, *later.replacements))


class Draft:
    """A name stands for every node that has it, as the two branches of a merged decoder share theirs."""

    def __init__(self, model: Model, on_cpu: RunConstant, seen: Mapping[str, TensorSpec] | None = None) -> None:
        """`seen` has the tensors of a run, by scoped name, for where ONNX's inference stops."""
        self._knowledge = Knowledge(model, on_cpu, seen or {})
        self._graph = self._knowledge.graph
        self._nodes: dict[str | None, list[ir.Node]] = {}
        for node in self._graph.all_nodes():
            self._nodes.setdefault(node.name, []).append(node)
        self._applied: list[tuple[Rule, NodeSite]] = []
        self._replacements: list[Replacement] = []
        self._loose: list[ir.Value] = []  # These lost a reader, and may now have none.

    def apply(self, rule: Rule, name: str) -> bool:
        """False, and nothing changes, where the rule has nothing to offer."""
        count = len(self._applied)
        for site, new in self._built(rule, name):
            if rule.exact:
                self._replacements.append(replacement_of(site, rule, new))
            self._splice(site, new)
            self._applied.append((rule, site))
        return len(self._applied) > count

    def offers(self, rule: Rule, name: str) -> list[Replacement]:
        """What `apply` would do."""
        found = []
        for site, new in self._built(rule, name):
            found.append(replacement_of(site, rule, new))
            self._abandon(site.nodes)
        return found

    def reads_an_open_rank(self, name: str) -> bool:
        """Whether the graph leaves the rank of the node's first input open, which most rules need."""
        sites = (NodeSite(node, self._knowledge, name) for node in self._nodes.get(name, ()))
        return any(site.operands and site.x.shape is None for site in sites)

    def finished(self) -> ModelChange:
        if not self._applied:
            return ModelChange(self._knowledge.model)
        added = [node for _, site in self._applied for node in site.nodes]
        for node in added:
            if node.op_type == "Cast" and node.graph is not None:
                self._bypass_casts(node)
        self._drop_unused([*self._loose, *(value for node in added for value in node.outputs)])
        self._share_pieces(added)
        counted: set[ir.Value] = set()
        sizes = [_added_bytes(site, counted) for _, site in self._applied]
        if self._knowledge.model.proto.ir_version >= 4:  # Before that, a weight had to be an input as well.
            self._lift_constants(added)
        rewrites = tuple(_described(*applied, size) for applied, size in zip(self._applied, sizes, strict=True))
        return ModelChange(self._serialized(), rewrites, tuple(self._replacements))

    def _serialized(self) -> Model:
        proto = onnx.ModelProto()
        proto.CopyFrom(self._knowledge.model.proto)  # All but the nodes and their tensors stays as it was.
        graph = ir.serde.serialize_graph(self._graph)
        for part in ("node", "initializer", "value_info"):
            proto.graph.ClearField(part)
        proto.graph.node.extend(graph.node)
        proto.graph.initializer.extend(graph.initializer)
        present = {name for node in graph.node for name in node.output} | {each.name for each in graph.initializer}
        proto.graph.value_info.extend(
            each for each in self._knowledge.model.proto.graph.value_info if each.name in present
        )
        return Model(proto, self._knowledge.model.weight_files)

    def _built(self, rule: Rule, name: str) -> Iterator[tuple[NodeSite, list[ir.Value]]]:
        for number, node in enumerate(self._nodes.get(name, ())):
            has_body = any(each.type in _GRAPHS for each in node.attributes.values())
            if node.graph is None or has_body or (rule.ops and node.op_type not in rule.ops):
                continue
            prefix = f"{name}/{rule.name}/{number}" if number else f"{name}/{rule.name}"
            site = NodeSite(node, self._knowledge, prefix)
            try:
                new = self._results(site, rule)
            except NotApplicable:
                self._abandon(site.nodes)
            else:
                yield site, new

    def _results(self, site: NodeSite, rule: Rule) -> list[ir.Value]:
        built = rule.build(site)
        results = [built] if isinstance(built, Tensor) else built
        old = [site.tensor(value) for value in site.last.outputs if value.name]
        require(len(results) == len(old))
        new: list[ir.Value] = []
        for result, like in zip(results, old, strict=True):
            if site.widened:
                require(like.dtype)
                result = result.cast(like.dtype) if like.dtype in HALF else result
            value = site.value_of(result)
            # Each result gets the old one's name, and so needs a node of its own. Identity has no kernel.
            while value.producer() not in site.nodes or value in new:
                result = site.op("Reshape", result, site.vector([0] * result.rank))
                value = site.value_of(result)
            new.append(value)
        return new

    def _splice(self, site: NodeSite, new: Sequence[ir.Value]) -> None:
        old = [value for value in site.last.outputs if value.name]
        self._knowledge.made |= {each.value: (each.dtype, each.shape) for each in site.made if each.value is not None}
        self._knowledge.made |= {ours: self._knowledge.describe(theirs) for ours, theirs in zip(new, old, strict=True)}
        site.read = [value for node in site.taken for value in node.inputs if value is not None]
        self._loose += [value for value in site.last.inputs if value is not None]
        assert site.last.graph is not None
        ir.convenience.replace_nodes_and_values(site.last.graph, site.last, [site.last], site.nodes, old, new)

    @staticmethod
    def _share_pieces(nodes: Iterable[ir.Node]) -> None:
        """Two nodes that cut up the same weight, as a tied embedding and head do, get the same pieces."""
        first: dict[object, ir.Value] = {}
        for node in nodes:
            tensor = node.attributes["value"].as_tensor() if node.op_type == "Constant" else None
            if node.graph is None or not isinstance(tensor, ir.ExternalTensor):
                continue
            piece = first.setdefault((node.graph, tensor.location, tensor.offset, *tensor.shape), node.outputs[0])
            if piece is not node.outputs[0]:
                node.outputs[0].replace_all_uses_with(piece)
                node.graph.remove(node, safe=True)

    def _lift_constants(self, nodes: Iterable[ir.Node]) -> None:
        """As weights, constants stay out of the way of whoever reads the graph."""
        for node in nodes:
            graph = node.graph
            value = node.outputs[0]
            if node.op_type != "Constant" or graph is None or value.is_graph_output():
                continue
            tensor = node.attributes["value"].as_tensor()
            weight = ir.Value(name=value.name, const_value=tensor)
            value.replace_all_uses_with(weight)
            graph.remove(node, safe=True)
            # Only the top-level graph's weights can stay in their file.
            (self._graph if isinstance(tensor, ir.ExternalTensor) else graph).register_initializer(weight)

    @staticmethod
    def _abandon(nodes: Iterable[ir.Node]) -> None:
        """Nodes that were built and never placed must not count as readers."""
        for node in nodes:
            for position in range(len(node.inputs)):
                node.replace_input_with(position, None)

    def _bypass_casts(self, cast: ir.Node) -> None:
        """Neighbours that were each wrapped in casts hand their values straight on."""
        before = cast.inputs[0].producer() if cast.inputs[0] is not None else None
        if before is not None and before.op_type == "Cast":
            self._bypass(before, cast, 0)
        for reader, position in list(cast.outputs[0].uses()):
            self._bypass(cast, reader, position)

    def _bypass(self, cast: ir.Node, reader: ir.Node, position: int) -> None:
        source = cast.inputs[0]
        between = cast.outputs[0]
        assert source is not None
        had, became = (self._knowledge.describe(value)[0] for value in (source, between))
        if not had or not became or not (cast.meta.get("narrows") or _holds(became, had)):
            return
        self._loose.append(between)
        if reader.op_type in _TAKES_INT32_INDICES and position == 1 and had == "int32":
            reader.replace_input_with(1, source)
        elif reader.op_type == "Cast":
            reader.replace_input_with(0, source)
            result = reader.outputs[0]
            if self._knowledge.describe(result)[0] == had and not result.is_graph_output():
                result.replace_all_uses_with(source)
                self._loose.append(result)

    @staticmethod
    def _drop_unused(values: list[ir.Value]) -> None:
        while values:
            value = values.pop()
            node = value.producer()
            if any(each.uses() or each.is_graph_output() for each in (node.outputs if node else [value])):
                continue
            if node is not None and node.graph is not None:
                values += [each for each in node.inputs if each is not None]
                node.graph.remove(node, safe=True)
            elif value.is_initializer() and not value.is_graph_input() and value.graph is not None:
                del value.graph.initializers[value.name]  # type: ignore[arg-type]


def _added_bytes(site: NodeSite, counted: set[ir.Value]) -> int:
    """Of the nodes and weights that came, less those that went. A weight that is in `counted` went only once."""
    came = sum(_bytes_of(node) for node in site.nodes if node.graph is not None)
    went = sum(_bytes_of(node) for node in site.taken if node.graph is None)
    weights = {value for value in site.read if not value.uses()} - counted
    counted.update(weights)
    return came - went - sum(_weight_bytes(value) for value in weights)


def _bytes_of(node: ir.Node) -> int:
    tensor = node.attributes["value"].as_tensor() if node.op_type == "Constant" and "value" in node.attributes else None
    return ir.serde.serialize_node(node).ByteSize() + (tensor.nbytes if isinstance(tensor, ir.ExternalTensor) else 0)


def _weight_bytes(value: ir.Value) -> int:
    tensor = ir.convenience.get_const_tensor(value)
    return 0 if tensor is None else tensor.nbytes


def _described(rule: Rule, site: NodeSite, added_bytes: int) -> Rewrite:
    came = sum(node.graph is not None for node in site.nodes)
    went = sum(node.graph is None for node in site.taken)
    return Rewrite(site.original.name or "", site.op_type, rule.name, rule.exact, came - went, rule.does, added_bytes)


def _holds(wide: str, narrow: str) -> bool:
    """Whether every value of one type is a value of the other."""
    return np.can_cast(dtypes.dtype_of(narrow), dtypes.dtype_of(wide)) and not ("int64" in narrow and "float" in wide)
