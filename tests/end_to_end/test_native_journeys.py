"""The native side as users run it, in a folder with spaces and accents. build_scripts/wine.py runs this on Windows."""

import contextlib
import ctypes
import os
import re
import signal
import subprocess
import sys
import time
import urllib.request
from pathlib import Path

import environment
import onnx
import psutil
import pytest
from support import RELU, build, leaky_case, save, valid_json
from support.processes import children, having, survivors

pytestmark = pytest.mark.slow

WINDOWS = sys.platform == "win32"
WINE = WINDOWS and hasattr(ctypes.windll.ntdll, "wine_get_version")
VULKAN = ["--ep-options", "dawnBackendType=Vulkan"] * WINE  # Wine has no Direct3D 12 that Dawn can use.
NATIVE = ["-t", "native", *VULKAN]
SETTLE = 15  # Seconds for workers to start, and to get into their job.
NAME = "nœud 節点"
ENDLESS = """g (float[2] x) => (float[2] y) {
    trips = Constant<value_int=1000000000000>()
    y = Loop(trips, , x) <body = step (int64 i, bool go, float[2] a) => (bool on, float[2] b) {
        on = Identity(go)
        b = Sin(a)
    }>
}"""
# A console's Ctrl-C goes to every process on it, so another process joins it to send one.
PRESS_CTRL_C = """
import ctypes, sys
kernel = ctypes.windll.kernel32
kernel.FreeConsole()
assert kernel.AttachConsole(int(sys.argv[1])) and kernel.SetConsoleCtrlHandler(None, True)
assert kernel.GenerateConsoleCtrlEvent(0, 0)
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    here = tmp_path / "modèles d'été 模型"
    leaky_case(here / "faulty case")
    model = build("g (float[2,4] x) => (float[2,4] y) { a = Neg(x)\n b = Hardmax(a)\n y = Relu(b) }")
    model.graph.node[1].name = NAME
    onnx.save(model, here / "modèle 1.onnx")
    (here / "temp").mkdir()
    monkeypatch.setenv("TMPDIR", str(here / "temp"))
    monkeypatch.chdir(here)
    return here


def python(*arguments):
    return subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True, errors="replace")


def parity(*arguments, exits=0):
    done = python("-m", "parity", *arguments, "--json", "résultat.json")
    assert done.returncode == exits, done.stdout + done.stderr
    return valid_json(Path("résultat.json").read_text("utf-8"))


def only_target(document):
    (target,) = document["cases"][0]["targets"]
    return target


@contextlib.contextmanager
def started(*arguments):
    """In a terminal of its own. It prints to a file, since under Wine an orphan can hold a pipe open for ever."""
    alone = {"creationflags": subprocess.CREATE_NEW_CONSOLE} if WINDOWS else {"start_new_session": True}
    with Path("printed").open("wb") as file:
        command = [sys.executable, *arguments]
        process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=file, stderr=file, **alone)
    try:
        yield process
    finally:
        process.kill()
        process.wait()


def printed():
    return Path("printed").read_text(errors="replace")


def once(process, condition):
    deadline = time.monotonic() + 200
    while not (found := condition()):
        assert process.poll() is None and time.monotonic() < deadline, printed()
        time.sleep(0.5)
    return found


def has_a_worker(process):
    with contextlib.suppress(psutil.Error):
        return having("worker.py", children(process))


def press_ctrl_c(process):
    workers = children(process)
    if WINDOWS:
        subprocess.run([sys.executable, "-c", PRESS_CTRL_C, str(process.pid)], check=True)
    else:
        os.killpg(process.pid, signal.SIGINT)
    process.wait(timeout=30)
    assert survivors(workers - {*having("/desktop", workers)}, 10) == []  # The first console starts Wine's.
    assert "Traceback" not in printed()


def test_check_passes_and_names_the_cpu_node_and_the_true_adapter(folder):
    target = only_target(parity("check", folder / "modèle 1.onnx", *NATIVE, "--html", "café.html"))
    assert (target["status"], [node["node"] for node in target["placement"]["cpu_nodes"]]) == ("match", [NAME])
    assert NAME in Path("café.html").read_text("utf-8")
    if WINE:  # Whose DXGI lists an NVIDIA card that is not there.
        assert ("SwiftShader" in target["adapter"]["description"], target["adapter"]["software"]) == (True, True)
        refused = only_target(parity("check", "modèle 1.onnx", *NATIVE, "--adapter", "hardware", exits=3))
        assert refused["findings"][0]["code"] == "no-adapter"


def test_a_wildcard_is_expanded_in_a_path_on_windows_and_never_in_a_value(folder):
    (folder / "no such output=1").touch()
    path = "mod*.onnx" if WINDOWS else "modèle 1.onnx"
    assert only_target(parity("check", path, *NATIVE, "--atol", "*=1"))["status"] == "match"


def test_a_culprit_is_named_and_its_reproduction_runs(wrong_kernel):
    (case,) = parity("check", "faulty case", *NATIVE, "--repro", "répro 1", exits=1)["cases"]
    assert [culprit["op"] for culprit in case["culprits"]] == ["LeakyRelu"]
    done = python(next(Path("répro 1").rglob("repro.py")))
    assert done.returncode == 0, done.stderr  # The planted kernel does not reach that script.


def test_a_model_that_does_not_load_gets_the_runtimes_own_words():
    save(Path("inconnu é.onnx"), "g (float[2] x) => (float[2] y) { y = local.Nowhere(x) }")
    target = only_target(parity("check", "inconnu é.onnx", *NATIVE, exits=1))
    assert ("Nowhere" in str(target), "codec" in str(target)) == (True, False), target


def test_analyze_reads_the_runtimes_log_with_its_accents():
    (target,) = parity("analyze", "modèle 1.onnx", *NATIVE)["targets"]
    assert [each["nodes"] for each in target["fallbacks"]] == [[NAME]]
    assert sorted(each["to"] for each in target["crossings"]) == ["cpu", "provider"]


def test_perf_times_the_model_and_its_operators():
    (target,) = parity("perf", "modèle 1.onnx", *NATIVE, "--iterations", "3", "--profile")["targets"]
    assert (target["status"], target["median_ms"] > 0) == ("match", True)
    assert {"Neg", "Hardmax"} <= {each["op"] for each in target["profile"]}


def test_doctor_runs_the_native_side_and_tells_of_a_missing_browser(folder):
    document = parity("doctor", "--browser", folder / "no.exe", *["--adapter", "software"] * WINE, exits=3)
    assert [target["status"] for target in document["targets"]] == ["untestable", "match"]
    assert "no-browser" in [finding["code"] for finding in document["findings"]]


def test_a_baseline_keeps_a_known_failure_green(wrong_kernel):
    arguments = ["check", "faulty case", *NATIVE, "--baseline", "référence.json"]
    parity(*arguments, "--update-baseline")
    assert only_target(parity(*arguments))["status"] == "mismatch"


def test_serve_gives_its_page_and_stops_on_ctrl_c():
    with started("-m", "parity", "serve", "modèle 1.onnx") as process:
        url = once(process, lambda: re.search(r"http://\S+(?=\s)", printed()))[0]
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url) as page:
            assert b"<script" in page.read()
        time.sleep(SETTLE)
        press_ctrl_c(process)


@pytest.mark.parametrize("command", ["check", "perf"])
def test_ctrl_c_ends_a_run_that_hangs_and_its_workers(command):
    save(Path("endless.onnx"), ENDLESS)
    with started("-m", "parity", command, "endless.onnx", "-t", "cpu") as process:
        once(process, lambda: has_a_worker(process))
        time.sleep(SETTLE)
        press_ctrl_c(process)
    assert process.returncode == 130


def test_ctrl_c_through_the_set_up_script_lets_the_program_stop_in_order():
    program = "import time\ntry: print('up', flush=True); time.sleep(99)\nexcept: time.sleep(2); print('tidy')"
    script = f"""
import pathlib, sys
sys.path.insert(0, {str(Path(environment.__file__).parent)!r})
import environment
environment.PYTHON = pathlib.Path(sys.executable)
environment.hand_over("-c", {program!r})
"""
    with started("-c", script) as process:
        once(process, printed)
        press_ctrl_c(process)
    assert (printed().split(), process.returncode) == (["up", "tidy"], 0)


def test_the_plugin_runs_under_xdist(wrong_kernel):
    save(Path("relu.onnx"), RELU)
    options = {"dawnBackendType": "Vulkan"} if WINE else {}
    Path("test_modèles.py").write_text(
        f"def test_right(parity_check):\n    parity_check('relu.onnx', ep_options={options})\n"
        f"def test_wrong(parity_check):\n    parity_check('faulty case', ep_options={options})\n"
    )
    done = python("-m", "pytest", "-n", "2", "--parity-target", "native", "--parity-report", "rapport é")
    assert ("1 failed, 1 passed" in done.stdout, "LeakyRelu" in done.stdout) == (True, True), done.stdout
    report = valid_json(next(Path("rapport é").glob("*.json")).read_text("utf-8"))
    assert {case["name"] for case in report["cases"]} == {"relu.onnx", "faulty case"}
