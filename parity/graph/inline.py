"""A model as it runs on given inputs, in one graph: branches taken, loops unrolled and functions called."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import onnx
from onnx import helper

from parity.graph import derive
from parity.model import dtypes, walk
from parity.model.model import Model, attributes
from parity.records.jobs import Array, Tensors

_MARK = "::inlined"
_MOST_ITERATIONS = 32
_MOST_UNROLLED_NODES = 2000
_MOST_LEVELS = 16
_SEQUENCES_FROM_OPSET = 11
Evaluate = Callable[[Model, Tensors], Tensors | None]


@dataclass(frozen=True)
class Inlined:
    """A model whose branches, loops and function calls are replaced by the nodes that they ran."""

    model: Model
    feeds: Tensors
    within: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # By node: the user's nodes around it.
    glue: frozenset[str] = frozenset()  # The nodes that inlining added.
    controls: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # By tensor: the conditions that chose it.

    @cached_property
    def flow(self) -> list[onnx.NodeProto]:
        """The nodes, for tracing a difference back: the results of a branch or loop also read its conditions."""
        if not self.controls:
            return list(self.model.nodes)
        return walk.in_order([self._reading_controls(node) for node in self.model.nodes])

    def _reading_controls(self, node: onnx.NodeProto) -> onnx.NodeProto:
        if node.name not in self.glue or node.output[0] not in self.controls:
            return node
        return helper.make_node("Identity", [*node.input, *self.controls[node.output[0]]], node.output, node.name)


def own_name(name: str) -> str:
    """The name that an inlined node or tensor has in the user's model."""
    return name.partition(_MARK)[0]


def inline(model: Model, feeds: Tensors, evaluate: Evaluate) -> Inlined:
    """Inlines the model's control flow and functions, one level of nesting at a time.

    `evaluate` runs a model, to get conditions and trip counts. A node for which it gives none stays as it is.
    """
    inlined = Inlined(model, feeds)
    numbers = itertools.count()
    tried: set[str] = set()
    for _ in range(_MOST_LEVELS):
        model = inlined.model
        nodes = [node for node in model.nodes if node.name not in tried and _has_body(model, node)]
        if not nodes:
            break
        tried.update(node.name for node in nodes)
        control_values = _control_values(model, nodes, inlined.feeds, evaluate)
        inlined = _LevelInliner(inlined, numbers).inline(nodes, control_values)
    return inlined


def _has_body(model: Model, node: onnx.NodeProto) -> bool:
    loops = ("Loop", "Scan") if model.opset >= _SEQUENCES_FROM_OPSET else ()
    return bool(model.function_of(node)) or node.op_type in ("If", *loops)


def _control_values(model: Model, nodes: Sequence[onnx.NodeProto], feeds: Tensors, evaluate: Evaluate) -> Tensors:
    """The value that steers each node: an If's condition, a Loop's iteration numbers, or a Scan's first scan input."""
    probe = derive.expose(model, ())  # A copy, which is changed below.
    by_name = {node.name: node for node in probe.proto.graph.node}
    tensor_of = {node.name: _control_tensor(by_name[node.name]) for node in nodes if not model.function_of(node)}
    known = {name: model.value(name) for name in tensor_of.values() if name in model.constants}
    known.update(feeds)
    unknown = [name for name in tensor_of.values() if name not in known]
    if unknown:
        exposed = derive.expose(Model(probe.proto, probe.weight_files), unknown)
        known |= evaluate(exposed, feeds) or {}
    return {node: known[name] for node, name in tensor_of.items() if name in known}


def _control_tensor(node: onnx.NodeProto) -> str:
    """The name of the tensor that steers the node. A Loop is given an output that lists its iteration numbers."""
    if node.op_type != "Loop":
        name: str = node.input[-attributes(node).get("num_scan_inputs", 1)]
        return name
    body = next(walk.subgraphs(node))
    all_numbers = f"{node.name}{_MARK}"
    number = f"{all_numbers}number"
    body.node.append(helper.make_node("Identity", [body.input[0].name], [number]))
    body.output.append(onnx.ValueInfoProto(name=number, type=body.input[0].type))
    node.output.append(all_numbers)
    return all_numbers


class _LevelInliner:
    """Inlines the outermost level of If, Loop, Scan and function calls, in a copy of the model."""

    def __init__(self, outer: Inlined, numbers: itertools.count[int]) -> None:
        self._model = outer.model
        self._numbers = numbers
        self._proto = derive.expose(outer.model, ()).proto
        self._feeds = dict(outer.feeds)
        self._within = dict(outer.within)
        self._glue = set(outer.glue)
        self._controls = dict(outer.controls)
        self._around: tuple[str, ...] = ()  # The user's nodes around the body that is being inlined.
        self._exposed: list[str] = []  # Tensors that nothing reads any more, and whose nodes are still to be judged.

    def inline(self, nodes: Sequence[onnx.NodeProto], control_values: Tensors) -> Inlined:
        replaced = set()
        for node in nodes:
            if self._replace(node, control_values):
                replaced.add(node.name)
        graph = self._proto.graph
        for position in reversed(range(len(graph.node))):
            if graph.node[position].name in replaced:
                del graph.node[position]
        computed = {name for node in graph.node if node.op_type != "Constant" for name in walk.writes(node)}
        exposed = [name for name in self._exposed if name in computed]
        model = derive.expose(Model(self._proto, self._model.weight_files), exposed)
        return Inlined(model, self._feeds, self._within, frozenset(self._glue), self._controls)

    def _replace(self, node: onnx.NodeProto, control_values: Tensors) -> bool:
        """Adds the nodes that the node's body ran, and returns whether they take its place."""
        self._around = (*self._within.get(node.name, ()), own_name(node.name))
        first_condition = len(self._exposed)
        results: Sequence[str] | None = None
        if function := self._model.function_of(node):
            results = self._call(node, function)
        elif node.name in control_values:
            inline_body = {"If": self._branch, "Loop": self._loop, "Scan": self._scan}[node.op_type]
            results = inline_body(node, control_values[node.name])
        if results is None:
            return False
        conditions = tuple(filter(None, self._exposed[first_condition:]))
        for result, name in zip(results, node.output, strict=False):
            if name:
                self._add("Identity", [result], name)
                self._controls[name] = conditions
        return True

    def _branch(self, node: onnx.NodeProto, condition: Array) -> list[str]:
        self._exposed.append(node.input[0])
        side = "then_branch" if condition.any() else "else_branch"
        taken = next(each.g for each in node.attribute if each.name == side)
        return self._paste(taken, [], self._hoist_weights(taken))

    def _loop(self, node: onnx.NodeProto, numbers: Array) -> list[str] | None:
        body = next(walk.subgraphs(node))
        limit, keep_going, *carried = node.input
        weights = self._hoist_weights(body)
        number_shape, condition_shape = ([1] * len(each.type.tensor_type.shape.dim) for each in body.input[:2])
        self._exposed += [limit, keep_going]
        keep_going = keep_going or self._add_input(np.full(condition_shape, True))
        scan_outputs = []
        for number in range(_iterations_to_unroll(len(numbers), body)):
            # An input, since the runtime would fold what depends on a constant.
            iteration = self._add_input(np.full(number_shape, number, np.int64))
            keep_going, *results = self._paste(body, [iteration, keep_going, *carried], weights)
            self._exposed.append(keep_going)
            scan_outputs.append(results[len(carried) :])
            carried = results[: len(carried)]
        return self._results(carried, scan_outputs, len(numbers), {})

    def _scan(self, node: onnx.NodeProto, first: Array) -> list[str] | None:
        body = next(walk.subgraphs(node))
        given = attributes(node)
        count = given["num_scan_inputs"]
        carried = node.input[:-count]
        scanned = node.input[-count:]
        axes = given.get("scan_input_axes", [0] * len(scanned))
        directions = given.get("scan_input_directions", [0] * len(scanned))
        weights = self._hoist_weights(body)
        length = first.shape[axes[0]]
        scan_outputs = []
        for number in range(_iterations_to_unroll(length, body)):
            slices = []
            for name, axis, backwards in zip(scanned, axes, directions, strict=True):
                index = self._add_input(np.array(length - 1 - number if backwards else number, np.int64))
                slices.append(self._add("Gather", [name, index], axis=axis))
            results = self._paste(body, [*carried, *slices], weights)
            scan_outputs.append(results[len(carried) :])
            carried = results[: len(carried)]
        return self._results(carried, scan_outputs, length, given)

    def _results(
        self,
        carried: Sequence[str],
        scan_outputs: Sequence[Sequence[str]],
        length: int,
        given: Mapping[str, Sequence[int]],
    ) -> list[str] | None:
        """The outputs of an unrolled loop: the carried values, then each scan output, stacked over the iterations.

        None for a loop that is empty, or too long to unroll whole. Its node stays, beside its first iterations.
        """
        if length == 0 or len(scan_outputs) != length:
            self._exposed += [*carried, *itertools.chain(*scan_outputs)]
            return None
        by_output = list(zip(*scan_outputs, strict=True))
        axes = given.get("scan_output_axes", [0] * len(by_output))
        directions = given.get("scan_output_directions", [0] * len(by_output))
        stacked = []
        for tensors, axis, backwards in zip(by_output, axes, directions, strict=True):
            # Sequences stay on the CPU, where no limit on a kernel's inputs applies.
            sequence = self._add("SequenceConstruct", reversed(tensors) if backwards else tensors)
            stacked.append(self._add("ConcatFromSequence", [sequence], axis=axis, new_axis=1))
        return [*carried, *stacked]

    def _call(self, node: onnx.NodeProto, function: onnx.FunctionProto) -> list[str]:
        inputs = [onnx.ValueInfoProto(name=name) for name in function.input]
        outputs = [onnx.ValueInfoProto(name=name) for name in function.output]
        body = helper.make_graph(function.node, function.name, inputs, outputs)
        arguments = {each.name: each for each in (*function.attribute_proto, *node.attribute)}
        for position, inner in enumerate(walk.nested(body.node)):
            inner.name = inner.name or f"{function.name}/{inner.op_type}#{position}"
            _bind_attributes(inner, arguments)
        imported = {opset.domain for opset in self._proto.opset_import}
        self._proto.opset_import.extend(opset for opset in function.opset_import if opset.domain not in imported)
        omitted_inputs = [""] * len(inputs)
        return self._paste(body, [*node.input, *omitted_inputs], {})

    def _hoist_weights(self, body: onnx.GraphProto) -> dict[str, str]:
        """Moves a body's weights to the top, once for all its iterations."""
        names = {tensor.name: self._unique_name(tensor.name) for tensor in body.initializer}
        for tensor in body.initializer:
            self._proto.graph.initializer.append(tensor)
            self._proto.graph.initializer[-1].name = names[tensor.name]
        return names

    def _paste(self, body: onnx.GraphProto, inputs: Sequence[str], weights: Mapping[str, str]) -> list[str]:
        """Adds a copy of the body's nodes, and gives the names of its outputs."""
        names = {name: self._unique_name(name) for node in body.node for name in walk.writes(node)}
        names |= {**weights, **dict(zip((item.name for item in body.input), inputs, strict=False))}
        start = len(self._proto.graph.node)
        self._proto.graph.node.extend(body.node)
        for node in self._proto.graph.node[start:]:
            self._rename(node, names)
            self._within[node.name] = self._around
        return [names.get(item.name, item.name) for item in body.output]

    def _rename(self, node: onnx.NodeProto, names: Mapping[str, str]) -> None:
        node.name = self._unique_name(node.name)
        node.input[:] = [names.get(name, name) for name in node.input]
        node.output[:] = [names.get(name, name) for name in node.output]
        for graph in walk.subgraphs(node):
            items: list[onnx.ValueInfoProto | onnx.TensorProto] = [*graph.input, *graph.initializer]
            own = [item.name for item in items]
            own += [name for each in graph.node for name in walk.writes(each)]
            inner = {**names, **{name: self._unique_name(name) for name in own}}
            for item in (*items, *graph.output, *graph.value_info):
                item.name = inner.get(item.name, item.name)
            for each in graph.node:
                self._rename(each, inner)

    def _unique_name(self, name: str) -> str:
        return f"{own_name(name)}{_MARK}{next(self._numbers)}"

    def _add(self, op: str, inputs: Iterable[str], output: str = "", **given: int) -> str:
        name = self._unique_name(op)
        self._proto.graph.node.append(
            helper.make_node(op, list(inputs), [output or name], name, None, None, None, **given)
        )
        self._glue.add(name)
        return output or name

    def _add_input(self, value: Array) -> str:
        name = self._unique_name("fed")
        self._proto.graph.input.append(
            helper.make_tensor_value_info(name, dtypes.onnx_type_of(value.dtype.name), value.shape)
        )
        self._feeds[name] = value
        return name


def _bind_attributes(node: onnx.NodeProto, arguments: Mapping[str, onnx.AttributeProto]) -> None:
    """Puts the caller's values in place of attributes that refer to the function's. One without a value is removed."""
    for attribute in [each for each in node.attribute if each.ref_attr_name]:
        value = arguments.get(attribute.ref_attr_name)
        if value is None:
            node.attribute.remove(attribute)
            continue
        name = attribute.name
        attribute.CopyFrom(value)
        attribute.name = name


def _iterations_to_unroll(length: int, body: onnx.GraphProto) -> int:
    affordable = _MOST_UNROLLED_NODES // max(len(body.node), 1)
    return min(length, _MOST_ITERATIONS, max(2, affordable))
