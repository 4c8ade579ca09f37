"""The native worker's jobs, on onnxruntime. They report what happened, and judge nothing."""

from __future__ import annotations

import gc
import json
import mmap
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime as ort
import providers
import values
import webgpu_options
from binding import ERRORS_ONLY, Binding
from sources import CPU, WEBGPU, Sources
from wire import Frame

_LEVELS = {
    "disabled": ort.GraphOptimizationLevel.ORT_DISABLE_ALL,
    "basic": ort.GraphOptimizationLevel.ORT_ENABLE_BASIC,
    "extended": ort.GraphOptimizationLevel.ORT_ENABLE_EXTENDED,
    "all": ort.GraphOptimizationLevel.ORT_ENABLE_ALL,
}
_Nodes = list[list[str]]  # Each is a name, an operator and a provider.
_VERBOSE = 0
_COPIED_UP_TO = 2**26  # Bytes of weight files. Larger ones are read in place.
_RELEASE = tuple(int(part) for part in ort.__version__.split(".")[:2])


class Sessions:
    def __init__(self, settings: dict[str, Any]) -> None:
        ort.set_default_logger_severity(ERRORS_ONLY)
        self._sources = Sources()
        self._provider = providers.choose(settings, self._sources)
        self._webgpu_options = settings.get("webgpu_options", ())
        self._has_arena = settings.get("arena", True)
        self._open: dict[int, Binding] = {}
        self._weights: dict[int, list[mmap.mmap]] = {}  # By session, which reads them in place.

    def describe(self, job: Frame) -> Frame:
        return Frame({"extra": self._provider.described({})})

    def load(self, job: Frame) -> Frame:
        asked = job.header["options"]
        provider = providers.CPU_PROVIDER if asked["on_cpu"] else self._provider
        extra = provider.described(asked["ep_options"])
        options = self._session_options(asked, provider)
        model = job.header["model"] or bytes(job.blobs[0].data)
        mapped_weights = _attach_weights(options, job)
        if _is_ort_format(model):
            options.add_session_config_entry("session.load_model_format", "ORT")
        if asked["placement"] and (asked["extra"].get("log") or not _api_lists_every_node(model, provider)):
            options.log_severity_level = _VERBOSE  # The orchestrator then reads the placement from the log.

        started = time.perf_counter()
        names = [CPU] if provider.name == CPU and not provider.policy else None
        with webgpu_options.refusals_explained(asked["ep_options"]):
            session = ort.InferenceSession(model, options, names, enable_fallback=False)
        elapsed = _ms_since(started)

        captures = asked["ep_options"].get("enableGraphCapture") == "1"
        self._open[job.header["session"]] = Binding(session, asked["io"], captures=captures)
        if _are_read_in_place(mapped_weights):
            self._weights[job.header["session"]] = mapped_weights
            _drop_pages(mapped_weights)
        nodes, cpu_nodes = _placement(session, model, provider) if asked["placement"] else (None, None)
        if cpu_nodes is not None:
            extra["cpu_nodes"] = cpu_nodes
        return Frame(
            {
                "ms": elapsed,
                "inputs": values.signature(session.get_inputs()),
                "outputs": values.signature(session.get_outputs()),
                "nodes": nodes,
                "extra": extra,
            }
        )

    def run(self, job: Frame) -> Frame:
        feeds = {blob.name: values.to_value(blob) for blob in job.blobs}
        binding = self._open[job.header["session"]]
        run = binding.prepare(feeds, job.header.get("keep", ()), job.header.get("feed_kept", {}))
        if "repeat" in job.header:
            extra: dict[str, Any] = {"times": _timed(binding.as_users_call_it(feeds) or run, **job.header["repeat"])}
            if job.header.get("end_profile"):
                extra["trace"] = _read_trace(Path(binding.session.end_profiling()))
            return Frame({"extra": extra})
        started = time.perf_counter()
        outputs = run()
        return Frame({"ms": _ms_since(started)}, [values.to_blob(*pair) for pair in outputs.items()])

    def release(self, job: Frame) -> Frame:
        for number in job.header["sessions"]:
            self._open.pop(number, None)
            self._weights.pop(number, None)
        return Frame({})

    def compile(self, job: Frame) -> Frame:
        """Compiles a model for the provider. Load it first: WebGPU aborts unless one of its sessions is alive."""
        asked = job.header["options"]
        compiler = ort.ModelCompiler(
            self._session_options(asked, self._provider),
            job.header["model"],
            external_initializers_file_path=job.header["weights_file"],
            flags=ort.OrtCompileApiFlags.ERROR_IF_NO_NODES_COMPILED,
            graph_optimization_level=_LEVELS[asked["opt_level"]],
        )
        try:
            compiler.compile_to_file(job.header["output"])
        except Exception as error:  # The runtime's errors have no common base.
            if "Unable to compile any nodes" not in str(error):
                raise
            return Frame({"extra": {"compiled": False}})
        return Frame({"extra": {"compiled": True}})

    def unregister(self, job: Frame) -> Frame:
        self._open.clear()
        gc.collect()
        self._provider = providers.CPU_PROVIDER
        self._sources.unregister()
        return Frame({})

    def _session_options(self, asked: dict[str, Any], provider: providers.Provider) -> Any:
        options = ort.SessionOptions()
        options.log_severity_level = ERRORS_ONLY
        options.graph_optimization_level = _LEVELS[asked["opt_level"]]
        options.enable_cpu_mem_arena = self._has_arena
        # Workers run side by side, and a thread that spins while it waits takes a core from the others.
        config = {"session.intra_op.allow_spinning": "0", **asked["session_config"]}
        if asked["opt_level"] == "disabled":  # As the reference runs. Packing the weights is most of a large load.
            config.setdefault("session.prepack.enable_parallel", "1")
        if asked["placement"]:
            config["session.record_ep_graph_assignment_info"] = "1"
        for key, value in config.items():
            options.add_session_config_entry(key, value)
        if asked["extra"].get("profile"):
            options.enable_profiling = True
            options.profile_file_prefix = str(Path(asked["extra"]["profile"], "profile"))
        foreign = () if provider.name == WEBGPU else self._webgpu_options
        provider.attach(options, {key: value for key, value in asked["ep_options"].items() if key not in foreign})
        return options


def _attach_weights(options: Any, job: Frame) -> list[mmap.mmap]:
    """Gives a derived model, which lies in no folder, its weight files.

    Returns their memory maps, which the caller must hold for as long as the session.
    """
    weights = job.header["weights"]
    if job.header["model"] or not weights:
        return []
    mapped = [_mapped(Path(path)) for path in weights.values()]
    arrays = [np.frombuffer(file, np.uint8) for file in mapped]
    options.add_external_initializers_from_files_in_memory(list(weights), arrays, [len(file) for file in mapped])
    if _are_read_in_place(mapped):
        options.add_session_config_entry("session.use_external_initializer_file_buffers_directly", "1")
    return mapped


def _are_read_in_place(mapped: list[mmap.mmap]) -> bool:
    return sum(map(len, mapped)) > _COPIED_UP_TO


def _mapped(path: Path) -> mmap.mmap:
    with path.open("rb") as file:
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)


def _drop_pages(mapped: list[mmap.mmap]) -> None:
    """Most weights have been packed or uploaded by now. The others are read from the file again when needed."""
    if sys.platform != "win32":
        for file in mapped:
            file.madvise(mmap.MADV_DONTNEED)


def _has_placement_api(model: str | bytes) -> bool:
    """True from onnxruntime 1.24 on, unless the model is an .ort file, of which the API says nothing."""
    return hasattr(ort.InferenceSession, "get_provider_graph_assignment_info") and not _is_ort_format(model)


def _api_lists_every_node(model: str | bytes, provider: providers.Provider) -> bool:
    # Up to 1.30 it leaves out the nodes of a plugin provider.
    return _has_placement_api(model) and (provider.name == CPU or _RELEASE >= (1, 31))


def _placement(session: Any, model: str | bytes, provider: providers.Provider) -> tuple[_Nodes | None, _Nodes | None]:
    """Every node if the API lists them all, or else, as the second value, those that it lists on the CPU."""
    if not _has_placement_api(model):
        return None, None
    nodes = _assigned_nodes(session)
    is_built_in = any(on == provider.name for _, _, on in nodes)  # Every release lists such a provider's nodes.
    if is_built_in or _api_lists_every_node(model, provider):
        return nodes, None
    return None, [[name, op, on] for name, op, on in nodes if on == CPU]


def _is_ort_format(model: str | bytes) -> bool:
    return model.lower().endswith(".ort") if isinstance(model, str) else model[4:8] == b"ORTM"


def _ms_since(started: float) -> float:
    return (time.perf_counter() - started) * 1e3


def _timed(run: Callable[[], object], count: int, seconds: float) -> list[float]:
    """The milliseconds of up to `count` runs. No run but the first begins after `seconds`."""
    times: list[float] = []
    deadline = time.perf_counter() + seconds
    while len(times) < count and (not times or time.perf_counter() < deadline):
        started = time.perf_counter()
        run()
        times.append(_ms_since(started))
    return times


def _read_trace(path: Path) -> list[dict[str, Any]]:
    """The profiler's events, without the arguments that nothing reads, which are most of the file."""
    events = json.loads(path.read_bytes())
    return [{**each, "args": {key: each["args"].get(key) for key in ("op_name", "provider")}} for each in events]


def _assigned_nodes(session: Any) -> _Nodes:
    return [
        [node.name, node.op_type, part.ep_name]
        for part in session.get_provider_graph_assignment_info()
        for node in part.get_nodes()
    ]
