"""A trained layer's sums have a few large terms. Until those cancel, each partial sum is rounded at their size.

In half precision that takes a few elements of a right node past the limit that its others keep. The size is the norm
of an element's terms, which is what they add up to under random signs. So packed weights need no unpacking.
"""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from parity.graph import nudging
from parity.judge import limits
from parity.judge.blocks import is_float
from parity.judge.nodes import Allowance, Fault, find_fault
from parity.locate import operators
from parity.locate.unspecified import NodeRun
from parity.records.jobs import Array


class LargeTerms:
    """Of one node. Each run under random signs can only allow more, so they are made as far as they are needed."""

    def __init__(self, run: NodeRun, precision: limits.Precision) -> None:
        self._run = run
        self._precision = precision
        self._random = np.random.default_rng(0)
        self._draws_left = limits.SIGN_DRAWS
        self._squares: Array | float = 0.0

    def explain(self, name: str, fault: Fault, allowance: Allowance) -> bool:
        """Whether only a few elements are past the allowance, and no further than their large terms can take them."""
        got = self._run.tensors[name]
        if self._run.node.op_type not in operators.LINEAR or self._precision is limits.FLOAT32 or not is_float(got):
            return False
        if (fault.share_off or 1.0) > max(limits.INEXACT_SHARE, 1 / got.size):
            return False
        inputs = [self._run.value(each) for each in self._run.node.input[:2] if each]
        terms = operators.terms_summed(self._run.node, inputs, got)
        share_of_norm = limits.LARGE_TERMS * math.sqrt(terms) * self._precision.unit
        while True:
            room = allowance.extra + share_of_norm * np.sqrt(self._squares / limits.SIGN_DRAWS)
            if find_fault(got, self._run.expected[name], replace(allowance, extra=room)) is None:
                return True
            if not self._draw(name):
                return False

    def _draw(self, name: str) -> bool:
        """Adds a run under random signs. False if no further one can be had."""
        inputs = self._run.small_inputs()
        factors = [each for each in self._run.node.input[:2] if each in inputs and nudging.can_nudge(inputs[each])]
        if not factors or not self._draws_left:
            return False
        self._draws_left -= 1
        factor = inputs[factors[0]]
        signed = np.where(self._random.integers(2, size=factor.shape, dtype=bool), factor, -factor)
        sums = self._run.reference.replay([self._run.node], {**inputs, factors[0]: signed}).get(name)
        if sums is None:
            return False
        self._squares = self._squares + np.nan_to_num(sums.astype("f8"), posinf=0, neginf=0) ** 2
        return True
