"""Whether one node is wrong. Most pass the plain limit; the rest get what rounding can do to them, measured."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace

import ml_dtypes
import numpy as np
import onnx

from parity.graph import nudging
from parity.judge import limits
from parity.judge import nodes as rule
from parity.judge.blocks import is_float
from parity.judge.compare import spread
from parity.judge.nodes import Allowance, Fault
from parity.locate import operators
from parity.locate.reference import Reference
from parity.model import walk
from parity.model.model import attributes
from parity.model.traits import is_unordered, quantises, traits_of
from parity.records.jobs import Array, Tensors

_LARGEST_NUDGED_WEIGHT = 2**20


def is_right_unsaturated(reference: Reference, node: onnx.NodeProto, tensors: Tensors) -> bool:
    """Whether it agrees with the same product on uint8 weights, which every processor computes exactly."""
    if node.op_type not in operators.INTEGER_PRODUCTS:
        return False
    exact, fed = onnx.NodeProto(), dict(tensors)
    exact.CopyFrom(node)
    for slot in operators.INTEGER_PRODUCTS[node.op_type]:
        exact.input.extend([""] * (slot + 1 - len(exact.input)))
        name = exact.input[slot]
        signed = tensors[name] if name in tensors else reference.model.value(name) if name else np.zeros((), np.int8)
        if signed.dtype != np.int8:
            return False
        exact.input[slot] = f"{node.name}::unsigned{slot}"
        fed[exact.input[slot]] = np.asarray(signed.astype(np.int16) + 128, np.uint8)
    expected = reference.replay([exact], fed)
    return bool(expected) and NodeJudge(reference, exact, fed, expected).fault() is None


class NodeJudge:
    """`tensors` holds the node's inputs and outputs as the target computed them.

    For a node in SUMS, `absolute` gives its outputs on the absolute values of those inputs.
    """

    def __init__(
        self,
        reference: Reference,
        node: onnx.NodeProto,
        tensors: Tensors,
        expected: Tensors,
        absolute: Callable[[], Tensors] = dict,
    ) -> None:
        self._reference, self._node, self._tensors, self._absolute = reference, node, tensors, absolute
        self._names = [name for name in walk.writes(node) if name in tensors]
        self._got = self._canonical(tensors)
        self._expected = self._canonical(expected)
        self._ops = {inner.op_type for inner in reference.model.inside(node)}
        self._composite = self._ops != {node.op_type}
        fed = (tensors[name] for name in (*walk.reads(node), *self._names) if name in tensors)
        self._precision = rule.precision_of(*fed)
        if self._composite and traits_of(reference.model).half_precision:
            self._precision = limits.FLOAT16

    def fault(self) -> tuple[str, Fault] | None:
        """The first output that is wrong, and how."""
        plain = {name: self._plain_allowance(name) for name in self._names}
        found = self._first_fault(self._expected, plain)
        if found is None or found[1].worst is None:
            return found
        if self._quantises_activations():
            off, _ = spread(self._got[found[0]], self._expected[found[0]])
            return None if off <= limits.QUANTISED_ACTIVATIONS_L2 else found
        inputs = self._inputs()
        with np.errstate(all="ignore"):
            extra = {name: self._extra(name, inputs) for name in plain}
        for movement in self._movements(inputs):  # Each allows more than the last, and most nodes need none.
            wide = {name: replace(plain[name], extra=movement[name] + extra[name]) for name in plain}
            if not (found := self._first_fault(self._expected, wide)):
                return None
        if (flushed := self._without_denormals(inputs)) and not self._first_fault(flushed, wide):
            return None
        return found

    def _first_fault(self, expected: Tensors, allowances: Mapping[str, Allowance]) -> tuple[str, Fault] | None:
        faults = ((name, rule.find_fault(self._got[name], expected[name], allowances[name])) for name in self._names)
        return next(((name, fault) for name, fault in faults if fault), None)

    def _canonical(self, tensors: Tensors) -> dict[str, Array]:
        outputs = {name: tensors[name] for name in self._names}
        if is_unordered(self._node):
            return {name: np.sort(array, attributes(self._node).get("axis", -1)) for name, array in outputs.items()}
        return outputs

    def _quantises_activations(self) -> bool:
        return self._node.op_type == "MatMulNBits" and quantises(self._reference.model, self._node)

    def _plain_allowance(self, name: str) -> Allowance:
        if not is_float(self._got[name]) or self._node.op_type in operators.EXACT:
            return Allowance()
        precision = self._precision
        floor = precision.transcendental_floor if self._ops & operators.TRANSCENDENTAL else precision.floor
        floor = precision.trigonometric_floor if self._ops & operators.TRIGONOMETRIC else floor
        kind = ml_dtypes.finfo(self._got[name].dtype)
        # A shader need not tell zero from a denormal, so the Log of zero may be the Log of either.
        lowest = math.log(kind.smallest_normal) if self._node.op_type == "Log" else float(kind.min)
        return Allowance(precision.relative, floor, span=(lowest, float(kind.max)))

    def _inputs(self) -> dict[str, Array]:
        """With the weights, but for those too large to be worth nudging."""
        model = self._reference.model
        return {
            name: self._tensors[name] if name in self._tensors else model.value(name)
            for name in walk.reads(self._node)
            if name in self._tensors
            or (name in model.constants and math.prod(model.constants[name].dims) <= _LARGEST_NUDGED_WEIGHT)
        }

    def _rerun(self, inputs: Tensors) -> dict[str, Array] | None:
        outputs = self._reference.replay([self._node], inputs)
        return self._canonical(outputs) if outputs else None

    def _movements(self, inputs: Tensors) -> Iterator[dict[str, Array | float]]:
        """What each output may be off by, as its inputs could have been rounded otherwise: more with each nudge."""
        quantiser = quantises(self._reference.model, self._node)
        factors = {
            name: self._precision.movements if is_float(got) else float(quantiser or self._composite)
            for name, got in self._got.items()
        }
        fixed = nudging.settings_of(self._reference.model.inside(self._node))
        if self._node.op_type == "Pow" and nudging.is_whole(inputs.get(self._node.input[1], np.zeros(0))):
            fixed.add(self._node.input[1])
        movable = [name for name, array in inputs.items() if nudging.can_nudge(array) and name not in fixed]
        moved: dict[str, Array | float] = dict.fromkeys(self._names, 0.0)
        yield moved
        if self._node.op_type in operators.EXACT or not movable or not any(factors.values()):
            return
        random = np.random.default_rng(0)
        for number in range(limits.NODE_NUDGES):
            # The first two runs pull the first input against the others, so that a tie falls both ways.
            pull = (1, -1, 0)[min(number, 2)]
            nudged = {
                name: nudging.nudge(inputs[name], random, pull if name == movable[0] else -pull) for name in movable
            }
            for name, array in (self._rerun({**inputs, **nudged}) or {}).items():
                moved[name] = np.maximum(moved[name], rule.movement_between(array, self._expected[name]))
            yield {name: moved[name] * factor if factor else 0.0 for name, factor in factors.items()}

    def _extra(self, name: str, inputs: Tensors) -> Array | float:
        """Rounding inside a kernel that nudging its inputs does not show."""
        op, expected = self._node.op_type, self._expected[name]
        if not is_float(expected):
            return 0.0
        size: Array = np.abs(expected.astype("f8"))
        size = np.where(size < np.inf, size, 0)
        if op in operators.SUMS:
            return self._summation_error(name, size, inputs)
        if op in operators.INTERPOLATIONS and attributes(self._node).get("mode", "nearest") != "nearest":
            # Coordinates are float32 too, so each is off by some ulps of the axis' length.
            source = self._value(self._node.input[0], inputs).astype("f8")
            lengths = sum(max(a, b) for a, b in zip(source.shape, expected.shape, strict=True) if a != b)
            finite = source[np.isfinite(source)]
            return (
                float(limits.COORDINATE_ULPS * limits.FLOAT32.unit * lengths * np.ptp(finite)) if finite.size else 0.0
            )
        if op == "Div":
            return np.where(
                np.abs(self._value(self._node.input[1], inputs).astype("f8")) > limits.LARGEST_DIVISOR, size, 0
            )
        if op == "Tan":  # A quotient of two values that are each off by the floor.
            share = size * self._precision.trigonometric_floor
            return np.where(share < 1, size * share / (1 - share), np.inf)
        return 0.0

    def _value(self, name: str, inputs: Tensors) -> Array:
        return inputs[name] if name in inputs else self._reference.model.value(name)

    def _summation_error(self, name: str, size: Array, inputs: Tensors) -> Array | float:
        """Each partial sum is rounded: n terms of one sign err by n ulps, and others by sqrt(n) of their sizes."""
        if name not in (absolute := self._absolute()):
            return 0.0
        values = [self._value(each, inputs) for each in self._node.input if each]
        terms = operators.terms_summed(self._node, values, size)
        magnitude = np.minimum(np.abs(absolute[name].astype("f8")), self._precision.largest)
        if self._precision is limits.FLOAT32:
            bound = self._precision.unit * (terms / 2 * size + math.sqrt(terms) * magnitude)
            return np.where(np.isinf(absolute[name]), np.inf, bound)  # What an overflow gives depends on the order.
        # In half precision that bound would excuse anything, so only the typical error is allowed for.
        return np.asarray(self._precision.unit * (math.sqrt(terms) * size + 2 * magnitude))

    def _without_denormals(self, inputs: Tensors) -> Tensors | None:
        flushed = {}
        for name, array in inputs.items():
            if nudging.can_nudge(array):
                denormal = (np.abs(array) < ml_dtypes.finfo(array.dtype).smallest_normal) & (array != 0)
                if denormal.any():
                    flushed[name] = np.where(denormal, array * array.dtype.type(0), array)
        return self._rerun({**inputs, **flushed}) if flushed else None
