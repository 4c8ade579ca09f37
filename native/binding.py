"""Where a session's inputs and outputs live: in host memory, in device buffers, or in tensors allocated beforehand."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from typing import Any

import onnxruntime as ort
import values
from serving import WorkerUnavailableError

Values = dict[str, Any]  # OrtValues, by name.

ERRORS_ONLY = 3
_HOST = "cpu"
# What the runtime calls the memory of each provider that has its own. The others work on host memory.
_MEMORY = {
    "WebGpuExecutionProvider": "webgpu",
    "CUDAExecutionProvider": "cuda",
    "NvTensorRTRTXExecutionProvider": "cuda",
    "DmlExecutionProvider": "dml",
}


class Binding:
    """Runs one session in the way that `io` says, and holds what must outlive a run."""

    def __init__(self, session: Any, io: str, *, captures: bool) -> None:
        self.session = session
        self._memory = _MEMORY.get(session.get_providers()[0], _HOST)
        self._io = io
        self._captures_graph = captures and self._memory == "webgpu"
        self._names = list(dict.fromkeys(output.name for output in session.get_outputs()))
        self._buffers: Values = {}  # Each input's buffer on the device.
        self._kept: Values = {}  # The last run's outputs that stayed on the device.
        self._captured_binding: Any = None
        self._quiet = _run_options()

    def prepare(self, feeds: Values, keep: Collection[str], feed_kept: Mapping[str, str]) -> Callable[[], Values]:
        """A function that runs the model once, and reads back every output that is not in `keep`.

        `feed_kept` maps inputs to the outputs of the last run that feed them.
        """
        kept = {name: self._kept_output(output) for name, output in feed_kept.items()}
        if self._io == "cpu" and not keep and not kept:
            self._kept = {}
            return lambda: self._plain_run(feeds, self._quiet)
        if self._captures_graph:
            # A captured graph reads the buffers that it was recorded with, so kept values are copied into them.
            feeds = {**feeds, **kept}
            kept = {}
        allocated = self._allocate_outputs({**feeds, **kept}, keep)

        def run() -> Values:
            inputs = {name: self._to_device(name, value) for name, value in feeds.items()}
            binding = self._captured_binding or self._bound({**inputs, **kept}, allocated, keep)
            self.session.run_with_iobinding(binding, self._quiet)
            binding.synchronize_outputs()
            self._captured_binding = binding if self._captures_graph else None
            outputs = {**dict(zip(self._names, binding.get_outputs(), strict=True)), **allocated}
            self._kept = {name: outputs[name] for name in keep}
            return {name: _on_host(value) for name, value in outputs.items() if name not in keep}

        return run

    def as_users_call_it(self, feeds: Values) -> Callable[[], object] | None:
        """A function that runs the model on numpy arrays, or None if the types or `io` rule that out.

        It is for timing: to wrap each output in an OrtValue costs a fast model a fifth of its time.
        """
        if self._io != "cpu" or not values.numpy_holds([*self.session.get_inputs(), *self.session.get_outputs()]):
            return None
        arrays = {name: value.numpy() for name, value in feeds.items()}
        return lambda: self.session.run(self._names, arrays, self._quiet)

    def _kept_output(self, name: str) -> Any:
        if name not in self._kept:
            raise ValueError(f"The previous run kept no output named '{name}'.")
        return self._kept[name]

    def _plain_run(self, inputs: Values, options: Any) -> Values:
        return dict(zip(self._names, self.session.run_with_ort_values(self._names, inputs, options), strict=True))

    def _bound(self, inputs: Values, allocated: Values, keep: Collection[str]) -> Any:
        binding = self.session.io_binding()
        for name, value in inputs.items():
            binding.bind_ortvalue_input(name, value)
        for name in self._names:
            if name in allocated:
                binding.bind_ortvalue_output(name, allocated[name])
            else:
                binding.bind_output(name, self._memory if self._io == "gpu" or name in keep else _HOST)
        return binding

    def _to_device(self, name: str, value: Any) -> Any:
        """With `--io gpu`, copies an input to the device: into the buffer that it had last time, if that still fits."""
        if self._io != "gpu" or self._memory == _HOST:
            return value
        if not value.tensor_size_in_bytes() and not self._captures_graph:
            return value
        if name not in self._buffers or _shape_and_type(self._buffers[name]) != _shape_and_type(value):
            self._buffers[name] = self._on_device(*_shape_and_type(value))
        _copy(value, self._buffers[name])
        return self._buffers[name]

    def _allocate_outputs(self, inputs: Values, keep: Collection[str]) -> Values:
        """The outputs that the caller allocates: on the device for a captured graph, else zeroed on the host."""
        if self._captured_binding or not (self._captures_graph or self._io == "preallocated"):
            return {}
        outputs = self._declared_outputs() or self._measured_outputs(inputs)
        if self._captures_graph:
            return {name: self._on_device(*shape_and_type) for name, shape_and_type in outputs.items()}
        return {name: values.zeros(*shape_and_type) for name, shape_and_type in outputs.items() if name not in keep}

    def _declared_outputs(self) -> dict[str, tuple[list[int], int]] | None:
        declared = values.signature(self.session.get_outputs())
        # An output of unknown rank is declared just as a scalar is.
        if not all(each["shape"] and all(isinstance(size, int) for size in each["shape"]) for each in declared):
            return None
        return {each["name"]: (each["shape"], values.type_number(each["dtype"])) for each in declared}

    def _measured_outputs(self, inputs: Values) -> dict[str, tuple[list[int], int]]:
        uncaptured = _run_options()
        uncaptured.add_run_config_entry("gpu_graph_id", "-1")
        return {name: _shape_and_type(value) for name, value in self._plain_run(inputs, uncaptured).items()}

    def _on_device(self, shape: list[int], element_type: int) -> Any:
        if self._memory != "webgpu":
            return ort.OrtValue.ortvalue_from_shape_and_type(shape, element_type, self._memory)
        if not hasattr(self.session, "create_ortvalue_from_shape_and_type"):
            message = f"onnxruntime {ort.__version__} cannot make WebGPU buffers from Python."
            raise WorkerUnavailableError("no-provider", message, "pip install --upgrade onnxruntime")
        return self.session.create_ortvalue_from_shape_and_type(shape, element_type, self._memory)


def _run_options() -> Any:
    """Options that log only errors, even in a session that was created with a verbose log."""
    options = ort.RunOptions()
    options.log_severity_level = ERRORS_ONLY
    return options


def _shape_and_type(value: Any) -> tuple[list[int], int]:
    return value.shape(), value.element_type()


def _copy(source: Any, destination: Any) -> None:
    if not source.tensor_size_in_bytes():
        return
    if "webgpu" in (source.device_name(), destination.device_name()):
        ort.copy_tensors([source], [destination])
    else:
        destination.update_inplace(source)


def _on_host(value: Any) -> Any:
    if value.device_name() == _HOST:
        return value
    copy = ort.OrtValue.ortvalue_from_shape_and_type(*_shape_and_type(value))
    _copy(value, copy)
    return copy
