"""Ctrl-C, SIGTERM and a closed terminal unwind the command, so that browsers and workers are closed on the way."""

from __future__ import annotations

import signal
import sys
import time
from traceback import walk_stack
from types import FrameType

_IMPORT_SECONDS = 3


def stopping_signals() -> list[signal.Signals]:
    """Ctrl-C counts even where a shell has started the command with it ignored. A hang-up under nohup does not."""
    numbers = [signal.SIGINT, signal.SIGTERM]
    if sys.platform == "win32":
        numbers.append(signal.SIGBREAK)
    elif signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
        numbers.append(signal.SIGHUP)
    return numbers


def unwind_on_signals() -> None:
    for number in stopping_signals():
        signal.signal(number, _unwind)


def _unwind(number: int, frame: FrameType | None) -> None:
    if sys.platform != "win32" and number == signal.SIGHUP:
        # The shell and the kernel each send one, and the second must not cut the clean-up short.
        signal.signal(number, lambda number, frame: None)
    raise_outside_imports(KeyboardInterrupt() if number == signal.SIGINT else SystemExit(128 + number), frame)


def raise_outside_imports(stop: BaseException, interrupted: FrameType | None) -> None:
    """For a signal's handler. An import that is under way gets a moment to end, unless this is the second signal.

    An exception in one may be swallowed, abort an extension, or leave the import lock held against other threads.
    """
    depth = sum(_in_importlib(frame) for frame, _ in walk_stack(interrupted))
    if not depth or sys.getprofile():
        sys.setprofile(None)
        raise stop
    deadline = time.monotonic() + _IMPORT_SECONDS

    def on_each_call(frame: FrameType, event: str, argument: object) -> None:
        nonlocal depth
        if _in_importlib(frame):
            depth += {"call": 1, "return": -1}.get(event, 0)
        elif event.endswith("call") and (not depth or time.monotonic() > deadline):
            raise stop  # Which also ends the profiling.

    sys.setprofile(on_each_call)


def _in_importlib(frame: FrameType) -> bool:
    return frame.f_code.co_filename.startswith("<frozen importlib")
