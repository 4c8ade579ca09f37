"""`native` and `cpu` for a .gguf: llama-server, with the layers on a GPU or with none there."""

from __future__ import annotations

import shutil
from pathlib import Path
from typing import TYPE_CHECKING

from parity.diagnose.layers import device_in_log, layer_placement
from parity.records.errors import UnavailableError, UsageError
from parity.records.jobs import Loaded, ModelFiles, SessionOptions
from parity.records.options import Machine
from parity.records.results import Adapter
from parity.targets.base import CPU_PROVIDER, Worker
from parity.targets.llama import LlamaTarget, unavailable
from parity.targets.native.llama_server import LlamaServerWorker
from parity.targets.shared import Shared
from parity.targets.spec import Spec

if TYPE_CHECKING:
    from parity.model.gguf_file import GgufModel

_INSTALL = (
    "Install llama.cpp: conda install -c conda-forge llama.cpp, brew install llama.cpp, or winget install llama.cpp. "
    "Or name the program with --llama-server FILE."
)


def _find_program(given: str | Path) -> str | None:
    """The program at this path, or else the one of this name on PATH."""
    path = Path(given).expanduser()
    return shutil.which(str(path.absolute() if path.exists() else path))


class LlamaServerTarget(LlamaTarget):
    def __init__(self, spec: Spec, machine: Machine, shared: Shared, executable: str | Path | None) -> None:
        if spec.variant or spec.source:
            raise UsageError(
                f"For a .gguf, {spec.kind} takes no variant or source. Choose a build with --llama-server."
            )
        super().__init__(spec, machine, shared)
        self.provider = CPU_PROVIDER if spec.kind == "cpu" else "GPU"
        self.id = f"{spec.kind}:llama.cpp"
        self.runtime = f"llama-server, {'GPU' if self.on_gpu else 'CPU'}"
        self._executable = _find_program(executable) if executable else shutil.which("llama-server")
        if self._executable is None:
            message = f"There is no program at {executable}." if executable else "There is no llama-server on PATH."
            self._unavailable = UnavailableError("no-provider", message, _INSTALL)

    def start_worker(self) -> Worker:
        assert self._executable is not None
        arguments = ["-ngl", "9999"] if self.on_gpu else ["-ngl", "0", "--device", "none"]
        return LlamaServerWorker(Path(self._executable), arguments)

    def session_for(self, model: GgufModel, context: int) -> tuple[ModelFiles, SessionOptions]:
        options = SessionOptions(extra={"context": context, "plain_token": model.plain_token})
        return ModelFiles(str(model.path), model.path), options

    def read_adapter(self, loaded: Loaded) -> Adapter | None:
        return device_in_log(loaded.events) if self.on_gpu else None

    def why_no_gpu(self, loaded: Loaded) -> Loaded | None:
        if loaded.adapter or layer_placement(loaded.events, 0, self.provider).on_provider:
            return None
        fix = "Use a build for CUDA, Metal or Vulkan; `llama-server --list-devices` shows what a build finds."
        return unavailable("no-adapter", "This llama-server finds no GPU, or was built without support for one.", fix)
