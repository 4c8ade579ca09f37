"""A bare `web` runs the build that the project imports."""

import json

import pytest
from support import LEAKY, build, codes, save
from support.planted import Kernel

import parity
from parity.records.options import Options
from parity.targets.pool import Pool
from parity.targets.web.runtime import PINNED_VERSION, resolve

PLAIN, WEBGPU = 'import "onnxruntime-web";', 'import "onnxruntime-web/webgpu";'
BEFORE_THE_SPLIT = "1.21.0"


@pytest.fixture
def project(tmp_path, monkeypatch):
    def write(*sources):
        (tmp_path / "package.json").write_text(json.dumps({"dependencies": {"onnxruntime-web": PINNED_VERSION}}))
        for number, text in enumerate(sources):
            (tmp_path / f"source{number}.js").write_text(text)
        return tmp_path

    (tmp_path / "models").mkdir()
    monkeypatch.chdir(tmp_path / "models")
    return write


def split(*targets, **options):
    return Pool().with_project_builds(Options(targets=targets, **options)).targets


def test_a_model_that_throws_on_the_imported_build_fails(project, plant):
    project(PLAIN)
    plant(Kernel(throws=True, on=("web:jsep",)))
    (web,) = parity.check(build(LEAKY), targets="web", runs=1, replay="never").targets
    assert (web.spec, web.id, web.status) == ("web", f"web:jsep@{PINNED_VERSION}", "error")
    assert "source0.js imports" in next(each.message for each in web.findings if each.code == "project-build")


def test_another_release_is_the_same_build_and_a_named_variant_stays(project):
    project(PLAIN)
    assert resolve(None, PINNED_VERSION).variant == "jsep"
    assert resolve("webgpu", None).variant == "webgpu"
    assert split("web", "native") == ("web", "native")


def test_several_builds_get_their_full_variants(project):
    project(WEBGPU, PLAIN)
    assert split("web", "native", "web:jsep") == ("web:webgpu", "web:jsep", "native")
    assert split(f"web@{PINNED_VERSION}") == (f"web:webgpu@{PINNED_VERSION}", f"web:jsep@{PINNED_VERSION}")
    assert split(f"web@{BEFORE_THE_SPLIT}") == (f"web@{BEFORE_THE_SPLIT}",)
    assert split("web", web_build="web:jspi") == ("web",)


def test_with_sources_that_do_not_tell_both_run_under_an_old_baseline(project, checker, cli):
    folder = project()
    text = "g (float[2,4] x) => (float[2,4] y) { a = Relu(x) [node_Hardmax_2] y = Hardmax(a) }"
    model = save(folder / "models/model.onnx", text)
    entry = {"name": "model.onnx", "spec": "web", "status": "match", "cpu_nodes": ["node_Hardmax_1"]}
    (folder / "known.json").write_text(json.dumps({"parity_baseline": 1, "known": [entry]}))
    done = cli("check", model, "-t", "web", "--runs", "1", "--baseline", folder / "known.json", "--json", "r.json")
    rows = parity.Result.load(folder / "models/r.json").targets
    assert [(row.spec, "project-build" in codes(row)) for row in rows] == [("web:webgpu", True), ("web:jsep", True)]
    assert done.returncode == 0, done.stdout
