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

from parity.graph.generate.builder import CONTRIB, RULES, Graph, NodeBuilder, Template
from parity.graph.generate.choices import MadeChoice, UnfitError
from parity.model import dtypes, walk
from parity.records.jobs import Tensors

MOST_NODES = 5
USUAL_OPSET = 21
Feature = tuple[str, str, Any]  # An operator, the name of a choice, and the kind of value that it had.
Place = tuple[int, str]  # Of a choice: the position of its step, and its name.


@dataclass(frozen=True)
class RecipeStep:
    """One operator of a recipe, and the values of its choices."""

    operator: str
    given: Mapping[str, Any]
    template: Template | None = None


@dataclass(frozen=True)
class Recipe:
    """All that is needed to build the same graph and inputs again."""

    steps: tuple[RecipeStep, ...]
    opset: int
    seed: int  # Of the tensors' values.
    earlier_sizes: tuple[Mapping[str, int], ...] = ()  # Of the first step, in the runs before the last.
    exposes: bool = False  # Whether the first node's result is an output too.


@dataclass(frozen=True)
class Sample:
    """A graph, and the inputs of each of its runs."""

    recipe: Recipe
    choices: tuple[Mapping[str, MadeChoice], ...]
    graph: Graph
    runs: tuple[Tensors, ...]

    @cached_property
    def output_shapes(self) -> dict[str, tuple[int, ...]]:
        """The shape of each output in the last run, as the operators' definitions give it."""
        read = {name for node in self.graph.nodes for name in walk.reads(node)}
        if self.recipe.exposes:
            read.discard(self.graph.computed[0].name)
        return {x.name: x.shape for x in self.graph.computed if x.name not in read}

    @cached_property
    def model(self) -> onnx.ModelProto:
        graph = self.graph
        inputs = []
        for name, array in graph.feeds.items():
            sizes = zip(*(run[name].shape for run in self.runs), strict=True)
            shape = [_dimension(each) for each in sizes]
            inputs.append(helper.make_tensor_value_info(name, dtypes.onnx_type_of(array.dtype.name), shape))
        outputs = [
            helper.make_tensor_value_info(x.name, dtypes.onnx_type_of(x.dtype), [None] * x.rank)
            for x in graph.computed
            if x.name in self.output_shapes
        ]
        weights = [numpy_helper.from_array(array, name) for name, array in graph.weights.items()]
        opsets = [helper.make_opsetid("", graph.opset)]
        if any(node.domain for node in graph.nodes):
            opsets.append(helper.make_opsetid(CONTRIB, 1))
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
        """The number of elements in its largest input or computed tensor."""
        fed = (array.size for run in self.runs for array in run.values())
        return max([*fed, *(math.prod(x.shape) for x in self.graph.computed)])

    @cached_property
    def features(self) -> tuple[frozenset[Feature], ...]:
        """The features of each step: what a kernel may have a code path of its own for."""
        return tuple(map(frozenset, self._features(lambda choice: True)))

    @property
    def peculiarities(self) -> frozenset[Feature]:
        """The features in which it differs from the simplest graph of its operators, and those operators."""
        return frozenset(chain(*self._features(lambda choice: choice.value != choice.simplest)))

    def _features(self, include: Callable[[MadeChoice], bool]) -> Iterator[list[Feature]]:
        of_graph = {
            "opset": MadeChoice(str(self.recipe.opset), str(USUAL_OPSET)),
            "runs": MadeChoice(len(self.runs) > 1, False),
        }
        for operator, choices in zip(self.operators, self.choices, strict=True):
            features: list[Feature] = [(operator, "", None)]
            for name, choice in {**of_graph, **choices}.items():
                if include(choice):
                    features.append((operator, name, _bucket(choice)))
            yield features


def _dimension(sizes: Sequence[int]) -> int | str:
    """The dimension of an axis that has these sizes in the runs: the size if it never changes, else a symbol."""
    if len(set(sizes)) == 1:
        return sizes[0]
    return "n" + "_".join(map(str, sizes))


def _bucket(choice: MadeChoice) -> Any:
    """The choice's value, or for a larger number the class of numbers that kernels are likely to treat alike."""
    value = choice.value
    largest_exact = 1 if choice.kind == "size" else 3
    if choice.kind == "option" or value <= largest_exact:
        return value
    if value > 16:
        return "large"
    if value % 2:
        return "odd"
    return "even" if value % 4 else "fours"


def build(recipe: Recipe, random: Random | None = None) -> Sample | None:
    """The recipe's graph, or None if its choices make no valid one.

    Choices that the recipe lacks are drawn from `random`, or are the simplest. The sample's own recipe has them all.
    """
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


def _graph(recipe: Recipe, random: Random | None) -> tuple[Graph, tuple[Mapping[str, MadeChoice], ...]]:
    graph = Graph(recipe.opset, recipe.seed)
    choices = []
    for step in recipe.steps:
        builder = NodeBuilder(graph, step.operator, step.given, random, step.template)
        RULES[step.operator](builder)
        if not builder.joined or len(list(walk.nested(graph.nodes))) > MOST_NODES:
            raise UnfitError
        choices.append(builder.made)
    return graph, tuple(choices)


def _values(choices: Mapping[str, MadeChoice]) -> dict[str, Any]:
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
    """Recipes to shrink to: one run in place of several, each step alone, and all the steps but one."""
    recipe = sample.recipe
    steps = recipe.steps
    if recipe.earlier_sizes:
        yield replace(recipe, earlier_sizes=())
        for sizes in recipe.earlier_sizes:
            yield replace(_changed(recipe, 0, sizes), earlier_sizes=())
    if len(steps) > 1:
        for step in steps:
            yield replace(recipe, steps=(step,))
    if len(steps) > 2:
        for dropped in range(len(steps)):
            yield replace(recipe, steps=steps[:dropped] + steps[dropped + 1 :])
    if recipe.exposes:
        yield replace(recipe, exposes=False)


def with_smaller_sizes(sample: Sample) -> Iterator[Recipe]:
    """Recipes to shrink to: in the usual opset, and then with one size smaller, by the largest step first."""
    if sample.recipe.opset != USUAL_OPSET:
        yield replace(sample.recipe, opset=USUAL_OPSET)
    for position, name in simplifications(sample):
        choice = sample.choices[position][name]
        if choice.kind == "size" and choice.value > 4:
            for size in dict.fromkeys((2, 3, 4, choice.value // 2)):
                yield _changed(sample.recipe, position, {name: size})


def simplifications(sample: Sample) -> list[Place]:
    """The choices that could be simpler."""
    return [
        (position, name)
        for position, choices in enumerate(sample.choices)
        for name, choice in choices.items()
        if choice.value != choice.simplest
    ]


def simplified(sample: Sample, chosen: Sequence[Place]) -> Recipe:
    recipe = sample.recipe
    for position, name in chosen:
        recipe = _changed(recipe, position, {name: sample.choices[position][name].simplest})
    return recipe
