"""What exposing a model's inner tensors does to its outputs. If their error goes, the graph as run is at fault."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence

from parity.graph.nudging import nudged_model
from parity.judge import limits
from parity.judge.compare import common_distances, distance
from parity.judge.output import OutputFacts, outputs_of
from parity.locate import noise
from parity.locate.outcome import Outcome
from parity.locate.rerun import Condition, Setup
from parity.locate.retry import NoAnswerError, answered
from parity.model.traits import traits_of
from parity.records.jobs import Array, Tensors

# It takes one output: in the plain run, in the exposed run, and as expected.
_IsCured = Callable[[Array, Array, Array], bool]


def steadily_cured(setup: Setup, outcome: Outcome) -> frozenset[str]:
    """The outputs whose error goes when tensors are exposed, and not by the chance of rounding."""
    differing = [output for output in outputs_of(outcome.facts) if output.needs_explaining]
    inside = [output for output in differing if not output.beyond_rounding]
    drifting = [output for output in differing if not (output.fits_wide_budget or output.diff.defect)]
    return _wholly_cured(setup, outcome.feeds, inside) or _cured_in_many_tokens(setup, outcome, drifting)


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
    return frozenset(sensitive if _cured_on_nudged_inputs(setup, feeds, sensitive, _is_far_closer) else ())


def _is_far_closer(plain: Array, exposed: Array, expected: Array) -> bool:
    return distance(plain, expected) > max(limits.MATCH, limits.CLOSER_WHEN_EXPOSED * distance(exposed, expected))


def _cured_in_many_tokens(setup: Setup, outcome: Outcome, outputs: Sequence[OutputFacts]) -> frozenset[str]:
    """In a mixture of experts a few tokens go astray in every run. They would hide a fault in all the others."""
    if not (outputs and outcome.replayed and traits_of(outcome.replayed.model).routers):
        return frozenset()
    got = outcome.compared or {}
    expected = outcome.expected.outputs or {}
    cured = []
    for output in outputs:
        plain = common_distances(got[output.name], expected[output.name])
        if _exceeds_rounding(plain, output.replay.exposed[output.name].least_common):
            cured.append(output.name)
    is_steady = cured and _cured_on_nudged_inputs(setup, outcome.feeds, cured, _is_commonly_closer)
    return frozenset(cured if is_steady else ())


def _is_commonly_closer(plain: Array, exposed: Array, expected: Array) -> bool:
    return _exceeds_rounding(common_distances(plain, expected), common_distances(exposed, expected))


def _exceeds_rounding(plain: Sequence[float], with_right_nodes: Sequence[float]) -> bool:
    return any(
        error > max(limits.DRIFTS * rounding, limits.HALF_NARROW_BUDGET.relative_l2)
        for error, rounding in zip(plain, with_right_nodes, strict=True)
    )


def _is_above_rounding(setup: Setup, feeds: Tensors, output: OutputFacts) -> bool:
    if noise.moves_by(setup.reference, feeds, output.name, output.error):
        return False
    # A quantiser swallows a small nudge, and a fusion that rounds otherwise flips some of its steps every time.
    flips = noise.measured_noise(setup.reference, feeds).get(output.name) if output.quantised else None
    return flips is None or output.relative_l2 > flips.drift


def _cured_on_nudged_inputs(setup: Setup, feeds: Tensors, outputs: Collection[str], is_cured: _IsCured) -> bool:
    """A sensitive model jumps by chance, but not on each of several nudged inputs."""
    reference = setup.reference
    target = setup.target
    all_exposed = Condition(exposed=reference.around(reference.model.nodes, target))
    for seed in range(limits.MODEL_NUDGES):
        model, nudged = nudged_model(reference.model, feeds, seed)
        expected = reference.run_nudged(feeds, seed)
        plain = answered(target, setup.rerun(model, [nudged])).sound_outputs
        exposed = answered(target, setup.rerun(model, [nudged], all_exposed)).sound_outputs
        if not (expected and plain and exposed):
            raise NoAnswerError("The error goes when tensors are exposed, and a run to confirm that was refused.")
        if not any(is_cured(plain[name], exposed[name], expected[name]) for name in outputs):
            return False
    return True
