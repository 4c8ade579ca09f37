"""Where providers come from: packages, the runtime's own build, library files and Windows ML's catalog."""

from __future__ import annotations

import importlib.metadata
import importlib.util
import os
import pkgutil
import re
import sys
from dataclasses import dataclass
from typing import Any

import catalog
import onnxruntime as ort

CPU = "CPUExecutionProvider"
WEBGPU = "WebGpuExecutionProvider"
PYPI = "pypi"
WINML = "winml"
_PLUGIN_MODULE = re.compile(r"onnxruntime_(ep_\w+|qnn)")
# A provider that is built into the runtime may list no device. It is then asked for by name, with these options.
_BY_NAME: dict[str, dict[str, dict[str, str]]] = {
    "OpenVINOExecutionProvider": {kind: {"device_type": kind.upper()} for kind in ("npu", "gpu", "cpu")},
    "QNNExecutionProvider": {"npu": {"backend_type": "htp"}, "gpu": {"backend_type": "gpu"}},
    "VitisAIExecutionProvider": {"npu": {}},
    **{
        f"{name}ExecutionProvider": {"gpu": {}}
        for name in ("CUDA", "Dml", "MIGraphX", "NvTensorRTRTX", "Tensorrt", "CoreML")
    },
}


@dataclass(frozen=True)
class Offer:
    """One device of one provider. `device` is the runtime's own, or None where `options` name it."""

    provider: str
    source: str
    package: str
    version: str
    kind: str
    device: Any = None
    options: dict[str, str] | None = None
    library: str = ""  # Empty for one that is built in.

    def described(self) -> dict[str, Any]:
        """The device, with the fields of `Device` in parity/records/machine.py."""
        hardware = self.device.device if self.device else None
        if not hardware:
            return {"type": self.kind, "vendor": "", "id": self.kind.upper(), "description": "", "luid": None}
        metadata = hardware.metadata
        luid = metadata.get("LUID", "")
        return {
            "type": self.kind,
            "vendor": hardware.vendor,
            "id": f"{hardware.vendor_id:04x}:{hardware.device_id:04x}",
            "description": metadata.get("Description", ""),
            "luid": f"0x{int(luid) >> 32:08X}_0x{int(luid) & 0xFFFFFFFF:08X}" if luid.isdigit() else None,
        }


@dataclass(frozen=True)
class Absence:
    """Why a source gave nothing for a provider, or for any where `provider` is empty."""

    provider: str
    source: str
    why: str
    fix: str = ""


class Sources:
    """Registers libraries with the runtime, and collects what each offers."""

    def __init__(self) -> None:
        self.offers: list[Offer] = []
        self.absences: list[Absence] = []
        self.catalog: dict[str, Any] | None = None
        self._registered: list[str] = []
        self._built_in = ort.get_available_providers(), ort.get_ep_devices()

    def add_built_in(self, wanted: str = catalog.EVERY) -> None:
        names, devices = self._built_in
        package = ort.package_name or "onnxruntime"  # Several packages install the same module.
        for name in names:
            if wanted not in (catalog.EVERY, name.lower()):
                continue
            listed = [_offer(each, PYPI, package) for each in devices if each.ep_name == name]
            self.offers += listed or _offers_by_name(name, package)
            if name in _BY_NAME and not any(offer.provider == name for offer in self.offers):
                why = f"{package} has {name}, but it starts on no device of this machine."
                self.absences.append(Absence(name, PYPI, why, "Install the device's driver and libraries."))

    def add_packages(self, alias: str | None = None) -> None:
        """Registers the plugin package of that alias, or all that are installed."""
        if alias:
            names = [f"onnxruntime_ep_{alias}", f"onnxruntime_{alias}"]
        else:
            names = sorted({module.name for module in pkgutil.iter_modules()})
        for name in filter(_PLUGIN_MODULE.fullmatch, names):
            if importlib.util.find_spec(name):
                self._add_package(name)

    def _add_package(self, module_name: str) -> None:
        package = module_name.replace("_", "-")
        try:
            module = importlib.import_module(module_name)
            name = module.get_ep_name()
            library = str(module.get_library_path())
        except Exception as error:  # Another maker's code, and one broken package must not hide the rest.
            fix = f"{sys.executable} -m pip install --force-reinstall {package}"
            self.absences.append(Absence("", PYPI, f"The package {package} does not load: {error}", fix))
        else:
            self.add_library(name, library, PYPI, package)

    def add_catalog(self, wanted: str = catalog.EVERY, *, install: bool) -> None:
        self.catalog = catalog.read(wanted, install=install)
        if error := self.catalog["error"]:
            fix = "It needs Windows 11 24H2 or later, and in the native worker's Python: pip install windowsml"
            self.absences.append(Absence("", WINML, f"Windows ML's catalog cannot be read: {error}.", fix))
        for entry in self.catalog["providers"]:
            name = entry["name"]
            if entry["library"]:
                self.add_library(name, entry["library"], WINML, "Windows ML")
            elif entry["error"]:
                why = f"Windows ML could not make {name} ready: {entry['error']}."
                self.absences.append(Absence(name, WINML, why, "Check Windows Update and the device's driver."))
            else:
                fix = "Add --install-ep, which downloads it and accepts its licence."
                self.absences.append(Absence(name, WINML, f"Windows ML has {name}, but it is not installed.", fix))

    def add_library(self, name: str, library: str, source: str, package: str) -> None:
        os.environ["ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER"] = "1"
        before = len(ort.get_ep_devices())
        registration = f"{name}#{len(self._registered)}" if name in self._registered else name
        try:
            ort.register_execution_provider_library(registration, library)
        except Exception as error:  # The runtime's errors have no common base.
            fix = f"Use a provider library for onnxruntime {ort.__version__} and this machine."
            self.absences.append(Absence(name, source, f"{library} does not load: {error}", fix))
            return
        self._registered.append(registration)
        added = [_offer(device, source, package, library) for device in ort.get_ep_devices()[before:]]
        self.offers += added
        if not added:
            why = f"{name} from {package} loads, but offers no device on this machine."
            self.absences.append(Absence(name, source, why, "It needs its maker's hardware and driver."))

    def unregister(self) -> None:
        """Unloads the libraries. Every session must be gone by now, or the process aborts."""
        self.offers = []
        while self._registered:
            ort.unregister_execution_provider_library(self._registered.pop())


def _offer(device: Any, source: str, package: str, library: str = "") -> Offer:
    try:
        version = device.ep_metadata.get("version", "")
    except UnicodeDecodeError:  # On Windows it holds the library's path in the system's code page.
        version = importlib.metadata.version(package) if source == PYPI else ""
    return Offer(device.ep_name, source, package, version, device.device.type.name.lower(), device, library=library)


def _offers_by_name(name: str, package: str) -> list[Offer]:
    """The devices on which a built-in provider starts, for one that lists none."""
    return [
        Offer(name, PYPI, package, ort.__version__, kind, None, options)
        for kind, options in _BY_NAME.get(name, {}).items()
        if _can_be_made(name, options)
    ]


def _can_be_made(name: str, options: dict[str, str]) -> bool:
    try:
        ort.SessionOptions().add_provider(name, options)
    except Exception:
        return False
    return True
