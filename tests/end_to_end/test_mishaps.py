"""A hang-up, a full disk and a browser that stalls end in one message, and leave nothing behind."""

import errno
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest
from support import RELU, build, save
from support.processes import children, having, survivors
from support.watching import app_files, browser, watched

import parity
from parity.targets.installed import find_browser
from parity.targets.web import browser as launched
from parity.targets.web import chromium

pytestmark = pytest.mark.linux


def test_a_refusal_does_not_wait_for_a_browser_that_never_answers(tmp_path, monkeypatch):
    stalled = tmp_path / "chromium"
    stalled.write_text("#!/bin/sh\nexec sleep 600\n")
    stalled.chmod(0o755)
    launches = []
    start = launched._HostPage.__init__
    monkeypatch.setattr(launched._HostPage, "__init__", lambda *arguments: launches.append(start(*arguments)))
    with pytest.raises(parity.UsageError, match="past the limit of 2 GiB"):
        parity.check(build(RELU), targets="web", browser=str(stalled), dims={"batch": 40_000_000_000})
    assert len(launches) <= 1  # A second one follows once the first has been waited for.


def test_a_launch_whose_renderer_is_killed_is_given_up_within_the_timeout(tmp_path, monkeypatch):
    script = tmp_path / "chromium"
    script.write_text(
        '#!/bin/sh\nmkdir "$0.once" && set -- --renderer-cmd-prefix=/bin/false "$@"\n'
        f'exec "{find_browser(None)}" "$@"\n'
    )
    script.chmod(0o755)
    waits = []
    answers = launched.Browser._answers

    async def timed(self, job, seconds):
        waits.append(seconds)
        return await answers(self, job, 1 if len(waits) == 2 else 60)  # The test need not sit it out.

    monkeypatch.setattr(launched.Browser, "_answers", timed)
    assert parity.check(build(RELU), targets="web", browser=str(script), runs=1, timeout=20).verdict == "match"
    assert max(waits) == 20
    assert [chromium.launch_seconds(timeout) for timeout in (1, 300)] == [10, 60]


def test_a_full_temporary_folder_ends_watch_with_that_error_alone(checker, monkeypatch, tmp_path, capfd, caplog):
    real_open = Path.open

    def open_on_a_full_disk(path, mode="r", *arguments, **options):
        return real_open(Path("/dev/full") if mode == "ab" else path, mode, *arguments, **options)

    monkeypatch.setattr(Path, "open", open_on_a_full_disk)
    with pytest.raises(OSError, match="No space left") as caught:
        watched(browser(checker), app_files(runs=3), capture=tmp_path)
    assert caught.value.errno == errno.ENOSPC
    assert "Traceback" not in capfd.readouterr().err + caplog.text


def test_a_hang_up_leaves_no_file_beside_the_output_and_no_profile(tmp_path):
    model = save(tmp_path / "model.onnx", RELU)
    command = [sys.executable, "-m", "parity", "fix", model, "-t", "web", "--out", tmp_path / "out/fixed.onnx"]
    command = ["env", "--default-signal=HUP", *command]  # The tests themselves may run under nohup.
    with tempfile.TemporaryDirectory() as scratch:  # A short path, as Chromium puts a socket there.
        with subprocess.Popen(command, env={**os.environ, "TMPDIR": scratch}, stderr=subprocess.PIPE) as process:
            while not (any(tmp_path.glob("out/*")) and having("--type=renderer", children(process))):
                assert process.poll() is None
                time.sleep(0.02)
            started = children(process)
            for _ in range(2):  # From the shell, and from the kernel.
                process.send_signal(signal.SIGHUP)
                time.sleep(0.01)
            said = process.stderr.read()
        assert (process.returncode, b"Traceback" in said) == (128 + signal.SIGHUP, False), said
        assert (survivors(started), list(Path(scratch).iterdir()), list(tmp_path.glob("out/*"))) == ([], [], [])


def test_under_nohup_a_hang_up_is_still_ignored():
    script = (
        "import signal; from parity.cli import signals; signal.signal(signal.SIGHUP, signal.SIG_IGN); "
        "signals.unwind_on_signals(); signal.raise_signal(signal.SIGHUP)"
    )
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
