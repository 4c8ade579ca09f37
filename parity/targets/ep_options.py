"""WebGPU's provider options: which build heeds which, and the values that it takes. It ignores the rest silently."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from difflib import get_close_matches

from parity.records.errors import UsageError
from parity.records.results import Finding

WEBGPU, JSEP = "WebGpuExecutionProvider", "JsExecutionProvider"
WITH_DEVICE_MEMORY = (WEBGPU, *(f"{name}ExecutionProvider" for name in ("CUDA", "NvTensorRTRTX", "Dml")))
_SWITCH = ("0", "1")
_SWITCH_WORDS = {"true": "1", "false": "0", "on": "1", "off": "0"}
_CACHE_MODES = ("disabled", "lazyRelease", "simple", "bucket")
_BUILDS = {"native": "the native provider", "web": "onnxruntime-web/webgpu", "jsep": "JSEP"}


@dataclass(frozen=True)
class _Option:
    values: tuple[str, ...] = ()  # Any, where there are none.
    builds: tuple[str, ...] = ("native", "web")


_OPTIONS = {
    "preferredLayout": _Option(("NCHW", "NHWC"), tuple(_BUILDS)),
    "enableGraphCapture": _Option(_SWITCH, tuple(_BUILDS)),
    "validationMode": _Option(("disabled", "wgpuOnly", "basic", "full")),
    "forceCpuNodeNames": _Option(),
    "storageBufferCacheMode": _Option(_CACHE_MODES),
    "uniformBufferCacheMode": _Option(_CACHE_MODES),
    "queryResolveBufferCacheMode": _Option(_CACHE_MODES),
    "defaultBufferCacheMode": _Option(_CACHE_MODES),
    "powerPreference": _Option(("high-performance", "low-power"), tuple(_BUILDS)),
    "enableInt64": _Option(_SWITCH),
    "enableRobustness": _Option(_SWITCH, ("native",)),
    "enableMatmulFp32Accumulation": _Option(_SWITCH, ("web",)),
    "enablePIXCapture": _Option(_SWITCH, ("native",)),
    "preserveDevice": _Option(_SWITCH, ("native",)),
    "dawnBackendType": _Option(("D3D12", "Vulkan"), ("native",)),
    "deviceId": _Option(builds=("native",)),
    "maxStorageBufferBindingSize": _Option(builds=("native",)),
    "maxNumPendingDispatches": _Option(builds=("native",)),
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


def warnings(options: Mapping[str, str], provider: str, language: str) -> list[Finding]:
    """One for each option that will do nothing on this target."""
    if provider not in (WEBGPU, JSEP):
        theirs = ", ".join(key for key in options if key in _OPTIONS)
        message = f"{provider} does not take WebGPU's options, so it ran without {theirs}."
        return [Finding("ignored-option", "info", message)] if theirs else []
    build = "jsep" if provider == JSEP else "web" if language == "javascript" else "native"
    return [_ignored(key, build) for key in options if key not in _OPTIONS or build not in _OPTIONS[key].builds]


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
