"""A float16 model as a float32 one, with its inputs and outputs, for devices whose shaders have no float16."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

import numpy as np
import onnx
from onnx import TensorProto, numpy_helper

from parity.model import walk
from parity.model.model import Model, external_place
from parity.model.skeleton import OWN_FILE
from parity.records.limits import MAX_MODEL_FILE_BYTES

_CHUNK = 2**22
_ALIGNMENT = 2**16  # Lets a runtime map each weight from the file.
_EXTERNAL = "weights.bin"
_TYPE_ATTRIBUTES = ("to", "dtype", "output_dtype", "output_datatype", "stash_type", "precision", "softmax_precision")


def in_float32(model: Model, scratch: Path) -> Model:
    """The weights that lie in files are written to the file `scratch`, a chunk at a time.

    They are to be saved inside the model if the old one had them there, and they still fit.
    """
    proto = onnx.ModelProto()
    proto.CopyFrom(model.proto)
    _widen_types(proto)
    is_one_file = model.weight_files.keys() <= {OWN_FILE} and 2 * model.files.size < MAX_MODEL_FILE_BYTES
    location = OWN_FILE if is_one_file else _EXTERNAL
    for tensor in walk.inner_tensors(proto):
        tensor.CopyFrom(_widened(model.embedded(tensor)))
    with scratch.open("wb") as file:
        for tensor in proto.graph.initializer:
            if external_place(tensor):
                _move(tensor, model, file, location)
            else:
                tensor.CopyFrom(_widened(tensor))
    return Model(proto, {location: scratch})


def _widened(tensor: TensorProto) -> TensorProto:
    if tensor.data_type == TensorProto.FLOAT16:
        return numpy_helper.from_array(numpy_helper.to_array(tensor).astype(np.float32), tensor.name)
    copy = TensorProto()
    copy.CopyFrom(tensor)
    return copy


def _move(tensor: TensorProto, model: Model, file: BinaryIO, location: str) -> None:
    """Appends the tensor's data to the file, and has the tensor say so."""
    place = external_place(tensor)
    assert place is not None
    source, offset, length = place
    is_half = tensor.data_type == TensorProto.FLOAT16
    file.write(bytes(-file.tell() % _ALIGNMENT if length >= _ALIGNMENT else -file.tell() % 16))
    start = file.tell()
    with model.weight_files[source].open("rb") as old:
        old.seek(offset)
        for left in range(length, 0, -_CHUNK):
            chunk = old.read(min(left, _CHUNK))
            file.write(np.frombuffer(chunk, np.float16).astype(np.float32).tobytes() if is_half else chunk)
    if is_half:
        tensor.data_type = TensorProto.FLOAT
    del tensor.external_data[:]
    for key, value in (("location", location), ("offset", start), ("length", file.tell() - start)):
        tensor.external_data.add(key=key, value=str(value))


def _widen_types(proto: onnx.ModelProto) -> None:
    nodes = list(walk.nested(proto.graph.node))
    for function in proto.functions:
        nodes += walk.nested(function.node)
        _widen_declarations(function.value_info)
    _widen_graph(proto.graph)
    for node in nodes:
        for graph in walk.subgraphs(node):
            _widen_graph(graph)
        for attribute in node.attribute:
            if attribute.name in _TYPE_ATTRIBUTES and attribute.i == TensorProto.FLOAT16:
                attribute.i = TensorProto.FLOAT


def _widen_graph(graph: onnx.GraphProto) -> None:
    _widen_declarations([*graph.input, *graph.output, *graph.value_info])


def _widen_declarations(values: Iterable[onnx.ValueInfoProto]) -> None:
    for value in values:
        for tensor_type in _tensor_types(value.type):
            if tensor_type.elem_type == TensorProto.FLOAT16:
                tensor_type.elem_type = TensorProto.FLOAT


def _tensor_types(declared: onnx.TypeProto) -> Iterator[onnx.TypeProto.Tensor]:
    kind = declared.WhichOneof("value")
    if kind == "tensor_type":
        yield declared.tensor_type
    elif kind in ("sequence_type", "optional_type"):
        yield from _tensor_types(getattr(declared, kind).elem_type)
