"""Real faults of the native provider, each on an exact release, and what parity makes of them."""

import os
import re
import subprocess
import sys
import venv
from pathlib import Path
from random import Random

import numpy as np
import onnx
import pytest
from support import (
    CASES,
    NATIVE_0_4,
    SEQUENCES,
    WEB_1_31,
    build,
    codes,
    normal,
    run_cli,
    statuses,
)
from support.browsing import chromium, static_host

import parity
from parity.checker import engine_of
from parity.graph.generate import Scope, recipes
from parity.graph.generate.guide import Guide
from parity.graph.generate.recipes import Recipe, RecipeStep
from parity.locate.thrower import named_in
from parity.records.jobs import Event, Loaded, Run
from parity.targets import npm
from parity.targets.cache import cache_folder
from parity.targets.installed import find_swiftshader
from parity.targets.native import releases
from parity.targets.web.runtime import resolve
from parity.workflows.faults.fuzz.search import TargetSearch


def named(result):
    return [culprit.node for culprit in result.culprits]


def test_a_reproduction_is_the_node_alone_and_fails_without_parity(checker, tmp_path):
    """https://github.com/microsoft/onnxruntime/issues/32730"""
    blocked = '["<b>*x*</b> \'; ../up"] bias = DequantizeLinear<axis=0, block_size=4>(q, scale)'
    text = f"g (float[2,8] x) => (float[2,8] y) {{ t = Tanh(x) {blocked} y = Add(t, bias) }}"
    model = build(text, q=np.arange(1, 9, dtype="i1"), scale=np.array([0.25, 3], "f4"))
    result = checker.check(model, runs=1, targets=NATIVE_0_4, repro=tmp_path / "out")
    folder = Path(result.culprits[0].repro)
    assert folder.parent == tmp_path / "out"
    onnx.checker.check_model(folder / "model.onnx")
    assert [node.op_type for node in onnx.load(folder / "model.onnx").graph.node] == ["DequantizeLinear"]
    assert checker.check(folder, targets=NATIVE_0_4, replay="never").verdict == "mismatch"
    folders = releases.resolve(NATIVE_0_4.partition("@")[2], webgpu=True).import_path()
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join([*map(str, folders), os.getenv("PYTHONPATH", "")])}
    script = subprocess.run([sys.executable, folder / "repro.py"], env=environment, capture_output=True, text=True)
    assert (script.returncode, "WRONG in 7 of 8" in script.stdout) == (1, True), script.stderr
    report = (folder / "report.md").read_text()
    assert result.targets[0].adapter.description in report
    assert all(line.startswith("    ") for line in report.splitlines() if "<b>" in line)
    (folder / "dist").symlink_to(resolve("webgpu", "1.31.1").bundle.parent)
    with static_host(folder, poor=False) as origin, chromium() as browser:
        page = browser.new_page()
        page.goto(f"{origin}/repro.html?dist=./dist/")
        assert "WRONG in 7 of 8" in page.wait_for_selector("#result[data-status]", state="attached").text_content()


@pytest.mark.slow
def test_one_wrong_bias_in_minilm_is_named_exactly(checker, tmp_path):
    """https://github.com/microsoft/onnxruntime/issues/32730"""
    from support.real_models import PLANTED_NODE, planted_minilm

    result = checker.check(planted_minilm(tmp_path / "planted.onnx"), targets=[WEB_1_31, NATIVE_0_4], runs=1)
    assert named(result) == [PLANTED_NODE] * 2


NATIVE = {"targets": ["native"], "runs": 1, "allow_fallback": "all"}
PINNED = {**NATIVE, "targets": [NATIVE_0_4]}


@pytest.mark.parametrize(
    "text",
    [
        """g (int8[8] q) => (float[8] y) { [call] y = local.Blocked(q, scale) }
        <domain: "local", opset_import: ["": 21]> Blocked (a, b) => (c) {
            [wrong] c = DequantizeLinear<axis = 0, block_size = 4>(a, b) }""",
        """g (int8[8] q) => (float[8] y) { flag = Constant<value = bool {1}>() [wrong] y = If(flag) <
            then_branch = yes () => (float[8] a) {
                [wrong] b = DequantizeLinear<axis = 0, block_size = 4>(q, scale) a = Neg(b) },
            else_branch = no () => (float[8] c) { c = Cast<to = 1>(q) }> }""",
    ],
    ids=["function", "folded If"],
)
def test_a_node_that_the_runtime_inlines_is_forced_to_the_cpu_by_its_new_name(checker, text):
    """https://github.com/microsoft/onnxruntime/issues/32730"""
    result = checker.check(build(text, scale=np.float32([0.25, 3])), {"q": np.arange(8, dtype="i1")}, **PINNED)
    own, *inlined = result.targets[0].way_out.cpu_nodes
    assert (own, bool(inlined)) == ("wrong", True)


def test_nodes_that_throw_on_different_data_sets_are_each_named(checker):
    text = """g (float[n,4] a, float[m,4] b) => (float[1,4] y) {
        [first] p = ReduceMax(a, axes) [second] q = ReduceMax(b, axes) y = Max(p, q) }"""
    full, empty = normal(2, 4), normal(0, 4)
    inputs = [{"a": empty, "b": full}, {"a": full, "b": empty}]
    result = checker.check(build(text, axes=np.array([0])), inputs, **PINNED)
    assert [[each.node for each in case.culprits] for case in result.cases] == [["first"], ["second"]]


def padded_attention(settings, outputs="y"):
    text = f"""g (float[2,4,64] q, float[2,4,32] k, float[2,4,32] v, int32[2] last, int32 total) => ({outputs}) {{
        [attend] a, keys, values = com.microsoft.GroupQueryAttention<num_heads=2, kv_num_heads=1, {settings}>(
            q, k, v, "", "", last, total) y = Tanh(a) }}"""
    rows = {"q": normal(2, 4, 64), "k": normal(2, 4, 32, seed=1), "v": normal(2, 4, 32, seed=2)}
    return build(text), {**rows, "last": np.int32([3, 1]), "total": np.array(4, "i4")}


def test_what_padding_tokens_attend_to_is_not_compared_but_their_neighbours_are(checker):
    result = checker.check(*padded_attention("local_window_size=2"), replay="always", keep_outputs=True, **PINNED)
    on_cpu = checker.check(*padded_attention("local_window_size=2"), targets="cpu", keep_outputs=True)
    assert not np.allclose(result.targets[0].tensors["y"][1, 2:], on_cpu.targets[0].tensors["y"][1, 2:], atol=1e-2)
    assert result.verdict == "match"
    capped = checker.check(*padded_attention("softcap=1.5"), **PINNED)  # WebGPU ignores it.
    assert (capped.verdict, [each.node for each in capped.culprits]) == ("mismatch", ["attend"])


def test_a_wrong_output_of_a_node_counts_only_where_it_is_read(checker):
    for outputs, named in (("y", []), ("y, keys", ["attend"])):  # With a window and no past, the caches stay empty.
        result = checker.check(*padded_attention("local_window_size=3", outputs), replay="always", **PINNED)
        assert (result.ok, [each.node for each in result.culprits]) == (not named, named)


@pytest.mark.parametrize(("guard", "named"), [(0, []), (1, ["soft"])])
def test_zeros_in_place_of_nan_are_a_fault_only_where_the_outputs_tell_them_apart(checker, guard, named):
    text = """g (float[2,8] x) => (float[2,8] y) {
        a = Add(x, mask) [soft] s = Softmax(a) lost = IsNaN(s) y = Where(lost, guard, s) }"""
    model = build(text, mask=np.float32([[0], [-np.inf]]), guard=np.float32(guard))
    result = checker.check(model, replay="always", **PINNED)
    assert (result.ok, [each.node for each in result.culprits]) == (not named, named)


def test_lost_half_precision_is_a_culprit_only_where_it_matters(lavapipe):
    text = """g (float16[1,4096] x, float16[1,64] z) => (float16[1,64] y) {
        [long_sum] s = MatMul(x, w) m = Mul(s, share) t = Tanh(z) e = Exp(t) y = Add(e, m) }"""
    inputs = {"x": (1 + np.abs(normal(1, 4096)) / 9).astype("f2"), "z": normal(1, 64).astype("f2")}
    w = (1 + np.abs(normal(4096, 64)) / 9).astype("f2")
    with parity.Checker(NATIVE_0_4) as own:
        faint, plain = (build(text, w=w, share=np.float16(share)) for share in (1e-6, 1e-3))
        result = own.check(faint, inputs)
        assert (result.verdict, result.culprits, "imprecise" in codes(result.targets[0])) == ("rounding", (), True)
        for result in (own.check(faint, inputs, replay="always"), own.check(plain, inputs)):
            assert (result.verdict, [each.node for each in result.culprits]) == ("mismatch", ["long_sum"])


def test_a_shader_that_does_not_compile_is_laid_to_its_own_node_and_not_a_later_one(lavapipe):
    text = """g (float16[1,1,4,4] x) => (float16[1,1,8,8] y) {
        [cubic] r = Resize<mode = "cubic">(x, "", scales) [later] y = Mul(r, r) }"""
    model = build(text, scales=np.array([1, 1, 2, 2], "f4"))
    assert [each.node for each in parity.check(model, **PINNED).culprits] == ["cubic"]
    late = "while running Mul node. Name:'later' Status Message: [Invalid ShaderModule \"ResizeBiCubic\"] is invalid"
    assert named_in(Run(Loaded((Event("thrown", late),))), model.graph.node).name == "cubic"


CAPTURE = {"enableGraphCapture": True}


@pytest.mark.slow
def test_a_fault_of_graph_capture_shows_only_with_it(checker):
    """https://github.com/microsoft/onnxruntime/issues/29594"""
    case, targets = SEQUENCES / "capture_reshape_output", [WEB_1_31, NATIVE_0_4]
    assert checker.check(case, targets=targets).verdict == "match"
    result = checker.check(case, targets=targets, ep_options=CAPTURE, replay="never")
    assert [case.verdict for case in result.cases] == ["match", "mismatch", "mismatch"]
    assert statuses(result) == ["mismatch", "mismatch"]


def test_exploring_varies_the_values_unless_their_range_is_given(checker):
    model = build("g (float[4,64] x) => (float[1,1] y) { twice = Add(x, x)  y = ReduceLogSumExp(twice) }")
    assert checker.check(model, targets=NATIVE_0_4, explore=0.5, ranges={"x": (-1, 1)}).ok
    assert checker.check(model, targets=NATIVE_0_4, explore=10).cases[-1].details["found"]["values"] == "large"


def test_a_fault_of_the_optimiser_is_named_after_all_its_nodes():
    """The CPU provider's fusion of Relu and Clip refuses integers, in onnxruntime 1.32.0."""
    steps = (RecipeStep("Relu", {"type": "int32"}), RecipeStep("Clip", {"min": 1.0}))
    sample, found = recipes.build(Recipe(steps, 21, 0)), []
    guide = Guide(Scope(), ["Relu"], Random(0))
    guide.next = lambda: sample
    with parity.Checker("native:cpu@1.32.0") as checker:
        engine = engine_of(checker)
        search = TargetSearch("cpu", engine.start(engine.options)[0], guide, engine.pool, engine.options, 60)
        search.run(2, found.append, lambda: None)
    ((case,),) = (each.results for each in found)
    assert (case.details["cause"]["operators"], case.culprits, search.counts["failed"]) == (["Relu", "Clip"], (), 2)


def test_its_reproduction_fails_with_onnxruntime_node_alone(checker, tmp_path):
    """https://github.com/microsoft/onnxruntime/issues/32730"""
    (culprit,) = checker.check(CASES / "dequant_blocked_1d", targets="node@1.31.1", repro=tmp_path).cases[0].culprits
    folder, driver = Path(culprit.repro), find_swiftshader(None)
    (tmp_path / "node_modules").mkdir()
    (tmp_path / "node_modules/onnxruntime-node").symlink_to(cache_folder() / "npm/onnxruntime-node@1.31.1")
    software = {"VK_DRIVER_FILES": str(driver), "LD_LIBRARY_PATH": str(driver.parent)} if driver else {}
    done = subprocess.run([npm.node(), folder / "repro.mjs"], env=os.environ | software, capture_output=True, text=True)
    assert (done.returncode, "WRONG in 7 of 8" in done.stdout) == (1, True), done.stdout + done.stderr
    assert "wrong results on onnxruntime-node" in (folder / "report.md").read_text()


@pytest.mark.slow
def test_attention_with_subgroups_is_wrong_from_the_seventeenth_token():
    """Dawn does not zero a variable again in each turn of a loop. This is why language models run without subgroups."""
    inputs = "float[1,40,64] q, float[1,40,64] k, float[1,40,64] v"
    outputs = "float[1,40,64] y, float[1,1,40,64] keys, float[1,1,40,64] values"
    node = 'com.microsoft.GroupQueryAttention<num_heads=1, kv_num_heads=1>(q, k, v, "", "", last, total)'
    model = build(
        f"g ({inputs}) => ({outputs}) {{ y, keys, values = {node} }}", last=np.int32([39]), total=np.int32(40)
    )
    feeds = {name: normal(1, 40, 64, seed=seed) for seed, name in enumerate("qkv")}
    result = parity.check(model, feeds, targets=NATIVE_0_4, adapter="lavapipe", runs=1)
    assert [culprit.op for culprit in result.culprits] == ["GroupQueryAttention"]
    assert result.targets[0].outputs[0].worst_index[1] >= 16


@pytest.mark.slow
def test_pip_installs_a_release_that_passes_as_check_and_diff_say(tmp_path, monkeypatch):
    """An installed release has no id of its own to plant a kernel on, so this takes a real fault of 0.4.0."""
    monkeypatch.chdir(tmp_path)
    blocked = "g (int8[8] x, float[2] s) => (float[8] y) { y = DequantizeLinear<axis=0, block_size=4>(x, s) }"
    onnx.save(build(blocked), "m.onnx")
    venv.create("env", with_pip=True)
    python = tmp_path / "env/bin/python"

    def status_after(printed, file):
        subprocess.run([python, "-m", *re.search(r"pip install .*", printed)[0].split(), "--quiet"], check=True)
        return run_cli("check", "m.onnx", "-t", "native", "--native-python", python, "--json", file).stdout.split()[0]

    faulty = "pip install onnxruntime==1.32.0 onnxruntime-ep-webgpu==0.4.0"
    assert status_after(faulty, "wrong.json") == "MISMATCH"
    assert status_after(run_cli("check", "m.onnx", "-t", NATIVE_0_4).stdout, "right.json") == "MATCH"
    assert status_after(faulty, "wrong.json") == "MISMATCH"
    assert status_after(run_cli("diff", "right.json", "wrong.json").stdout, "right.json") == "MATCH"
