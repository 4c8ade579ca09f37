"""Published models as ONNX, made on first use in the cache, for the slow tests and the benchmarks.

`python tests/real_models.py NAME...` makes them ahead of time and prints their folders. The exporter gets an
environment of its own, since it needs PyTorch and pins packages that parity uses too.
"""

import os
import shutil
import subprocess
import sys
import venv
from pathlib import Path

from parity.model import hub
from parity.targets.cache import cached

EXPORTED = {
    "distilgpt2": ("distilbert/distilgpt2", "text-generation-with-past"),
    "whisper-tiny": ("openai/whisper-tiny", "automatic-speech-recognition"),
    "dinov2-small": ("facebook/dinov2-small", "vision"),
    "resnet-18": ("timm/resnet18.a1_in1k", "vision"),
}
PIPER = "hf:rhasspy/piper-voices/en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
PLANTED_NODE = "planted_bias"
_EXPORTER = ("torch==2.13.0", "optimum-onnx[onnxruntime]")
_VISION = Path(__file__).with_name("export_vision.py")


def _environment(name, packages):
    """The Python of a cached environment that has these packages."""
    folder = cached("test-models", lambda empty: None) / name
    python = folder / ("Scripts/python.exe" if os.name == "nt" else "bin/python")

    def install(marker):
        venv.create(folder, with_pip=True, clear=True)
        subprocess.run([python, "-m", "pip", "install", "--quiet", "--no-compile", *packages], check=True)

    cached(f"test-models/{name}.installed", install)
    return python


def _exporter():
    return _environment("exporter", _EXPORTER)


def pytorch():
    """A Python with both of PyTorch's exporters."""
    return _environment("pytorch", ("torch==2.13.0", "onnxscript"))


def exported(name):
    """A folder laid out as transformers.js has it: onnx/*.onnx beside the tokenizer and the configuration."""
    repository, task = EXPORTED[name]

    def export(folder):
        (folder / "onnx").mkdir()
        if task == "vision":
            subprocess.run([_exporter(), _VISION, repository, folder / "onnx" / "model.onnx"], check=True)
            return
        arguments = ["--model", repository, "--task", task, "--opset", "18", "--no-post-process", folder]
        subprocess.run([_exporter(), "-m", "optimum.exporters.onnx", *arguments], check=True, stdout=sys.stderr)
        for file in folder.glob("*.onnx*"):
            shutil.move(file, folder / "onnx")

    return cached(f"test-models/{name}", export)


def converted(path, precision):
    """The model as `float32`, `float16`, `int8` (quantising at run time) or `q4` (4-bit weights)."""
    if precision == "float32":
        return path

    def convert(folder):
        subprocess.run([sys.executable, __file__, "--convert", precision, path, folder / "model.onnx"], check=True)

    return cached(f"test-models/{path.parent.parent.name[:16]}-{path.stem}-{precision}", convert) / "model.onnx"


def write_converted(precision, source, target):
    import logging

    import onnx

    logging.disable(logging.WARNING)
    model = onnx.load(source)
    if precision == "float16":
        from onnxruntime.transformers.float16 import convert_float_to_float16

        onnx.save(convert_float_to_float16(model, keep_io_types=True), target)
    elif precision == "int8":
        from onnxruntime.quantization import QuantType, quantize_dynamic

        quantize_dynamic(model, target, weight_type=QuantType.QUInt8)
    else:
        from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

        quantizer = MatMulNBitsQuantizer(model, block_size=32, is_symmetric=True)
        quantizer.process()
        onnx.save(quantizer.model.model, target)


def model_file(name):
    """By the names that the benchmarks print."""
    if name == "piper":
        return hub.download(PIPER)
    if name == "minilm":
        return hub.download("hf:Xenova/all-MiniLM-L6-v2/onnx/model.onnx")
    if name.startswith("whisper-"):
        return exported("whisper-tiny") / "onnx" / f"{name.removeprefix('whisper-')}_model.onnx"
    return exported(name) / "onnx" / "model.onnx"


def planted_minilm(path):
    """MiniLM with one bias fed through a blocked 1-D DequantizeLinear, which the WebGPU kernel gets wrong."""
    import numpy as np
    import onnx
    from onnx import numpy_helper, version_converter

    model = version_converter.convert_version(onnx.load(model_file("minilm")), 21)
    model.ir_version = 10
    bias = next(each for each in model.graph.initializer if each.name == "encoder.layer.3.output.dense.bias")
    blocks = numpy_helper.to_array(bias).reshape(-1, 32)
    scales = np.abs(blocks).max(axis=1) / 127
    steps = np.round(blocks / scales[:, None]).astype("i1").ravel()
    node = onnx.helper.make_node(
        "DequantizeLinear", ["steps", "scales"], [bias.name], PLANTED_NODE, axis=0, block_size=32
    )
    model.graph.initializer.remove(bias)
    model.graph.initializer.extend([numpy_helper.from_array(steps, "steps"), numpy_helper.from_array(scales, "scales")])
    model.graph.node.insert(0, node)
    onnx.save(model, path)
    return path


if __name__ == "__main__":
    if sys.argv[1] == "--convert":
        write_converted(*sys.argv[2:])
    else:
        for each in sys.argv[1:]:
            print(exported(each))
