"""Times by node, operator and module, from a trace that is written out."""

import pytest

from parity import Source
from parity.diagnose.profile import by_module, by_operator, read_node_times, with_sources
from parity.records.graph import NodeFacts
from parity.records.jobs import Loaded, Run

GPU, CPU = "WebGpuExecutionProvider", "CPUExecutionProvider"
# The name, operator, provider, and milliseconds on the host and on the GPU.
NODES = [
    ("a&b_nhwc", "Conv", GPU, 0.1, 30),
    ("b", "Conv", GPU, 0.1, 5),
    ("b_token_3", "Transpose", GPU, 0.1, 1),
    ("Memcpy", "MemcpyToHost", GPU, 40, None),
    ("c", "Hardmax", CPU, 2, None),
]
MODULES = {"a&b": "stem.conv", "b": "stem.down", "c": "head"}


@pytest.fixture
def profile():
    trace = []
    for run, slowness in enumerate((100, 1, 1)):  # The first compiles shaders.
        trace.append({"cat": "Session", "name": "model_run", "ts": run * 10})
        for name, op, provider, host_ms, gpu_ms in NODES:
            timed = {"ts": run * 10 + 1, "dur": host_ms * slowness * 1e3}
            trace.append(
                {"cat": "Node", "name": f"{name}_kernel_time", "args": {"op_name": op, "provider": provider}} | timed
            )
            if gpu_ms:
                trace.append({"cat": "Api", "name": f"{name}&{op}&Program", "dur": gpu_ms * slowness * 1e3})
    return read_node_times(Run(Loaded(), extra={"trace": trace}), skipped=1)


def test_the_wait_for_the_gpu_is_not_charged_to_the_copy_that_ends_it(profile):
    assert profile.gpu_wait_ms == 40
    assert [(each.op, each.nodes, each.gpu_ms) for each in by_operator(profile.nodes)] == [
        ("Conv", 2, 35),
        ("Hardmax", 1, None),
        ("Transpose", 1, 1),
    ]


def test_nodes_have_the_models_names_and_a_module_has_the_time_of_all_inside_it(profile):
    facts = {name: NodeFacts(name, "Conv", (), False, Source(module=module)) for name, module in MODULES.items()}
    nodes = with_sources(profile.nodes, facts)
    assert [(each.node, each.ms) for each in nodes] == [("a&b", 30), ("b", 5), ("c", 2), ("b_token_3", 1)]
    assert [(each.module, each.nodes, each.ms) for each in by_module(nodes)] == [
        ("stem", 2, 35),
        ("stem.conv", 1, 30),
        ("stem.down", 1, 5),
        ("head", 1, 2),
    ]
