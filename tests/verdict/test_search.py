"""`check --explore` and `parity fuzz`, on faults that the real runtimes have."""

import json
import signal
import subprocess
import sys
import time
from random import Random

import numpy as np
import onnx
import pytest
from support import RELU, SEQUENCES, build, run_cli, valid_json

import parity
from parity.checker import engine_of
from parity.graph.generate import Scope, recipes
from parity.graph.generate.guide import Guide
from parity.graph.generate.recipes import Recipe, Step
from parity.report.terminal import plain_text
from parity.workflows.faults.fuzz import fuzz
from parity.workflows.faults.fuzz.search import TargetSearch

POOL = """g (float[batch,2,width] x) => (float[?,2,?] y) {
    [pool] y = AveragePool <kernel_shape = [2], strides = [3], auto_pad = "SAME_UPPER"> (x) }"""
PAIRS = "g (float[n] x) => (float[?,2] y) { r = Relu(x)  y = Reshape(r, shape) }"


def test_exploring_finds_the_widths_at_which_a_pool_is_wrong(checker):
    result = checker.check(build(POOL), targets=["web:jsep"], explore=20)
    *own, found = result.cases
    assert {case.verdict for case in own} == {"match"}
    assert (found.verdict, found.data_set, found.inputs[0].shape) == ("mismatch", 3, (1, 2, 3))
    assert [culprit.node for culprit in result.culprits] == ["pool"]
    assert "web:jsep fails at width 3, 6, 9" in plain_text(result)


def test_a_pass_says_what_was_covered_and_counts_what_the_reference_refuses(checker):
    result = checker.check(build(PAIRS, shape=[-1, 2]), targets=["cpu"], explore=2, dims={"n": (10, 40)})
    explored = valid_json(result.to_json())["cases"][0]["details"]["explored"]
    assert result.verdict == "match"
    assert {10, 16, 32, 40} <= set(explored["sizes"]["n"]) <= set(range(10, 41, 2))
    assert explored["refused"] > 0
    assert "n 10 to 40" in plain_text(result)


def test_exploring_varies_the_values_unless_their_range_is_given(checker):
    model = build("g (float[4,64] x) => (float[1,1] y) { twice = Add(x, x)  y = ReduceLogSumExp(twice) }")
    assert checker.check(model, targets=["native"], explore=0.5, ranges={"x": (-1, 1)}).ok
    assert checker.check(model, targets=["native"], explore=10).cases[-1].details["found"]["values"] == "large"


def test_a_given_input_binds_its_dimensions_and_a_whole_data_set_binds_none(checker):
    def varied(model, inputs):
        return list(checker.check(model, inputs, targets=["cpu"], explore=0.3).cases[0].details["explored"]["sizes"])

    product = build("g (float[rows,k] a, float[k,columns] b) => (float[?,?] y) { y = MatMul(a, b) }")
    assert varied(product, {"a": np.ones((2, 3), "f")}) == ["columns"]
    assert varied(build(RELU), {"x": np.ones((2, 4), "f")}) == ["batch"]


@pytest.mark.slow
def test_exploring_finds_a_fault_that_needs_an_earlier_run(checker):
    result = checker.check(SEQUENCES / "where_batch_grows" / "model.onnx", targets=["web:jsep"], runs=1, explore=30)
    assert result.cases[0].verdict == "match"
    assert "after a run at" in result.cases[-1].details["found"]["where"]


@pytest.fixture(scope="module")
def fuzzed(tmp_path_factory):
    """With noop_with_empty_axes the native ReduceL2 gives back its input, sign and all."""
    folder = tmp_path_factory.mktemp("fuzz")
    flags = ["--ops", "ReduceL2", "-t", "native", "--graphs", 20, "--json", "-", "--html", "report.html"]
    run = run_cli("fuzz", *flags, "--out", "out", "--baseline", "known", "--update-baseline", cwd=folder)
    return folder, run, valid_json(run.stdout)


def test_each_fault_is_a_small_saved_case_that_fails_again(fuzzed, checker):
    folder, _, document = fuzzed
    names = {case["name"] for case in document["cases"]}
    assert "ReduceL2_values_noop_with_empty_axes_native" in names
    assert {each.name for each in (folder / "out").iterdir()} == names
    saved = folder / "out" / "ReduceL2_values_noop_with_empty_axes_native"
    assert len(onnx.load(saved / "model.onnx").graph.node) == 1
    assert (saved / "report.md").is_file()
    again = checker.check(saved, targets=["native"])
    assert (again.verdict, again.cases[0].reference, again.culprits[0].op) == ("mismatch", "stored", "ReduceL2")


def test_a_seed_repeats_its_faults_and_a_baseline_leaves_only_new_ones(fuzzed, tmp_path):
    folder, _, document = fuzzed
    result = fuzz(60, tmp_path, graphs=20, ops="reducel2", targets=["native"], baseline=folder / "known")
    before = [(case["name"], case["inputs"][0]["sha256"]) for case in document["cases"]]
    assert [(case.name, case.inputs[0].sha256) for case in result.cases] == before
    assert (result.verdict, result.exit_code, list(tmp_path.iterdir())) == ("mismatch", 0, [])


def test_the_cpu_has_no_fault_in_graphs_like_a_model():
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
def test_ctrl_c_keeps_what_was_found(tmp_path):
    flags = ["--ops", "ReduceL2", "-t", "native", "--seconds", "300", "--out", "out", "--json", "found.json"]
    with subprocess.Popen([sys.executable, "-m", "parity", "fuzz", *flags], cwd=tmp_path) as process:
        while process.poll() is None and not list(tmp_path.glob("out/*_native")):
            time.sleep(0.5)
        time.sleep(0.5)
        process.send_signal(signal.SIGINT)
    document = json.loads((tmp_path / "found.json").read_text())
    assert (process.returncode, document["verdict"]) == (130, "mismatch")
    assert "interrupted" in document["missing"][0]


def test_a_fault_of_the_optimiser_is_named_after_all_its_nodes():
    """The CPU provider's fusion of Relu and Clip refuses integers."""
    steps = (Step("Relu", {"type": "int32"}), Step("Clip", {"min": 1.0}))
    sample, found = recipes.build(Recipe(steps, 21, 0)), []
    guide = Guide(Scope(), ["Relu"], Random(0))
    guide.next = lambda: sample
    with parity.Checker(["cpu"]) as checker:
        engine = engine_of(checker)
        search = TargetSearch("cpu", engine.start(engine.options)[0], guide, engine.pool, engine.options, 60)
        search.run(2, found.append, lambda: None)
    ((case,),) = (each.results for each in found)
    assert (case.details["cause"]["operators"], case.culprits, search.counts["failed"]) == (["Relu", "Clip"], (), 2)
