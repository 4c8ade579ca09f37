"""What the targets share whose WebGPU is Dawn, in a process with no browser around it."""

from __future__ import annotations

import re
import sys
from dataclasses import dataclass

from parity.records.jobs import Loaded, Run
from parity.records.options import Machine
from parity.records.results import Adapter
from parity.records.serial import from_plain
from parity.targets.base import Target
from parity.targets.installed import find_swiftshader
from parity.targets.software import LAVAPIPE, SWIFTSHADER, AdapterSetup, kind_of


@dataclass(frozen=True)
class VulkanStart:
    """What a worker needs to find its adapter: native/vulkan.py reads the settings."""

    settings: dict[str, str | None]
    variables: dict[str, str]


def vulkan_start(machine: Machine, setup: AdapterSetup) -> VulkanStart:
    variables = setup.variables()
    if setup.name == LAVAPIPE.name:
        return VulkanStart({"adapter": "software", "swiftshader": None}, variables)
    swiftshader = None if sys.platform == "darwin" else find_swiftshader(machine.browser)
    manifest = str(swiftshader) if swiftshader else None
    if setup != SWIFTSHADER:
        return VulkanStart({"adapter": kind_of(machine.adapter), "swiftshader": manifest}, variables)
    if manifest and sys.platform == "linux":
        variables |= {"VK_DRIVER_FILES": manifest, "VK_ICD_FILENAMES": manifest}
    return VulkanStart({"adapter": "software", "swiftshader": manifest}, variables)


class DawnTarget(Target):
    can_keep_spare = True

    def survives(self, job: str, failure: Run) -> bool:
        return not re.search(r"device.{0,20}lost|OUT_OF_\w+_MEMORY|Invalid \w+", failure.failure, re.IGNORECASE)

    def read_adapter(self, loaded: Loaded) -> Adapter | None:
        """Of several, the one that the Vulkan loader's log names, which it does when the device is made."""
        offered = [from_plain(Adapter, adapter) for adapter in loaded.extra.get("adapters", ())]
        log = "\n".join(event.text for event in loaded.events)
        named = [adapter for adapter in offered if f'Using "{adapter.description}"' in log]
        if named or not offered or self.adapter in offered:
            return next(iter(named), None)
        # Unless an index chooses, Dawn takes hardware before software, and that is listed first.
        by_index = loaded.extra.get("adapter_by_index")
        candidates = [adapter for adapter in offered if by_index or adapter.software == offered[0].software]
        if len(candidates) == 1:
            return candidates[0]
        names = " or ".join(adapter.description for adapter in candidates)
        return Adapter(f"not known: {names}", all(adapter.software for adapter in candidates))
