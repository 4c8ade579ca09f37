from __future__ import annotations

import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

from parity.diagnose.playing import not_played_natively
from parity.records.errors import UnavailableError
from parity.records.jobs import Loaded, PlacedNode, Run, SessionOptions
from parity.records.options import Machine
from parity.records.profiles import Profile, row_name
from parity.records.results import Adapter, Finding
from parity.records.serial import from_plain
from parity.targets import ep_options, selection
from parity.targets.base import CPU_PROVIDER, Target, Worker
from parity.targets.frames import wire
from parity.targets.native import lowering, releases
from parity.targets.native.dawn import DawnTarget, vulkan_start
from parity.targets.process import ProcessWorker
from parity.targets.shared import Shared
from parity.targets.software import SYSTEM, AdapterChoice, AdapterSetup, kind_of
from parity.targets.spec import Spec

_UNDECIDED = "any provider but the CPU's"
_UNREGISTER_SECONDS = 5


def start_native(script: str, machine: Machine, setup: AdapterSetup = SYSTEM, **settings: Any) -> ProcessWorker:
    vulkan = vulkan_start(machine, setup)
    settings = {**vulkan.settings, "install": machine.install_ep, **settings}
    return ProcessWorker(machine.native_python or sys.executable, script, settings, vulkan.variables)


def _packages_text(found: dict[str, Any]) -> str:
    """As "onnxruntime-ep-webgpu 0.4.0 in onnxruntime 1.30.0"."""
    package = found["package"]
    versions = found["versions"]
    if found["source"] != "pypi":
        return str(package)
    own = f"{package} {versions[package]}".strip()
    return own if versions[package] == versions["onnxruntime"] else f"{own} in onnxruntime {versions['onnxruntime']}"


def _with_cpu_nodes_as_told(loaded: Loaded) -> Loaded:
    """Where only the log has the provider's nodes, those on the CPU are still the API's, as in every other release."""
    told = loaded.extra.get("cpu_nodes")
    if told is None or loaded.nodes is None:
        return loaded
    on_provider = (node for node in loaded.nodes if node.provider != CPU_PROVIDER)
    return replace(loaded, nodes=(*on_provider, *(PlacedNode(*node) for node in told)))


class NativeTarget(DawnTarget):
    """Where a policy or a device picks the provider, `id`, `runtime` and `provider` are known after the first load."""

    def __init__(self, spec: Spec, machine: Machine, shared: Shared) -> None:
        super().__init__(spec, machine, shared)
        self.selection = chosen = selection.select(spec, machine)
        self.found: dict[str, Any] = {}  # What the worker says of its provider and device.
        self._release_name = chosen.release
        self._import_path = list[str]()
        if chosen.release:
            try:
                release = releases.resolve(chosen.release, webgpu=chosen.provider == selection.WEBGPU)
                self._release_name = release.name
                self._import_path = [str(folder) for folder in release.import_path()]
            except UnavailableError as error:
                self._unavailable = error
        if chosen.provider:
            self.provider = chosen.provider.name
            self.id = selection.spec_of(self.provider, self._release_name or chosen.source or "pypi")
            self.runtime = chosen.source if chosen.source not in (None, "pypi") else chosen.provider.package
            self.runtime = self.runtime or self.provider
        else:
            self.provider = _UNDECIDED
            self.id = "native"
            self.runtime = f"chosen by {chosen.policy or chosen.luid or f'--device {chosen.device}'}"
        self.can_force_cpu = self.provider == ep_options.WEBGPU
        if chosen.provider == selection.WEBGPU:
            self.adapters = AdapterChoice(self._wanted_adapter())
            self.can_play = True

    def _wanted_adapter(self) -> str:
        """WebGPU is on the CPU when its adapter is software."""
        if self.selection.device == "gpu":
            return "hardware"
        if self.selection.device == "cpu" and kind_of(self.machine.adapter) != "software":
            return "software"
        return self.machine.adapter

    @property
    def build_files(self) -> tuple[Path, ...]:
        library = self.found.get("library")
        return (Path(library),) if library else ()

    def start_worker(self) -> Worker:
        return self.start_script("worker.py")

    def start_script(self, script: str) -> Worker:
        chosen = self.selection
        known = self.selection.provider
        machine = replace(self.machine, adapter=self._wanted_adapter())
        if chosen.release:  # It is fetched for parity's own Python.
            machine = replace(machine, native_python=None)
        return start_native(
            script,
            machine,
            self.adapter_setup,
            import_path=self._import_path,
            provider=known and known.name,
            alias=known and known.alias,
            package=known and known.package,
            other_package=known and known.other_package,
            source=chosen.source,
            library=chosen.library and str(chosen.library),
            device=chosen.device,
            luid=chosen.luid,
            policy=chosen.policy,
            webgpu_options=ep_options.NAMES,
        )

    def provider_options(self, options: SessionOptions) -> dict[str, str]:
        """The worker knows which provider it has, and leaves out WebGPU's options for any other."""
        wanted = ep_options.as_wanted(options.ep_options, ep_options.WEBGPU)
        if self.profile is None or options.on_cpu:
            return wanted
        offered = self.describe().extra.get("adapters", ())
        return lowering.options_for(self.profile, [from_plain(Adapter, each) for each in offered]) | wanted

    def play(self, profile: Profile, itself: Target) -> None:
        super().play(profile, itself)
        self.starts_early = False

    def takes_over_from(self, other: Target) -> bool:
        """Natively most devices come to the same options, and often to none."""
        if not isinstance(other, NativeTarget) or other.lane != self.lane or other.adapter is None:
            return False
        has_moved = other.adapters is not None and not other.adapters.is_usual
        if has_moved or self._lowered_on(other.adapter) != other._lowered_on(other.adapter):
            return False
        self.adapter = other.adapter
        self.versions |= other.versions
        self._settle(other.found)
        return True

    def _lowered_on(self, adapter: Adapter) -> dict[str, str]:
        return lowering.options_for(self.profile, [adapter]) if self.profile else {}

    def as_played(self, adapter: Adapter, options: SessionOptions) -> Adapter:
        given = self._lowered_on(adapter) | dict(options.ep_options)
        return lowering.under_options(adapter, given, self.option_support())

    def describe(self) -> Run:
        """Settles which provider and device this is, without a model."""
        answer = self.ask({"job": "describe"})
        if not answer.failure:
            self._settle(dict(answer.extra))
        return answer

    def interpret(self, loaded: Loaded, options: SessionOptions) -> Loaded:
        if not loaded.ok or options.on_cpu:
            return loaded
        self._settle(dict(loaded.extra))
        loaded = _with_cpu_nodes_as_told(loaded)
        if not self._policy_fell_to_cpu:
            return loaded
        # Another provider on the CPU, as OpenVINO can be, is still not what the policy was to find.
        nodes = loaded.nodes and tuple(replace(node, provider=CPU_PROVIDER) for node in loaded.nodes)
        return replace(loaded, nodes=nodes, extra={**loaded.extra, "provider": CPU_PROVIDER})

    def _settle(self, found: dict[str, Any]) -> None:
        self.found = {**self.found, **found}  # The names of its options come only with a load that has some.
        name = found["provider"]
        self.id = row_name(selection.spec_of(name, self._release_name or found["source"]), self.profile)
        self.provider = _UNDECIDED if self._policy_fell_to_cpu else name
        self.can_force_cpu = name == ep_options.WEBGPU
        self.runtime = _packages_text(found)
        if self.selection.provider != selection.WEBGPU:
            self.runtime += f", {name} on the {found['device']['type'].upper()}"
        if self.selection.policy:
            self.runtime += f", by the policy {self.selection.policy}"

    @property
    def _policy_fell_to_cpu(self) -> bool:
        policy = self.selection.policy
        return policy is not None and selection.POLICIES[policy] != "cpu" and self.found["device"]["type"] == "cpu"

    def advice(self, options: SessionOptions) -> list[Finding]:
        if self.profile and self.adapter:
            limits = self.as_played(self.adapter, options).limits
            return [
                *super().advice(options),
                *not_played_natively(self.profile, lowering.held_to(self.profile, limits)),
            ]
        if self.selection.provider == selection.WEBGPU:
            return super().advice(options)
        provider = self.found.get("provider", self.provider)
        return [] if provider == _UNDECIDED else ep_options.warnings(options, provider, self.option_support())

    def option_support(self) -> ep_options.Support:
        return ep_options.Support("native", self.found.get("option_names"))

    def renew(self) -> None:
        """Windows ML wants its providers' sessions released, and then their libraries unregistered."""
        if self.found.get("source") == "winml" and self._lock.acquire(blocking=False):
            try:
                if self._worker:
                    self._worker.exchange(wire.Frame({"job": "unregister"}), _UNREGISTER_SECONDS)
            finally:
                self._lock.release()
        super().renew()
