"""action.yml: its own step, run as a runner would, on a Vite project with no Python in it."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import tools
import yaml
from support import LEAKY, ROOT, save

from parity.targets import npm
from parity.targets.cache import cache_folder, cached

ACTION = yaml.safe_load((ROOT / "action.yml").read_text("utf-8"))
PACKAGE = '{"type": "module", "dependencies": {"onnxruntime-web": "1.31.1"}, "devDependencies": {"vite": "8.4.5"}}'
PAGE = """<!doctype html><link rel="icon" href="data:,"><button id="go">Run it</button><script type="module">
import * as ort from "onnxruntime-web/webgpu";
go.onclick = async () => {
  const session = await ort.InferenceSession.create("/models/a b.onnx", { executionProviders: ["webgpu"] });
  await session.run({ x: new ort.Tensor("float32", [1, -2, 3, -4, 5, -6, 7, -8], [8]) });
};
</script>"""


def run_step(project, command, path, args=""):
    """The step's exit code, the job's summary, and the step's outputs."""
    step = next(each for each in ACTION["runs"]["steps"] if each.get("id") == "run")
    temp = project.parent
    given = {"COMMAND": command, "PATHS": path, "ARGS": args, "ADAPTER": "", "PARITY_CACHE": cache_folder()}
    given["PARITY"] = Path(sys.executable).with_name("parity")
    assert given.keys() == step["env"].keys()
    files = {"GITHUB_OUTPUT": temp / "output", "GITHUB_STEP_SUMMARY": temp / "summary"}
    for file in files.values():
        file.write_text("")
    runner = {"RUNNER_TEMP": temp, "RUNNER_OS": "Linux", "RUNNER_ARCH": "X64"}
    environment = {**os.environ, **{name: str(value) for name, value in (given | files | runner).items()}}
    done = subprocess.run(["bash", "-eo", "pipefail", "-c", step["run"]], cwd=project, env=environment)
    outputs = dict(line.split("=", 1) for line in files["GITHUB_OUTPUT"].read_text().splitlines())
    assert outputs["exit-code"] == str(done.returncode)
    return done.returncode, files["GITHUB_STEP_SUMMARY"].read_text("utf-8"), outputs


@pytest.mark.slow
def test_a_vite_project_fails_and_is_green_once_its_model_is_fixed(tmp_path, wrong_kernel, cli):
    def install(folder):
        (folder / "package.json").write_text(PACKAGE)
        subprocess.run([*npm.command(), "install", "--ignore-scripts"], cwd=folder, check=True)

    project = tmp_path / "app"
    model = save(project / "public/models/a b.onnx", LEAKY)
    (project / "node_modules").symlink_to(cached("test-apps/vite", install) / "node_modules")
    (project / "package.json").write_text(PACKAGE)
    (project / "index.html").write_text(PAGE)
    (project / "parity.toml").write_text('targets = ["web"]\nruns = 1\n')

    code, summary, outputs = run_step(project, "check", "public/models\n")
    assert (code, "LeakyRelu" in summary, "native" in summary) == (1, True, False)
    assert (Path(outputs["reports"]) / "parity.html").is_file()

    assert cli("fix", model, "-t", "native", "--out", tmp_path / "fixed.onnx").returncode == 0
    shutil.move(tmp_path / "fixed.onnx", model)
    assert run_step(project, "check", "public/models")[0] == 0
    subprocess.run([*npm.command(), "exec", "--", "vite", "build"], cwd=project, check=True)
    code, summary, _ = run_step(project, "watch", "dist", '--click "text=Run it"')
    assert (code, "no-inference" in summary, "parity" in summary) == (0, False, True)


def test_arguments_are_never_run_and_a_refusal_reaches_the_summary(tmp_path):
    project = tmp_path / "app"
    project.mkdir()
    code, summary, _ = run_step(project, "check", "$(touch made)", "--seed '$(touch made)' `touch made`")
    assert (code, "no result" in summary, list(project.iterdir())) == (2, True, [])


def test_a_workflow_that_uses_it_as_the_guide_does_passes_actionlint(tmp_path):
    guide = (ROOT / "docs/guides/ci.md").read_text("utf-8")
    jobs = guide.partition("```yaml\n")[2].partition("```")[0].replace("OWNER/parity@main", "./")
    (tmp_path / ".git").mkdir()
    (tmp_path / ".github/workflows").mkdir(parents=True)
    (tmp_path / ".github/workflows/parity.yml").write_text(f"on: push\n{jobs}")
    shutil.copy(ROOT / "action.yml", tmp_path)
    done = subprocess.run([tools.program("actionlint", "actionlint")], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
