"""What `fix` mends, and what it costs.

    python tests/benchmarks/fixing.py [-t SPEC]... [faulty] [fuzzed] [generated] [int8] [hifigan] [time] [memory]

`faulty` mends each graph of tests/faulty for the build that gets it wrong, unless targets are given. A graph counts
if it then passes with no node on the CPU. With --keep, the results are a folder of cases for plain.py.

`fuzzed` mends each fault that `fuzz` finds in --seconds. With --keep, a later run takes the same faults.
"""

import argparse
import fnmatch
import json
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import bare  # noqa: F401 - puts tests/ on the path

# isort: split
import psutil
from support import real_models
from support.fixing_models import half_hifigan, heavy_model

import parity
from parity.checker import engine_of
from parity.graph.generate import random_graph
from parity.model import hub
from parity.records.results import Result
from parity.workflows.faults.fix import fix_model
from parity.workflows.faults.fuzz import fuzz

FAULTY = Path(__file__).parents[1] / "faulty"
INT8_MINILM = "hf:Xenova/all-MiniLM-L6-v2/onnx/model_quantized.onnx"


def fix(checker, model, out, inputs=None, gpu=False, **options):
    engine = engine_of(checker)
    return fix_model(engine, model, out, inputs, engine.options.updated(**options), gpu=gpu)


def mended(checker, name, model, out, inputs=None, **options):
    fixed = fix(checker, model, out, inputs, **options)
    after = checker.check(out, inputs, **options) if fixed.ok else None
    good = fixed.ok and after.ok and not any(target.placement.on_cpu for target in after.targets)
    print(
        f"{name}: {fixed.before} -> {fixed.after}",
        [each.rule for each in fixed.rewrites],
        "NOT" * (not good),
        flush=True,
    )
    return good


def faulty(checker, folder, arguments):
    results = []
    for case in sorted(FAULTY.glob(arguments.only)):
        failing = [spec.partition("@")[0] for spec in json.loads((case / "about.json").read_text())["fails"]]
        inputs = shutil.copytree(case / "test_data_set_0", folder / case.name / "test_data_set_0", dirs_exist_ok=True)
        out = folder / case.name / "model.onnx"
        results.append(
            mended(checker, case.name, case / "model.onnx", out, inputs, targets=arguments.target or failing)
        )
    print(f"faulty: {sum(results)} of {len(results)} mended, wholly on the GPU")


def fuzzed(checker, folder, arguments):
    found = folder / "faults"
    if not (found / "result.json").exists():
        result = fuzz(arguments.seconds, found, targets=arguments.target or ["web", "web:jsep"])
        (found / "result.json").write_text(result.to_json(), "utf-8")
    cases = {case.name: case for case in Result.load(found / "result.json").cases if (found / case.name).is_dir()}
    results, ratios = [], []
    for name in fnmatch.filter(cases, arguments.only):
        targets = [cases[name].targets[0].spec]
        engine_of(checker).pool.get(targets[0], engine_of(checker).options).refresh()
        start = time.perf_counter()
        if checker.check(found / name, targets=targets).ok:
            continue
        checked = time.perf_counter()
        fixed = fix(checker, found / name, folder / f"{name}.onnx", targets=targets)
        ratios.append((time.perf_counter() - checked) / (checked - start))
        results.append(fixed.ok)
        rules = [each.rule for each in fixed.rewrites]
        print(f"{name}: {fixed.before} -> {fixed.after} x{ratios[-1]:.1f}", rules, *fixed.notes, flush=True)
    print(f"fuzzed: {sum(results)} of {len(results)} mended (limit 90%)")
    print(f"  against a failing check, with warm workers: median x{statistics.median(ratios):.1f} (limit x4)")


def generated(checker, folder, arguments):
    """Of random float32 graphs of one or two nodes, those that ran wholly on the GPU and were wrong or threw."""
    results = []
    for seed in range(arguments.seed, arguments.seed + arguments.graphs):
        sample = random_graph(seed, nodes=1 + seed % 2)
        if any(x.dtype == "float16" for x in sample.graph.computed) or len(sample.runs) > 1:
            continue
        inputs = dict(sample.runs[0])
        result = checker.check(sample.model, inputs, replay="never")
        placed = all(target.placement and not target.placement.on_cpu for target in result.targets)
        if placed and result.cases[0].reference == "cpu" and result.verdict in ("error", "mismatch"):
            name = "+".join(node.op_type for node in sample.model.graph.node)
            results.append(mended(checker, f"{seed} {name}", sample.model, folder / f"{seed}.onnx", inputs))
    print(f"generated: {sum(results)} of {len(results)} mended, wholly on the GPU")


def int8(checker, folder, arguments):
    model, out = Path(arguments.model or hub.download(INT8_MINILM)), folder / "int8.onnx"
    sizes = {"sequence_length": arguments.length} if arguments.length else {}
    fixed = fix(checker, model, out, gpu=True, allow_fallback="shape", dims=sizes)
    print(f"int8: {fixed.before} -> {fixed.after}, cosine {fixed.cosine}", *fixed.left, *fixed.notes)
    print(f"  size x{out.stat().st_size / model.stat().st_size:.3f}")
    for target in fixed.targets:
        print(f"  {target.id}: {target.before} -> {target.after}")


def hifigan(checker, folder, arguments):
    """It needs an adapter with shader-f16."""
    model = half_hifigan(arguments.channels)
    fixed = fix(checker, model, folder / "hifigan.onnx", dims={"frames": arguments.length or 40}, runs=1)
    print(f"hifigan: {fixed.before} -> {fixed.after}, cosine {fixed.cosine}", *fixed.left, *fixed.notes)
    print(
        f"  {len(fixed.rewrites)} of {len(model.graph.node)} nodes rewritten:", {(r.op, r.rule) for r in fixed.rewrites}
    )


def command(arguments, *words):
    """Exit code, seconds, and the peak memory of the orchestrator alone."""
    targets = [word for spec in arguments.target for word in ("-t", spec)]
    start, peak = time.perf_counter(), 0
    process = psutil.Popen([sys.executable, "-m", "parity", *map(str, words), *targets], stdout=subprocess.DEVNULL)
    while process.poll() is None:
        peak = max(peak, process.memory_info().rss)
        time.sleep(0.02)
    return process.returncode, time.perf_counter() - start, peak


def against_check(arguments, model, out):
    (before, checking, _), (after, fixing, peak) = (
        command(arguments, "check", model),
        command(arguments, "fix", model, "--out", out),
    )
    print(f"  check exits {before} in {checking:.1f} s, fix exits {after} in {fixing:.1f} s: x{fixing / checking:.2f}")
    print(f"  the orchestrator's peak is {peak / 2**20:.0f} MB, x{peak / model.stat().st_size:.2f} of the model")


def time_(checker, folder, arguments):
    print("time: MiniLM with a wrong DequantizeLinear (limit x4; the provider 0.5.0 has mended it)")
    against_check(arguments, real_models.planted_minilm(folder / "planted.onnx"), folder / "mended.onnx")


def memory(checker, folder, arguments):
    print("memory: a model of 1 GB (limit x1.5)")
    against_check(arguments, heavy_model(folder / "heavy.onnx", 1024), folder / "mended.onnx")


PARTS = {part.__name__.rstrip("_"): part for part in (faulty, fuzzed, generated, int8, hifigan, time_, memory)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="PART")
    parser.add_argument("-t", "--target", action="append", default=[])
    parser.add_argument("--only", default="*", help="a pattern for the names of faulty or fuzzed graphs")
    parser.add_argument("--graphs", type=int, default=1000, help="how many to generate")
    parser.add_argument("--seconds", type=int, default=120, help="how long to fuzz")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--model", help="a local copy of int8 MiniLM")
    parser.add_argument("--length", type=int, help="tokens or frames")
    parser.add_argument("--channels", type=int, default=128, help="of HiFi-GAN")
    parser.add_argument("--keep", type=Path, help="a folder for the mended models")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, parity.Checker(given.target or None) as warm:
        for part in given.parts or PARTS:
            PARTS[part](warm, given.keep or Path(scratch), given)
