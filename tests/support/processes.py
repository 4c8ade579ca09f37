"""Looking at processes, any of which may end at any moment."""

import contextlib
import time

import psutil


def children(of=None):
    return set(psutil.Process(of and of.pid).children(recursive=True))


def having(word, processes):
    """Those with the word in their command line."""
    found = []
    for process in processes:
        with contextlib.suppress(psutil.Error):
            found += [process] * (word in " ".join(process.cmdline()))
    return found


def is_alive(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def survivors(processes, seconds=5):
    deadline = time.monotonic() + seconds
    while (left := list(filter(is_alive, processes))) and time.monotonic() < deadline:
        time.sleep(0.1)
    return left
