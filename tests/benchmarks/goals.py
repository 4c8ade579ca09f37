"""The table of docs/reference/performance.md: this tree against the last release, and against itself, in one run.

    python tests/benchmarks/goals.py [small] [minilm] [suite] [half] [warm] [reduce] [tests]

The release is taken from git. The two sides take turns, and each figure is a median. `half` needs a GPU. `tests` runs
both trees' whole suites, and only when it is named.
"""

import argparse
import compileall
import io
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

import bare
from bare import command_seconds, seconds, show

# isort: split
import numpy as np
import onnx
import support
from support import real_models

import parity
from parity.model.cases import write_data_set
from parity.targets import lavapipe
from parity.targets.cache import cached

RELEASE, ROOT = "3a44d65", Path(__file__).parents[2]
IDS = np.array([[101, 7592, 1010, 2088, 999, 2129, 2024, 102]])
TOKENS = {"input_ids": IDS, "attention_mask": np.ones_like(IDS), "token_type_ids": np.zeros_like(IDS)}
WRONG_ON_JSEP = ("dequant_blocked_1d", "dequant_uint8_below_zero_point", "dequant_uint8_per_tensor")
HEALTHY = "Relu Sigmoid Tanh Neg Abs Exp Sin Cos Erf Floor Ceil Softmax".split()


def released():
    def check_out(folder):
        archive = subprocess.run(["git", "archive", "--format=zip", RELEASE], cwd=ROOT, capture_output=True, check=True)
        zipfile.ZipFile(io.BytesIO(archive.stdout)).extractall(folder)

    return cached(f"releases/{RELEASE}", check_out)


def check(tree, folder, *arguments, exit_codes=(0,)):
    """Gives what runs that tree's `parity check`, and times it."""
    for package in ("parity", "native"):
        compileall.compile_dir(tree / package, quiet=2)  # As installing it would.
    path = os.pathsep.join(filter(None, [str(tree), os.environ.get("PYTHONPATH")]))
    command = (sys.executable, "-m", "parity", "check", *arguments)
    return lambda: command_seconds(*command, exit_codes=exit_codes, cwd=folder, env={**os.environ, "PYTHONPATH": path})


def in_turn(*timers):
    times = [[timer() for timer in timers] for _ in range(given.repeats)]
    return map(statistics.median, zip(*times, strict=True))


def against_release(folder, *arguments):
    return in_turn(*(check(tree, folder, *arguments) for tree in (ROOT, released())))


def polygraphy_folder():
    def install(folder):
        packages = ("polygraphy", "onnx-graphsurgeon", "colored")
        subprocess.run(
            [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--target", folder, *packages], check=True
        )

    return cached("tools/polygraphy", install)


def minilm_case(folder, model):
    (folder / "minilm").mkdir()
    shutil.copy(model, folder / "minilm" / "model.onnx")
    write_data_set(folder / "minilm", 0, input=TOKENS)
    return folder / "minilm"


def small(folder):
    model = support.save(folder / "relu.onnx", support.RELU)
    check(ROOT, folder, model)()  # The first fetches the runtime.
    show("a small check, a second time / the release", *against_release(folder, model), 1.25)


def minilm(folder):
    case = minilm_case(folder, real_models.model_file("minilm"))
    ours, theirs = (check(tree, folder, case) for tree in (ROOT, released()))

    def with_no_shaders_kept():
        shutil.rmtree(lavapipe.shader_cache(), ignore_errors=True)
        return ours()

    first, repeated, release = in_turn(with_no_shaders_kept, ours, theirs)
    show("MiniLM, the first time / the release", first, release, 1.2)
    show("MiniLM, repeated / the release", repeated, release, 0.35)


def suite(folder):
    for number in range(7 * 2 * len(WRONG_ON_JSEP)):
        case = folder / "cases" / f"{number:02}"
        if number % 7 == 3:
            shutil.copytree(support.CASES / WRONG_ON_JSEP[number // 7 % len(WRONG_ON_JSEP)], case)
            continue
        shape, operator = f"float[3,{number + 1}]", HEALTHY[number % len(HEALTHY)]
        support.save(case / "model.onnx", f"g ({shape} x) => ({shape} y) {{ t = {operator}(x) y = Mul(t, x) }}")
        write_data_set(case, 0, input={"x": support.normal(3, number + 1)})
    sides = {ROOT: folder / "ours.json", released(): folder / "theirs.json"}
    ours, theirs = in_turn(
        *(check(tree, folder, "cases", "-t", "web:jsep", "--json", out, exit_codes=(1,)) for tree, out in sides.items())
    )
    results = [json.loads(out.read_text())["cases"] for out in sides.values()]
    named = [[case["name"] for case in cases if case["culprits"]] for cases in results]
    assert named[0] == named[1] and len(named[0]) == 2 * len(WRONG_ON_JSEP), named
    show("42 cases on JSEP, of which 6 fail with a culprit / the release", ours, theirs, 1.25)


def convnext(path, widths=(96, 192, 384, 768), depths=(3, 3, 9, 3)):
    """ConvNeXt-Tiny, with random weights."""
    random, weights, nodes = np.random.default_rng(0), {}, []

    def node(operator, *inputs):
        """An input that is an array becomes a weight."""
        names = [each if isinstance(each, str) else f"w{len(nodes)}_{at}" for at, each in enumerate(inputs)]
        weights.update({name: each for name, each in zip(names, inputs, strict=True) if not isinstance(each, str)})
        nodes.append(f"t{len(nodes)} = {operator}({', '.join(names)})")
        return f"t{len(nodes) - 1}"

    def noise(*shape):
        return random.normal(0, 0.02, shape).astype("f4")

    def normed(x, width):
        return node("LayerNormalization", node("Transpose<perm=[0,2,3,1]>", x), np.ones(width, "f4"), noise(width))

    def dense(x, before, after):
        return node("Add", node("MatMul", x, noise(before, after)), noise(after))

    x, before, channels_first = "x", 3, "Transpose<perm=[0,3,1,2]>"
    for width, depth in zip(widths, depths, strict=True):
        x, step = (x, 4) if before == 3 else (node(channels_first, normed(x, before)), 2)
        x, before = node(f"Conv<strides=[{step},{step}]>", x, noise(width, before, step, step), noise(width)), width
        for _ in range(depth):
            y = normed(node(f"Conv<group={width}, pads=[3,3,3,3]>", x, noise(width, 1, 7, 7), noise(width)), width)
            y = dense(node("Gelu", dense(y, width, 4 * width)), 4 * width, width)
            x = node("Add", x, node(channels_first, y))
    y = dense(node("Flatten", normed(node("GlobalAveragePool", x), before)), before, 1000)
    return support.save(path, f"g (float[1,3,224,224] x) => (float[1,1000] {y}) {{ {' '.join(nodes)} }}", **weights)


def half(folder):
    if parity.check(support.build(support.RELU), targets="native").targets[0].adapter.software:
        return print("float16 ConvNeXt / float32: not measured, as there is no GPU")
    single = convnext(folder / "float32.onnx")
    real_models.write_converted("float16", single, folder / "float16.onnx")
    timers = (check(ROOT, folder, model, exit_codes=(0, 1)) for model in ("float16.onnx", single))
    show("float16 ConvNeXt / float32", *in_turn(*timers), 2)


def warm(folder):
    model, results = real_models.model_file("minilm"), []
    with parity.Checker() as checker:
        checker.check(model, TOKENS)
        times = [seconds(lambda: results.append(checker.check(model, TOKENS))) for _ in range(5 * given.repeats)]
    inference = statistics.median(max(target.run_ms for target in result.targets) for result in results)
    show("a warm MiniLM check / the slowest inference in it", statistics.median(times) * 1e3, inference, 1.2, "ms")


def reduce(folder):
    case = minilm_case(folder, real_models.planted_minilm(folder / "planted.onnx"))
    (ours,) = in_turn(check(ROOT, folder, case, "-t", "native", "--json", "result.json", exit_codes=(1,)))
    culprits = json.loads((folder / "result.json").read_text())["cases"][0]["culprits"]
    assert [culprit["node"] for culprit in culprits] == [real_models.PLANTED_NODE]
    # Polygraphy cannot load a plugin provider, so a bare script judges each of its trials.
    judge = (sys.executable, Path(__file__).with_name("reduce_check.py"), "polygraphy_debug.onnx")
    command = (sys.executable, polygraphy_folder() / "bin/polygraphy", "debug", "reduce", case / "model.onnx")
    arguments = ("-o", "reduced.onnx", "--model-input-shapes", *(f"{name}:[1,8]" for name in TOKENS), "--check", *judge)
    environment = {**bare.native_environment(), "PYTHONPATH": str(polygraphy_folder())}
    theirs = command_seconds(*command, *arguments, cwd=folder, env=environment)
    left = len(onnx.load(folder / "reduced.onnx").graph.node)
    show(f"polygraphy debug reduce, down to {left} nodes / the cold check", theirs, ours, "10, or 5 on a GPU")


def tests(folder):
    def run(tree, *exit_codes):
        environment, done = {**os.environ, "PYTHONPATH": str(tree)}, []
        command = [sys.executable, "build_scripts/test.py", "-q"]
        taken = seconds(lambda: done.append(subprocess.run(command, cwd=tree, env=environment)))
        assert done[0].returncode in exit_codes, f"The tests of {tree} ended with {done[0].returncode}."
        return taken

    subprocess.run(["git", "clone", "--quiet", "--no-checkout", ROOT, folder], check=True)
    subprocess.run(["git", "checkout", "--quiet", RELEASE], cwd=folder, check=True)
    for tree in (ROOT, folder):  # The set-up is not timed.
        subprocess.run([sys.executable, "build_scripts/test.py", "--collect-only", "-qq"], cwd=tree, check=True)
    # Some of the release's tests may fail on newer runtimes. Its summary is printed.
    show("the README's test command / the release's", run(ROOT, 0), run(folder, 0, 1), 1)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (small, minilm, suite, half, warm, reduce, tests)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=[name for name in parts if name != "tests"])
    parser.add_argument("--repeats", type=int, default=3)
    given = parser.parse_args()
    for name in given.parts:
        with tempfile.TemporaryDirectory() as scratch:
            parts[name](Path(scratch))
