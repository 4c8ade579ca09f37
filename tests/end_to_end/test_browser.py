"""The browsers that parity launches: one fault spoils no later case, and nothing is left behind."""

import contextlib
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from support import RELU, build, codes
from support.processes import children, having, survivors

import parity
from parity.checker import engine_of
from parity.records.options import Machine
from parity.targets.installed import find_browser
from parity.targets.shared import Shared
from parity.targets.software import SYSTEM
from parity.targets.web import browser, chromium
from parity.targets.web.loop import Loop


def named(processes, word):
    found = having(word, processes)
    assert found, word
    return found


@pytest.mark.parametrize("part", ["--user-data-dir", pytest.param("--type=gpu-process", marks=pytest.mark.slow)])
@pytest.mark.linux
def test_a_frozen_browser_is_replaced_and_leaves_nothing(part, monkeypatch):
    earlier = children()
    monkeypatch.setattr(browser, "_ANSWER_SECONDS", 1)
    with tempfile.TemporaryDirectory() as scratch:  # A short path, as Chromium puts a socket there.
        monkeypatch.setenv("TMPDIR", scratch)
        monkeypatch.setattr(tempfile, "tempdir", scratch)
        with parity.Checker("web", runs=1) as checker:
            (target,) = engine_of(checker).start(engine_of(checker).options)
            assert not target.ask({"job": "release", "sessions": []}).failure
            frozen = named(children() - earlier, part)
            for process in frozen:
                process.suspend()
            assert {"timeout", "flaky"} & set(codes(checker.check(build(RELU), timeout=1).targets[0]))
            assert checker.check(build(RELU)).verdict == "match"
            assert survivors(frozen) == []
            started = children() - earlier
        assert (survivors(started), list(Path(scratch).iterdir())) == ([], [])


def test_a_renewed_target_has_a_new_browser():
    earlier = children()
    with parity.Checker("web", runs=1) as checker:
        assert checker.check(build(RELU)).verdict == "match"
        first = named(children() - earlier, "--type=gpu-process")
        engine_of(checker).start(engine_of(checker).options)[0].renew()
        assert (survivors(first), checker.check(build(RELU)).verdict) == ([], "match")


def test_a_browser_that_does_not_start_is_untestable_with_its_last_words(checker):
    (target,) = checker.check(build(RELU), targets="web", browser=sys.executable, runs=1).targets
    assert (target.status, codes(target)) == ("untestable", ["no-browser"])
    assert "did not start: Try `python -h'" in target.findings[0].message


@pytest.mark.posix
def test_a_browser_that_gives_up_is_explained_by_its_fatal_line(checker, tmp_path):
    script = tmp_path / "chromium"
    script.write_text('#!/bin/sh\necho "[1:1:FATAL:zygote.cc:9] No room." >&2; echo "dbus: goodbye" >&2; exit 1\n')
    script.chmod(0o755)
    (target,) = checker.check(build(RELU), targets="web", browser=str(script), runs=1).targets
    assert target.findings[0].message.endswith("did not start: [1:1:FATAL:zygote.cc:9] No room.")


def test_a_dead_driver_costs_no_verdict_and_leaves_no_browser():
    earlier = children()
    with parity.Checker("web:wasm", runs=1) as checker:
        assert checker.check(build(RELU)).ok
        first = named(children() - earlier, "--type=renderer")
        for process in named(children() - earlier, "run-driver"):
            process.kill()
        assert (survivors(first), checker.check(build(RELU)).verdict) == ([], "match")


@pytest.mark.posix
def test_a_browser_that_crashes_once_as_it_starts_is_launched_again(tmp_path):
    script = tmp_path / "chromium"
    script.write_text(f'#!/bin/sh\nmkdir "$0.crashed" && kill -SEGV $$\nexec "{find_browser(None)}" "$@"\n')
    script.chmod(0o755)
    assert parity.check(build(RELU), targets="web", browser=str(script), runs=1).verdict == "match"
    assert (tmp_path / "chromium.crashed").is_dir()


def test_the_browser_ends_with_a_parity_that_is_killed():
    script = "import parity.checker as c; e = c.Checker('web:wasm')._engine; e.start(e.options)[0].ask({'job': ''})"
    command = [sys.executable, "-c", f"{script}; print(flush=True); input()"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        started = children(process)
        named(started, "--type=renderer")
        process.kill()
    assert survivors(started) == []


@pytest.mark.parametrize("mishap", ["kill", pytest.param("suspend", marks=pytest.mark.slow)])
@pytest.mark.parametrize("part", ["run-driver", pytest.param("--remote-debugging-pipe", marks=pytest.mark.slow)])
def test_the_driven_browser_is_replaced_with_its_driver(part, mishap):
    async def visit():
        page = await (await driven.browser()).new_page()
        return await page.evaluate("6 * 7")

    earlier = children()
    with contextlib.closing(Shared()) as shared:
        driven, loop = chromium.Chromium.for_watching(Machine(), SYSTEM, shared), shared.get(Loop, Loop)
        loop.call(driven.browser())
        first = children() - earlier
        for process in named(first, part):
            getattr(process, mishap)()
        assert loop.call(visit()) == 42
        assert survivors(first) == []
        second = children() - earlier
    assert survivors(second) == []


@pytest.mark.linux
def test_the_driven_browser_leaves_no_files(monkeypatch):
    with tempfile.TemporaryDirectory() as scratch:
        monkeypatch.setenv("TMPDIR", scratch)
        with contextlib.closing(Shared()) as shared:
            shared.get(Loop, Loop).call(chromium.Chromium.for_watching(Machine(), SYSTEM, shared).browser())
            assert list(Path(scratch).iterdir())
        assert list(Path(scratch).iterdir()) == []
