"""Where a session's inputs and outputs live: in host memory, in device buffers, or in tensors made beforehand."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from typing import Any

import onnxruntime as ort
import values
from serving import UnavailableError

Values = dict[str, Any]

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
        self._io, self._captures = io, captures and self._memory == "webgpu"
        self._names = list(dict.fromkeys(output.name for output in session.get_outputs()))
        self._buffers: Values = {}
        self._kept: Values = {}
        self._captured: Any = None
        self._quiet = _run_options()

    def prepare(self, feeds: Values, keep: Collection[str], feed_kept: Mapping[str, str]) -> Callable[[], Values]:
        """What runs the model once and reads back every output that is not to be kept on the device."""
        if missing := [name for name in feed_kept.values() if name not in self._kept]:
            raise ValueError(f"The previous run kept no output named '{missing[0]}'.")
        kept = {name: self._kept[output] for name, output in feed_kept.items()}
        if self._io == "cpu" and not keep and not kept:
            self._kept = {}
            return lambda: self._plain_run(feeds, self._quiet)
        if self._captures:
            # A captured graph reads the buffers that it was recorded with, so kept values are copied into them.
            feeds, kept = {**feeds, **kept}, {}
        made = self._made_outputs({**feeds, **kept}, keep)

        def run() -> Values:
            inputs = {name: self._placed(name, value) for name, value in feeds.items()}
            binding = self._captured or self._bound({**inputs, **kept}, made, keep)
            self.session.run_with_iobinding(binding, self._quiet)
            binding.synchronize_outputs()
            self._captured = binding if self._captures else None
            outputs = {**dict(zip(self._names, binding.get_outputs(), strict=True)), **made}
            self._kept = {name: outputs[name] for name in keep}
            return {name: _on_host(value) for name, value in outputs.items() if name not in keep}

        return run

    def as_users_call_it(self, feeds: Values) -> Callable[[], object] | None:
        """A run on numpy arrays, where the types allow. Wrapping each output costs a fast model a fifth of its time."""
        if self._io != "cpu" or not values.numpy_holds([*self.session.get_inputs(), *self.session.get_outputs()]):
            return None
        arrays = {name: value.numpy() for name, value in feeds.items()}
        return lambda: self.session.run(self._names, arrays, self._quiet)

    def _plain_run(self, inputs: Values, options: Any) -> Values:
        return dict(zip(self._names, self.session.run_with_ort_values(self._names, inputs, options), strict=True))

    def _bound(self, inputs: Values, made: Values, keep: Collection[str]) -> Any:
        binding = self.session.io_binding()
        for name, value in inputs.items():
            binding.bind_ortvalue_input(name, value)
        for name in self._names:
            if name in made:
                binding.bind_ortvalue_output(name, made[name])
            else:
                binding.bind_output(name, self._memory if self._io == "gpu" or name in keep else _HOST)
        return binding

    def _placed(self, name: str, value: Any) -> Any:
        """With `gpu`, in the buffer that this input had last time, if it still fits."""
        if self._io != "gpu" or self._memory == _HOST or not (value.tensor_size_in_bytes() or self._captures):
            return value
        if name not in self._buffers or _form(self._buffers[name]) != _form(value):
            self._buffers[name] = self._on_device(*_form(value))
        _copy(value, self._buffers[name])
        return self._buffers[name]

    def _made_outputs(self, inputs: Values, keep: Collection[str]) -> Values:
        """The outputs that the caller allocates: on the device for a captured graph, else zeroed on the host."""
        if self._captured or not (self._captures or self._io == "preallocated"):
            return {}
        forms = self._declared_forms() or self._measured_forms(inputs)
        if self._captures:
            return {name: self._on_device(*form) for name, form in forms.items()}
        return {name: values.zeros(*form) for name, form in forms.items() if name not in keep}

    def _declared_forms(self) -> dict[str, tuple[list[int], int]] | None:
        declared = values.signature(self.session.get_outputs())
        # An output of unknown rank is declared just as a scalar is.
        if not all(each["shape"] and all(isinstance(size, int) for size in each["shape"]) for each in declared):
            return None
        return {each["name"]: (each["shape"], values.type_number(each["dtype"])) for each in declared}

    def _measured_forms(self, inputs: Values) -> dict[str, tuple[list[int], int]]:
        uncaptured = _run_options()
        uncaptured.add_run_config_entry("gpu_graph_id", "-1")
        return {name: _form(value) for name, value in self._plain_run(inputs, uncaptured).items()}

    def _on_device(self, shape: list[int], element_type: int) -> Any:
        if self._memory != "webgpu":
            return ort.OrtValue.ortvalue_from_shape_and_type(shape, element_type, self._memory)
        if not hasattr(self.session, "create_ortvalue_from_shape_and_type"):
            message = f"onnxruntime {ort.__version__} cannot make WebGPU buffers from Python."
            raise UnavailableError("no-provider", message, "pip install --upgrade onnxruntime")
        return self.session.create_ortvalue_from_shape_and_type(shape, element_type, self._memory)


def _run_options() -> Any:
    """Quiet, also in a session whose creation was logged."""
    options = ort.RunOptions()
    options.log_severity_level = ERRORS_ONLY
    return options


def _form(value: Any) -> tuple[list[int], int]:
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
    copy = ort.OrtValue.ortvalue_from_shape_and_type(*_form(value))
    _copy(value, copy)
    return copy
