"""Without Chromium's sandbox, `watch` opens only this machine's pages. No test here opens any other."""

import contextlib
import os

import pytest
from support.warm import run_in_process
from support.watching import browser, serving

from parity import UsageError
from parity.records.options import Machine
from parity.targets.installed import find_browser
from parity.targets.shared import Shared
from parity.targets.web import chromium, sandbox
from parity.targets.web.loop import Loop
from parity.targets.web.visit import Plan, Visit
from parity.workflows.apps.watch import watch

ELSEWHERE = "https://app.invalid/"


@pytest.mark.parametrize(
    ("url", "local"),
    [
        ("http://localhost:5173/", True),
        ("https://APP.localhost/", True),
        ("http://127.0.0.2:8000/", True),
        ("http://[::1]:8000/", True),
        ("http://0.0.0.0:8000/", True),
        (ELSEWHERE, False),
        ("http://192.0.2.1/", False),
        ("http://localhost.app.invalid/", False),
        ("http://127.0.0.1.app.invalid/", False),
        ("http://localhost@app.invalid/", False),
        ("http://app.invalid\\@localhost/", False),
    ],
)
def test_which_urls_are_on_this_machine(url, local):
    assert sandbox.is_loopback(url) == local


@pytest.mark.linux
def test_as_root_another_machines_page_is_refused_before_a_browser_starts(monkeypatch):
    async def launch(*arguments):
        raise UsageError("A browser was asked for.")

    monkeypatch.setattr(os, "geteuid", lambda: 0)
    monkeypatch.setattr(chromium.Chromium, "browser", launch)
    refused = run_in_process("watch", ELSEWHERE, "--no-check")
    assert (refused.returncode, "as root" in refused.stderr, "--allow-no-sandbox" in refused.stderr) == (2, True, True)
    for allowed in ([ELSEWHERE, "--allow-no-sandbox"], ["localhost:5173"]):
        assert "A browser was asked for" in run_in_process("watch", *allowed, "--no-check").stderr


@pytest.mark.linux
def test_the_sandbox_is_tried_first_and_where_it_fails_another_machines_page_is_refused(tmp_path, monkeypatch):
    async def open_nothing(*arguments):
        raise UsageError("The page would have been opened.")

    script = tmp_path / "chromium"
    script.write_text(
        f'#!/bin/sh\ncase "$*" in *--no-sandbox*) exec "{find_browser(None)}" "$@";; esac\n'
        'touch "$0.tried"; echo "No usable sandbox!" >&2; exit 1\n'
    )
    script.chmod(0o755)
    monkeypatch.setattr(os, "geteuid", lambda: 1000)
    monkeypatch.setattr(Visit, "_open", open_nothing)
    with contextlib.closing(Shared()) as shared, pytest.raises(UsageError, match="sandbox does not start on this"):
        watch(shared, ELSEWHERE, Machine(browser=str(script)), Plan())
    assert (tmp_path / "chromium.tried").exists()


def test_neither_a_redirect_nor_a_frame_leads_to_another_machine(checker, monkeypatch):
    """A second server on the loopback plays the other machine."""

    class Asked(dict):
        def get(self, name):
            self[name] = b"<p>Elsewhere"
            return self[name]

    def visit(page, **plan):
        return watch(browser(checker), page, Machine(), Plan(wait=0.4, **plan))

    driven = chromium.Chromium.for_watching(Machine(), chromium.adapter_choice(Machine()).current, browser(checker))
    browser(checker).get(Loop, Loop).call(driven.browser())
    monkeypatch.setattr(driven, "no_sandbox", "the sandbox is off")
    asked = Asked()
    with serving(asked) as other:
        monkeypatch.setattr(sandbox, "is_loopback", lambda url: not url.startswith(other))
        framed = {"index.html": f'<iframe src="{other}frame.html"></iframe>'.encode()}
        with serving(framed) as own, serving(framed, {"Location": other}, status=302) as redirecting:
            with pytest.raises(UsageError, match=f"{other} was not opened"):
                visit(redirecting)
            assert any(note.startswith(f"{other}frame.html was not opened") for note in visit(own).notes)
            assert asked == {}
            visit(own, allow_no_sandbox=True)
            assert "frame.html" in asked
