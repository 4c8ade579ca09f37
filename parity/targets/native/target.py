from __future__ import annotations

import re
import sys
from pathlib import Path

from parity.records.errors import UsageError, unknown_name
from parity.records.jobs import Loaded, Run
from parity.records.options import Machine
from parity.records.results import Adapter
from parity.records.serial import from_plain
from parity.targets.base import Target, Worker
from parity.targets.installed import find_swiftshader
from parity.targets.process import ProcessWorker
from parity.targets.shared import Shared
from parity.targets.spec import Spec


class NativeTarget(Target):
    provider = "WebGpuExecutionProvider"
    can_force_cpu = True

    def __init__(self, spec: Spec, machine: Machine, shared: Shared) -> None:
        super().__init__(spec, machine, shared)
        if spec.variant not in (None, "webgpu"):
            raise unknown_name("provider", spec.variant or "", ["webgpu"])
        source = spec.source or "pypi"
        self._library = None if source == "pypi" else Path(source).expanduser().absolute()
        if self._library and not self._library.is_file():
            raise UsageError(f"The provider library {source} does not exist.")
        self.id = f"native:webgpu@{source}"
        self.runtime = source if self._library else "onnxruntime-ep-webgpu"

    def start_worker(self) -> Worker:
        swiftshader = find_swiftshader(self.machine.browser)
        settings = {
            "provider": "webgpu",
            "library": self._library and str(self._library),
            "adapter": self.machine.adapter,
            "swiftshader": swiftshader and str(swiftshader),
        }
        return ProcessWorker(self.machine.native_python or sys.executable, "worker.py", settings)

    def survives(self, job: str, failure: Run) -> bool:
        return not re.search(r"device.{0,20}lost|OUT_OF_\w+_MEMORY|Invalid \w+", failure.failure, re.IGNORECASE)

    def read_adapter(self, loaded: Loaded) -> Adapter | None:
        """The one that the Vulkan loader's log names, which it does when the device is made."""
        offered = [from_plain(Adapter, adapter) for adapter in loaded.extra.get("adapters", ())]
        log = "\n".join(event.text for event in loaded.events)
        named = [adapter for adapter in offered if f'Using "{adapter.description}"' in log]
        return next(iter(named or ([] if self.adapter else offered)), None)
