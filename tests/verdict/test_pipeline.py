"""Pipelines of tiny models, on the real browser and provider."""

import itertools
import json
import sys
from collections import Counter

import numpy as np
import pytest
from support import (
    CPU_ONLY,
    LEAKY,
    codes,
    normal,
    printed_command,
    run_cli,
    save,
    statuses,
    valid_json,
)
from support.planted import Kernel

import parity
from parity.checker import engine_of
from parity.model.cases import read_data_sets
from parity.model.reading import read_model
from parity.records.pipeline import Transfer
from parity.report.terminal import plain_text
from parity.targets.base import Target
from parity.workflows.pipelines.function import run_pipeline

X = normal(1, 64)


@pytest.fixture
def check(checker):
    engine = engine_of(checker)

    def run(function, save=None, **options):
        return run_pipeline(engine, function, engine.options.updated(**options), save=save, typed=options)

    return run


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stages")
    layer = "g (float[1,64] x) => (float[1,64] logits) { h = MatMul(x, w) logits = Tanh(h) }"
    save(folder / "calm.onnx", layer, w=normal(64, 64) / 16)
    save(folder / "chaotic.onnx", layer, w=normal(64, 64))
    # A planted factor shows here only once the input is not zero.
    save(folder / "second.onnx", LEAKY)
    save(folder / "hardmax.onnx", CPU_ONLY)
    return folder


def rounds_apart(run, models):
    """1 on a GPU and 0 on the reference, where both calls are the same."""
    on_gpu, on_cpu = (run(models / "calm.onnx", {"x": X}, device)["logits"] for device in (None, "cpu"))
    return float((on_gpu != on_cpu).any())


def test_a_healthy_pipeline_has_a_case_a_call_and_loads_each_model_once(check, models, monkeypatch):
    loads, load = Counter(), Target._load
    monkeypatch.setattr(Target, "_load", lambda *given: loads.update([(given[0], given[1].key)]) or load(*given))

    def pipeline(run):
        best = run(models / "hardmax.onnx", {"x": normal(2, 4)}, device="cpu")["y"]
        state = np.resize(best, (1, 64))
        for _ in range(3):
            state = run(str(models / "calm.onnx"), {"x": state})["logits"]
            state *= 2  # In place, which must not reach what was recorded.
        return {"state": state, "words": ["a", 1, 2.5], "best": int(state.argmax())}

    result = check(pipeline)
    names = ["hardmax.onnx step 1", *(f"calm.onnx step {step}" for step in (1, 2, 3)), "free run"]
    assert [(case.name, case.verdict) for case in result.cases] == [(name, "match") for name in names]
    assert list(loads.values()) == [1] * 6
    summary = result.pipeline
    assert [(stage.device, stage.calls, stage.bytes_in, stage.bytes_out) for stage in summary.stages] == [
        ("cpu", 1, 32, 32),
        ("gpu", 3, 768, 768),
    ]
    assert [set(stage.providers.values()) for stage in summary.stages] == [
        {"CPUExecutionProvider"},
        {"WebGpuExecutionProvider"},
    ]
    assert Transfer("calm.onnx", "calm.onnx", 512) in summary.transfers
    assert valid_json(result.to_json())["cases"][2]["details"]["step"] == 2


def test_a_wrong_kernel_that_only_the_third_step_reaches_is_named_and_saved(check, models, tmp_path, wrong_kernel, cli):
    def pipeline(run):
        state, found = X, []
        for step in range(1, 5):
            state = run(models / "calm.onnx", {"x": state})["logits"]
            found.append(run(models / "second.onnx", {"x": np.full(8, 5.0 * (step >= 3), "f4")})["y"])
        return found

    result = check(pipeline, save=tmp_path)
    wrong = [case for case in result.cases if case.verdict != "match"]
    assert [case.name for case in wrong] == ["second.onnx step 3", "second.onnx step 4", "free run"]
    assert result.worst_case is wrong[0] and statuses(result) == ["mismatch", "mismatch"]
    assert [culprit.node for culprit in result.culprits] == ["wrong", "wrong"]
    assert "mismatch at step 3" in plain_text(result) and "LeakyRelu 'wrong'" in plain_text(result)
    saved = read_data_sets(tmp_path / "second", read_model(tmp_path / "second/model.onnx"))
    assert [each.expected["y"].max() for each in saved] == [0, 0, 5, 5]
    checked = cli(*printed_command("\n".join(result.notes), "check"), "-t", "native", "--json", "-")
    assert [case["verdict"] for case in valid_json(checked.stdout)["cases"]] == ["match"] * 6 + ["mismatch"] * 2


def test_drift_that_changes_a_choice_is_rounding_and_says_where(check, models):
    def pipeline(run):
        state, picks = X, []
        for _ in range(60):
            state = run(models / "chaotic.onnx", {"x": state})["logits"]
            picks.append(int(state[0, :4].argmax()))
        return picks

    result = check(pipeline, targets="native")
    (free,), parted = result.cases[-1].targets, result.pipeline.parted["native"]
    assert result.ok and (free.status, codes(free)) == ("rounding", ["amplified"])
    assert 1 < parted.step < 60 and parted.margin >= 0
    assert f"chaotic.onnx step {parted.step}" in free.findings[0].message and "margin" in plain_text(result)
    assert check(pipeline, targets="native", atol={"result": 0}).cases[-1].verdict == "mismatch"


def test_a_loop_that_ends_only_on_the_reference_is_no_pass(check, models, monkeypatch):
    monkeypatch.setattr("parity.workflows.pipelines.function.free_run._MORE_CALLS", 2)

    def pipeline(run):
        while rounds_apart(run, models):
            pass
        return 0

    result = check(pipeline, targets="native")
    assert (result.exit_code, codes(result.cases[-1].targets[0])) == (3, ["incomplete"])


def test_a_fault_that_only_the_free_run_reaches_is_a_mismatch(check, models, wrong_kernel):
    def pipeline(run):
        return run(models / "second.onnx", {"x": np.full(8, 5 * rounds_apart(run, models), "f4")})["y"]

    result = check(pipeline, targets="native")
    assert [case.verdict for case in result.cases] == ["match", "match", "match", "mismatch"]
    assert [culprit.node for culprit in result.culprits] == ["wrong"]


@pytest.mark.parametrize(
    ("ending", "code"),
    [(lambda apart: np.nan if apart else 0.0, "overflow"), (lambda apart: [7][int(apart)], "raised")],
)
def test_drift_excuses_neither_a_nan_nor_an_exception(check, models, ending, code):
    (free,) = check(lambda run: ending(rounds_apart(run, models)), targets="native").cases[-1].targets
    assert (free.status, codes(free)) == ("mismatch", [code])


def test_a_stage_that_an_earlier_stage_spoils_is_order_dependent(check, models, plant, tmp_path):
    plant(Kernel(only_second_run=True))
    first = save(tmp_path / "first.onnx", "g (float[8] x) => (float[8] y) { y = LeakyRelu<alpha=0.25>(x) }")

    def pipeline(run):
        return run(models / "second.onnx", {"x": run(first, {"x": normal(8)})["y"]})

    result = check(pipeline, targets="native")
    assert (result.worst_case.name, result.verdict) == ("second.onnx step 1", "mismatch")
    assert ("order-dependent", "error") in [(each.code, each.severity) for each in result.targets[0].findings]


def test_a_stage_that_falls_to_the_cpu_unasked_fails_the_free_run_too(check, models):
    result = check(lambda run: run(models / "hardmax.onnx", {"x": normal(2, 4)}), targets="native")
    assert [case.verdict for case in result.cases] == ["fallback", "fallback"]


def test_a_target_that_cannot_run_is_untestable_in_every_case(check, models):
    result = check(lambda run: run(models / "calm.onnx", {"x": X}), targets="web", browser="./no-such-browser")
    assert ([case.verdict for case in result.cases], result.exit_code) == (["untestable"] * 2, 3)
    assert plain_text(result).count("no-browser (") == 1


def test_a_function_that_differs_from_itself_is_no_pass(check, models):
    counter = itertools.count()
    result = check(lambda run: [run(models / "calm.onnx", {"x": X}), next(counter)], targets="native")
    assert (result.verdict, codes(result.targets[0])) == ("untestable", ["not-repeatable"])


def test_saving_replaces_its_own_folders_and_no_others(check, models, tmp_path):
    for steps in (2, 1):
        check(lambda run, n=steps: [run(models / "calm.onnx", {"x": X}) for _ in range(n)], tmp_path, targets="native")
    assert [path.name for path in tmp_path.glob("*/test_data_set_*")] == ["test_data_set_0"]
    (tmp_path / "calm/stage.json").unlink()
    with pytest.raises(parity.UsageError, match="holds something else"):
        check(lambda run: run(models / "calm.onnx", {"x": X}), tmp_path, targets="native")


@pytest.mark.parametrize(
    ("pipeline", "message"),
    [
        (lambda run, model: 1, "never called `run`"),
        (lambda run, model: run("absent.onnx", {}), "absent.onnx: no such file"),
        (lambda run, model: run(model, {}), "(?s)at calm.onnx step 1.*also needs x"),
        (lambda run, model: run(model, [X]), "dict of arrays"),
        (lambda run, model: run(model, {"x": X[:, :3]}), r"has shape \[1, 3\]"),
        (lambda run, model: run(model, {"x": X}, device="tpu"), "Unknown device 'tpu'"),
        (lambda run, model: {"a": [run(model, {"x": X}), object()]}, r"result.a\[1\] is of type object"),
        (lambda run, model: run(model, {"x": X}) and sys.exit(0), "(?s)after calm.onnx step 1.*SystemExit"),
    ],
)
def test_a_wrong_function_gets_a_message(check, models, pipeline, message):
    with pytest.raises(parity.UsageError, match=message):
        check(lambda run: pipeline(run, models / "calm.onnx"), targets="native")


def test_a_limit_for_an_output_that_no_stage_has_is_refused(check, models):
    with pytest.raises(parity.UsageError, match="Did you mean 'logits'"):
        check(lambda run: run(models / "calm.onnx", {"x": X}), targets="native", atol={"logit": 1})


def test_the_public_function_works_on_workers_of_its_own(models):
    assert parity.check_pipeline(lambda run: run(models / "calm.onnx", {"x": X}), targets="cpu").verdict == "match"


def test_the_command_shows_the_functions_own_traceback_and_the_step(models, tmp_path):
    (tmp_path / "sizes.py").write_text("WIDTH = 64\n")
    (tmp_path / "app.py").write_text(
        "import numpy as np\nfrom sizes import WIDTH\n"
        "def main(run):\n    print('working')\n    for step in (1, 0):\n"
        f"        run({json.dumps(str(models / 'calm.onnx'))}, {{'x': np.ones((1, WIDTH), 'f4')}})\n"
        "        1 / step\n"
    )
    done = run_cli("pipeline", f"{tmp_path / 'app.py'}:main", "-t", "cpu", "--json", "-")
    assert (done.returncode, done.stdout) == (2, "")
    assert "after calm.onnx step 2" in done.stderr and "ZeroDivisionError" in done.stderr
    assert done.stderr.count('File "') == 1 and 'app.py", line 7, in main' in done.stderr
