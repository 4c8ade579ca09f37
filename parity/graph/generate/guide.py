"""Which graph to try next on one target: what is new to it, and is unlikely to end as others have."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import chain, combinations, pairwise
from random import Random

from parity.graph.generate import Scope
from parity.graph.generate.recipes import MOST_NODES, Feature, Sample

Pattern = frozenset[Feature]
_CANDIDATES = 4
_FUSED_SHARE, _LONGER_SHARE = 0.1, 0.2
_PROOF = 8  # A fault that was shrunk says as much against its pattern as so many failures.
_MOST_ON_SOFTWARE = 2**13  # Elements. With a workgroup for each row, many more take it minutes.
_SLOW_TO_COMPILE = ("Attention", "MatMulNBits", "QMoE")  # On a software adapter, their shaders take seconds.
_SEEN_BITS = 2**24  # Pairs of features are remembered by a hash, so that memory stays flat.


class Guide:
    """The same `random` and the same outcomes give the same graphs. Each begins with one of `firsts`."""

    def __init__(self, scope: Scope, firsts: Sequence[str], random: Random) -> None:
        self.half_precision = True  # Until the target turns out to lack it.
        self.software = True  # Until its adapter turns out to be none.
        self._scope, self._random = scope, random
        self._untried = random.sample(firsts, len(firsts))
        self._novelty = dict.fromkeys(firsts, 1.0)  # How much that was new the latest graphs of each brought.
        self._faults: Counter[str] = Counter()
        self._numbers: dict[Feature, int] = {}
        self._seen = bytearray(_SEEN_BITS // 8)
        self._patterns: dict[str, list[Pattern]] = defaultdict(list)
        self._tries: Counter[Pattern] = Counter()
        self._in_vain: Counter[Pattern] = Counter()

    def next(self) -> Sample | None:
        """None where this round of candidates held nothing worth running."""
        random, form = self._random, 1.0 if self._untried else self._random.random()
        first = self._untried.pop() if self._untried else self._operator()
        nodes = random.randint(2, MOST_NODES) if form < _FUSED_SHARE + _LONGER_SHARE else 1
        drawn = (
            (self._scope.fused(random) if form < _FUSED_SHARE else None) or self._scope.graph(random, first, nodes)
            for _ in range(_CANDIDATES if nodes == 1 else 2)
        )
        possible = (each for each in drawn if each and self.suits(each))
        daring = random.random()
        worth = [each for each in possible if self._risk(each) <= daring]
        best = max(worth, key=self._share_new, default=None)
        if nodes == 1:
            new = sum(not self._was_seen(pair) for pair in self._pairs(best)) if best else 0
            self._novelty[first] = (self._novelty[first] + math.sqrt(new)) / 2
        return best if best and best.valid else None

    def suits(self, sample: Sample) -> bool:
        too_slow = self.software and sample.elements > _MOST_ON_SOFTWARE
        return not too_slow and (self.half_precision or not sample.has_half_precision)

    def tried(self, sample: Sample, *, in_vain: bool) -> None:
        """A graph ran `in_vain` if it was refused, or failed: the like of it would tell nothing new."""
        for pair in self._pairs(sample):
            self._seen[pair // 8] |= 1 << pair % 8
        # Among several nodes, a failure says little of any one's features.
        vague = in_vain and len(sample.features) > 1
        matched = [each for each in self._matched(sample) if len(each) > 1 or not vague]
        self._tries.update(matched)
        self._in_vain.update(matched if in_vain else ())

    def found(self, smallest: Sample) -> None:
        """Steers away from graphs that have all that this failing one has."""
        pattern, first = smallest.peculiarities, smallest.operators[0]
        if pattern not in self._patterns[first]:
            self._patterns[first].append(pattern)
            self._faults[first] += len(smallest.operators) == 1
        self._tries[pattern] += _PROOF
        self._in_vain[pattern] += _PROOF

    def _operator(self) -> str:
        return self._random.choices(list(self._novelty), list(map(self._promise, self._novelty)))[0]

    def _promise(self, operator: str) -> float:
        slow = self.software and operator.endswith(_SLOW_TO_COMPILE)
        return (1 + self._novelty[operator]) / (1 + self._faults[operator]) ** 2 / (8 if slow else 1)

    def _matched(self, sample: Sample) -> Iterator[Pattern]:
        features = frozenset(chain(*sample.features))
        yield from (frozenset([feature]) for feature in features)
        yield from (each for name in set(sample.operators) for each in self._patterns[name] if each <= features)

    def _risk(self, sample: Sample) -> float:
        """Never 1, so that a pattern which was drawn too wide is found out."""
        return max(self._in_vain[each] / (self._tries[each] + 1) for each in self._matched(sample))

    def _share_new(self, sample: Sample) -> float:
        pairs = list(self._pairs(sample))
        return sum(not self._was_seen(pair) for pair in pairs) / len(pairs)

    def _was_seen(self, pair: int) -> bool:
        return bool(self._seen[pair // 8] >> pair % 8 & 1)

    def _pairs(self, sample: Sample) -> Iterator[int]:
        """Any two features of one node, and each operator with the next."""
        numbered = [
            [self._numbers.setdefault(each, len(self._numbers)) for each in sorted(features, key=repr)]
            for features in sample.features
        ]
        pairs = chain(*(combinations(numbers, 2) for numbers in numbered), pairwise(each[0] for each in numbered))
        return (hash(pair) % _SEEN_BITS for pair in pairs)
