"""The proof that a rewrite computes what its node did: on the inputs that the node can get, and on awkward ones.

It takes nothing from what the rule believed of the graph. Shapes come from runs of the whole model.
"""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from functools import cached_property

from parity.graph.inline import Evaluate
from parity.graph.rewrites import Replacement
from parity.model.model import Model, attributes, byte_size
from parity.records.jobs import Tensors
from parity.records.options import Options
from parity.workflows.faults.fix.proof import probes
from parity.workflows.faults.fix.proof.samples import made_up_samples, samples_of
from parity.workflows.faults.fix.proof.trials import Trials

_SMALL_CONSTANT_BYTES = 256  # Such a one may be a setting. Larger ones are weights, alike in every layer.


class RewriteProof:
    """For the versions of one model. `cpu` and each of `targets` run a model, and give None where they cannot."""

    def __init__(
        self, model: Model, given: Sequence[Tensors], options: Options, cpu: Evaluate, targets: Mapping[str, Evaluate]
    ) -> None:
        self._model = model
        self._given = given
        self._cpu = cpu
        self._targets = targets
        self._alike: dict[Hashable, str] = {}  # What drawn inputs showed of each kind of replacement.
        self._probes = probes.at_other_sizes(model, given, options)

    def objections(self, replacements: Sequence[Replacement]) -> dict[Replacement, str]:
        """For each that is another function, or that could not be tried: why, in words."""
        found = {}
        for source in dict.fromkeys(each.source for each in replacements):
            own = [each for each in replacements if each.source is source]
            feeds = [*self._given, *self._probes]
            if any(each.needs_bounds for each in own):
                feeds += self._extremes
            for each, samples in samples_of(source, own, feeds, self._cpu).items():
                if objection := self._objection(each, samples or list(made_up_samples(each))):
                    found[each] = objection
        return found

    @cached_property
    def _extremes(self) -> list[Tensors]:
        return probes.at_extremes(self._model, self._given)

    def _objection(self, replacement: Replacement, samples: Sequence[Tensors]) -> str:
        untried = "no input was found on which to try it"
        if not samples:
            return untried
        trials = Trials(replacement, samples, self._cpu)
        if objection := trials.on_samples():
            return objection
        if not trials.count:
            return untried
        kind = _kind(replacement, samples)
        if kind not in self._alike:
            self._alike[kind] = trials.on_drawn_inputs() or trials.in_half_precision(self._targets)
        return self._alike[kind]


def _kind(replacement: Replacement, samples: Sequence[Tensors]) -> Hashable:
    """Equal for the same node in each layer of a model: all but its names and its large weights."""
    before = replacement.before
    nodes = [(node.op_type, attributes(node), list(map(bool, node.input))) for node in before.proto.graph.node]
    constants = [
        before.value(name).tobytes() if byte_size(tensor) <= _SMALL_CONSTANT_BYTES else None
        for name, tensor in before.weights.items()
    ]
    sizes = [(tensor.data_type, *tensor.dims) for tensor in before.weights.values()]
    declared = [(spec.dtype, spec.shape) for spec in replacement.after.inputs]
    shapes = [[array.shape for array in sample.values()] for sample in samples]
    return repr((replacement.rule.name, len(replacement.after.nodes), nodes, constants, sizes, declared, shapes))
