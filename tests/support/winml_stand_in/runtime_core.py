"""WinMLRuntimeCore.dll's objects, on ONNX Runtime's CPU provider. WINML_MACHINE describes the machine, in JSON.

devices: each class of device that it has, and its providers, the default first.
resolves: the class and provider that every stage ends up on, whatever was asked.
needs_cpu: stages have nodes that only the CPU runs.
no_runtime: ONNX Runtime's library is missing.
wrong_on: a provider that adds 1 to each float output.
journal: a file that gets a line for each stage built.
"""

import ctypes
import json
import os
from pathlib import Path

import numpy as np
import onnxruntime as ort
from comtypes import E_FAIL, COMError, hand_out, objects

MACHINE = json.loads(os.environ["WINML_MACHINE"])
CPU = "CPUExecutionProvider"
_DEVICES = {"CPU": [CPU], **MACHINE.get("devices", {})}
_KINDS = [None, "CPU", "GPU", "NPU"]
_TYPES = "- float32 float16 - int8 uint8 int16 uint16 int32 uint32 int64 uint64 float64 bool".split()
_NOT_FOUND, _NOT_SUPPORTED, _NO_MODULE = 0x80070490, 0x80070032, 0x8007007E


class _Description(ctypes.Structure):
    _fields_ = (("type", ctypes.c_int32), ("rank", ctypes.c_uint32), ("sizes", ctypes.POINTER(ctypes.c_uint64)))


_borrowed = []  # What the caller is given a pointer into.


def _describe(out, dtype, shape):
    _borrowed.append(sizes := (ctypes.c_uint64 * len(shape))(*(n if isinstance(n, int) else -1 for n in shape)))
    description = _Description.from_address(out)
    description.type, description.rank, description.sizes = _TYPES.index(dtype), len(shape), sizes


def _lend(out, text):
    _borrowed.append(buffer := ctypes.create_unicode_buffer(text))
    ctypes.c_void_p.from_address(out).value = ctypes.addressof(buffer)


def _count(out, number):
    ctypes.c_uint32.from_address(out).value = number


class Runtime:
    interfaces = ("IWinMLOrtCompatibility",)

    def LoadModelFromFile(self, path, resources, out):
        hand_out(out, Model(ctypes.wstring_at(path)))

    def LoadModelFromBuffer(self, data, size, resources, out):
        hand_out(out, Model(ctypes.string_at(data, size)))

    def CreatePipelineBuilder(self, out):
        hand_out(out, Pipeline())

    def CreateCpuExecutionTarget(self, out):
        hand_out(out, Target("CPU"))

    def CreateExecutionTargetFromAdapter(self, adapter, out):
        hand_out(out, Target(objects[adapter].kind, by_luid=True))

    def CreateExecutionTarget(self, *arguments):
        """Of the runtime, or with four arguments of IWinMLOrtCompatibility."""
        if len(arguments) == 3:
            kind, _, out = arguments
            return hand_out(out, Target(_KINDS[kind]))
        provider, kind, hardware, out = arguments
        return hand_out(out, Target(_KINDS[kind], ctypes.wstring_at(provider), by_luid=bool(hardware)))


class Target:
    interfaces = ("IWinMLExecutionTarget", "IWinMLRawTensorFactory")

    def __init__(self, kind, provider=None, *, by_luid=False):
        if kind not in _DEVICES:
            raise COMError(_NOT_FOUND)
        self.kind, self.provider, self.by_luid = kind, provider or _DEVICES[kind][0], by_luid

    def GetKind(self, out):
        _count(out, _KINDS.index(self.kind))

    def CreateTensor(self, address, data, size, out):
        description = _Description.from_address(address)
        array = np.frombuffer(ctypes.string_at(data, size) if size else b"", _TYPES[description.type])
        hand_out(out, Tensor(array.reshape(description.sizes[: description.rank]), self.kind))


class Tensor:
    interfaces = ()

    def __init__(self, array, kind):
        self.array, self.kind = np.array(array, order="C"), kind

    def GetDesc(self, out):
        _describe(out, self.array.dtype.name, self.array.shape)

    def Lock(self, mode, flags, out):
        if self.kind != "CPU" and not flags:
            raise COMError(_NOT_SUPPORTED)
        hand_out(out, self)

    def GetData(self, data, size):
        ctypes.c_void_p.from_address(data).value = self.array.ctypes.data
        ctypes.c_uint64.from_address(size).value = self.array.nbytes


class Model:
    interfaces = ("IWinMLModelSchema", "IWinMLOrtModelSchema")

    def __init__(self, source):
        if MACHINE.get("no_runtime"):
            raise COMError(_NO_MODULE)
        self.session = ort.InferenceSession(source, providers=[CPU])
        self.inputs, self.outputs = self.session.get_inputs(), self.session.get_outputs()

    def GetInputCount(self, out):
        _count(out, len(self.inputs))

    def GetOutputCount(self, out):
        _count(out, len(self.outputs))

    def GetInputTensorDesc(self, index, out):
        self._declare(self.inputs[index], out)

    def GetOutputTensorDesc(self, index, out):
        self._declare(self.outputs[index], out)

    def GetInputName(self, index, out):
        _lend(out, self.inputs[index].name)

    def GetOutputName(self, index, out):
        _lend(out, self.outputs[index].name)

    def _declare(self, argument, out):
        name = argument.type.removeprefix("tensor(").removesuffix(")")
        _describe(out, {"float": "float32", "double": "float64"}.get(name, name), argument.shape)


class Stage:
    interfaces = ("IWinMLOrtStageOptions", "IWinMLOrtStageDiagnostics")

    def __init__(self, model, target):
        self.model, self.target, self.built = model, target, False
        self.feeds, self.results, self.requested, self.options, self.config = {}, {}, [], {}, {}

    def SetProviderOption(self, key, value):
        self.options[ctypes.wstring_at(key)] = ctypes.wstring_at(value)

    def SetSessionConfigEntry(self, key, value):
        self.config[ctypes.wstring_at(key)] = ctypes.wstring_at(value)

    def RequestOutput(self, index):
        assert not self.built
        self.requested.append(index)

    def BindInput(self, index, tensor):
        declared, array = self.model.inputs[index], objects[tensor].array
        assert array.ndim == len(declared.shape), f"{declared.name} has rank {array.ndim}"
        self.feeds[declared.name] = array

    def GetOutput(self, index, out):
        hand_out(out, Tensor(self.results[index], self.target.kind))

    def GetExecutionTarget(self, out):
        hand_out(out, self.target)

    def GetSelectedProviderName(self, out):
        _lend(out, self.target.provider)


class Pipeline:
    """Its builder too."""

    def AddModelStage(self, model, target, name, out):
        self.stage = Stage(objects[model], objects[target])
        hand_out(out, self.stage)

    def Build(self, out):
        stage = self.stage
        if stage.target.provider not in _DEVICES[stage.target.kind]:
            raise COMError(_NOT_FOUND)
        if MACHINE.get("needs_cpu") and stage.config.get("session.disable_cpu_ep_fallback") == "1":
            raise COMError(E_FAIL)
        stage.target = Target(*MACHINE["resolves"]) if "resolves" in MACHINE else stage.target
        stage.built = True
        with Path(MACHINE["journal"]).open("a") as journal:
            print(json.dumps({**vars(stage.target), "options": stage.options, "config": stage.config}), file=journal)
        hand_out(out, self)

    def Run(self):
        stage = self.stage
        results = stage.model.session.run([stage.model.outputs[n].name for n in stage.requested], stage.feeds)
        if stage.target.provider == MACHINE.get("wrong_on"):
            results = [each + 1 if each.dtype.kind == "f" else each for each in results]
        stage.results = dict(zip(stage.requested, results, strict=True))
