"""What ONNX's own checker says of a model."""

from __future__ import annotations

import onnx
from onnx import helper

from parity.model import walk
from parity.model.model import Model, external_place


def checker_error(model: Model) -> str | None:
    """Its message, which names the node. Weights that lie in files are not read: they count as inputs."""
    if not model.has_graph:
        return None
    proto = onnx.ModelProto()
    proto.CopyFrom(model.proto)
    declared, held = {item.name for item in proto.graph.input}, list(proto.graph.initializer)
    del proto.graph.initializer[:]
    proto.graph.initializer.extend(tensor for tensor in held if not external_place(tensor))
    outside = (tensor for tensor in held if external_place(tensor) and tensor.name not in declared)
    proto.graph.input.extend(helper.make_tensor_value_info(each.name, each.data_type, each.dims) for each in outside)
    for tensor in walk.inner_tensors(proto):
        if external_place(tensor):
            tensor.CopyFrom(model.embedded(tensor))
    try:
        # Types first: runtimes forgive much else that the checker refuses, such as an output of unknown shape.
        onnx.shape_inference.infer_shapes(proto, check_type=True, strict_mode=True)
        onnx.checker.check_model(proto)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
        return " ".join(str(error).split())
    return None
