"""The command as users run it: exit codes, output, and what it leaves behind."""

import json
import os
import re
import signal
import subprocess
import sys
import time

import pytest
from support import (
    CASES,
    NATIVE_0_4,
    RELU,
    ROOT,
    run_cli,
    save,
    valid_json,
)
from support.planted import Kernel
from support.processes import children, having, survivors

from parity.report.terminal import line

ENDLESS = """g (float[4] x) => (float[4] y) <int64 trips = {9000000000000}, bool go = {1}> {
    y = Loop(trips, go, x) <body = step (int64 i, bool c, float[4] v) => (bool d, float[4] w) {
        d = Identity(c) w = Neg(v) }> }"""


def test_the_demo_passes_as_the_readme_shows_it_and_json_is_alone_on_standard_output():
    done = run_cli("demo", "--json", "-")
    assert done.returncode == 0, done.stderr
    assert [case["verdict"] for case in valid_json(done.stdout)["cases"]] == ["match", "mismatch"]
    assert "\x1b" not in done.stderr
    shown = re.search(r"```text\n(.*?)```", (ROOT / "README.md").read_text("utf-8"), re.DOTALL)[1]
    printed = done.stderr.replace("On web: ", "")  # The provider 0.4.0 has the bug too.
    lines = [re.sub(r"^ *\d\. ", "", each) for each in shown.splitlines()]  # And then one step more.
    assert [each for each in lines if each.strip() != "..." and each not in printed] == []


@pytest.mark.parametrize(
    ("spec", "words"), [(NATIVE_0_4, "meets a real bug"), ("native@1.32.0+0.5.0", "parity demo -t native@0.4.0")]
)
def test_the_demo_comes_out_right_whether_or_not_the_provider_has_mended_its_bug(cli, spec, words):
    done = cli("demo", "-t", spec)
    assert (done.returncode, words in done.stdout) == (0, True), done.stdout


def test_the_demo_fails_where_another_node_is_wrong(cli, plant):
    plant(Kernel("Tanh"))
    assert cli("demo", "-t", "native").returncode == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["missing.onnx", "-t", "cpu"], "no such file"),
        (["m.onnx", "-t", "wbe"], "Did you mean 'web'"),
        (["m.onnx", "-t", "web@9.9.9"], "npm has no onnxruntime-web@9.9.9"),
        (["m.onnx", "-t", "web:webgpu@1.21.0"], "really JSEP"),
        (["m.onnx", "-t", "cpu", "--shape", "z=1x4"], "Unknown input 'z'"),
        (["m.onnx", "-t", "cpu", "--atol", "why=1"], "Unknown output 'why'"),
    ],
)
def test_a_wrong_call_gets_one_message_and_exit_2(tmp_path, arguments, message, cli):
    save(tmp_path / "m.onnx", RELU)
    done = cli("check", *arguments, cwd=tmp_path)
    assert (done.returncode, done.stdout, len(done.stderr.splitlines())) == (2, "", 1), done.stderr
    assert message in done.stderr


def test_no_browser_is_untestable_with_the_install_command(tmp_path, cli):
    done = cli("check", CASES / "pow_square", "-t", "web", "--browser", tmp_path / "none")
    assert (done.returncode, "no-browser" in done.stdout, "playwright install" in done.stdout) == (3, True, True)


def test_an_npm_outage_is_untestable_and_caches_nothing(tmp_path):
    nowhere = {
        "PARITY_CACHE": str(tmp_path / "c"),
        "npm_config_cache": str(tmp_path / "n"),
        "npm_config_offline": "true",
    }
    done = run_cli("check", CASES / "pow_square", "-t", "web", "--adapter", "swiftshader", env=os.environ | nowhere)
    assert (done.returncode, "npm could not fetch" in done.stdout) == (3, True), done.stdout + done.stderr
    assert [path for path in (tmp_path / "c" / "npm").iterdir() if path.is_dir()] == []


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.posix
def test_an_interruption_leaves_no_browser_or_worker(tmp_path, number):
    command = [
        sys.executable,
        "-m",
        "parity",
        "check",
        save(tmp_path / "m.onnx", ENDLESS),
        "-t",
        "web:wasm",
        "-t",
        "cpu",
    ]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            while not having("--type=renderer", started := children(process)):
                assert process.poll() is None
                time.sleep(0.3)
            process.send_signal(number)
            _, said = process.communicate(timeout=60)
        finally:
            process.kill()
    assert (process.returncode, "Traceback" in said) == (128 + number, False), said
    assert survivors(started) == []


WHILE_IMPORTING = """
import _imp, os, sys, threading, time
from parity.cli.signals import unwind_on_signals

def import_slowly():
    _imp.acquire_lock()
    held.set()
    time.sleep(0.3)
    os.kill(os.getpid(), int(sys.argv[1]))
    _imp.release_lock()

unwind_on_signals()
held = threading.Event()
threading.Thread(target=import_slowly).start()
held.wait()
try:
    import colorsys
    time.sleep(10)
except BaseException as stop:
    print(repr(stop), _imp.lock_held())
"""


@pytest.mark.parametrize(
    ("number", "stop"), [(signal.SIGINT, "KeyboardInterrupt()"), (signal.SIGTERM, "SystemExit(143)")]
)
@pytest.mark.posix
def test_an_interruption_in_an_import_leaves_other_threads_free_to_import(number, stop):
    done = subprocess.run([sys.executable, "-c", WHILE_IMPORTING, str(int(number))], capture_output=True, text=True)
    assert (done.stdout, done.stderr) == (f"{stop} False\n", "")


def test_names_cannot_colour_or_forge_a_line():
    assert line("[red]a\n\x1b]0;b").plain == r"[red]a\n\x1b]0;b"


def test_help_and_import_load_nothing_heavy():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "parity", "--help"], capture_output=True, text=True
    )
    assert "check" in done.stdout
    assert not re.findall(r"\| +(numpy|onnx|onnxruntime|playwright|aiohttp|jinja2)$", done.stderr, re.MULTILINE)


def test_the_command_reads_the_settings_and_holds_only_typed_names_against_the_model(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    settings = "[tool.parity]\ntargets = ['cpu']\nruns = 1\nshapes = { other = '1x2' }\n"
    (tmp_path / "pyproject.toml").write_text(settings + "[tool.parity.models.'relu.onnx']\ndims = { batch = 7 }")
    save(tmp_path / "relu.onnx", RELU)
    (case,) = json.loads(cli("check", "relu.onnx", "--json", "-").stdout)["cases"]
    assert (case["inputs"][0]["shape"], [target["spec"] for target in case["targets"]]) == ([7, 4], ["cpu"])
    typed = cli("check", "relu.onnx", "--shape", "other=1x2")
    assert typed.returncode == 2
    assert "Unknown input 'other'" in typed.stderr
