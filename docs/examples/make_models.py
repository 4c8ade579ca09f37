"""Writes the small models of forecast.py and hashed_words.py into the working folder."""

import numpy as np
import onnx

MODELS = {
    "encoder": ("(float[1,32] history) => (float[1,16] state) { state = MatMul(history, w) }", (32, 16)),
    "step": ("(float[1,16] state) => (float[1,16] next) { h = MatMul(state, w) next = Tanh(h) }", (16, 16)),
    "scorer": ("(float[1,64] counts) => (float[1,3] scores) { scores = MatMul(counts, w) }", (64, 3)),
}

for name, (text, shape) in MODELS.items():
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21]> {name} {text}')
    weights = np.random.default_rng(0).normal(scale=0.25, size=shape).astype(np.float32)
    model.graph.initializer.append(onnx.numpy_helper.from_array(weights, "w"))
    onnx.save(model, f"{name}.onnx")
