"""Where a command's time goes: timeline.py ARGUMENTS..., which are those of `parity`.

For each target it gives the seconds spent waiting for its worker, by step and job. The rest is Python's own work, or
waiting for another worker. A worker's first job includes its start.
"""

import contextlib
import io
import os
import sys
import time
from collections import defaultdict

started = time.perf_counter()
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # As `main` does, which here runs after numpy's import.

from parity.cli import main  # noqa: E402 - its import is timed
from parity.targets.base import Target  # noqa: E402

STEPS = {"_alone": "proof", "with_way_out": "way out", "shrink": "shrinking", "_nudges": "noise", "replayed": "replay"}
spans = defaultdict(list)


def step_of(frame):
    while frame and frame.f_code.co_name not in STEPS:
        frame = frame.f_back
    return STEPS[frame.f_code.co_name] if frame else "check"


def timed(target, job, exchange=Target._exchange):
    began, first = time.perf_counter(), not any(key[0] is target for key in spans)
    try:
        return exchange(target, job)
    finally:
        step = "first" if first else step_of(sys._getframe())
        spans[target, step, job.header["job"]].append((began - started, time.perf_counter() - began))


if __name__ == "__main__":
    Target._exchange = timed
    with contextlib.suppress(SystemExit), contextlib.redirect_stdout(io.StringIO()):
        main()
    for (target, step, job), own in sorted(spans.items(), key=lambda each: (each[0][0].id, each[1][0])):
        if (seconds := sum(length for _, length in own)) >= 0.02:
            print(f"{target.id:22} {step:9} {job:7} from {own[0][0]:5.2f} s: {seconds:5.2f} s in {len(own)}")
    last = max(at + length for own in spans.values() for at, length in own)
    print(f"The last job ends at {last:.2f} s, and the command at {time.perf_counter() - started:.2f} s.")
    print(f"Python's own CPU time is {time.process_time():.2f} s.")
