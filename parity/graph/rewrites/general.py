"""Rules for any operator: folding, other types, and ONNX's own definition."""

from __future__ import annotations

import math

import numpy as np
import onnx
import onnx_ir as ir
from onnx import helper, numpy_helper

from parity.graph.rewrites.bounds import stays_below
from parity.graph.rewrites.builder import NotApplicable, Tensor, require
from parity.graph.rewrites.registry import Cost, rewrite
from parity.graph.rewrites.site import Site
from parity.model import dtypes
from parity.model.model import Model, constant_of
from parity.model.traits import RANDOM_OPS

HALF = ("float16", "bfloat16")
_MOST_FOLDED = 2**14  # Elements. Past that the file would grow by more than the rewrite is worth.
_MOVING = "Concat Expand Gather GatherElements GatherND Pad ScatterND Slice Split Tile Transpose Trilu Where"
_WHOLE_NUMBERS = "Abs Add Clip CumSum Equal Greater GreaterOrEqual Less LessOrEqual Max Min Mul Neg ReduceMax ReduceMin"


@rewrite("fold-constant", Cost.FOLD, moves=True)
def fold_constant(site: Site) -> list[Tensor]:
    """The CPU's result, for a node whose inputs are constant or always empty."""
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
def positive_axes(site: Site) -> list[Tensor]:
    """Axes counted from the front, and as a list where one is due."""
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
def float32(site: Site) -> list[Tensor]:
    """A node of half precision, computed in float32. Between two such nodes the values stay wide."""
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


def _in_type(site: Site, dtype: str, limits: dict[str, int]) -> list[Tensor]:
    """Casts the data, but no index, and the results back. `limits`: by type, what its values must stay below."""
    schema = site.schema(site.op_type, site.original.domain)
    if schema is None:
        raise NotApplicable
    kinds = [schema.inputs[min(index, len(schema.inputs) - 1)].type_str for index in range(len(site.inputs))]
    first = 1 if site.op_type == "Where" else 0
    data = [each for each, kind in zip(site.inputs, kinds, strict=True) if each is not None and kind == kinds[first]]
    require(data[0].dtype in limits)
    for each in (*data, *site.outputs):
        require(each.value is not None and stays_below(limits[data[0].dtype], each.value, site.knowledge))
    results = site.again(*(each.cast(dtype) if each is not None and each in data else each for each in site.inputs))
    return [new.cast(old.dtype) for new, old in zip(results, site.outputs, strict=True)]


@rewrite("move-as-float", Cost.RETYPE, f"{_MOVING} Equal ReduceMax ReduceMin", moves=True)
def move_as_float(site: Site) -> list[Tensor]:
    """Booleans and small integers, which few kernels take."""
    return _in_type(site, "float32", dict.fromkeys(("bool", "int8", "uint8", "int16", "uint16", "int32"), 2**24))


@rewrite("int32", Cost.RETYPE, f"{_MOVING} {_WHOLE_NUMBERS} ReduceSum Squeeze Sub Unsqueeze Reshape", moves=True)
def int32(site: Site) -> list[Tensor]:
    """Only where the graph itself shows that the values fit, whatever the inputs."""
    return _in_type(site, "int32", {"int64": 2**31})


@rewrite("function-body", Cost.FUNCTION, moves=True)
def function_body(site: Site) -> list[Tensor]:
    """ONNX's own definition of the operator in terms of others."""
    schema, node = site.schema(site.op_type, site.original.domain), ir.serde.serialize_node(site.original)
    if schema is None:
        raise NotApplicable
    body = _body(site, schema, node)
    settings = {name: each.default_value for name, each in schema.attributes.items() if each.default_value.type}
    settings |= {each.name: each for each in node.attribute}
    tensors = dict(zip(body.input, site.inputs, strict=False))
    for step in body.node:
        require(not any(each.HasField("g") for each in step.attribute))
        own = {each.name: settings.get(each.ref_attr_name) if each.ref_attr_name else each for each in step.attribute}
        values = {name: helper.get_attribute_value(each) for name, each in own.items() if each is not None}
        inputs = [tensors.get(name) for name in step.input]
        if step.op_type == "Constant" and (held := constant_of(helper.make_node("Constant", [], [], **values))):
            results = [site.constant(numpy_helper.to_array(held))]
        elif step.op_type in ("CastLike", "Identity") and inputs[0] is not None and inputs[-1] is not None:
            results = [inputs[0].cast(inputs[-1].dtype)]
        else:
            results = site.node(step.op_type, inputs, values, len(step.output), step.domain)
        tensors |= zip(step.output, results, strict=True)
    wanted = [tensors.get(formal) for formal, name in zip(body.output, node.output, strict=False) if name]
    return [each for each in wanted if each is not None]


def _body(site: Site, schema: onnx.defs.OpSchema, node: onnx.NodeProto) -> onnx.FunctionProto:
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
def keep_apart(site: Site) -> list[Tensor]:
    """Two negations after the node, so that the optimiser cannot fuse it with the next."""
    require(all("float" in each.dtype for each in site.outputs) and site.op_type != "Constant")
    return [site.op("Neg", site.op("Neg", each)) for each in site.again()]
