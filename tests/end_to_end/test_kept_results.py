"""Finished work survives an interruption, and an output that cannot be written."""

import json
import os
import random
import re
import signal
import subprocess
import sys
import time
from pathlib import Path
from xml.etree import ElementTree

import pytest
from support import CPU_ONLY, RELU, run_cli, save, valid_json
from support.made_results import case, result
from support.processes import children, survivors

from parity.cli.results import finishing, take_reports

COUNT = 150
FILES = {"json": "r.json", "html": "r.html", "junit": "r.xml", "markdown": "r.md"}
KNOWN = '{"parity_baseline": 1, "known": [{"name": "other", "spec": "web", "status": "error"}]}'
# The command, but logging every step, which tells from outside which cases had finished.
TALKATIVE = "from parity.cli import console, main; console._QUIET_SECONDS = 0; main()"


@pytest.fixture(scope="module")
def suite(tmp_path_factory):
    folder = tmp_path_factory.mktemp("suite")
    for number in range(COUNT):
        save(folder / f"case_{number:03}/model.onnx", CPU_ONLY if number % 3 == 0 else RELU)
    return folder


def reported_names(folder):
    """From the JSON, once each other report is seen to be whole and to have them all."""
    names = [each["name"] for each in valid_json((folder / "r.json").read_text())["cases"]]
    tests = {test.get("name") for test in ElementTree.parse(folder / "r.xml").iter("testcase")}
    page, summary = ((folder / name).read_text("utf-8") for name in ("r.html", "r.md"))
    assert page.rstrip().endswith("</html>")
    assert all(name in tests and name in page and name in summary for name in names)
    return names


@pytest.mark.parametrize("seed", [0, 1, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(2, 20))])
@pytest.mark.posix
def test_an_interrupted_suite_reports_what_finished(suite, tmp_path, seed):
    chance = random.Random(seed)
    number, to_group, twice = (signal.SIGINT, signal.SIGTERM)[seed % 2], seed % 4 in (0, 3), seed % 3 == 0
    targets = ["-t", "native", *["-t", "web"] * (seed % 5 == 4)]
    (tmp_path / "known.json").write_text(KNOWN)
    flags = [*(f"--{kind}={name}" for kind, name in FILES.items()), "--baseline=known.json", "--update-baseline"]
    command = [sys.executable, "-c", TALKATIVE, "check", suite, *targets, "--runs=1", *flags]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=tmp_path, start_new_session=True, **pipes) as process:
        awaited = f"[{chance.randint(2, 12)}/{COUNT}]"
        assert any(awaited in line for line in process.stderr)
        started = children(process)
        time.sleep(chance.uniform(0, 0.05))
        for _ in range(1 + twice):
            (os.killpg if to_group else os.kill)(process.pid, number)  # A terminal's Ctrl-C reaches the workers too.
            time.sleep(0.02)
        said, printed = process.stderr.read(), process.stdout.read()

    assert (process.returncode, "Traceback" in said) == (128 + number, False), said
    begun = max(map(int, re.findall(rf"\[(\d+)/{COUNT}\]", awaited + said)))
    names, document = reported_names(tmp_path), json.loads((tmp_path / "r.json").read_text())
    assert names in ([f"case_{n:03}" for n in range(count)] for count in (begun - 1, begun))
    assert [each["verdict"] for each in document["cases"]] == [
        "match" if n % 3 else "fallback" for n in range(len(names))
    ]
    assert f"{COUNT - len(names)} of {COUNT} cases did not finish" in document["missing"][0]
    assert all(text in printed for text in (names[0], document["missing"][0], "The baseline was not updated"))
    assert (tmp_path / "known.json").read_text() == KNOWN
    assert sorted(path.name for path in tmp_path.iterdir()) == sorted(["known.json", *FILES.values()])
    assert survivors(started) == []


@pytest.fixture
def outputs(tmp_path, monkeypatch):
    """The options that ask for every output, in the working folder."""
    monkeypatch.chdir(tmp_path)
    Path("known.json").write_text(KNOWN)
    return {**FILES, "baseline": "known.json", "update_baseline": True}


@pytest.mark.linux
def test_the_command_loses_no_report_to_a_full_disk_and_no_baseline_to_a_report(outputs):
    check = ("check", save(Path("m.onnx"), RELU), "-t", "cpu", "--runs=1")
    done = run_cli(*check, "--json=/dev/full", "--html=r.html", "--junit=r.xml")
    assert (done.returncode, "MATCH" in done.stdout, "No space left" in done.stderr) == (2, True, True)
    assert all("m.onnx" in Path(name).read_text("utf-8") for name in ("r.html", "r.xml"))
    assert run_cli(*check, "--baseline=known.json", "--json=known.json").returncode == 2
    assert Path("known.json").read_text() == KNOWN


def test_a_result_outlives_a_signal_and_a_fault_while_the_workers_close(outputs):
    with pytest.raises(RuntimeError), finishing(take_reports(outputs)) as finished:
        finished(result(case(name="done")))
        signal.raise_signal(signal.SIGINT)
        raise RuntimeError
    assert reported_names(Path()) == ["done"]
