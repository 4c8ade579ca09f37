"""Workers are warm and disposable, and the runtime is the one that the user's project has."""

import json
import shutil
import threading

import numpy as np
import psutil
import pytest
from support import RELU, build, codes, normal, statuses

import parity
from parity.checker import engine_of
from parity.model.cases import find_cases, write_data_set
from parity.targets.cache import cached
from parity.targets.web.runtime import resolve

COUNTING = """g (int64 trips, float[4] x) => (float[4] y) <bool go = {1}> {
    y = Loop(trips, go, x) <body = step (int64 i, bool c, float[4] v) => (bool d, float[4] w) {
        d = Identity(c) w = Neg(v) }> }"""


def test_a_hang_or_a_killed_process_costs_that_job_alone(tmp_path):
    earlier = set(psutil.Process().children(recursive=True))
    with parity.Checker(["web:wasm", "cpu"]) as checker:
        assert checker.check(build(RELU), runs=1).ok
        hung = checker.check(build(COUNTING), {"trips": np.array(10**13), "x": normal(4)}, timeout=2)
        assert [(target.status, codes(target)[0]) for target in hung.targets] == [("error", "timeout")] * 2
        assert checker.check(build(RELU), runs=1).ok
        for process in set(psutil.Process().children(recursive=True)) - earlier:
            if any(part in " ".join(process.cmdline()) for part in ("worker.py", "--remote-debugging-pipe")):
                process.kill()
        assert statuses(checker.check(build(RELU), runs=1)) == ["match", "match"]


def test_a_further_check_loads_nothing_again(checker, tmp_path):
    (tmp_path / "model.onnx").write_bytes(build(RELU).SerializeToString())
    write_data_set(tmp_path, 0, input={"x": normal(2, 4)})
    engine = engine_of(checker)

    def loaded():
        assert checker.check(tmp_path).ok
        subject = engine.subject(find_cases(tmp_path)[0], engine.options)
        return [target.load(subject.model.files, subject.session) for target in engine.start(engine.options)]

    assert all(first is second for first, second in zip(loaded(), loaded(), strict=True))


def test_each_variant_and_the_oldest_release_run(checker):
    result = checker.check(build(RELU), runs=1, targets=["web:jspi", "web:jsep@1.21.0", "web:wasm@1.21.0"])
    assert [(target.id, target.status) for target in result.targets] == [
        ("web:jspi@1.31.1", "match"),
        ("web:jsep@1.21.0", "match"),
        ("web:wasm@1.21.0", "match"),
    ]


def test_the_runtime_is_the_one_that_the_project_resolves(tmp_path, monkeypatch):
    old, new = (resolve("jsep", version).bundle.parent.parent for version in ("1.21.0", "1.31.1"))
    (tmp_path / "src").mkdir()
    monkeypatch.chdir(tmp_path / "src")
    assert resolve("jsep", None).origin == "pinned"
    wrapper = tmp_path / "node_modules" / "@huggingface" / "transformers"
    (wrapper / "node_modules").mkdir(parents=True)
    (tmp_path / "node_modules" / "onnxruntime-web").symlink_to(new)
    assert (resolve("jsep", None).version, resolve("jsep", None).origin) == ("1.31.1", "node_modules")
    (wrapper / "package.json").write_text(json.dumps({}))
    (wrapper / "node_modules" / "onnxruntime-web").symlink_to(old)
    assert resolve("jsep", None).version == "1.21.0"
    assert resolve("jsep", "onnxruntime-web").version == "1.31.1"


def test_a_users_own_dist_folder_is_run(checker, tmp_path):
    build_files = resolve("webgpu", None)
    for file in (build_files.bundle, build_files.wasm, build_files.wasm.with_suffix(".mjs")):
        shutil.copy(file, tmp_path)
    result = checker.check(build(RELU), runs=1, targets=[f"web@{tmp_path}"])
    assert (result.verdict, result.targets[0].id) == ("match", f"web:webgpu@{tmp_path}")


def test_a_download_is_made_once_and_never_used_when_cut_off(tmp_path, monkeypatch):
    monkeypatch.setenv("PARITY_CACHE", str(tmp_path))
    fills = []

    def cut_off(folder):
        (folder / "half").touch()
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        cached("thing", cut_off)
    threads = [threading.Thread(target=cached, args=("thing", fills.append)) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert (len(fills), list((tmp_path / "thing").iterdir())) == (1, [])
