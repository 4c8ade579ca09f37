"""What exposing a model's inner tensors does to its outputs. If their error goes, the graph as run is at fault."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence

from parity.graph.nudging import nudged_model
from parity.judge import limits
from parity.judge.compare import distance, typical_distance
from parity.judge.output import OutputFacts, outputs_of
from parity.locate import noise, operators
from parity.locate.outcome import Outcome
from parity.locate.rerun import Condition, Setup
from parity.locate.retry import answered
from parity.records.jobs import Array, Tensors

Measure = Callable[[Array, Array], float]


def steadily_cured(setup: Setup, outcome: Outcome) -> frozenset[str]:
    """The outputs whose error goes when tensors are exposed, and not by the chance of rounding."""
    differing = [output for output in outputs_of(outcome.facts) if output.needs_explaining]
    inside = [output for output in differing if not output.beyond_rounding]
    drifting = [output for output in differing if not output.fits_wide_budget]
    return _wholly_cured(setup, outcome.feeds, inside) or _cured_in_most_tokens(setup, outcome, drifting)


def _wholly_cured(setup: Setup, feeds: Tensors, outputs: Sequence[OutputFacts]) -> frozenset[str]:
    cured = []
    for output in outputs:
        far_closer = output.replay.exposed[output.name].least_error * limits.CLOSER_WHEN_EXPOSED < output.error
        if far_closer and _is_above_rounding(setup, feeds, output):
            cured.append(output.name)
    sensitive = noise.sensitive(setup.reference, feeds, cured)
    steady = frozenset(cured).difference(sensitive)
    if steady or not sensitive:
        return steady
    is_steady = _cured_on_nudged_inputs(setup, feeds, sensitive, distance, limits.CLOSER_WHEN_EXPOSED)
    return frozenset(sensitive if is_steady else ())


def _cured_in_most_tokens(setup: Setup, outcome: Outcome, outputs: Sequence[OutputFacts]) -> frozenset[str]:
    """In a mixture of experts a few tokens go astray in every run. They would hide a fault in all the others."""
    if not outputs or not operators.routers_of(setup.reference.model):
        return frozenset()
    got = outcome.compared or {}
    expected = outcome.expected.outputs or {}
    cured = [
        output.name
        for output in outputs
        if output.name in got
        and typical_distance(got[output.name], expected[output.name]) > _typical_rounding_at_most(output)
    ]
    is_steady = cured and _cured_on_nudged_inputs(setup, outcome.feeds, cured, typical_distance, limits.DRIFTS)
    return frozenset(cured if is_steady else ())


def _typical_rounding_at_most(output: OutputFacts) -> float:
    with_right_nodes = output.replay.exposed[output.name].worst_typical
    return max(limits.DRIFTS * with_right_nodes, limits.HALF_NARROW_BUDGET.relative_l2)


def _is_above_rounding(setup: Setup, feeds: Tensors, output: OutputFacts) -> bool:
    if noise.moves_by(setup.reference, feeds, output.name, output.error):
        return False
    # A quantiser swallows a small nudge, and a fusion that rounds otherwise flips some of its steps every time.
    flips = noise.measured_noise(setup.reference, feeds).get(output.name) if output.quantised else None
    return flips is None or output.relative_l2 > flips.drift


def _cured_on_nudged_inputs(
    setup: Setup, feeds: Tensors, outputs: Collection[str], measure: Measure, times_closer: float
) -> bool:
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
        errors = {name: measure(plain[name], expected[name]) for name in outputs}
        if max(errors.values()) <= limits.MATCH:
            return False
        exposed = answered(target, setup.rerun(model, [nudged], all_exposed)).sound_outputs
        if not exposed:
            return False
        if all(measure(exposed[name], expected[name]) * times_closer >= errors[name] for name in outputs):
            return False
    return True
