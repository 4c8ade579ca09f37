"""Small models from text, and the command as users run it."""

import json
import subprocess
import sys
import threading
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import jsonschema
import numpy as np
import onnx
from onnx import numpy_helper

import parity

CASES = Path(__file__).parent / "cases"
SEQUENCES = Path(__file__).parent / "sequences"
MINILM = "hf:Xenova/all-MiniLM-L6-v2/onnx/model.onnx"
SCHEMA = json.loads(Path(parity.__file__).with_name("schema.json").read_text())

RELU = "g (float[batch,4] x) => (float[batch,4] y) { [relu] y = Relu(x) }"
CPU_ONLY = "g (float[2,4] x) => (float[2,4] y) { [hardmax] y = Hardmax(x) }"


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


def run_cli(*arguments, **options):
    command = [sys.executable, "-m", "parity", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, encoding="utf-8", timeout=600, **options)


def valid_json(text):
    """The document, once it is known to be strict JSON that meets the shipped schema."""

    def refuse(constant):
        raise AssertionError(f"{constant} is not strict JSON")

    document = json.loads(text, parse_constant=refuse)
    jsonschema.validate(document, SCHEMA)
    return document


class _QuietFiles(SimpleHTTPRequestHandler):
    def log_message(self, *arguments):
        pass


@contextmanager
def serving(folder):
    """A page of a real browser, and the origin of a plain static host for the folder."""
    from playwright.sync_api import sync_playwright

    from parity.records.options import Machine
    from parity.targets.installed import find_browser
    from parity.targets.web.chromium import launch_flags

    handler = partial(_QuietFiles, directory=folder)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server, sync_playwright() as playwright:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        browser = playwright.chromium.launch(executable_path=find_browser(None), args=launch_flags(Machine()))
        try:
            yield browser.new_page(), f"http://127.0.0.1:{server.server_port}"
        finally:
            browser.close()
            server.shutdown()


def statuses(result):
    return [target.status for target in result.targets]


def codes(target):
    return [finding.code for finding in target.findings]
