"""Every output option of every command, pointed at every kind of file that the command reads."""

import json
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest
import typer.main
from PIL import Image
from support import RELU, build, gguf_models, normal, save, wasm_modules
from support.made_results import case, result
from support.pipeline_models import decoder
from support.warm import run_in_process

from parity.cli import build_app
from parity.model.cases import write_data_set
from parity.records import file_list
from parity.records.file_list import FileClashError
from parity.targets.base import Target

pytestmark = pytest.mark.posix

COMMANDS = typer.main.get_command(build_app([])).commands
OUTPUT_FLAGS = ("--json", "--html", "--junit", "--markdown", "--out", "--repro", "--save", "--capture")
SETTINGS = "pyproject.toml"
MODEL = ["model.onnx", "weights.bin"]
CASE = ["suite/b/model.onnx", "suite/b/weights.bin", "suite/b/session.json"]
CASE += [f"suite/b/test_data_set_0/{kind}_0.pb" for kind in ("input", "output")]
DECODER = ["decoder/onnx/model.onnx", "decoder/tokenizer.json", "decoder/config.json"]
PIPELINE = """
import numpy as np

def infer(run):
    return run("model.onnx", {"x": np.load("x.npy")})["y"]
"""

# The arguments of a call, and the files that it reads.
ONE_MODEL = [
    ("model.onnx -i x=x.npy", [*MODEL, "x.npy", "link.onnx", "hard.npy"]),
    ("decoder/onnx/model.onnx --text texts.txt", ["texts.txt", *DECODER[1:]]),
    ("vision/model.onnx --image cat.png", ["cat.png", "vision/preprocessor_config.json"]),
    ("vision/model.onnx --audio cat.wav", ["cat.wav"]),
]
A_CASE = [("suite/b", [*CASE, SETTINGS])]
A_SUITE = [("suite", [*CASE, SETTINGS])]
CALLS = {
    "check": [
        *ONE_MODEL,
        *A_SUITE,
        ("exports/model_q4.onnx --reference model.onnx --baseline known.json", [*MODEL, "known.json"]),
        ("model.onnx -i suite/b/test_data_set_0", ["suite/b/test_data_set_0/input_0.pb"]),
        ("model.onnx -t native --native-python program", ["program"]),
        ("suite/b --expected x.npy", ["x.npy"]),
    ],
    "fix": [*ONE_MODEL, *A_CASE],
    "perf": [*ONE_MODEL, *A_CASE],
    "compile": [*ONE_MODEL, *A_CASE],
    "bisect": [*ONE_MODEL, *A_CASE],
    "export": [*ONE_MODEL, *A_SUITE],
    "serve": [*ONE_MODEL, *A_SUITE],
    "compare": [*ONE_MODEL, ("exports", ["exports/model.onnx", "exports/model_q4.onnx", "exports/weights.bin"])],
    "analyze": [("model.onnx", [*MODEL, SETTINGS])],
    "fuzz": [("--like model.onnx --baseline known.json", [*MODEL, "known.json", SETTINGS])],
    "generate": [("decoder --prompt cat", [*DECODER, SETTINGS]), ("tiny.gguf --prompt cat", ["tiny.gguf"])],
    "pipeline": [("app.py:infer", ["app.py", "x.npy", *MODEL, SETTINGS])],
    "conformance": [("--baseline known.json", ["known.json", SETTINGS])],
    "doctor": [("", [SETTINGS])],
    "demo": [("-t web --browser ./program", ["program"])],
    "watch": [("site", ["site/index.html"])],
    "inspect": [("ort.wasm", ["ort.wasm", "ort.mjs"])],
    "diff": [("old.json new.json", ["old.json", "new.json"])],
    "report": [("./old.json ./new.json --baseline known.json", ["old.json", "new.json", "known.json"])],
}
REQUIRED = {"fix": "--out fixed.onnx", "export": "--out exported", "bisect": "--from 1.24.3 --to 1.24.4 -t native"}


def with_weights(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    model = build("g (float[2,32] x) => (float[2,32] y) { y = MatMul(x, w) }", w=normal(32, 32))
    onnx.save(model, path, save_as_external_data=True, location="weights.bin")


@pytest.fixture(scope="module")
def made_project(tmp_path_factory):
    root = tmp_path_factory.mktemp("project")
    for name in ("model.onnx", "suite/b/model.onnx", "exports/model.onnx"):
        with_weights(root / name)
    shutil.copy(root / "exports/model.onnx", root / "exports/model_q4.onnx")
    save(root / "suite/a/model.onnx", RELU)
    save(root / "vision/model.onnx", "g (float[1,3,8,8] pixel_values) => (float[1,3,8,8] y) { y = Relu(pixel_values) }")
    write_data_set(root / "suite/b", 0, input={"x": normal(2, 32)}, output={"y": normal(2, 32)})
    decoder(root / "decoder")
    gguf_models.tiny(root / "tiny.gguf")
    np.save(root / "x.npy", normal(2, 32))
    Image.new("RGB", (8, 8)).save(root / "cat.png")
    (root / "ort.wasm").write_bytes(wasm_modules.module())
    (root / "site").mkdir()
    texts = {
        SETTINGS: '[tool.parity]\ntargets = ["cpu"]\n',
        "app.py": PIPELINE,
        "cat.wav": "RIFF",
        "known.json": json.dumps({"parity_baseline": 1, "known": []}),
        "new.json": result(case(name="new")).to_json(),
        "old.json": result(case(name="old")).to_json(),
        "ort.mjs": "WebAssembly.instantiate()",
        "program": "#!/bin/sh\n",
        "site/index.html": "<p>An app",
        "suite/b/session.json": "{}",
        "texts.txt": "the cat\n",
        "vision/preprocessor_config.json": "{}",
    }
    for name, text in texts.items():
        (root / name).write_text(text)
    return root


@pytest.fixture
def project(made_project, tmp_path, monkeypatch):
    """A copy to work in, where no worker starts."""
    shutil.copytree(made_project, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    Path("link.onnx").symlink_to("model.onnx")
    Path("hard.npy").hardlink_to("x.npy")
    monkeypatch.setattr(Target, "warm_up", lambda target: None)
    monkeypatch.setattr(Target, "_exchange", lambda target, job: pytest.fail("The work began."))
    monkeypatch.setattr("sys.dont_write_bytecode", True)
    return tmp_path


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def outputs_of(command):
    flags = [flag for parameter in COMMANDS[command].params for flag in parameter.opts]
    return [flag for flag in flags if flag in OUTPUT_FLAGS]


def test_every_command_is_tried():
    assert set(CALLS) == set(COMMANDS)


@pytest.mark.parametrize("command", CALLS)
def test_no_output_overwrites_a_file_that_the_command_reads(project, command):
    before = contents(project)
    assert outputs_of(command)
    for arguments, files in CALLS[command]:
        call = [command, *REQUIRED.get(command, "").split(), *arguments.split()]
        for file in files:
            for flag in outputs_of(command):
                done = run_in_process(*call, flag, file)
                assert done.returncode == 2, (call, flag, file, done.stderr)
                reasons = (f"{flag} would overwrite", "not a folder", "is a file", f"{flag} is for ONNX models")
                assert any(reason in done.stderr for reason in reasons), (call, flag, file, done.stderr)
        assert contents(project) == before


@pytest.mark.parametrize("command", ["check", "perf"])
def test_a_baseline_that_is_updated_overwrites_no_input(project, command):
    before = contents(project)
    for file in (*MODEL, "x.npy", SETTINGS):
        done = run_in_process(command, "model.onnx", "-i", "x.npy", "--update-baseline", "--baseline", file)
        assert (done.returncode, file in done.stderr) == (2, True)
    assert contents(project) == before


@pytest.mark.parametrize(
    "call",
    [
        "fix model.onnx --out new.onnx --json new.onnx",
        "fix model.onnx --out new.onnx --json new.onnx_data",
        "check model.onnx --save saved --json saved/model.onnx",
        "export model.onnx --out exported --json exported/index.html",
        "fuzz --out faults/new --json faults",
        "check model.onnx --json r --repro r/bugs",
        "perf model.onnx --baseline t.json --update-baseline --json t.json",
    ],
)
def test_no_output_overwrites_another(project, call):
    done = run_in_process(*call.split())
    assert (done.returncode, "would overwrite" in done.stderr) == (2, True), done.stderr


def test_an_earlier_report_is_replaced_and_a_device_takes_any_number(project):
    for _ in range(2):
        done = run_in_process(
            "diff", "old.json", "old.json", "--json=r.json", "--html=/dev/null", "--markdown=/dev/null"
        )
        assert done.returncode == 0
    assert json.loads(Path("r.json").read_text())["kind"] == "diff"


def test_a_file_that_turns_out_to_be_read_or_made_during_the_work_is_spared(project):
    with file_list.opened():
        file_list.writes("texts.txt", "--json")
        file_list.writes("bugs/relu/report.md", "--markdown")
        file_list.writes_into("bugs", "--repro")
        with pytest.raises(FileClashError):
            file_list.reads("texts.txt", "a file that the page loads")
        Path("bugs/relu").mkdir(parents=True)
        Path("bugs/relu/report.md").write_text("A bug.")
        before = contents(project)
        for name in ("texts.txt", "bugs/relu/report.md"):
            with pytest.raises(FileClashError):
                file_list.write(name, "A report.")
    assert contents(project) == before
