"""`parity watch` on apps of several kinds, and `--capture`. test_failures.py has a page for each failure."""

import socket
import urllib.error
import urllib.request

import numpy as np
import onnx
import pytest
import tools
from support import CPU_ONLY, build, codes, gguf_models, printed_command, run_cli, valid_json
from support.wasm_modules import module
from support.watching import APPS, app_files, browser, flagged, serving, watched, write_folder

from parity.records.errors import UsageError
from parity.records.options import Machine
from parity.targets import npm
from parity.targets.web.loop import Loop
from parity.targets.web.site import Site
from parity.targets.web.visit import Plan
from parity.workflows.apps.watch import watch

ON_GPU = {"executionProviders": ["webgpu"], "preferredOutputLocation": "gpu-buffer"}
OWN_BUILD = {"index.html": APPS / "own_build" / "index.html", "app.wasm": module()}
# Shape and Gather go to the CPU, as they do in every healthy transformer.
WITH_SHAPES = """g (float[a,b] x) => (float[c,d] y) {
    shape = Shape(x)  last = Gather(shape, one)  wanted = Concat<axis=0>(last, rest)
    added = Add(x, w)  y = Reshape(added, wanted)
}"""


def stored(case, number, name):
    return onnx.numpy_helper.to_array(onnx.load_tensor(case / f"test_data_set_{number}" / f"{name}_0.pb"))


def test_the_command_serves_a_folder_clicks_and_captures_what_check_then_passes(tmp_path):
    model = build(WITH_SHAPES, one=[1], rest=[-1], w=np.ones((2, 4), np.float32))
    weights = model.graph.initializer[2].raw_data
    onnx.external_data_helper.set_external_data(model.graph.initializer[2], "weights.bin", 0, len(weights))
    model.graph.initializer[2].ClearField("raw_data")
    options = {"executionProviders": ["webgpu"], "externalData": ["weights.bin"]}
    files = app_files(model, options=options, worker="module", button=True, runs=2, release=True)
    folder = write_folder(tmp_path / "my app", files | {"weights.bin": weights})
    (tmp_path / "cases" / "model_1").mkdir(parents=True)

    done = run_cli("watch", folder, "--click", "#go", "--capture", tmp_path / "cases", "--json", "-")
    told = valid_json(done.stdout)
    assert (done.returncode, told["kind"], told["ran_on_gpu"]) == (0, "watch", True), done.stderr
    assert {finding["severity"] for finding in told["findings"]} <= {"info"}
    (session,) = told["sessions"]
    assert (session["scope"], session["runs"]) == ("worker /worker.js", 2)
    assert {node["reason"] for node in session["placement"]["cpu_nodes"]} == {"shape arithmetic"}

    case = tmp_path / "cases" / "model_2"
    assert told["captured"] == [{"path": str(case), "data_sets": 2}]
    assert [each["runs"] for each in told["judged"]] == [[1, 2]]
    assert stored(case, 1, "input").ravel().tolist() == list(range(-2, 6))
    checked = run_cli(*printed_command(done.stderr, "check"), "-t", "native", "--json", "-")
    targets = [target for each in valid_json(checked.stdout)["cases"] for target in each["targets"]]
    assert [(each["spec"], each["status"]) for each in targets] == [("native", "match"), ("captured", "match")] * 2


def test_tensors_in_gpu_buffers_are_captured_and_disposing_of_them_is_healthy(checker, tmp_path):
    files = app_files(options=ON_GPU, gpuInput="sound", runs=10, worker="blob")
    result = watched(browser(checker), files, capture=tmp_path)
    assert (flagged(result), result.ran_on_gpu, result.dispatches) == ([], True, 10)
    for number in (0, 9):
        x = np.arange(8).reshape(2, 4) - 3 + number
        np.testing.assert_array_equal(stored(tmp_path / "model_1", number, "input"), x)
        np.testing.assert_array_equal(stored(tmp_path / "model_1", number, "observed"), np.maximum(x, 0))


def test_a_page_that_asked_for_webgpu_and_ran_on_the_cpu_is_an_error(checker):
    result = watched(browser(checker), app_files(CPU_ONLY))
    assert (result.ok, result.ran_on_gpu, flagged(result)) == (False, False, [("cpu-fallback", "error")])
    assert "Hardmax 'hardmax'" in result.findings[0].message


def test_a_build_of_the_users_own_is_told_when_it_never_asks_for_its_provider(checker):
    idle = watched(browser(checker), OWN_BUILD, quiet=0.4)
    assert (flagged(idle), idle.ran_on_gpu) == ([("provider-not-requested", "warning")], False)
    working = watched(browser(checker), OWN_BUILD, clicks=("text=Use the GPU",), judge=checker)
    assert "values-not-judged" in codes(working)
    assert (flagged(working), working.ran_on_gpu, working.dispatches) == ([], True, 1)


@pytest.mark.linux
def test_wllamas_silent_drop_to_wasm_is_recognised_without_its_log(checker, tmp_path, cli):
    package = npm.package("@wllama/wllama", "3.13.0", r"package\.json|esm/index\.js|esm/wasm/wllama\.wasm") / "esm"
    gguf_models.tiny(tmp_path / "model.gguf")
    files = [APPS / "wllama" / "index.html", package / "index.js", package / "wasm" / "wllama.wasm"]
    with serving({path.name: path for path in (*files, tmp_path / "model.gguf")}) as url:
        result = watch(browser(checker), url, Machine(adapter="swiftshader"), Plan(quiet=0.8))
    assert (flagged(result), result.ran_on_gpu) == ([("shader-f16", "error")], False)
    assert result.runtimes == ("llama.cpp (wllama)",)
    advised = printed_command(result.findings[0].fix, "generate", MODEL=tmp_path / "model.gguf", TEXT="once")
    done = cli(*advised, "--tokens=2", "--llama-server", tools.program("llama.cpp", "llama-server"))
    assert done.returncode == 0, done.stdout + done.stderr


def test_the_probe_changes_nothing_that_a_page_can_tell(checker):
    result = watched(browser(checker), {"index.html": APPS / "plain" / "unchanged.html"}, timeout=20)
    assert codes(result) == ["no-inference"]


def test_bad_input_gets_one_message(checker, tmp_path):
    def refused(where, said, **plan):
        with pytest.raises(UsageError, match=said):
            watch(browser(checker), str(where), Machine(), Plan(**plan))

    refused(tmp_path, "no index.html")
    refused(tmp_path / "absent", "no such folder")
    refused("http://", "not a valid URL")
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        refused(f"127.0.0.1:{deaf.getsockname()[1]}", "does not answer.*REFUSED")
    with serving({"index.html": b"<p>"}) as url:
        refused(f"{url}absent", "status 404")
        refused(url, "Cannot click '#go'", clicks=("#go",), quiet=0.1, timeout=1.5)


def test_a_served_folder_needs_its_host_name_and_keeps_to_itself(checker, tmp_path):
    write_folder(tmp_path, {"site/index.html": b"page", "beside.txt": b"private"})
    loop, site = browser(checker).get(Loop, Loop), Site(tmp_path / "site")
    host = loop.call(site.start()).removeprefix("http://")

    def status(path, host_header):
        request = urllib.request.Request(f"http://127.0.0.1:{host.split(':')[1]}/{path}", headers={"Host": host_header})
        try:
            with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as response:
                return response.status
        except urllib.error.HTTPError as error:
            with error:
                return error.code

    try:
        assert [status("", host), status("", "localhost"), status("..%2Fbeside.txt", host)] == [200, 403, 404]
    finally:
        loop.call(site.stop())
