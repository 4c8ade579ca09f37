"""One replacement against its original, alone, where many trials are cheap."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property

import numpy as np

from parity.graph import derive, nudging
from parity.graph.inline import Evaluate
from parity.graph.rewrites import Replacement
from parity.locate import operators
from parity.records.jobs import Tensors
from parity.workflows.faults.fix.proof import undefined, values
from parity.workflows.faults.fix.proof.draws import Draws, NodeTrial
from parity.workflows.faults.fix.proof.sameness import difference

_NUDGES = 8
_ELEMENTS_FOR_AN_INPUT = 2**10  # What it costs to make and check one, however small.
_NEAR_OVERFLOW = 65504 / 16  # A partial sum of such a result may overflow float16 in any kernel.
# They round nothing, so the CPU shows what they do in float16.
_SELECTING = {
    *"Abs ArgMax Concat Constant Expand Gather GatherElements GatherND Max Min Neg Pad ReduceMax ReduceMin".split(),
    *"Relu Reshape ScatterND Slice Split Squeeze Tile Transpose Unsqueeze Where".split(),
}


class Trials:
    """Each method gives an objection in words, or an empty text. `cpu` gives None where it refuses."""

    def __init__(self, replacement: Replacement, samples: Sequence[Tensors], cpu: Evaluate) -> None:
        self._replacement = replacement
        self._cpu = cpu
        self._before = derive.for_workers(undefined.at_full_accuracy(replacement.before))
        self._after = derive.for_workers(replacement.after)
        self._samples = list(filter(self._is_valid, samples)) or samples
        self._draws = Draws(replacement, self._samples)
        self._elements = 0
        self.count = 0  # The trials that the original took.

    def on_samples(self) -> str:
        if unforeseen := [feeds for feeds in self._samples if not self._replacement.takes(feeds)]:
            return f"it takes a rank or size as fixed, and the node also gets {NodeTrial(unforeseen[0])}"
        return self._objection(map(NodeTrial, self._samples), self._cpu)

    def on_drawn_inputs(self) -> str:
        if self._base is None:
            return ""
        objection = self._objection(self._draws.all_values(self._base), self._cpu)
        return objection or self._objection(self._within_budget(self._draws.sizes(self._base)), self._cpu)

    def in_half_precision(self, targets: Mapping[str, Evaluate]) -> str:
        """The CPU computes float16 as float32, and so hides an overflow between two nodes. A target shows it."""
        if self._base is None or not self._rounds_to_half():
            return ""
        trials = [NodeTrial(self._base), *self._draws.finite_values(self._base)]
        trials = [each for each in trials if self._is_far_from_overflow(each)]
        # A target that is wrong on the plainest inputs has a faulty kernel, or no float16, and tells nothing.
        witnesses = {name: run for name, run in targets.items() if not self._objection(trials[:1], run)}
        if not trials or not witnesses:
            return "it computes in float16, and no target could show that this is safe"
        objections = (f"{found} ({name})" for name, run in witnesses.items() if (found := self._objection(trials, run)))
        return next(objections, "")

    @cached_property
    def _base(self) -> Tensors | None:
        modest, sample = self._draws.bases()
        candidates = (modest, sample) if self._is_valid(modest) else (sample,)
        return next((feeds for feeds in candidates if self._cpu(self._before, feeds) is not None), None)

    def _objection(self, trials: Iterable[NodeTrial], run: Evaluate) -> str:
        for trial in trials:
            if (old := self._cpu(self._before, trial.feeds)) is None:
                continue
            if undefined.for_this_window(self._replacement.op, trial.feeds, old):
                continue
            self.count += 1
            self._elements += sum(array.size for array in (*trial.feeds.values(), *old.values()))
            if (new := run(self._after, trial.feeds)) is None:
                return f"it throws on {trial}"
            if found := difference(self._replacement.op, new, old, self._nudged(trial.feeds)):
                return f"it gives {found} on {trial}"
        return ""

    def _nudged(self, feeds: Tensors) -> Iterator[Tensors]:
        """A step has nothing to round, and a nudge would excuse any choice at a tie."""
        movable = self._draws.floats(feeds)
        random = np.random.default_rng(0)
        for _ in range(_NUDGES if movable and self._replacement.op not in operators.STEPS else 0):
            nudged = {name: values.nudged(feeds[name], random) for name in movable}
            if (outputs := self._cpu(self._before, {**feeds, **nudged})) is not None:
                yield outputs

    def _within_budget(self, trials: Iterable[NodeTrial]) -> Iterator[NodeTrial]:
        limit = self._elements + self._draws.size_budget
        for trial in trials:
            if self._elements > limit:
                return
            if self._is_valid(trial.feeds):
                yield trial
            else:  # A node with many inputs has many such trials, and drawing them takes time too.
                self._elements += sum(array.size + _ELEMENTS_FOR_AN_INPUT for array in trial.feeds.values())

    def _is_valid(self, feeds: Tensors) -> bool:
        """One that the rule did not allow for counts as valid, since that is the rule's mistake."""
        return not (self._replacement.takes(feeds) and undefined.for_these_shapes(self._replacement.before, feeds))

    def _rounds_to_half(self) -> bool:
        """Whether a new node rounds to float16, other than the original's own kernel and the results' last Cast."""
        model = self._replacement.after
        results = {spec.name for spec in model.outputs}
        for node in model.nodes:
            if node.op_type in (*_SELECTING, self._replacement.op):
                continue
            if node.op_type == "Cast" and node.output[0] in results:
                continue
            if self._replacement.half_tensors.intersection(node.output):
                return True
        return False

    def _is_far_from_overflow(self, trial: NodeTrial) -> bool:
        old = self._cpu(self._before, trial.feeds)
        floats = (array.astype("f8") for array in (old or {}).values() if nudging.can_nudge(array))
        return old is not None and all((np.abs(array) < _NEAR_OVERFLOW).all() for array in floats)
