"""Folders of cases, baselines and diffs from the command line, and the workflow that users copy."""

import json
import subprocess
from xml.etree import ElementTree

import pytest
import tools
from support import (
    CPU_ONLY,
    LEAKY,
    RELU,
    ROOT,
    codes,
    leaky_case,
    save,
    valid_json,
)
from support.pipeline_models import decoder
from support.planted import Kernel

from parity.report import junit


@pytest.fixture
def path(tmp_path):
    return tmp_path / "baseline.json"


def test_a_pipeline_and_a_generation_keep_their_own_records_in_one_file(path, tmp_path, plant, cli):
    plant(Kernel(factor=-4))
    model = save(tmp_path / "wrong.onnx", LEAKY)
    (tmp_path / "app.py").write_text(f"""import numpy as np
def wrong(run):
    return run({str(model)!r}, {{"x": np.arange(8, dtype=np.float32)}})
""")
    pipeline = ("pipeline", "app.py:wrong")
    generation = ("generate", decoder(tmp_path / "tiny", wrong_kernel=True), "--prompt", "the cat", "--tokens", "1")

    def exit_code(*arguments):
        return cli(*arguments, "-t", "native", "--baseline", path, cwd=tmp_path).returncode

    assert exit_code(*pipeline, "--update-baseline") == 0
    assert exit_code(*generation) == 1
    assert exit_code(*generation, "--update-baseline") == 0
    assert exit_code(*pipeline) == 0
    runs = {each["test"] for each in json.loads(path.read_text())["known"] if each["name"] == "free run"}
    assert runs == {"app.py:wrong", "tiny: the cat"}


def test_shards_merge_into_one_result_which_a_baseline_turns_green(tmp_path, wrong_kernel, cli):
    leaky_case(tmp_path / "cases/wrong")
    save(tmp_path / "cases/on_cpu/model.onnx", CPU_ONLY)
    save(tmp_path / "cases/right/model.onnx", RELU).with_name("notes.txt").touch()
    save(tmp_path / "cases/cut/model.onnx", RELU).write_bytes(b"\x08")

    def parity(*arguments):
        return cli(*arguments, cwd=tmp_path)

    for index in (1, 2):
        flags = ("--shard", f"{index}/2", "--json", f"{index}.json", "--baseline", "known.json", "--update-baseline")
        assert parity("check", "cases", "-t", "native", "--runs", "1", *flags).returncode == 0
    baseline = json.loads((tmp_path / "known.json").read_text())
    assert [entry["name"] for entry in baseline["known"]] == ["cut", "on_cpu", "wrong"]
    assert [entry["case_path"] for entry in baseline["known"]] == ["cases/cut", "cases/on_cpu", "cases/wrong"]

    baseline["known"][2]["culprits"] = ["another"]
    (tmp_path / "known.json").write_text(json.dumps(baseline))
    files = ("--json", "-", "--junit", "r.xml", "--markdown", "r.md", "--html", "r.html")
    merged = parity("report", "2.json", "1.json", "--baseline", "known.json", *files)
    assert merged.returncode == 1
    assert "New since the baseline: the culprit" in merged.stderr
    assert [(c["name"], c["verdict"], c["targets"][0]["known"]) for c in valid_json(merged.stdout)["cases"]] == [
        ("cut", "error", True),
        ("on_cpu", "fallback", True),
        ("right", "match", False),
        ("wrong", "mismatch", False),
    ]
    counts = ElementTree.parse(tmp_path / "r.xml").getroot().attrib
    assert [counts[name] for name in ("tests", "failures", "errors", "skipped")] == ["4", "1", "0", "2"]
    assert all("LeakyRelu" in (tmp_path / name).read_text("utf-8") for name in ("r.xml", "r.md", "r.html"))
    lacking = parity("report", "1.json")
    assert lacking.returncode == 3
    assert "no result was given for shard 2/2" in lacking.stdout


def test_a_case_that_hangs_neither_stops_nor_taints_the_rest(checker, tmp_path):
    endless = """g (float[1] x) => (float[1] y) <int64 count = {9000000000000000000}, bool on = {1}> {
        y = Loop(count, on, x) <body = step (int64 i, bool go, float[1] a) => (bool still, float[1] b) {
            still = Identity(go)
            b = Neg(a)
        }>
    }"""
    save(tmp_path / "a_hangs/model.onnx", endless)
    save(tmp_path / "b_right/model.onnx", RELU)
    hung, right = (each.targets[0] for each in checker.check(tmp_path, targets="native", timeout=3, runs=1).cases)
    assert (hung.status, codes(hung)[0], right.status) == ("error", "timeout", "match")


def test_a_broken_link_and_a_model_in_no_case_do_not_drop_out_unseen(checker, tmp_path):
    save(tmp_path / "right/model.onnx", RELU)
    save(tmp_path / "right/variant.onnx", RELU)
    save(tmp_path / "misnamed/encoder.onnx", RELU)
    (tmp_path / "linked").symlink_to(tmp_path / "gone")
    (tmp_path / "README.md").symlink_to(tmp_path / "gone")
    found = checker.check(tmp_path, targets="native", runs=1)
    assert [(each.name, each.verdict) for each in found.cases] == [("linked", "error"), ("right", "match")]
    assert found.notes == (
        "Not checked, since a case is a folder with model.onnx in it: misnamed/encoder.onnx.",
        "Not checked, since a case has one model: right/variant.onnx. To check such a file, give its path.",
    )
    assert ElementTree.fromstring(junit.render(found)).findtext(".//system-out") == "\n".join(found.notes)
    save(tmp_path / "model.onnx", RELU)
    one = checker.check(tmp_path, targets="native", runs=1)
    assert one.notes == ("Not checked, since model.onnx makes their folder one case: misnamed, right.",)


def test_the_workflow_that_users_copy_passes_actionlint():
    workflow = ROOT / "docs/parity-workflow.yml"
    done = subprocess.run([tools.program("actionlint", "actionlint"), workflow], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
