"""What a wasm build contains and how it was linked, from the binary and its glue script."""

from __future__ import annotations

import re
from pathlib import Path

from parity.diagnose.catalogue import CATALOGUE
from parity.diagnose.wasm import Module, WasmError, read_module
from parity.records import file_list
from parity.records.errors import UsageError
from parity.records.inspection import BuildProvider, Inspection
from parity.records.results import Finding

# Source paths and messages, which error reports keep in every build.
_PROVIDER_MARKS: dict[BuildProvider, tuple[bytes, ...]] = {
    "webgpu": (b"webgpu_context.cc", b"Failed to create wgpu::Instance"),
    "jsep": (b"providers/js/", b"providers\\js\\"),
    "cpu": (b"providers/cpu/", b"providers\\cpu\\", b"CPUExecutionProvider"),
}
_VERSION = re.compile(rb"\x00([12]\.\d{1,2}\.\d{1,2})(?=\x00)")
_MAX_GLUE_BYTES = 2**25


def providers_of(module: Module) -> tuple[BuildProvider, ...]:
    return tuple(name for name, marks in _PROVIDER_MARKS.items() if any(mark in module.data for mark in marks))


def version_of(module: Module) -> str | None:
    """The release of ONNX Runtime in the module, found as a string such as "1.24.3" in its data.

    An app may hold a version string of its own. The one with the highest minor number is taken to be the runtime's.
    """
    found = [match.decode() for match in _VERSION.findall(module.data)] if providers_of(module) else []
    return max(found, key=lambda version: int(version.split(".")[1]), default=None)


def release_mismatch(script: str, wasm: str | None) -> Finding | None:
    """A warning if the JavaScript and the wasm file are of different minor releases."""
    if wasm is None or not script[:1].isdigit() or script.split(".")[:2] == wasm.split(".")[:2]:
        return None
    evidence = f"The JavaScript is of release {script}, and the wasm file of {wasm}."
    return CATALOGUE["wasm-version"].finding(evidence, severity="warning")


def inspect_file(path: Path) -> Inspection:
    try:
        data = path.read_bytes()
        module = read_module(data)
        glue, script = _glue_of(path)
    except OSError as error:
        raise UsageError(f"Cannot read {error.filename or path}: {error.strerror}.") from error
    except WasmError as error:
        raise UsageError(f"{path} {error}.") from error
    file_list.reads(path, "the wasm build")
    file_list.reads(glue, "the glue script of the wasm build")
    providers = providers_of(module)
    shows_jspi = _script_uses_jspi(script) if glue else _has_async_imports(module)
    jspi = shows_jspi and not module.asyncify
    findings = []
    if {"webgpu", "jsep"} & set(providers):
        if not (module.asyncify or jspi):
            evidence = f"{path.name} has the WebGPU provider, and neither Asyncify nor JSPI."
            unsure = "" if glue else "No glue script lies beside it, and only that can show JSPI for certain."
            findings.append(CATALOGUE["asyncify-missing"].finding(evidence, likely=not glue, detail=unsure))
        if module.shared_memory:
            findings.append(CATALOGUE["thread-bound-device"].finding())
    return Inspection(
        path=str(path),
        size=len(data),
        asyncify=module.asyncify,
        jspi=jspi,
        threads=module.shared_memory,
        simd=module.simd,
        providers=providers,
        findings=tuple(findings),
        version=version_of(module),
        glue=str(glue) if glue else None,
    )


def _script_uses_jspi(script: bytes) -> bool:
    return re.search(rb"WebAssembly\s*\.\s*(Suspending|promising)\b", script) is not None


def _has_async_imports(module: Module) -> bool:
    """True if it has imports that Emscripten links only with Asyncify or JSPI."""
    return any(name.startswith("__asyncjs__") or name == "_emval_await" for name in module.imports)


def _glue_of(path: Path) -> tuple[Path | None, bytes]:
    """The path and text of the Emscripten script beside a wasm file: one of the same name, else one that names it."""
    same_name = [path.with_suffix(suffix) for suffix in (".mjs", ".js")]
    others = sorted(each for each in path.parent.glob("*.*js") if each.suffix in (".js", ".mjs", ".cjs"))
    quoted_name = re.compile(rb"[\"'`/]%b[\"'`?]" % re.escape(path.name.encode(errors="replace")))
    for candidate in dict.fromkeys((*same_name, *others)):
        if not candidate.is_file() or candidate.stat().st_size > _MAX_GLUE_BYTES:
            continue
        script = candidate.read_bytes()
        if candidate in same_name:
            is_glue = b"WebAssembly" in script
        else:
            is_glue = b"instantiateWasm" in script and quoted_name.search(script) is not None
        if is_glue:
            return candidate, script
    return None, b""
