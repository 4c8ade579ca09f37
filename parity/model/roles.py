"""What a model does with each input, which decides the values and sizes that can be made up for it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import onnx

from parity.model import walk
from parity.model.model import Model, attributes

_KEEPS_VALUES = {"Cast", "Concat", "Expand", "Flatten", "Gather", "Identity", "Reshape", "Slice", "Split"}
_KEEPS_VALUES |= {"Squeeze", "Tile", "Transpose", "Unsqueeze", "Where"}
_KEEPS_LAYOUT = {"Add", "Sub", "Mul", "Div", "Cast", "Identity", "Clip", "Relu", "BatchNormalization"}
_KEEPS_LAYOUT |= {"QuantizeLinear", "DequantizeLinear", "DynamicQuantizeLinear"}
_KEEPS_SIZES = _KEEPS_LAYOUT | {"Pad", "Transpose", "Unsqueeze", "Squeeze", "Concat", "Resize"}
_CONVOLUTIONS = {"Conv", "ConvInteger", "ConvTranspose", "QLinearConv", "FusedConv", "NhwcConv"}
_CONVOLUTIONS |= {"MaxPool", "AveragePool", "STFT"}
_INDEXED = {"Gather", "GatherElements", "GatherBlockQuantized", "GatherND", "Scatter", "ScatterElements", "ScatterND"}
_COMPARISONS = {"Less", "LessOrEqual", "Greater", "GreaterOrEqual"}


@dataclass(frozen=True)
class Scatter:
    """One that overwrites, so that its result is open where two indices are the same."""

    tables: tuple[int | str, ...]
    axis: int | None  # None where the last axis holds coordinates.


@dataclass(frozen=True)
class Role:
    tables: tuple[int | str, ...] = ()  # The size of each axis that the input indexes.
    scatter: Scatter | None = None
    length: bool = False
    positive: bool = False
    convolved: bool = False
    channels: int | None = None


def roles_of(model: Model) -> dict[str, Role]:
    users: dict[str, list[onnx.NodeProto]] = defaultdict(list)
    for node in walk.nested(model.nodes):
        for name in node.input:
            users[name].append(node)

    def uses(name: str, through: set[str]) -> Iterator[tuple[onnx.NodeProto, int]]:
        pending, seen = [name], {name}
        while pending:
            tensor = pending.pop()
            for node in users[tensor]:
                slot = list(node.input).index(tensor)
                yield node, slot
                if node.op_type in through and not (node.op_type == "Gather" and slot):
                    pending += [output for output in node.output if output not in seen]
                    seen.update(node.output)

    def role(name: str) -> Role:
        by_value = list(uses(name, _KEEPS_VALUES))
        channels = (_channels(model, node) for node, slot in uses(name, _KEEPS_LAYOUT) if slot == 0)
        return Role(
            tables=tuple(size for node, slot in by_value for size in _tables(model, node, slot)),
            scatter=next(filter(None, (_scatter(model, *use) for use in uses(name, {"Cast", "Identity"}))), None),
            length=any(
                node.op_type in _COMPARISONS and node.input[1 - slot] not in model.constants for node, slot in by_value
            ),
            positive=any(
                node.op_type in ("Log", "Sqrt", "Pow") and _needs_positive(model, node, slot) for node, slot in by_value
            ),
            convolved=any(node.op_type in _CONVOLUTIONS and not slot for node, slot in uses(name, _KEEPS_SIZES)),
            channels=next(filter(None, channels), None),
        )

    return {spec.name: role(spec.name) for spec in model.inputs}


def _needs_positive(model: Model, node: onnx.NodeProto, slot: int) -> bool:
    if node.op_type != "Pow":
        return True
    exponent = node.input[1]
    return slot == 0 and (exponent not in model.constants or bool((model.value(exponent) % 1).any()))


def _shape(model: Model, name: str) -> tuple[int | str, ...]:
    spec = model.inferred.get(name)
    return (spec.shape or ()) if spec else ()


def _tables(model: Model, node: onnx.NodeProto, slot: int) -> tuple[int | str, ...]:
    if node.op_type == "EmbedLayerNormalization" and slot < 2:
        return _shape(model, node.input[2 + 2 * slot])[:1]
    if node.op_type not in _INDEXED or slot != 1:
        return ()
    shape, settings = _shape(model, node.input[0]), attributes(node)
    if node.op_type.endswith("ND"):
        return shape or ("",)
    axis = settings.get("axis", settings.get("gather_axis", 0))
    return (shape[axis],) if -len(shape) <= axis < len(shape) else ("",)


def _scatter(model: Model, node: onnx.NodeProto, slot: int) -> Scatter | None:
    if not node.op_type.startswith("Scatter") or slot != 1 or attributes(node).get("reduction", "none") != "none":
        return None
    return Scatter(_tables(model, node, slot), None if node.op_type == "ScatterND" else attributes(node).get("axis", 0))


def _channels(model: Model, node: onnx.NodeProto) -> int | None:
    if node.op_type not in ("Conv", "ConvInteger", "ConvTranspose", "FusedConv"):
        return None
    shape = _shape(model, node.input[1])
    if len(shape) < 2 or not (isinstance(shape[0], int) and isinstance(shape[1], int)):
        return None
    return shape[0] if node.op_type == "ConvTranspose" else shape[1] * int(attributes(node).get("group", 1))
