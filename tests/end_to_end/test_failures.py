"""Every code of the catalogue, provoked in a real browser or worker."""

import numpy as np
import onnx
import psutil
import pytest
from support import CPU_ONLY, RELU, build, codes
from support.watching import GLUE, WASM, Typed, app_files, browser, dist, flagged, watched, way_files

from parity.diagnose.builds import inspect_file
from parity.diagnose.catalogue import CATALOGUE
from parity.diagnose.findings import diagnose
from parity.records.errors import UsageError
from parity.records.jobs import Event, SessionOptions
from parity.targets import npm

JSEP = "ort.all.min.mjs"
HTML = Typed(b"<!doctype html><title>Home</title>", "text/html")
HALF = "g (float16[4] x) => (float16[4] y) { y = Relu(x) }"
SPLIT = "g (float[12] x) => ({}) {{ {} = Split<num_outputs=12>(x) }}".format(
    ", ".join(f"float[1] y{n}" for n in range(12)), ", ".join(f"y{n}" for n in range(12))
)
PROVOKED = {"wrong-values", "values-not-judged"}  # These two in test_watch.py.
PROVOKED |= {"threads-never-start", "cross-origin-worker", "memory-kept"}  # In upstream/test_reported_apps.py.
PROVOKED |= {"network"}  # In test_export.py.


def provokes(*provoked):
    PROVOKED.update(provoked)
    return lambda test: test


def cases(*rows):
    """Each row begins with the code that it provokes."""
    PROVOKED.update(row[0] for row in rows)
    return [pytest.param(*row, id=row[0]) for row in rows]


def slow(rows):
    return [pytest.param(*row.values, id=row.id, marks=pytest.mark.slow) for row in rows]


def checked(checker, model, target="web", inputs=None, **options):
    proto = build(model) if isinstance(model, str) else model
    return checker.check(proto, inputs, targets=[target], replay="never", runs=1, **options).targets[0]


def tiled(times):
    text = "g (float[2,4] x) => (float[1,4] y) { big = Tile(x, times) y = Gather(big, first) }"
    return build(text, times=[times, 1], first=[0])


def with_weights_elsewhere():
    model = build("g (float[2,4] x) => (float[2,4] y) { y = Add(x, w) }", w=np.ones((2, 4), np.float32))
    onnx.external_data_helper.set_external_data(model.graph.initializer[0], "weights.bin", 0, 32)
    model.graph.initializer[0].ClearField("raw_data")
    return model


def evidence_of(result):
    return " ".join(result.findings[0].evidence)


REPORTED = cases(
    ("asyncify-missing", "Failed to create wgpu::Instance"),
    ("error-scope-device", "Cannot read properties of undefined (reading 'pushErrorScope')"),
)


@pytest.mark.parametrize(("code", "message"), REPORTED)
def test_check_explains_the_failures_of_a_build_that_links_the_runtime(checker, code, message):
    target = checked(checker, RELU, fault=code)
    assert (target.status, codes(target)[0]) == ("error", code)
    assert message in evidence_of(target)


@pytest.mark.parametrize(("code", "message"), REPORTED)
def test_watch_explains_them_even_where_the_app_swallows_the_error(checker, code, message):
    result = watched(browser(checker), app_files(swallow=True), fault=code)
    assert flagged(result) == [(code, "error")]
    assert message in evidence_of(result)


def test_a_thrown_address_is_decoded_into_its_message(checker):
    target = checked(checker, RELU, "web@1.23.2", fault="asyncify-missing")
    assert codes(target)[0] == "asyncify-missing"
    assert evidence_of(target)[0].isdigit() and "Failed to create wgpu::Instance" in evidence_of(target)


def test_the_error_that_a_jspi_build_turns_into_a_trap_is_read_on_its_way(checker):
    target = checked(checker, RELU, "web:jspi", fault="error-scope-device")
    assert (codes(target)[0], target.findings[0].echoes) == ("error-scope-device", ("RuntimeError: unreachable",))


@pytest.mark.parametrize(
    ("code", "target", "status"),
    cases(
        ("no-webgpu", "web", "untestable"),
        ("no-adapter", "web", "untestable"),
        ("jspi-missing", "web:jspi", "untestable"),
        ("device-lost", "web", "error"),
        ("shader-compile", "web", "error"),
    ),
)
def test_a_fault_is_diagnosed_from_its_evidence(checker, code, target, status):
    found = checked(checker, RELU, target, fault=code)
    assert (found.status, flagged(found)) == (status, [(code, "error")])


@provokes("fault-not-provoked")
def test_a_fault_that_cannot_happen_or_does_not_exist_is_said_so(checker):
    assert flagged(checked(checker, RELU, "web:wasm", fault="device-lost")) == [("fault-not-provoked", "warning")]
    with pytest.raises(UsageError, match="Did you mean 'device-lost'"):
        checked(checker, RELU, fault="device-loss")


@provokes("shader-f16", "software-adapter")
@pytest.mark.linux
def test_zeros_from_a_shader_that_needs_float16_are_no_result(checker):
    target = checked(checker, HALF, "web:jsep", adapter="swiftshader")
    assert (target.status, codes(target)) == ("untestable", ["shader-f16", "software-adapter"])
    assert "--adapter lavapipe" in target.findings[0].fix and target.findings[0].echoes


@pytest.mark.parametrize(
    ("code", "model", "target"),
    cases(
        ("model-version", build(RELU, opset=27), "web"),
        ("unsupported-type", "g (double[4] x) => (double[4] y) { y = Add(x, x) }", "web"),
        ("cpu-fallback", CPU_ONLY, "web"),
    ),
)
def test_a_model_that_the_runtime_cannot_run_is_explained(checker, code, model, target):
    assert flagged(checked(checker, model, target))[0] == (code, "error")


@provokes("storage-buffers", "buffer-limit")
@pytest.mark.linux
def test_values_that_come_back_while_the_device_reports_an_error_are_no_pass(checker):
    target = checked(checker, SPLIT, "web:jsep", adapter="software")  # A GPU may allow more.
    assert (target.status, flagged(target)) == ("error", [("storage-buffers", "error")])
    result = watched(browser(checker), app_files(tiled(48 * 2**20), bundle=JSEP), adapter="software")
    assert (flagged(result), "other-adapter" in codes(result)) == ([("buffer-limit", "error")], True)


@provokes("no-browser", "no-provider")
def test_what_the_machine_lacks_is_named(checker, tmp_path):
    assert codes(checked(checker, RELU, browser=str(tmp_path / "chrome"))) == ["no-browser"]
    assert codes(checked(checker, RELU, "native:qnn")) == ["no-provider"]


MISSHAPEN = build("g (float[a,b] x) => (float[a,b] y) { [add] y = Add(x, w) }", w=np.ones(3, np.float32))
CAPTURING = {"executionProviders": [{"name": "webgpu"}], "enableGraphCapture": True}


@pytest.mark.parametrize(
    ("code", "files"),
    cases(
        ("asset-missing", lambda: app_files() | {WASM: None}),
        ("html-as-wasm", lambda: app_files() | {WASM: HTML}),
        ("mime-type", lambda: app_files() | {GLUE: Typed(dist() / GLUE[4:], "application/octet-stream")}),
        ("wasm-variant", lambda: app_files() | {WASM: dist() / "ort-wasm-simd-threaded.jspi.wasm"}),
        ("wasm-version", lambda: app_files() | {name: dist("1.23.2") / name[4:] for name in (WASM, GLUE)}),
        (
            "provider-dropped",
            lambda: app_files(bundle="ort.wasm.min.mjs", options={"executionProviders": ["webgpu", "wasm"]}),
        ),
        ("external-data", lambda: app_files(with_weights_elsewhere())),
        ("graph-capture", lambda: app_files(options=CAPTURING)),
        ("concurrent-run", lambda: app_files(bundle=JSEP, together=True)),
        ("load-error", lambda: app_files() | {"model.onnx": build(RELU).SerializeToString()[:-9]}),
        ("kernel-error", lambda: app_files(MISSHAPEN)),
        ("validation-error", lambda: app_files(gpuInput="unbindable")),
        ("wasm-memory", lambda: app_files(tiled(2**27 - 2**10), bundle="ort.wasm.min.mjs", options={})),
        ("unknown", lambda: app_files(bug=True)),
    ),
)
def test_a_broken_page_gets_its_root_cause_alone(checker, code, files):
    result = watched(browser(checker), files())
    assert flagged(result) == [(code, "error")]
    assert result.findings[0].evidence and result.findings[0].fix


RELEASES_ITS_DEVICE = "1.25.0-dev.20260228-6e72d31970"
MISTAKES = cases(
    ("input-transferred", "feedTwiceByProxy", {}),
    ("tensor-location", "readGpuData", {}),
    ("device-released", "createAfterRelease", {"release": RELEASES_ITS_DEVICE}),
    ("validation-error", "bringOwnDevice", {"bundle": JSEP}),
    ("service-worker-import", "useServiceWorker", {}),
)
BAD_CALLS = cases(
    ("bad-call", "feedWrongShape", {}),
    ("backend-unavailable", "askFor", {"providers": ["webnn"], "bundle": JSEP}),
)
RELATIVES = cases(
    ("input-transferred", "feedWhatWasTransferred", {}),
    ("tensor-location", "feedDisposed", {}),
    ("backend-unavailable", "askFor", {"providers": ["webgpu"], "bundle": "ort.wasm.min.mjs"}),
)


@pytest.mark.parametrize(("code", "way", "app"), MISTAKES + BAD_CALLS + slow(RELATIVES))
def test_what_the_runtime_throws_at_an_app_counts_though_the_app_hides_it(checker, code, way, app):
    assert flagged(watched(browser(checker), way_files(way, **app))) == [(code, "error")]


@pytest.mark.slow
@pytest.mark.parametrize(("code", "way", "app"), MISTAKES)
def test_an_app_that_takes_the_findings_advice_is_healthy(checker, code, way, app):
    result = watched(browser(checker), way_files(way, mended=True, **app), judge=checker)
    assert (flagged(result), result.ran_on_gpu, result.judged[0].result.verdict) == ([], True, "match")


@provokes("runtime-too-old")
def test_a_runtime_that_calls_what_the_browser_has_removed_is_too_old(checker):
    names = ("esm/ort.webgpu.min.js", "ort-wasm-simd.jsep.wasm")
    old = npm.package("onnxruntime-web", "1.18.0", rf"package\.json|dist/({'|'.join(names)})") / "dist"
    files = way_files("askFor", providers=["webgpu"], bundle=names[0], wasmPaths="/ort/")
    result = watched(browser(checker), files | {f"ort/{name}": old / name for name in names})
    assert flagged(result) == [("runtime-too-old", "error")]


@provokes("shader-compiler")
def test_a_missing_shader_compiler_of_direct3d_is_no_missing_adapter():
    said = ["Failed to get a WebGPU device: DynamicLib.Open: dxil.dll Windows Error: 87", "No supported adapters"]
    assert [each.code for each in diagnose([Event("thrown", text) for text in said], None)] == ["shader-compiler"]


@provokes("csp")
def test_a_policy_that_blocks_wasm_does_not_block_the_evidence(checker):
    result = watched(browser(checker), app_files(), headers={"Content-Security-Policy": "default-src 'self'"})
    assert flagged(result) == [("csp", "error")]


@provokes("provider-not-requested", "not-isolated", "unseen-scope")
def test_what_a_page_survives_is_a_warning(checker):
    files = app_files(options={}, wasm={"numThreads": 4}, worklet=True)
    result = watched(browser(checker), files | {WASM: Typed(dist() / WASM[4:], "application/octet-stream")})
    assert (result.ok, result.ran_on_gpu) == (True, False)
    assert codes(result)[:4] == ["mime-type", "not-isolated", "provider-not-requested", "unseen-scope"]
    for advice in ('AppendExecutionProvider("WebGPU")', "executionProviders", "disable_cpu_ep_fallback"):
        assert advice in result.findings[2].fix
    assert "AudioWorklet" in result.findings[3].evidence[0]


@provokes("memory-growth")
@pytest.mark.parametrize(("generations", "steps", "leak"), [(5, 4, "generation"), (1, 8, "step"), (3, 6, None)])
def test_a_growing_cache_is_a_leak_only_where_it_is_not_disposed_of(checker, generations, steps, leak):
    grows = "g (float[n,4] x) => (float[m,4] y) { y = Concat<axis=0>(x, x) }"
    result = watched(browser(checker), way_files("generate", grows, generations=generations, steps=steps, leak=leak))
    assert (flagged(result), result.sessions[0].runs) == (
        [("memory-growth", "warning")] * bool(leak),
        generations * steps,
    )


@provokes("timeout")
def test_a_frozen_page_ends_at_the_timeout_with_what_it_said(checker):
    page = b"<script>console.warn('will not work unless you enable crossOriginIsolated mode'); for (;;);</script>"
    result = watched(browser(checker), {"index.html": page}, timeout=3, quiet=2)
    assert flagged(result) == [("timeout", "error"), ("not-isolated", "warning")]


@provokes("no-inference")
def test_a_page_that_waits_for_its_user_is_no_failure(checker):
    result = watched(browser(checker), app_files(button=True), wait=0.3)
    assert (result.ok, result.ran_on_gpu, codes(result)) == (True, None, ["no-inference"])


@provokes("crash")
def test_a_worker_that_dies_is_a_crash(checker):
    checked(checker, RELU, "cpu")
    target = checker._engine.pool.get("cpu", checker._engine.options)
    worker = psutil.Process(target._worker._process.pid)
    worker.kill()
    run = target.load(checker._engine.read(build(CPU_ONLY).SerializeToString(), None).files, SessionOptions())
    assert [finding.code for finding in diagnose(run.events, None)] == ["crash"]


@provokes("thread-bound-device")
def test_inspect_tells_whose_the_device_of_a_build_with_threads_is_and_a_check_of_it_does_not(checker):
    assert codes(inspect_file(dist() / "ort-wasm-simd-threaded.asyncify.wasm")) == ["thread-bound-device"]
    target = checked(checker, RELU, f"web@{dist()}")
    assert (target.status, "thread-bound-device" in codes(target)) == ("match", False)


def test_every_code_is_provoked_here():
    assert set(CATALOGUE) == PROVOKED
