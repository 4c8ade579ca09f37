"""`parity fuzz` for ten minutes: its memory, its faults, and what the bare runtime says of them in plain.py.

usage: fuzzing.py DIR [-t SPEC]... [--seconds N] [--step search|confirm] [--adapter software]
DIR gets the saved cases and result.json, from which build_scripts/faults_page.py makes the table of faults.
"""

import argparse
import json
import shutil
import statistics
import tempfile
import threading
import time
from pathlib import Path

import onnx
from bare import plain_seconds, show
from conformance import memory_mib

from parity.records.results import Result
from parity.workflows.faults.fuzz import fuzz

PLAIN_TARGETS = {"web": "webgpu", "web:jsep": "jsep", "native": "native", "cpu": "cpu"}


def search(folder, targets, seconds, adapter):
    """Workers come and go, so memory is the median of a tenth of the time: the second tenth, and the last."""
    samples, start = [], time.monotonic()

    def watch():
        while time.monotonic() - start < seconds:
            samples.append((int((time.monotonic() - start) / seconds * 10), memory_mib()))
            time.sleep(seconds / 100)

    threading.Thread(target=watch, daemon=True).start()
    result = fuzz(seconds, folder, targets=targets, adapter=adapter)
    (folder / "result.json").write_text(result.to_json(), "utf-8")
    tenths = [statistics.median(mib for tenth, mib in samples if tenth == each) for each in range(10)]
    print(*result.notes, f"MiB in each tenth of the time: {[round(each) for each in tenths]}", sep="\n")
    show("Memory in the last tenth, against the second", tenths[-1], tenths[1], "1", "MiB")
    causes = [finding.code for case in result.cases for target in case.targets for finding in target.findings]
    print(f"Failures that are `unknown`: {causes.count('unknown')}   goal 0")


def in_plain(target, folders, adapter="auto"):
    with tempfile.TemporaryDirectory() as scratch:
        for folder in folders:
            shutil.copytree(folder, Path(scratch, "cases", folder.name))
        plain_seconds(target, Path(scratch, "cases"), out := Path(scratch, "out.json"), adapter=adapter)
        return {name: each["status"] in ("wrong", "error") for name, each in json.loads(out.read_text()).items()}


def confirm(folder, adapter):
    """A pair of target and operator counts where the WebGPU build fails in plain.py and the wasm build does not."""
    saved = [case for case in Result.load(folder / "result.json").cases if "saved" in case.details]
    single = [case for case in saved if case.data_set == 0]
    fails, on_wasm = {}, in_plain("wasm", [folder / case.name for case in single])
    for spec in {case.targets[0].spec for case in single}:
        fails |= in_plain(PLAIN_TARGETS[spec], [folder / c.name for c in single if c.targets[0].spec == spec], adapter)
    counted = (case for case in single if fails[case.name] and not on_wasm[case.name])
    pairs = {(case.targets[0].spec, culprit.op) for case in counted for culprit in case.culprits}
    print(f"Pairs of target and operator: {len(pairs)}   goal 30")
    show("Saved cases with one data set that fail in plain.py", sum(fails.values()), len(single), "0.95", "")
    print("  Pass there:", *(name for name in fails if not fails[name]))
    print("  Fail on wasm too:", *(name for name in on_wasm if on_wasm[name]))
    most = max(len(onnx.load(folder / case.name / "model.onnx").graph.node) for case in saved)
    print(f"The most nodes in a case: {most}   goal 5")


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("folder", type=Path)
    parser.add_argument("-t", dest="targets", action="append")
    parser.add_argument("--seconds", type=float, default=600)
    parser.add_argument("--step", choices=["search", "confirm"])
    parser.add_argument("--adapter", default="auto")
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    if arguments.step != "confirm":
        search(
            arguments.folder,
            arguments.targets or ["web", "web:jsep"],
            arguments.seconds,
            arguments.adapter,
        )
    if arguments.step != "search":
        confirm(arguments.folder, arguments.adapter)
