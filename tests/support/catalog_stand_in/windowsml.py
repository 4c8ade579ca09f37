"""Stands in for windowsml's provider catalog, which imports on Windows alone. It hands out the real WebGPU library.

The folder CATALOG_FOLDER has a file for each provider, which holds its state, and gets a log of what was done.
"""

import os
import sys
from enum import IntEnum
from pathlib import Path
from types import SimpleNamespace

import onnxruntime_ep_webgpu

_FOLDER = Path(os.environ["CATALOG_FOLDER"])
sys.getwindowsversion = lambda: SimpleNamespace(build=int(os.environ.get("CATALOG_WINDOWS_BUILD", "26100")))
assert "onnxruntime" not in sys.modules, "the catalog must be read in a process that runs no models"


class EpReadyState(IntEnum):
    Ready = 0
    NotReady = 1
    NotPresent = 2


class EpCertification(IntEnum):
    Unknown = 0
    Certified = 1
    Uncertified = 2


class ExecutionProvider:
    def __init__(self, handle) -> None:
        self._catalog, self._name = handle
        self._ready = False

    @property
    def name(self) -> str:
        assert self._catalog.is_open, "a handle must not outlive its catalog"
        return self._name

    @property
    def library_path(self) -> str:
        if self.ready_state != EpReadyState.Ready:
            raise OSError("the provider is not ready")
        return onnxruntime_ep_webgpu.get_library_path()

    @property
    def ready_state(self) -> EpReadyState:
        return EpReadyState.Ready if self._ready else EpReadyState[(_FOLDER / self.name).read_text()]

    @property
    def certification(self) -> EpCertification:
        return EpCertification.Certified if self.name.startswith("QNN") else EpCertification.Uncertified

    def ensure_ready(self) -> None:
        if self.ready_state == EpReadyState.NotPresent:
            with (_FOLDER / "downloads.log").open("a") as log:
                print(self.name, file=log)
            if not self.name.startswith("WebGpu"):
                raise OSError("0x80073D3B: the product is not applicable")
            (_FOLDER / self.name).write_text("NotReady")
        self._ready = True


class EpCatalog:
    def __init__(self) -> None:
        self.is_open = True

    def find_all_providers(self) -> list[ExecutionProvider]:
        if not self.is_open:
            raise RuntimeError("EpCatalog has been closed")
        return [ExecutionProvider((self, path.name)) for path in sorted(_FOLDER.glob("*Provider"))]

    def close(self) -> None:
        self.is_open = False

    def __enter__(self) -> "EpCatalog":
        return self

    def __exit__(self, *args) -> None:
        self.close()
