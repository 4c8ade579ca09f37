"""Whether a model that does not load is itself at fault."""

from __future__ import annotations

import re

import onnx
from onnx import helper

from parity.diagnose.catalogue import CATALOGUE
from parity.model import dtypes, walk
from parity.model.model import Model, external_place
from parity.records.codes import Property, codes_with
from parity.records.lists import first_few

# The runtime runs ONNX's checks too, with the schemas of its own operators.
_REJECTED = re.compile(r"(Node \(.*\) Op \(\w+\) \[\w+InferenceError\]|Type Error:|(?<=nvalid model\. )).+")
_NAMED_NODE = re.compile(r"(?:node name: |[Nn]ode \()(.*?)\)[:. ]")
_NODE_IN_FULL = re.compile(r'^In Node, \("(.*?)", (\w+), .* , Error')  # With all its inputs and outputs.


def why_invalid(model: Model, refusal: str) -> str | None:
    """Why the model breaks ONNX's rules, naming the node, or None. `refusal` is what the CPU provider threw."""
    if not model.has_graph or any(
        CATALOGUE[code].shows("sign", refusal) for code in codes_with(Property.VALID_BUT_REFUSED)
    ):
        return None  # Whatever else the checker minds, that is not why it does not load.
    if _onnx_knows_every_operator(model):
        return _checker_error(model)
    found = _REJECTED.search(" ".join(refusal.split()))
    if not found or "InsertedPrecisionFreeCast" in refusal:  # The CPU provider's own casts around float16.
        return None
    return _NODE_IN_FULL.sub(r"\2 '\1':", found[0])


def operands_of_invalid_node(model: Model, error: str) -> str:
    """A sentence on the inputs of the node that the error names, as neither ONNX nor the runtime names a tensor."""
    named = _NAMED_NODE.search(error)
    node = next((each for each in walk.nested(model.proto.graph.node) if named and each.name == named[1]), None)
    if node is None or not node.input:
        return ""
    operands = [f"'{name}' ({_type_text(model, name)})" for name in node.input if name]
    return f"The {node.op_type} node '{node.name}' is given the tensors {first_few(operands, 6)}."


def _type_text(model: Model, name: str) -> str:
    if weight := model.weights.get(name):
        return f"{dtypes.name_of(weight.data_type)}{list(weight.dims)}"
    spec = model.inferred.get(name)
    if spec is None or spec.dtype is None:
        return "of unknown type"
    return spec.dtype if spec.shape is None else f"{spec.dtype}[{', '.join(str(size) or '?' for size in spec.shape)}]"


def _onnx_knows_every_operator(model: Model) -> bool:
    """False if the model has an operator of the runtime's own, even one in ONNX's domain."""
    versions = {each.domain: each.version for each in model.proto.opset_import}
    return all(
        model.function_of(node) is not None
        or onnx.defs.has(node.op_type, versions.get(node.domain, model.opset), node.domain)
        for outer in model.nodes
        for node in model.inside(outer)
    )


def _checker_error(model: Model) -> str | None:
    """What ONNX's checker objects to, or None. Weights in files are not read, and count as inputs."""
    proto = onnx.ModelProto()
    proto.CopyFrom(model.proto)
    declared = {item.name for item in proto.graph.input}
    held = list(proto.graph.initializer)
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
