"""Random graphs that mix CPU and GPU nodes, held against the bare runtime.

    python tests/benchmarks/mixed_graphs.py [--count 300] [--jobs N] [--target web:jsep] [--adapter KIND] [--out DIR]

On JSEP a copy from the CPU can overwrite a buffer that is still to be read, which makes sound nodes look wrong.
Some graphs also hold a node that really is wrong. It exits 1 if a named node is right alone in plain.py, or if a
graph that plain.py finds wrong does not fail. --out keeps those graphs, with their results.
"""

import argparse
import contextlib
import itertools
import multiprocessing
import sys
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import plain
import second_opinion
from onnx import TensorProto, helper, numpy_helper

import parity
from parity.graph.generate import random_graph
from parity.locate import shrink

shrink._SECONDS = 2  # The size of a failing subgraph decides nothing here.
STARTED = time.monotonic()
TIMEOUT = 30  # A page that stalls is replaced only after it, and no job here takes more than seconds.
SHAPE = (4, 8)
ON_CPU = ("Softsign", "Selu", "Softplus", "Mish", "Sum", "Mean", "Max", "PRelu")
ON_GPU = ("Tanh", "Sigmoid", "Relu", "Neg", "Abs", "Erf", "Softmax", "Add", "Sub", "Mul", "MatMul")
BINARY = ("Sum", "Mean", "Max", "PRelu", "Add", "Sub", "Mul")


def branching(seed):
    """5 to 14 nodes that each read earlier tensors, and the sum of all that nothing reads."""
    random = np.random.default_rng(seed)
    nodes, weights, tensors = [], {}, ["x"]

    def add(op, *inputs, **attributes):
        name = f"{op.lower()}_{len(nodes)}"
        nodes.append(helper.make_node(op, inputs, [f"t{len(nodes)}"], name, **attributes))
        return nodes[-1].output[0]

    def weight(array):
        weights[f"w{len(weights)}"] = array
        return f"w{len(weights) - 1}"

    for step in range(random.integers(5, 15)):
        op = str(random.choice(ON_CPU if step == 1 or (step and random.random() < 0.45) else ON_GPU))
        inputs = [str(each) for each in random.choice(tensors[-4:], 2 if op in BINARY else 1)]
        if op == "MatMul":
            inputs.append(weight(random.normal(0, 0.4, (8, 8)).astype("f4")))
        tensors.append(add(op, *inputs))
        if random.random() < 0.02:  # Blocked and one-dimensional, which the WebGPU kernels get wrong.
            steps, scales = weight(random.integers(20, 100, 8).astype("i1")), weight(np.float32([0.01, 0.03]))
            tensors.append(add("Add", tensors[-1], add("DequantizeLinear", steps, scales, axis=0, block_size=4)))
    total, *unread = [each for each in tensors if not any(each in node.input for node in nodes)]
    for each in unread:
        total = add("Add", total, each)
    ends = [[helper.make_tensor_value_info(name, TensorProto.FLOAT, SHAPE)] for name in ("x", total)]
    made = helper.make_graph(nodes, "mixed", *ends, [numpy_helper.from_array(x, name) for name, x in weights.items()])
    model = helper.make_model(made, ir_version=10, opset_imports=[helper.make_opsetid("", 21)])
    return model, {"x": random.standard_normal(SHAPE).astype("f4")}


def varied(seed):
    """3 to 5 nodes of any operators, as `parity fuzz` makes them, in float32 and other types that plain.py carries."""
    for attempt in itertools.count():
        sample = random_graph(seed * 1000 + attempt, mixed=True)
        with contextlib.suppress(Exception):  # The CPU has no kernel for it.
            tensors = [*sample.runs[0].values(), *second_opinion.on_cpu(sample.model, sample.runs[0])]
            types = {*(each.dtype.name for each in tensors), *(each.dtype for each in sample.graph.computed)}
            if types <= plain.TYPES - {"float16"}:
                return sample.model, sample.runs[0]


def measure(seeds, spec, adapter, out):
    graphs = {seed: (varied if seed % 3 == 2 else branching)(seed) for seed in seeds}
    with parity.Checker([spec], allow_fallback="all", adapter=adapter, timeout=TIMEOUT) as checker:
        results = {seed: checker.check(*each) for seed, each in graphs.items()}
    print(f"parity has checked {len(graphs)} graphs, after {time.monotonic() - STARTED:.0f} s.", flush=True)
    named = [(seed, culprit.node) for seed, result in results.items() for culprit in result.culprits]
    nodes = {(seed, node): second_opinion.alone(*graphs[seed], node) for seed, node in named}
    said = second_opinion.opinions(spec, graphs | nodes, adapter)
    print(f"plain.py has run them and {len(nodes)} nodes, after {time.monotonic() - STARTED:.0f} s.", flush=True)
    counts = Counter()
    for seed, result in results.items():
        target, wrong = result.targets[0], second_opinion.fails(said[seed])
        codes, failed = {finding.code for finding in target.findings}, target.status in ("mismatch", "error")
        mild = [each.node for each in result.culprits if not second_opinion.fails(said[seed, each.node])]
        sound = [node for node in mild if said[seed, node]["l2"] < second_opinion.ROUNDING]
        faults = {
            "named nodes that are right alone": len(sound),
            "wrong in plain.py and did not fail": wrong and not failed,
            "untestable or unknown": target.status == "untestable" or "unknown" in codes,
        }
        counts.update(faults)
        counts.update({
            "graphs": 1,
            "mixed": bool(target.placement and target.placement.on_cpu and target.placement.on_provider),
            "wrong in plain.py": wrong,
            "failed": failed,
            "lost a worker": bool(codes & {"flaky", "incomplete", "timeout"}),
            "failed and right in plain.py": failed and not wrong,
            "needs-context": failed and "needs-context" in codes,
            "failed with neither that nor a culprit": failed and not (result.culprits or "needs-context" in codes),
            "named nodes": len(result.culprits),
            "of them off alone, but within plain.py's 1e-3": len(mild) - len(sound),
        })  # fmt: skip
        counts["faults of parity"] += any(faults.values())
        if any(faults.values()) or failed != wrong or (failed and not result.culprits and "needs-context" not in codes):
            print(f"  seed {seed}: {target.status} {sorted(codes)}, sound {sound}; plain.py: {said[seed]}", flush=True)
            if out:
                second_opinion.save_case(out / str(seed), *graphs[seed])
                (out / str(seed) / "result.json").write_text(result.to_json())
    return counts


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=300)
    parser.add_argument("--seed", type=int, default=0, help="That of the first graph.")
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--target", default="web:jsep", choices=second_opinion.PLAIN_TARGETS)
    parser.add_argument("--adapter", default="auto")
    parser.add_argument("--out", type=Path)
    given = parser.parse_args()
    shards = [range(given.seed + job, given.seed + given.count, given.jobs) for job in range(given.jobs)]
    totals = Counter()
    with ProcessPoolExecutor(given.jobs, multiprocessing.get_context("spawn")) as pool:
        for each in pool.map(partial(measure, spec=given.target, adapter=given.adapter, out=given.out), shards):
            totals.update(each)
    print("\n".join(f"{count:5} {what}" for what, count in totals.items()))
    sys.exit(bool(totals["faults of parity"]))
