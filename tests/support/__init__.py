"""Small models from text, and the command as users run it."""

import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

import jsonschema
import numpy as np
import onnx
from onnx import numpy_helper

import parity
from parity.model.cases import write_data_set

SUPPORT = Path(__file__).parent
TESTS = SUPPORT.parent
ROOT = TESTS.parent
CASES = TESTS / "cases"
SEQUENCES = TESTS / "sequences"
# The exact releases whose real faults are tested, in tests/upstream.
WEB_1_31, JSEP_1_31, NATIVE_0_4 = "web:webgpu@1.31.1", "web:jsep@1.31.1", "native@1.32.0+0.4.0"
NATIVE_0_5 = "native@1.32.0+0.5.0"  # The first with GroupNorm, and with an option for the number of storage buffers.
MINILM = "hf:Xenova/all-MiniLM-L6-v2/onnx/model.onnx"
SCHEMA = json.loads(Path(parity.__file__).with_name("schema.json").read_text())

RELU = "g (float[batch,4] x) => (float[batch,4] y) { [relu] y = Relu(x) }"
CPU_ONLY = "g (float[2,4] x) => (float[2,4] y) { [hardmax] y = Hardmax(x) }"
# Sound, but for the fixture `wrong_kernel`.
LEAKY = "g (float[8] x) => (float[8] y) { [wrong] y = LeakyRelu<alpha=0.5>(x) }"


def build(text, opset=21, **weights):
    """A model from ONNX's text syntax, with the given arrays as its weights."""
    header = f'<ir_version: 10, opset_import: ["": {opset}, "com.microsoft": 1, "local": 1]>'
    model = onnx.parser.parse_model(f"{header} {text}")
    model.graph.initializer.extend(numpy_helper.from_array(np.asarray(x), name) for name, x in weights.items())
    return model


def save(path, text, opset=21, **weights):
    path.parent.mkdir(parents=True, exist_ok=True)
    onnx.save(build(text, opset, **weights), path)
    return path


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32)


def leaky_case(folder):
    """A case folder with one data set, which fails on WebGPU under the fixture `wrong_kernel`."""
    save(folder / "model.onnx", LEAKY)
    write_data_set(folder, 0, input={"x": normal(8)})
    return folder


def run_cli(*arguments, **options):
    command = [sys.executable, "-m", "parity", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, encoding="utf-8", timeout=600, **options)


def printed_command(text, name, **values):
    """The arguments of the first `parity NAME` that a text gives, with values in the place of words such as MODEL."""
    typed = re.search(rf"parity ({name}\b[^`\n]*)", text)[1]
    return [str(values.get(word.partition(".")[0], word)) for word in shlex.split(typed)]


def valid_json(text):
    """The document, once it is known to be strict JSON that meets the shipped schema."""

    def refuse(constant):
        raise AssertionError(f"{constant} is not strict JSON")

    document = json.loads(text, parse_constant=refuse)
    jsonschema.validate(document, SCHEMA)
    return document


def statuses(result):
    return [target.status for target in result.targets]


def codes(target):
    return [finding.code for finding in target.findings]
