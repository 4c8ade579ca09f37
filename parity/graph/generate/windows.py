"""Rules for operators that slide a window or sample a grid: convolutions, pools and resizing."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

from parity.graph.generate.builder import FLOATS, Named, NodeBuilder, Value, rule
from parity.graph.generate.choices import UnfitError

_IMAGE_RANKS = (4, 4, 4, 4, 3, 3, 5)
_MOST_PRODUCTS = 2**24  # A software adapter takes about a second for so many.
_ACTIVATIONS = {"Relu": None, "Sigmoid": None, "Tanh": None, "LeakyRelu": [0.1], "Clip": [0.0, 6.0]}


def _window(b: NodeBuilder, x: Value, *, dilates: bool = True) -> Named:
    """The attributes of a window that fits the padded input."""
    axes = range(x.rank - 2)
    kernel = b.template.attributes.get("kernel_shape") if b.template else None
    kernel = kernel or [b.pick(f"kernel.{axis}", 1, 1, 2, 2, 3, 3, 4, 5) for axis in axes]
    if len(kernel) != len(axes):
        raise UnfitError
    auto_pad = b.pick("auto_pad", None, None, None, "SAME_UPPER", "SAME_LOWER", "VALID")
    window: Named = {"kernel_shape": kernel, "auto_pad": auto_pad}
    if b.chance("with strides", 0.6):
        window["strides"] = [b.integer(f"stride.{axis}", 1, 3) for axis in axes]
    if not auto_pad:  # With auto_pad, the CPU pads as if there were no dilations.
        window |= _dilations_and_pads(b, kernel, dilates)
    _require_fit(b.op, x, kernel, b.template.attributes if b.template else window)
    return window


def _dilations_and_pads(b: NodeBuilder, kernel: Sequence[int], dilates: bool) -> Named:
    axes = range(len(kernel))
    named: Named = {}
    if dilates and b.chance("with dilations", 0.3):
        named["dilations"] = [b.integer(f"dilation.{axis}", 1, 3) for axis in axes]
    if b.chance("with pads", 0.6):
        before = [b.integer(f"pad.{axis}", 0, kernel[axis] - 1) for axis in axes]
        after = before
        if b.chance("uneven pads", 0.4):
            after = [b.integer(f"end.{axis}", 0, kernel[axis] - 1) for axis in axes]
        named["pads"] = before + after
    return named


def _require_fit(op: str, x: Value, kernel: Sequence[int], attributes: Mapping[str, Any]) -> None:
    pads = attributes.get("pads") or [0, 0] * len(kernel)
    dilations = attributes.get("dilations") or [1] * len(kernel)
    fits_any_input = op == "ConvTranspose" or str(attributes.get("auto_pad")).startswith("SAME")
    for axis, size in enumerate(x.shape[2:]):
        span = (kernel[axis] - 1) * dilations[axis] + 1
        padded_size = size + sum(pads[axis :: len(kernel)])
        if span > padded_size and not fits_any_input:
            raise UnfitError
        if "Pool" in op and dilations[axis] > size:  # A window could hold nothing but padding.
            raise UnfitError


def _image(b: NodeBuilder) -> Value:
    groups = b.template.attributes.get("group", 1) if b.template else 1
    if groups > 1:
        spatial = [b.size(f"size.{axis}", 33) for axis in range(2, b.pick("rank", *_IMAGE_RANKS))]
        return b.shaped([b.size("batch", 3), groups * b.size("channels", 2), *spatial])
    x = b.operand(_IMAGE_RANKS, FLOATS)
    if not all(x.shape[1:]):
        raise UnfitError
    return x


@rule("Conv ConvTranspose", contrib="FusedConv")
def convolution(b: NodeBuilder) -> None:
    x = _image(b)
    channels = x.shape[1]
    window = _window(b, x)
    groups = b.pick("group", 1, 1, 1, channels, *(count for count in (2, 3, 4) if channels % count == 0))
    filters = groups * b.size("filters", 33 if groups == 1 else 4)
    if math.prod((*x.shape, *window["kernel_shape"])) * filters // groups > _MOST_PRODUCTS:
        raise UnfitError
    transposed = b.op == "ConvTranspose"
    shape = (channels, filters // groups) if transposed else (filters, channels // groups)
    inputs = x, b.tensor("w", (*shape, *window["kernel_shape"])), b.optional("bias", [filters])
    if transposed and "strides" in window and b.chance("with output_padding", 0.4):
        window["output_padding"] = [
            b.integer(f"extra.{axis}", 0, step - 1) for axis, step in enumerate(window["strides"])
        ]
    if b.chance("no kernel_shape", 0.2):
        del window["kernel_shape"]
    y = b.add(*inputs, op=None if transposed else "Conv", group=groups if groups > 1 else None, **window)
    if b.domain:  # Its shape is that of the Conv, which ONNX can infer.
        b.take_back()
        activation = b.pick("activation", *_ACTIVATIONS)
        fused: Named = {"activation": activation, "activation_params": _ACTIVATIONS.get(activation)}
        b.add(*inputs, b.optional("z", y.shape, share=0.2), shapes=[y.shape], group=groups, **window, **fused)


@rule("AveragePool MaxPool")
def pool(b: NodeBuilder) -> None:
    x = _image(b)
    average = b.op == "AveragePool"
    window = _window(b, x, dilates=b.opset >= (19 if average else 10))
    window["ceil_mode"] = None if window["auto_pad"] else b.pick("ceil_mode", None, None, 1)
    if average:
        b.add(x, count_include_pad=b.pick("count_include_pad", None, 1), **window)
    elif b.opset >= 8 and b.chance("with indices", 0.1):
        b.add(x, outputs=2, storage_order=b.pick("storage_order", None, 1), **window)
    else:
        b.add(x, **window)


@rule("GlobalAveragePool GlobalMaxPool")
def global_pool(b: NodeBuilder) -> None:
    b.add(_image(b))


@rule("Resize")
def resize(b: NodeBuilder) -> None:
    mode = b.pick("mode", None, "linear", "linear", "cubic")
    types = (*FLOATS, "int32", "uint8") if mode in (None, "nearest") else FLOATS
    x = b.operand((4, 4, 4, 2, 3, 5), types, empty=False)
    resized = _resized_axes(b, x)
    named = _interpolation(b, mode)
    listed: Sequence[int] = range(x.rank)  # The axes that roi, sizes and scales have an element for.
    if b.opset >= 18 and not b.template and b.chance("with axes", 0.25):
        listed = resized
        named["axes"] = resized
    if named["coordinate_transformation_mode"] == "tf_crop_and_resize":
        named |= _crop(b, resized, listed)
    elif b.opset in (11, 12):
        named["roi"] = b.setting("roi", [], "float32")
    named |= _output_size(b, x, resized, listed, with_axes="axes" in named)
    y = b.add(x, **named)
    if not all(y.shape):
        raise UnfitError


def _resized_axes(b: NodeBuilder, x: Value) -> list[int]:
    if x.rank == 4 and b.chance("channels last", 0.15):
        return [1, 2]
    first = 2 if x.rank > 3 else x.rank - 2
    return list(range(first, x.rank))


def _interpolation(b: NodeBuilder, mode: str | None) -> Named:
    transforms = ("asymmetric", "align_corners", "pytorch_half_pixel", "half_pixel_symmetric", "tf_crop_and_resize")
    transform = b.pick("coordinate_transformation_mode", None, *transforms)
    named: Named = {"mode": mode, "coordinate_transformation_mode": transform}
    if mode in (None, "nearest"):
        named["nearest_mode"] = b.pick("nearest_mode", None, "floor", "ceil", "round_prefer_ceil")
    else:
        named["antialias"] = b.pick("antialias", None, None, None, 1)
    if mode == "cubic":
        named["cubic_coeff_a"] = b.pick("cubic_coeff_a", None, -0.5)
        named["exclude_outside"] = b.pick("exclude_outside", None, 1)
    return named


def _crop(b: NodeBuilder, resized: Sequence[int], listed: Sequence[int]) -> Named:
    """A region of interest that reaches past the end of each resized axis."""
    starts = [0.23 if axis in resized else 0 for axis in listed]
    ends = [1.17 if axis in resized else 1 for axis in listed]
    roi = b.setting("roi", starts + ends, "float32")
    return {"roi": roi, "extrapolation_value": b.pick("extrapolation_value", None, 7.0)}


def _output_size(b: NodeBuilder, x: Value, resized: Sequence[int], listed: Sequence[int], *, with_axes: bool) -> Named:
    if b.opset >= 13 and b.chance("by sizes"):
        sizes = [b.size(f"to.{axis}", 33) if axis in resized else x.shape[axis] for axis in listed]
        policy = b.pick("keep_aspect_ratio_policy", None, "not_larger", "not_smaller") if with_axes else None
        return {"sizes": sizes, "keep_aspect_ratio_policy": policy}
    scales = [b.pick(f"scale.{axis}", 2, 1, 3, 0.5, 1.5, 0.75, 0.6) if axis in resized else 1 for axis in listed]
    return {"scales": b.setting("scales", scales, "float32")}


@rule("GridSample")
def grid_sample(b: NodeBuilder) -> None:
    x = b.operand((4,), FLOATS, empty=False)
    grid = b.array("grid", [x.shape[0], b.size("height", 9), b.size("width", 9), 2], x.dtype, "unit")
    cubic = "bicubic" if b.opset < 20 else "cubic"
    b.add(
        x,
        b.add_input("grid", grid * b.pick("reach", 1, 2), fed=True),
        mode=b.pick("mode", None, "nearest", cubic),
        padding_mode=b.pick("padding_mode", None, "border", "reflection"),
        align_corners=b.pick("align_corners", None, 1),
    )


@rule("DFT")
def fourier(b: NodeBuilder) -> None:
    parts = b.pick("parts", 1, 2)
    x = b.shaped([b.size("batch", 3), *(b.size(f"size.{axis}", 65) for axis in range(b.integer("axes", 1, 2))), parts])
    inverse = b.pick("inverse", None, 1)
    onesided = b.pick("onesided", None, 1) if parts == 1 and not inverse else None
    length = b.size("length", 33) if b.chance("with length", 0.3) else None
    b.add(x, dft_length=length, axis=b.integer("signal axis", 1, x.rank - 2), inverse=inverse, onesided=onesided)


@rule(contrib="CausalConvWithState")
def causal_convolution(b: NodeBuilder) -> None:
    x = b.operand((3,), FLOATS, empty=False)
    kernel = b.integer("kernel", 2, 4)
    dilation = b.pick("dilation", 1, 1, 2)
    state = (*x.shape[:2], (kernel - 1) * dilation)
    inputs = b.tensor("w", (x.shape[1], 1, kernel)), b.optional("bias", x.shape[1:2]), b.optional("state", state)
    activation = b.pick("activation", None, "silu")
    b.add(x, *inputs, shapes=[x.shape, state], activation=activation, dilation=dilation if dilation > 1 else None)
