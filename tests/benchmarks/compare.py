"""`parity compare` on MiniLM's exports: its cosines beside a bare script's, and its time beside a check of each.

usage: compare.py [FOLDER] [ARGUMENTS...]. FOLDER holds tokenizer.json and onnx/; the default is the hub's repository.
"""

import json
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import onnxruntime as ort
from tokenizers import Tokenizer

sys.path.insert(0, str(Path(__file__).parent.parent))
from support import run_cli

from parity.model import hub
from parity.model.exports import find_exports

REPOSITORY = "hf:Xenova/all-MiniLM-L6-v2"
TEXT = "The quick brown fox jumps over the lazy dog, and then it sleeps in the sun."


def timed(*arguments):
    started = time.perf_counter()
    done = run_cli(*arguments)
    assert done.returncode in (0, 1), done.stdout + done.stderr
    return time.perf_counter() - started, done.stdout


def bare_output(model, tokenizer):
    ids = np.array([tokenizer.encode(TEXT).ids])
    feeds = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
    output = ort.InferenceSession(model).run(None, feeds)[0].ravel().astype("f8")
    return output / np.linalg.norm(output)


def main(given=REPOSITORY, *more):
    cases = {each.name: each.fetch() for each in find_exports([given])}
    folder = hub.descriptions(name) if (name := hub.parse(given)) else Path(given)
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.no_padding()
    with tempfile.TemporaryDirectory() as scratch:
        seconds, table = timed("compare", given, "--text", TEXT, "--json", file := Path(scratch, "c.json"), *more)
        exports = json.loads(file.read_text())["exports"]
    print(table)
    original = cases["model.onnx"]
    for export in exports:
        bare = bare_output(cases[export["name"]].model, tokenizer) @ bare_output(original.model, tokenizer)
        print(f"{export['name']}: cosine {export['cosine']:.6f}, and by the bare script {bare:.6f}")
    checks = sum(timed("check", case.name, "--text", TEXT, *more)[0] for case in cases.values())
    print(f"compare: {seconds:.1f} s; {len(cases)} checks: {checks:.1f} s; ratio {seconds / checks:.2f} (goal: 1)")


if __name__ == "__main__":
    main(*sys.argv[1:])
