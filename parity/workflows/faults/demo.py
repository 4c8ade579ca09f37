"""Two small models: a healthy one, and one that meets a real kernel bug in the releases that have it."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import onnx
from onnx import numpy_helper

from parity.checking.engine import Engine
from parity.records.jobs import Array, Case
from parity.records.results import Result, TargetResult
from parity.records.status import passes

HEALTHY = "healthy classifier"
BROKEN = "quantised classifier"
_WRONG_NODE = "dequantize_bias"
# The demo must find the bug in these builds, which are known to have it. The native provider 0.5.0 does not.
_WITH_THE_BUG = ("web:webgpu@1.31.1", "web:jspi@1.31.1", "web:jsep@1.31.1", "node@1.31.1")
_CLASSIFIER = """
<ir_version: 10, opset_import: ["" : 21]>
classifier (float[batch, 16] features) => (float[batch, 8] logits) {
    %s
    [hidden] hidden = MatMul(features, first)
    [activation] active = Tanh(hidden)
    [project] projected = MatMul(active, second)
    [add_bias] logits = Add(projected, bias)
}
"""
# The kernel ignores block_size where its input is a vector: github.com/microsoft/onnxruntime/issues/32730
_QUANTISED_BIAS = f"[{_WRONG_NODE}] bias = DequantizeLinear<axis=0, block_size=4>(bias_steps, bias_scale)"


def _classifier(bias_node: str, **bias: Array) -> bytes:
    """Build the model. `bias_node` computes its bias from the initializers `bias`, or is empty if they hold it."""
    random = np.random.default_rng(0)
    weights = {
        "first": random.standard_normal((16, 32), np.float32) / 4,
        "second": random.standard_normal((32, 8), np.float32) / 4,
    }
    model = onnx.parser.parse_model(_CLASSIFIER % bias_node)
    model.graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in {**weights, **bias}.items())
    return model.SerializeToString()


def run_demo(engine: Engine) -> tuple[Result, Result]:
    """Check both models. Return the healthy one's result, and the broken one's."""
    steps = np.array([12, -7, 30, 4, -21, 9, 15, -3], np.int8)
    scale = np.array([0.02, 0.1], np.float32)
    healthy = Case(HEALTHY, _classifier("", bias=steps * np.repeat(scale, 4)))
    broken = Case(BROKEN, _classifier(_QUANTISED_BIAS, bias_steps=steps, bias_scale=scale))
    options = replace(engine.options, runs=1)
    healthy_cases = engine.check_case(healthy, options)
    broken_cases = engine.check_case(broken, options)
    return engine.result(healthy_cases), engine.result(broken_cases)


def as_expected(healthy: Result, broken: Result) -> bool:
    """Return True if the healthy model passes, and the other is wrong at its one node wherever the bug is."""
    return passes(healthy.verdict) and all(_is_as_expected(target, broken) for target in broken.targets)


def _is_as_expected(target: TargetResult, broken: Result) -> bool:
    if passes(target.status):
        return target.id not in _WITH_THE_BUG
    culprits = [culprit.node for culprit in broken.culprits if culprit.target == target.id]
    return target.status == "mismatch" and culprits == [_WRONG_NODE]
