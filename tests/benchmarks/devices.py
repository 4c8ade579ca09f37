"""What `--as` costs, and whether the bare runtime agrees with it.

    python tests/benchmarks/devices.py speed [MODEL]...              # minilm, resnet-18, or a file.
    python tests/benchmarks/devices.py fixed [--adapter lavapipe]    # Small models before and after `fix --as`.
    python tests/benchmarks/devices.py architectures FOLDER [--jobs N]   # As export_architectures.py fills it.

The last two exit 1 where plain.py, as the same device, says otherwise than parity.
"""

import argparse
import multiprocessing
import sys
import tempfile
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import second_opinion
from architectures import warm_checker
from bare import command_seconds, show

# isort: split
import numpy as np
import onnx
from support import device_models, normal, real_models

import parity
from parity.records.profiles import built_in
from parity.records.status import passes

CHECK = (sys.executable, "-m", "parity", "check")
SEQUENCE = {"x": normal(5, 2, 3)}
SMALL_CASES = {
    "lstm": (lambda: device_models.recurrent("LSTM"), SEQUENCE, "minimum"),
    "gru": (lambda: device_models.recurrent("GRU"), SEQUENCE, "minimum"),
    "split": (device_models.split, {"x": normal(2, 18)}, "minimum"),
    "table": (device_models.table, {"ids": np.int64([[0, 40001, -1]])}, "minimum"),
    "attention": (device_models.attention, {name: normal(1, 32, 16, seed=n) for n, name in enumerate("qkv")}, "intel"),
}


def speed(names):
    """Each is run once before it is timed, so that a software adapter has its shaders."""
    for name in names or ["minilm", "resnet-18"]:
        path = name if Path(name).is_file() else real_models.model_file(name)
        command_seconds(*CHECK, path, "--as", "all")
        single = min(command_seconds(*CHECK, path) for _ in range(2))
        show(f"{name}: check --as all / check", command_seconds(*CHECK, path, "--as", "all"), single, 4)
    return 0


def fixed(adapter):
    """plain.py must fail each model as its device, and pass the file that `fix` writes."""
    models = {}
    with tempfile.TemporaryDirectory() as scratch:
        for name, (make, feeds, device) in SMALL_CASES.items():
            out = Path(scratch, f"{name}.onnx")
            result = parity.fix(make(), out, feeds, targets="web", as_=device, adapter=adapter)
            print(f"{name} as {device}: {result.before} to {result.after} by", *(each.rule for each in result.rewrites))
            models.setdefault(device, {})[name, "before"] = (make(), feeds)
            models[device][name, "after"] = (onnx.load(out), feeds)
    disagreements = 0
    for device, cases in models.items():
        for (name, when), said in second_opinion.opinions("web", cases, adapter, built_in()[device]).items():
            disagreements += second_opinion.fails(said) != (when == "before")
            print(f"plain.py as {device}: {name} {when}: {said['status']}", flush=True)
    return disagreements


def failures_of(folder):
    """For each device on which the web build fails the model: the nodes named, and whether plain.py fails too."""
    feeds = dict(np.load(folder / "inputs.npz"))
    result = warm_checker().check(folder / "model.onnx", feeds, targets="web", as_="all")
    found = []
    for row in (row for row in result.targets if not passes(row.status)):
        case = {"": (onnx.load(folder / "model.onnx"), feeds)}
        said = second_opinion.opinions("web", case, profile=built_in().get(row.played_as))[""]
        nodes = Counter(each.op for each in result.culprits if each.target == row.id)
        found.append((row.spec, row.status, dict(nodes), second_opinion.fails(said)))
    return found


def architectures(folder, jobs):
    folders = [each.parent for each in sorted(Path(folder).glob("*/inputs.npz"))]
    counts = Counter()
    with ProcessPoolExecutor(jobs, multiprocessing.get_context("spawn")) as pool:
        for each, found in zip(folders, pool.map(failures_of, folders), strict=True):
            print(each.name, *(found or ["passes as every device"]), flush=True)
            counts.update("confirmed" if confirmed else "not confirmed" for *_, confirmed in found)
    print(f"{len(folders)} architectures; failures: {dict(counts) or 'none'}")
    return counts["not confirmed"]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["speed", "fixed", "architectures"])
    parser.add_argument("paths", nargs="*")
    parser.add_argument("--adapter", default="auto", choices=["auto", "lavapipe"])
    parser.add_argument("--jobs", type=int, default=1)
    given = parser.parse_args()
    if given.what == "architectures":
        sys.exit(bool(architectures(given.paths[0], given.jobs)))
    sys.exit(bool(speed(given.paths) if given.what == "speed" else fixed(given.adapter)))
