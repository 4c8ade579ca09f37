"""The failures that `--fault` can provoke (web/probe/faults.js does it), and the web variants that each can hit."""

from __future__ import annotations

from parity.records.errors import unknown_name

_CPP = ("webgpu", "jspi")
_GPU = (*_CPP, "jsep")
FAULTS = {
    "asyncify-missing": _CPP,
    "error-scope-device": _CPP,
    "no-webgpu": _GPU,
    "no-adapter": _GPU,
    "device-lost": _GPU,
    "jspi-missing": ("jspi",),
    "shader-compile": _GPU,
    "validation-error": _GPU,
    "wasm-memory": (*_GPU, "wasm"),
}


def require_fault(code: str | None) -> None:
    if code is not None and code not in FAULTS:
        raise unknown_name("fault", code, FAULTS)
