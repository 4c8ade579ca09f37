"""The command and new Checkers on workers that are already warm, for tests whose subject is not the start."""

import contextlib
import io
import os
import signal
import subprocess
import sys

import pytest

from parity import cli
from parity.checker import engine_of


@contextlib.contextmanager
def borrowing_workers(checker):
    pool = engine_of(checker).pool
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("parity.checking.engine.Pool", lambda: pool)
        patch.setattr(pool, "close", lambda: None)
        yield


def run_in_process(*arguments, cwd="."):
    arguments = [str(each) for each in arguments]
    printed, said = io.StringIO(), io.StringIO()
    handlers = {number: signal.getsignal(number) for number in signal.valid_signals()}
    code = 0
    with (
        pytest.MonkeyPatch.context() as patch,
        contextlib.chdir(os.fspath(cwd)),
        contextlib.redirect_stdout(printed),
        contextlib.redirect_stderr(said),
    ):
        patch.setattr(sys, "argv", ["parity", *arguments])
        patch.setattr(cli, "_spare_the_start", lambda arguments: None)
        try:
            cli.main()
        except SystemExit as stop:
            code = stop.code or 0
        finally:
            _restore(handlers)
    return subprocess.CompletedProcess(arguments, code, printed.getvalue(), said.getvalue())


def _restore(handlers):
    for number, handler in handlers.items():
        if signal.getsignal(number) != handler:
            signal.signal(number, handler)
