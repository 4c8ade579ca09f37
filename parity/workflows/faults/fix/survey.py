"""One version of the model, checked on every target."""

from __future__ import annotations

from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from functools import cached_property, partial

from parity.checking.assemble import Entry, assemble
from parity.checking.case import PreparedCase
from parity.checking.job import check_target
from parity.diagnose.placement import read_placement
from parity.graph import derive
from parity.graph.inline import own_name
from parity.graph.rewrites import Draft, ModelChange, Rule
from parity.graph.rewrites.scopes import with_scoped_names
from parity.locate.oracle import Oracle
from parity.locate.outcome import Outcome
from parity.locate.reference import Reference, lenient
from parity.locate.retry import NoAnswerError
from parity.model.model import Model
from parity.model.traits import node_facts
from parity.records.fixing import Rewrite, Standing
from parity.records.jobs import Loaded, Tensors, TensorSpec
from parity.records.results import CpuNode, Placement
from parity.records.status import Status, passes, worst
from parity.targets.base import Target
from parity.targets.lanes import Lanes, finish

_MOST_BRANCHES = 4


class Survey:
    """`rewrites` are those that led to this version. `refused` has each node and rule that the proof has refused."""

    def __init__(
        self,
        case: PreparedCase,
        targets: Sequence[Target],
        refused: Container[tuple[str, str]],
        rewrites: Sequence[Rewrite] = (),
    ) -> None:
        self.case = case
        self.model = case.model
        self.refused = refused
        self.rewrites = tuple(rewrites)
        case.progress("running")
        with Lanes() as lanes:
            checks = {
                target: lanes.submit(target.lane, partial(check_target, case, target, cure=False))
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

    def work_on_cpu(self) -> list[CpuNode]:
        """The nodes beyond shape arithmetic that any target leaves to the CPU."""
        placements = filter(None, map(self.placement, self.testable))
        return list(dict.fromkeys(node for each in placements for node in each.beyond_shapes))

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

    def applied(self, steps: Iterable[tuple[str, Rule]], model: Model | None = None) -> ModelChange:
        """Each rule on the node of that name, where it applies."""
        draft = self.draft(model)
        for name, rule in dict.fromkeys(steps):
            if (name, rule.name) not in self.refused:
                draft.apply(rule, name)
        return draft.finished()

    @cached_property
    def tensors(self) -> Mapping[str, TensorSpec]:
        """As runs on the CPU show them, by scoped name. With subgraphs, each data set may reach others."""
        scoped = with_scoped_names(self.model)
        data_sets = self.case.data_sets[:1] if scoped is self.model else self.case.data_sets[:_MOST_BRANCHES]
        seen: dict[str, TensorSpec] = {}
        try:
            with self.case.reference.of(scoped) as reference:
                for data_set in reversed(data_sets):
                    seen |= _tensors_in_a_run(reference, data_set.feeds)
        except NoAnswerError:
            return {}
        return seen

    def close(self) -> None:
        """Lets go of its files."""
        self.case.reference.close()
        for target in (*self.outcomes, self.case.reference.cpu, self.case.reference.runtime):
            target.release(self.model.files)


def _tensors_in_a_run(whole: Reference, feeds: Tensors) -> dict[str, TensorSpec]:
    reference, flat = whole.inlined(feeds)
    types = reference.types()
    shapes = (reference.run(derive.measure(flat.model, types), flat.feeds, reference.cpu) if types else None) or {}
    specs = {name: TensorSpec(name, array.dtype.name, array.shape) for name, array in feeds.items()}
    for tensor, dtype in types.items():
        shape = shapes.get(tensor + derive.REPLAYED)
        specs[own_name(tensor)] = TensorSpec(own_name(tensor), dtype, None if shape is None else tuple(shape.tolist()))
    return specs


def placement_of(model: Model, target: Target, loaded: Loaded) -> Placement | None:
    return read_placement(loaded, target.provider, lambda: node_facts(model)) if loaded.ok else None
