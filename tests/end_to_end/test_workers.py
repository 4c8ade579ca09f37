"""Workers are warm and disposable."""

import contextlib
import gc
import itertools
import shutil
import threading
import weakref

import numpy as np
import psutil
import pytest
from aiohttp import web
from support import (
    LEAKY,
    RELU,
    build,
    codes,
    normal,
    run_cli,
    save,
    statuses,
)
from support.planted import Kernel
from support.processes import children, having, survivors

import parity
from parity.checker import engine_of
from parity.model.cases import find_cases, write_data_set
from parity.model.reading import read_model
from parity.records.jobs import Case, Job, SessionOptions
from parity.targets import sessions
from parity.targets.cache import cached
from parity.targets.web.channel import SOCKET_BYTES
from parity.targets.web.runtime import resolve
from parity.targets.web.server import Server
from parity.targets.web.target import WebTarget

COUNTING = """g (int64 trips, float[4] x) => (float[4] y) <bool go = {1}> {
    y = Loop(trips, go, x) <body = step (int64 i, bool c, float[4] v) => (bool d, float[4] w) {
        d = Identity(c) w = Neg(v) }> }"""


def test_a_hang_or_a_killed_process_costs_that_job_alone(tmp_path):
    earlier = children()
    with parity.Checker(["web:wasm", "cpu"]) as checker:
        assert checker.check(build(RELU), runs=1).ok
        hung = checker.check(build(COUNTING), {"trips": np.array(10**13), "x": normal(4)}, timeout=2)
        assert [(target.status, codes(target)[0]) for target in hung.targets] == [("error", "timeout")] * 2
        assert checker.check(build(RELU), runs=1).ok
        for process in children() - earlier:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
        assert statuses(checker.check(build(RELU), runs=1)) == ["match", "match"]


def test_a_checker_ends_the_workers_that_were_idle_longest_and_starts_them_again(monkeypatch):
    monkeypatch.setattr("parity.targets.pool._KEPT_IDLE", 1)
    earlier = children()
    with parity.Checker(runs=1) as checker:

        def passes_on(spec):
            return checker.check(build(RELU), targets=spec).ok

        assert passes_on("web:wasm")
        browser = having("--type=renderer", children() - earlier)
        assert passes_on("cpu") and survivors(browser, 0) == browser != []
        assert passes_on("native") and survivors(browser) == []
        assert passes_on("web:wasm")


def test_a_spare_worker_is_as_fresh_as_a_new_one_and_ends_with_the_checker():
    job, earlier = Job(read_model(build(RELU).SerializeToString()).files, {"x": normal(2, 4)}), children()
    with parity.Checker("native") as checker:
        target, used = engine_of(checker).pool.get("native", engine_of(checker).options), []
        for _ in range(4):
            target.refresh()
            waiting = {each.pid for each in children() - earlier}
            assert target.run(job).sound_outputs
            used.append(target._worker._process.pid)
        assert used[-1] in waiting and len(set(used)) == 4
    assert children() - earlier == set()


@pytest.mark.parametrize("spec", ["web", "native"])
def test_a_fresh_worker_beside_the_used_one_has_a_device_of_its_own(checker, spec):
    target = engine_of(checker).pool.get(spec, engine_of(checker).options)
    job = Job(read_model(build(RELU).SerializeToString()).files, {"x": normal(2, 4)})
    used = target.run(job)
    with target.fresh():
        assert target.runs == 0
        fresh = target.run(job)
    assert fresh.sound_outputs and fresh.loaded is not used.loaded
    assert spec != "web" or fresh.saw("adapter")
    again = target.run(job)
    assert again.sound_outputs and again.loaded is used.loaded
    with target.fresh():
        target.restart()  # As after a hang.
    assert target.runs == 0


def test_a_further_check_loads_nothing_again(checker, tmp_path):
    (tmp_path / "model.onnx").write_bytes(build(RELU).SerializeToString())
    write_data_set(tmp_path, 0, input={"x": normal(2, 4)})
    engine = engine_of(checker)

    def loaded():
        assert checker.check(tmp_path).ok
        prepared = engine.prepare(find_cases(tmp_path)[0], engine.options)
        return [target.load(prepared.model.files, prepared.session) for target in engine.start(engine.options)]

    assert all(first is second for first, second in zip(loaded(), loaded(), strict=True))


@pytest.mark.parametrize("io", ["cpu", "gpu"])
def test_a_run_that_fails_leaves_the_next_one_its_own_inputs(checker, tmp_path, io):
    model = build("g (float[a] x, float[b] w) => (float[c] y) { y = Add(x, w) }")
    (tmp_path / "model.onnx").write_bytes(model.SerializeToString())
    write_data_set(tmp_path, 0, input={"x": normal(4), "w": normal(3)}, output={"y": normal(4)})
    write_data_set(tmp_path, 1, input={"x": normal(4), "w": normal(4, seed=1)})
    result = checker.check(tmp_path, io=io)
    assert [statuses(case) for case in result.cases] == [["error", "error"], ["match", "match"]]


def test_a_suite_lets_go_of_one_case_before_it_reads_the_next(checker, monkeypatch):
    engine, prepared, alive = engine_of(checker), weakref.WeakSet(), []
    read = engine.prepare

    def watched(*arguments, **options):
        gc.collect()
        alive.append(len(prepared))
        prepared.add(case := read(*arguments, **options))
        return case

    monkeypatch.setattr(engine, "prepare", watched)
    cases = [Case(name, build(RELU).SerializeToString()) for name in "abc"]
    assert engine.result(engine.check_suite(cases, lambda case: engine.options.updated(targets="cpu"))).ok
    assert alive == [0, 0, 0]


def test_a_page_that_lost_its_connection_is_replaced_at_once(checker):
    engine = engine_of(checker)
    (target,) = engine.start(engine.options.updated(targets="web"))
    assert checker.check(build(RELU), runs=1, targets="web").ok
    server = Server.of(engine.pool.shared)

    async def hang_up():
        target._worker._channel.hang_up()

    server.loop.call(hang_up())
    assert target.ask({"job": "release", "sessions": []}).failure == "The connection to the page was lost."
    assert checker.check(build(RELU), runs=1, targets="web").verdict == "match"


def test_a_socket_that_does_not_open_is_tried_again_and_never_waited_for(monkeypatch):
    refusals, dispatch = itertools.cycle([True, True, False]), Server._dispatch

    async def unreliable(server, request):
        if "Upgrade" in request.headers and next(refusals):
            raise web.HTTPServiceUnavailable
        return await dispatch(server, request)

    monkeypatch.setattr(Server, "_dispatch", unreliable)
    with parity.Checker("web:wasm", timeout=30) as checker:
        (target,) = checker.check(build(RELU), runs=1).targets
        assert (target.status, codes(target)) == ("match", [])
        refusals = itertools.repeat(True)
        (page,) = engine_of(checker).start(engine_of(checker).options)
        page.restart()
        assert (
            page.ask({"job": "release", "sessions": []}).failure == "The page could not open its WebSocket to parity."
        )


@pytest.mark.parametrize("bytes_more", [-1024, -64, 0, 2**22])
def test_tensors_come_back_whole_on_either_way_to_the_page(checker, bytes_more):
    x = normal((SOCKET_BYTES + bytes_more) // 16, 4)
    result = checker.check(build(RELU), {"x": x}, targets="web")
    assert (result.verdict, result.targets[0].outputs[0].max_abs) == ("match", 0)


def test_small_models_make_room_together_and_a_pinned_one_stays(checker):
    engine = engine_of(checker)
    (target,) = engine.start(engine.options.updated(targets="cpu"))
    target.restart()
    text = "g (float[1] x) => (float[n] y) { y = Add(x, w) }"
    sizes = [1, 2, 3, 20_000, 4, 5, 6, 7, 8]
    models = [read_model(build(text, w=normal(size)).SerializeToString()).files for size in sizes]
    target.pinned.add(models[0].key)
    first = [target.load(model, SessionOptions()) for model in models]
    kept = {at: target.load(models[at], SessionOptions()) is first[at] for at in (0, 3, 7, 8, 1, 6)}
    target.pinned.clear()
    assert kept == {0: True, 3: True, 7: True, 8: True, 1: False, 6: False}


@pytest.mark.parametrize(("spec", "large_from", "ends"), [("web", 0, True), ("web", 2**31, False), ("cpu", 0, False)])
def test_a_browser_ends_with_its_last_large_model(checker, monkeypatch, spec, large_from, ends):
    engine = engine_of(checker)
    (target,) = engine.start(engine.options.updated(targets=spec))
    target.restart()
    monkeypatch.setattr(sessions, "_LARGE_MODEL_BYTES", large_from)
    text = "g (float[1] x) => (float[n] y) { y = Add(x, w) }"
    first, second = (read_model(build(text, w=normal(size)).SerializeToString()).files for size in (2, 3))
    for model in (first, second):
        assert target.run(Job(model, {"x": normal(1)}, SessionOptions())).sound_outputs
    target.release(first)
    assert target.runs == 2
    target.release(second)
    assert target.runs == (0 if ends else 2)
    assert target.run(Job(first, {"x": normal(1)}, SessionOptions())).sound_outputs


def test_a_large_model_is_replayed_in_a_new_browser(checker, monkeypatch, plant):
    plant(Kernel("Sigmoid"))
    monkeypatch.setattr(sessions, "_LARGE_MODEL_BYTES", 0)
    monkeypatch.setattr(WebTarget, "session_bytes", 0)
    model = build("g (float[8] x) => (float[8] y) { a = Neg(x) b = Sigmoid(a) y = Abs(b) }")
    assert {each.op for each in checker.check(model, targets="web", runs=2).culprits} == {"Sigmoid"}


def test_each_variant_and_the_oldest_release_run(checker):
    result = checker.check(build(RELU), runs=1, targets=["web:jspi", "web:jsep@1.21.0", "web:wasm@1.21.0"])
    assert [(target.id, target.status) for target in result.targets] == [
        ("web:jspi@1.31.1", "match"),
        ("web:jsep@1.21.0", "match"),
        ("web:wasm@1.21.0", "match"),
    ]


def test_a_users_own_dist_folder_is_run(checker, tmp_path):
    build_files = resolve("webgpu", None)
    for file in (build_files.bundle, build_files.wasm, build_files.wasm.with_suffix(".mjs")):
        shutil.copy(file, tmp_path)
    result = checker.check(build(RELU), runs=1, targets=[f"web@{tmp_path}"])
    assert (result.verdict, result.targets[0].id) == ("match", f"web:webgpu@{tmp_path}")


@pytest.mark.parametrize("other", ["absent", "without its wasm", pytest.param("cut", marks=pytest.mark.slow)])
def test_a_build_that_cannot_be_tried_as_a_way_out_costs_the_verdict_nothing(tmp_path, other, wrong_kernel):
    jsep, webgpu = resolve("jsep", None), resolve("webgpu", None)
    files = [jsep.bundle, jsep.wasm, jsep.wasm.with_suffix(".mjs")]
    for file in files if other == "absent" else (*files, webgpu.bundle, webgpu.wasm.with_suffix(".mjs")):
        shutil.copy(file, tmp_path)
    if other == "cut":
        (tmp_path / webgpu.wasm.name).write_bytes(webgpu.wasm.read_bytes()[:1000])
    result = parity.check(build(LEAKY), runs=1, targets=[f"web:jsep@{tmp_path}"])
    assert (result.verdict, [each.op for each in result.culprits]) == ("mismatch", ["LeakyRelu"])
    (said,) = (each.message for each in result.targets[0].findings if each.code == "no-way-out")
    assert "does not cure" not in said


@pytest.mark.slow
def test_a_runtime_that_was_cut_in_the_cache_is_not_blamed_on_the_model(tmp_path, monkeypatch):
    monkeypatch.setenv("PARITY_CACHE", str(tmp_path / "cache"))
    arguments = ("check", save(tmp_path / "m.onnx", RELU), "-t", "web", "--runs=1")
    assert run_cli(*arguments).returncode == 0
    (wasm,) = tmp_path.rglob("*.asyncify.wasm")
    wasm.write_bytes(wasm.read_bytes()[:1000])
    done = run_cli(*arguments)
    assert done.returncode == 0, done.stdout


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
