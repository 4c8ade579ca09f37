"""Which onnxruntime-web a spec means, and which of its bundles is the variant."""

from __future__ import annotations

import re
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from parity.records.errors import UnavailableError, UsageError
from parity.records.results import Finding
from parity.targets import npm, packages

PACKAGE = "onnxruntime-web"
PINNED_VERSION = "1.31.1"
_NEEDED_FILES = r"package\.json|dist/(?!ort\.(node|webgl))[^/]+\.(mjs|wasm)"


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
    variant: str
    through_transformers: bool
    findings: tuple[Finding, ...] = ()  # About the choice of it.


def resolve(variant: str | None, source: str | None) -> WebRuntime:
    """With no variant, it is `webgpu`, unless the project that has the package can only be importing JSEP."""
    package = RUNTIME.find(source)
    folder, origin, bundles = package.folder, package.origin, _bundles(package.folder)
    findings = [] if source else RUNTIME.passed_over(package, f"web:{variant}" if variant else "web")
    if variant is None and (reason := _why_jsep(package, bundles)):
        variant = "jsep"
        findings.append(Finding("project-build", "info", f"{reason}, so `web` is web:jsep here."))
    variant = variant or "webgpu"
    if variant not in bundles:
        what = f"{PACKAGE} {source or origin}" if origin != packages.OWN_BUILD else str(folder)
        has = f"It has: {', '.join(f'web:{name}' for name in bundles)}." if bundles else "It has no ort*.mjs bundle."
        early = " Its webgpu bundle is really JSEP." if variant == "webgpu" and "jsep" in bundles else ""
        raise MissingVariantError(f"{what} has no variant '{variant}'.{early} {has}")
    bundle, text = bundles[variant]
    version = re.search(r"ONNX Runtime Web v(\S+)", text[:500])
    wasm = bundle.with_name(f"ort-wasm-simd-threaded{VARIANTS[variant].build}.wasm")
    release = version[1] if version else "unknown"
    return WebRuntime(bundle, wasm, release, origin, variant, package.through_transformers, tuple(findings))


def whole_build(variant: str, source: str | None) -> WebRuntime | None:
    """For a build that nobody asked for, and that is therefore no error to lack."""
    try:
        found = resolve(variant, source)
    except (UsageError, UnavailableError):
        return None
    return found if found.wasm.is_file() else None


def _why_jsep(package: packages.Package, variants: Collection[str]) -> str | None:
    if not package.installed or "jsep" not in variants:
        return None
    if package.wrapper and package.through_transformers:
        version = packages.version_of(package.wrapper)
        if version.startswith("3."):
            return f"transformers.js {version} imports the JSEP build"
    return None if "webgpu" in variants else f"In the project's {PACKAGE} {package.version}, all WebGPU is JSEP"


def _bundles(folder: Path) -> dict[str, tuple[Path, str]]:
    dist = folder / "dist" if (folder / "dist").is_dir() else folder
    return {name: found for name in VARIANTS if (found := _bundle(dist, VARIANTS[name]))}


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


RUNTIME = packages.Runtime(
    PACKAGE,
    PINNED_VERSION,
    fetch=lambda version: npm.package(PACKAGE, version, _NEEDED_FILES),
    is_build=lambda folder: bool(_bundles(folder)),
)
