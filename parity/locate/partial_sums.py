"""A sum is rounded at the size of its partial sums, and in a trained layer those can be far larger than the result.

A few large terms may cancel late. Or one half of a filter adds up before the other half takes it away, as when an edge
detector meets a smooth picture. In half precision either takes some elements of a right node past their limit.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain

import numpy as np

from parity.judge import limits
from parity.judge.blocks import is_float
from parity.judge.nodes import Allowance, Fault, find_fault, finite_sizes
from parity.locate import operators
from parity.locate.unspecified import NodeRun
from parity.records.jobs import Array, Tensors


class PartialSums:
    """Of one node. Each run that measures them can only allow more, so the runs are made as far as they are needed.

    Only one factor is changed in those runs, so packed weights need no unpacking.
    """

    def __init__(self, run: NodeRun, precision: limits.Precision) -> None:
        self._run = run
        self._precision = precision
        self._first_terms = _sums_of_first_terms(run)
        self._norms = _norms_of_the_terms(run)
        self._size: Array | float = 0.0

    def explain(self, name: str, allowance: Allowance) -> bool:
        """Whether the elements that are past the allowance are no further than their partial sums can take them."""
        got = self._run.tensors[name]
        if self._run.node.op_type not in operators.LINEAR or self._precision is limits.FLOAT32 or not is_float(got):
            return False
        expected = self._run.expected[name]
        inputs = [self._run.value(each) for each in self._run.node.input[:2] if each]
        typical = math.sqrt(operators.terms_summed(self._run.node, inputs, got)) * self._precision.unit

        def fault_with(room: Array | float) -> Fault | None:
            return find_fault(got, expected, replace(allowance, extra=allowance.extra + room))

        result_size = finite_sizes(expected)  # The allowance has the typical rounding at this size already.
        while True:
            beyond_result = np.maximum(self._size - result_size, 0)
            fault = fault_with(typical * beyond_result)
            if fault is None:
                return True
            are_few = (fault.share_off or 1.0) <= max(limits.INEXACT_SHARE, 1 / got.size)
            if are_few and fault_with(limits.PARTIAL_SUM_ROUNDINGS * typical * self._size) is None:
                return True
            measured = next(chain(self._first_terms, self._norms if are_few else ()), None)
            if measured is None:
                return False
            self._size = np.maximum(self._size, measured)


def _sums_of_first_terms(run: NodeRun) -> Iterator[Array]:
    """A kernel may go through the axes in any order, so each is cut."""
    name = operators.factor_with_the_terms(run.node)
    factor = run.value(name)
    for axis in operators.axes_summed(run.node, factor.ndim):
        cuts = {factor.shape[axis] * part // limits.SUM_PARTS for part in range(limits.SUM_PARTS)} - {0}
        for cut in sorted(cuts):
            first_terms = factor.copy()
            first_terms.swapaxes(0, axis)[cut:] = 0
            yield _size_with(run, {name: first_terms})


def _norms_of_the_terms(run: NodeRun) -> Iterator[Array]:
    """What the terms add up to under random signs. That shows large terms wherever a kernel puts them."""
    name = operators.factor_with_the_terms(run.node)
    factor = run.value(name)
    random = np.random.default_rng(0)
    squares: Array | float = 0.0
    for _ in range(limits.SIGN_DRAWS):
        signed = np.where(random.integers(2, size=factor.shape, dtype=bool), factor, -factor)
        squares = squares + _size_with(run, {name: signed}) ** 2
        yield np.sqrt(squares / limits.SIGN_DRAWS)


def _size_with(run: NodeRun, changed: Tensors) -> Array:
    """The size of each element of the result with these inputs. It is 0 where the reference gives none."""
    outputs = run.reference.replay([run.node], {**run.small_inputs(), **changed})
    return finite_sizes(outputs.get(run.node.output[0], np.zeros(())))
