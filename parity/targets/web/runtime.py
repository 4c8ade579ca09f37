"""Which onnxruntime-web a spec means, and which of its bundles is the variant."""

from __future__ import annotations

import re
from dataclasses import dataclass
from pathlib import Path

from parity.records.errors import UsageError
from parity.targets import npm

PACKAGE = "onnxruntime-web"
PINNED_VERSION = "1.31.1"
_NEEDED_FILES = r"package\.json|dist/(?!ort\.(node|webgl))[^/]+\.(mjs|wasm)"
_WRAPPERS = ("@huggingface/transformers", "@xenova/transformers")


@dataclass(frozen=True)
class Variant:
    import_name: str
    provider: str
    bundles: tuple[str, ...]
    build: str  # The suffix of the wasm file that the right bundle loads.


VARIANTS = {
    "webgpu": Variant(f"{PACKAGE}/webgpu", "WebGpuExecutionProvider", ("ort.webgpu",), ".asyncify"),
    "jspi": Variant(f"{PACKAGE}/jspi", "WebGpuExecutionProvider", ("ort.jspi",), ".jspi"),
    "jsep": Variant(PACKAGE, "JsExecutionProvider", ("ort", "ort.all", "ort.webgpu"), ".jsep"),
    "wasm": Variant(f"{PACKAGE}/wasm", "CPUExecutionProvider", ("ort.wasm",), ""),
}


class MissingVariantError(UsageError):
    """The release has no such variant. Another is never swapped in."""


@dataclass(frozen=True)
class WebRuntime:
    bundle: Path
    wasm: Path
    version: str
    origin: str


def resolve(variant: str, source: str | None) -> WebRuntime:
    folder, origin = _package(source)
    dist = folder / "dist" if (folder / "dist").is_dir() else folder
    bundles = {name: found for name in VARIANTS if (found := _bundle(dist, VARIANTS[name]))}
    if variant not in bundles:
        what = f"{PACKAGE} {source or origin}" if origin != "own build" else str(folder)
        has = f"It has: {', '.join(f'web:{name}' for name in bundles)}." if bundles else "It has no ort*.mjs bundle."
        early = " Its webgpu bundle is really JSEP." if variant == "webgpu" and "jsep" in bundles else ""
        raise MissingVariantError(f"{what} has no variant '{variant}'.{early} {has}")
    bundle, text = bundles[variant]
    version = re.search(r"ONNX Runtime Web v(\S+)", text[:500])
    wasm = dist / f"ort-wasm-simd-threaded{VARIANTS[variant].build}.wasm"
    return WebRuntime(bundle, wasm, version[1] if version else "unknown", origin)


def _bundle(dist: Path, variant: Variant) -> tuple[Path, str] | None:
    """Told by the wasm file that it loads, as names have changed their meaning between releases."""
    for stem in variant.bundles:
        for ending in (".min.mjs", ".mjs", ".bundle.min.mjs"):
            path = dist / f"{stem}{ending}"
            if path.is_file():
                text = path.read_text("utf-8", "replace")
                if re.search(rf"ort-wasm-simd-threaded{re.escape(variant.build)}\.(mjs|wasm)", text):
                    return path, text
                break
    return None


def _package(source: str | None) -> tuple[Path, str]:
    if source is None:
        for name in (*_WRAPPERS, PACKAGE):
            if found := _through(name):
                return found
        return npm.package(PACKAGE, PINNED_VERSION, _NEEDED_FILES), "parity's default"
    if not npm.EXACT_VERSION.fullmatch(source):
        if Path(source).expanduser().is_dir():
            return Path(source).expanduser().absolute(), "own build"
        if found := _through(source):
            return found
    return npm.package(PACKAGE, source, _NEEDED_FILES), "npm"


def _through(name: str) -> tuple[Path, str] | None:
    """The runtime that a package in node_modules is, or would import."""
    package = node_module(Path.cwd(), name)
    if package is None:
        return None
    if name == PACKAGE or any(package.glob("dist/ort.wasm*.mjs")):
        return package, "node_modules"
    inner = node_module(package, PACKAGE)
    return (inner, f"node_modules, through {name}") if inner else None


def node_module(start: Path, name: str) -> Path | None:
    """Node's own rule. Links are followed, since pnpm keeps a package's dependencies beside its real folder."""
    found = (folder / "node_modules" / name for folder in (start, *start.parents))
    return next((package.resolve() for package in found if (package / "package.json").is_file()), None)
