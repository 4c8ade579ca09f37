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
_ITERATIONS, _UNROLLED_NODES = 32, 2000
_DEPTH = 16
_SEQUENCES_FROM_OPSET = 11
Evaluate = Callable[[Model, Tensors], Tensors | None]


@dataclass(frozen=True)
class Inlined:
    model: Model
    feeds: Tensors
    within: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # By node: the user's nodes around it.
    glue: frozenset[str] = frozenset()  # The nodes that inlining added.
    controls: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # By tensor: the conditions that chose it.

    @cached_property
    def flow(self) -> list[onnx.NodeProto]:
        """The nodes, for following causes: the results of a branch or loop also read its conditions."""
        nodes = [
            helper.make_node("Identity", [*node.input, *self.controls[node.output[0]]], node.output, node.name)
            if node.name in self.glue and node.output[0] in self.controls
            else node
            for node in self.model.nodes
        ]
        return walk.in_order(nodes) if self.controls else nodes


def own_name(name: str) -> str:
    """Of a node or tensor, as the user's model has it."""
    return name.partition(_MARK)[0]


def inline(model: Model, feeds: Tensors, evaluate: Evaluate) -> Inlined:
    """`evaluate` runs a model, to tell conditions and trip counts. What it cannot tell stays one node."""
    inlined, numbers = Inlined(model, feeds), itertools.count()
    kept: set[str] = set()
    for _ in range(_DEPTH):
        model = inlined.model
        opened = [node for node in model.nodes if node.name not in kept and _has_body(model, node)]
        if not opened:
            break
        kept.update(node.name for node in opened)
        inlined = _Level(inlined, numbers).open(opened, _control_values(model, opened, inlined.feeds, evaluate))
    return inlined


def _has_body(model: Model, node: onnx.NodeProto) -> bool:
    loops = ("Loop", "Scan") if model.opset >= _SEQUENCES_FROM_OPSET else ()
    return bool(model.function_of(node)) or node.op_type in ("If", *loops)


def _control_values(model: Model, nodes: Sequence[onnx.NodeProto], feeds: Tensors, evaluate: Evaluate) -> Tensors:
    """By node: an If's condition, a Loop's iteration numbers, or the first input that a Scan goes through."""
    probe, told = derive.expose(model, ()), {}
    by_name = {node.name: node for node in probe.proto.graph.node}
    for node in (by_name[each.name] for each in nodes if not model.function_of(each)):
        if node.op_type == "Loop":
            body, told[node.name] = next(walk.subgraphs(node)), node.name + _MARK
            body.node.append(helper.make_node("Identity", [body.input[0].name], [told[node.name] + "number"]))
            body.output.append(onnx.ValueInfoProto(name=told[node.name] + "number", type=body.input[0].type))
            node.output.append(told[node.name])
        else:
            told[node.name] = node.input[-attributes(node).get("num_scan_inputs", 1)]
    known = {name: model.value(name) for name in told.values() if name in model.constants} | dict(feeds)
    if wanted := [name for name in told.values() if name not in known]:
        known |= evaluate(derive.expose(Model(probe.proto, probe.weight_files), wanted), feeds) or {}
    return {node: known[name] for node, name in told.items() if name in known}


class _Level:
    """Opens the outermost of what has a body."""

    def __init__(self, outer: Inlined, numbers: itertools.count[int]) -> None:
        self._model, self._numbers = outer.model, numbers
        self._proto = derive.expose(outer.model, ()).proto
        self._feeds, self._within, self._glue = dict(outer.feeds), dict(outer.within), set(outer.glue)
        self._controls = dict(outer.controls)
        self._around: tuple[str, ...] = ()
        self._ends: list[str] = []  # Tensors that nothing reads any more, and whose nodes are still to be judged.

    def open(self, nodes: Sequence[onnx.NodeProto], values: Tensors) -> Inlined:
        replaced = set()
        for node in nodes:
            self._around = (*self._within.get(node.name, ()), own_name(node.name))
            ended = len(self._ends)
            if function := self._model.function_of(node):
                results: Sequence[str] | None = self._call(node, function)
            elif node.name not in values:
                continue
            else:
                results = {"If": self._branch, "Loop": self._loop, "Scan": self._scan}[node.op_type](
                    node, values[node.name]
                )
            if results is not None:
                replaced.add(node.name)
                for result, name in zip(results, node.output, strict=False):
                    if name:
                        self._add("Identity", [result], name)
                        self._controls[name] = tuple(filter(None, self._ends[ended:]))
        graph = self._proto.graph
        for position in reversed([at for at, node in enumerate(graph.node) if node.name in replaced]):
            del graph.node[position]
        computed = {name for node in graph.node if node.op_type != "Constant" for name in walk.writes(node)}
        model = derive.expose(Model(self._proto, self._model.weight_files), filter(computed.__contains__, self._ends))
        return Inlined(model, self._feeds, self._within, frozenset(self._glue), self._controls)

    def _branch(self, node: onnx.NodeProto, condition: Array) -> list[str]:
        self._ends.append(node.input[0])
        taken = next(
            each.g for each in node.attribute if each.name == ("then_branch" if condition.any() else "else_branch")
        )
        return self._paste(taken, [], self._hoisted(taken))

    def _loop(self, node: onnx.NodeProto, numbers: Array) -> list[str] | None:
        body, (limit, going, *carried) = next(walk.subgraphs(node)), node.input
        weights, rounds = self._hoisted(body), []
        number_shape, going_shape = ([1] * len(each.type.tensor_type.shape.dim) for each in body.input[:2])
        self._ends += [limit, going]
        going = going or self._fed(np.full(going_shape, True))
        for number in range(_unrolled(len(numbers), body)):
            # Fed, since the runtime would fold what depends on a constant.
            going, *results = self._paste(
                body, [self._fed(np.full(number_shape, number, np.int64)), going, *carried], weights
            )
            self._ends.append(going)
            carried, made = results[: len(carried)], results[len(carried) :]
            rounds.append(made)
        return self._results(carried, rounds, len(numbers), {})

    def _scan(self, node: onnx.NodeProto, first: Array) -> list[str] | None:
        body, given = next(walk.subgraphs(node)), attributes(node)
        count = given["num_scan_inputs"]
        carried, scanned = node.input[:-count], node.input[-count:]
        axes, backwards = (given.get(name, [0] * count) for name in ("scan_input_axes", "scan_input_directions"))
        weights, rounds, length = self._hoisted(body), [], first.shape[axes[0]]
        for number in range(_unrolled(length, body)):
            slices = [
                self._add(
                    "Gather", [name, self._fed(np.array(length - 1 - number if back else number, np.int64))], axis=axis
                )
                for name, axis, back in zip(scanned, axes, backwards, strict=True)
            ]
            results = self._paste(body, [*carried, *slices], weights)
            carried, made = results[: len(carried)], results[len(carried) :]
            rounds.append(made)
        return self._results(carried, rounds, length, given)

    def _results(
        self, carried: Sequence[str], rounds: Sequence[Sequence[str]], length: int, given: Mapping[str, Sequence[int]]
    ) -> list[str] | None:
        """None for a loop too long to unroll whole. It stays, beside its first iterations."""
        if not 0 < length == len(rounds):
            self._ends += [*carried, *itertools.chain(*rounds)]
            return None
        count = len(rounds[0])
        axes, backwards = (given.get(name, [0] * count) for name in ("scan_output_axes", "scan_output_directions"))
        stacked = [
            # Sequences stay on the CPU, where no limit on a kernel's inputs applies.
            self._add(
                "ConcatFromSequence",
                [self._add("SequenceConstruct", each[:: -1 if back else 1])],
                axis=axis,
                new_axis=1,
            )
            for each, axis, back in zip(zip(*rounds, strict=True), axes, backwards, strict=True)
        ]
        return [*carried, *stacked]

    def _call(self, node: onnx.NodeProto, function: onnx.FunctionProto) -> list[str]:
        inputs, outputs = (
            [onnx.ValueInfoProto(name=name) for name in names] for names in (function.input, function.output)
        )
        body = helper.make_graph(function.node, function.name, inputs, outputs)
        given = {each.name: each for each in (*function.attribute_proto, *node.attribute)}
        for position, inner in enumerate(walk.nested(body.node)):
            inner.name = inner.name or f"{function.name}/{inner.op_type}#{position}"
            for attribute in [each for each in inner.attribute if each.ref_attr_name]:
                name, value = attribute.name, given.get(attribute.ref_attr_name)
                if value is None:
                    inner.attribute.remove(attribute)
                else:
                    attribute.CopyFrom(value)
                    attribute.name = name
        imported = {opset.domain for opset in self._proto.opset_import}
        self._proto.opset_import.extend(opset for opset in function.opset_import if opset.domain not in imported)
        return self._paste(body, [*node.input, *[""] * len(inputs)], {})

    def _hoisted(self, body: onnx.GraphProto) -> dict[str, str]:
        """Moves a body's weights to the top, once for all its iterations."""
        names = {tensor.name: self._fresh(tensor.name) for tensor in body.initializer}
        for tensor in body.initializer:
            self._proto.graph.initializer.append(tensor)
            self._proto.graph.initializer[-1].name = names[tensor.name]
        return names

    def _paste(self, body: onnx.GraphProto, inputs: Sequence[str], weights: Mapping[str, str]) -> list[str]:
        """Adds a copy of the body's nodes, and gives the names of its outputs."""
        names = {name: self._fresh(name) for node in body.node for name in walk.writes(node)}
        names |= {**weights, **dict(zip((item.name for item in body.input), inputs, strict=False))}
        start = len(self._proto.graph.node)
        self._proto.graph.node.extend(body.node)
        for node in self._proto.graph.node[start:]:
            self._rename(node, names)
            self._within[node.name] = self._around
        return [names.get(item.name, item.name) for item in body.output]

    def _rename(self, node: onnx.NodeProto, names: Mapping[str, str]) -> None:
        node.name = self._fresh(node.name)
        node.input[:] = [names.get(name, name) for name in node.input]
        node.output[:] = [names.get(name, name) for name in node.output]
        for graph in walk.subgraphs(node):
            items: list[onnx.ValueInfoProto | onnx.TensorProto] = [*graph.input, *graph.initializer]
            own = [
                *(item.name for item in items),
                *(n for each in graph.node for n in walk.writes(each)),
            ]
            inner = {**names, **{name: self._fresh(name) for name in own}}
            for item in (*items, *graph.output, *graph.value_info):
                item.name = inner.get(item.name, item.name)
            for each in graph.node:
                self._rename(each, inner)

    def _fresh(self, name: str) -> str:
        return f"{own_name(name)}{_MARK}{next(self._numbers)}"

    def _add(self, op: str, inputs: Iterable[str], output: str = "", **given: int) -> str:
        name = self._fresh(op)
        self._proto.graph.node.append(
            helper.make_node(op, list(inputs), [output or name], name, None, None, None, **given)
        )
        self._glue.add(name)
        return output or name

    def _fed(self, value: Array) -> str:
        name = self._fresh("fed")
        self._proto.graph.input.append(
            helper.make_tensor_value_info(name, dtypes.onnx_type_of(value.dtype.name), value.shape)
        )
        self._feeds[name] = value
        return name


def _unrolled(length: int, body: onnx.GraphProto) -> int:
    return min(length, _ITERATIONS, max(2, _UNROLLED_NODES // max(len(body.node), 1)))
