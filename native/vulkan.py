"""Vulkan: which devices there are, and a software one where there is no GPU."""

from __future__ import annotations

import ctypes
import os
import struct
from pathlib import Path
from typing import Any

_LOADER = "libvulkan.so.1"
WINDOWS_LOADER = "vulkan-1.dll"
_DRIVER_VARIABLES = ("VK_DRIVER_FILES", "VK_ICD_FILENAMES")
_VERSION_1_1 = 1 << 22 | 1 << 12
_CPU_DEVICE = 4
_FEATURES_2 = 1000059000
_FLOAT16_FEATURES = 1000082000
_PROPERTIES_2 = 1000059001
_MAINTENANCE_3_PROPERTIES = 1000168000
VENDORS = {
    0x10005: "mesa",
    0x1002: "amd",
    0x10DE: "nvidia",
    0x8086: "intel",
    0x13B5: "arm",
    0x5143: "qualcomm",
    0x4D4F4351: "qualcomm",  # As Windows has it.
    0x1AE0: "google",
}


def prepare(swiftshader: str | None, wanted: str, loader_file: Path | None = None) -> list[dict[str, Any]]:
    """Sets this process's drivers for the `wanted` kind of adapter, and returns the adapters that Dawn will see."""
    # Nothing else tells which adapter the provider took. The loader reads this once, as it is loaded.
    os.environ.setdefault("VK_LOADER_DEBUG", "layer")
    # Once the browser's copy is loaded, Dawn on Linux finds it by name as if the system had one.
    usual = [_LOADER, *([str(Path(swiftshader).with_name(_LOADER))] if swiftshader else [])]
    loader = _first_that_loads([str(loader_file)] if loader_file else usual)
    if loader is None:
        return []
    adapters = _adapters(loader)
    hardware = any(not adapter["software"] for adapter in adapters)
    # Software drivers count only where the user chose them: Dawn rejects the lavapipe of older distributions.
    usable = wanted != "software" if hardware else bool(chosen_drivers())
    if not usable and swiftshader and wanted != "hardware":
        os.environ.update(dict.fromkeys(_DRIVER_VARIABLES, swiftshader))
        adapters = _adapters(loader)
    return adapters


def chosen_drivers() -> str:
    """The variable that names this process's drivers, with its value."""
    return next((f"{name}={os.environ[name]}" for name in _DRIVER_VARIABLES if os.environ.get(name)), "")


def _first_that_loads(libraries: list[str]) -> ctypes.CDLL | None:
    for path in libraries:
        try:
            return ctypes.CDLL(path)
        except OSError:
            continue
    return None


def _structure(layout: str, *fields: int, room: int = 0) -> ctypes.Array[ctypes.c_char]:
    return ctypes.create_string_buffer(struct.pack(layout, *fields) + bytes(room))


def _adapters(loader: ctypes.CDLL) -> list[dict[str, Any]]:
    application = _structure("IPPIPII", 0, 0, 0, 0, 0, 0, _VERSION_1_1)
    request = _structure("IPIPIPIP", 1, 0, 0, ctypes.addressof(application), 0, 0, 0, 0)
    instance = ctypes.c_void_p()
    if loader.vkCreateInstance(request, None, ctypes.byref(instance)):
        return []
    count = ctypes.c_uint32(64)
    devices = (ctypes.c_void_p * 64)()
    failed = loader.vkEnumeratePhysicalDevices(instance, ctypes.byref(count), devices) < 0
    adapters = [] if failed else [_describe(loader, ctypes.c_void_p(each)) for each in devices[: count.value]]
    loader.vkDestroyInstance(instance, None)
    return adapters


def _describe(loader: ctypes.CDLL, device: ctypes.c_void_p) -> dict[str, Any]:
    memory = _structure("IPIQ", _MAINTENANCE_3_PROPERTIES, 0, 0, 0)
    properties = _structure("IP", _PROPERTIES_2, ctypes.addressof(memory), room=2048)
    loader.vkGetPhysicalDeviceProperties2(device, properties)
    # The limits follow the name and a UUID, on a boundary of 8 bytes. The eighth is a storage binding's size.
    _, _, _, _, vendor, number, kind, name, *limits = struct.unpack_from("IP5I256s16x0Q8I", properties.raw)
    float16 = _structure("IP", _FLOAT16_FEATURES, 0, room=8)
    loader.vkGetPhysicalDeviceFeatures2(device, _structure("IP", _FEATURES_2, ctypes.addressof(float16), room=256))
    return {
        "description": name.split(b"\0")[0].decode(errors="replace"),
        "software": kind == _CPU_DEVICE,
        "vendor": VENDORS.get(vendor, ""),
        "id": f"{vendor:04x}:{number:04x}",
        "limits": {
            "maxBufferSize": struct.unpack_from("IPIQ", memory.raw)[3],
            "maxStorageBufferBindingSize": limits[7],
        },
        "features": ["shader-f16"] if struct.unpack_from("IPI", float16.raw)[2] else [],
    }
