"""Where the specification allows several results, any of them is right. LATITUDES is the table of those places."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace

import ml_dtypes
import numpy as np
import onnx

from parity.graph import nudging
from parity.judge.blocks import is_float
from parity.locate.inject import changed_elements
from parity.locate.reference import Reference
from parity.model import walk
from parity.model.model import attributes
from parity.model.traits import is_unordered
from parity.records.jobs import Array, Tensors

_LARGEST_VARIED_WEIGHT = 2**20  # Elements. Reading and nudging a larger one costs more than it tells.
# Products of 8-bit integers, with the slots of the weights and their zero point.
_INTEGER_PRODUCTS = {
    "MatMulInteger": (1, 3),
    "DynamicQuantizeMatMul": (1, 3),
    "MatMulIntegerToFloat": (1, 5),
    "QLinearMatMul": (3, 5),
    "QLinearConv": (3, 5),
    "QGemm": (3, 5),
}
# Attention operators, with the slot of the sequences' lengths and what must be added to them.
_PADDED_ATTENTION = {"GroupQueryAttention": (5, 1), "SparseAttention": (8, 0), "DynamicSparseAttention": (9, 1)}


@dataclass(frozen=True)
class NodeRun:
    """One node, with its inputs and outputs as the target computed them, and its outputs on the reference."""

    reference: Reference
    node: onnx.NodeProto
    tensors: Tensors
    expected: Tensors

    @property
    def outputs(self) -> list[str]:
        return [name for name in walk.writes(self.node) if name in self.tensors]

    def value(self, name: str) -> Array:
        return self.tensors[name] if name in self.tensors else self.reference.model.value(name)

    def small_inputs(self) -> dict[str, Array]:
        """The node's inputs, and those of its weights that are small enough to vary."""
        constants = self.reference.model.constants
        return {
            name: self.value(name)
            for name in walk.reads(self.node)
            if name in self.tensors or (name in constants and math.prod(constants[name].dims) <= _LARGEST_VARIED_WEIGHT)
        }


@dataclass(frozen=True)
class Latitude:
    """One freedom that a kernel has. It is given in one of two forms."""

    operators: Collection[str] | None  # None for every operator.
    # From one output of the reference, the right value that is nearest to the target's.
    nearest: Callable[[NodeRun, str, Array], Array] | None = None
    # Another right way to compute the node, where there is one. The node passes if it agrees with either.
    other_way: Callable[[NodeRun], NodeRun | None] | None = None


def _padding_rows(run: NodeRun, name: str) -> Array | None:
    """The elements of attention's result or caches that lie past their sequence's own length."""
    slot, added = _PADDED_ATTENTION[run.node.op_type]
    given = run.node.input[slot]
    if name not in run.node.output[:3] or not (given in run.tensors or given in run.reference.model.constants):
        return None
    lengths = run.value(given).reshape(-1) + added
    shape = run.tensors[name].shape
    if len(shape) < 3 or shape[0] != len(lengths):
        return None
    rows = np.arange(shape[-2])[:, None]
    return np.broadcast_to(rows >= lengths.reshape(-1, *[1] * len(shape[1:])), shape)


def _with_any_padding(run: NodeRun, name: str, right: Array) -> Array:
    padding = _padding_rows(run, name)
    return right if padding is None else np.where(padding, run.tensors[name], right)


def _in_the_targets_order(run: NodeRun, name: str, right: Array) -> Array:
    if not is_unordered(run.node):
        return right
    axis = attributes(run.node).get("axis", -1)
    reordered = np.empty_like(right)
    np.put_along_axis(reordered, np.argsort(run.tensors[name], axis), np.sort(right, axis), axis)
    return reordered


def _with_any_log_of_zero(run: NodeRun, name: str, right: Array) -> Array:
    lowest = right.dtype.type(math.log(ml_dtypes.finfo(right.dtype).smallest_normal))
    return np.where(right <= lowest, np.fmin(run.tensors[name], lowest), right)


def _recomputed(run: NodeRun, node: onnx.NodeProto, inputs: Tensors) -> NodeRun | None:
    tensors = {**run.tensors, **inputs}
    expected = run.reference.replay([node], tensors)
    return NodeRun(run.reference, node, tensors, expected) if expected else None


def _without_denormals(run: NodeRun) -> NodeRun | None:
    flushed = {}
    for name, array in run.small_inputs().items():
        if not nudging.can_nudge(array):
            continue
        denormal = (np.abs(array) < ml_dtypes.finfo(array.dtype).smallest_normal) & (array != 0)
        if denormal.any():
            flushed[name] = np.where(denormal, np.copysign(np.zeros_like(array), array), array)
    return _recomputed(run, run.node, flushed) if flushed else None


def _with_numbers_for_nan(run: NodeRun) -> NodeRun | None:
    """The target's numbers in place of the reference's NaN, if the model's outputs are the same with either."""
    with_numbers = {}
    for name in run.outputs:
        got = run.tensors[name]
        right = run.expected[name]
        if not is_float(right) or got.shape != right.shape:
            continue
        nan = np.isnan(right)
        if not np.isnan(got[nan]).all():
            with_numbers[name] = np.where(nan, got, right)
    if not with_numbers:
        return None
    with_nan = {name: run.expected[name] for name in with_numbers}
    changed = changed_elements(run.reference, run.tensors, with_numbers, with_nan)
    if any(elements.any() for elements in changed.values()):
        return None
    return replace(run, expected={**run.expected, **with_numbers})


def _unsaturated(run: NodeRun) -> NodeRun | None:
    """The same product on uint8 weights, which every processor computes exactly."""
    exact = onnx.NodeProto()
    exact.CopyFrom(run.node)
    unsigned = {}
    for slot in _INTEGER_PRODUCTS[run.node.op_type]:
        exact.input.extend([""] * (slot + 1 - len(exact.input)))
        signed = run.value(exact.input[slot]) if exact.input[slot] else np.zeros((), np.int8)
        if signed.dtype != np.int8:
            return None
        exact.input[slot] = f"{run.node.name}::unsigned{slot}"
        unsigned[exact.input[slot]] = np.asarray(signed.astype(np.int16) + 128, np.uint8)
    return _recomputed(run, exact, unsigned)


# Rows past a sequence's length may hold anything.
PADDING = Latitude(_PADDED_ATTENTION, nearest=_with_any_padding)
# With `sorted=0`, any order is right.
ORDER = Latitude({"TopK"}, nearest=_in_the_targets_order)
# A shader need not tell zero from a denormal, so the Log of zero may be the Log of either.
LOG_OF_ZERO = Latitude({"Log"}, nearest=_with_any_log_of_zero)
# A shader may read denormal inputs as zero.
DENORMALS = Latitude(None, other_way=_without_denormals)
# A shader need not make a NaN. Exports guard against it, as with IsNaN after the Softmax of a wholly masked row.
GUARDED_NAN = Latitude(None, other_way=_with_numbers_for_nan)
# An x86 processor without VNNI adds products of uint8 and int8 in 16 bits, and saturates. The exact sum is right too.
SATURATION = Latitude(_INTEGER_PRODUCTS, other_way=_unsaturated)

LATITUDES = (PADDING, ORDER, LOG_OF_ZERO, DENORMALS, GUARDED_NAN, SATURATION)


def latitudes_of(node: onnx.NodeProto) -> list[Latitude]:
    return [each for each in LATITUDES if each.operators is None or node.op_type in each.operators]


def nearest_right(run: NodeRun, right: Tensors) -> dict[str, Array]:
    """Of all results that are as right as these outputs of the reference, the nearest to the target's."""
    nearest = {name: right[name] for name in run.outputs}
    for latitude in latitudes_of(run.node):
        for name, array in nearest.items():
            got = run.tensors[name]
            if latitude.nearest and (got.shape, got.dtype) == (array.shape, array.dtype):
                nearest[name] = latitude.nearest(run, name, array)
    return nearest


def why_undefined(inputs: Tensors, *, after_overflow: bool) -> str:
    """Why any result is allowed, if it is: WGSL leaves arithmetic on NaN and infinity open."""
    floats = [array for array in inputs.values() if is_float(array)]
    if any(np.isnan(array).any() for array in floats):
        return "it is fed NaN"
    if after_overflow and any(np.isinf(array).any() for array in floats):
        return "it is fed an overflow"
    return ""


def has_padding(op: str) -> bool:
    """Whether the operator leaves some elements of its outputs wholly open."""
    return op in _PADDED_ATTENTION


def open_elements(reference: Reference, feeds: Tensors) -> dict[str, Array]:
    """For each output of the model, the elements that depend on padding, and so are not compared."""
    return reference.once_for("open elements", feeds, lambda: _find_open_elements(reference, feeds))


def _with_other_padding(run: NodeRun) -> dict[str, Array]:
    """Those of the node's outputs that have padding, with other values in it."""
    changed = {}
    for name in run.outputs:
        padding = _padding_rows(run, name)
        if padding is not None and padding.any():
            changed[name] = np.where(padding, run.tensors[name] + 1, run.tensors[name])
    return changed


def _all_rows_are_in_use(reference: Reference, nodes: Sequence[onnx.NodeProto], feeds: Tensors) -> bool:
    """Whether each sequence is as long as the longest, and no cache is longer. That needs no run of the layers."""
    if any(node.op_type != "GroupQueryAttention" or any(node.input[16:]) for node in nodes):
        return False
    known = reference.inner({name for node in nodes for name in node.input[5:7]}, feeds)
    for node in nodes:
        past, _, last_rows, total = node.input[3:7]
        if not known.keys() >= {*filter(None, (past, last_rows, total))}:
            return False
        rows = max(int(known[total].max()), known[past].shape[-2] if past else 0)
        if (known[last_rows] + 1 < rows).any():
            return False
    return True


def _find_open_elements(whole: Reference, feeds: Tensors) -> dict[str, Array]:
    model = whole.model
    if not any(has_padding(inner.op_type) for node in model.nodes for inner in model.inside(node)):
        return {}
    reference, flat = whole.inlined(feeds)
    nodes = [node for node in flat.model.nodes if has_padding(node.op_type)]
    if _all_rows_are_in_use(reference, nodes, flat.feeds):
        return {}
    tensors = reference.inner(reference.around(nodes, reference.runtime), flat.feeds)
    other_padding: dict[str, Array] = {}
    for node in nodes:
        other_padding |= _with_other_padding(NodeRun(reference, node, tensors, tensors))
    if not other_padding:
        return {}
    own_padding = {name: tensors[name] for name in other_padding}
    changed = changed_elements(reference, flat.feeds, own_padding, other_padding)
    return {name: elements for name, elements in changed.items() if elements.any() and not elements.all()}
