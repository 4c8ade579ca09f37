"""Models for the tests and the benchmark of `fix`."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

from support import build, normal


def wrong_weights(size=8):
    """For `DequantizeLinear<axis=0, block_size=4>(q, s)`, which every WebGPU build gets wrong on a vector."""
    return {"q": np.arange(size).astype("i1"), "s": np.linspace(0.25, 3, size // 4, dtype="f4")}


def heavy_model(path, megabytes):
    """Rows of tables of 16 MB each, added up after one wrong node. It is quick even on a software adapter."""
    count = megabytes // 16
    layers = "\n".join(f"r{at} = Gather(w{at}, ids)\n t{at + 1} = Add(t{at}, r{at})" for at in range(count))
    text = f"""g (float[1,2048] x, int64[1] ids) => (float[1,2048] t{count}) {{
        [dq] b = DequantizeLinear<axis=0, block_size=4>(q, s)\n t0 = Add(x, b)\n {layers} }}"""
    model, weight = build(text, **wrong_weights(2048)), normal(2048, 2048)
    for index in range(count):
        model.graph.initializer.append(numpy_helper.from_array(np.roll(weight, index, 0), f"w{index}"))
    onnx.save(model, path)
    return path


def half_hifigan(channels, rates=(8, 8, 2, 2), kernels=(3, 7, 11)):
    """The generator of HiFi-GAN in float16, with random weights. It makes 256 samples of each frame."""
    nodes, weights = [], []

    def add(op, *inputs, **attributes):
        name = f"{op}_{len(nodes)}"
        nodes.append(helper.make_node(op, inputs, [name], name, **attributes))
        return name

    def weight(array):
        weights.append(numpy_helper.from_array(np.asarray(array, "f2"), f"w{len(weights)}"))
        return weights[-1].name

    def conv(x, ins, outs, kernel, dilation=1):
        filters = normal(outs, ins, kernel, seed=len(nodes)) / np.sqrt(ins * kernel)
        shape = {
            "kernel_shape": [kernel],
            "strides": [1],
            "dilations": [dilation],
            "pads": [kernel // 2 * dilation] * 2,
        }
        return add("Conv", x, weight(filters), weight(normal(outs) / 20), **shape)

    def leaky(x):
        return add("LeakyRelu", x, alpha=0.1)

    x = conv("mel", 80, channels, 7)
    for rate in rates:
        filters, channels = normal(channels, channels // 2, 2 * rate) / np.sqrt(2 * channels), channels // 2
        shape = {"kernel_shape": [2 * rate], "strides": [rate], "pads": [rate // 2] * 2}
        x, total = add("ConvTranspose", leaky(x), weight(filters), **shape), None
        for kernel in kernels:
            y = x
            for dilation in (1, 3, 5):
                inner = conv(leaky(y), channels, channels, kernel, dilation)
                y = add("Add", y, conv(leaky(inner), channels, channels, kernel))
            total = add("Add", total, y) if total else y
        x = add("Div", total, weight(2 * len(kernels)))
    audio = add("Tanh", conv(leaky(x), channels, 1, 7))
    inputs = [helper.make_tensor_value_info("mel", onnx.TensorProto.FLOAT16, [1, 80, "frames"])]
    outputs = [helper.make_tensor_value_info(audio, onnx.TensorProto.FLOAT16, [1, 1, "samples"])]
    graph = helper.make_graph(nodes, "hifigan", inputs, outputs, weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
