"""Real faults of onnxruntime-web, each on an exact release, and what parity makes of them."""

import re
import shutil
import subprocess

import numpy as np
import onnx
import pytest
from support import (
    CASES,
    JSEP_1_31,
    NATIVE_0_4,
    RELU,
    SEQUENCES,
    WEB_1_31,
    build,
    codes,
    normal,
    printed_command,
    run_cli,
    statuses,
    valid_json,
)
from support.watching import APPS, app_files, browser, flagged, options_file, watched, way_files

import parity
from parity.checker import engine_of
from parity.records.jobs import Case, Job
from parity.report.terminal import plain_text
from parity.targets import npm
from parity.targets.cache import cached


def named(result):
    return [culprit.node for culprit in result.culprits]


def finding(result, code):
    return next(each for each in result.targets[0].findings if each.code == code)


def test_a_node_with_no_kernel_is_named_where_the_optimiser_must_leave_it(checker):
    model = build("g (float[8] x) => (float[8] y) { d = Tanh(x) [last] y = Dropout(d) }")
    result = checker.check(model, runs=1, replay="always", targets=WEB_1_31)
    assert (result.ok, named(result), "no-replay" in codes(result.targets[0])) == (False, ["last"], False)


def test_a_wrong_shape_is_the_culprit_though_a_later_node_throws(checker):
    """https://github.com/microsoft/onnxruntime/issues/24744"""
    model = onnx.load(CASES / "slice_reverse_to_start" / "model.onnx")
    model.graph.node.append(onnx.helper.make_node("Add", ["y", "x"], ["z"], "later"))
    model.graph.output[0].name = "z"
    result = checker.check(model, runs=1, targets=JSEP_1_31)
    assert (result.verdict, named(result)) == ("error", ["Slice_0"])
    assert result.culprits[0].reason.startswith("wrong shape")


def test_a_wrong_shape_is_the_culprit_though_only_the_branch_around_it_throws(checker):
    text = """g (float[1,2,10,6] x, bool flag) => (float[a,b,c,d] y) { [branch] y = If(flag) <
        then_branch = yes () => (float[] p) { [pool] p = AveragePool<kernel_shape=[4,4], dilations=[2,2],
            pads=[2,3,0,1], strides=[1,2], count_include_pad=1>(x) },
        else_branch = no () => (float[] q) { q = Neg(x) }> }"""
    feeds = {"x": normal(1, 2, 10, 6), "flag": np.array(True)}
    result = checker.check(build(text), feeds, targets=JSEP_1_31)
    assert (result.verdict, [(each.node, each.within) for each in result.culprits]) == (
        "error",
        [("pool", ("branch",))],
    )
    assert result.culprits[0].reason.startswith("wrong shape")


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("a = Abs(x)", "y = Neg(p)"),
        ("a = Abs(x)", "s = Shape(p) e = ConstantOfShape(s) y = Add(e, p)"),
        ("b = Abs(x) c = Sin(b) s = SequenceConstruct(c) a = ConcatFromSequence<axis=0>(s)", "y = Neg(p)"),
    ],
    ids=["plain", "its shape is taken first", "after a sequence"],
)
def test_a_node_that_throws_without_its_name_is_found(checker, before, after):
    """https://github.com/microsoft/onnxruntime/issues/20938"""
    pool = "[pool] p = MaxPool<ceil_mode=1, kernel_shape=[2,2], strides=[2,2]>(a)"
    model = build(f"g (float[1,2,5,5] x) => (float[1,2,3,3] y) {{ {before} {pool} {after} }}")
    result = checker.check(model, runs=1, targets=JSEP_1_31)
    assert (result.verdict, named(result)) == ("error", ["pool"])


def test_a_fault_of_fusion_is_shrunk_and_blames_no_sound_node(checker, tmp_path):
    """https://github.com/microsoft/onnxruntime/pull/32048"""
    result = checker.check(CASES / "conv1x1_two_activations", targets=["web@1.23.2"], repro=tmp_path)
    assert (result.verdict, named(result)) == ("mismatch", [])
    assert "optimisation cures it" in finding(result, "needs-context").message
    (saved,) = tmp_path.iterdir()
    assert 2 <= len(onnx.load(saved / "model.onnx").graph.node) == len(result.targets[0].replay.subgraph) < 4


@pytest.mark.slow
def test_quantised_minilm_passes_and_is_wrong_on_jsep_at_its_embeddings(checker):
    """https://github.com/microsoft/onnxruntime/issues/32578"""
    model = "hf:Xenova/all-MiniLM-L6-v2/onnx/model_quantized.onnx"
    for seed in range(3):
        assert checker.check(model, seed=seed).ok
    result = checker.check(model, targets=JSEP_1_31)
    assert result.verdict == "mismatch"
    assert {(c.op, "embeddings" in c.node) for case in result.cases for c in case.culprits} == {
        ("DequantizeLinear", True)
    }


@pytest.mark.slow
def test_lost_half_precision_is_not_blamed_for_a_fault_among_other_nodes(lavapipe):
    # JSEP splits on the CPU, and the copy of one part overwrites another. Its Resize has float16 coordinates.
    text = """g (float16[1,257,4,16] x, float16[1,1,4,16] s, float16[1,1,8,99] z)
        => (float16[1,1,4,16] q, float16[1,128,4,16] k, float16[1,128,4,16] v, float16[1,1,8,128] y) {
        [split] q, a, b = Split<axis = 1>(x, parts) [mul] k = Mul(a, s) [relu] v = Relu(b)
        [resize] r = Resize<mode = "linear", coordinate_transformation_mode = "align_corners">(z, "", "", size)
        m = Mul(r, share) t = Tanh(other) y = Add(m, t) }"""
    shapes = {"x": (1, 257, 4, 16), "s": (1, 1, 4, 16), "z": (1, 1, 8, 99)}
    inputs = {name: normal(*shape, seed=ord(name)).astype("f2") for name, shape in shapes.items()}
    weights = {"parts": [1, 128, 128], "size": [1, 1, 8, 128], "other": normal(1, 1, 8, 128).astype("f2")}
    with parity.Checker(JSEP_1_31, browser="firefox") as own:
        result = own.check(build(text, 18, share=np.float16(0.002), **weights), inputs)
        assert (result.verdict, result.culprits) == ("mismatch", ())
        assert {"needs-context", "imprecise"} <= set(codes(result.targets[0]))
        assert result.targets[0].replay.subgraph == ("split", "mul", "relu")
        result = own.check(build(text, 18, share=np.float16(100), **weights), inputs)
        assert [each.node for each in result.culprits] == ["resize"]  # Here its error is the output's.


def test_a_fault_that_needs_a_growing_batch_is_found_by_made_up_inputs(checker):
    """https://github.com/microsoft/onnxruntime/pull/22536"""
    for path in (SEQUENCES / "where_batch_grows", SEQUENCES / "where_batch_grows" / "model.onnx"):
        result = checker.check(path, targets=JSEP_1_31)
        assert [case.verdict for case in result.cases][-2:] == ["match", "mismatch"]
        assert "order-dependent" in codes(result.targets[0])


def test_preallocated_outputs_show_the_browser_fault_that_leaves_them_zero(checker):
    result = checker.check(build(RELU), targets=[WEB_1_31, "native"], io="preallocated", replay="never", runs=1)
    assert statuses(result) == ["mismatch", "match"]


POOL = """g (float[batch,2,width] x) => (float[?,2,?] y) {
    [pool] y = AveragePool <kernel_shape = [2], strides = [3], auto_pad = "SAME_UPPER"> (x) }"""


def test_exploring_finds_the_widths_at_which_a_pool_is_wrong(checker):
    result = checker.check(build(POOL), targets=JSEP_1_31, explore=20)
    *own, found = result.cases
    assert {case.verdict for case in own} == {"match"}
    assert (found.verdict, found.data_set, found.inputs[0].shape) == ("mismatch", 3, (1, 2, 3))
    assert [culprit.node for culprit in result.culprits] == ["pool"]
    assert f"{JSEP_1_31} fails at width 3, 6, 9" in plain_text(result)


@pytest.mark.slow
def test_exploring_finds_a_fault_that_needs_an_earlier_run(checker):
    result = checker.check(SEQUENCES / "where_batch_grows" / "model.onnx", targets=JSEP_1_31, runs=1, explore=30)
    assert result.cases[0].verdict == "match"
    assert "after a run at" in result.cases[-1].details["found"]["where"]


@pytest.mark.slow
def test_bisect_finds_the_release_that_fixed_a_kernel(cli):
    """https://github.com/microsoft/onnxruntime/issues/24070"""
    arguments = ["-t", "web:jsep", "--from", "1.22.0", "--to", "1.21.0", "--replay", "never", "--json", "-"]
    done = cli("bisect", CASES / "scatternd_column_assign", *arguments)
    assert done.returncode == 0, done.stderr
    found = valid_json(done.stdout)
    verdicts = {each["version"]: each["verdict"] for each in found["tried"]}
    assert (verdicts[found["before"]], verdicts[found["after"]]) == ("mismatch", "match")
    assert (found["before"], found["after"]) in (("1.21.0", "1.21.1"), ("1.21.1", "1.22.0"))


MINILM = "Xenova/all-MiniLM-L6-v2"


def to_paste(fix):
    """The indented line of a fix."""
    return next(line.strip() for line in fix.splitlines() if line.startswith("  "))


@pytest.mark.slow
def test_a_node_that_throws_in_the_page_is_named_with_its_way_out(checker):
    text = """g (float[2,4] x) => (float[1,2,1,2,2] y) {
        cube = Reshape(x, shape)  [conv] filtered = Conv<group=2>(cube, w)  y = Neg(filtered)
    }"""
    model = build(text, shape=[1, 2, 1, 2, 2], w=np.ones((2, 1, 1, 1, 1), np.float32))
    result = watched(browser(checker), way_files("runOnFrames", model, release="1.31.1", frames=1), judge=checker)
    assert flagged(result) == [("kernel-error", "error")]
    way_out = next(each for each in result.findings if each.code == "way-out")
    assert "Conv 'conv'" in way_out.message and 'forceCpuNodeNames: ["conv"]' in way_out.fix
    assert [each.node for each in result.culprits] == ["conv"]


def transformers_app(version, folder):
    """Built by Vite, with MiniLM beside it."""
    from huggingface_hub import hf_hub_download

    def install(project):
        shutil.copy(APPS / "transformers" / "package.json", project)
        command = [*npm.command(), "install", "--ignore-scripts", f"@huggingface/transformers@{version}"]
        subprocess.run(command, cwd=project, check=True)

    project = cached(f"test-apps/transformers-{version}", install)
    shutil.copytree(APPS / "transformers", project, dirs_exist_ok=True)
    subprocess.run([*npm.command(), "exec", "--", "vite", "build", "--outDir", folder], cwd=project, check=True)
    models = folder / "models" / MINILM
    (models / "onnx").mkdir(parents=True)
    for name in (
        "config.json",
        "tokenizer.json",
        "tokenizer_config.json",
        "onnx/model.onnx",
        "onnx/model_quantized.onnx",
    ):
        shutil.copyfile(hf_hub_download(MINILM, name), models / name)
    return models / "onnx"


def plant_wrong_node(path):
    """The bias of the first normalisation is stored in blocks of int8."""
    model = onnx.version_converter.convert_version(onnx.load(path), 21)
    model.ir_version = 10
    bias = next(each for each in model.graph.initializer if each.name == "embeddings.LayerNorm.bias")
    blocks = onnx.numpy_helper.to_array(bias).reshape(-1, 32)
    scale = np.abs(blocks).max(axis=1) / 127
    stored = {"planted_blocks": np.round(blocks / scale[:, None]).astype(np.int8).ravel(), "planted_scale": scale}
    node = onnx.helper.make_node("DequantizeLinear", list(stored), [bias.name], "planted", axis=0, block_size=32)
    model.graph.node.insert(0, node)
    model.graph.initializer.remove(bias)
    model.graph.initializer.extend(onnx.numpy_helper.from_array(array, name) for name, array in stored.items())
    onnx.save(model, path)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("version", "dtype", "file", "node"),
    [("3.8.1", "q8", "model_quantized.onnx", "word_embeddings"), ("4.3.2", "fp32", "model.onnx", "'planted'")],
)
def test_a_transformers_js_app_is_told_its_wrong_node_and_two_cures(tmp_path, version, dtype, file, node):
    model = transformers_app(version, tmp_path / "dist") / file
    if dtype == "fp32":
        plant_wrong_node(model)

    def watch(*options, flags=()):
        (tmp_path / "dist" / "options.js").write_bytes(options_file(f'dtype: "{dtype}"', *options))
        arguments = ("dist", "--click", "#embed", "--timeout", "200", "--json", "-", *flags)
        done = run_cli("watch", *arguments, cwd=tmp_path)
        return done, valid_json(done.stdout)["findings"][0]

    done, finding = watch()
    assert (done.returncode, finding["code"]) == (1, "wrong-values") and node in finding["message"]
    if dtype != "fp32":
        other_file = re.search(r'watch again: (dtype: "\w+")', finding["fix"])[1]
        assert watch(other_file)[0].returncode == 0
    done, _ = watch(to_paste(finding["fix"]), flags=("--capture", "cases"))
    assert done.returncode == 0, done.stderr
    assert run_cli(*printed_command(done.stderr, "check"), cwd=tmp_path).returncode == 0
    assert run_cli(*printed_command(finding["fix"], "fix"), cwd=tmp_path).returncode == 0
    (tmp_path / "fixed.onnx").replace(model)
    done, _ = watch()
    assert done.returncode == 0, done.stderr


@pytest.mark.slow
@pytest.mark.parametrize(
    ("version", "target", "file"),
    [("3.8.1", "web:jsep", "model.onnx"), ("4.3.2", "web:webgpu", "model_quantized.onnx")],
)
def test_the_dtype_that_compare_advises_makes_transformers_js_load_that_export(tmp_path, version, target, file):
    folder = transformers_app(version, tmp_path / "dist").parent
    flags = ("-t", target, "--text", "A small test.", "--adapter", "software")  # There the advice goes by size.
    printed = run_cli("compare", folder, *flags, cwd=tmp_path).stdout
    assert f"ship {file}" in printed
    assert f"In transformers.js {version[0]}:" in " ".join(printed.split())
    (tmp_path / "dist" / "options.js").write_bytes(options_file(re.search(r'dtype: "\w+"', printed)[0]))
    done = run_cli("watch", "dist", "--click", "#embed", "--timeout", "200", "--json", "-", cwd=tmp_path)
    (judged,) = valid_json(done.stdout)["judged"]
    assert (done.returncode, judged["name"].rpartition("/")[2]) == (0, file)


def stored(case, number, name):
    return onnx.numpy_helper.to_array(onnx.load_tensor(case / f"test_data_set_{number}" / f"{name}_0.pb"))


def test_an_app_that_got_zeros_from_a_sound_node_fails_and_so_does_its_capture(checker, tmp_path):
    result = watched(browser(checker), app_files(preallocate=True, worker="shared"), capture=tmp_path, judge=checker)
    assert flagged(result) == [("wrong-values", "error")]
    assert "no node is at fault" in result.findings[0].message and "allocate its outputs" in result.findings[0].fix
    assert not stored(tmp_path / "model_1", 0, "observed").any()
    assert statuses(checker.check(tmp_path, targets=["native"])) == ["match", "mismatch"]


# WebGPU's Resize returns an error for antialiasing, and its ReduceMax throws on an empty tensor.
REFUSED = build(
    'g (float[1,1,4,4] x) => (float[1,1,2,2] y) { a = Abs(x) y = Resize<antialias=1, mode="linear">(a, "", s) }',
    19,
    s=np.array([1, 1, 0.5, 0.5], "f4"),
)
ENFORCED = "g (float[2,0,4] x) => (float[2,1,4] y) <int64[1] axes = {1}> { y = ReduceMax(x, axes) }"


@pytest.mark.parametrize("spec", [WEB_1_31, "web:jspi@1.31.1"])
def test_a_page_outlives_a_kernels_refusal_and_nothing_worse(checker, spec):
    engine = engine_of(checker)
    options = engine.options.updated(targets=spec, timeout=30, runs=1)
    (target,) = engine.start(options)

    def kept_after(model):
        prepared = engine.prepare(Case("throws", model.SerializeToString()), options)
        job = Job(prepared.model.files, prepared.data_sets[0].feeds, prepared.session)
        first = target.run(job)
        kept = target.runs > 0
        assert first.loaded.ok and "OrtRun" in first.failure
        assert target.run(job).failure == first.failure  # And not a frozen page.
        return kept

    assert kept_after(REFUSED)
    # The JSPI build unwinds a C++ exception, and gives it back as the kernel's status.
    assert kept_after(build(ENFORCED, 20)) == ("jspi" in spec)
    assert checker.check(build(RELU), runs=1, targets=spec).verdict == "match"


def test_a_graph_whose_capture_failed_is_not_replayed(checker):
    result = checker.check(
        REFUSED, targets=[WEB_1_31, NATIVE_0_4], ep_options={"enableGraphCapture": "1"}, replay="never"
    )
    assert [statuses(case) for case in result.cases] == [["error", "error"]] * 3
