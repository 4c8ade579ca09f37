"""A model under change: rules are applied to its nodes, and what they leave unused is dropped."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np
import onnx
import onnx_ir as ir

from parity.graph.rewrites.builder import NotApplicable, Tensor, require
from parity.graph.rewrites.registry import Rule
from parity.graph.rewrites.site import Knowledge, Site
from parity.model import dtypes
from parity.model.model import Model
from parity.records.jobs import Tensors, TensorSpec

_GRAPHS = (ir.AttributeType.GRAPH, ir.AttributeType.GRAPHS)
_TAKES_INT32_INDICES = ("Gather", "GatherElements")


class Draft:
    def __init__(
        self,
        model: Model,
        on_cpu: Callable[[Model], Tensors | None],
        seen: Mapping[str, TensorSpec] | None = None,
    ) -> None:
        """`seen` has types and ranks from a run, for where ONNX's inference has none."""
        self._knowledge = Knowledge(model, {**model.inferred, **(seen or {})}, on_cpu)
        self._model = ir.serde.deserialize_model(model.proto)
        self._opset = model.opset
        self._nodes = {node.name: node for node in self._model.graph.all_nodes()}
        self._added: list[ir.Node] = []
        self._loose: list[ir.Value] = []  # These lost a reader, and may now have none.

    def apply(self, rule: Rule, name: str) -> str | None:
        """Gives the named node's operator; or None, and nothing changes, where the rule has nothing to offer."""
        if (built := self._built(rule, name)) is None:
            return None
        self._splice(*built)
        return built[0].op_type

    def offers(self, rule: Rule, name: str) -> bool:
        if (built := self._built(rule, name)) is not None:
            self._abandon(built[0].nodes)
        return built is not None

    def model(self) -> Model:
        for node in self._added:
            if node.op_type == "Cast" and node.graph is not None:
                self._bypass_casts(node)
        self._drop_unused([*self._loose, *(value for node in self._added for value in node.outputs)])
        proto = onnx.ModelProto()
        proto.CopyFrom(self._knowledge.model.proto)  # All but the nodes and their tensors stays as it was.
        graph = ir.serde.serialize_graph(self._model.graph)
        for part in ("node", "initializer", "value_info"):
            proto.graph.ClearField(part)
        proto.graph.node.extend(graph.node)
        proto.graph.initializer.extend(graph.initializer)
        present = {name for node in graph.node for name in node.output} | {each.name for each in graph.initializer}
        proto.graph.value_info.extend(
            each for each in self._knowledge.model.proto.graph.value_info if each.name in present
        )
        return Model(proto, self._knowledge.model.weight_files)

    def _built(self, rule: Rule, name: str) -> tuple[Site, list[ir.Value]] | None:
        node = self._nodes.get(name)
        if node is None or node.graph is None or any(each.type in _GRAPHS for each in node.attributes.values()):
            return None
        site, new = Site(node, self._knowledge, self._opset, f"{name}/{rule.name}"), list[ir.Value]()
        try:
            built = rule.build(site)
            for result in [built] if isinstance(built, Tensor) else built:
                value = site.value_of(result)
                if value.producer() not in site.nodes or value in new:  # It keeps its name. Identity has no kernel.
                    value = site.value_of(site.op("Reshape", result, site.vector([0] * result.rank)))
                new.append(value)
            require(len(new) == sum(bool(value.name) for value in site.last.outputs))
        except NotApplicable:
            self._abandon(site.nodes)
            return None
        return site, new

    def _splice(self, site: Site, new: Sequence[ir.Value]) -> None:
        old = [value for value in site.last.outputs if value.name]
        self._knowledge.made |= {each.value: (each.dtype, each.shape) for each in site.made if each.value is not None}
        self._knowledge.made |= {ours: self._knowledge.describe(theirs) for ours, theirs in zip(new, old, strict=True)}
        self._loose += [value for value in site.last.inputs if value is not None]
        assert site.last.graph is not None
        ir.convenience.replace_nodes_and_values(site.last.graph, site.last, [site.last], site.nodes, old, new)
        self._nodes |= {node.name: node for node in site.nodes}
        self._added += site.nodes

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
        source, between = cast.inputs[0], cast.outputs[0]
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


def _holds(wide: str, narrow: str) -> bool:
    """Whether every value of one type is a value of the other."""
    return np.can_cast(dtypes.dtype_of(narrow), dtypes.dtype_of(wide)) and not ("int64" in narrow and "float" in wide)
