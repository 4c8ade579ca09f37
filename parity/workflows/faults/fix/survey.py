"""One version of the model, checked on every target."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

from parity.checking.assemble import Entry, assemble
from parity.checking.case import PreparedCase
from parity.checking.job import check_target
from parity.diagnose.placement import read_placement
from parity.graph import derive
from parity.graph.inline import own_name
from parity.graph.rewrites import Draft, Rule
from parity.locate.oracle import Oracle
from parity.locate.outcome import Outcome
from parity.locate.reference import lenient
from parity.locate.retry import NoAnswerError
from parity.model.model import Model
from parity.model.traits import node_facts
from parity.records.fixing import Rewrite, Standing
from parity.records.jobs import Loaded, Tensors, TensorSpec
from parity.records.results import Placement
from parity.records.status import Status, passes, worst
from parity.targets.base import Target
from parity.targets.lanes import Lanes, finish


@dataclass(frozen=True)
class Change:
    model: Model
    rewrites: tuple[Rewrite, ...]


class Survey:
    """`rewrites` are those that led to this version."""

    def __init__(self, case: PreparedCase, targets: Sequence[Target], rewrites: Sequence[Rewrite] = ()) -> None:
        self.case, self.model, self.rewrites = case, case.model, tuple(rewrites)
        case.progress("running")
        with Lanes() as lanes:
            checks = {
                target: lanes.submit(target, partial(check_target, case, target, cure=False))
                for target in dict.fromkeys(targets)
            }
            finish([*checks.values(), lanes.submit("reference", case.all_expected)])
        self.outcomes = {target: check.result() for target, check in checks.items()}
        rows = [
            assemble(case, data_set, [Entry(target.id, self.outcomes[target][index], target) for target in checks])
            for index, data_set in enumerate(case.data_sets)
        ]
        self.statuses = {target: worst(row.targets[at].status for row in rows) for at, target in enumerate(checks)}
        self.testable = [target for target in checks if self.statuses[target] != "untestable"]

    @property
    def verdict(self) -> Status:
        return worst(self.statuses.values())

    def wrong(self) -> Iterator[tuple[Target, Outcome, list[Tensors]]]:
        """Each wrong run, with its inputs and those of the runs before it."""
        for target, outcomes in self.outcomes.items():
            for index, outcome in enumerate(outcomes):
                if outcome.wrong:
                    yield target, outcome, [each.feeds for each in outcomes[: index + 1]]

    def placement(self, target: Target) -> Placement | None:
        return self.outcomes[target][0].facts.placement

    def standing(self, target: Target) -> Standing:
        placement = self.placement(target)
        return Standing(self.statuses[target], len(placement.beyond_shapes) if placement else None)

    def badness(self) -> tuple[int, ...]:
        wrong = list(self.wrong())
        return (
            any(outcome.has("invalid-model") for _, outcome, _ in wrong),
            len({target for target, _, _ in wrong}),
            sum(not passes(status) for status in self.statuses.values()),
            len(self.culprits),
        )

    @property
    def culprits(self) -> set[str]:
        return {culprit.node for _, outcome, _ in self.wrong() for culprit in outcome.culprits}

    @property
    def origins(self) -> set[str]:
        """The culprits, and the nodes that were rewritten into them."""
        found = self.culprits
        return found | {r.node for r in self.rewrites if any(name.startswith(f"{r.node}/{r.rule}/") for name in found)}

    def oracle(self, target: Target) -> Oracle:
        return Oracle(self.case.reference, target, lenient(self.case.session), self.case.options)

    def draft(self, model: Model | None = None) -> Draft:
        """Of this version, or of a model made from it."""
        return Draft(model or self.model, lambda constant: self.case.reference.run(constant, {}), self.tensors)

    def applied(self, steps: Iterable[tuple[str, Rule]], model: Model | None = None) -> Change:
        """Each rule on the node of that name, where it applies."""
        draft = self.draft(model)
        done = [Rewrite(name, op, rule.name, rule.exact) for name, rule in steps if (op := draft.apply(rule, name))]
        return Change(draft.model() if done else model or self.model, tuple(done))

    @cached_property
    def tensors(self) -> Mapping[str, TensorSpec]:
        """Types and ranks from a run on the CPU. A size is fixed only where ONNX's inference says so, and rightly."""
        try:
            reference, flat = self.case.reference.inlined(self.case.data_sets[0].feeds)
            types = reference.types()
            shapes = (
                reference.run(derive.measure(flat.model, types), flat.feeds, reference.cpu) if types else {}
            ) or {}
        except NoAnswerError:
            return {}
        specs = {
            each.name: TensorSpec(each.name, each.dtype, ("",) * flat.feeds[each.name].ndim)
            for each in self.model.inputs
            if each.shape is None
        }
        for tensor, dtype in types.items():
            name, seen = own_name(tensor), shapes.get(tensor + derive.REPLAYED)
            shape = self.model.inferred[name].shape if name in self.model.inferred else None
            if seen is not None:
                told = shape if shape is not None and len(shape) == len(seen) else [""] * len(seen)
                shape = tuple(size if size == actual else "" for size, actual in zip(told, seen.tolist(), strict=True))
            specs[name] = TensorSpec(name, dtype, shape)
        return specs

    def close(self) -> None:
        """Lets go of its files."""
        self.case.reference.close()
        for target in (*self.outcomes, self.case.reference.cpu, self.case.reference.runtime):
            target.release(self.model.files)


def placement_of(model: Model, target: Target, loaded: Loaded) -> Placement | None:
    return read_placement(loaded, target.provider, lambda: node_facts(model)) if loaded.ok else None
