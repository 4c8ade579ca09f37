"""Replay is spent where it can tell something: a clean one covers later runs that are like it."""

from __future__ import annotations

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass

from parity.judge import limits
from parity.judge.compare import distance_of
from parity.judge.facts import ReplayFacts
from parity.judge.output import outputs_of
from parity.locate.outcome import Outcome
from parity.locate.reference import Reference
from parity.records.results import OutputDiff

# No runtime tells which kernels it took. They differ for one row, for few and for many, and where vectors of 4 fit.
_SIZE_CLASSES = (1, 2, 32, 256, 2048)
_VECTOR = 4


@dataclass(frozen=True)
class _CleanReplay:
    outputs: tuple[OutputDiff, ...]
    facts: ReplayFacts


class ReplayCoverage:
    """The clean replays of one model on one target."""

    def __init__(self, reference: Reference) -> None:
        self._reference = reference
        self._by_kernels: dict[Hashable, list[_CleanReplay]] = defaultdict(list)

    def add(self, outcome: Outcome) -> None:
        """Keeps the outcome's replay if it was clean: it found no suspect, and nothing else that explains an error."""
        facts = outcome.facts.replay
        if not isinstance(facts, ReplayFacts) or outcome.facts.failure:
            return
        only_skipped_nodes = facts == ReplayFacts(skipped=facts.skipped, exposed=facts.exposed, routers=facts.routers)
        if only_skipped_nodes and not any(output.beyond_rounding for output in outputs_of(outcome.facts)):
            clean = _CleanReplay(outcome.facts.outputs, ReplayFacts(skipped=facts.skipped))
            self._by_kernels[self._kernels(outcome)].append(clean)

    def of(self, outcome: Outcome) -> ReplayFacts | None:
        """The facts of an earlier clean replay that took the same kernels, and saw about as large an error."""
        outputs = outputs_of(outcome.facts)
        if not self._by_kernels or outcome.facts.failure or any(output.random for output in outputs):
            return None
        for clean in self._by_kernels.get(self._kernels(outcome), ()):
            seen = {output.name: output for output in clean.outputs}
            if all(output.name in seen and _is_no_worse(output.diff, seen[output.name]) for output in outputs):
                return clean.facts
        return None

    def _kernels(self, outcome: Outcome) -> Hashable:
        """Stands for the kernels that a run takes: its path through branches and loops, and its inputs' sizes."""
        _, flat = self._reference.inlined(outcome.feeds)
        sizes = [size for name in sorted(outcome.feeds) for size in outcome.feeds[name].shape]
        size_classes = tuple((bisect_right(_SIZE_CLASSES, size), size % _VECTOR == 0) for size in sizes)
        return flat.model.files.key, size_classes


def _is_no_worse(output: OutputDiff, seen: OutputDiff) -> bool:
    if output.defect:
        return False
    return (
        distance_of(output) <= max(limits.MATCH, limits.NEARER * distance_of(seen))
        and (output.relative_l2 or 0.0) <= max(limits.MATCH, limits.NEARER * (seen.relative_l2 or 0.0))
        and output.share_inexact <= max(limits.INEXACT_SHARE, limits.NEARER * seen.share_inexact)
    )
