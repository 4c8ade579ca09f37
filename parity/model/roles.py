"""What a model does with each input, which decides the values and sizes that can be made up for it."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from weakref import WeakKeyDictionary

import onnx

from parity.model import walk
from parity.model.cache_sizes import Readers, sizes_fixed_by_readers
from parity.model.model import Model, attributes
from parity.records.jobs import TensorSpec

_KEEPS_VALUES = {"Cast", "Concat", "Expand", "Flatten", "Gather", "Identity", "Reshape", "Slice", "Split"}
_KEEPS_VALUES |= {"Squeeze", "Tile", "Transpose", "Unsqueeze", "Where"}
_KEEPS_LAYOUT = {"Add", "Sub", "Mul", "Div", "Cast", "Identity", "Clip", "Relu", "BatchNormalization"}
_KEEPS_LAYOUT |= {"QuantizeLinear", "DequantizeLinear", "DynamicQuantizeLinear"}
_KEEPS_SIZES = _KEEPS_LAYOUT | {"Pad", "Transpose", "Unsqueeze", "Squeeze", "Concat", "Resize"}
_CONVOLUTIONS = {"Conv", "ConvInteger", "ConvTranspose", "QLinearConv", "FusedConv", "NhwcConv"}
_CONVOLUTIONS |= {"MaxPool", "AveragePool", "STFT"}
_INDEXED = {
    "Gather",
    "GatherElements",
    "GatherBlockQuantized",
    "GatherND",
    "Scatter",
    "ScatterElements",
    "ScatterND",
}
_COMPARISONS = {"Less", "LessOrEqual", "Greater", "GreaterOrEqual"}


@dataclass(frozen=True)
class ScatterUse:
    """The input is the indices of a scatter that overwrites, whose result is unspecified if two are equal."""

    tables: tuple[int | str, ...]
    axis: int | None  # None where the last axis holds coordinates.


@dataclass(frozen=True)
class Role:
    usual_name: str  # Its own, unless a config tells that it stands for one such as `attention_mask`.
    cache: bool = False  # Keys or values, or the state of a convolution or a recurrence.
    token_axis: int | None = None  # The free axis along which a cache grows.
    sizes: Mapping[int, int] = field(default_factory=dict)  # By axis: free sizes that are fixed elsewhere.
    tables: tuple[int | str, ...] = ()  # The size of each axis that the input indexes.
    scatter: ScatterUse | None = None
    length: bool = False  # It is compared with a computed tensor, as a length is with a range of positions.
    positive: bool = False  # It reaches a logarithm, a root or a fractional power.
    convolved: bool = False

    @property
    def mask(self) -> bool:
        return "mask" in self.usual_name.lower()

    @property
    def of_an_encoder(self) -> bool:
        return "encoder" in self.usual_name

    @property
    def decoder_cache(self) -> bool:
        return self.cache and not self.of_an_encoder


_Use = tuple[onnx.NodeProto, int]  # A node, and the position of one of its inputs.
_roles: WeakKeyDictionary[Model, dict[str, Role]] = WeakKeyDictionary()


def roles_of(model: Model) -> Mapping[str, Role]:
    """By input. Those of an .ort model follow from its inputs' names alone."""
    if model not in _roles:
        _roles[model] = _find_roles(model)
    return _roles[model]


def _find_roles(model: Model) -> dict[str, Role]:
    readers: dict[str, list[onnx.NodeProto]] = defaultdict(list)
    for node in walk.nested(model.nodes):
        for name in node.input:
            readers[name].append(node)
    roles = {}
    for spec in model.inputs:
        role = _role(model, readers, spec.name)
        roles[spec.name] = _as_cache(model, readers, spec, role) if _is_cache(model, spec) else role
    return roles


def _usual_name(model: Model, name: str) -> str:
    named = model.genai.names("inputs") if model.genai else {}
    return next((usual for usual, own in named.items() if own == name), name)


def _is_cache(model: Model, spec: TensorSpec) -> bool:
    if model.genai and model.genai.cache_named(spec.name):
        return True
    return bool(re.search(r"past|cache", spec.name, re.IGNORECASE)) and len(spec.shape or ()) >= 3


def _as_cache(model: Model, readers: Readers, spec: TensorSpec, role: Role) -> Role:
    shape = spec.shape or ()
    free = [axis for axis, dim in enumerate(shape) if axis and isinstance(dim, str)]
    known = {**_sizes_in_config(model, spec), **sizes_fixed_by_readers(model, readers, spec.name)}
    named_so = [axis for axis in free if re.search("past|seq", str(shape[axis]), re.IGNORECASE)]
    last_but_one = [axis for axis in free if axis == len(shape) - 2 and axis not in known]
    token_axis = next(iter(named_so + last_but_one), None)
    sizes = {axis: known[axis] for axis in free if axis in known and axis != token_axis}
    return replace(role, cache=True, token_axis=token_axis, sizes=sizes)


def _sizes_in_config(model: Model, spec: TensorSpec) -> dict[int, int]:
    """For keys or values, which are [batch, heads, past, head size]."""
    named = model.genai.cache_named(spec.name) if model.genai else None
    if not (model.genai and named and named.kind in ("key", "value")) or "block" in str(spec.shape):
        return {}
    sizes = {1: model.genai.size("num_key_value_heads"), 3: model.genai.size("head_size")}
    return {axis: size for axis, size in sizes.items() if size}


def _role(model: Model, readers: Readers, name: str) -> Role:
    of_values = list(_uses(readers, name, _KEEPS_VALUES))
    scatters = (_scatter(model, node, slot) for node, slot in _uses(readers, name, {"Cast", "Identity"}))
    channels = (_channels(model, node) for node, slot in _uses(readers, name, _KEEPS_LAYOUT) if slot == 0)
    of_sizes = _uses(readers, name, _KEEPS_SIZES)
    channel_count = next(filter(None, channels), None)
    return Role(
        usual_name=_usual_name(model, name),
        sizes={1: channel_count} if channel_count else {},
        tables=tuple(size for node, slot in of_values for size in _tables(model, node, slot)),
        scatter=next(filter(None, scatters), None),
        length=any(_compares_with_computed(model, node, slot) for node, slot in of_values),
        positive=any(_needs_positive(model, node, slot) for node, slot in of_values),
        convolved=any(node.op_type in _CONVOLUTIONS and slot == 0 for node, slot in of_sizes),
    )


def _uses(readers: Readers, name: str, through: set[str]) -> Iterator[_Use]:
    """The uses of a tensor, and of whatever the operators in `through` make of it."""
    pending = [name]
    seen = {name}
    while pending:
        tensor = pending.pop()
        for node in readers.get(tensor, ()):
            slot = list(node.input).index(tensor)
            yield node, slot
            is_index = node.op_type == "Gather" and slot > 0
            if node.op_type in through and not is_index:
                pending += [output for output in node.output if output not in seen]
                seen.update(node.output)


def _compares_with_computed(model: Model, node: onnx.NodeProto, slot: int) -> bool:
    return node.op_type in _COMPARISONS and node.input[1 - slot] not in model.constants


def _needs_positive(model: Model, node: onnx.NodeProto, slot: int) -> bool:
    if node.op_type != "Pow":
        return node.op_type in ("Log", "Sqrt")
    exponent = node.input[1]
    return slot == 0 and (exponent not in model.constants or bool((model.value(exponent) % 1).any()))


def _shape(model: Model, name: str) -> tuple[int | str, ...]:
    spec = model.inferred.get(name)
    return (spec.shape or ()) if spec else ()


def _tables(model: Model, node: onnx.NodeProto, slot: int) -> tuple[int | str, ...]:
    """The size of each axis that this input of the node indexes. An unknown size is an empty name."""
    if node.op_type == "EmbedLayerNormalization" and slot < 2:
        return _shape(model, node.input[2 + 2 * slot])[:1]
    if node.op_type not in _INDEXED or slot != 1:
        return ()
    shape = _shape(model, node.input[0])
    settings = attributes(node)
    if node.op_type.endswith("ND"):
        return shape or ("",)
    axis = settings.get("axis", settings.get("gather_axis", 0))
    return (shape[axis],) if -len(shape) <= axis < len(shape) else ("",)


def _scatter(model: Model, node: onnx.NodeProto, slot: int) -> ScatterUse | None:
    if not node.op_type.startswith("Scatter") or slot != 1 or attributes(node).get("reduction", "none") != "none":
        return None
    return ScatterUse(
        _tables(model, node, slot), None if node.op_type == "ScatterND" else attributes(node).get("axis", 0)
    )


def _channels(model: Model, node: onnx.NodeProto) -> int | None:
    if node.op_type not in ("Conv", "ConvInteger", "ConvTranspose", "FusedConv"):
        return None
    shape = _shape(model, node.input[1])
    if len(shape) < 2 or not (isinstance(shape[0], int) and isinstance(shape[1], int)):
        return None
    return shape[0] if node.op_type == "ConvTranspose" else shape[1] * int(attributes(node).get("group", 1))
