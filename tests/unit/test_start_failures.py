"""What the words of a failed start-up are taken for, and the advice that each form gets."""

import pytest

from parity.diagnose.findings import explain
from parity.records.jobs import Event

WRAPPED = "Error: no available backend found. ERR: "
ECHO = ", [cpu] Error: previous call to 'initWasm()' failed."


@pytest.mark.parametrize(
    ("errors", "code"),
    [
        ("[webgpu] backend not found.", "backend-unavailable"),
        (
            "[webnn] Error: WebNN is not supported in current environment, [webgl] backend not found.",
            "backend-unavailable",
        ),
        ("[wasm] Error: WebAssembly SIMD is not supported in the current environment." + ECHO, "backend-unavailable"),
        ("[wasm] TypeError: something new" + ECHO, "unknown"),
        ("[webnn] backend not found., [wasm] TypeError: something new", "unknown"),
        ("[webnn] backend not found., [wasm] RangeError: Out of memory", "wasm-memory"),
        ("[wasm] RangeError: WebAssembly.Memory(): could not allocate memory", "wasm-memory"),
        ("[wasm] RuntimeError: Aborted(InternalError: out of memory)", "wasm-memory"),
        (
            "[webgpu] SecurityError: Script at 'https://cdn/a.mjs' cannot be accessed from origin 'x'.",
            "cross-origin-worker",
        ),
    ],
)
def test_only_a_missing_provider_gets_the_advice_to_name_another(errors, code):
    (finding,) = explain([Event("thrown", WRAPPED + errors)])
    assert finding.code == code
    assert ("executionProviders" in finding.fix) == (code == "backend-unavailable")
    assert "smaller model" not in finding.fix


@pytest.mark.parametrize(
    ("blocked", "advice"),
    [
        ("script-src blocked wasm-eval", "'wasm-unsafe-eval'"),
        ("script-src-elem blocked https://cdn.example/ort-wasm-simd-threaded.mjs", "wasmPaths"),
        ("connect-src blocked https://cdn.example/ort-wasm-simd-threaded.wasm", "wasmPaths"),
        ("worker-src blocked blob", "proxy off"),
        ("connect-src blocked https://models.example/model.onnx", "model's origin"),
    ],
)
def test_the_advice_on_a_policy_is_about_what_it_blocked(blocked, advice):
    events = [
        Event("note", f"Content Security Policy: {blocked}"),
        Event("thrown", WRAPPED + "[webgpu] [object Event]"),
    ]
    (finding,) = explain(events)
    assert (finding.code, advice in finding.fix) == ("csp", True)
    assert ("wasm-unsafe-eval" in finding.fix) == ("wasm-eval" in blocked)
