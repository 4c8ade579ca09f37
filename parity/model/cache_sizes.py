"""The sizes of a cache that its input leaves free, and that the nodes which read it fix."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import onnx

from parity.model.model import Model, attributes

Readers = Mapping[str, Sequence[onnx.NodeProto]]  # By tensor.
# The slots of the past keys and values, which are [batch, heads, past, head size].
_CACHE_SLOTS = {"GroupQueryAttention": (3, 4), "MultiHeadAttention": (6, 7)}
_HEADS_AXIS = 1
_HEAD_SIZE_AXIS = 3


def sizes_fixed_by_readers(model: Model, readers: Readers, name: str) -> dict[int, int]:
    """By axis, for the cache input of this name."""
    sizes: dict[int, int] = {}
    for node in readers.get(name, ()):
        if node.op_type == "Concat":
            sizes |= _of_what_is_appended(model, node, name)
        elif list(node.input).index(name) in _CACHE_SLOTS.get(node.op_type, ()):
            sizes |= _of_attention(model, readers, node)
    return sizes


def _of_what_is_appended(model: Model, concat: onnx.NodeProto, name: str) -> dict[int, int]:
    sizes = {}
    for other in concat.input:
        shape = _shape(model, other) if other != name else ()
        for axis, size in enumerate(shape):
            if isinstance(size, int) and axis != attributes(concat).get("axis", 0) % len(shape):
                sizes[axis] = size
    return sizes


def _of_attention(model: Model, readers: Readers, node: onnx.NodeProto) -> dict[int, int]:
    settings = attributes(node)
    heads = settings.get("num_heads")
    if not heads:
        return {}
    cache_heads = settings.get("kv_num_heads", heads)
    sizes = {_HEADS_AXIS: cache_heads}
    is_packed = not any(node.input[1:3])
    if width := _width(model, readers, node.input[0]):
        sizes[_HEAD_SIZE_AXIS] = width // (heads + 2 * cache_heads if is_packed else heads)
    elif width := _width(model, readers, node.output[0]):
        sizes[_HEAD_SIZE_AXIS] = width // heads
    return sizes


def _width(model: Model, readers: Readers, name: str) -> int | None:
    """A tensor's last size: as declared or inferred, or else that of the weight which it is multiplied with."""
    widths = list(_shape(model, name)[-1:])
    for node in readers.get(name, ()):
        if node.op_type == "MatMulNBits":
            widths.append(attributes(node).get("K", ""))
        elif node.op_type == "MatMul" and node.input[0] == name:
            widths += _shape(model, node.input[1])[-2:-1]
    return next((width for width in widths if isinstance(width, int)), None)


def _shape(model: Model, name: str) -> tuple[int | str, ...]:
    spec = model.inferred.get(name)
    return (spec.shape or ()) if spec else ()
