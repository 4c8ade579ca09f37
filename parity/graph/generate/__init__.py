"""Random valid graphs of one to five nodes, from the operators that the WebGPU providers register.

Each operator has a rule, which makes its node from named choices. A rule keeps to inputs for which ONNX defines the
result. Importing a module of rules registers them.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from random import Random

import onnx
from onnx import helper

from parity.graph.generate import (  # noqa: F401
    attention,
    elementwise,
    fused_layers,
    movement,
    products,
    requests,
    windows,
)
from parity.graph.generate.builder import Template
from parity.graph.generate.fusions import FUSIONS, operators, operators_of
from parity.graph.generate.recipes import MOST_NODES, USUAL_OPSET, Recipe, RecipeStep, Sample, build, with_other_sizes
from parity.model import walk
from parity.model.model import Model
from parity.records.errors import UsageError, unknown_name

CPU_ONLY = ("Hardmax", "LogSoftmax", "Selu", "Sign", "Softsign")
GPU_OPERATORS = tuple(name for name in operators() if name not in CPU_ONLY)
_OPSETS = (*[USUAL_OPSET] * 5, 7, 9, 10, 11, 12, 13, 13, 14, 16, 17, 18, 19, 20, 22, 23, 23, 24)
_TRIES = 40


@dataclass(frozen=True)
class Scope:
    """What graphs may be made of. With `templates`, each node has the attributes of one of its operator's."""

    operators: Sequence[str] = GPU_OPERATORS
    between: Sequence[str] = CPU_ONLY  # CPU operators that may stand between two of the others.
    opsets: Sequence[int] = _OPSETS
    templates: Mapping[str, Sequence[Template]] = field(default_factory=dict)

    @classmethod
    def like(cls, model: Model) -> Scope:
        """The scope of graphs with this model's operators, attributes and opset."""
        templates = _templates_in(model)
        on_gpu = [name for name in GPU_OPERATORS if name in templates]
        if not on_gpu:
            raise UsageError("The model has no operator that a WebGPU provider registers.")
        between = [name for name in CPU_ONLY if name in templates]
        opsets = [each.version for each in model.proto.opset_import if each.domain in ("", "ai.onnx")]
        return cls(on_gpu, between, opsets or [USUAL_OPSET], templates)

    def only(self, names: Iterable[str]) -> Scope:
        """The scope of these operators alone. A name may be in any case, and a contrib one may lack its domain."""
        chosen: list[str] = []
        for name in names:
            fitting = [each for each in self.operators if name.lower() in (each.lower(), _bare(each).lower())]
            if not fitting:
                raise unknown_name("operator", name, sorted(set(map(_bare, self.operators))))
            chosen += fitting
        return replace(self, operators=sorted(set(chosen)), between=())

    def graph(self, random: Random, first: str | None = None, nodes: int = 1) -> Sample | None:
        """A graph of up to `nodes` nodes that begins with the operator `first`. None if no try gave a valid one."""
        sample = self._from_steps(random, [self._step(first or random.choice(self.operators), random)])
        for position in range(1, nodes):
            on_cpu = self.between and position < nodes - 1 and random.random() < 0.35
            if sample:
                sample = self.extended(sample, random, self.between if on_cpu else self.operators)
        return _varied(sample, random) if sample else None

    def fused(self, random: Random) -> Sample | None:
        """A graph that the optimiser is likely to rewrite."""
        known = set(self.operators)
        fitting = [each for each in FUSIONS if all(operators_of(name) <= known for name in each)]
        if not fitting:
            return None
        fusion = random.choice(fitting)
        steps = [replace(self._step(name, random), given=given) for name, given in fusion.items()]
        sample = self._from_steps(random, steps)
        return _varied(sample, random) if sample else None

    def extended(self, sample: Sample, random: Random, operators: Sequence[str]) -> Sample:
        """The graph with one more node, of one of these operators. Unchanged if none can read what it computes."""
        recipe = sample.recipe
        for _ in range(_TRIES):
            step = self._step(random.choice(operators), random)
            if longer := build(replace(recipe, steps=(*recipe.steps, step)), random):
                return longer
        return sample

    def _from_steps(self, random: Random, steps: Sequence[RecipeStep]) -> Sample | None:
        for _ in range(_TRIES):
            recipe = Recipe(tuple(steps), random.choice(self.opsets), random.getrandbits(32))
            if sample := build(recipe, random):
                return sample
        return None

    def _step(self, operator: str, random: Random) -> RecipeStep:
        templates = self.templates.get(operator)
        return RecipeStep(operator, {}, random.choice(templates) if templates else None)


def _templates_in(model: Model) -> dict[str, list[Template]]:
    """The distinct templates of the model's nodes, by operator. An operator with subgraphs is listed with none."""
    templates: dict[str, list[Template]] = {}
    in_functions = (node for function in model.proto.functions for node in function.node)
    for node in walk.nested([*model.nodes, *in_functions]):
        operator = f"{node.domain}.{node.op_type}".removeprefix("ai.onnx").lstrip(".")
        known = templates.setdefault(operator, [])
        template = _template_of(model, node)
        if template not in known and not any(walk.subgraphs(node)):
            known.append(template)
    return templates


def _template_of(model: Model, node: onnx.NodeProto) -> Template:
    values = {each.name: helper.get_attribute_value(each) for each in node.attribute if not each.ref_attr_name}
    values = {name: value.decode() if isinstance(value, bytes) else value for name, value in values.items()}
    data_slot = 1 if node.op_type == "Where" else 0
    data = model.inferred.get(node.input[data_slot]) if node.input else None
    if data is None:
        return Template(values)
    return Template(values, data.dtype, None if data.shape is None else len(data.shape))


def _bare(operator: str) -> str:
    """The operator's name without its domain."""
    return operator.rpartition(".")[2]


def _varied(sample: Sample, random: Random) -> Sample:
    """The sample, now and then with its first result as an output too, or with earlier runs at other sizes."""
    if len(sample.graph.nodes) > 1 and random.random() < 0.2:
        sample = build(replace(sample.recipe, exposes=True)) or sample
    return with_other_sizes(sample, random) if random.random() < 0.15 else sample


def random_graph(seed: int, operators: Sequence[str] = (), nodes: int | None = None, *, mixed: bool = False) -> Sample:
    """One graph that ONNX's checker accepts: its `model`, and the inputs of each of its `runs`.

    In a `mixed` graph the second node is one that only the CPU runs, and more nodes follow it.
    """
    random = Random(seed)
    scope = Scope().only(operators) if operators else Scope()
    while True:
        count = nodes or random.randint(3 if mixed else 1, MOST_NODES)
        sample = _mixed_graph(scope, random, count) if mixed else scope.graph(random, nodes=count)
        if sample and sample.valid:
            return sample


def _mixed_graph(scope: Scope, random: Random, nodes: int) -> Sample | None:
    sample = scope.graph(random)
    if sample is None:
        return None
    sample = scope.extended(sample, random, CPU_ONLY)
    for _ in range(nodes - 2):
        sample = scope.extended(sample, random, scope.operators)
    return sample if len(sample.recipe.steps) == nodes else None
