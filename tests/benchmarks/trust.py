"""Can the verdict be trusted? Prints false alarms, planted faults found, and the smallest planted error caught.

    python tests/benchmarks/trust.py [--target SPEC]... [--only PATTERN] [nodes] [models] [planted]

Every node is replayed, so a node that is accused falsely shows even where the outputs match.
"""

import argparse
import re
import tempfile
from pathlib import Path

import bare  # noqa: F401 - puts tests/ on the path

# isort: split
import numpy as np
from support import awkward, real_models

import parity
from parity.checker import engine_of
from parity.graph.inline import Inlined
from parity.locate.replay import Replayed, judge_nodes
from parity.model import walk
from parity.records.jobs import Case, Job

MODELS = {
    "minilm": ("float32", "float16", "int8", "q4"),
    "resnet-18": ("float32", "float16", "int8"),
    "distilgpt2": ("float32", "int8", "q4"),
    "dinov2-small": ("float32", "int8", "q4"),
    "whisper-encoder": ("float32", "int8", "q4"),
    "whisper-decoder": ("float32", "int8", "q4"),
    "piper": ("float32", "int8"),
}
ERRORS = (1e-1, 3e-2, 1e-2, 3e-3, 1e-3, 5e-4, 3e-4, 2e-4, 1e-4)


def describe(target, case):
    blamed = [
        f"{c.op} {c.node}: {c.worst.text if c.worst else c.reason}" for c in case.culprits if c.target == target.id
    ]
    why = blamed or [
        f"{each.code}: {each.message} {each.evidence}" for each in target.findings if each.severity == "error"
    ]
    return "; ".join(why[:3])[:300]


def nodes(checker, only):
    for dtype in ("float32", "float16"):
        counts = dict.fromkeys(("judged", "accused", "differ", "threw", "planted", "found"), 0)
        for name, (model, feeds) in awkward.cases(dtype):
            if not re.search(only, f"{dtype} {name}"):
                continue
            case = checker.check(model, feeds, replay="always").cases[0]
            if case.verdict == "untestable" and dtype == "float16" and not counts["judged"]:
                print("float16 nodes: untestable on this adapter")
                break
            counts["judged"] += 1
            for target in (each for each in case.targets if each.status in ("mismatch", "error")):
                counts["threw" if target.status == "error" else "accused" if case.culprits else "differ"] += 1
                print(f"  {target.status} on {target.spec}: {dtype} {name}: {describe(target, case)}", flush=True)
            if case.verdict in ("match", "rounding") and name.endswith(("normal", "noise", "of one value")):
                caught = smallest_caught(checker, model.SerializeToString(), feeds)
                counts["planted"] += len(caught)
                counts["found"] += sum(error is not None for error in caught.values())
        print(f"{dtype} nodes: of {counts['judged']}, {counts['accused']} accused, {counts['threw']} threw, "
              f"{counts['differ']} mismatched with no node accused; "
              f"errors of 10% found: {counts['found']} of {counts['planted']}", flush=True)  # fmt: skip


def smallest_caught(checker, source, feeds=None):
    """For one node of each operator: its real output on the first target, scaled by less and less."""
    engine = engine_of(checker)
    prepared = engine.prepare(Case("planted", source), engine.options, feeds)
    reference, feeds, target = prepared.reference, prepared.data_sets[0].feeds, engine.start(engine.options)[0]
    tensors = {**feeds, **target.run_once(Job(reference.exposed(reference.types()).files, feeds)).outputs}
    caught = {}
    for node in {node.op_type: node for node in prepared.model.nodes}.values():
        name = walk.writes(node)[0]
        if tensors[name].dtype.kind != "f" or not tensors[name].any():
            continue
        caught[node.op_type] = None
        for error in ERRORS:
            found = Replayed(Inlined(prepared.model, feeds))
            planted = (tensors[name].astype("f8") * (1 - error)).astype(tensors[name].dtype)
            judge_nodes(reference, [node], {**tensors, name: planted}, found, target.id)
            if not found.suspects:
                break
            caught[node.op_type] = error
    reference.close()
    return caught


def models(checker, only):
    alarms = checked = 0
    for name, precisions in MODELS.items():
        for precision in (each for each in precisions if re.search(only, f"{name} {each}")):
            path = real_models.converted(real_models.model_file(name), precision)
            for case in checker.check(path, replay="always", runs=1).cases:
                for target in case.targets:
                    checked += target.status != "untestable"
                    alarms += target.status in ("mismatch", "error")
                    replay = f"{target.replay.judged}+{len(target.replay.skipped)} nodes" if target.replay else ""
                    row = f"  {name:16} {precision:8} {target.spec:8} {target.status:10}"
                    print(row, f"e={target.worst_error or 0:.1e}", replay, describe(target, case), flush=True)
    print(f"healthy models: {alarms} false alarms in {checked} checks")


def planted(checker, only):
    with tempfile.TemporaryDirectory() as folder:
        result = checker.check(real_models.planted_minilm(Path(folder) / "planted.onnx"), runs=1)
    exact = [culprit.node for culprit in result.culprits] == [real_models.PLANTED_NODE] * len(result.targets)
    print(f"a real kernel bug planted in MiniLM: {'named exactly' if exact else result.culprits}")
    caught = smallest_caught(checker, real_models.model_file("minilm"))
    print("smallest relative error caught in MiniLM:", ", ".join(f"{op} {error}" for op, error in caught.items()))
    found = [error for error in caught.values() if error]
    print(
        f"planted faults found: {len(found)} of {len(caught)}; smallest caught {min(found)}, median {np.median(found)}"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["nodes", "models", "planted"])
    parser.add_argument("--target", action="append")
    parser.add_argument("--only", default="")
    arguments = parser.parse_args()
    with parity.Checker(arguments.target, allow_fallback="all", timeout=1200) as warm:
        for part in arguments.parts:
            {"nodes": nodes, "models": models, "planted": planted}[part](warm, arguments.only)
