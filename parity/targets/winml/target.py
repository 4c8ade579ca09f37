"""The target `winml`, which runs a model as one stage of a Windows ML pipeline."""

from __future__ import annotations

import sys
import tempfile

from parity.records.errors import UsageError, unknown_name
from parity.records.jobs import Loaded, SessionOptions
from parity.records.options import Machine
from parity.records.results import Adapter, Finding
from parity.targets.base import CPU_PROVIDER, Target, Worker
from parity.targets.process import ProcessWorker
from parity.targets.selection import select
from parity.targets.shared import Shared
from parity.targets.spec import Spec

PINNED_VERSION = "2.7.2021a0"
_KINDS = ("npu", "gpu", "cpu")


class WinMLTarget(Target):
    unfed_types = (*Target.unfed_types, "bfloat16", "float8", "float4", "int4", "uint4", "int2", "uint2")

    def __init__(self, spec: Spec, machine: Machine, shared: Shared) -> None:
        super().__init__(spec, machine, shared)
        if spec.source:
            raise UsageError("The target winml takes no source. Choose its environment with --native-python.")
        if spec.variant not in (None, *_KINDS):
            raise unknown_name("winml device", spec.variant or "", _KINDS)
        chosen = select(Spec("native"), machine)
        pinned = chosen.provider if machine.ep else None
        self._pinned = pinned.name if pinned else None
        self._luid = int(chosen.luid.replace("_0x", ""), 16) if chosen.luid else None
        self._kinds = _kinds(spec, machine, pinned.devices if pinned else _KINDS)
        self.provider = self._pinned or (CPU_PROVIDER if self._kinds == ["cpu"] else "Windows ML")
        self.id = f"winml:{self._kinds[0] if len(self._kinds) == 1 else 'auto'}"
        self.runtime = "windowsml.runtime (experimental)"
        self._scratch = shared.get(_Scratch, _Scratch)

    def start_worker(self) -> Worker:
        settings = {
            "kinds": self._kinds,
            "provider": self._pinned,
            "luid": self._luid,
            "install": self.machine.install_ep,
            "version": PINNED_VERSION,
            "scratch": tempfile.mkdtemp(dir=self._scratch.name),
        }
        return ProcessWorker(self.machine.native_python or sys.executable, "winml_worker.py", settings)

    def read_adapter(self, loaded: Loaded) -> Adapter | None:
        """The class of device and the provider, as an adapter. The API does not give the device's name."""
        stage = loaded.extra
        if not stage.get("provider") or stage["on_cpu"]:
            return None
        if stage["asked"] == "CPU" or not stage["fell"]:
            self.provider = stage["provider"]
        return Adapter(f"{stage['device']}, {stage['provider']}", software=False)

    def advice(self, options: SessionOptions) -> list[Finding]:
        findings = super().advice(options)
        if self.adapter and self.provider != CPU_PROVIDER and not options.on_cpu:
            message = "Windows ML tells where a whole stage ran, and single nodes of it may have run on the CPU."
            findings.append(Finding("stage-placement", "info", message, "--allow-fallback none forbids that."))
        ignored = {"--opt-level": options.opt_level != "all", "--io preallocated": options.io == "preallocated"}
        for flag, given in ignored.items():
            if given:
                message = f"winml ran without {flag}, which it does not take."
                findings.append(Finding("ignored-option", "warning", message))
        return findings


def _kinds(spec: Spec, machine: Machine, possible: tuple[str, ...]) -> list[str]:
    """The classes of device to try. There are several only where the user left the choice open."""
    asked = _asked_kind(spec, machine)
    by_luid = machine.device_luid is not None
    if by_luid:
        possible = tuple(kind for kind in possible if kind != "cpu")
    if asked:
        if asked not in possible:
            flag = "--device-luid" if asked == "cpu" and by_luid else f"--ep {machine.ep}"
            raise UsageError(f"{flag} contradicts the target winml:{asked}.")
        return [asked]
    if machine.device == "auto" or by_luid:
        return [kind for kind in _KINDS if kind in possible]
    return ["gpu" if possible == _KINDS else possible[0]]


def _asked_kind(spec: Spec, machine: Machine) -> str | None:
    """The class of device that the spec or --device names."""
    device = None if machine.device == "auto" else machine.device
    if spec.variant and device and spec.variant != device:
        raise UsageError(f"--device {device} contradicts the target winml:{spec.variant}.")
    return spec.variant or device


class _Scratch(tempfile.TemporaryDirectory[str]):
    """Where workers put derived models. It is the orchestrator's, since a worker is ended without notice."""

    def close(self) -> None:
        self.cleanup()
