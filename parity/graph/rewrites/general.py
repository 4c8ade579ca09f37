"""Rules for any operator: folding, other types, and ONNX's own definition."""

from __future__ import annotations

import math
from collections.abc import Container

import numpy as np
import onnx
import onnx_ir as ir
from onnx import helper, numpy_helper

from parity.graph.rewrites.bounds import Interval, interval_of_type
from parity.graph.rewrites.builder import NotApplicable, Tensor, require
from parity.graph.rewrites.registry import Cost, rewrite
from parity.graph.rewrites.site import HALF, NodeSite
from parity.model import dtypes
from parity.model.model import Model, constant_of
from parity.model.traits import RANDOM_OPS

_MOST_FOLDED = 2**14  # Elements. Past that the file would grow by more than the rewrite is worth.
_MOVING = "Concat Expand Gather GatherElements GatherND Pad ScatterND Slice Split Tile Transpose Trilu Where"
_WHOLE_NUMBERS = "Abs Add Clip CumSum Equal Greater GreaterOrEqual Less LessOrEqual Max Min Mul Neg ReduceMax ReduceMin"
_WHOLE_IN_FLOAT32 = Interval(-(2**24), 2**24)
# A definition is mathematics, and need not survive rounding: those of the normalisations cancel where the mean is
# large, and those of Softplus and ReduceLogSumExp overflow. These give what the kernels give.
_SOUND_DEFINITIONS = """CastLike CenterCropPad Gelu GreaterOrEqual HardSigmoid HardSwish LeakyRelu
    LessOrEqual LogSoftmax PRelu RMSNormalization ReduceL1 ReduceL2 ReduceLogSum ReduceSumSquare Relu RotaryEmbedding
    Shrink Softmax Softsign Swish ThresholdedRelu"""


@rewrite("fold-constant", Cost.FOLD, moves=True)
def fold_constant(site: NodeSite) -> list[Tensor]:
    """Stores the CPU's result of a node whose inputs are constant or always empty."""
    require(site.op_type not in {*RANDOM_OPS, "Dropout", "Constant"})
    weights = {}
    for each in site.operands:
        assert each.value is not None
        held = site.knowledge.held(each.value)
        if held is None:
            require(0 in each.dims and None not in each.dims and each.dtype)
            held = numpy_helper.from_array(np.zeros(site.vector(each.sizes()).known(), dtypes.dtype_of(each.dtype)))
        require(math.prod(held.dims) <= _MOST_FOLDED)
        weights[each.value.name] = onnx.TensorProto()
        weights[each.value.name].CopyFrom(site.knowledge.model.embedded(held))
        weights[each.value.name].name = each.value.name or ""
    node = ir.serde.serialize_node(site.original)
    outputs = [onnx.ValueInfoProto(name=name) for name in node.output if name]
    whole = site.knowledge.model.proto
    graph = helper.make_graph([node], "folded", [], outputs, list(weights.values()))
    alone = onnx.ModelProto(ir_version=max(whole.ir_version, 4), opset_import=whole.opset_import, graph=graph)
    results = site.knowledge.on_cpu(Model(alone, {}))
    if results is None or any(array.size > _MOST_FOLDED for array in results.values()):
        raise NotApplicable
    return [site.constant(results[each.name]) for each in outputs]


@rewrite("positive-axes", Cost.SPELL_OUT)
def positive_axes(site: NodeSite) -> list[Tensor]:
    """Counts axes from the front, and gives them as a list where one is due."""
    require(not site.original.domain and site.op_type not in ("OneHot", "DFT"))
    if (axis := site.given("axis")) is not None:
        require(axis < 0)
        return site.again(axis=axis + site.x.rank)
    axes = site.setting("axes", [])
    listed = axes if isinstance(axes, list) else [axes]
    require(listed is not axes or min(listed, default=0) < 0)
    rank = site.x.rank + (len(listed) if site.op_type == "Unsqueeze" else 0)
    given = site.given("axes")
    assert given is not None
    return site.again(axes=site.constant([each % rank for each in listed], given.dtype))


@rewrite("float32", Cost.RETYPE, exact=False)
def float32(site: NodeSite) -> list[Tensor]:
    """Computes a node of half precision in float32.

    Between two such nodes the values stay wide.
    """
    require(any(each.dtype in HALF for each in (*site.operands, *site.outputs)) and site.op_type != "Constant")
    wide = [each.cast("float32") if each is not None and each.dtype in HALF else each for each in site.inputs]
    named = [name for name in ("to", "dtype", "output_dtype") if dtypes.name_of(site.attributes.get(name, 1)) in HALF]
    results = site.again(*wide, **dict.fromkeys(named, onnx.TensorProto.FLOAT))
    narrowed = [
        new.cast(old.dtype) if old.dtype in HALF else new for new, old in zip(results, site.outputs, strict=True)
    ]
    for new, narrow in zip(results, narrowed, strict=True):
        if narrow is not new and narrow.value is not None and (cast := narrow.value.producer()) is not None:
            cast.meta["narrows"] = True
    return narrowed


def _in_type(site: NodeSite, dtype: str, holds: Interval, replaced: Container[str]) -> list[Tensor]:
    """Casts data of a `replaced` type, but no index, and the results back. The new type `holds` these values."""
    schema = site.schema(site.op_type, site.original.domain)
    if schema is None:
        raise NotApplicable
    kinds = [schema.inputs[min(index, len(schema.inputs) - 1)].type_str for index in range(len(site.inputs))]
    first = 1 if site.op_type == "Where" else 0
    data = [each for each, kind in zip(site.inputs, kinds, strict=True) if each is not None and kind == kinds[first]]
    require(data[0].dtype in replaced)
    require(site.setting("reduction", "none") == "none")  # A sum wraps around at each type's own limit.
    if site.op_type in ("ReduceMax", "ReduceMin"):  # Of no elements, it is each type's own extreme.
        require(all(site.x.dims))
    for each in (*data, *site.outputs):
        site.require_within(holds, each)
    results = site.again(*(each.cast(dtype) if each is not None and each in data else each for each in site.inputs))
    return [new.cast(old.dtype) for new, old in zip(results, site.outputs, strict=True)]


@rewrite("move-as-float", Cost.RETYPE, f"{_MOVING} Equal ReduceMax ReduceMin", moves=True)
def move_as_float(site: NodeSite) -> list[Tensor]:
    """Moves booleans and small integers as float32, since few kernels take them."""
    return _in_type(site, "float32", _WHOLE_IN_FLOAT32, ("bool", "int8", "uint8", "int16", "uint16", "int32"))


@rewrite("int32", Cost.RETYPE, f"{_MOVING} {_WHOLE_NUMBERS} ReduceSum Squeeze Sub Unsqueeze Reshape", moves=True)
def int32(site: NodeSite) -> list[Tensor]:
    """Computes in int32 where the graph shows that the int64 values fit, whatever the inputs."""
    return _in_type(site, "int32", interval_of_type("int32"), ("int64",))


@rewrite("function-body", Cost.FUNCTION, _SOUND_DEFINITIONS, moves=True)
def function_body(site: NodeSite) -> list[Tensor]:
    """Puts ONNX's own definition of the operator in its place."""
    schema = site.schema(site.op_type, site.original.domain)
    node = ir.serde.serialize_node(site.original)
    if schema is None:
        raise NotApplicable
    if site.op_type != "CastLike":
        site.widen()
    body = _body(site, schema, node)
    settings = {name: each.default_value for name, each in schema.attributes.items() if each.default_value.type}
    settings |= {each.name: each for each in node.attribute}
    tensors = dict(zip(body.input, site.inputs, strict=False))
    for step in body.node:
        results = _step(site, step, [tensors.get(name) for name in step.input], settings)
        tensors |= zip(step.output, results, strict=True)
    wanted = [tensors.get(formal) for formal, name in zip(body.output, node.output, strict=False) if name]
    return [each for each in wanted if each is not None]


def _step(
    site: NodeSite, step: onnx.NodeProto, inputs: list[Tensor | None], settings: dict[str, onnx.AttributeProto]
) -> list[Tensor]:
    """One node of a definition. Its attributes may refer to the operator's `settings`."""
    require(not any(each.HasField("g") for each in step.attribute))
    own = {each.name: settings.get(each.ref_attr_name) if each.ref_attr_name else each for each in step.attribute}
    values = {name: helper.get_attribute_value(each) for name, each in own.items() if each is not None}
    if step.op_type == "Constant" and (held := constant_of(helper.make_node("Constant", [], [], **values))):
        return [site.constant(numpy_helper.to_array(held))]
    if step.op_type in ("CastLike", "Identity") and inputs[0] is not None and inputs[-1] is not None:
        return [inputs[0].cast(inputs[-1].dtype)]
    return site.node(step.op_type, inputs, values, len(step.output), step.domain)


def _body(site: NodeSite, schema: onnx.defs.OpSchema, node: onnx.NodeProto) -> onnx.FunctionProto:
    defined = getattr(schema, "function_opset_versions", [])
    by_context = getattr(schema, "context_dependent_function_opset_versions", [])
    version = max((each for each in (*defined, *by_context) if each <= site.opset), default=None)
    require(version and all(each.dtype for each in site.operands))
    if version in defined:
        data = schema.get_function_with_opset_version(version)  # type: ignore[attr-defined]
    else:
        types = [
            b""
            if each is None
            else helper.make_tensor_type_proto(dtypes.onnx_type_of(each.dtype), each.shape).SerializeToString()
            for each in site.inputs
        ]
        data = schema.get_context_dependent_function_with_opset_version(version, node.SerializeToString(), types)  # type: ignore[attr-defined]
    require(data)
    return onnx.FunctionProto.FromString(data)


@rewrite("keep-apart", Cost.APART)
def keep_apart(site: NodeSite) -> list[Tensor]:
    """Negates the result twice, so that the optimiser cannot fuse the node with the next."""
    require(all("float" in each.dtype for each in site.outputs) and site.op_type != "Constant")
    require(site.op_type not in {*RANDOM_OPS, "Dropout"})  # Two runs of it cannot be compared.
    return [site.op("Neg", site.op("Neg", each)) for each in site.again()]
