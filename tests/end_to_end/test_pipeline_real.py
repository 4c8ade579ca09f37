"""DistilGPT2 and Whisper-tiny, from end to end."""

import re
import shutil
import subprocess
import sys
import time

import psutil
import pytest
from support import ROOT, real_models, valid_json

pytestmark = pytest.mark.slow
WHISPER = ROOT / "docs" / "examples" / "whisper.py"
PROMPT = "The history of the bicycle began when"
SENTENCE = "Please open the window."


def passing(*arguments, cwd=None):
    """The details of the free run. There is no time limit, as SwiftShader takes many seconds a step."""
    flags = ["-t", "cpu", "-t", "web", "-t", "native", "--timeout", "3600", "--json", "-"]
    command = [sys.executable, "-m", "parity", *arguments, *flags]
    done = subprocess.run(command, cwd=cwd, stdout=subprocess.PIPE, encoding="utf-8", check=True)
    return valid_json(done.stdout)["cases"][-1]["details"]


def test_distilgpt2_writes_the_same_32_tokens_everywhere():
    texts = passing("generate", real_models.exported("distilgpt2"), "--prompt", PROMPT)["generation"]["texts"]
    assert len(texts[0]["tokens"]) == 32
    assert [text["tokens"] for text in texts] == [texts[0]["tokens"]] * 4


def test_200_tokens_stay_under_3_gb_in_the_orchestrator(tmp_path):
    model, report = real_models.exported("distilgpt2"), tmp_path / "result.json"
    arguments = ["generate", model, "--prompt", PROMPT, "--tokens", "200", "-t", "cpu", "--json", report]
    with subprocess.Popen([sys.executable, "-m", "parity", *arguments]) as process:
        watched, peak = psutil.Process(process.pid), 0
        while process.poll() is None:
            peak = max(peak, watched.memory_info().rss)
            time.sleep(0.05)
    print(f"peak {peak / 1e9:.2f} GB")
    assert (process.returncode, len(valid_json(report.read_text())["cases"])) == (0, 201)
    assert peak < 3e9


def test_whisper_hears_the_same_words_everywhere(tmp_path):
    shutil.copytree(real_models.exported("whisper-tiny"), tmp_path / "whisper-tiny")
    subprocess.run(["espeak-ng", "-v", "en-us", "-s", "140", "-w", tmp_path / "speech.wav", SENTENCE], check=True)
    heard = passing("pipeline", f"{WHISPER}:transcribe", cwd=tmp_path)["pipeline"]["returned"]
    assert list(heard.values()) == [heard["reference"]] * 4
    assert re.findall(r"\w+", heard["reference"].lower()) == re.findall(r"\w+", SENTENCE.lower())
