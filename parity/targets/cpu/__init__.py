"""The CPU provider, as users run it."""

from __future__ import annotations

import sys

from parity.records.errors import UsageError
from parity.records.options import Machine
from parity.targets.base import CPU_PROVIDER, Target, Worker
from parity.targets.process import ProcessWorker
from parity.targets.shared import Shared
from parity.targets.spec import Spec


class CpuTarget(Target):
    id = "cpu"
    runtime = "onnxruntime, CPU provider"
    provider = CPU_PROVIDER
    has_arena = True  # Whether a session keeps the memory of its largest run, as it does for users.

    def __init__(self, spec: Spec, machine: Machine, shared: Shared) -> None:
        if spec.variant or spec.source:
            raise UsageError("The target cpu takes no variant or source. For the browser's CPU, use web:wasm.")
        super().__init__(spec, machine, shared)

    def start_worker(self) -> Worker:
        settings = {"provider": CPU_PROVIDER, "arena": self.has_arena}
        return ProcessWorker(self.machine.native_python or sys.executable, "worker.py", settings)


TARGET = CpuTarget
