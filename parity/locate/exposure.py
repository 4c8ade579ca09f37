"""What exposing a model's inner tensors does to its outputs. If their error goes, the graph as run is at fault."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence

from parity.graph.nudging import nudged_model
from parity.judge import limits
from parity.judge.compare import distance
from parity.judge.facts import Exposed
from parity.judge.output import OutputFacts
from parity.locate import noise
from parity.locate.rerun import Condition, Setup
from parity.locate.retry import answered
from parity.records.jobs import Tensors


def steadily_cured(
    setup: Setup, feeds: Tensors, outputs: Sequence[OutputFacts], exposed: Mapping[str, Exposed]
) -> frozenset[str]:
    """Those of the outputs whose error goes when tensors are exposed, and not by the chance of rounding."""
    cured = []
    for output in outputs:
        far_closer = exposed[output.name].least_error * limits.CLOSER_WHEN_EXPOSED < output.error
        if far_closer and _is_above_rounding(setup, feeds, output):
            cured.append(output.name)
    sensitive = noise.sensitive(setup.reference, feeds, cured)
    steady = frozenset(cured).difference(sensitive)
    if steady or not sensitive:
        return steady
    return frozenset(sensitive if _cured_on_nudged_inputs(setup, feeds, sensitive) else ())


def _is_above_rounding(setup: Setup, feeds: Tensors, output: OutputFacts) -> bool:
    if noise.moves_by(setup.reference, feeds, output.name, output.error):
        return False
    # A quantiser swallows a small nudge, and a fusion that rounds otherwise flips some of its steps every time.
    flips = noise.measured_noise(setup.reference, feeds).get(output.name) if output.quantised else None
    return flips is None or output.relative_l2 > flips.drift


def _cured_on_nudged_inputs(setup: Setup, feeds: Tensors, outputs: Collection[str]) -> bool:
    """A sensitive model jumps by chance, but not on each of several nudged inputs."""
    reference = setup.reference
    target = setup.target
    all_exposed = Condition(exposed=reference.around(reference.model.nodes, target))
    for seed in range(limits.MODEL_NUDGES):
        model, nudged = nudged_model(reference.model, feeds, seed)
        expected = reference.run_nudged(feeds, seed)
        plain = answered(target, setup.rerun(model, [nudged])).sound_outputs
        if not expected or not plain:
            return False
        errors = {name: distance(plain[name], expected[name]) for name in outputs}
        if max(errors.values()) <= limits.MATCH:
            return False
        exposed = answered(target, setup.rerun(model, [nudged], all_exposed)).sound_outputs
        if not exposed:
            return False
        if all(distance(exposed[n], expected[n]) * limits.CLOSER_WHEN_EXPOSED >= errors[n] for n in outputs):
            return False
    return True
