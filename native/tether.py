"""`python tether.py COMMAND...` runs a program until standard input closes.

The system closes that pipe however the orchestrator ends, so the program is never left behind.
"""

import contextlib
import os
import signal
import subprocess
import sys
import threading

import psutil


def _end_with_input(ending: threading.Lock) -> None:
    sys.stdin.buffer.read()
    with ending:
        for process in psutil.Process().children(recursive=True):  # The program may be a script around the real one.
            with contextlib.suppress(psutil.Error):
                process.kill()


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the orchestrator's to handle.
    try:
        program = subprocess.Popen(sys.argv[1:], stdin=subprocess.DEVNULL)
    except OSError as error:
        sys.exit(f"Cannot start {sys.argv[1]}: {error.strerror}.")
    ending = threading.Lock()
    threading.Thread(target=_end_with_input, args=(ending,), daemon=True).start()
    code = program.wait()
    with ending:
        os._exit(code if code >= 0 else 128 - code)  # A signal's number, as shells give it.


if __name__ == "__main__":
    main()
