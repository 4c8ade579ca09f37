"""Parse a model file without reading its large weights.

Each large weight stored inside the file becomes a reference to its own place in that file, in the form of
ONNX's external data. A model derived from the skeleton is then a few kilobytes, whatever the original weighs.
"""

from __future__ import annotations

import mmap
from collections.abc import Iterator
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError

OWN_FILE = "parity-original-model.bin"  # The external-data location that stands for the model's own file.
_SMALL_FILE_BYTES = 2**20
_LARGE_WEIGHT_BYTES = 2**14

# Protobuf's wire types.
_VARINT = 0
_LENGTH_DELIMITED = 2
_FIXED_WIDTHS = {1: 8, 5: 4}  # The bytes of each of the other two.


def read_skeleton(path: Path) -> onnx.ModelProto:
    """The model, with references in place of its large weights. Raises DecodeError for a damaged file."""
    if path.stat().st_size < _SMALL_FILE_BYTES:
        return onnx.ModelProto.FromString(path.read_bytes())
    model = onnx.ModelProto()
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        for number, head, body, end in _fields(data, 0, len(data)):
            if number == onnx.ModelProto.GRAPH_FIELD_NUMBER:
                _merge_graph(model.graph, data, body, end)
            else:
                model.MergeFromString(data[head:end])
    return model


def read_tensor_header(path: Path) -> onnx.TensorProto:
    """A tensor's file without its values."""
    wanted = ("dims", "data_type", "name", "data_location")
    numbers = {onnx.TensorProto.DESCRIPTOR.fields_by_name[name].number for name in wanted}
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        kept = (data[head:end] for number, head, _, end in _fields(data, 0, len(data)) if number in numbers)
        return onnx.TensorProto.FromString(b"".join(kept))


def _merge_graph(graph: onnx.GraphProto, data: mmap.mmap, start: int, stop: int) -> None:
    for number, head, body, end in _fields(data, start, stop):
        if number == onnx.GraphProto.INITIALIZER_FIELD_NUMBER and end - body > _LARGE_WEIGHT_BYTES:
            _merge_weight(graph.initializer.add(), data, body, end)
        else:
            graph.MergeFromString(data[head:end])


def _merge_weight(tensor: onnx.TensorProto, data: mmap.mmap, start: int, stop: int) -> None:
    place = None
    for number, head, body, end in _fields(data, start, stop):
        if number == onnx.TensorProto.RAW_DATA_FIELD_NUMBER:
            place = {"location": OWN_FILE, "offset": body, "length": end - body}
        else:
            tensor.MergeFromString(data[head:end])
    if place:
        tensor.data_location = onnx.TensorProto.EXTERNAL
        del tensor.external_data[:]
        for key, value in place.items():
            tensor.external_data.add(key=key, value=str(value))


def _fields(data: mmap.mmap, position: int, stop: int) -> Iterator[tuple[int, int, int, int]]:
    """Each field of a message: its number, and where it starts, where its content starts, and where it ends."""
    while position < stop:
        tag, body = _varint(data, position, stop)
        number, wire_type = divmod(tag, 8)
        if wire_type == _VARINT:
            end = _varint(data, body, stop)[1]
        elif wire_type == _LENGTH_DELIMITED:
            length, body = _varint(data, body, stop)
            end = body + length
        elif wire_type in _FIXED_WIDTHS:
            end = body + _FIXED_WIDTHS[wire_type]
        else:
            raise DecodeError("unknown wire type")
        if end > stop or number == 0:
            raise DecodeError("a field runs past the end")
        yield number, position, body, end
        position = end


def _varint(data: mmap.mmap, position: int, stop: int) -> tuple[int, int]:
    value = 0
    for count, byte in enumerate(data[position : min(position + 10, stop)]):
        value |= (byte & 0x7F) << (7 * count)
        if byte < 0x80:
            return value, position + count + 1
    raise DecodeError("a number runs past the end")
