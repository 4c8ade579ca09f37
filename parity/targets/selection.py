"""Which native provider and device the options ask for, and the options that contradict each other."""

from __future__ import annotations

import re
from dataclasses import dataclass
from pathlib import Path

from parity.records.errors import UsageError, unknown_name
from parity.records.options import Machine, Options
from parity.targets import ep_options
from parity.targets.software import kind_of
from parity.targets.spec import Spec, parse_spec

EVERY_PROVIDER = "all"
_SUFFIX = "ExecutionProvider"
_VERSION = r"(v?\d+(\.\d+){1,2}|latest)"
_RELEASE = re.compile(rf"{_VERSION}(\+{_VERSION})?", re.IGNORECASE)
_ANY_DEVICE = ("npu", "gpu", "cpu")
# Each of ONNX Runtime's policies, and the kind of device that it looks for.
POLICIES = {
    "prefer_npu": "npu",
    "prefer_gpu": "gpu",
    "prefer_cpu": "cpu",
    "max_performance": "gpu",
    "max_efficiency": "npu",
    "min_overall_power": "npu",
    "default": "cpu",
}


@dataclass(frozen=True)
class KnownProvider:
    alias: str
    name: str
    devices: tuple[str, ...] = _ANY_DEVICE
    package: str = ""  # A plugin, which installs beside any onnxruntime.
    other_package: str = ""  # A build of the runtime that has it inside, and replaces onnxruntime.


PROVIDERS = (
    KnownProvider("webgpu", f"WebGpu{_SUFFIX}", ("gpu", "cpu"), "onnxruntime-ep-webgpu"),
    KnownProvider("qnn", f"QNN{_SUFFIX}", ("npu", "gpu"), "onnxruntime-qnn"),
    KnownProvider("vitisai", f"VitisAI{_SUFFIX}", ("npu",)),
    KnownProvider("openvino", f"OpenVINO{_SUFFIX}", _ANY_DEVICE, "onnxruntime-ep-openvino", "onnxruntime-openvino"),
    KnownProvider("dml", f"Dml{_SUFFIX}", ("gpu",), other_package="onnxruntime-directml"),
    KnownProvider("nv_tensorrt_rtx", f"NvTensorRTRTX{_SUFFIX}", ("gpu",), "onnxruntime-ep-nv-tensorrt-rtx"),
    KnownProvider("migraphx", f"MIGraphX{_SUFFIX}", ("gpu",), other_package="onnxruntime-migraphx"),
    KnownProvider("cuda", f"CUDA{_SUFFIX}", ("gpu",), other_package="onnxruntime-gpu"),
    KnownProvider("cpu", f"CPU{_SUFFIX}", ("cpu",)),
)
WEBGPU = PROVIDERS[0]
CPU = PROVIDERS[-1]


@dataclass(frozen=True)
class Selection:
    """`provider` is None where the policy or the device picks it, which only the worker can do."""

    provider: KnownProvider | None
    source: str | None = None
    device: str | None = None
    luid: str | None = None
    policy: str | None = None
    release: str | None = None  # As typed, where the runtime or the provider is not to be the installed one.

    @property
    def library(self) -> Path | None:
        return None if self.source in (None, "pypi", "winml") else Path(self.source or "").expanduser().absolute()


def provider_named(text: str) -> KnownProvider:
    """By alias or full name, in any letter case. A provider that is not listed here needs its full name."""
    word = text.strip().lower()
    for known in PROVIDERS:
        if word.replace("-", "_") in (known.alias, known.name.lower()):
            return known
    if re.fullmatch(rf"\w+{_SUFFIX.lower()}", word):
        return KnownProvider(word.removesuffix(_SUFFIX.lower()), text.strip()[: -len(_SUFFIX)] + _SUFFIX)
    if word == EVERY_PROVIDER:
        raise UsageError("--ep all is for `parity analyze`. Name one provider, or repeat -t native:NAME.")
    raise unknown_name("provider", text, [known.alias for known in PROVIDERS])


def spec_of(provider: str, source: str) -> str:
    """The target spec of a provider that a worker found."""
    known = provider_named(provider) if provider.endswith(_SUFFIX) else None
    return f"native:{known.alias if known in PROVIDERS and known else provider}@{source}"


def select(spec: Spec, machine: Machine) -> Selection:
    """A spec that names its provider keeps it: --ep and --policy are for a bare `native`."""
    provider, source = _asked_for(machine.ep)
    policy = _policy(machine.policy) if machine.policy else None
    if spec.variant and provider_named(spec.variant) != provider:
        provider = provider_named(spec.variant)
        source = None
        policy = None
    source = _one_source(source, spec, machine, policy)
    luid = None if machine.device_luid is None else _luid(machine.device_luid)
    if provider is None and policy is None:
        provider = _implied_provider(source, machine.device, luid)
    release = source if _is_release(source) else None
    selection = Selection(provider, "pypi" if release else source, machine.device, luid, policy, release)
    _require_possible_device(selection, machine.adapter)
    _require_possible_source(selection)
    return selection


def _one_source(of_ep: str | None, spec: Spec, machine: Machine, policy: str | None) -> str | None:
    """The source that --ep names, or else the spec's."""
    if of_ep and spec.source and of_ep != _source(spec.source):
        raise UsageError(f"--ep {machine.ep} contradicts the target's source, @{spec.source}.")
    source = of_ep or _source(spec.source)
    if policy and source:
        raise UsageError(f"--policy picks among all providers, so the target cannot name the source @{source}.")
    return source


def _implied_provider(source: str | None, device: str | None, luid: str | None) -> KnownProvider | None:
    """Where none is named. None leaves it to the worker, which takes the provider that has the device."""
    if source or not (device or luid):
        return WEBGPU
    return CPU if device == "cpu" else None


def _is_release(source: str | None) -> bool:
    return bool(source and _RELEASE.fullmatch(source) and not Path(source).is_file())


def require_consistent(options: Options) -> None:
    """Raises UsageError where the options contradict each other. Nothing has been started by then."""
    provider, _ = _asked_for(options.ep)
    if options.ep and options.policy:
        raise UsageError(f"--ep {options.ep} contradicts --policy {options.policy}: either one picks the provider.")
    _require_consistent_provider_options(options)
    natives = [spec for spec in map(parse_spec, options.targets) if spec.kind == "native"]
    chosen = [select(spec, options.machine) for spec in natives or [Spec("native")]]
    if provider and all(each.provider != provider for each in chosen):
        raise UsageError(f"--ep {options.ep} contradicts the target native:{natives[0].variant}. Use a bare `native`.")
    if options.policy and not any(each.policy for each in chosen):
        raise UsageError(f"--policy contradicts the target native:{natives[0].variant}. Use a bare `native`.")


def _require_consistent_provider_options(options: Options) -> None:
    given = options.ep_options
    if options.device_luid is not None:
        if any(key.replace("_", "").lower() == "deviceid" for key in given):
            raise UsageError("--device-luid contradicts the provider option device_id: either one picks the device.")
        if "adapterIndex" in given:
            raise UsageError("--device-luid contradicts the provider option adapterIndex: either one picks the device.")
    if ep_options.captures_graph(given) and options.io == "preallocated":
        raise UsageError("enableGraphCapture contradicts --io preallocated: it needs every tensor in a GPU buffer.")
    typed = given.get("device_type", "").partition(".")[0].lower()
    if typed in _ANY_DEVICE and options.device not in (None, "auto", typed):
        raise UsageError(f"--device {options.device} contradicts the provider option device_type={typed.upper()}.")


def _require_possible_device(selection: Selection, adapter: str) -> None:
    provider = selection.provider
    device = None if selection.device == "auto" else selection.device
    if provider and device and device not in provider.devices:
        runs_on = " or ".join(each.upper() for each in provider.devices)
        raise UsageError(f"--device {device} contradicts the provider {provider.alias}, which runs on the {runs_on}.")
    if provider in (WEBGPU, None) and (device, kind_of(adapter)) in (("gpu", "software"), ("cpu", "hardware")):
        raise UsageError(f"--device {device} contradicts --adapter {adapter}.")
    if selection.luid and (provider == CPU or device == "cpu"):
        raise UsageError("--device-luid names a GPU or an NPU, which contradicts running on the CPU.")
    if selection.policy and (selection.luid or device not in (None, POLICIES[selection.policy])):
        other = "--device-luid" if selection.luid else f"--device {device}"
        raise UsageError(f"--policy {selection.policy} contradicts {other}: either one picks the device.")


def _require_possible_source(selection: Selection) -> None:
    if selection.provider == CPU and selection.source not in (None, "pypi"):
        raise UsageError(f"The CPU provider is part of the runtime, and cannot come from @{selection.source}.")
    if selection.library and not selection.library.is_file():
        sources = "pypi, winml, a release such as 1.30.0 or 1.30.0+0.4.0, or a file"
        raise UsageError(f"The provider library {selection.source} does not exist. A source is {sources}.")


def _asked_for(ep: str | None) -> tuple[KnownProvider | None, str | None]:
    if ep is None:
        return None, None
    name, at, source = ep.partition("@")
    if at and not source:
        raise UsageError(f"'{ep}' names no source. Write NAME[@SOURCE], such as openvino@pypi or qnn@winml.")
    return provider_named(name), _source(source)


def _source(text: str | None) -> str | None:
    return text.lower() if text and text.lower() in ("pypi", "winml") else text or None


def _policy(text: str) -> str:
    name = text.strip().lower().replace("-", "_")
    if name not in POLICIES:
        raise unknown_name("policy", text, POLICIES)
    return name


def _luid(text: str) -> str:
    """As Windows' performance counters write it, from that form, or from one number as ONNX Runtime gives it."""
    word = text.strip().lower().removeprefix("luid_")
    if halves := re.fullmatch(r"0x([\da-f]{1,8})_0x([\da-f]{1,8})", word):
        number = int(halves[1], 16) << 32 | int(halves[2], 16)
    elif re.fullmatch(r"[0-9]{1,19}|0x[\da-f]{1,16}", word):
        number = int(word, 16 if "x" in word else 10)
    else:
        raise UsageError(f"'{text}' is no LUID. `parity doctor --list-device` shows them, as 0x00000000_0x0001A2B3.")
    return f"0x{number >> 32:08X}_0x{number & 0xFFFFFFFF:08X}"
