"""Real architectures with random weights, in three precisions, held against the bare runtimes.

    python tests/benchmarks/export_architectures.py FOLDER     # With torch, transformers and timm.
    python tests/benchmarks/architectures.py FOLDER [--jobs N] [--only PATTERN] [--target SPEC]... [--adapter lavapipe]

FOLDER/results gets each check's result, and an export that has one is not checked again. It exits 1 on a false
alarm, a culprit that is right alone, a wrong output that passed, or a planted node that was not named.
After a run on a GPU, one with --adapter lavapipe lists each status that differs, with the bare runtime's error on both.
"""

import argparse
import json
import multiprocessing
import re
import sys
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor, as_completed
from functools import cache
from pathlib import Path

import second_opinion

# isort: split
import numpy as np
import onnx
from support import real_models

import parity
from parity.locate import shrink

shrink._SECONDS = 20  # Every int8 model has a subgraph to shrink on JSEP, and its size decides nothing here.
PLANTED = "planted-minilm"
PASSED = ("match", "rounding")
# The relative L2 error up to which the bare runtime's output counts as right, and that from which it is wrong.
# Between the two it is wrong if it is 4 times that of every target that passed.
RIGHT = {"float16": 1e-2, "int8": 1e-3, "float32": 1e-4}
WRONG = {"float16": 0.25, "int8": 0.5, "float32": 5e-3}


def export(folder, precision):
    source, path = folder / "model.onnx", folder / f"{precision}.onnx"
    if folder.name == PLANTED:
        folder.mkdir(exist_ok=True)
        source = real_models.planted_minilm(folder / f"for-{precision}.onnx")
        ids = np.random.default_rng(0).integers(1000, 20000, (1, 24))
        feeds = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
    else:
        feeds = dict(np.load(folder / "inputs.npz"))
    if precision == "float32":
        return source, feeds
    real_models.write_converted(precision, source, path)
    return path, feeds


@cache
def warm_checker():
    checker = parity.Checker(allow_fallback="all")
    multiprocessing.util.Finalize(checker, checker.close, exitpriority=0)  # A pool's process skips `atexit`.
    return checker


def rows_on_gpu(folder, precision):
    stored = folder.parent / "results" / f"{folder.name}-{precision}.rows.json"
    return {row["spec"]: row for row in json.loads(stored.read_text())} if stored.exists() else {}


def measure(folder, precision, specs, results, adapter):
    """A row for each target. The bare runtimes run each culprit, what failed, and on JSEP also what passed."""
    stored = results / f"{folder.name}-{precision}.rows.json"
    if stored.exists():
        return json.loads(stored.read_text())
    path, feeds = export(folder, precision)
    started = time.perf_counter()
    result = warm_checker().check(path, feeds, targets=specs, adapter=adapter)
    seconds = time.perf_counter() - started
    (results / f"{folder.name}-{precision}.json").write_text(result.to_json())
    model, rows = onnx.load(path), []
    for target in result.targets:
        culprits = [each for each in result.culprits if each.target == target.id]
        codes = [finding.code for finding in target.findings if finding.severity != "info"]
        cases = {each.node: second_opinion.alone(model, feeds, each.node) for each in culprits}
        on_gpu = rows_on_gpu(folder, precision).get(target.spec)
        failed_anywhere = target.status not in PASSED or (on_gpu and on_gpu["status"] not in PASSED)
        asked = "invalid-model" not in codes and (target.spec == "web:jsep" or failed_anywhere)
        said = second_opinion.opinions(target.spec, {"": (model, feeds), **cases}, adapter) if asked else {}
        sensitive = [(each.relative_l2, each.envelope) for each in target.outputs if each.envelope and each.relative_l2]
        rows.append({
            "name": folder.name, "precision": precision, "spec": target.spec, "status": target.status, "codes": codes,
            "culprits": {each.node: {"op": each.op, **said[each.node]} for each in culprits},
            "bare": said.get(""), "l2": max((each.relative_l2 or 0 for each in target.outputs), default=0),
            "seconds": round(seconds), "on_gpu": on_gpu,
            "drift": max(sensitive, key=lambda pair: pair[0] / pair[1], default=None),
        })  # fmt: skip
    stored.write_text(json.dumps(rows))
    return rows


def bare_error(row):
    return row["bare"].get("l2", np.inf)


def faint(row):
    """Culprits that are off alone, but within plain.py's 1e-3, as JSEP's exact Gelu is where tanh is asked for."""
    passing = (each for each in row["culprits"].values() if not second_opinion.fails(each))
    return [each for each in passing if row["precision"] != "float16" and each.get("l2", 0) > second_opinion.ROUNDING]


def faults(row, rows):
    """What parity got wrong about one target, given its rows for all targets."""
    if row["bare"] is None:
        return
    failed, precision = row["status"] in ("mismatch", "error"), row["precision"]
    noise = max((each["l2"] for each in rows if each["status"] in PASSED), default=0)
    if row["name"] == PLANTED:
        if real_models.PLANTED_NODE not in row["culprits"]:
            yield "planted node not named"
    elif failed and not faint(row) and bare_error(row) <= min(max(RIGHT[precision], 4 * noise), WRONG[precision]):
        yield "false alarm"
    if row["status"] in PASSED and bare_error(row) > WRONG[precision]:
        yield "wrong and passed"
    if not all(second_opinion.fails(each) or each in faint(row) for each in row["culprits"].values()):
        yield "unproven culprit"
    if row["status"] == "untestable" or "unknown" in row["codes"]:
        yield "untestable or unknown"


def difference_from_gpu(row):
    on_gpu = row["on_gpu"]
    if on_gpu is None or {row["status"], on_gpu["status"]} <= set(PASSED) or row["status"] == on_gpu["status"]:
        return None
    bare_there = f", bare {bare_error(on_gpu):.1e}" if on_gpu["bare"] else ""
    return f"on the GPU {on_gpu['status']}, L2 {on_gpu['l2']:.1e}{bare_there}"


def show(rows, totals, found):
    for row in rows:
        own = list(faults(row, rows))
        found.update(own)
        if note := difference_from_gpu(row):
            own.append(note)
        if row["name"] != PLANTED:
            status = "invalid" if "invalid-model" in row["codes"] else row["status"]
            totals.setdefault((row["precision"], row["spec"]), Counter())[status] += 1
        blamed = [f"{count} {op}" for op, count in Counter(each["op"] for each in row["culprits"].values()).items()]
        blamed += [f"({len(faint(row))} faint)"] * bool(faint(row))
        error = f"L2 {row['l2']:.1e}" + (f", bare {bare_error(row):.1e}" if row["bare"] else "")
        error += ", drift {:.1e} of {:.1e}".format(*row["drift"]) if row["drift"] else ""
        print(f"{row['name']:14} {row['precision']:7} {row['spec']:8} {row['status']:8} {row['seconds']:3} s",
              error, *row["codes"], *blamed, *(each.upper() for each in own), flush=True)  # fmt: skip


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--only", default="", help="Matched against NAME PRECISION.")
    parser.add_argument("--target", action="append", choices=second_opinion.PLAIN_TARGETS)
    parser.add_argument("--adapter", default="auto", choices=["auto", "lavapipe"])
    given = parser.parse_args()
    results = given.folder / ("results" if given.adapter == "auto" else f"results-{given.adapter}")
    specs = given.target or list(second_opinion.PLAIN_TARGETS)
    results.mkdir(exist_ok=True)
    exports = [(given.folder / PLANTED, "int8"), (given.folder / PLANTED, "float32")]
    exports += [(each.parent, precision) for precision in RIGHT for each in sorted(given.folder.glob("*/inputs.npz"))]
    totals, found = {}, Counter()
    with ProcessPoolExecutor(given.jobs, multiprocessing.get_context("spawn")) as pool:
        chosen = (each for each in exports if re.search(given.only, f"{each[0].name} {each[1]}"))
        jobs = {pool.submit(measure, *each, specs, results, given.adapter): each for each in chosen}
        for job in as_completed(jobs):
            if error := job.exception():
                found["not measured"] += 1
                print(*jobs[job], "was not measured:", repr(error)[:600], flush=True)
            else:
                show(job.result(), totals, found)
    for (precision, spec), counts in sorted(totals.items()):
        print(f"{precision:7} {spec:8}", ", ".join(f"{count} {status}" for status, count in sorted(counts.items())))
    print("faults of parity:", dict(found) or "none")
    sys.exit(bool(found))
