"""Rules for operators that slide a window or sample a grid: convolutions, pools and resizing."""

from __future__ import annotations

import math

from parity.graph.generate.builder import FLOATS, Builder, Named, Value, rule
from parity.graph.generate.choices import UnfitError

_IMAGES = (4, 4, 4, 4, 3, 3, 5)
_MOST_PRODUCTS = 2**24  # A software adapter takes about a second for so many.
_ACTIVATIONS = {"Relu": None, "Sigmoid": None, "Tanh": None, "LeakyRelu": [0.1], "Clip": [0.0, 6.0]}


def _window(b: Builder, x: Value, *, dilates: bool = True) -> Named:
    """The attributes of a window that fits the padded input."""
    axes = range(x.rank - 2)
    kernel = b.like and b.like.attributes.get("kernel_shape")
    kernel = kernel or [b.pick(f"kernel.{axis}", 1, 1, 2, 2, 3, 3, 4, 5) for axis in axes]
    if len(kernel) != len(axes):
        raise UnfitError
    auto_pad = b.pick("auto_pad", None, None, None, "SAME_UPPER", "SAME_LOWER", "VALID")
    window: Named = {"kernel_shape": kernel, "auto_pad": auto_pad}
    if b.chance("with strides", 0.6):
        window["strides"] = [b.whole(f"stride.{axis}", 1, 3) for axis in axes]
    if dilates and not auto_pad and b.chance("with dilations", 0.3):  # The CPU pads as if there were none.
        window["dilations"] = [b.whole(f"dilation.{axis}", 1, 3) for axis in axes]
    if not auto_pad and b.chance("with pads", 0.6):
        before = [b.whole(f"pad.{axis}", 0, kernel[axis] - 1) for axis in axes]
        uneven = b.chance("uneven pads", 0.4)
        window["pads"] = before + [
            b.whole(f"end.{axis}", 0, kernel[axis] - 1) if uneven else before[axis] for axis in axes
        ]
    used = b.like.attributes if b.like else window
    pads, dilations = used.get("pads") or [0] * 2 * len(axes), used.get("dilations") or [1] * len(axes)
    for axis, size in enumerate(x.shape[2:]):
        too_wide = (kernel[axis] - 1) * dilations[axis] >= size + sum(pads[axis :: len(axes)])
        if too_wide and b.op != "ConvTranspose" and not str(used.get("auto_pad")).startswith("SAME"):
            raise UnfitError
        if "Pool" in b.op and dilations[axis] > size:  # A window could hold nothing but padding.
            raise UnfitError
    return window


def _image(b: Builder) -> Value:
    if group := b.like and b.like.attributes.get("group", 1) > 1 and b.like.attributes["group"]:
        spatial = [b.size(f"size.{axis}", 33) for axis in range(2, b.pick("rank", *_IMAGES))]
        return b.shaped([b.size("batch", 3), group * b.size("channels", 2), *spatial])
    x = b.operand(_IMAGES, FLOATS)
    if not all(x.shape[1:]):
        raise UnfitError
    return x


@rule("Conv ConvTranspose", contrib="FusedConv")
def convolution(b: Builder) -> None:
    x = _image(b)
    channels, window = x.shape[1], _window(b, x)
    groups = b.pick("group", 1, 1, 1, channels, *(count for count in (2, 3, 4) if channels % count == 0))
    filters = groups * b.size("filters", 33 if groups == 1 else 4)
    if math.prod((*x.shape, *window["kernel_shape"])) * filters // groups > _MOST_PRODUCTS:
        raise UnfitError
    transposed = b.op == "ConvTranspose"
    shape = (channels, filters // groups) if transposed else (filters, channels // groups)
    inputs = x, b.tensor("w", (*shape, *window["kernel_shape"])), b.optional("bias", [filters])
    if transposed and "strides" in window and b.chance("with output_padding", 0.4):
        window["output_padding"] = [
            b.whole(f"extra.{axis}", 0, step - 1) for axis, step in enumerate(window["strides"])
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
def pool(b: Builder) -> None:
    x, average = _image(b), b.op == "AveragePool"
    window = _window(b, x, dilates=b.opset >= (19 if average else 10))
    window["ceil_mode"] = None if window["auto_pad"] else b.pick("ceil_mode", None, None, 1)
    if average:
        b.add(x, count_include_pad=b.pick("count_include_pad", None, 1), **window)
    elif b.opset >= 8 and b.chance("with indices", 0.1):
        b.add(x, outputs=2, storage_order=b.pick("storage_order", None, 1), **window)
    else:
        b.add(x, **window)


@rule("GlobalAveragePool GlobalMaxPool")
def global_pool(b: Builder) -> None:
    b.add(_image(b))


@rule("Resize")
def resize(b: Builder) -> None:
    mode = b.pick("mode", None, "linear", "linear", "cubic")
    nearest = mode in (None, "nearest")
    x = b.operand((4, 4, 4, 2, 3, 5), (*FLOATS, "int32", "uint8") if nearest else FLOATS, empty=False)
    axes = list(range(2 if x.rank > 3 else x.rank - 2, x.rank))
    axes = [1, 2] if x.rank == 4 and b.chance("channels last", 0.15) else axes
    places = ("asymmetric", "align_corners", "pytorch_half_pixel", "half_pixel_symmetric", "tf_crop_and_resize")
    place = b.pick("coordinate_transformation_mode", None, *places)
    named: Named = {"mode": mode, "coordinate_transformation_mode": place}
    if nearest:
        named["nearest_mode"] = b.pick("nearest_mode", None, "floor", "ceil", "round_prefer_ceil")
    else:
        named["antialias"] = b.pick("antialias", None, None, None, 1)
    if mode == "cubic":
        named |= {
            "cubic_coeff_a": b.pick("cubic_coeff_a", None, -0.5),
            "exclude_outside": b.pick("exclude_outside", None, 1),
        }
    listed = axes if b.opset >= 18 and not b.like and b.chance("with axes", 0.25) else range(x.rank)
    named["axes"] = axes if listed is axes else None
    if place == "tf_crop_and_resize":
        ends = [end if axis in axes else whole for end, whole in ((0.23, 0), (1.17, 1)) for axis in listed]
        named |= {
            "roi": b.setting("roi", ends, "float32"),
            "extrapolation_value": b.pick("extrapolation_value", None, 7.0),
        }
    elif b.opset in (11, 12):
        named["roi"] = b.setting("roi", [], "float32")
    if b.opset >= 13 and b.chance("by sizes"):
        named["sizes"] = [b.size(f"to.{axis}", 33) if axis in axes else x.shape[axis] for axis in listed]
        if listed is axes:
            named["keep_aspect_ratio_policy"] = b.pick("keep_aspect_ratio_policy", None, "not_larger", "not_smaller")
    else:
        scales = [b.pick(f"scale.{axis}", 2, 1, 3, 0.5, 1.5, 0.75, 0.6) if axis in axes else 1 for axis in listed]
        named["scales"] = b.setting("scales", scales, "float32")
    if not all(b.add(x, **named).shape):
        raise UnfitError


@rule("GridSample")
def grid_sample(b: Builder) -> None:
    x = b.operand((4,), FLOATS, empty=False)
    grid = b.array("grid", [x.shape[0], b.size("height", 9), b.size("width", 9), 2], x.dtype, "unit")
    prefix = "bi" * (b.opset < 20)
    b.add(
        x,
        b.hold("grid", grid * b.pick("reach", 1, 2), fed=True),
        mode=b.pick("mode", None, "nearest", f"{prefix}cubic"),
        padding_mode=b.pick("padding_mode", None, "border", "reflection"),
        align_corners=b.pick("align_corners", None, 1),
    )


@rule("DFT")
def fourier(b: Builder) -> None:
    parts = b.pick("parts", 1, 2)
    x = b.shaped([b.size("batch", 3), *(b.size(f"size.{axis}", 65) for axis in range(b.whole("axes", 1, 2))), parts])
    inverse = b.pick("inverse", None, 1)
    onesided = b.pick("onesided", None, 1) if parts == 1 and not inverse else None
    length = b.size("length", 33) if b.chance("with length", 0.3) else None
    b.add(x, dft_length=length, axis=b.whole("signal axis", 1, x.rank - 2), inverse=inverse, onesided=onesided)


@rule(contrib="CausalConvWithState")
def causal_convolution(b: Builder) -> None:
    x = b.operand((3,), FLOATS, empty=False)
    kernel, dilation = b.whole("kernel", 2, 4), b.pick("dilation", 1, 1, 2)
    state = (*x.shape[:2], (kernel - 1) * dilation)
    inputs = b.tensor("w", (x.shape[1], 1, kernel)), b.optional("bias", x.shape[1:2]), b.optional("state", state)
    activation = b.pick("activation", None, "silu")
    b.add(x, *inputs, shapes=[x.shape, state], activation=activation, dilation=dilation if dilation > 1 else None)
