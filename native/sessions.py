"""The jobs `load`, `run` and `release` on onnxruntime. It reports what happened and judges nothing."""

from __future__ import annotations

import time
from typing import Any

import numpy as np
import onnxruntime as ort
import values
from binding import Binding
from providers import CPU, Provider
from wire import Frame

_LEVELS = {
    "disabled": ort.GraphOptimizationLevel.ORT_DISABLE_ALL,
    "basic": ort.GraphOptimizationLevel.ORT_ENABLE_BASIC,
    "extended": ort.GraphOptimizationLevel.ORT_ENABLE_EXTENDED,
    "all": ort.GraphOptimizationLevel.ORT_ENABLE_ALL,
}
_ERRORS_ONLY = 3


class Sessions:
    def __init__(self, provider: Provider) -> None:
        ort.set_default_logger_severity(_ERRORS_ONLY)
        self._provider = provider
        self._open: dict[int, Binding] = {}

    def load(self, job: Frame) -> Frame:
        asked = job.header["options"]
        provider = Provider(CPU) if asked["on_cpu"] else self._provider
        options = _session_options(asked)
        provider.attach(options, asked["ep_options"])
        model = job.header["model"] or bytes(job.blobs[0].data)
        if job.header["weights"] and not job.header["model"]:
            # A derived model lies in no folder, so it gets its weight files by name.
            mapped = [np.memmap(path, mode="r") for path in job.header["weights"].values()]
            options.add_external_initializers_from_files_in_memory(
                list(job.header["weights"]), mapped, [len(file) for file in mapped]
            )
        providers = [CPU] if provider.name == CPU else None
        session = ort.InferenceSession(model, options, providers, enable_fallback=False)
        self._open[job.header["session"]] = Binding(
            session, asked["io"], captures=asked["ep_options"].get("enableGraphCapture") == "1"
        )
        return Frame(
            {
                "inputs": values.signature(session.get_inputs()),
                "outputs": values.signature(session.get_outputs()),
                "nodes": _placed(session) if asked["placement"] else None,
                "extra": {
                    "provider": provider.name,
                    "adapters": provider.adapters,
                    "versions": {"onnxruntime": ort.__version__, **provider.versions},
                },
            }
        )

    def run(self, job: Frame) -> Frame:
        feeds = {blob.name: values.to_value(blob) for blob in job.blobs}
        binding = self._open[job.header["session"]]
        run = binding.prepare(feeds, job.header.get("keep", ()), job.header.get("feed_kept", {}))
        started = time.perf_counter()
        outputs = run()
        elapsed = (time.perf_counter() - started) * 1e3
        return Frame({"ms": elapsed}, [values.to_blob(*pair) for pair in outputs.items()])

    def release(self, job: Frame) -> Frame:
        self._open.pop(job.header["session"], None)
        return Frame({})


def _session_options(asked: dict[str, Any]) -> Any:
    options = ort.SessionOptions()
    options.log_severity_level = _ERRORS_ONLY
    options.graph_optimization_level = _LEVELS[asked["opt_level"]]
    # Workers run side by side, and a thread that spins while it waits takes a core from the others.
    config = {"session.intra_op.allow_spinning": "0", **asked["session_config"]}
    if asked["placement"]:
        config["session.record_ep_graph_assignment_info"] = "1"
    for key, value in config.items():
        options.add_session_config_entry(key, value)
    return options


def _placed(session: Any) -> list[list[str]] | None:
    if not hasattr(session, "get_provider_graph_assignment_info"):  # Before onnxruntime 1.24.
        return None
    return [
        [node.name, node.op_type, part.ep_name]
        for part in session.get_provider_graph_assignment_info()
        for node in part.get_nodes()
    ]
