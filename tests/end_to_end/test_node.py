"""`-t node`: onnxruntime-node's WebGPU provider."""

import os
from pathlib import Path

import numpy as np
import onnx
import playwright
import pytest
from support import (
    CPU_ONLY,
    LEAKY,
    RELU,
    build,
    codes,
    normal,
)

import parity


def test_the_wrong_node_is_named_with_a_way_out_in_javascript(checker, wrong_kernel):
    result = checker.check(build(LEAKY), targets="node", runs=1)
    (target,) = result.targets
    assert (target.id, target.status, target.placement.on_provider) == ("node@1.31.1", "mismatch", 1)
    assert [culprit.op for culprit in result.cases[0].culprits] == ["LeakyRelu"]
    assert any('forceCpuNodeNames: ["wrong"]' in finding.fix for finding in target.findings)


def test_a_node_with_no_kernel_is_a_fallback(checker):
    assert checker.check(build(CPU_ONLY), targets="node", runs=1).verdict == "fallback"


def test_external_weights_and_large_tensors_arrive_whole(checker, tmp_path):
    model = build("g (float[n,512] x) => (float[n,512] y) { y = Add(x, w) }", w=normal(512))
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True)
    result = checker.check(tmp_path / "m.onnx", {"x": normal(4096, 512)}, targets="node", replay="always")
    assert (result.verdict, result.targets[0].outputs[0].max_abs) == ("match", 0)


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint8", "int64", "float16", "float64"])
def test_each_type_goes_there_and_back(checker, dtype):
    name = {"float64": "double"}.get(dtype, dtype)
    model = build(f"g ({name}[3] x, {name}[0] e) => ({name}[3] y) {{ [join] y = Concat<axis=0>(x, e) }}")
    feeds = {"x": np.array([1, 0, 1], dtype), "e": np.zeros(0, dtype)}
    result = checker.check(model, feeds, targets="node", ep_options={"forceCpuNodeNames": "join"})
    assert [output.max_abs for output in result.targets[0].outputs] == [0]


def test_float16_inputs_work_in_a_node_that_has_float16array_with_a_warning(monkeypatch):
    monkeypatch.setenv("PATH", str(Path(playwright.__file__).with_name("driver")), prepend=os.pathsep)
    model = build("g (float16[3] x) => (float16[3] y) { [neg] y = Neg(x) }")
    (target,) = parity.check(model, targets="node", ep_options={"forceCpuNodeNames": "neg"}, runs=1).targets
    assert (target.outputs[0].max_abs, "float16-input" in codes(target)) == (0, True)


def test_options_that_it_would_throw_at_are_left_out_and_named(checker):
    options = {"enableGraphCapture": "1", "preferredLayout": "NCHW", "enableRobustness": "1"}
    (target,) = checker.check(build(RELU), targets="node", runs=1, ep_options=options, io="gpu").targets
    assert (target.status, codes(target).count("ignored-option")) == ("match", 2)


def test_a_variant_or_a_folder_that_is_none_is_refused(checker, tmp_path):
    for spec, said in {"node:jsep": "no variant 'jsep'", f"node@{tmp_path}": "is no build of"}.items():
        with pytest.raises(parity.UsageError, match=said):
            checker.check(build(RELU), targets=spec)


@pytest.mark.slow
def test_minilm_passes_also_on_the_release_that_transformers_js_has(checker, minilm):
    result = checker.check(minilm, targets=["node", "node@1.30.0"], runs=1)
    assert [(each.id, each.status) for each in result.targets] == [("node@1.31.1", "match"), ("node@1.30.0", "match")]
    assert all(target.placement.on_provider > 100 for target in result.targets)
