"""A second real provider, in an environment of its own: OpenVINO on the CPU."""

import shutil
import subprocess
import venv
from pathlib import Path

import numpy as np
import onnx
import pytest
import tools
from support import build, normal, run_cli, valid_json

from parity.targets.cache import cached

pytestmark = pytest.mark.slow

MODEL = "g (float[2,4] x) => (float[2,4] y) { [product] a = MatMul(x, w)\n [relu] y = Relu(a) }"


@pytest.fixture(scope="module")
def openvino():
    """The flags that choose it. Its wheel lacks the IR frontend, without which it cannot load what it compiles."""

    def install(folder):
        venv.create(folder, with_pip=True, symlinks=True)
        pip = [folder / "bin" / "python", "-m", "pip"]
        subprocess.run([*pip, "install", "--quiet", "onnxruntime-openvino==1.24.1"], check=True)
        libraries = next(folder.glob("lib/*/site-packages/onnxruntime/capi"))
        for name in ("libopenvino_ir_frontend.so.2541", "libpugixml.so.1"):
            shutil.copy(tools.prefix("openvino-ir") / "lib" / name, libraries)

    python = cached("tools/onnxruntime-openvino", install) / "bin" / "python"
    return ["--ep", "OpenVINO", "--device", "cpu", "--native-python", python]


@pytest.fixture
def model(tmp_path):
    path = tmp_path / "model.onnx"
    onnx.save(build(MODEL, w=normal(4, 4)), path, save_as_external_data=True, location="weights", size_threshold=0)
    return path


def answer(*arguments, exit_code=0):
    done = run_cli(*arguments, "--json", "-")
    assert done.returncode == exit_code, done.stderr
    return valid_json(done.stdout)


def test_every_command_runs_on_it(openvino, model):
    (checked,) = answer("check", model, "-t", "native", "--replay", "always", "--runs", "1", *openvino)["cases"][0][
        "targets"
    ]
    assert (checked["id"], checked["status"], checked["replay"]["judged"]) == ("native:openvino@pypi", "match", 2)
    assert checked["placement"]["provider"] == "OpenVINOExecutionProvider"
    assert answer("analyze", model, "-t", "native", *openvino)["targets"][0]["placement"]["on_provider"] == 2
    assert answer("perf", model, "-t", "native", "--profile", *openvino)["targets"][0]["profile"]
    providers = answer("doctor", "--list-ep", *openvino)["providers"]
    assert "OpenVINOExecutionProvider" in [provider["name"] for provider in providers if provider["devices"]]


def test_a_compiled_model_is_checked_and_cached_by_content_and_options(openvino, model, tmp_path, monkeypatch):
    monkeypatch.setenv("PARITY_CACHE", str(tmp_path / "cache"))
    first = answer("compile", model, *openvino)
    assert (first["compiled"], first["cached"], first["status"]) == (True, False, "match")
    assert [node.op_type for node in onnx.load(first["path"]).graph.node] == ["EPContext"]

    model.touch()
    again = answer("compile", model, *openvino)
    assert (again["cached"], again["path"]) == (True, first["path"])
    assert not answer("compile", model, *openvino, "--ep-options", "num_of_threads=1")["cached"]

    (tmp_path / "weights").write_bytes(np.ones((4, 4), np.float32).tobytes())
    other = answer("compile", model, *openvino)
    assert not other["cached"]

    # What another model compiled to, in this one's place.
    shutil.copytree(Path(first["path"]).parent, Path(other["path"]).parent, dirs_exist_ok=True)
    assert answer("compile", model, *openvino, exit_code=1)["status"] == "mismatch"
