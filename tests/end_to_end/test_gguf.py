"""`generate` on a .gguf, against a real llama-server and the real wllama."""

import json
import subprocess
import sys
import time

import psutil
import pytest
import tools
from support import SUPPORT, codes, gguf_models, printed_command, run_cli, valid_json

import parity
from parity.checker import engine_of
from parity.records.errors import UsageError
from parity.workflows.pipelines.gguf import generate

PROMPT = "once the 日本の首都は🗼</s>"


@pytest.fixture(scope="session")
def server():
    return tools.program("llama.cpp", "llama-server")


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    return gguf_models.tiny(tmp_path_factory.mktemp("gguf") / "tiny.gguf")


@pytest.fixture
def run(checker, server, monkeypatch):
    """On the session's browser."""

    def generated(model, targets, *, server=server, prompt=PROMPT, tokens=8, **options):
        engine = engine_of(checker)
        with monkeypatch.context() as patch:
            patch.setattr(engine, "options", engine.options.updated(targets=targets, **options))
            return generate(engine, model, prompt, tokens, server)

    return generated


@pytest.fixture
def wrapped(server, tmp_path):
    """Makes a llama-server that llama_wrapper.py stands in front of. None may outlive the test."""
    pids = tmp_path / "pids"

    def make(**settings):
        (tmp_path / "settings.json").write_text(json.dumps({"server": server, "pids": pids, **settings}, default=str))
        command = f'"{sys.executable}" "{SUPPORT / "llama_wrapper.py"}" "{tmp_path / "settings.json"}"'
        launcher = tmp_path / ("wrapped.cmd" if sys.platform == "win32" else "wrapped")
        launcher.write_text(f"@{command} %*" if sys.platform == "win32" else f'#!/bin/sh\nexec {command} "$@"\n')
        launcher.chmod(0o755)
        return launcher

    make.pids = pids
    yield make
    assert eventually(lambda: not any(map(alive, pids.read_text().split())))


def alive(pid):
    try:
        return psutil.Process(int(pid)).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def eventually(condition):
    deadline = time.monotonic() + 30
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.05)
    return condition()


def steps(result, position=0):
    return [case.targets[position] for case in result.cases if "step" in case.details]


@pytest.mark.linux
def test_the_command_passes_float32_on_wasm_and_says_what_this_machine_lacks(tiny, server, tmp_path):
    advised = printed_command(run_cli("check", tiny, "-t", "cpu").stderr, "generate", MODEL=tiny, TEXT=PROMPT)
    arguments = ["--tokens", 6, "--llama-server", server, "--adapter", "swiftshader"]
    done = run_cli(*advised, *arguments, "-t", "web:wasm", "-t", "web", "--json", tmp_path / "result.json")
    assert done.returncode == 3, done.stderr
    cases = valid_json((tmp_path / "result.json").read_text("utf-8"))["cases"]
    assert [case["name"] for case in cases] == ["prompt tokens", *(f"model step {n}" for n in range(1, 7)), "free run"]
    assert {case["targets"][0]["status"] for case in cases} <= {"match", "rounding"}
    assert cases[0]["targets"][0]["outputs"][0]["shape"] > [20]
    web = cases[1]["targets"][1]
    assert (web["status"], web["findings"][0]["code"]) == ("untestable", "shader-f16")
    texts = cases[-1]["details"]["generation"]["texts"]
    assert [(text["target"], len(text["tokens"])) for text in texts] == [("reference", 6), ("web:wasm", 6)]
    assert "-t web:wasm" in done.stdout and "loose" not in done.stdout


def test_a_split_quantised_model_passes_under_limits_that_are_called_loose(run, tmp_path):
    model = gguf_models.tiny(tmp_path / "split.gguf", "Q8_0", split_max_tensors=12)
    result = run(model, ["web:wasm"], tokens=24)
    assert (model.name, result.verdict, len(steps(result))) == ("split-00001-of-00002.gguf", "rounding", 24)
    assert codes(steps(result)[0]) == ["loose-limits"]


@pytest.mark.parametrize("weights", ["F32", "Q8_0"])
def test_a_matrix_damaged_on_one_side_is_a_mismatch(run, wrapped, tmp_path, weights):
    # So flat a model that a fixed limit for quantised weights would pass anything.
    healthy = gguf_models.tiny(tmp_path / "healthy.gguf", weights, spread=0.02)
    damaged = gguf_models.tiny(tmp_path / "damaged.gguf", weights, spread=0.02, damaged="blk.1.attn_v")
    result = run(healthy, ["web:wasm"], server=wrapped(model=damaged))
    assert (result.verdict, result.exit_code, result.cases[0].verdict) == ("mismatch", 1, "match")
    assert codes(result.targets[0])[0] == "unexplained"
    reference, own = result.generation.texts
    parted = own.first_difference.position
    assert own.tokens[:parted] == reference.tokens[:parted] and own.tokens[parted] != reference.tokens[parted]
    assert len(own.tokens) == 8


def test_other_tokens_for_the_prompt_are_a_mismatch_of_their_own(run, wrapped, tiny, tmp_path):
    other = tmp_path / "other.gguf"
    other.write_bytes(tiny.read_bytes().replace(b"\2\0\0\0\0\0\0\0on", b"\2\0\0\0\0\0\0\0no"))
    result = run(tiny, ["web:wasm"], server=wrapped(model=other), tokens=2)
    assert (result.cases[0].verdict, codes(result.targets[0])) == ("mismatch", ["tokeniser-differs"])
    assert {step.status for step in steps(result)} <= {"match", "rounding"}


@pytest.mark.linux
def test_a_server_without_a_gpu_makes_native_untestable(run, tiny, monkeypatch):
    for hidden in ("CUDA_VISIBLE_DEVICES", "GGML_VK_VISIBLE_DEVICES"):
        monkeypatch.setenv(hidden, "")
    result = run(tiny, ["native", "cpu"], tokens=2)
    assert [(each.status, codes(each)) for each in result.targets] == [
        ("untestable", ["no-adapter"]),
        ("untestable", ["is-reference"]),
    ]


@pytest.mark.parametrize(
    ("layers", "allowed", "status", "found"),
    [(3, "none", "match", []), (2, "some", "match", ["cpu-fallback"]), (0, "some", "fallback", ["cpu-fallback"])],
)
def test_placement_is_the_layers_in_the_log(run, wrapped, tiny, layers, allowed, status, found):
    native = run(tiny, ["native"], server=wrapped(gpu_layers=layers), tokens=1, allow_fallback=allowed).targets[0]
    assert (native.status, codes(native), native.adapter.description) == (status, found, "Some GPU (rev 2)")
    assert (native.placement.on_provider, native.placement.on_cpu) == (layers, 3 - layers)


def test_the_users_own_limit_decides(run, wrapped, tiny, tmp_path):
    damaged = gguf_models.tiny(tmp_path / "damaged.gguf", damaged="blk.0.ffn_up")
    server = wrapped(gpu_layers=3, gpu_model=damaged)
    assert not run(tiny, ["native"], server=server, tokens=2, atol=0.01).ok
    assert run(tiny, ["native"], server=server, tokens=2, atol="logprobs=50").ok


@pytest.mark.parametrize(("fate", "code"), [("dies", "crash"), ("hangs", "timeout")])
def test_a_server_that_fails_costs_its_own_target_alone(run, wrapped, tiny, fate, code):
    result = run(tiny, ["native", "cpu"], server=wrapped(gpu_layers=3, fate=fate), tokens=30, timeout=5)
    native = steps(result)
    assert (native[0].status, native[-1].status, codes(native[-1])) == ("match", "error", [code])
    assert {step.outputs[0].status for step in steps(result, 1)} == {"match"}


def test_a_reference_that_dies_is_no_pass(run, wrapped, tiny):
    result = run(tiny, ["cpu"], server=wrapped(fate="dies"), tokens=60)
    assert (result.exit_code, codes(result.targets[0])) == (3, ["crash", "no-reference"])


def test_no_server_outlives_a_parity_that_is_killed(wrapped, tiny):
    command = ["generate", tiny, "--prompt", "a", "-t", "cpu", "--llama-server", wrapped(fate="hangs")]
    with subprocess.Popen([sys.executable, "-m", "parity", *map(str, command)]) as process:
        assert eventually(lambda: wrapped.pids.exists() and wrapped.pids.read_text())
        process.kill()


def test_no_server_at_all_is_untestable_with_the_install_command(run, tiny, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    result = run(tiny, ["native", "cpu"], server=None)
    assert result.exit_code == 3
    assert all("conda install -c conda-forge llama.cpp" in each.findings[0].fix for each in result.targets)


def test_a_model_too_big_for_the_browser_is_refused_before_anything_starts(run, tiny, tmp_path):
    big = tmp_path / "big.gguf"
    with big.open("wb") as file:
        file.write(tiny.read_bytes())
        file.truncate(2**31 + 1)
    (web,) = run(big, ["web"]).targets
    assert (web.status, codes(web)) == ("untestable", ["wasm-memory"])
    assert "llama-gguf-split" in web.findings[0].fix


def test_the_context_limits_the_prompt_and_the_text(run, wrapped, tiny):
    with pytest.raises(UsageError, match="too long: it has 302 tokens, and the model's context holds 256"):
        run(tiny, ["cpu"], prompt="x" * 300)
    result = run(tiny, ["native"], server=wrapped(gpu_layers=3), prompt="x" * 251)
    assert (result.verdict, len(steps(result))) == ("match", 3)
    assert "room for 3 of the 8" in result.cases[-1].notes[0]


@pytest.mark.parametrize("has_server", [True, False])
def test_an_unknown_architecture_is_named(run, server, tmp_path, has_server):
    model = gguf_models.tiny(tmp_path / "new.gguf", architecture="novel")
    with pytest.raises(UsageError, match="unknown architecture, 'novel'"):
        run(model, ["cpu"], server=server if has_server else tmp_path / "absent")


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda data: b"", "cut short"),
        (lambda data: data[:3000], "cut short"),
        (lambda data: data[:-100], "cut short"),
        (lambda data: b"<html>" + data, "no GGUF file"),
        (lambda data: b"GGUF\x09" + data[5:], "version 9"),
        (lambda data: data.replace(b"ggml.tokens", b"ggml.tokenz"), "no vocabulary"),
        (lambda data: data.replace(b"blk.1.ffn_up", b"blk.1.ffn_xx"), "cannot load .*blk.1.ffn_up"),
    ],
)
def test_a_spoilt_file_gets_one_message(run, tiny, tmp_path, spoil, message):
    (tmp_path / "bad.gguf").write_bytes(spoil(tiny.read_bytes()))
    with pytest.raises(UsageError, match=message):
        run(tmp_path / "bad.gguf", ["cpu"])


def test_a_server_that_exits_before_it_has_said_why_is_asked_again(run, wrapped, tiny, tmp_path):
    (tmp_path / "bad.gguf").write_bytes(tiny.read_bytes().replace(b"blk.1.ffn_up", b"blk.1.ffn_xx"))
    with pytest.raises(UsageError, match=r"cannot load .*blk\.1\.ffn_up"):
        run(tmp_path / "bad.gguf", ["cpu"], server=wrapped(mute_starts=2))


@pytest.mark.parametrize("target", ["winml", "web:jsep", "native:openvino"])
def test_a_target_that_runs_only_onnx_is_refused(run, tiny, target):
    with pytest.raises(UsageError, match=r"a \.gguf"):
        run(tiny, [target])


def test_check_points_to_generate(checker, tiny):
    with pytest.raises(UsageError, match="parity generate"):
        checker.check(tiny)


@pytest.mark.slow
def test_webgpu_runs_every_layer_in_firefox_on_lavapipe(server, tiny, lavapipe):
    with parity.Checker(["web"], browser="firefox") as firefox:
        result = generate(engine_of(firefox), tiny, PROMPT, 4, server)
    web = steps(result)[0]
    assert (result.ok, web.placement.on_provider, web.placement.on_cpu) == (True, 3, 0)


@pytest.mark.slow
@pytest.mark.parametrize("weights", ["F16", "Q4_0"])
def test_smollm2_passes_for_32_tokens(run, tmp_path, weights):
    model = gguf_models.smollm2(tmp_path / "smollm2.gguf", weights)
    for prompt in ("The capital of France is", "日本の首都はどこですか🗼"):
        result = run(model, ["web:wasm"], prompt=prompt, tokens=32)
        assert result.ok and len(steps(result)) == 32
        if weights == "F16" and "France" in prompt:  # The conversion is right, too. At four bits it forgets this.
            assert "Paris" in result.generation.texts[1].text
