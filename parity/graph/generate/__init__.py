"""Random valid graphs of one to five nodes, from the operators that the WebGPU providers register.

Each operator has a rule, which makes its node from named choices. A rule keeps to inputs for which ONNX defines the
result. Importing a module of rules registers them.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from random import Random

from onnx import helper

from parity.graph.generate import attention, elementwise, movement, products, windows  # noqa: F401
from parity.graph.generate.builder import Template
from parity.graph.generate.fusions import FUSIONS, operators, operators_of
from parity.graph.generate.recipes import MOST_NODES, USUAL_OPSET, Recipe, Sample, Step, build, with_other_sizes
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
    between: Sequence[str] = CPU_ONLY  # May stand between the others.
    opsets: Sequence[int] = _OPSETS
    templates: Mapping[str, Sequence[Template]] = field(default_factory=dict)

    @classmethod
    def like(cls, model: Model) -> Scope:
        templates: dict[str, list[Template]] = {}
        bodies = (node for function in model.proto.functions for node in function.node)
        for node in walk.nested([*model.nodes, *bodies]):
            known = templates.setdefault(f"{node.domain}.{node.op_type}".removeprefix("ai.onnx").lstrip("."), [])
            first = model.inferred.get(node.input[node.op_type == "Where"]) if node.input else None
            values = {each.name: helper.get_attribute_value(each) for each in node.attribute if not each.ref_attr_name}
            values = {name: value.decode() if isinstance(value, bytes) else value for name, value in values.items()}
            rank = None if first is None or first.shape is None else len(first.shape)
            template = Template(values, first.dtype if first else None, rank)
            if template not in known and not any(walk.subgraphs(node)):
                known.append(template)
        opsets = [each.version for each in model.proto.opset_import if each.domain in ("", "ai.onnx")]
        own, between = ([name for name in names if name in templates] for names in (GPU_OPERATORS, CPU_ONLY))
        if not own:
            raise UsageError("The model has no operator that a WebGPU provider registers.")
        return cls(own, between, opsets or [USUAL_OPSET], templates)

    def only(self, names: Iterable[str]) -> Scope:
        """Names are taken in any case, and a contrib operator's with or without its domain."""
        chosen: list[str] = []
        for name in names:
            fitting = [each for each in self.operators if name.lower() in (each.lower(), _bare(each).lower())]
            if not fitting:
                raise unknown_name("operator", name, sorted(set(map(_bare, self.operators))))
            chosen += fitting
        return replace(self, operators=sorted(set(chosen)), between=())

    def graph(self, random: Random, first: str | None = None, nodes: int = 1) -> Sample | None:
        """Begins with the operator `first`, and has up to so many nodes. None if no try gave a graph."""
        sample = self._begun(random, [self._step(first or random.choice(self.operators), random)])
        for position in range(1, nodes):
            inner = self.between and position < nodes - 1 and random.random() < 0.35
            sample = sample and self.extended(sample, random, self.between if inner else self.operators)
        return sample and _varied(sample, random)

    def fused(self, random: Random) -> Sample | None:
        """A graph that the optimiser is likely to rewrite."""
        known = {*self.operators}
        fitting = [each for each in FUSIONS if all(operators_of(name) <= known for name in each)]
        if not fitting:
            return None
        steps = [replace(self._step(name, random), given=given) for name, given in random.choice(fitting).items()]
        sample = self._begun(random, steps)
        return sample and _varied(sample, random)

    def extended(self, sample: Sample, random: Random, operators: Sequence[str]) -> Sample:
        """With a node of one of these operators more, if any can read what the graph computes."""
        recipe = sample.recipe
        for _ in range(_TRIES):
            step = self._step(random.choice(operators), random)
            if longer := build(replace(recipe, steps=(*recipe.steps, step)), random):
                return longer
        return sample

    def _begun(self, random: Random, steps: Sequence[Step]) -> Sample | None:
        recipes = (Recipe(tuple(steps), random.choice(self.opsets), random.getrandbits(32)) for _ in range(_TRIES))
        return next(filter(None, (build(recipe, random) for recipe in recipes)), None)

    def _step(self, operator: str, random: Random) -> Step:
        templates = self.templates.get(operator)
        return Step(operator, {}, random.choice(templates) if templates else None)


def _bare(operator: str) -> str:
    return operator.rpartition(".")[2]


def _varied(sample: Sample, random: Random) -> Sample:
    if len(sample.graph.nodes) > 1 and random.random() < 0.2:
        sample = build(replace(sample.recipe, exposes=True)) or sample
    return with_other_sizes(sample, random) if random.random() < 0.15 else sample


def random_graph(seed: int, operators: Sequence[str] = (), nodes: int | None = None, *, mixed: bool = False) -> Sample:
    """One graph that ONNX's checker accepts: its `model`, and the inputs of each of its `runs`.

    A `mixed` one has a node that only the CPU runs after its first, and others after that.
    """
    random, scope = Random(seed), Scope().only(operators) if operators else Scope()
    while True:
        count = nodes or random.randint(3 if mixed else 1, MOST_NODES)
        sample = scope.graph(random, nodes=1 if mixed else count)
        for names in [CPU_ONLY, *[scope.operators] * (count - 2)] if mixed else []:
            sample = sample and scope.extended(sample, random, names)
        if sample and sample.valid and (not mixed or len(sample.recipe.steps) == count):
            return sample
