"""Speed and memory, each as a ratio to a baseline measured in the same run.

    python tests/benchmarks/speed.py [start] [compare] [cold] [naming] [scaling]

goals.py has more. `compare` also times Polygraphy, which is installed into an environment of its own on first use.
"""

import json
import subprocess
import sys
import tempfile
import tracemalloc
from pathlib import Path

import bare
from bare import command_seconds, seconds, show

# isort: split
import numpy as np
import onnx
import psutil
import support
from goals import minilm_case, polygraphy_folder
from support import real_models

import parity
from parity.judge.compare import compare as compare_tensors

PARITY = (sys.executable, "-m", "parity")


def best(work, repeats=3):
    return min(work() for _ in range(repeats))


def start(folder):
    interpreter = best(lambda: command_seconds(sys.executable, "-c", "pass"), 5)
    for what, arguments in {
        "parity --help": ("-m", "parity", "--help"),
        "import parity": ("-c", "import parity"),
    }.items():
        ours = best(lambda arguments=arguments: command_seconds(sys.executable, *arguments), 5)
        print(f"{what}: {max(ours - interpreter, 0):.2f} s over a bare interpreter's {interpreter:.2f} s   goal 0.3")


def compare(folder):
    sys.path.append(str(polygraphy_folder()))
    from polygraphy.comparator import IterationResult, SimpleCompareFunc
    from polygraphy.logger import G_LOGGER

    G_LOGGER.module_severity = G_LOGGER.CRITICAL
    reference = np.random.default_rng(0).standard_normal((50_000, 1000), np.float32)
    for what, got in {"match": reference * np.float32(1 + 1e-6), "differ": reference * np.float32(1.01)}.items():
        ours = best(lambda got=got: seconds(lambda: compare_tensors("y", got, reference)))
        show(
            f"50 million floats that {what} / np.allclose",
            ours,
            best(lambda got=got: seconds(lambda: np.allclose(got, reference))),
            3,
        )
    theirs = seconds(lambda: SimpleCompareFunc()(IterationResult({"y": got}), IterationResult({"y": reference})))
    show("50 million floats that differ / Polygraphy", ours, theirs, "under 1")
    tracemalloc.start()
    compare_tensors("y", got, reference)
    print(f"extra memory: {tracemalloc.get_traced_memory()[1] / 2**20:.1f} MB   goal 64")
    tracemalloc.stop()


def cold(folder):
    case = minilm_case(folder, real_models.model_file("minilm"))
    plain = best(lambda: sum(bare.plain_seconds(each, folder, folder / "out.json") for each in ("webgpu", "native")), 2)
    show(
        "cold MiniLM check / plain web + plain native",
        best(lambda: command_seconds(*PARITY, "check", case), 2),
        plain,
        0.8,
    )


def naming(folder):
    case = minilm_case(folder, real_models.planted_minilm(folder / "planted.onnx"))
    check = (*PARITY, "check", case, "-t", "native", "--json", folder / "result.json")
    without = command_seconds(*check, "--replay", "never", exit_codes=(1,))
    named = command_seconds(*check, exit_codes=(1,))
    culprits = json.loads((folder / "result.json").read_text())["cases"][0]["culprits"]
    assert [culprit["node"] for culprit in culprits] == [real_models.PLANTED_NODE]
    show("time that naming the node adds / the check without replay", named - without, without, 1.5)


def chain(length):
    steps = " ".join(f"t{n + 1} = {('Sin', 'Neg', 'Tanh')[n % 3]}(t{n})" for n in range(length))
    return support.build(f"g (float[64] t0) => (float[64] t{length}) {{ {steps} }}")


def scaling(folder):
    for count in (100, 1000):
        for number in range(count):
            support.save(folder / str(count) / str(number) / "model.onnx", support.RELU)
    tile = support.build("g (float[1,1000] x, int64[2] n) => (float[r,1000] y) { t = Tile(x, n) y = Neg(t) }")
    with parity.Checker(runs=1, allow_fallback="all") as checker:

        def timed(model, inputs=None, **options):
            results = []
            taken = seconds(lambda: results.append(checker.check(model, inputs, **options)))
            assert results[0].ok, results[0].targets
            return taken

        timed(chain(6), replay="always")
        small, large = (timed(chain(length), replay="always") for length in (500, 5000))
        show("5,000 nodes / 500 nodes, with replay", large, small, "about 10")
        small, large = (timed(folder / str(count)) for count in (100, 1000))
        show("1,000 cases / 100 cases", large, small, "about 10")
        _, small, large = (timed(tile, {"n": np.array([rows, 1])}) for rows in (10, 12_500, 125_000))
        show("500 MB / 50 MB of outputs", large, small, "about 10")
    external_weights(folder)


def external_weights(folder):
    model = support.build(
        "g (float[1,8192] x) => (float[1,8192] y) { [mm] y = MatMul(x, w) }", w=np.ones((8192, 8192), "f4")
    )
    onnx.save(model, folder / "large.onnx", save_as_external_data=True)
    command = [*PARITY, "check", folder / "large.onnx", "-t", "cpu", "--runs", "1", "--replay", "always"]
    process, peak = psutil.Popen(command, stdout=subprocess.DEVNULL), 0
    while process.poll() is None:
        peak = max(peak, process.memory_info().rss)
    assert process.returncode == 0
    show("the orchestrator's peak memory / the external weights", peak / 2**20, 256, "under 1", "MB")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (start, compare, cold, naming, scaling)}
    for name in sys.argv[1:] or parts:
        with tempfile.TemporaryDirectory() as scratch:
            parts[name](Path(scratch))
