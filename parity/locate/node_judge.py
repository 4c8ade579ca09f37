"""Whether one node is wrong. Most pass the plain limit; the rest get what rounding can do to them, measured."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace

import ml_dtypes
import numpy as np

from parity.graph import nudging
from parity.judge import limits
from parity.judge.blocks import is_float
from parity.judge.compare import spread
from parity.judge.nodes import Allowance, Fault, find_fault, finite_sizes, movement_between, precision_of
from parity.locate import operators
from parity.locate.partial_sums import PartialSums
from parity.locate.unspecified import NodeRun, nearest_right
from parity.model import walk
from parity.model.model import attributes
from parity.model.traits import quantises, traits_of
from parity.records.jobs import Array, Tensors


class NodeJudge:
    """For a node in SUMS, `absolute` gives its outputs on the absolute values of its inputs."""

    def __init__(self, run: NodeRun, absolute: Callable[[], Tensors] = dict) -> None:
        self._run = run
        self._node = run.node
        self._model = run.reference.model
        self._absolute = absolute
        self._got = {name: run.tensors[name] for name in run.outputs}
        self._expected = nearest_right(run, run.expected)
        self._ops = {inner.op_type for inner in self._model.inside(run.node)}
        self._composite = self._ops != {run.node.op_type}
        inputs = [run.tensors[name] for name in walk.reads(run.node) if name in run.tensors]
        self._precision = precision_of(*inputs, *self._got.values())
        if self._composite and traits_of(self._model).half_precision:
            self._precision = limits.FLOAT16

    def fault(self) -> tuple[str, Fault] | None:
        """The first output that is wrong, and how."""
        if self._rounds_its_input_to_8_bits and all(map(self._is_within_that_rounding, self._got)):
            return None
        plain = {name: self._plain_allowance(name) for name in self._got}
        found = self._first_fault(plain)
        if found is None:
            return None
        _, fault = found
        if fault.worst is None or self._rounds_its_input_to_8_bits:  # A wrong shape or type has no worst element.
            return found
        with np.errstate(all="ignore"):
            inner = {name: self._inner_rounding(name) for name in plain}
        partial_sums = PartialSums(self._run, self._precision)
        for movement in self._movements():  # Each allows more than the last, and most nodes need none.
            wider = {name: replace(plain[name], extra=movement[name] + inner[name]) for name in plain}
            found = self._first_fault(wider)
            if found is None:
                return None
            name, _ = found
            if partial_sums.explain(name, wider[name]):
                return None
        return found

    @property
    def _rounds_its_input_to_8_bits(self) -> bool:
        return self._node.op_type.startswith("MatMulNBits") and quantises(self._model, self._node)

    def _is_within_that_rounding(self, name: str) -> bool:
        got = self._got[name]
        expected = self._expected[name]
        if (got.shape, got.dtype) != (expected.shape, expected.dtype):
            return False
        relative_l2, _ = spread(got, expected)
        if relative_l2 <= limits.QUANTISED_ACTIVATIONS_L2:
            return True
        return any(relative_l2 <= moved < math.inf for moved in self._moves_by_that_rounding(name))

    def _moves_by_that_rounding(self, name: str) -> Iterator[float]:
        """A few sums may all cancel, as a gate's one number can. Then rounding is large beside what is left."""
        inputs = self._run.small_inputs()
        rounded = self._node.input[0]
        random = np.random.default_rng(0)
        for _ in range(limits.NODE_NUDGES):
            nudged = nudging.nudge(self._run.value(rounded), random, by=limits.QUANTISED_ACTIVATIONS_L2)
            outputs = self._run.reference.replay([self._node], {**inputs, rounded: nudged})
            if name in outputs:
                yield spread(outputs[name], self._expected[name])[0]

    def _first_fault(self, allowances: Mapping[str, Allowance]) -> tuple[str, Fault] | None:
        for name, got in self._got.items():
            if fault := find_fault(got, self._expected[name], allowances[name]):
                return name, fault
        return None

    def _plain_allowance(self, name: str) -> Allowance:
        if not is_float(self._got[name]) or self._node.op_type in operators.EXACT:
            return Allowance()
        if self._ops & operators.TRIGONOMETRIC:
            floor = self._precision.trigonometric_floor
        elif self._ops & operators.TRANSCENDENTAL:
            floor = self._precision.transcendental_floor
        else:
            floor = self._precision.floor
        largest = float(ml_dtypes.finfo(self._got[name].dtype).max)
        return Allowance(self._precision.relative, floor, span=(-largest, largest))

    def _movements(self) -> Iterator[dict[str, Array | float]]:
        """What each output may be off by, as its inputs could have been rounded otherwise: more with each nudge."""
        moved: dict[str, Array | float] = dict.fromkeys(self._got, 0.0)
        yield moved
        factors = {name: self._movement_factor(got) for name, got in self._got.items()}
        if self._node.op_type in operators.EXACT or not any(factors.values()):
            return
        for inputs in self._nudged_inputs():
            outputs = self._run.reference.replay([self._node], inputs)
            if outputs:
                for name, array in nearest_right(self._run, outputs).items():
                    moved[name] = np.maximum(moved[name], movement_between(array, self._expected[name]))
            yield {name: moved[name] * factor if factor else 0.0 for name, factor in factors.items()}

    def _movement_factor(self, got: Array) -> float:
        """Integers are exact, unless the node rounds to them or is made of several."""
        if is_float(got):
            return self._precision.movements
        return 1.0 if self._composite or quantises(self._model, self._node) else 0.0

    def _nudged_inputs(self) -> Iterator[Tensors]:
        inputs = self._run.small_inputs()
        fixed = nudging.settings_of(self._model.inside(self._node))
        if self._node.op_type == "Pow" and nudging.is_whole(inputs.get(self._node.input[1], np.zeros(0))):
            fixed.add(self._node.input[1])
        movable = [name for name, array in inputs.items() if nudging.can_nudge(array) and name not in fixed]
        if not movable:
            return
        random = np.random.default_rng(0)
        # The first two runs pull the first input against the others, so that a tie falls both ways.
        for pull in (1, -1, *[0] * (limits.NODE_NUDGES - 2)):
            nudged = dict(inputs)
            for name in movable:
                nudged[name] = nudging.nudge(inputs[name], random, pull if name == movable[0] else -pull)
            yield nudged

    def _inner_rounding(self, name: str) -> Array | float:
        """Rounding inside a kernel that nudging its inputs does not show."""
        op = self._node.op_type
        expected = self._expected[name]
        if not is_float(expected):
            return 0.0
        size = finite_sizes(expected)
        if op in operators.SUMS:
            return self._summation_error(name, size)
        if op in operators.INTERPOLATIONS and attributes(self._node).get("mode", "nearest") != "nearest":
            return self._coordinate_error(expected.shape)
        if op == "Div":
            divisor = self._run.value(self._node.input[1]).astype("f8")
            return np.where(np.abs(divisor) > limits.LARGEST_DIVISOR, size, 0)
        if op == "Tan":  # A quotient of two values that are each off by the floor.
            share = size * self._precision.trigonometric_floor
            return np.where(share < 1, size * share / (1 - share), np.inf)
        return 0.0

    def _coordinate_error(self, shape: tuple[int, ...]) -> float:
        """Coordinates are float32 too, so each is off by some ulps of the axis' length."""
        source = self._run.value(self._node.input[0]).astype("f8")
        lengths = sum(max(a, b) for a, b in zip(source.shape, shape, strict=True) if a != b)
        finite = source[np.isfinite(source)]
        if not finite.size:
            return 0.0
        return float(limits.COORDINATE_ULPS * limits.FLOAT32.unit * lengths * np.ptp(finite))

    def _summation_error(self, name: str, size: Array) -> Array | float:
        """Each partial sum is rounded: n terms of one sign err by n ulps, and others by sqrt(n) of their sizes."""
        absolute = self._absolute()
        if name not in absolute:
            return 0.0
        values = [self._run.value(each) for each in self._node.input if each]
        terms = operators.terms_summed(self._node, values, size)
        magnitude = np.minimum(np.abs(absolute[name].astype("f8")), self._precision.largest)
        if self._precision is limits.FLOAT32:
            bound = self._precision.unit * (terms / 2 * size + math.sqrt(terms) * magnitude)
            return np.where(np.isinf(absolute[name]), np.inf, bound)  # What an overflow gives depends on the order.
        # In half precision that bound would excuse anything, so only the typical error is allowed for.
        return np.asarray(self._precision.unit * (math.sqrt(terms) * size + 2 * magnitude))
