"""Chooses the next graph to fuzz a target with: one with new features, and unlike those that already failed."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import chain, combinations, pairwise
from random import Random

from parity.graph.generate import Scope
from parity.graph.generate.recipes import MOST_NODES, Feature, Sample

Pattern = frozenset[Feature]  # A graph matches it if it has all of these features.
_CANDIDATES = 4
_FUSED_SHARE = 0.1
_LONGER_SHARE = 0.2
_FAULT_WEIGHT = 8  # A fault that was shrunk counts against its pattern as much as this many failed graphs.
_MOST_ON_SOFTWARE = 2**13  # Elements. With a workgroup for each row, many more take it minutes.
# On a software adapter, their shaders take seconds.
_SLOW_TO_COMPILE = ("Attention", "MatMulNBits", "MatMulNBitsMlp", "GatedDeltaNet", "QMoE")
_SEEN_BITS = 2**24  # Pairs of features are remembered by a hash, so that memory stays flat.


class Guide:
    """Draws graphs that each begin with one of the operators `firsts`, and learns from how they end.

    The same `random` and the same outcomes give the same graphs.
    """

    def __init__(self, scope: Scope, firsts: Sequence[str], random: Random) -> None:
        self.half_precision = True  # Until the target turns out to lack it.
        self.software = True  # Until its adapter turns out to be a real GPU.
        self._scope = scope
        self._random = random
        self._untried = random.sample(firsts, len(firsts))
        self._novelty = dict.fromkeys(firsts, 1.0)  # By operator: how many new features its recent graphs had.
        self._faults: Counter[str] = Counter()
        self._numbers: dict[Feature, int] = {}
        self._seen = bytearray(_SEEN_BITS // 8)
        self._patterns: dict[str, list[Pattern]] = defaultdict(list)
        self._tries: Counter[Pattern] = Counter()
        self._wasted: Counter[Pattern] = Counter()

    def next(self) -> Sample | None:
        """The best of a few random candidates, or None if none of them is worth running."""
        if self._untried:  # Every operator is first tried in a graph of one node.
            form = 1.0
            first = self._untried.pop()
        else:
            form = self._random.random()
            first = self._operator()
        fused = form < _FUSED_SHARE
        longer = form < _FUSED_SHARE + _LONGER_SHARE
        nodes = self._random.randint(2, MOST_NODES) if longer else 1
        accepted_risk = self._random.random()
        candidates = [each for each in self._candidates(first, nodes, fused) if self._risk(each) <= accepted_risk]
        best = max(candidates, key=self._share_new, default=None)
        if nodes == 1:
            self._update_novelty(first, best)
        return best if best and best.valid else None

    def _candidates(self, first: str, nodes: int, fused: bool) -> Iterator[Sample]:
        for _ in range(_CANDIDATES if nodes == 1 else 2):
            sample = self._scope.fused(self._random) if fused else None
            sample = sample or self._scope.graph(self._random, first, nodes)
            if sample and self.suits(sample):
                yield sample

    def _update_novelty(self, operator: str, sample: Sample | None) -> None:
        new_pairs = sum(not self._was_seen(pair) for pair in self._pairs(sample)) if sample else 0
        self._novelty[operator] = (self._novelty[operator] + math.sqrt(new_pairs)) / 2

    def suits(self, sample: Sample) -> bool:
        too_slow = self.software and sample.elements > _MOST_ON_SOFTWARE
        return not too_slow and (self.half_precision or not sample.has_half_precision)

    def tried(self, sample: Sample, *, in_vain: bool) -> None:
        """Records a graph that was run. `in_vain` says that it was refused or failed, so its like is avoided."""
        for pair in self._pairs(sample):
            self._seen[pair // 8] |= 1 << pair % 8
        # Among several nodes, a failure says little of any one's features.
        vague = in_vain and len(sample.features) > 1
        matched = [each for each in self._patterns_in(sample) if len(each) > 1 or not vague]
        self._tries.update(matched)
        if in_vain:
            self._wasted.update(matched)

    def found(self, smallest: Sample) -> None:
        """Records a shrunk failing graph, so that graphs with all of its peculiarities are avoided."""
        pattern = smallest.peculiarities
        first = smallest.operators[0]
        if pattern not in self._patterns[first]:
            self._patterns[first].append(pattern)
            if len(smallest.operators) == 1:
                self._faults[first] += 1
        self._tries[pattern] += _FAULT_WEIGHT
        self._wasted[pattern] += _FAULT_WEIGHT

    def _operator(self) -> str:
        return self._random.choices(list(self._novelty), list(map(self._weight_of, self._novelty)))[0]

    def _weight_of(self, operator: str) -> float:
        slow = self.software and operator.endswith(_SLOW_TO_COMPILE)
        return (1 + self._novelty[operator]) / (1 + self._faults[operator]) ** 2 / (8 if slow else 1)

    def _patterns_in(self, sample: Sample) -> Iterator[Pattern]:
        features = frozenset(chain(*sample.features))
        yield from (frozenset([feature]) for feature in features)
        yield from (each for name in set(sample.operators) for each in self._patterns[name] if each <= features)

    def _risk(self, sample: Sample) -> float:
        """The chance that the graph runs in vain. It is never 1, so a pattern that is too broad gets retried."""
        return max(self._wasted[each] / (self._tries[each] + 1) for each in self._patterns_in(sample))

    def _share_new(self, sample: Sample) -> float:
        pairs = list(self._pairs(sample))
        return sum(not self._was_seen(pair) for pair in pairs) / len(pairs)

    def _was_seen(self, pair: int) -> bool:
        return bool(self._seen[pair // 8] >> pair % 8 & 1)

    def _pairs(self, sample: Sample) -> Iterator[int]:
        """The hashes of every two features of one node, and of each operator with the next."""
        numbered = [
            [self._numbers.setdefault(each, len(self._numbers)) for each in sorted(features, key=repr)]
            for features in sample.features
        ]
        pairs = chain(*(combinations(numbers, 2) for numbers in numbered), pairwise(each[0] for each in numbered))
        return (hash(pair) % _SEEN_BITS for pair in pairs)
