"""Wrong kernels that the tests own, so that no test depends on a bug that upstream will mend.

A real worker runs a model that was edited as it was loaded: each node of the chosen operator is followed by nodes that
spoil its result. parity itself sees only the user's model. A page that loads its own runtime gets `wrong_shaders`.
"""

import contextlib
import json
import os
from dataclasses import asdict, dataclass
from pathlib import Path

import pytest

VARIABLE = "PLANTED_KERNELS"
ON_WEBGPU = ("web:webgpu", "web:jspi", "web:jsep", "native:webgpu", "node")
_STARTUP = Path(__file__).with_name("startup")


@dataclass(frozen=True)
class Kernel:
    """A fault in every node of one operator, unless `forceCpuNodeNames` keeps the node off the GPU."""

    op: str = "LeakyRelu"
    factor: float = 2.0
    elements: tuple[int, int] | None = None  # The flat range of its first output that is wrong. By default, all.
    throws: bool = False
    dtype: str = "float32"  # The kernel for other types is right.
    only_unexposed: bool = False  # It is right wherever its result is an output of the graph.
    only_second_run: bool = False  # It is right until the worker has run this operator once.
    only_at_levels: tuple[str, ...] = ()  # It is the optimiser's fault at these levels, and stays on the CPU too.
    on: tuple[str, ...] = ON_WEBGPU  # The ids of the targets that have it begin with one of these.


def active_kernels():
    return [Kernel(**fields) for fields in json.loads(os.environ.get(VARIABLE, "[]"))]


@contextlib.contextmanager
def planting(*kernels):
    """The kernels are wrong in this process, and in every parity and pytest that it starts meanwhile."""
    from support.planted.targets import install

    install()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv(VARIABLE, json.dumps([asdict(kernel) for kernel in kernels]))
        patch.setenv("PYTHONPATH", str(_STARTUP), prepend=os.pathsep)
        yield


def wrong_shaders(bundle):
    """A bundle of onnxruntime-web whose shaders have the active kernels' factors. For elementwise ones and Softmax."""
    factors = {kernel.op: kernel.factor for kernel in active_kernels()}
    script = Path(__file__).with_name("shaders.js").read_text("utf-8")
    return f"{bundle.read_text('utf-8')}\n{script}\nplantFactors({json.dumps(factors)});\n"
