"""`parity watch` judges what a page computed, and its advice works when it is pasted in."""

import json
import shutil
import subprocess
import sys

import numpy as np
import onnx
import pytest
from support import build, printed_command, run_cli, statuses, valid_json
from support.watching import APPS, browser, flagged, watched, way_files, write_folder

from parity.records.errors import UsageError
from parity.records.results import ParityAssertionError
from parity.targets import npm
from parity.targets.cache import cached

# WebGPU ignores block_size on a vector.
BLOCKED = {"scale": np.float32([0.25, 3]), "zero": np.int8([1, -6])}
WRONG = build(
    "g (int8[8] x) => (float[8] y) { [dq] d = DequantizeLinear<axis=0, block_size=4>(x, scale, zero) y = Neg(d) }",
    **BLOCKED,
)
MINILM = "Xenova/all-MiniLM-L6-v2"


def options_file(*options):
    return f"export default {{ {', '.join(options)} }};".encode()


def to_paste(fix):
    """The indented line of a fix."""
    return next(line.strip() for line in fix.splitlines() if line.startswith("  "))


@pytest.fixture(scope="module")
def parity_checker(checker):
    return checker


def test_wrong_values_name_their_node_and_the_pasted_advice_cures_the_app_and_its_capture(checker, tmp_path):
    files = way_files("dequantise", WRONG) | {"options.js": options_file()}
    result = watched(browser(checker), files, judge=checker)
    assert flagged(result) == [("wrong-values", "error")]
    assert "DequantizeLinear 'dq'" in result.findings[0].message
    (judged,) = result.judged
    assert [each.id.partition("@")[0] for each in judged.result.targets] == ["web:webgpu", "native:webgpu", "captured"]
    valid_json(result.to_json())

    mending = tmp_path / "mending"
    watched(browser(checker), files, capture=mending / "cases")
    assert run_cli(*printed_command(result.findings[0].fix, "fix"), cwd=mending).returncode == 0
    mended = watched(browser(checker), files | {"model.onnx": mending / "fixed.onnx"}, judge=checker)
    assert (flagged(mended), mended.judged[0].result.verdict) == ([], "match")
    shutil.rmtree(mending)

    files["options.js"] = options_file(to_paste(result.findings[0].fix), 'graphOptimizationLevel: "basic"')
    result = watched(browser(checker), files, judge=checker, capture=tmp_path)
    assert (flagged(result), result.judged[0].result.verdict) == ([], "match")
    assert [(each.node, each.reason) for each in result.sessions[0].placement.cpu_nodes] == [("dq", "forced")]
    again = checker.check(tmp_path)
    assert statuses(again) == ["match"] * 3
    assert again.targets[0].options["opt_level"] == "basic"


@pytest.mark.slow
def test_a_node_that_throws_in_the_page_is_named_with_its_way_out(checker):
    text = """g (float[2,4] x) => (float[1,2,1,2,2] y) {
        cube = Reshape(x, shape)  [conv] filtered = Conv<group=2>(cube, w)  y = Neg(filtered)
    }"""
    model = build(text, shape=[1, 2, 1, 2, 2], w=np.ones((2, 1, 1, 1, 1), np.float32))
    result = watched(browser(checker), way_files("runOnFrames", model, frames=1), judge=checker)
    assert flagged(result) == [("kernel-error", "error")]
    way_out = next(each for each in result.findings if each.code == "way-out")
    assert "Conv 'conv'" in way_out.message and 'forceCpuNodeNames: ["conv"]' in way_out.fix


def test_the_way_out_for_python_is_a_program_that_runs(checker, tmp_path):
    onnx.save(WRONG, tmp_path / "model.onnx")
    x = np.arange(8, dtype=np.int8)
    native = checker.check(tmp_path / "model.onnx", {"x": x}, targets=["native"]).targets[0]
    program = next(each.fix for each in native.findings if each.code == "way-out")
    program += "\nimport numpy\nprint(session.run(None, {'x': numpy.arange(8, dtype='int8')})[0].tolist())"
    program += "\nassert 'WebGpuExecutionProvider' in session.get_providers()"
    done = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout) == ((BLOCKED["zero"].repeat(4) - x) * BLOCKED["scale"].repeat(4)).tolist()


def test_check_advises_int64_as_analyze_does_and_does_not_warn_of_a_forced_node(checker):
    def fallback(model, **options):
        native = checker.check(model, targets=["native"], runs=1, **options).targets[0]
        return next(each for each in native.findings if each.code == "cpu-fallback")

    integers = build("g (int64[4] x, float[4] z) => (int64[4] y, float[4] r) { y = Sub(x, x) r = Relu(z) }")
    assert "enableInt64=1" in fallback(integers).fix
    forced = fallback(WRONG, ep_options={"forceCpuNodeNames": "dq"})
    assert forced.severity == "info" and "(forced)" in forced.message


def test_a_capture_names_the_build_that_web_stands_for_and_the_users_options_win(checker, tmp_path):
    files = way_files("askFor", providers=[{"name": "webgpu", "preferredLayout": "NCHW"}], bundle="ort.all.min.mjs")
    watched(browser(checker), files, capture=tmp_path)
    web = checker.check(tmp_path, targets=["web"]).targets[0]
    assert (web.spec, web.id, web.options["ep_options"]) == ("web", "web:jsep@1.31.1", {"preferredLayout": "NCHW"})
    native = checker.check(tmp_path, targets=["native"], ep_options={"preferredLayout": "NHWC"}).targets[0]
    assert native.options["ep_options"] == {"preferredLayout": "NHWC"}
    (tmp_path / "model_1" / "session.json").write_text(json.dumps({"opt_levl": "basic"}))
    with pytest.raises(UsageError, match=r"session\.json.*Did you mean 'opt_level'"):
        checker.check(tmp_path / "model_1", targets=["native"])


def test_a_page_that_runs_on_every_frame_is_sampled(checker):
    result = watched(browser(checker), way_files("runOnFrames", frames=70), judge=checker)
    assert (flagged(result), result.sessions[0].runs) == ([], 70)
    assert result.judged[0].runs == (1, 2, 4, 8, 16, 32, 64)


@pytest.mark.slow
@pytest.mark.parametrize("bundle", ["ort.webgpu.min.mjs", "ort.all.min.mjs", "ort.jspi.min.mjs"])
def test_a_captured_graph_is_judged_on_what_its_buffers_held_at_each_run(checker, bundle):
    fixed = "g (float[2,4] x) => (float[2,4] y) { y = Relu(x) }"
    result = watched(browser(checker), way_files("replayCapturedGraph", fixed, bundle=bundle), judge=checker)
    assert (flagged(result), result.judged[0].runs, result.judged[0].result.verdict) == ([], (1, 2, 4, 8), "match"), (
        result
    )


@pytest.mark.slow
def test_random_outputs_are_no_wrong_values(checker):
    noisy = "g (float[2,4] x) => (float[2,4] y) { noise = RandomNormalLike(x) y = Add(x, noise) }"
    assert watched(browser(checker), way_files("runOnFrames", noisy, frames=2), judge=checker).ok


def test_the_fixture_fails_with_the_report(parity_watch, tmp_path):
    folder = write_folder(tmp_path, way_files("dequantise", WRONG) | {"options.js": options_file()})
    with pytest.raises(
        ParityAssertionError, match=r"(?s)wrong-values.*'dq'.*forceCpuNodeNames.*parity fix \S*model\.onnx"
    ):
        parity_watch(folder)
    (folder / "index.html").write_text("<p>Nothing runs.")
    with pytest.raises(ParityAssertionError, match="no-inference"):
        parity_watch(folder, wait=0.1)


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
    done, _ = watch(to_paste(finding["fix"]), flags=("--capture", "cases"))
    assert done.returncode == 0, done.stderr
    assert run_cli(*printed_command(done.stderr, "check"), cwd=tmp_path).returncode == 0
    assert run_cli(*printed_command(finding["fix"], "fix"), cwd=tmp_path).returncode == 0
    (tmp_path / "fixed.onnx").replace(model)
    done, _ = watch()
    assert done.returncode == 0, done.stderr
