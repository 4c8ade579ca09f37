"""A language model at a real size: time against the last release, memory, a planted node and a long prompt.

    python tests/benchmarks/language_models.py FOLDER [check] [generate] [planted] [memory] [long_prompt]

build_language_models.py writes the folder. The goals are for llama-1b on a GPU, and that of `memory` for llama-3b.
"""

import argparse
import contextlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from bare import show

# isort: split
import onnx
import psutil
from goals import ROOT, released
from support.planted import ON_WEBGPU, Kernel, planting

PLANTED_NODE = "planted_node"


@dataclass(frozen=True)
class Measured:
    seconds: float
    peak_gb: float  # Resident memory, summed over the command's processes.
    result: dict | None  # None if the command was given up.

    def __str__(self):
        if self.result is None:
            return f"given up after {self.seconds:.0f} s, {self.peak_gb:.1f} GB"
        statuses = {f"{each['id']} {each['status']}" for case in self.result["cases"] for each in case["targets"]}
        return f"{self.seconds:.1f} s, {self.peak_gb:.1f} GB: {', '.join(sorted(statuses))}"

    def culprits(self):
        return {culprit["node"] for case in (self.result or {}).get("cases", ()) for culprit in case["culprits"]}


def print_failures(result):
    for case in result["cases"]:
        for target in (each for each in case["targets"] if each["status"] not in ("match", "rounding")):
            print(f"  {case['name']} on {target['id']}: {[culprit['node'] for culprit in case['culprits']]}")
            for finding in (each for each in target["findings"] if each["severity"] == "error"):
                print(f"    {finding['code']}: {finding['message']}")


def resident_bytes(process):
    total = 0
    with contextlib.suppress(psutil.NoSuchProcess):
        for each in (process, *process.children(recursive=True)):
            with contextlib.suppress(psutil.NoSuchProcess):
                total += each.memory_info().rss
    return total


def measure(tree, scratch, *arguments):
    out = Path(tempfile.mkdtemp(dir=scratch)) / "result.json"
    targets = [f"--target={each}" for each in given.target]
    command = [sys.executable, "-m", "parity", *map(str, arguments), *targets, "--json", out]
    path = os.pathsep.join(filter(None, [str(tree), os.environ.get("PYTHONPATH")]))
    started = time.perf_counter()
    process = psutil.Popen(command, cwd=scratch, env=os.environ | {"PYTHONPATH": path}, stdout=subprocess.DEVNULL)
    peak = 0
    while process.poll() is None:
        peak = max(peak, resident_bytes(process))
        if (taken := time.perf_counter() - started) > given.give_up:
            process.terminate()
            process.wait()
            return Measured(taken, peak / 1e9, None)
        time.sleep(0.1)
    measured = Measured(time.perf_counter() - started, peak / 1e9, json.loads(out.read_text()))
    print_failures(measured.result)
    return measured


def linked_copy(folder, to):
    return shutil.copytree(folder, to, copy_function=os.link)


def genai_config():
    return json.loads((given.folder / "genai_config.json").read_text())["model"]


def as_the_release_reads_it(scratch):
    """The release knows no genai_config.json."""
    folder = linked_copy(given.folder, scratch / "released")
    decoder = genai_config()["decoder"]
    config = {key: decoder[key] for key in ("hidden_size", "num_attention_heads", "num_key_value_heads")}
    (folder / "config.json").write_text(json.dumps(config | {"head_dim": decoder["head_size"]}))
    return folder


def against_release(what, goal, scratch, ours, theirs):
    now = measure(ROOT, scratch, *ours)
    print(f"{what}: {now}", flush=True)
    before = measure(given.release or released(), scratch, *theirs)
    print(f"{what}, by the release: {before}")
    show(f"{what} / the release", now.seconds, before.seconds, goal)


def check(scratch):
    head_size = f"--dim=kv_cache_dim={genai_config()['decoder']['head_size']}"
    model = as_the_release_reads_it(scratch) / "model.onnx"
    against_release("check", 0.5, scratch, ("check", given.folder), ("check", model, head_size))


def generate(scratch):
    asked = ("--prompt", "Once upon a time", "--tokens", given.tokens)
    ours, theirs = (("generate", folder, *asked) for folder in (given.folder, as_the_release_reads_it(scratch)))
    against_release(f"{given.tokens} tokens", 0.2, scratch, ours, theirs)


def with_planted_node(folder):
    """Puts a LeakyRelu that changes nothing after the middle layer's MLP. It is the only one in the model."""
    proto = onnx.load(folder / "model.onnx", load_external_data=False)
    places = [at for at, node in enumerate(proto.graph.node) if "/down_proj/MatMul" in node.name]
    at = places[len(places) // 2]
    outputs = proto.graph.node[at].output
    proto.graph.node.insert(at + 1, onnx.helper.make_node("LeakyRelu", ["sound"], outputs, PLANTED_NODE, alpha=1.0))
    declared = next(each for each in proto.graph.value_info if each.name == outputs[0])
    proto.graph.value_info.add(name="sound", type=declared.type)
    outputs[0] = "sound"
    (folder / "model.onnx").unlink()  # It is a link to the original.
    onnx.save(proto, folder / "model.onnx")
    return folder


def planted(scratch):
    folder = with_planted_node(linked_copy(given.folder, scratch / "planted"))
    with planting(Kernel("LeakyRelu", dtype="float16", on=(*ON_WEBGPU, "genai"))):
        measured = measure(ROOT, scratch, "check", folder)
    print(f"a planted node: {measured}")
    print(f"named: {sorted(measured.culprits())}   goal {[PLANTED_NODE]}")


def memory(scratch):
    print(f"check: {measure(ROOT, scratch, 'check', given.folder)}   goal 12 GB")


def long_prompt(scratch):
    length = min(2048, genai_config()["context_length"])
    sizes = (f"--dim=sequence_length={length}", "--dim=past_sequence_length=0", "--runs=1")
    print(f"a prompt of {length:,} tokens: {measure(ROOT, scratch, 'check', given.folder, *sizes)}")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (check, generate, planted, memory, long_prompt)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=lambda text: Path(text).resolve())
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("-t", "--target", action="append", default=[])
    parser.add_argument("--tokens", type=int, default=16)
    parser.add_argument("--release", type=Path, help="A tree of the release, where git does not have it.")
    parser.add_argument("--give-up", type=float, default=600, metavar="SECONDS", help="The limit of one command.")
    given = parser.parse_args()
    for name in given.parts:
        with tempfile.TemporaryDirectory(dir=given.folder.parent) as scratch:  # Hard links need the same disk.
            parts[name](Path(scratch))
