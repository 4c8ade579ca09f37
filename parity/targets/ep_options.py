"""WebGPU's provider options: which build heeds which, and the values that it takes. It ignores the rest silently."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from difflib import get_close_matches

from parity.records.errors import UsageError
from parity.records.jobs import SessionOptions
from parity.records.results import Finding

WEBGPU, JSEP = "WebGpuExecutionProvider", "JsExecutionProvider"
_WITH_DEVICE_MEMORY = ("CUDAExecutionProvider", "NvTensorRTRTXExecutionProvider", "DmlExecutionProvider")
_SWITCH = ("0", "1")
_SWITCH_WORDS = {"true": "1", "false": "0", "on": "1", "off": "0"}
_CACHE_MODES = ("disabled", "lazyRelease", "simple", "bucket")
_BUILDS = {"native": "the native provider", "web": "onnxruntime-web/webgpu", "jsep": "JSEP", "node": "onnxruntime-node"}
_CPP = ("native", "web", "node")


@dataclass(frozen=True)
class _Option:
    values: tuple[str, ...] = ()  # Any, where there are none.
    builds: tuple[str, ...] = ("native", "web")
    of_the_device: bool = False


_OPTIONS = {
    "preferredLayout": _Option(("NCHW", "NHWC"), tuple(_BUILDS)),
    "enableGraphCapture": _Option(_SWITCH, ("native", "web", "jsep")),
    "validationMode": _Option(("disabled", "wgpuOnly", "basic", "full"), _CPP, of_the_device=True),
    "forceCpuNodeNames": _Option(builds=_CPP),
    "storageBufferCacheMode": _Option(_CACHE_MODES, _CPP, of_the_device=True),
    "uniformBufferCacheMode": _Option(_CACHE_MODES, _CPP, of_the_device=True),
    "queryResolveBufferCacheMode": _Option(_CACHE_MODES, _CPP, of_the_device=True),
    "defaultBufferCacheMode": _Option(_CACHE_MODES, _CPP, of_the_device=True),
    "powerPreference": _Option(("high-performance", "low-power"), ("native", "web", "jsep"), of_the_device=True),
    "enableInt64": _Option(_SWITCH),
    "enableRobustness": _Option(_SWITCH, ("native", "node"), of_the_device=True),
    "enableMatmulFp32Accumulation": _Option(_SWITCH, ("web", "node")),
    "enablePIXCapture": _Option(_SWITCH, ("native",)),
    "preserveDevice": _Option(_SWITCH, ("native",), of_the_device=True),
    "dawnBackendType": _Option(("D3D12", "Vulkan"), ("native",), of_the_device=True),
    "deviceId": _Option(builds=("native",)),
    "maxStorageBufferBindingSize": _Option(builds=("native",), of_the_device=True),
    "maxNumPendingDispatches": _Option(builds=("native",), of_the_device=True),
    "sessionBufferPoolGenerations": _Option(),
    "multiRotaryCacheConcatOffset": _Option(),
    "kvCacheQuantizationBits": _Option(),
}
NAMES = tuple(_OPTIONS)


def captures_graph(options: Mapping[str, str]) -> bool:
    return as_wanted(options, WEBGPU).get("enableGraphCapture") == "1"


def as_wanted(options: Mapping[str, str], provider: str) -> dict[str, str]:
    """With each value as WebGPU spells it. Another provider gets its own options as typed, and none of WebGPU's."""
    if provider not in (WEBGPU, JSEP):
        return {key: value for key, value in options.items() if key not in _OPTIONS}
    return {key: _spelt(key, value) for key, value in options.items()}


def _spelt(key: str, value: str) -> str:
    values = _OPTIONS[key].values if key in _OPTIONS else ()
    if not values:
        return value
    word = value.strip().lower()
    word = _SWITCH_WORDS.get(word, word) if values == _SWITCH else word
    for known in values:
        if known.lower() == word:
            return known
    raise UsageError(f"The provider option {key} takes {', '.join(values[:-1])} or {values[-1]}, and not '{value}'.")


def of_the_device(options: Mapping[str, str]) -> dict[str, str]:
    """Those that are read once, when the first session makes the device."""
    return {key: value for key, value in options.items() if key in _OPTIONS and _OPTIONS[key].of_the_device}


def is_heeded(key: str, build: str) -> bool:
    return key in _OPTIONS and build in _OPTIONS[key].builds


def warnings(session: SessionOptions, provider: str, language: str, build: str | None = None) -> list[Finding]:
    """One for each option that will do nothing on this target, or not what it should."""
    if session.on_cpu:
        return []
    build = build or ("jsep" if provider == JSEP else "web" if language == "javascript" else "native")
    findings = _of_options(session, provider, build)
    if session.io == "preallocated" and language == "javascript":
        message = "onnxruntime-web 1.31.1 is known to leave outputs that the caller allocated on the host at zero."
        findings.append(
            Finding("preallocated-outputs", "info", message, "Let run() allocate them, or use GPU buffers.")
        )
    return findings


def _of_options(session: SessionOptions, provider: str, build: str) -> list[Finding]:
    keys = session.ep_options
    if provider in (WEBGPU, JSEP):
        return [_ignored(key, build) for key in keys if not is_heeded(key, build)]
    messages = []
    if theirs := ", ".join(key for key in keys if key in _OPTIONS):
        messages.append(f"{provider} does not take WebGPU's options, so it ran without {theirs}.")
    if session.io == "gpu" and provider not in _WITH_DEVICE_MEMORY:
        messages.append(f"{provider} works on host memory, so with --io gpu its tensors stayed there.")
    return [Finding("ignored-option", "info", message) for message in messages]


def _ignored(key: str, build: str) -> Finding:
    if key in _OPTIONS:
        heeded = " and ".join(_BUILDS[each] for each in _OPTIONS[key].builds)
        return Finding(
            "ignored-option", "warning", f"The option {key} is ignored by {_BUILDS[build]}.", f"It works with {heeded}."
        )
    by_case = {name.lower(): name for name in _OPTIONS}
    nearest = get_close_matches(key.rpartition(".")[2].lower().replace("_", ""), by_case, n=1, cutoff=0.7)
    heeded = ", ".join(name for name, option in _OPTIONS.items() if build in option.builds)
    fix = f"Did you mean '{by_case[nearest[0]]}'?" if nearest else f"It knows: {heeded}."
    return Finding("unknown-option", "warning", f"WebGPU has no option '{key}', and ignores it silently.", fix)
