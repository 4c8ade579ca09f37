"""`parity diff` on real results, and `perf --baseline`, which asks it."""

import json

import pytest
from support import CASES, RELU, build, normal, run_cli, save, valid_json

import parity
from parity.checker import engine_of
from parity.workflows.shipping.diff import diff
from parity.workflows.shipping.perf import TimingPlan, perf


def test_perf_fails_when_it_is_worse_than_its_baseline(tmp_path, cli):
    model, file = save(tmp_path / "m.onnx", RELU), tmp_path / "perf.json"
    command = ("perf", model, "-t", "cpu", "--baseline", file)
    assert cli(*command, "--update-baseline").returncode == 0
    saved = valid_json(file.read_text())
    assert saved["download_bytes"] == model.stat().st_size
    saved["targets"][0]["placement"]["on_cpu"] -= 1  # Unlike a time, this is worse on the busiest machine too.
    file.write_text(json.dumps(saved))
    done = cli(*command, "--json", "-")
    assert (done.returncode, valid_json(done.stdout)["changes"][0]["direction"]) == (1, "worse")


def test_perf_does_not_pass_without_a_row_that_its_baseline_has(tmp_path, cli):
    file = tmp_path / "perf.json"
    command = ("perf", save(tmp_path / "m.onnx", RELU), "-t", "cpu", "--iterations", "1", "--baseline", file)
    assert cli(*command, "--update-baseline").returncode == 0
    saved = valid_json(file.read_text())
    saved["targets"].append({**saved["targets"][0], "spec": "web", "id": "web:webgpu@1.31.1"})
    file.write_text(json.dumps(saved))
    done = cli(*command)
    assert (done.returncode, "lost 1 of 2 rows" in done.stdout) == (3, True)
    assert cli(*command, "--allow-lost").returncode == 0


def test_a_page_tells_the_most_that_its_buffers_held():
    model = build("g (float[1,1024] x) => (float[1,512] y) { y = MatMul(x, w) }", w=normal(1024, 512))
    with parity.Checker("web") as own:
        (web,) = perf(engine_of(own), model, {"x": normal(1, 1024)}, TimingPlan(0, 2)).targets
    assert 2**21 < web.peak_gpu_bytes < 2**23  # The weights, and perhaps the buffer that they came in.


@pytest.mark.slow
def test_two_releases_of_onnxruntime_web_differ_in_the_cases_that_one_mends(tmp_path):
    files = [tmp_path / "old.json", tmp_path / "new.json"]
    for spec, file in zip(("web@1.24.3", "web@1.31.1"), files, strict=True):
        run_cli("check", CASES, "-t", spec, "--replay", "never", "--json", file)
    old, new = ({each.name: each.targets[0].status for each in parity.Result.load(f).cases} for f in files)
    changed = {name for name in old if old[name] != new[name]}
    assert changed
    for first, second, before, after in ((*files, old, new), (*files[::-1], new, old)):
        found = diff(first, second)
        assert {each.name for each in found.changes if each.before != each.after} == changed
        broken = {name for name in changed if before[name] == "match" and after[name] in ("mismatch", "error")}
        assert ({each.name for each in found.changes if each.direction == "worse"}, found.ok) == (broken, not broken)
