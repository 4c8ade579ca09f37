"""Choosing exactly one provider and device. The runtime's own defaults fall to the CPU silently."""

from __future__ import annotations

import os
import sys
from dataclasses import dataclass, field
from typing import Any

import onnxruntime as ort
import vulkan
from serving import UnavailableError

CPU = "CPUExecutionProvider"
WEBGPU = "WebGpuExecutionProvider"


@dataclass(frozen=True)
class Provider:
    name: str
    device: Any = None
    adapters: list[dict[str, Any]] = field(default_factory=list)  # The best guess first.
    versions: dict[str, str] = field(default_factory=dict)

    def attach(self, options: Any, provider_options: dict[str, str]) -> None:
        if self.device is not None:
            options.add_provider_for_devices([self.device], provider_options)


def choose(settings: dict[str, Any]) -> Provider:
    return Provider(CPU) if settings["provider"] == "cpu" else _webgpu(settings)


def _webgpu(settings: dict[str, Any]) -> Provider:
    os.environ["ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER"] = "1"
    adapters = vulkan.prepare(settings["swiftshader"], settings["adapter"]) if sys.platform == "linux" else []
    if sys.platform == "linux" and not adapters:
        raise UnavailableError(
            "no-adapter",
            "Vulkan finds no GPU, and no software adapter is in use.",
            "Install the GPU's Vulkan driver, or Chromium for its SwiftShader: playwright install chromium",
        )
    ort.register_execution_provider_library("webgpu", settings["library"] or _packaged_library())
    devices = [device for device in ort.get_ep_devices() if device.ep_name == WEBGPU]
    if not devices:
        raise UnavailableError("no-adapter", "The WebGPU provider lists no device.", "Install a GPU driver.")
    adapters = sorted(adapters, key=lambda adapter: adapter["software"]) or [_describe(devices[0].device)]
    version = devices[0].ep_metadata.get("version", "")
    return Provider(WEBGPU, devices[0], adapters, {"onnxruntime-ep-webgpu": version})


def _packaged_library() -> str:
    try:
        import onnxruntime_ep_webgpu
    except ImportError as error:
        fix = f"{sys.executable} -m pip install onnxruntime-ep-webgpu"
        raise UnavailableError("no-provider", "The WebGPU provider is not installed.", fix) from error
    return str(onnxruntime_ep_webgpu.get_library_path())


def _describe(hardware: Any) -> dict[str, Any]:
    software = hardware.type == ort.OrtHardwareDeviceType.CPU
    name = "software adapter" if software else hardware.metadata.get("Description", f"{hardware.vendor} GPU")
    return {"description": name, "software": software, "vendor": hardware.vendor.lower()}
