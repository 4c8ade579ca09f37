"""How far rounding moves a model's outputs, by nudged runs of the reference.

The worst nudge counts, so each further one can only excuse more. They are run one by one, as far as they are needed.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial

import numpy as np

from parity.graph import nudging
from parity.judge import limits
from parity.judge.compare import distance_and_spread
from parity.locate.reference import Reference
from parity.locate.retry import NoAnswerError
from parity.model.traits import traits_of
from parity.records.graph import Noise
from parity.records.jobs import Array, Tensors


@dataclass(frozen=True)
class _Move:
    """What one nudge did to one output."""

    error: float
    relative_l2: float
    magnitude: float
    erratic: bool


def moves_by(reference: Reference, feeds: Tensors, output: str, error: float) -> bool:
    """Whether the model can drift past this error: every node rounds, so further than a few ulps on its inputs go."""
    return any(moved * limits.MODEL_MOVEMENTS > error for moved in _errors(reference, feeds, output, by=0.0))


def sensitive(reference: Reference, feeds: Tensors, outputs: Iterable[str]) -> list[str]:
    """Those of the outputs whose noise is worth measuring: quantised, random, or moved far by a small nudge."""
    traits = traits_of(reference.model)
    return [
        name
        for name in outputs
        if name in (*traits.quantised_outputs, *traits.random_outputs)
        or moves_by(reference, feeds, name, limits.wide_budget(traits, name).error)
    ]


def hard_nudges(reference: Reference, feeds: Tensors, outputs: Collection[str]) -> dict[str, float]:
    """For each of the outputs that amplifies a target's rounding, the nudge that stands for that rounding."""
    traits = traits_of(reference.model)
    noisier = {*traits.quantised_outputs, *traits.random_outputs}
    half = [name for name in outputs if name in traits.half_outputs and name not in noisier]
    others = sensitive(reference, feeds, (name for name in outputs if name not in half))
    amplifying = [name for name in half if _amplifies_half_precision(reference, feeds, name)]
    return dict.fromkeys(others, nudging.HARD) | dict.fromkeys(amplifying, limits.HALF_NUDGE)


def _amplifies_half_precision(reference: Reference, feeds: Tensors, output: str) -> bool:
    """Whether right nodes can take the output past the wide budget."""
    errors = _errors(reference, feeds, output, by=limits.HALF_NUDGE)
    return any(moved * limits.DRIFTS > limits.HALF_WIDE_BUDGET.error for moved in errors)


def growing_noise(reference: Reference, feeds: Tensors, sizes: Mapping[str, float]) -> Iterator[dict[str, Noise]]:
    """What nudges of its own size do to each of these outputs: after the first, after the first two, and so on."""
    moves: dict[str, list[_Move]] = defaultdict(list)
    for size in sorted(set(sizes.values())):
        for nudge in _nudges(reference, feeds, size):
            for name in (name for name in nudge if sizes.get(name) == size):
                moves[name].append(nudge[name])
            yield {name: _noise_of(each) for name, each in moves.items()}


def measured_noise(reference: Reference, feeds: Tensors) -> dict[str, Noise]:
    """What all the nudges that flip a quantiser do to each output."""
    sizes = {output.name: nudging.HARD for output in reference.model.outputs}
    stages = list(growing_noise(reference, feeds, sizes))
    return stages[-1] if stages else {}


def _errors(reference: Reference, feeds: Tensors, output: str, by: float) -> Iterator[float]:
    """How far each nudge of this size moves one output."""
    return (nudge[output].error for nudge in _nudges(reference, feeds, by) if output in nudge)


def _nudges(reference: Reference, feeds: Tensors, by: float) -> Iterator[dict[str, _Move]]:
    """Those that ran. There are none where the model cannot be run at all."""
    plain_run = cache(lambda: reference.outputs_on(feeds) if reference.model.has_graph else None)

    def measure(seed: int) -> dict[str, _Move] | None:
        plain = plain_run()
        if not plain:
            return {}
        nudged = reference.run_nudged(feeds, seed, by)
        return {name: _move(nudged[name], plain[name]) for name in plain} if nudged else None

    all_refused = True
    for seed in range(limits.MODEL_NUDGES):
        kind = "exposed" if reference.exposed_to_be_right else "plain"
        moves = reference.once_for(f"nudge {seed} by {by} of the {kind} graph", feeds, partial(measure, seed))
        if moves == {}:
            return
        if moves:
            all_refused = False
            yield moves
    if all_refused:
        raise NoAnswerError("The reference refused every nudged input.")


def _move(nudged: Array, plain: Array) -> _Move:
    error, relative_l2, magnitude = distance_and_spread(nudged, plain)
    # A NaN or an infinity in another place makes the error infinite.
    erratic = error == math.inf and (nudged.shape != plain.shape or (np.isfinite(nudged) != np.isfinite(plain)).any())
    return _Move(error, relative_l2, magnitude, erratic=bool(erratic))


def _noise_of(moves: Sequence[_Move]) -> Noise:
    magnitudes = [1.0, *_finite(move.magnitude for move in moves)]
    return Noise(
        drift=max(_finite(move.relative_l2 for move in moves), default=limits.LARGEST_ENVELOPE),
        smallest=min(magnitudes),
        largest=max(magnitudes),
        erratic=any(move.erratic for move in moves),
        error=max(_finite(move.error for move in moves), default=0.0),
    )


def _finite(values: Iterable[float]) -> list[float]:
    return [value for value in values if value < math.inf]
