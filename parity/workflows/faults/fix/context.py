"""Faults that no node has alone. Each try runs the whole model, in a fresh worker."""

from __future__ import annotations

import math
import time
from collections.abc import Collection, Iterator, Sequence

import numpy as np

from parity.graph.rewrites import RULES, Cost, ModelChange, Rule, cheapest_first, whole
from parity.judge.facts import Answer, ReplayFacts
from parity.locate.outcome import Outcome
from parity.locate.shrink import fewest, shrink
from parity.model import walk
from parity.records.jobs import Tensors
from parity.targets.base import Target
from parity.workflows.faults.fix.moves import moved, needs_inexact
from parity.workflows.faults.fix.survey import Survey

_SECONDS = 300
_TRIES_FOR_FEWER = 24
_WIDEN = RULES["float32"]


class Context:
    def __init__(self, survey: Survey, target: Target, outcome: Outcome, sequence: Sequence[Tensors]) -> None:
        self._survey = survey
        self._target = target
        self._outcome = outcome
        self._sequence = sequence
        self._deadline = time.monotonic() + _SECONDS
        self._nodes = list(walk.nested(survey.model.nodes))

    def mended(self) -> ModelChange | None:
        return next(filter(None, self._tries()), None)

    def _tries(self) -> Iterator[ModelChange | None]:
        survey = self._survey
        half = survey.case.traits.half_precision
        if half:
            yield self._fewest(_WIDEN, self._overflowing())
        if (placement := survey.placement(self._target)) and placement.on_cpu:
            yield from filter(self._cures, self._with_fewer_copies())
            if needs_inexact(placement) and self._outcome.decision.needs_context:
                return  # Their copies stay whatever else is rewritten, and the search takes minutes.
        yield from self._by_rule(self._operators_before_a_step())
        if half and not self._outcome.decision.needs_context:
            yield self._fewest(_WIDEN, [node.name for node in self._nodes])
        survey.case.progress(f"shrinking the model on {self._target.id}")
        part = shrink(survey.oracle(self._target), self._outcome)
        self._deadline = time.monotonic() + _SECONDS
        yield from self._by_rule({node.op_type for node in walk.nested(part.model.nodes)})

    def _with_fewer_copies(self) -> Iterator[ModelChange]:
        """A copy from the CPU can overwrite a buffer that a queued kernel has still to read."""
        yield moved(self._survey, inexact=False)
        yield whole.reordered(self._survey.model)

    def _operators_before_a_step(self) -> set[str]:
        """Those that feed a node, such as Floor, at which rounding made the result jump."""
        replay = self._outcome.facts.replay
        if not isinstance(replay, ReplayFacts) or not replay.step:
            return set()
        read = {name for node in self._nodes if node.name == replay.step.name for name in node.input}
        return {node.op_type for node in self._nodes if read.intersection(node.output)}

    def _by_rule(self, ops: Collection[str]) -> Iterator[ModelChange | None]:
        """A pattern that fails may stand in every layer, so a rule goes to all nodes of these operators first."""
        rules = (rule for rule in cheapest_first() if rule.exact or rule is _WIDEN)
        for rule in sorted(rules, key=lambda rule: rule.cost is not Cost.APART):
            fitting = (
                node for node in self._nodes if node.op_type in ops and (node.op_type in rule.ops or not rule.ops)
            )
            yield self._fewest(rule, [node.name for node in fitting])

    def _fewest(self, rule: Rule, names: Sequence[str]) -> ModelChange | None:
        def change(names: Sequence[str]) -> ModelChange:
            return self._survey.applied((name, rule) for name in names)

        if not names or not self._cures(everywhere := change(names)):
            return None
        # To `fewest`, what is looked for "fails".
        needed = fewest(
            [each.node for each in everywhere.rewrites],
            lambda names: Answer.FAILS if self._cures(change(names)) else Answer.PASSES,
            _TRIES_FOR_FEWER,
        )
        return change(needed)

    def _cures(self, change: ModelChange) -> bool:
        if not change.rewrites or time.monotonic() > self._deadline:
            return False
        self._survey.case.progress(f"trying {change.rewrites[0].rule} on {self._target.id}")
        if change.rewrites[0].rule != _WIDEN.name or self._outcome.decision.needs_context:
            self._target.refresh()  # What the fault left in the worker's caches can hide it, too.
        oracle = self._survey.oracle(self._target)
        expected = self._outcome.expected
        return oracle.judge(change.model, *self._sequence, expected=expected, confirm=False).answer is Answer.PASSES

    def _overflowing(self) -> list[str]:
        """The nodes that write or read a value too large for float16, as the CPU shows with every node widened."""
        survey = self._survey
        nodes = self._survey.model.nodes
        written = (name for node in nodes for name in node.output if name in survey.tensors)
        half = [name for name in written if survey.tensors[name].dtype == "float16"]
        wide = survey.applied(((node.name, _WIDEN) for node in nodes), whole.with_peaks(survey.model, half)).model
        peaks = (survey.case.reference.run(wide, self._outcome.feeds) if half else None) or {}
        most = float(np.finfo(np.float16).max)
        large = {name.removesuffix(whole.PEAK) for name, peak in peaks.items() if most < float(peak) < math.inf}
        return [node.name for node in nodes if large.intersection([*node.input, *node.output])]
