"""Which onnxruntime-web a spec means, and which of its bundles is the variant."""

from __future__ import annotations

import re
from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path

from parity.records.errors import UnavailableError, UsageError
from parity.records.results import Finding
from parity.targets import npm, packages, web_builds
from parity.targets.web_builds import TRANSFORMERS, ImportedBuild, imported_builds

PACKAGE = web_builds.PACKAGE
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

    def drops_option(self, key: str) -> bool:
        """True if the C++ provider of this release never gets that provider option, or does not know it."""
        script = self.bundle.read_text("utf-8", "replace")
        if key == "powerPreference":  # The script itself asks for the adapter.
            return key not in script
        if re.search(f"[\"']{key}[\"']", script):
            return False
        # An option that the script does not name goes as a session entry. The older call makes the provider at once,
        # before any entry is set.
        if "_OrtAppendExecutionProviderV2" not in script:
            return True
        return self.wasm.is_file() and key.encode() not in self.wasm.read_bytes()


def resolve(variant: str | None, source: str | None) -> WebRuntime:
    """With no variant, it is the first build that the project imports, or else `webgpu`."""
    package = RUNTIME.find(source)
    bundles = _bundles(package.folder)
    findings = [] if source else RUNTIME.passed_over(package, f"web:{variant}" if variant else "web")
    if variant is None and (imported := _imported(source, package, bundles)):
        variant = imported[0].variant
        if variant != "webgpu":
            findings.append(Finding("project-build", "info", f"{imported[0].reason}, so `web` is web:{variant} here."))
    variant = variant or "webgpu"
    if variant not in bundles:
        raise _missing_variant(variant, source, package, bundles)
    bundle, text = bundles[variant]
    version = re.search(r"ONNX Runtime Web v(\S+)", text[:500])
    wasm = bundle.with_name(f"ort-wasm-simd-threaded{VARIANTS[variant].build}.wasm")
    release = version[1] if version else "unknown"
    return WebRuntime(bundle, wasm, release, package.origin, variant, package.through_transformers, tuple(findings))


def _missing_variant(
    variant: str, source: str | None, package: packages.Package, variants: Collection[str]
) -> MissingVariantError:
    what = str(package.folder) if package.origin == packages.OWN_BUILD else f"{PACKAGE} {source or package.origin}"
    sentences = [f"{what} has no variant '{variant}'."]
    if variant == "webgpu" and "jsep" in variants:
        sentences.append("Its webgpu bundle is really JSEP.")
    if variants:
        sentences.append(f"It has: {', '.join(f'web:{name}' for name in variants)}.")
    else:
        sentences.append("It has no ort*.mjs bundle.")
    return MissingVariantError(" ".join(sentences))


def whole_build(variant: str, source: str | None) -> WebRuntime | None:
    """For a build that nobody asked for, and that is therefore no error to lack."""
    try:
        found = resolve(variant, source)
    except (UsageError, UnavailableError):
        return None
    return found if found.wasm.is_file() else None


def builds_meant(source: str | None) -> dict[str, str]:
    """The full spec of each build that a bare `web` with this source stands for, and why it does."""
    try:
        package = RUNTIME.find(source)
    except UnavailableError:  # Each target says so itself.
        package = None
    builds: dict[str, str] = {}
    for build in _imported(source, package, _bundles(package.folder) if package else VARIANTS):
        own_source = source or _other_copy(build, package)
        spec = f"web:{build.variant}@{own_source}" if own_source else f"web:{build.variant}"
        builds.setdefault(spec, build.reason)
    return builds


def _other_copy(build: ImportedBuild, package: packages.Package | None) -> str | None:
    """The source of the project's own runtime, where it imports that beside another release in transformers.js."""
    if build.through_transformers or package is None or package.wrapper is None:
        return None
    own = packages.node_module(Path.cwd(), PACKAGE)
    return PACKAGE if own and packages.version_of(own) != package.version else None


def _imported(source: str | None, package: packages.Package | None, variants: Collection[str]) -> list[ImportedBuild]:
    """What the project's imports would give with this package, which has the `variants`."""
    builds = imported_builds(*_project_of(source, package))
    if source in (PACKAGE, TRANSFORMERS):
        builds = [each for each in builds if each.through_transformers == (source == TRANSFORMERS)] or builds
    if package and package.origin == packages.OWN_BUILD:  # It is made for one purpose, whatever the project imports.
        return [each for each in builds if each.variant in variants]
    return [_in_release(each, package, variants) for each in builds]


def _project_of(source: str | None, package: packages.Package | None) -> tuple[Path, packages.Package | None]:
    """The project that a source names, or else the working directory's, and the runtime that is installed in it."""
    here = packages.project_at(Path.cwd())
    if package is None or not package.installed:
        return here, RUNTIME.installed_at(Path.cwd()) if (here / "package.json").is_file() else None
    if source and (folder := Path(source).expanduser()).is_dir():
        return packages.project_at(folder.resolve()), package
    return here, package


def _in_release(build: ImportedBuild, package: packages.Package | None, variants: Collection[str]) -> ImportedBuild:
    if package and build.variant == "webgpu" and "webgpu" not in variants and "jsep" in variants:
        return replace(build, variant="jsep", reason=f"In {PACKAGE} {package.version}, all WebGPU is JSEP")
    return build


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
