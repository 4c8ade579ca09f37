"""The median of `parity perf` beside that of a bare timing loop, natively and in the browser.

usage: perf_medians.py [ROUNDS]. The two take turns, so that a busy spell of the machine meets both.
"""

import json
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import bare
from support import normal, run_cli, save
from support.browsing import chromium, static_host

from parity.targets.web.runtime import resolve

SHAPE, WARMUP, RUNS = (1, 16, 12, 12), 10, 100
MODEL = "g (float[1,16,12,12] x) => (float[1,16,8,8] y) { a = Conv(x, w)\n b = Relu(a)\n y = Conv(b, w) }"


def native_loop(model):
    import onnxruntime as ort
    import onnxruntime_ep_webgpu as webgpu

    ort.register_execution_provider_library("webgpu", webgpu.get_library_path())
    options = ort.SessionOptions()
    options.add_provider_for_devices([d for d in ort.get_ep_devices() if d.ep_name == webgpu.get_ep_name()][:1], {})
    session, feeds, times = ort.InferenceSession(model, options, enable_fallback=False), {"x": normal(*SHAPE)}, []
    for _ in range(WARMUP + RUNS):
        started = time.perf_counter()
        session.run(None, feeds)
        times.append((time.perf_counter() - started) * 1e3)
    return times[WARMUP:]


def bare_median(side, model):
    if side == "native":
        command = [sys.executable, __file__, "--native-loop", model]
        done = subprocess.run(command, env=bare.native_environment(), capture_output=True, check=True)
        return statistics.median(json.loads(done.stdout))
    bundle = f"./dist/{resolve('webgpu', None).bundle.name}"
    settings = {"bundle": bundle, "model": model.name, "shape": SHAPE, "warmup": WARMUP, "runs": RUNS}
    with static_host(model.parent, poor=False) as origin, chromium() as browser:
        page = browser.new_page()
        page.goto(origin)
        loop = page.evaluate_handle("url => import(url)", "/perf_loop.js")
        return statistics.median(loop.get_property("time").evaluate("(time, given) => time(given)", settings))


def our_median(side, model):
    done = run_cli("perf", model, "-t", side, "--warmup", WARMUP, "--iterations", RUNS, "--runs", 1, "--json", "-")
    return json.loads(done.stdout)["targets"][0]["median_ms"]


def main(rounds):
    with tempfile.TemporaryDirectory() as folder:
        model = save(Path(folder, "model.onnx"), MODEL, w=normal(16, 16, 3, 3) / 12)
        shutil.copytree(resolve("webgpu", None).bundle.parent, Path(folder, "dist"))
        shutil.copy(Path(__file__).with_name("perf_loop.js"), folder)
        for side in ("native", "web"):
            pairs = [(our_median(side, model), bare_median(side, model)) for _ in range(rounds)]
            # Other load only ever adds time, so each is taken at its best.
            ours, theirs = map(min, zip(*pairs, strict=True))
            bare.show(f"perf's median on {side} / a bare loop's", ours, theirs, "0.85 to 1.15", "ms")


if __name__ == "__main__":
    if sys.argv[1:2] == ["--native-loop"]:
        print(json.dumps(native_loop(sys.argv[2])))
    else:
        main(int(sys.argv[1]) if sys.argv[1:] else 3)
