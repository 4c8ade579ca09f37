import json
import subprocess
import sys
import threading
import time

import pytest
from support import (
    NATIVE_0_4,
    WEB_1_31,
    codes,
    run_cli,
    valid_json,
)

from parity import UsageError
from parity.checker import engine_of
from parity.records.jobs import Case
from parity.targets.cache import cache_folder
from parity.workflows.suites.conformance import Sweep, select_tests

CPU_WRONG_TOO = "test_attention_4d_with_past_and_present_qk_matmul_bias_3d_mask_causal"


def names(*arguments, expanded=False):
    return [test.case.name for test in select_tests(*arguments, expanded=expanded)]


def test_filters_pick_by_operator_and_name_and_twins_only_on_request():
    assert names(["relu"]) == ["test_relu"]
    assert names(["Relu"], expanded=True) == ["test_relu", "test_relu_expanded_ver18"]
    assert names(["Abs,Neg"], "neg and not example") == ["test_neg"]
    with pytest.raises(UsageError, match="Did you mean 'Softmax'"):
        names(["Sofmax"])
    with pytest.raises(UsageError, match="add --expanded"):
        names([], "relu_expanded")


def test_every_kind_of_outcome_is_told_apart_and_a_baseline_turns_it_green(tmp_path, cli):
    wanted = f"test_abs or hardmax_example or identity_sequence or max_int16 or {CPU_WRONG_TOO}"
    flags = ("--json", "out.json", "--markdown", "out.md", "--baseline", "known.json", "--update-baseline")
    done = cli("conformance", "-t", WEB_1_31, "-t", NATIVE_0_4, "-k", wanted, *flags, cwd=tmp_path)
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.startswith("The targets disagree")
    listed = valid_json((tmp_path / "out.json").read_text())["cases"]
    cases = {each["name"]: each["targets"] for each in listed}
    assert len(listed) == len(cases)
    assert {name: [target["status"] for target in targets] for name, targets in cases.items()} == {
        "test_abs": ["match", "match"],
        "test_hardmax_example": ["fallback", "fallback"],
        "test_identity_sequence": ["untestable", "untestable"],
        "test_max_int16": ["error", "error"],
        CPU_WRONG_TOO: ["mismatch", "mismatch"],
    }
    assert "reference-differs" in [f["code"] for f in cases[CPU_WRONG_TOO][0]["findings"]]
    assert "| Max | 1 not supported | 1 not supported |" in (tmp_path / "out.md").read_text()


def test_an_interrupted_sweep_keeps_what_it_finished_and_goes_on(checker, monkeypatch):
    engine, tests, started = engine_of(checker), select_tests(["Abs", "Neg"], expanded=False), []

    def interrupt_the_third(text):
        if text.endswith(": running"):
            started.append(text.split()[1].rstrip(":"))
            if len(started) == 3:
                raise KeyboardInterrupt

    monkeypatch.setattr(engine, "progress", interrupt_the_third)
    first = Sweep(engine, tests, resume=False)
    with pytest.raises(KeyboardInterrupt):
        first.run()
    assert "stopped after 2 of 3" in first.result.notes[0]
    second = Sweep(engine, tests, resume=True)
    second.run()
    assert started == ["test_abs", "test_neg", "test_neg_example", "test_neg_example"]
    assert [(each.name, each.verdict) for each in second.result.cases] == [(name, "match") for name in started[:3]]
    assert not Sweep(engine, tests, resume=True).result.cases


def test_a_target_goes_ahead_of_a_slow_one_and_the_results_keep_their_order(checker, monkeypatch):
    engine, cases = engine_of(checker), [test.case for test in select_tests(["Abs", "Neg"], expanded=False)]
    cases.insert(1, Case("damaged", b"no model"))
    options = engine.options.updated(targets=["native", "cpu"])
    slow, quick = engine.start(options)
    run_slow, run_quick, quick_runs, quick_is_done = slow.run, quick.run, [], threading.Event()

    def count(job):
        quick_runs.append(run_quick(job))
        if len(quick_runs) == 3:
            quick_is_done.set()
        return quick_runs[-1]

    def hold_back(job):
        assert quick_is_done.wait(60)
        return run_slow(job)

    monkeypatch.setattr(quick, "run", count)
    monkeypatch.setattr(slow, "run", hold_back)
    told = []
    results = engine.check_suite(cases, lambda case: options, ahead=3, finished=lambda case, own: told.append(case))
    assert told == cases
    assert [(each.name, each.verdict) for each in results] == [
        ("test_abs", "match"),
        ("damaged", "error"),
        ("test_neg", "match"),
        ("test_neg_example", "match"),
    ]


def test_a_sweep_that_is_killed_goes_on_from_the_command_line(tmp_path):
    arguments = ["conformance", "-t", "cpu", "-k", "reduce", "--opt-level", "basic"]
    kept = cache_folder() / "conformance/unfinished"
    before = set(kept.glob("*/*.json"))
    with subprocess.Popen([sys.executable, "-m", "parity", *arguments], stdout=subprocess.DEVNULL) as sweep:
        while sweep.poll() is None and not set(kept.glob("*/*.json")) - before:
            time.sleep(0.01)
        sweep.kill()
    resumed = json.loads(run_cli(*arguments, "--resume", "--json", "-").stdout)
    assert resumed["notes"][0].startswith("Resumed")
    assert [each["name"] for each in resumed["cases"]] == names([], "reduce")


def test_a_sweep_only_counts_a_refused_type_and_check_explains_it(checker):
    (test,) = select_tests([], "globallppool_3d", expanded=False)
    engine = engine_of(checker)
    swept = Sweep(engine, [test], resume=False)
    swept.run()
    checked = checker.check(test.case.folder, targets="native")
    for result, culprits in ((swept.result, 0), (checked, 1)):
        assert ("unsupported-type" in codes(result.targets[0]), len(result.culprits)) == (True, culprits)
