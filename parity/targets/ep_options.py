"""WebGPU's provider options: their values, and which builds heed each. A build ignores any other silently."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from difflib import get_close_matches

from parity.records.errors import UsageError
from parity.records.jobs import SessionOptions
from parity.records.results import Finding
from parity.targets.npm import version_order

WEBGPU = "WebGpuExecutionProvider"
JSEP = "JsExecutionProvider"
_WITH_DEVICE_MEMORY = ("CUDAExecutionProvider", "NvTensorRTRTXExecutionProvider", "DmlExecutionProvider")
_BOOLEAN = ("0", "1")
_BOOLEAN_WORDS = {"true": "1", "false": "0", "on": "1", "off": "0"}
_CACHE_MODES = ("disabled", "lazyRelease", "simple", "bucket")
_BUILDS = {"native": "the native provider", "web": "onnxruntime-web/webgpu", "jsep": "JSEP", "node": "onnxruntime-node"}
_CPP_BUILDS = ("native", "web", "node")  # Those with the provider that is written in C++, unlike JSEP.
# The newest release of the JavaScript packages that the table below was read from.
_KNOWN_UP_TO = "1.31.1"


@dataclass(frozen=True)
class _Option:
    values: tuple[str, ...] = ()  # Empty if it takes any value.
    builds: tuple[str, ...] = ("native", "web")
    of_the_device: bool = False  # It is read only when the first session creates the device.
    least: int | None = None  # For one that takes a whole number.


_OPTIONS = {
    "preferredLayout": _Option(("NCHW", "NHWC"), tuple(_BUILDS)),
    "enableGraphCapture": _Option(_BOOLEAN, ("native", "web", "jsep")),
    "validationMode": _Option(("disabled", "wgpuOnly", "basic", "full"), _CPP_BUILDS, of_the_device=True),
    "forceCpuNodeNames": _Option(builds=_CPP_BUILDS),
    "storageBufferCacheMode": _Option(_CACHE_MODES, _CPP_BUILDS, of_the_device=True),
    "uniformBufferCacheMode": _Option(_CACHE_MODES, _CPP_BUILDS, of_the_device=True),
    "queryResolveBufferCacheMode": _Option(_CACHE_MODES, _CPP_BUILDS, of_the_device=True),
    "defaultBufferCacheMode": _Option(_CACHE_MODES, _CPP_BUILDS, of_the_device=True),
    "powerPreference": _Option(("high-performance", "low-power"), ("native", "web", "jsep"), of_the_device=True),
    "enableInt64": _Option(_BOOLEAN),
    "enableRobustness": _Option(_BOOLEAN, ("native", "node"), of_the_device=True),
    "enableMatmulFp32Accumulation": _Option(_BOOLEAN, _CPP_BUILDS),
    "enablePIXCapture": _Option(_BOOLEAN, ("native",)),
    "preserveDevice": _Option(_BOOLEAN, ("native",), of_the_device=True),
    "dawnBackendType": _Option(("D3D12", "Vulkan"), ("native",), of_the_device=True),
    "deviceId": _Option(builds=("native",)),
    "maxStorageBufferBindingSize": _Option(builds=("native",), of_the_device=True),
    "maxStorageBuffersPerShaderStage": _Option(builds=("native",), of_the_device=True, least=1),
    "adapterIndex": _Option(builds=("native",), of_the_device=True, least=0),
    "maxNumPendingDispatches": _Option(builds=("native",), of_the_device=True),
    "sessionBufferPoolGenerations": _Option(),
    "multiRotaryCacheConcatOffset": _Option(),
    "kvCacheQuantizationBits": _Option(),
}
NAMES = tuple(_OPTIONS)


@dataclass(frozen=True)
class Support:
    """The options that one build heeds. `heeded` is None for a release that parity does not know."""

    build: str
    heeded: Collection[str] | None
    drops: Callable[[str], bool] = lambda key: False  # Whether the release's own files show that it never reads one.

    def lacks(self, key: str) -> bool:
        if self.heeded is not None and key not in self.heeded:
            return True
        return key in _OPTIONS and self.drops(key)


def support_of(build: str, version: str) -> Support:
    """The options of a JavaScript package, from the table above. The native provider reports its own."""
    if re.match(r"\d+(\.\d+)*(-|$)", version) and version_order(version) <= version_order(_KNOWN_UP_TO):
        return Support(build, [name for name, option in _OPTIONS.items() if build in option.builds])
    return Support(build, None)


def captures_graph(options: Mapping[str, str]) -> bool:
    return as_wanted(options, WEBGPU).get("enableGraphCapture") == "1"


def as_wanted(options: Mapping[str, str], provider: str) -> dict[str, str]:
    """The options to pass to a provider: WebGPU's in its own spelling, or another's as typed without WebGPU's."""
    if provider not in (WEBGPU, JSEP):
        return {key: value for key, value in options.items() if key not in _OPTIONS}
    return {key: _canonical_value(key, value) for key, value in options.items()}


def _canonical_value(key: str, value: str) -> str:
    option = _OPTIONS.get(key, _Option())
    if option.least is not None:
        return _whole_number(key, value, option.least)
    values = option.values
    if not values:
        return value
    word = value.strip().lower()
    word = _BOOLEAN_WORDS.get(word, word) if values == _BOOLEAN else word
    for known in values:
        if known.lower() == word:
            return known
    raise UsageError(f"The provider option {key} takes {', '.join(values[:-1])} or {values[-1]}, and not '{value}'.")


def _whole_number(key: str, value: str, least: int) -> str:
    digits = value.strip()
    if not re.fullmatch("[0-9]{1,9}", digits) or int(digits) < least:
        raise UsageError(f"The provider option {key} takes a whole number from {least} on, and not '{value}'.")
    return str(int(digits))


def of_the_device(options: Mapping[str, str]) -> dict[str, str]:
    """The options that are read once, when the first session makes the device. Unknown ones may be, too."""
    return {key: value for key, value in options.items() if key not in _OPTIONS or _OPTIONS[key].of_the_device}


def warnings(session: SessionOptions, provider: str, support: Support) -> list[Finding]:
    """A finding for each option that will do nothing on this target, or not what it should."""
    if session.on_cpu:
        return []
    if provider in (WEBGPU, JSEP):
        findings = list(filter(None, (_if_ignored(key, support) for key in session.ep_options)))
    else:
        findings = _of_another_provider(session, provider)
    if session.io == "preallocated" and support.build != "native":
        message = "onnxruntime-web 1.31.1 is known to leave outputs that the caller allocated on the host at zero."
        findings.append(
            Finding("preallocated-outputs", "info", message, "Let run() allocate them, or use GPU buffers.")
        )
    return findings


def _of_another_provider(session: SessionOptions, provider: str) -> list[Finding]:
    messages = []
    webgpu_options = ", ".join(key for key in session.ep_options if key in _OPTIONS)
    if webgpu_options:
        messages.append(f"{provider} does not take WebGPU's options, so it ran without {webgpu_options}.")
    if session.io == "gpu" and provider not in _WITH_DEVICE_MEMORY:
        messages.append(f"{provider} works on host memory, so with --io gpu its tensors stayed there.")
    return [Finding("ignored-option", "info", message) for message in messages]


def _if_ignored(key: str, support: Support) -> Finding | None:
    """A finding if the build ignores this option.

    A release that parity does not know may have any option, so there only a misspelling of a known one is reported.
    """
    if key in _OPTIONS:
        return _lacking(key, support.build) if support.lacks(key) else None
    names = {name.lower(): name for name in (*_OPTIONS, *(support.heeded or ()))}
    word = key.rpartition(".")[2].lower().replace("_", "")  # `ep.webgpu.preferred_layout` is `preferredlayout`.
    is_unknown_release = support.heeded is None
    is_ignored = word in names if is_unknown_release else support.lacks(key)
    if not is_ignored:
        return None
    if nearest := get_close_matches(word, names, n=1, cutoff=0.7):
        fix = f"Did you mean '{names[nearest[0]]}'?"
    else:
        fix = f"It knows: {', '.join(support.heeded or ())}."
    return Finding("unknown-option", "warning", f"WebGPU has no option '{key}', and ignores it silently.", fix)


def _lacking(key: str, build: str) -> Finding:
    builds = _OPTIONS[key].builds
    if build in builds:
        message = f"The option {key} is ignored by this release of {_BUILDS[build]}."
        kind = "web:jsep" if build == "jsep" else build
        return Finding("ignored-option", "warning", message, f"A newer release has it. Try -t {kind}@latest.")
    others = " and ".join(_BUILDS[each] for each in builds)
    message = f"The option {key} is ignored by {_BUILDS[build]}."
    return Finding("ignored-option", "warning", message, f"It works with {others}.")
