"""Quantised tensors. A weight stays in the file as it is, and the runtime decodes it once, as it loads the model."""

from __future__ import annotations

import math
from collections.abc import Callable

import ml_dtypes
import numpy as np
import onnx

from parity.graph.rewrites.builder import NotApplicable, Tensor, require
from parity.graph.rewrites.elementwise import rounded
from parity.graph.rewrites.knowledge import attributes_of
from parity.graph.rewrites.registry import Cost, rewrite
from parity.graph.rewrites.site import NodeSite
from parity.model import dtypes
from parity.model.model import byte_size


def _cast(x: Tensor) -> Tensor:
    """To float32. Older builds have no Cast from 4 bits, so such a weight is read as the bytes that hold it."""
    site = x.builder
    held = site.knowledge.held(x.value) if isinstance(site, NodeSite) and x.value is not None else None
    if held is None or x.array is not None or x.dtype not in ("int4", "uint4"):
        return x.cast("float32")
    count = math.prod(held.dims)
    digits = _unpacked(site.weight(_as_bytes(held)), 4)
    if count % 2:
        digits = digits.slice(0, 0, count)
    if x.dtype == "int4":
        digits = digits - site.op("Floor", digits / 8) * 16
    return digits.reshape(x.sizes())


def _as_bytes(held: onnx.TensorProto) -> onnx.TensorProto:
    """The same data, wherever it lies, as a vector of uint8."""
    packed = onnx.TensorProto()
    packed.CopyFrom(held)
    packed.dims[:] = [byte_size(held)]
    packed.data_type = onnx.TensorProto.UINT8
    return packed


def _laid_over(site: NodeSite, x: Tensor, parameter: Tensor) -> Tensor:
    """A scale or zero point, shaped to broadcast against the tensor."""
    if block := site.setting("block_size"):
        return parameter.take(site.axis(1), site.count(x.size(site.axis(1))) / block)
    if parameter.dims in ((), (1,)):
        return parameter.reshape([])
    return parameter.along(site.axis(1), x.rank)


def _decoded(site: NodeSite, as_float: Callable[[Tensor], Tensor]) -> Tensor:
    x, scale = site.operands[:2]
    y = as_float(x)
    if (zero := site.input(2)) is not None:
        y = y - _laid_over(site, x, _cast(zero) if site.is_constant(zero) else as_float(zero))
    return (y * _laid_over(site, x, _cast(scale))).cast(site.outputs[0].dtype or scale.dtype)


@rewrite("decode-by-cast", Cost.RETYPE, "DequantizeLinear", moves=True)
def decode_by_cast(site: NodeSite) -> Tensor:
    """Dequantises with Cast, Sub and Mul."""
    return _decoded(site, _cast)


@rewrite("decode-unscaled", Cost.DECOMPOSE, "DequantizeLinear")
def decode_unscaled(site: NodeSite) -> Tensor:
    """Lets the kernel only turn integers into floats, and applies zero point and scale with Sub and Mul.

    A GPU has no Cast for bytes.
    """
    require(site.opset >= 13)

    def as_float(x: Tensor) -> Tensor:
        if not x.rank:
            return site.op("DequantizeLinear", x, np.array(1, np.float32))
        axis = max(range(x.rank), key=lambda each: x.dims[each] or 1.5)  # A free size may be 1, or more.
        return site.op("DequantizeLinear", x, _cast(site.count(x.size(axis)) > -1), axis=axis)

    return _decoded(site, as_float)


@rewrite("decode-table", Cost.RETYPE, "Gather", moves=True)
def decode_table(site: NodeSite) -> Tensor:
    """Dequantises a table as the model loads, and gathers rows of floats from it."""
    table, indices = site.operands
    _, scale, zero = [*site.follow("DequantizeLinear"), None][:3]
    assert scale is not None
    require(site.is_constant(table) and scale.dims in ((), (1,)) and not attributes_of(site.last).get("output_dtype"))
    steps = _cast(table) if zero is None else _cast(table) - _cast(zero)
    return (steps * _cast(scale)).cast(scale.dtype).take(site.axis(), indices)


def _unpacked(x: Tensor, bits: int) -> Tensor:
    """The numbers in its bytes, along the last axis. Any other type holds one to an element."""
    if x.dtype != "uint8":
        return _cast(x)
    op = x.builder.op
    shifted = op("Floor", _cast(x).unsqueeze([x.rank]) / 2.0 ** np.arange(0, 8, bits, dtype=np.float32))
    digits = shifted - op("Floor", shifted / 2**bits) * (1 << bits)
    return digits.reshape([*x.sizes(0, -1), x.size(-1) * (8 // bits)])


@rewrite("unpack-table", Cost.DECOMPOSE, "GatherBlockQuantized", moves=True)
def unpack_table(site: NodeSite) -> Tensor:
    """Unpacks a block-quantised table as the model loads, and gathers rows of floats from it."""
    table, indices, scales = site.operands[:3]
    bits = int(site.setting("bits", 4))
    axis = site.setting("quantize_axis", 1) % table.rank
    steps = _unpacked(table, bits)
    zero = site.input(3)
    middle = 2 ** (bits - 1) if table.dtype == "uint8" else 0
    blocks = site.count(steps.size(axis)) / site.setting("block_size", 128)
    steps = steps - (middle if zero is None else _unpacked(zero, bits).take(axis, blocks))
    decoded = (steps * _cast(scales).take(axis, blocks)).cast(scales.dtype)
    return decoded.take(site.setting("gather_axis", 0) % table.rank, indices)


@rewrite("unpack-weights", Cost.UNFUSE, "MatMulNBits", moves=True)
def unpack_weights(site: NodeSite) -> Tensor:
    """Unpacks block-quantised weights as the model loads, and multiplies by them as floats."""
    x, weight, scales = site.operands[:3]
    inner = site.setting("K")
    columns = site.setting("N")
    bits = int(site.setting("bits", 4))
    require(site.input(4) is None and 8 % bits == 0)

    def by_column(table: Tensor) -> Tensor:
        return table.reshape([columns, site.product(table.sizes()) / columns])

    blocks = site.count(inner) / site.setting("block_size")
    zero = site.input(3)
    steps = _unpacked(by_column(weight), bits).slice(1, 0, inner)
    steps = steps - (2 ** (bits - 1) if zero is None else _unpacked(by_column(zero), bits).take(1, blocks))
    y = site.op("MatMul", x, (steps * _cast(by_column(scales)).take(1, blocks)).cast(x.dtype).transpose([1, 0]))
    return y if (bias := site.input(5)) is None else y + bias


@rewrite("round-in-float", Cost.DECOMPOSE, "QuantizeLinear", moves=True)
def round_in_float(site: NodeSite) -> Tensor:
    """Quantises and dequantises by rounding floats, with no integers between."""
    x, scale = site.operands[:2]
    zero = site.input(2)
    stored = site.outputs[0].dtype
    back = site.follow("DequantizeLinear")
    require("int" in stored and x.dtype == scale.dtype == "float32")
    require([each.known() for each in back[1:] if each is not None] == [each.known() for each in site.operands[1:]])
    require(
        all(attributes_of(site.last).get(name) == site.setting(name) for name in ("axis", "block_size", "output_dtype"))
    )
    limits = ml_dtypes.iinfo(dtypes.dtype_of(stored))
    step = _laid_over(site, x, scale)
    offset = site.constant(0, "float32") if zero is None else _laid_over(site, x, _cast(zero))
    return rounded((x / step).at_least(int(limits.min) - offset).at_most(int(limits.max) - offset)) * step


@rewrite("float-activations", Cost.RETYPE, "ConvInteger DynamicQuantizeMatMul MatMulInteger", exact=False, moves=True)
def float_activations(site: NodeSite) -> Tensor:
    """Multiplies the activations as floats, where they were quantised at run time."""
    weight = site.operands[1]
    if site.op_type == "DynamicQuantizeMatMul":
        y = site.op("MatMul", site.x, _steps(weight, site.input(3)) * site.operands[2])
        return y if (bias := site.input(4)) is None else y + bias
    quantiser = site.source(site.x, "DynamicQuantizeLinear")
    require(site.input(2) is not None and site.original.inputs[2] is quantiser.outputs[2])
    site.follow("Cast")
    product = site.last.outputs[0]
    scales = next((each for each in site.follow("Mul") if each is not None and each.value is not product), None)
    factors = list(site.source(scales, "Mul").inputs)
    require(quantiser.outputs[1] in factors)
    factors.remove(quantiser.outputs[1])
    if quantiser.inputs[0] is None or factors[0] is None:
        raise NotApplicable
    x = site.tensor(quantiser.inputs[0])
    scale = site.tensor(factors[0])
    if site.op_type == "ConvInteger":
        require(scale.dims in ((), (1,)))
        return site.node("Conv", [x, _steps(weight, site.input(3)) * scale], site.attributes)[0]
    require(scale.rank <= 1)
    return site.op("MatMul", x, _steps(weight, site.input(3)) * scale)


def _steps(weight: Tensor, zero: Tensor | None) -> Tensor:
    if zero is None or (zero.array is not None and not zero.array.any()):
        return _cast(weight)
    return _cast(weight) - _cast(zero)
