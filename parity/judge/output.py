"""One output with the facts about it, and where it stands against its budgets."""

from __future__ import annotations

import math
from dataclasses import dataclass

from parity.judge import limits
from parity.judge.compare import distance_of
from parity.judge.facts import CANNOT_TELL, Facts, ReplayFacts
from parity.records.graph import Noise, Traits
from parity.records.results import OutputDiff


def hides_errors(output: OutputDiff) -> bool:
    """Whether it matches on the scale of its large elements, while many small ones are off."""
    unlimited = output.status == "match" and output.within_tolerance is None
    return unlimited and output.share_inexact > limits.INEXACT_SHARE


@dataclass(frozen=True)
class OutputFacts:
    diff: OutputDiff
    facts: Facts
    traits: Traits

    @property
    def name(self) -> str:
        return self.diff.name

    @property
    def error(self) -> float:
        """Infinite for a defect: a wrong shape, type or integer, or a misplaced NaN or infinity."""
        return distance_of(self.diff)

    @property
    def relative_l2(self) -> float:
        return math.inf if self.diff.relative_l2 is None else self.diff.relative_l2

    @property
    def matches(self) -> bool:
        return self.diff.status == "match"

    @property
    def in_doubt(self) -> bool:
        return not self.matches or hides_errors(self.diff)

    @property
    def random(self) -> bool:
        return self.name in self.traits.random_outputs

    @property
    def half(self) -> bool:
        return self.name in self.traits.half_outputs

    @property
    def quantised(self) -> bool:
        return self.name in self.traits.quantised_outputs

    @property
    def has_users_limit(self) -> bool:
        """No limit holds against random values."""
        return self.diff.within_tolerance is not None and not self.random

    @property
    def needs_explaining(self) -> bool:
        """Whether it differs, and neither the user's limit nor randomness accounts for that."""
        return not (self.matches or self.has_users_limit or self.random)

    @property
    def was_replayed(self) -> bool:
        return isinstance(self.facts.replay, ReplayFacts)

    @property
    def replay(self) -> ReplayFacts:
        """Empty where there was no replay."""
        return self.facts.replay if isinstance(self.facts.replay, ReplayFacts) else ReplayFacts()

    @property
    def noise(self) -> Noise | None:
        """Measured only for an output that amplifies rounding."""
        return None if self.facts.noise is CANNOT_TELL else self.facts.noise.get(self.name)

    @property
    def cpu_from_stored(self) -> float | None:
        """The CPU's own relative L2 error, where it is known to contradict the stored output."""
        return None if self.facts.contradicted is CANNOT_TELL else self.facts.contradicted.get(self.name)

    @property
    def fits_narrow_budget(self) -> bool:
        """By the fixed numbers alone."""
        return limits.narrow_budget(self.traits, self.name).holds(self.diff)

    @property
    def fits_wide_budget(self) -> bool:
        """By the fixed numbers alone."""
        return limits.wide_budget(self.traits, self.name).holds(self.diff)

    @property
    def sensitive(self) -> bool:
        """Whether it is quantised at run time, or is past the wide budget in a model that amplifies rounding."""
        amplifies = self.noise is not None or self.name in self.replay.cancelling
        return self.quantised or (amplifies and not self.fits_wide_budget)

    @property
    def needs_replay_to_pass(self) -> bool:
        """The narrow budget of a sensitive output is nothing but a match."""
        return not self.matches and (self.sensitive or not self.fits_narrow_budget)

    @property
    def beyond_rounding(self) -> bool:
        """Whether it is known to be further off than rounding can take it, even with every node right."""
        if self.matches or self.fits_wide_budget:
            return False
        if self.random:
            return self._is_malformed()
        if self.error == math.inf:
            return True
        if self.facts.noise is CANNOT_TELL or self.name in self.replay.cancelling:
            return False
        if self.noise:
            return not self._fits_noise(self.noise)
        # A quantised output whose noise is unknown has no budget to be past. Only replay can judge it.
        return not self.quantised

    def _is_malformed(self) -> bool:
        """Random values may be anything. Their shape, NaN and infinity may vary only if the reference's own do."""
        if self.diff.defect in (None, "integers"):
            return False
        if self.diff.defect in ("missing", "type"):
            return True
        return self.facts.noise is not CANNOT_TELL and not (self.noise and self.noise.erratic)

    def _fits_noise(self, noise: Noise) -> bool:
        envelope = limits.measured_envelope(noise)
        if envelope is not None:
            return self.relative_l2 <= envelope
        magnitude = self.diff.magnitude or 0.0
        return noise.smallest / limits.MAGNITUDES <= magnitude <= noise.largest * limits.MAGNITUDES


def outputs_of(facts: Facts) -> list[OutputFacts]:
    return [OutputFacts(diff, facts, facts.traits or Traits()) for diff in facts.outputs]
