"""--explore on healthy models, where it must raise no alarm, and on a float16 ConvTranspose that has a limit.

usage: exploring.py [NAME|PATH...] [-t SPEC]... [--seconds N]
The names are minilm, resnet-18, distilgpt2 and convtranspose. The last needs an adapter with shader-f16.
"""

import argparse
import time

import bare  # noqa: F401 - for the path
import numpy as np
from support import MINILM, build, normal
from support.real_models import EXPORTED, exported

import parity

UPSAMPLING = """g (float16[1,2,length] x) => (float16[1,2,?] y) {
    y = ConvTranspose <kernel_shape = [4], pads = [1, 1], strides = [2]> (x, w) }"""


def model_of(name):
    if name == "convtranspose":
        return build(UPSAMPLING, 17, w=normal(2, 2, 4).astype(np.float16))
    return exported(name) / "onnx" / "model.onnx" if name in EXPORTED else MINILM if name == "minilm" else name


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("names", nargs="*", default=["minilm", "resnet-18", "distilgpt2", "convtranspose"])
    parser.add_argument("-t", dest="targets", action="append")
    parser.add_argument("--seconds", type=float, default=20)
    arguments = parser.parse_args()
    with parity.Checker(arguments.targets, explore=arguments.seconds) as checker:
        for name in arguments.names:
            start, result = time.perf_counter(), checker.check(model_of(name))
            verdicts = ", ".join(case.verdict for case in result.cases)
            notes = (note for case in result.cases for note in case.notes)
            print(f"{name}: {verdicts}, in {time.perf_counter() - start:.0f} s", *notes, sep="\n  ", flush=True)
