"""Writing a model whose weights lie in files, without reading them into memory."""

from __future__ import annotations

import shutil
from collections.abc import Mapping
from pathlib import Path

import onnx

from parity.model import walk
from parity.model.model import Model, external_place
from parity.model.skeleton import OWN_FILE

_CHUNK = 2**22
Piece = bytes | tuple[int, int]  # Or the offset and length of bytes in the model's own file.


def save(model: Model, path: Path, renamed: Mapping[str, str]) -> None:
    """Weights that were inside the model's file go inside this one. External ones are copied to files beside it.

    `renamed` gives those files their names, by their present locations. The others keep theirs.
    """
    proto = onnx.ModelProto()
    proto.CopyFrom(model.proto)
    entries = [entry for tensor in walk.all_tensors(proto) for entry in tensor.external_data if entry.key == "location"]
    for location in {entry.value for entry in entries} & (model.weight_files.keys() - {OWN_FILE}):
        shutil.copyfile(model.weight_files[location], path.with_name(renamed.get(location, location)))
    for entry in entries:
        entry.value = renamed.get(entry.value, entry.value)
    weights = [piece for tensor in proto.graph.initializer for piece in _weight(tensor)]
    proto.graph.ClearField("initializer")
    graph = _field(onnx.ModelProto.GRAPH_FIELD_NUMBER, [proto.graph.SerializeToString(), *weights])
    proto.ClearField("graph")
    with path.open("wb") as file:
        for piece in (proto.SerializeToString(), *graph):
            if isinstance(piece, bytes):
                file.write(piece)
                continue
            with model.weight_files[OWN_FILE].open("rb") as source:
                source.seek(piece[0])
                file.writelines(source.read(min(left, _CHUNK)) for left in range(piece[1], 0, -_CHUNK))


def _weight(tensor: onnx.TensorProto) -> list[Piece]:
    place = external_place(tensor)
    data = list[Piece]()
    if place and place[0] == OWN_FILE:
        tensor.ClearField("external_data")
        tensor.ClearField("data_location")
        data = _field(onnx.TensorProto.RAW_DATA_FIELD_NUMBER, [place[1:]])
    return _field(onnx.GraphProto.INITIALIZER_FIELD_NUMBER, [tensor.SerializeToString(), *data])


def _field(number: int, content: list[Piece]) -> list[Piece]:
    length = sum(len(piece) if isinstance(piece, bytes) else piece[1] for piece in content)
    return [_varint(number << 3 | 2) + _varint(length), *content]


def _varint(value: int) -> bytes:
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + _varint(value >> 7)
