"""`check --explore` and `parity fuzz`, on real workers."""

import json
import signal
import subprocess
import sys
import time

import numpy as np
import onnx
import pytest
from support import (
    RELU,
    build,
    valid_json,
)
from support.planted import Kernel
from support.warm import borrowing_workers, run_in_process

import parity
from parity.report.terminal import plain_text
from parity.workflows.faults.fuzz import fuzz

POOL = """g (float[batch,2,width] x) => (float[?,2,?] y) {
    [pool] y = AveragePool <kernel_shape = [2], strides = [3], auto_pad = "SAME_UPPER"> (x) }"""
PAIRS = "g (float[n] x) => (float[?,2] y) { r = Relu(x)  y = Reshape(r, shape) }"


def test_a_pass_says_what_was_covered_and_counts_what_the_reference_refuses(checker):
    result = checker.check(build(PAIRS, shape=[-1, 2]), targets=["cpu"], explore=2, dims={"n": (10, 40)})
    explored = valid_json(result.to_json())["cases"][0]["details"]["explored"]
    assert result.verdict == "match"
    assert {10, 16, 32, 40} <= set(explored["sizes"]["n"]) <= set(range(10, 41, 2))
    assert explored["refused"] > 0
    assert "n 10 to 40" in plain_text(result)


def test_a_given_input_binds_its_dimensions_and_a_whole_data_set_binds_none(checker):
    def varied(model, inputs):
        return list(checker.check(model, inputs, targets=["cpu"], explore=0.3).cases[0].details["explored"]["sizes"])

    product = build("g (float[rows,k] a, float[k,columns] b) => (float[?,?] y) { y = MatMul(a, b) }")
    assert varied(product, {"a": np.ones((2, 3), "f")}) == ["columns"]
    assert varied(build(RELU), {"x": np.ones((2, 4), "f")}) == ["batch"]


@pytest.fixture(scope="module")
def fuzzed(tmp_path_factory, planting, checker):
    folder = tmp_path_factory.mktemp("fuzz")
    flags = ["--ops", "LeakyRelu", "-t", "native", "--graphs", 6, "--json", "-", "--html", "report.html"]
    with planting(Kernel()), borrowing_workers(checker):
        run = run_in_process("fuzz", *flags, "--out", "out", "--baseline", "known", "--update-baseline", cwd=folder)
    return folder, run, valid_json(run.stdout)


def test_each_fault_is_a_small_saved_case_that_fails_again(fuzzed, checker, wrong_kernel):
    folder, _, document = fuzzed
    names = {case["name"] for case in document["cases"]}
    assert "LeakyRelu_values_native" in names
    assert {each.name for each in (folder / "out").iterdir()} == names
    saved = folder / "out" / "LeakyRelu_values_native"
    assert len(onnx.load(saved / "model.onnx").graph.node) == 1
    assert (saved / "report.md").is_file()
    again = checker.check(saved, targets=["native"])
    assert (again.verdict, again.cases[0].reference, again.culprits[0].op) == ("mismatch", "stored", "LeakyRelu")


def test_a_seed_repeats_its_faults_and_a_baseline_leaves_only_new_ones(fuzzed, tmp_path, wrong_kernel, warm_workers):
    folder, _, document = fuzzed
    result = fuzz(60, tmp_path, graphs=6, ops="leakyrelu", targets=["native"], baseline=folder / "known")
    before = [(case["name"], case["inputs"][0]["sha256"]) for case in document["cases"]]
    assert [(case.name, case.inputs[0].sha256) for case in result.cases] == before
    assert (result.verdict, result.exit_code, list(tmp_path.iterdir())) == ("mismatch", 0, [])


def test_the_cpu_has_no_fault_in_graphs_like_a_model(warm_workers):
    result = fuzz(graphs=20, like=build(POOL), targets=["cpu"])
    assert (result.exit_code, result.cases[0].operators) == (0, ("AveragePool",))


def test_a_target_that_cannot_run_is_no_pass(tmp_path):
    result = fuzz(60, targets=["web"], browser=tmp_path / "none")
    assert (result.exit_code, result.targets[0].findings[0].code) == (3, "no-browser")


@pytest.mark.parametrize(
    ("wrong", "words"), [({"seconds": 0}, "seconds"), ({"ops": "Conv,Poll"}, "'Poll'"), ({"ops": ","}, "No operator")]
)
def test_a_wrong_call_names_its_cause(wrong, words):
    with pytest.raises(parity.UsageError, match=words):
        fuzz(**wrong, targets=["cpu"])


@pytest.mark.slow
@pytest.mark.posix
def test_ctrl_c_keeps_what_was_found(tmp_path, wrong_kernel):
    flags = ["--ops", "LeakyRelu", "-t", "native", "--seconds", "300", "--out", "out", "--json", "found.json"]
    with subprocess.Popen([sys.executable, "-m", "parity", "fuzz", *flags], cwd=tmp_path) as process:
        while process.poll() is None and not list(tmp_path.glob("out/*_native")):
            time.sleep(0.5)
        time.sleep(0.5)
        process.send_signal(signal.SIGINT)
    document = json.loads((tmp_path / "found.json").read_text())
    assert (process.returncode, document["verdict"]) == (130, "mismatch")
    assert "interrupted" in document["missing"][0]
