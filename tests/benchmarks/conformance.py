"""The conformance sweep on web and native against plain.py's two runs: time, memory, and the wrong cases.

usage: conformance.py [--every N] [--keep DIR]
"""

import argparse
import contextlib
import json
import shutil
import sys
import tempfile
from pathlib import Path

import psutil
from bare import command_seconds, plain_seconds, show

from parity.checker import Checker, engine_of
from parity.records.results import Result
from parity.report.scoreboard import outcome
from parity.workflows.suites.conformance import DEFAULTS, Sweep, select_tests

PLAIN_TARGETS = {"web": "webgpu", "native": "native"}


def memory_mib():
    """Of this process, its workers and its browser. Pages that they share count once where the system tells."""
    total = 0
    for process in (psutil.Process(), *psutil.Process().children(recursive=True)):
        with contextlib.suppress(psutil.Error):
            info = process.memory_full_info()
            total += getattr(info, "pss", info.rss)
    return total / 2**20


def memory_in_a_sweep(tests):
    """At the hundredth case and at the last. In a run of its own, since only this process hears of each case."""
    memory = {}

    def watch(text):
        for number in (min(100, len(tests)), len(tests)):
            if text.startswith(f"[{number}/") and text.endswith(": running"):
                memory[number] = memory_mib()

    with Checker(list(PLAIN_TARGETS), progress=watch, **DEFAULTS) as checker:
        Sweep(engine_of(checker), tests, resume=False).run()
    return list(memory.values())


def compare_wrong_cases(result, spec, plain):
    for case in result.cases:
        (target,) = (target for target in case.targets if target.spec == spec)
        ours, theirs = outcome(target), plain[case.name]["status"]
        if (ours == "wrong") != (theirs == "wrong"):
            print(f"  {spec} {case.name}: {ours}, and {theirs} in plain.py; {[f.code for f in target.findings]}")


def main(folder, every):
    tests = select_tests(expanded=False)[::every]
    for test in tests:
        shutil.copytree(test.case.folder, folder / "cases" / test.case.name, dirs_exist_ok=True)
    plain = [plain_seconds(name, folder / "cases", folder / f"{name}.json") for name in PLAIN_TARGETS.values()]
    flags = [*(f"--target={spec}" for spec in PLAIN_TARGETS), f"--shard=1/{every}", f"--json={folder / 'parity.json'}"]
    ours = command_seconds(sys.executable, "-m", "parity", "conformance", *flags, exit_codes=(0, 1, 3))
    result, memory = Result.load(folder / "parity.json"), memory_in_a_sweep(tests)
    assert [case.name for case in result.cases] == [test.case.name for test in tests]
    show(f"{len(tests)} cases on web and native, against plain.py twice", ours, sum(plain), "<= 0.33")
    show("memory at the last case, against the hundredth", memory[-1], memory[0], "<= 1.5", "MiB")
    for spec, name in PLAIN_TARGETS.items():
        compare_wrong_cases(result, spec, json.loads((folder / f"{name}.json").read_text()))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--every", type=int, default=1, help="run only every N-th case")
    parser.add_argument("--keep", type=Path, help="leave the cases and all results there")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        main(arguments.keep or Path(scratch), arguments.every)
