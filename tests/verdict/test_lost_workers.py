"""A worker that dies or hangs, at any step of a check, is no evidence: no pass, no culprit and no cure."""

import contextlib
import itertools
import random
import re
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest
from support import LEAKY, RELU, build, codes, normal
from support.planted import Kernel
from support.processes import children, having

from parity.checker import engine_of
from parity.targets.base import Target
from parity.workflows.faults.fuzz import fuzz

X = {"x": normal(8)}
# Its error is inside the envelope, so it fails only if replay and the proof both run.
WRONG = build(
    "g (float[8] x) => (float[8] y) { [wrong] a = LeakyRelu(x) bias = Mul(a, share) y = Add(x, bias) }",
    share=np.float32(1e-3),
)
# It is sensitive and differs, so every step that measures rounding runs.
SOUND = build(
    "g (float[8] x) => (float[8] y) { e = Exp(x) l = Log(e) d = Sub(l, x) m = Mul(d, gain) y = Add(m, x) }",
    gain=np.float32(3e5),
)
FOR_GOOD = 10**6


def processes_of(target):
    if target.spec.kind != "web":
        return [psutil.Process(target._worker._process.pid)]
    return having("--type=renderer", children())


@contextlib.contextmanager
def sabotaged(victim, first=FOR_GOOD, times=0, hang=False):
    """Kills or stops the victim's real process as it is given some jobs in a row. Yields the jobs, counted."""
    jobs, exchange = [], Target._exchange

    def spoilt(target, job):
        if target is not victim:
            return exchange(target, job)
        jobs.append(job.header["job"])
        if not first < len(jobs) <= first + times or target._worker is None:
            return exchange(target, job)
        for process in processes_of(target):
            with contextlib.suppress(psutil.Error):
                process.suspend() if hang else process.kill()
        limit, target.timeout = target.timeout, 0.2 if hang else target.timeout
        try:
            return exchange(target, job)
        finally:
            target.timeout = limit

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Target, "_exchange", spoilt)
        yield jobs


def sweep(checker, spec, model, role, count):
    engine = engine_of(checker)
    options = engine.options.updated(targets=[spec], allow_fallback="all")
    victim = engine.pool.get(spec, options) if role == "target" else engine.pool.cpu_reference(options)

    def check(*fault):
        victim.restart()
        with sabotaged(victim, *fault) as jobs:
            return engine.check([model], X, options), jobs

    healthy, jobs = check()
    assert [each.node for each in healthy.culprits] == ["wrong"] * (model is WRONG)
    assert (healthy.verdict, healthy.targets[0].replay is not None) == (
        "mismatch" if model is WRONG else "rounding",
        True,
    )
    steps = [at for at, job in enumerate(jobs) if job != "release"]
    faults = list(itertools.product(steps, (1, 2, FOR_GOOD), (False, True) if spec == "native" else (False,)))
    for fault in random.Random(0).sample(faults, min(count, len(faults))):
        result, _ = check(*fault)
        (target,), said = result.targets, " ".join(each.message for each in result.targets[0].findings)
        assert {each.node for each in result.culprits} <= {each.node for each in healthy.culprits}, fault
        assert not {"order-dependent", "needs-context", "unknown", "unexplained"} & set(codes(target)), (fault, said)
        # The other web build has a worker of its own, which lives to give its answer.
        denied = [each for each in re.findall(r"([^.]*) was tried, and does not cure", said) if "-t web:" not in each]
        assert not denied and target.way_out in (None, healthy.targets[0].way_out), (fault, said)
        if model is WRONG:
            assert not result.ok, fault
        else:
            assert target.status != "mismatch", (fault, said)
        if fault[1:] == (1, False):  # One death is always got over.
            assert (result.verdict, result.culprits) == (healthy.verdict, healthy.culprits), (fault, said)


EACH_ROLE = pytest.mark.parametrize("role", ["target", "reference"])
# Each step in every way takes minutes.
SOME_OR_ALL = pytest.mark.parametrize("count", [3, pytest.param(1000, marks=pytest.mark.slow)])


@EACH_ROLE
@SOME_OR_ALL
def test_the_steps_on_a_wrong_model_lose_their_worker(checker, wrong_kernel, role, count):
    sweep(checker, "native", WRONG, role, count)


@EACH_ROLE
@SOME_OR_ALL
def test_the_steps_on_a_sound_model_lose_their_worker(checker, role, count):
    sweep(checker, "native", SOUND, role, count)


@pytest.mark.slow
def test_every_step_on_a_wrong_model_loses_its_renderer(checker, wrong_kernel):
    sweep(checker, "web", WRONG, "target", 1000)


@pytest.mark.slow
def test_every_step_on_a_sound_model_loses_its_renderer(checker):
    sweep(checker, "web", SOUND, "target", 1000)


def test_a_death_that_does_not_come_again_is_flaky(checker):
    engine = engine_of(checker)
    victim = engine.pool.get("cpu", engine.options)
    victim.restart()
    with sabotaged(victim, 2, 1):
        result = checker.check(build(RELU), targets=["cpu"])
    assert (result.verdict, [codes(case.targets[0]) for case in result.cases]) == ("match", [[], ["flaky"], ["flaky"]])


def test_a_worker_that_stalls_before_it_has_loaded_is_replaced_too(checker):
    engine = engine_of(checker)
    victim = engine.pool.get("cpu", engine.options)
    victim.restart()
    with sabotaged(victim, 0, 1, hang=True):
        result = checker.check(build(RELU), targets=["cpu"], runs=1)
    assert (result.verdict, codes(result.targets[0])) == ("match", ["flaky"])


def test_the_fresh_worker_of_a_confirmation_is_replaced_too(checker, plant):
    plant(Kernel(only_second_run=True))
    victim = engine_of(checker).pool.get("native", engine_of(checker).options)

    def check(*fault):
        victim.restart()
        checker.check(build(LEAKY), X, targets=["native"])  # It spoils the next case.
        with sabotaged(victim, *fault) as jobs:
            result = checker.check(WRONG, X, targets=["native"])
        assert (result.verdict, "order-dependent" in codes(result.targets[0])) == ("match", True)
        return jobs, result

    confirming_load = max(at for at, job in enumerate(check()[0]) if job == "load")
    _, result = check(confirming_load, 1)
    assert "flaky" in codes(result.targets[0])


@pytest.mark.parametrize("jobs_until_it_dies", [0, 2])
def test_fuzz_does_not_pass_or_blame_a_graph_when_the_reference_is_dead(
    checker, warm_workers, wrong_kernel, jobs_until_it_dies
):
    """After two jobs, the first graph has failed, and the reference is lost for its confirmation."""
    engine = engine_of(checker)
    with sabotaged(engine.pool.cpu_reference(engine.options), jobs_until_it_dies, FOR_GOOD):
        result = fuzz(ops="LeakyRelu", graphs=1, targets="native")
    notes = " ".join(result.notes)
    assert (result.exit_code, "1 that could not be judged" in notes) == (3, True), notes
    assert "used worker" not in notes and "CPU refuses" not in notes
    assert checker.check(build(LEAKY), targets="native", replay="never").verdict == "mismatch"  # There was a fault.


def test_targets_that_agree_do_not_pass_while_the_reference_hangs(checker):
    engine = engine_of(checker)
    with sabotaged(engine.pool.cpu_reference(engine.options), 0, FOR_GOOD, hang=True):
        result = checker.check(build(RELU), runs=1)
    assert (result.verdict, result.pairs[0].status, codes(result.targets[0])[0]) == (
        "untestable",
        "match",
        "incomplete",
    )


def test_two_threads_keep_their_own_time_limits(checker):
    engine, seen, exchange = engine_of(checker), set(), Target._exchange
    target, begun = engine.pool.get("cpu", engine.options), threading.Event()

    def noted(own, job):
        if own is target and job.header["job"] == "run":
            begun.set()
            threading.Event().wait(0.1)  # The other thread begins its check meanwhile.
            seen.add((job.blobs[0].shape[0], own.timeout))
        return exchange(own, job)

    with pytest.MonkeyPatch.context() as patch, ThreadPoolExecutor(1) as pool:
        patch.setattr(Target, "_exchange", noted)
        first = pool.submit(checker.check, build(RELU), {"x": normal(1, 4)}, targets=["cpu"], timeout=111)
        begun.wait(60)
        assert checker.check(build(RELU), {"x": normal(2, 4)}, targets=["cpu"], timeout=222).ok and first.result().ok
    assert seen == {(1, 111), (2, 222)}
