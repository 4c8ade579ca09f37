"""A graph as the choices that made it. Changing a choice gives another valid graph, or none."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from random import Random
from typing import Any

import onnx
from onnx import helper, numpy_helper

from parity.graph.generate.builder import CONTRIB, RULES, Builder, Graph, Template
from parity.graph.generate.choices import Choice, UnfitError
from parity.model import dtypes, walk
from parity.records.jobs import Tensors

MOST_NODES = 5
USUAL_OPSET = 21
Feature = tuple[str, str, Any]  # An operator, the name of a choice, and the kind of value that it had.
Place = tuple[int, str]  # Of a choice: the position of its step, and its name.


@dataclass(frozen=True)
class Step:
    operator: str
    given: Mapping[str, Any]
    like: Template | None = None


@dataclass(frozen=True)
class Recipe:
    steps: tuple[Step, ...]
    opset: int
    seed: int  # Of the tensors' values.
    earlier_sizes: tuple[Mapping[str, int], ...] = ()  # Of the first step, in the runs before the last.
    exposes: bool = False  # Whether the first node's result is an output too.


@dataclass(frozen=True)
class Sample:
    """A graph, and the inputs of each of its runs."""

    recipe: Recipe
    choices: tuple[Mapping[str, Choice], ...]
    graph: Graph
    runs: tuple[Tensors, ...]

    @cached_property
    def output_shapes(self) -> dict[str, tuple[int, ...]]:
        """In the last run, as the operators' definitions have them."""
        read = {name for node in self.graph.nodes for name in walk.reads(node)}
        read -= {self.graph.computed[0].name} if self.recipe.exposes else set()
        return {x.name: x.shape for x in self.graph.computed if x.name not in read}

    @cached_property
    def model(self) -> onnx.ModelProto:
        graph, inputs = self.graph, []
        for name, array in graph.feeds.items():
            sizes = zip(*(run[name].shape for run in self.runs), strict=True)
            shape = [each[0] if len(set(each)) == 1 else "n" + "_".join(map(str, each)) for each in sizes]
            inputs.append(helper.make_tensor_value_info(name, dtypes.onnx_type_of(array.dtype.name), shape))
        outputs = [
            helper.make_tensor_value_info(x.name, dtypes.onnx_type_of(x.dtype), [None] * x.rank)
            for x in graph.computed
            if x.name in self.output_shapes
        ]
        weights = [numpy_helper.from_array(array, name) for name, array in graph.weights.items()]
        opsets = [helper.make_opsetid("", graph.opset)]
        opsets += [helper.make_opsetid(CONTRIB, 1)] * any(node.domain for node in graph.nodes)
        body = helper.make_graph(graph.nodes, "generated", inputs, outputs, weights)
        return helper.make_model(body, opset_imports=opsets, ir_version=10)

    @property
    def valid(self) -> bool:
        """Whether ONNX's checker accepts it. The CPU provider may still lack a kernel for it."""
        try:
            onnx.checker.check_model(self.model, full_check=True)
        except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError):
            return False
        return True

    @property
    def operators(self) -> list[str]:
        return [step.operator for step in self.recipe.steps]

    @property
    def has_half_precision(self) -> bool:
        types = [*(x.dtype for x in self.graph.computed), *(x.dtype.name for x in self.graph.feeds.values())]
        return "float16" in types

    @property
    def elements(self) -> int:
        """Of its largest input or computed tensor."""
        fed = (array.size for run in self.runs for array in run.values())
        return max([*fed, *(math.prod(x.shape) for x in self.graph.computed)])

    @cached_property
    def features(self) -> tuple[frozenset[Feature], ...]:
        """For each step, the kind of each choice: what a kernel may have a path of its own for."""
        return tuple(map(frozenset, self._features(lambda choice: True)))

    @property
    def peculiarities(self) -> frozenset[Feature]:
        """The features in which it differs from the simplest graph of its operators, and those operators."""
        return frozenset(chain(*self._features(lambda choice: choice.value != choice.simplest)))

    def _features(self, counts: Callable[[Choice], bool]) -> Iterator[list[Feature]]:
        whole = {"opset": Choice(str(self.recipe.opset), str(USUAL_OPSET)), "runs": Choice(len(self.runs) > 1, False)}
        for operator, choices in zip(self.operators, self.choices, strict=True):
            named = {**whole, **choices}.items()
            yield [(operator, "", None), *((operator, name, _kind(each)) for name, each in named if counts(each))]


def _kind(choice: Choice) -> Any:
    value = choice.value
    if choice.kind == "option" or value <= (1 if choice.kind == "size" else 3):
        return value
    return "large" if value > 16 else "odd" if value % 2 else "even" if value % 4 else "fours"


def build(recipe: Recipe, random: Random | None = None) -> Sample | None:
    """With `random`, the choices that the recipe lacks are drawn. The sample's own recipe has them all."""
    try:
        graph, choices = _graph(recipe, random)
        steps = [replace(step, given=_values(made)) for step, made in zip(recipe.steps, choices, strict=True)]
        recipe = replace(recipe, steps=tuple(steps))
        earlier = [_graph(_changed(recipe, 0, sizes), None)[0] for sizes in recipe.earlier_sizes]
    except UnfitError:
        return None
    if not all(_same_model(graph, other) for other in earlier):
        return None
    return Sample(recipe, choices, graph, tuple(each.feeds for each in (*earlier, graph)))


def _graph(recipe: Recipe, random: Random | None) -> tuple[Graph, tuple[Mapping[str, Choice], ...]]:
    graph, choices = Graph(recipe.opset, recipe.seed), []
    for step in recipe.steps:
        builder = Builder(graph, step.operator, step.given, random, step.like)
        RULES[step.operator](builder)
        if not builder.joined or len(list(walk.nested(graph.nodes))) > MOST_NODES:
            raise UnfitError
        choices.append(builder.made)
    return graph, tuple(choices)


def _values(choices: Mapping[str, Choice]) -> dict[str, Any]:
    return {name: choice.value for name, choice in choices.items()}


def _same_model(one: Graph, other: Graph) -> bool:
    def outline(graph: Graph) -> object:
        weights = {name: (array.shape, array.tobytes()) for name, array in graph.weights.items()}
        ranks = [x.rank for x in graph.computed]
        return graph.nodes, weights, ranks, {name: (array.dtype, array.ndim) for name, array in graph.feeds.items()}

    return outline(one) == outline(other)


def _changed(recipe: Recipe, position: int, changes: Mapping[str, Any]) -> Recipe:
    steps = list(recipe.steps)
    steps[position] = replace(steps[position], given={**steps[position].given, **changes})
    return replace(recipe, steps=tuple(steps))


def with_other_sizes(sample: Sample, random: Random) -> Sample:
    """The same graph with free dimensions, run first at other sizes, if its weights allow any."""
    sizes = [name for name, choice in sample.choices[0].items() if choice.kind == "size"]
    for name in random.sample(sizes, len(sizes)):
        others = [size for size in (1, 1, 2, 3, 4, 8, 9) if size != sample.choices[0][name].value]
        earlier = tuple({name: size} for size in random.sample(others, random.randint(1, 2)))
        if varied := build(replace(sample.recipe, earlier_sizes=earlier)):
            return varied
    return sample


def with_fewer_nodes(sample: Sample) -> Iterator[Recipe]:
    """One run for several, each step alone, and then all but one."""
    recipe, steps = sample.recipe, sample.recipe.steps
    if recipe.earlier_sizes:
        yield replace(recipe, earlier_sizes=())
        yield from (replace(_changed(recipe, 0, sizes), earlier_sizes=()) for sizes in recipe.earlier_sizes)
    parts: list[Sequence[Step]] = [[step] for step in steps] if len(steps) > 1 else []
    parts += [steps[:gone] + steps[gone + 1 :] for gone in range(len(steps))] if len(steps) > 2 else []
    yield from (replace(recipe, steps=tuple(part)) for part in parts)
    if recipe.exposes:
        yield replace(recipe, exposes=False)


def with_smaller_sizes(sample: Sample) -> Iterator[Recipe]:
    """In the usual opset, and then with one size nearer to 1, by large steps first."""
    if sample.recipe.opset != USUAL_OPSET:
        yield replace(sample.recipe, opset=USUAL_OPSET)
    for position, name in simplifications(sample):
        size = sample.choices[position][name]
        smaller = dict.fromkeys((2, 3, 4, size.value // 2) if size.kind == "size" and size.value > 4 else ())
        yield from (_changed(sample.recipe, position, {name: each}) for each in smaller)


def simplifications(sample: Sample) -> list[Place]:
    """The choices that could be simpler."""
    steps = enumerate(sample.choices)
    return [(at, name) for at, choices in steps for name, choice in choices.items() if choice.value != choice.simplest]


def simplified(sample: Sample, chosen: Sequence[Place]) -> Recipe:
    recipe = sample.recipe
    for position, name in chosen:
        recipe = _changed(recipe, position, {name: sample.choices[position][name].simplest})
    return recipe
