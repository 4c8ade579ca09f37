"""What a target runs on, in the few words that a report's table has room for."""

from __future__ import annotations

from parity.targets.base import Target

_PROVIDER_PACKAGE = "onnxruntime-ep-webgpu"
_WEB_PACKAGE = "onnxruntime-web"


def releases_of(target: Target) -> dict[str, str]:
    """The release of each package of ONNX Runtime that the target runs."""
    return {package: release for package, release in target.versions.items() if package.startswith("onnxruntime")}


def short_runtime(target: Target) -> str:
    """As `onnxruntime-web/webgpu 1.31.1` or `WebGPU provider 0.5.0`."""
    releases = releases_of(target)
    if _WEB_PACKAGE in releases and target.spec.kind == "web":
        from parity.targets.web.runtime import VARIANTS

        return f"{VARIANTS[getattr(target, 'variant', 'webgpu')].import_name} {releases[_WEB_PACKAGE]}"
    if target.runtime.startswith(_PROVIDER_PACKAGE) and _PROVIDER_PACKAGE in releases:
        return f"WebGPU provider {releases[_PROVIDER_PACKAGE]}"
    return target.runtime


def browser_of(target: Target) -> str:
    """The browser's name and version, or nothing. Chromium's family tells only a number."""
    version = target.versions.get("browser", "")
    if not version[:1].isdigit():
        return version
    names = {"chrome": "Chrome", "edge": "Edge"}
    return f"{names.get(target.machine.browser or '', 'Chromium')} {version}"
