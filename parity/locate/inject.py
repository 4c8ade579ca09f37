"""Puts other values inside the reference's run, to see what they do to its outputs. judge/effect.py weighs that."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import onnx

from parity.graph import derive
from parity.graph.inline import Inlined
from parity.judge.blocks import is_float
from parity.judge.effect import FULL_EFFECT, Effect, effect_on
from parity.judge.nodes import movement_between
from parity.locate.reference import Reference
from parity.locate.suspect import SuspectNode
from parity.model.model import Model
from parity.model.traits import traits_of
from parity.records.jobs import Array, Tensors

_ERROR = "::error"
_SOUND = "::sound"


def changed_elements(reference: Reference, feeds: Tensors, one: Tensors, other: Tensors) -> dict[str, Array]:
    """For each output, the elements that differ when inner tensors get the one values or the other.

    An output that cannot be computed both ways gets a single True.
    """
    first = reference.fed(one, feeds)
    second = reference.fed(other, feeds)
    changed = {}
    for spec in reference.model.outputs:
        a = first.get(spec.name)
        b = second.get(spec.name)
        if a is None or b is None or a.shape != b.shape:
            changed[spec.name] = np.array(True)
        else:
            both_nan = (a != a) & (b != b)
            changed[spec.name] = (a != b) & ~both_nan
    return changed


def effects(
    reference: Reference, flat: Inlined, suspects: Sequence[SuspectNode], got: Tensors, expected: Tensors
) -> dict[str, Effect]:
    """What these nodes' faults together do to each of the `expected` outputs. `reference` is the inlined model's."""
    with_faults, without_faults = _runs_with_and_without(reference, flat.feeds, suspects)
    half_outputs = traits_of(reference.model).half_outputs
    measured = {}
    for name, right in expected.items():
        tensors = [each[name] for each in (got, expected, with_faults, without_faults) if name in each]
        if len(tensors) == 4 and all(is_float(each) and each.shape == right.shape for each in tensors):
            measured[name] = effect_on(*tensors, half=name in half_outputs)
        else:
            measured[name] = FULL_EFFECT
    return measured


def _runs_with_and_without(
    reference: Reference, feeds: Tensors, suspects: Sequence[SuspectNode]
) -> tuple[Tensors, Tensors]:
    """The reference's outputs with the suspects' errors put in, and without. Both are empty if it cannot run so.

    An error is added to what the node computes, so that a later suspect passes on the error of an earlier one.
    What has no difference, such as NaN or a boolean, is fed in the place of the node's result.
    """
    errors = {}
    wrong = {}
    right = {}
    for suspect in suspects:
        for name, got in suspect.got.items():
            expected = suspect.expected.get(name)
            if expected is None:
                return {}, {}
            if (error := _difference(got, expected)) is not None:
                errors[name + _ERROR] = error
            else:
                wrong[name] = got
                right[name] = expected
    no_errors = {name: np.zeros_like(error) for name, error in errors.items()}
    with reference.of(_with_error_inputs(reference.model, feeds, errors)) as changed:
        return changed.fed(wrong, {**feeds, **errors}), changed.fed(right, {**feeds, **no_errors})


def _difference(got: Array, expected: Array) -> Array | None:
    if not is_float(got) or (got.shape, got.dtype) != (expected.shape, expected.dtype):
        return None
    with np.errstate(all="ignore"):
        difference = np.where(movement_between(got, expected) == 0, 0, got - expected).astype(got.dtype)
    return difference if np.isfinite(difference).all() else None


def _with_error_inputs(model: Model, feeds: Tensors, errors: Tensors) -> Model:
    """The model with each input NAME::error added to the tensor NAME."""
    nodes = []
    for original in model.nodes:
        node = onnx.NodeProto()
        node.CopyFrom(original)
        nodes.append(node)
        for slot, name in enumerate(original.output):
            if name + _ERROR in errors:
                node.output[slot] = name + _SOUND
                nodes.append(onnx.helper.make_node("Add", [name + _SOUND, name + _ERROR], [name], name + _ERROR))
    outputs = [spec.name for spec in model.outputs]
    return derive.cut_out(model, nodes, {**feeds, **errors}, outputs, embed=False).model
