"""The adapters that WebGPU can take. Dawn picks by its options, whichever device the runtime is given."""

from __future__ import annotations

import os
import sys
from pathlib import Path
from typing import Any

import vulkan
from serving import WorkerUnavailableError
from sources import WEBGPU, Offer

HARDWARE_FIX = "Run on a machine that has a GPU, with its driver installed, or leave out --adapter and --device."
_BACKEND = "dawnBackendType"
_VULKAN = "Vulkan"
_INDEX = "adapterIndex"
_MICROSOFT = 0x1414  # Its "GPUs" are WARP, and the displays of virtual machines and remote desktops.
_WARP = {"description": "Microsoft Basic Render Driver", "software": True, "vendor": "microsoft", "id": "1414:008c"}
_APPLE = {"description": "Apple GPU", "software": False, "vendor": "apple", "id": "106b:0000"}


class Adapters:
    def __init__(self, settings: dict[str, Any], offers: list[Offer]) -> None:
        self._settings = settings
        self._wanted = settings["adapter"]
        self._offers = [offer for offer in offers if offer.provider == WEBGPU]
        self._of_vulkan: list[dict[str, Any]] | None = None

    def options(self, asked: dict[str, str]) -> dict[str, str]:
        """Direct3D 12 cannot be kept off a GPU, so there a software adapter takes Vulkan."""
        swapped = sys.platform == "win32" and self._wanted == "software" and self._gpus()
        return {_BACKEND: _VULKAN, **asked} if swapped else asked

    def on_vulkan(self, asked: dict[str, str]) -> bool:
        return sys.platform == "linux" or (sys.platform == "win32" and self.options(asked).get(_BACKEND) == _VULKAN)

    def found(self, asked: dict[str, str]) -> list[dict[str, Any]]:
        """Under these provider options. Hardware comes first, as it does for Dawn."""
        if not self.on_vulkan(asked):
            return [_APPLE] if sys.platform == "darwin" else [*map(_as_adapter, self._gpus())] or [_WARP]
        if self._of_vulkan is None:
            adapters = vulkan.prepare(self._settings["swiftshader"], self._wanted, self._windows_loader())
            self._of_vulkan = sorted(adapters, key=lambda each: each["software"])
        return self._of_vulkan

    def require(self, asked: dict[str, str]) -> list[dict[str, Any]]:
        """Those found, unless they are not what the user chose."""
        found = self.found(asked)
        if not found:
            raise self._none()
        if _INDEX in asked:
            return self._any_by_index(found, asked)
        if self._wanted != "auto" and found[0]["software"] != (self._wanted == "software"):
            message = f"A {self._wanted} adapter was asked for, but the one at hand is {found[0]['description']}."
            fix = HARDWARE_FIX if self._wanted == "hardware" else "Leave out --adapter and --device."
            raise WorkerUnavailableError("no-adapter", message, fix)
        if luid := self._settings.get("luid"):
            named = [offer.described()["id"] for offer in self._offers if offer.described()["luid"] == luid]
            first = [each for each in found if each["software"] == found[0]["software"]]
            if [each["id"] for each in first] != named:
                names = " or ".join(each["description"] for each in first)
                message = f"WebGPU cannot be held to the LUID {luid}: it picks its own adapter, here {names}."
                fix = "Leave out --device-luid, and pick one with --ep-options adapterIndex=N."
                raise WorkerUnavailableError("no-adapter", message, fix)
        return found

    def _any_by_index(self, found: list[dict[str, Any]], asked: dict[str, str]) -> list[dict[str, Any]]:
        """Dawn counts in an order of its own, and software adapters too, so the index may stand for any of them."""
        if sys.platform == "win32" and not self.on_vulkan(asked) and _WARP not in found:
            return [*found, _WARP]
        return found

    def _gpus(self) -> list[Offer]:
        return [each for each in self._offers if each.kind == "gpu" and each.device.device.vendor_id != _MICROSOFT]

    def _windows_loader(self) -> Path | None:
        """Dawn takes the loader from beside itself or beside the program, and never Windows' own."""
        if sys.platform != "win32":
            return None
        folders = [*(Path(offer.library).parent for offer in self._offers if offer.library), Path(sys.base_prefix)]
        loaders = [folder / vulkan.WINDOWS_LOADER for folder in folders]
        return next(filter(Path.is_file, loaders), loaders[0])

    def _none(self) -> WorkerUnavailableError:
        fix = "Install the GPU's Vulkan driver, or Chromium for its SwiftShader: playwright install chromium"
        if (loader := self._windows_loader()) and not loader.is_file():
            manifest = self._settings["swiftshader"]
            source = Path(manifest).parent if manifest else Path(os.environ.get("SYSTEMROOT", ""), "System32")
            message = f"On Windows, Vulkan and a software adapter need {loader.name} beside the provider."
            return WorkerUnavailableError("no-adapter", message, f'copy "{source / loader.name}" "{loader.parent}"')
        if chosen := vulkan.chosen_drivers():
            fix = "Point it at the driver's .json manifest, or unset it."
            return WorkerUnavailableError("no-adapter", f"Vulkan finds no adapter with {chosen}.", fix)
        if self._wanted == "hardware":
            message = "A hardware adapter was asked for, and Vulkan finds none."
            return WorkerUnavailableError("no-adapter", message, HARDWARE_FIX)
        return WorkerUnavailableError("no-adapter", "Vulkan finds no GPU, and no software adapter is in use.", fix)


def _as_adapter(offer: Offer) -> dict[str, Any]:
    device = offer.described()
    vendor = vulkan.VENDORS.get(offer.device.device.vendor_id, "")
    name = device["description"] or f"{vendor or 'unnamed'} GPU"
    return {"description": name, "software": False, "vendor": vendor, "id": device["id"]}
