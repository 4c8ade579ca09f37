"""What the probe of `check` adds to a run of a tiny model, where it would show most."""

import statistics
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent))

from support import RELU, build, normal

import parity
from parity.checker import engine_of
from parity.records.jobs import Job, SessionOptions
from parity.targets.spec import parse_spec
from parity.targets.web import WebTarget

RUNS = 300

if __name__ == "__main__":
    with parity.Checker() as checker:
        engine = engine_of(checker)
        files = engine.read(build(RELU).SerializeToString(), engine.options).files
        jobs = {on: Job(files, {"x": normal(2, 4)}, SessionOptions(extra={"probe": on})) for on in (True, False)}
        pages = {on: WebTarget(parse_spec("web"), engine.options.machine, engine.pool.shared) for on in jobs}
        rounds = [{on: pages[on].run(job).ms for on, job in jobs.items()} for _ in range(RUNS)]
    with_probe, without = (statistics.median(each[on] for each in rounds) for on in jobs)
    print(f"median run: {with_probe:.2f} ms with the probe, {without:.2f} ms without; ratio {with_probe / without:.2f}")
