"""onnxruntime-node's WebGPU provider, as in Electron's main process and transformers.js on a server."""

from __future__ import annotations

import sys
from dataclasses import replace
from pathlib import Path

from parity.records.errors import UnavailableError, UsageError
from parity.records.jobs import Loaded, SessionOptions
from parity.records.options import Machine
from parity.records.results import Finding
from parity.targets import ep_options, npm, packages
from parity.targets.base import Worker
from parity.targets.native.dawn import DawnTarget, vulkan_start
from parity.targets.process import ProcessWorker
from parity.targets.shared import Shared
from parity.targets.software import AdapterChoice
from parity.targets.spec import Spec

PACKAGE = "onnxruntime-node"
_NEEDED_FILES = rf"package\.json|dist/.*\.js|bin/[^/]+/{sys.platform}/.*"
_BINDINGS = "bin/*/*/*/onnxruntime_binding.node"
_RUNTIME = packages.Runtime(
    PACKAGE,
    default_version="1.31.1",
    fetch=lambda version: npm.package(PACKAGE, version, _NEEDED_FILES, dependency="onnxruntime-common"),
    is_build=lambda folder: any(folder.glob(_BINDINGS)),
)


class NodeTarget(DawnTarget):
    provider = ep_options.WEBGPU
    language = "javascript"
    can_force_cpu = True
    unfed_types = (*DawnTarget.unfed_types, "bfloat16", "float8", "float4", "int2", "uint2", "int4", "uint4")

    def __init__(self, spec: Spec, machine: Machine, shared: Shared) -> None:
        if spec.variant not in (None, "webgpu"):
            raise UsageError(f"The target node has no variant '{spec.variant}': it is {PACKAGE}'s WebGPU provider.")
        super().__init__(spec, machine, shared)
        self.id = f"node@{spec.source or _RUNTIME.default_version}"
        self.runtime = f'import "{PACKAGE}"'
        self._findings: list[Finding] = []
        self._fed_float16 = False
        self.adapters = AdapterChoice(machine.adapter)
        try:
            self._package = package = _RUNTIME.find(spec.source)
        except UnavailableError as error:
            self._unavailable = error
            return
        if not _RUNTIME.is_build(package.folder):
            raise UsageError(f"{package.folder} is no build of {PACKAGE}: it has no onnxruntime_binding.node in bin/.")
        if package.origin != packages.OWN_BUILD:
            self.id = f"node@{package.version}"
        self.runtime += f" {package.version} ({package.origin})"
        self.through_transformers = package.through_transformers
        self.versions[PACKAGE] = package.version
        self._findings = [] if spec.source else _RUNTIME.passed_over(package, "node")

    @property
    def build_files(self) -> tuple[Path, ...]:
        """The kernels are in the libraries beside the binding."""
        folders = {binding.parent for binding in self._package.folder.glob(_BINDINGS)}
        return tuple(sorted(path for folder in folders for path in folder.iterdir() if path.is_file()))

    def start_worker(self) -> Worker:
        _RUNTIME.mend(self._package.origin, self._package.version)
        node = str(npm.node())
        settings = {"package": str(self._package.folder)}
        if sys.platform == "linux":
            vulkan = vulkan_start(self.machine, self.adapter_setup)
            with_vulkan = {**settings, **vulkan.settings, "node": node}
            return ProcessWorker(sys.executable, "node_on_vulkan.py", with_vulkan, vulkan.variables)
        if self.machine.adapter != "auto":
            message = f"On this system {PACKAGE} picks its own adapter, and does not tell which."
            raise UnavailableError("no-adapter", message, "Leave out --adapter.")
        return ProcessWorker(node, "node_worker.mjs", settings)

    def option_support(self) -> ep_options.Support:
        return ep_options.support_of("node", self.versions.get(PACKAGE, _RUNTIME.default_version))

    def provider_options(self, options: SessionOptions) -> dict[str, str]:
        """It throws at any that it does not know."""
        wanted = super().provider_options(options)
        return {key: value for key, value in wanted.items() if not self.option_support().lacks(key)}

    def advice(self, options: SessionOptions) -> list[Finding]:
        findings = super().advice(replace(options, io="cpu"))
        if options.io == "gpu":
            message = f"{PACKAGE} has no GPU buffers to give, so with --io gpu its tensors stayed on the host."
            findings.append(Finding("ignored-option", "info", message))
        if self._fed_float16 and int(self.versions["node"].removeprefix("v").partition(".")[0]) >= 24:
            message = f"From Node 24 on, {PACKAGE} 1.31.1 throws `not enough space` at a float16 input."
            fix = "Do as this check did: `delete globalThis.Float16Array` before the runtime is imported."
            findings.append(Finding("float16-input", "warning", message, fix))
        return [*findings, *self._findings]

    def interpret(self, loaded: Loaded, options: SessionOptions) -> Loaded:
        if loaded.ok and options.placement:  # The user's model, and no part cut from it.
            self._fed_float16 = any(each.dtype == "float16" for each in loaded.inputs)
        return loaded


TARGET = NodeTarget
