"""How far healthy and damaged .gguf models differ from the reference, as shares of its spread.

python tests/benchmarks/gguf_limits.py tiny F32 Q8_0
python tests/benchmarks/gguf_limits.py smollm2 F16 Q4_0 --target web --browser firefox
"""

import argparse
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))
sys.path.insert(0, str(Path(__file__).parents[2] / "build_scripts"))

import numpy as np
import tools
from support import gguf_models

import parity
from parity.checker import engine_of
from parity.judge import logprobs
from parity.model.gguf_file import read_gguf
from parity.workflows.pipelines.gguf import make_target
from parity.workflows.pipelines.gguf.reference import ReferenceRun
from parity.workflows.pipelines.gguf.steps import score

PROMPTS = ("Once upon a time", "日本の首都はどこですか🗼")
DAMAGES = ("blk.1.attn_q", "blk.1.attn_v", "blk.1.ffn_down")


def measure(label, target, model, reference):
    llama = target.open(model, reference.context)
    got = [score(llama, reference.tokens_before(n)).scores for n in range(len(reference.steps))]
    target.release(llama.files)
    expected = [step.scores for step in reference.steps]
    diffs = logprobs.judge_steps(got, expected, logprobs.limits_for(model.weight_types, expected, on_gpu=target.on_gpu))
    distances, spread = [diff.max_abs for diff in diffs], np.mean([scores.spread for scores in expected])
    verdict = "mismatch" if any(diff.status == "mismatch" for diff in diffs) else "passes"
    print(
        f"{label:48} {len(got)} steps, spread {spread:5.2f}, worst {max(distances):.2g} "
        f"= {max(distances) / spread:.4f}, median {np.median(distances) / spread:.4f}: {verdict}",
        flush=True,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=("tiny", "smollm2"))
    parser.add_argument("weights", nargs="+")
    parser.add_argument("--target", default="web:wasm")
    parser.add_argument("--browser")
    parser.add_argument("--tokens", type=int, default=32)
    parser.add_argument("--damages", nargs="*", default=DAMAGES)
    asked = parser.parse_args()
    build, server = getattr(gguf_models, asked.model), tools.program("llama.cpp", "llama-server")
    with tempfile.TemporaryDirectory() as folder, parity.Checker(browser=asked.browser) as checker:
        healthy, second, target = (make_target(engine_of(checker), server, s) for s in ("cpu", "cpu", asked.target))
        for weights in asked.weights:
            model = read_gguf(build(Path(folder, f"{weights}.gguf"), weights))
            for number, prompt in enumerate(PROMPTS):
                reference = ReferenceRun(healthy, model, prompt)
                reference.generate(asked.tokens, lambda text: None)
                measure(f"{weights}, prompt {number}, {asked.target}", target, model, reference)
            for name in asked.damages:
                damaged = read_gguf(build(Path(folder, "damaged.gguf"), weights, damaged=name))
                measure(f"{weights}, {name} damaged", second, damaged, reference)
        for each in (healthy, second, target):
            each.close()


if __name__ == "__main__":
    main()
