"""The jobs `load`, `run` and `release` on Windows ML's Runtime API. Each model is a pipeline of one stage."""

from __future__ import annotations

import hashlib
import importlib.metadata
import shutil
import sys
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import winml_devices
from serving import WorkerUnavailableError
from windowsml import runtime as winml
from winml_devices import CPU
from wire import Blob, Frame

_FREE_SIZE = 2**64 - 1
_STRICT = "session.disable_cpu_ep_fallback"


@dataclass
class _LoadedStage:
    model: Any
    stage: Any
    pipeline: Any
    inputs: list[dict[str, Any]]
    outputs: list[dict[str, Any]]
    tensor_target: Any  # Where the inputs are made. None is the CPU.
    kept: dict[str, Blob] = field(default_factory=dict)


class Stages:
    def __init__(self, settings: dict[str, Any]) -> None:
        self._settings = settings
        self._runtime = winml.Runtime()
        self._open: dict[int, _LoadedStage] = {}

    def load(self, job: Frame) -> Frame:
        asked = job.header["options"]
        on_cpu = asked["on_cpu"]
        target = self._runtime.create_cpu_target() if on_cpu else winml_devices.choose(self._runtime, self._settings)
        try:
            model = self._model(job)
        except winml.WinMLError as error:
            self._require_runtime(error)
            raise
        try:
            built = self._build(model, target, asked)
        except winml.WinMLError as error:
            self._explain(error, model, target, asked)
            raise
        resolved = built.stage.execution_target.kind.name
        provider = built.stage.ort_diagnostics().selected_provider
        fell_back = provider == CPU or (resolved == "CPU" and target.kind.name != "CPU")
        if not fell_back:
            self._require_as_asked(target.kind.name, resolved, None if on_cpu else provider)
        self._open[job.header["session"]] = built
        placement = {
            "asked": target.kind.name,
            "on_cpu": on_cpu,
            "device": resolved,
            "provider": provider,
            "fell": fell_back,
        }
        return Frame(
            {
                "inputs": built.inputs,
                "outputs": built.outputs,
                "nodes": provider and [["model", "stage", CPU if fell_back else provider]],
                "extra": {**placement, "versions": {"windowsml": importlib.metadata.version("windowsml")}},
            }
        )

    def run(self, job: Frame) -> Frame:
        built = self._open[job.header["session"]]
        feeds = {blob.name: blob for blob in job.blobs}
        feeds |= {name: built.kept[source] for name, source in job.header.get("feed_kept", {}).items()}
        # `perf` asks for many runs in one job.
        repeat = job.header.get("repeat", {"count": 1, "seconds": 0})
        times: list[float] = []
        while not times or (len(times) < repeat["count"] and sum(times) < repeat["seconds"] * 1e3):
            started = time.perf_counter()
            outputs = self._run_once(built, feeds)
            times.append((time.perf_counter() - started) * 1e3)
        if "repeat" in job.header:
            return Frame({"extra": {"times": times}})
        # Copies, since the API does not say that an output's memory outlives the next run.
        built.kept = {name: outputs.pop(name) for name in job.header.get("keep", ())}
        return Frame({"ms": times[0]}, list(outputs.values()))

    def release(self, job: Frame) -> Frame:
        for number in job.header["sessions"]:
            self._open.pop(number, None)
        return Frame({})

    def _run_once(self, built: _LoadedStage, feeds: dict[str, Blob]) -> dict[str, Blob]:
        tensors = {name: self._tensor(blob, built.tensor_target) for name, blob in feeds.items()}
        for index, declared in enumerate(built.inputs):
            if declared["name"] not in tensors:  # Or the stage would run on what was bound the last time.
                raise ValueError(f"The input '{declared['name']}' is missing.")
            built.stage.bind_input(index, tensors[declared["name"]])
        built.pipeline.run()
        return {each["name"]: _blob(each["name"], built.stage.output(n)) for n, each in enumerate(built.outputs)}

    def _model(self, job: Frame) -> Any:
        if job.header["model"]:
            return self._runtime.load_model(job.header["model"])
        if not job.header["weights"]:
            return self._runtime.load_model_from_buffer(bytes(job.blobs[0].data))
        path = self._folder_with(job.header["weights"]) / f"derived-{job.header['session']}.onnx"
        path.write_bytes(job.blobs[0].data)
        return self._runtime.load_model(str(path))

    def _folder_with(self, weights: dict[str, str]) -> Path:
        """A folder with a copy of these weight files, for a derived model, which has no folder of its own."""
        stamps = [(location, path, Path(path).stat().st_mtime_ns) for location, path in sorted(weights.items())]
        folder = Path(self._settings["scratch"], hashlib.sha256(repr(stamps).encode()).hexdigest()[:16])
        for location, path in weights.items():
            if not (folder / location).exists():
                (folder / location).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(path, folder / "partial").replace(folder / location)
        return folder

    def _build(self, model: Any, target: Any, asked: dict[str, Any]) -> _LoadedStage:
        builder = self._runtime.create_pipeline_builder()
        stage = builder.add_model_stage(model, target)
        if not asked["on_cpu"]:
            for key, value in asked["ep_options"].items():
                stage.ort_options().set_provider_option(key, value)
        for key, value in asked["session_config"].items():
            stage.ort_options().set_session_config(key, value)
        schema = model.schema()
        names = model.ort_schema()
        inputs = [_declared(names.input_name(n), *each) for n, each in enumerate(schema.inputs())]
        outputs = [_declared(names.output_name(n), *each) for n, each in enumerate(schema.outputs())]
        for index in range(len(outputs)):
            stage.request_output(index)
        return _LoadedStage(model, stage, builder.build(), inputs, outputs, target if asked["io"] == "gpu" else None)

    def _require_runtime(self, error: Any) -> None:
        """Raises if the error is for want of ONNX Runtime, which the API misses only when a model loads."""
        if not any(importlib.metadata.distributions(name="onnxruntime-windowsml")):
            fix = f'{sys.executable} -m pip install "windowsml[with-ort]=={self._settings["version"]}"'
            message = f"Windows ML's own ONNX Runtime is not installed, and the model does not load: {error}"
            raise WorkerUnavailableError("no-provider", message, fix) from error

    def _explain(self, error: Any, model: Any, target: Any, asked: dict[str, Any]) -> None:
        """Raises a clearer error for a failed build, if its cause can be found. The API gives only a number."""
        provider = None if asked["on_cpu"] else self._settings["provider"]
        if provider and error.hresult == winml_devices.NOT_FOUND:
            raise winml_devices.no_provider(provider, target.kind.name) from error
        if asked["session_config"].get(_STRICT) == "1":
            self._build(model, target, {**asked, "session_config": {**asked["session_config"], _STRICT: "0"}})
            raise RuntimeError("The stage needs the CPU, but fallback to CPU EP has been explicitly disabled.")

    def _require_as_asked(self, kind: str, resolved: str, provider: str | None) -> None:
        if resolved != kind:
            message = f"Windows ML put the stage on the {resolved}, where the {kind} was asked for."
            raise WorkerUnavailableError("no-adapter", message, "Pin a provider for that device with --ep.")
        if provider and self._settings["provider"] not in (None, provider):
            raise winml_devices.no_provider(self._settings["provider"], kind)

    def _tensor(self, blob: Blob, target: Any) -> Any:
        # `tensor_from_numpy` would turn a scalar into a vector of one.
        kind = winml.TensorDataType[blob.dtype.upper()]
        return self._runtime.create_tensor(kind, blob.shape, blob.data, target=target)


def _declared(name: str, kind: Any, shape: tuple[int, ...]) -> dict[str, Any]:
    dtype = None if kind == winml.TensorDataType.UNDEFINED else kind.name.lower()
    return {"name": name, "dtype": dtype, "shape": ["" if size == _FREE_SIZE else size for size in shape]}


def _blob(name: str, tensor: Any) -> Blob:
    array = tensor.to_numpy()
    return Blob(name, array.dtype.name, array.shape, array.reshape(-1).view(np.uint8).data)
