"""The user's own function in the browser, and the worked examples of docs/guides/pipelines.md."""

import runpy
import sys
from pathlib import Path

import pytest
from support import ROOT, codes, pipeline_models, run_cli, valid_json

import parity
from parity.checker import engine_of
from parity.workflows.pipelines.function import run_pipeline
from parity.workflows.pipelines.function.loading import load_function

EXAMPLES = ROOT / "docs" / "examples"


@pytest.fixture
def check(checker, tmp_path, monkeypatch):
    """In a working folder that has the examples' models."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    runpy.run_path(str(EXAMPLES / "make_models.py"))
    engine = engine_of(checker)
    return lambda named, targets="web": run_pipeline(
        engine, load_function(str(named)), engine.options.updated(targets=targets), pyodide=True
    )


def written(body):
    Path("app.py").write_text(f"import numpy as np\ndef main(run):\n    {body}\n")
    return "app.py:main"


def free_statuses(result):
    return {target.spec: target.status for target in result.cases[-1].targets}


def test_the_forecast_example_passes_by_the_command_and_its_saved_calls_are_cases(check, checker):
    done = run_cli("pipeline", EXAMPLES / "forecast.py:forecast", "--save", "calls", "--json", "-", "--verbose")
    document = valid_json(done.stdout)
    assert (done.returncode, document["verdict"], len(document["cases"])) == (0, "match", 7)
    assert "64 bytes went from encoder.onnx to step.onnx" in done.stderr
    assert [(case.reference, case.verdict) for case in checker.check("calls").cases] == [("stored", "match")] * 6


def test_a_hash_that_overflows_only_in_32_bits_is_caught_and_its_fix_passes(check):
    result = check(EXAMPLES / "hashed_words.py:classify")
    assert free_statuses(result) == {"web": "match", "web+pyodide": "mismatch"}
    (finding,) = result.targets[1].findings
    assert finding.code == "pyodide-differs" and "scorer.onnx step 1 another 'counts'" in finding.message
    source = (EXAMPLES / "hashed_words.py").read_text()
    Path("mended.py").write_text(source.replace("np.arange(len(word))", "np.arange(len(word), dtype=np.int64)"))
    assert check("mended.py:classify").verdict == "match"


def test_the_whisper_example_runs_on_tiny_models_in_both_pythons(check, tmp_path):
    pipeline_models.whisper(tmp_path / "whisper-tiny")
    pipeline_models.tone(tmp_path / "speech.wav")
    result = check(EXAMPLES / "whisper.py:transcribe", ["web", "native"])
    assert result.verdict == "match"
    assert result.pipeline.returned == dict.fromkeys(["reference", "web", "native", "web+pyodide"], "'a b'")


@pytest.mark.parametrize(
    ("body", "status", "words"),
    [
        ("return int((np.array([70000]) ** 2)[0])", "mismatch", "returns another 'result'"),
        ("return np.array([1]) + 2**40", "mismatch", "raises before its first step"),
        ("return {'best': np.arange(3).argmax(), 'all': np.arange(3), 'x': np.exp(np.float32(1))}", "match", ""),
    ],
)
def test_what_is_returned_is_compared_by_value(check, body, status, words):
    (target,) = check(written(body)).cases[-1].targets
    assert target.status == status and all(words in finding.message for finding in target.findings)


def test_a_default_integer_fed_to_an_int64_input_is_caught(check, tmp_path):
    pipeline_models.whisper(tmp_path)
    feeds = "{'input_ids': np.array([[3]]), 'encoder_hidden_states': np.ones((1, 80, 8), 'f4')}"
    target = check(written(f"return run('onnx/decoder_model.onnx', {feeds})")).targets[1]
    assert codes(target) == ["pyodide-differs"] and "has type int32, expected int64" in target.findings[0].message


def test_the_users_own_modules_and_named_variables_go_to_the_page(check, monkeypatch):
    monkeypatch.setenv("STAGE", "scorer.onnx")
    Path("own_features.py").write_text("import numpy as np\nCOUNTS = np.ones((1, 64), 'f4')\n")
    body = "import os, own_features; return run(os.environ['STAGE'], {'counts': own_features.COUNTS})"
    assert free_statuses(check(written(body))) == {"web": "match", "web+pyodide": "match"}


def test_what_pyodide_cannot_have_is_a_wrong_call(check):
    with pytest.raises(parity.UsageError, match=r"(?s)has numpy.*No module named 'onnx'"):
        check(written("import onnx"))
    with pytest.raises(parity.UsageError, match="needs a web target"):
        check(written("return 1"), "native")


@pytest.mark.parametrize(
    ("named", "message"),
    [
        ("app.py", "Write FILE.py:FUNCTION"),
        ("absent.py:main", "no such file"),
        ("app.py:mian", "Did you mean 'main'"),
        ("step.onnx:main", "no Python file"),
        ("broken.py:main", "SyntaxError"),
    ],
)
def test_a_function_that_cannot_be_loaded_gets_a_message(check, named, message):
    written("pass")
    Path("broken.py").write_text("def main(:")
    with pytest.raises(parity.UsageError, match=message):
        check(named)
