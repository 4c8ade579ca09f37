#!/usr/bin/env python3
"""The speed baseline and a second opinion: the throwaway script a user would write without this project.

It runs cases on the bare runtimes. It is no model for the project's code. Without a GPU, the native
target needs the environment that bare.py sets.

usage: plain.py TARGET CASES_DIR OUT.json [--dist DIR] [--only REGEX] [--browser PATH] [--isolate] [--flag F]...
TARGET: cpu | native | webgpu | jspi | jsep | wasm.  A case is DIR/NAME/model.onnx with
test_data_set_0/input_N.pb and, optionally, output_N.pb (else the CPU provider is the reference).
Each case ends as pass, fallback (right, but a node ran on the CPU), wrong, error or skip.
"""

import argparse
import glob
import http.server
import json
import multiprocessing
import os
import re
import shutil
import threading
import time

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
import numpy as np
import onnx
from onnx import numpy_helper

TYPES = {
    "float32",
    "float16",
    "float64",
    "int8",
    "int16",
    "int32",
    "int64",
    "uint8",
    "uint16",
    "uint32",
    "uint64",
    "bool",
}
BUNDLES = {
    "webgpu": "ort.webgpu.min.mjs",
    "jspi": "ort.jspi.min.mjs",
    "jsep": "ort.all.min.mjs",
    "wasm": "ort.wasm.min.mjs",
}
QUIET = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-quic",
    "--no-first-run",
    "--disable-sync",
]
RUN = """async ([bundle, ep, name, feeds]) => {
  const ort = await import('/dist/' + bundle); ort.env.logLevel = 'warning'; ort.env.wasm.numThreads = 1;
  const A = {float32: Float32Array, float16: Uint16Array, float64: Float64Array, int8: Int8Array, int16: Int16Array, int32: Int32Array,
    int64: BigInt64Array, uint8: Uint8Array, uint16: Uint16Array, uint32: Uint32Array, uint64: BigUint64Array, bool: Uint8Array};
  // The first request after the browser starts can come back empty.
  for (let n = 0; ep == 'webgpu' && n < 10 && !(await navigator.gpu.requestAdapter()); n++) await new Promise(r => setTimeout(r, 300));
  let s;
  try {
    s = await ort.InferenceSession.create('/cases/' + name + '/model.onnx', {executionProviders: [ep], logSeverityLevel: 0});
    const f = {};
    for (const [k, t, d] of feeds) f[k] = new ort.Tensor(t, new A[t](await (await fetch('/blob/' + encodeURIComponent(k))).arrayBuffer()), d);
    const o = await s.run(f), meta = [];
    for (const [i, k] of s.outputNames.entries()) {
      const x = o[k].data;
      await fetch('/blob/out' + i, {method: 'PUT', body: new Uint8Array(x.buffer, x.byteOffset, x.byteLength).slice()});
      meta.push([o[k].type, o[k].dims]);
    }
    return {meta};
  } catch (e) { return {error: String(e)}; } finally { await s?.release(); }
}"""

AS_DEVICE = """({limits = {}, without = [], info = {}}) => {
  const request = navigator.gpu.requestAdapter.bind(navigator.gpu);
  const plain = (object) => { const copy = {}; for (const key in object) copy[key] = object[key]; return copy; };
  const set = (object, name, value) => Object.defineProperty(object, name, {value});
  navigator.gpu.requestAdapter = async (options) => {
    const adapter = await request(options);
    if (!adapter) return adapter;
    const own = plain(adapter.limits), named = {...plain(adapter.info), ...info};
    for (const key in limits) if (key in own) own[key] = (key.startsWith('min') ? Math.max : Math.min)(own[key], limits[key]);
    set(adapter, 'limits', own);
    set(adapter, 'features', new Set([...adapter.features].filter((name) => !without.some((part) => name.includes(part.replace(/s$/, ''))))));
    set(adapter, 'info', named);
    const device = adapter.requestDevice.bind(adapter);
    return set(adapter, 'requestDevice', async (wanted) => set(await device(wanted), 'adapterInfo', named));
  };
}"""


def load(case):
    def tensors(kind):
        paths = sorted(glob.glob(f"{case}/test_data_set_0/{kind}_*.pb"), key=lambda p: int(re.findall(r"\d+", p)[-1]))
        return [numpy_helper.to_array(onnx.load_tensor(p)) for p in paths]

    graph = onnx.load(f"{case}/model.onnx", load_external_data=False).graph
    weights = {i.name for i in graph.initializer}
    feeds = dict(zip([i.name for i in graph.input if i.name not in weights], tensors("input"), strict=False))
    return feeds, tensors("output") or on_cpu(case, feeds)


def on_cpu(case, feeds):
    import onnxruntime as ort

    options = ort.SessionOptions()
    options.log_severity_level = 4
    return ort.InferenceSession(f"{case}/model.onnx", options, providers=["CPUExecutionProvider"]).run(None, feeds)


def judge(got, want, on_host):
    worst = 0.0
    for g, w in zip(got, want, strict=False):
        if g.shape != w.shape:
            return {"status": "wrong", "note": f"shape {g.shape}, expected {w.shape}"}
        half = w.dtype == np.float16
        exact = w.dtype.kind in "iub"
        a, b = g.astype("f8"), w.astype("f8")
        ok = (
            g == w
            if exact
            else np.isclose(a, b, rtol=2e-2 if half else 1e-3, atol=1e-2 if half else 1e-3, equal_nan=True)
        )
        if not np.all(ok):
            i = int(np.argmin(np.ravel(ok)))
            return {
                "status": "wrong",
                "note": f"{ok.size - ok.sum()}/{ok.size} off; [{i}] = {g.ravel()[i]}, expected {w.ravel()[i]}",
                "on_cpu": on_host,
            }
        with np.errstate(invalid="ignore"):
            worst = max(worst, float(np.nanmax(np.append(np.abs(a - b).ravel(), 0))))
    return {"status": "fallback" if on_host else "pass", "max_abs": worst}


def relative_l2(got, want):
    """Of the worst output. A wrong shape or a stray NaN is infinitely far."""
    errors = [0.0]
    for g, w in zip(got, want, strict=False):
        finite = np.isfinite(w)
        if g.shape != w.shape or not np.array_equal(np.isfinite(g), finite):
            return float("inf")
        a, b = g[finite].astype("f8"), w[finite].astype("f8")
        errors.append(float(np.linalg.norm(a - b) / (np.linalg.norm(b) or 1)))
    return max(errors)


def native_worker(pipe, target):
    import onnxruntime as ort

    ort.set_default_logger_severity(4)
    if target == "native":
        import onnxruntime_ep_webgpu as ep

        ort.register_execution_provider_library("webgpu", ep.get_library_path())
        devices = [d for d in ort.get_ep_devices() if d.ep_name == ep.get_ep_name()][:1]
    while True:
        try:
            case, feeds = pipe.recv()
        except EOFError:
            return
        try:
            options = ort.SessionOptions()
            options.log_severity_level = 4
            options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
            if target == "native":
                options.add_provider_for_devices(devices, {})
            session = ort.InferenceSession(f"{case}/model.onnx", options, enable_fallback=False)
            host = target == "native" and any(
                g.ep_name.startswith("CPU") for g in session.get_provider_graph_assignment_info()
            )
            pipe.send((session.run(None, feeds), host))
        except Exception as e:
            pipe.send(str(e))


def native_runner(args):
    spawn, live = multiprocessing.get_context("spawn"), []

    def run(case, feeds):
        if live and args.isolate:
            live[1].kill()
            live.clear()
        if not live:
            here, there = spawn.Pipe()
            live[:] = here, spawn.Process(target=native_worker, args=(there, args.target), daemon=True)
            live[1].start()
            there.close()
        live[0].send((case, feeds))
        try:
            if live[0].poll(60):
                return live[0].recv()
            live[1].kill()
            why = "HANG"
        except (EOFError, ConnectionError):
            live[1].join()
            why = f"CRASH exit {live[1].exitcode}"
        live.clear()
        return why

    return run


def web_runner(args):
    from urllib.parse import unquote

    from playwright.sync_api import sync_playwright

    blobs, logs, pages = {}, [], []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            kind, _, rest = unquote(self.path[1:]).partition("/")
            roots = {"dist": args.dist, "cases": args.cases}
            body = (
                blobs[rest]
                if kind == "blob"
                else open(f"{roots[kind]}/{rest}", "rb").read()
                if kind in roots
                else b"<!doctype html>"
            )
            self.send_response(200)
            self.send_header(
                "Content-Type",
                {"mjs": "text/javascript", "wasm": "application/wasm"}.get(rest.rsplit(".")[-1], "text/html"),
            )
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def do_PUT(self):
            blobs[self.path[6:]] = self.rfile.read(int(self.headers["Content-Length"]))
            self.send_response(204)
            self.end_headers()

        def log_message(self, *_):
            pass

    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    browser = (
        sync_playwright()
        .start()
        .chromium.launch(executable_path=args.browser, args=[*QUIET, "--enable-unsafe-webgpu", *args.flag])
    )

    def run(case, feeds):
        if pages and args.isolate:
            pages.pop().close()
        if not pages:
            pages.append(browser.new_page())
            pages[0].on("console", lambda m: logs.append(m.text))
            pages[0].goto(f"http://127.0.0.1:{server.server_port}/")
            if args.device:
                pages[0].evaluate(AS_DEVICE, json.load(open(args.device)))
        logs.clear()
        blobs.clear()
        blobs.update({k: v.tobytes() for k, v in feeds.items()})
        call = [
            BUNDLES[args.target],
            "wasm" if args.target == "wasm" else "webgpu",
            os.path.basename(case),
            [[k, v.dtype.name, v.shape] for k, v in feeds.items()],
        ]
        try:
            reply = pages[0].evaluate(
                f"a => Promise.race([({RUN})(a), new Promise(r => setTimeout(r, 60000, {{error: 'HANG'}}))])", call
            )
        except Exception as e:
            reply = {"error": f"CRASH {e}"}
        if "error" in reply:
            if "Can't create a session" not in reply["error"]:
                pages.pop().close()
            return reply["error"]
        if refused := [line for line in logs if "uncaught WebGPU validation error" in line]:
            return refused[0]
        host = args.target != "wasm" and any("placed on [CPU" in line for line in logs)
        return [np.frombuffer(blobs[f"out{i}"], t).reshape(d) for i, (t, d) in enumerate(reply["meta"])], host

    return run


def main():
    p = argparse.ArgumentParser()
    for name in "target", "cases", "out":
        p.add_argument(name)
    p.add_argument("--dist")
    p.add_argument("--only", default="")
    p.add_argument("--browser", default=shutil.which("chromium"))
    p.add_argument(
        "--isolate", action="store_true", help="a fresh process or page per case: some kernel bugs depend on order"
    )
    p.add_argument("--as", dest="device", help="web only: a JSON file with the adapter's limits, without and info")
    p.add_argument("--flag", action="append", default=[])
    args = p.parse_args()
    run = (web_runner if args.target in BUNDLES else native_runner)(args)
    results, start = {}, time.time()
    for case in sorted(glob.glob(f"{args.cases}/*/model.onnx")):
        case = os.path.dirname(case)
        name = os.path.basename(case)
        if not re.search(args.only, name):
            continue
        try:
            feeds, want = load(case)
            assert all(x.dtype.name in TYPES for x in [*feeds.values(), *want])
        except Exception:
            results[name] = {"status": "skip"}
            continue
        t = time.time()
        reply = run(case, feeds)
        results[name] = (
            {"status": "error", "note": reply[:400]} if isinstance(reply, str) else judge(reply[0], want, reply[1])
        )
        results[name]["s"] = round(time.time() - t, 3)
        if not isinstance(reply, str):
            results[name]["l2"] = relative_l2(reply[0], want)
    json.dump(results, open(args.out, "w"), indent=0)
    counts = {
        s: sum(r["status"] == s for r in results.values()) for s in ("pass", "fallback", "wrong", "error", "skip")
    }
    print(args.target, counts, f"{time.time() - start:.0f} s", flush=True)
    if args.target in BUNDLES:
        os._exit(0)


if __name__ == "__main__":
    main()
