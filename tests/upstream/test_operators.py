"""The operators that the WebGPU provider registers. A newer release may have more."""

from importlib.metadata import version

import pytest
import upstream_changes

from parity.graph.generate import CPU_ONLY, GPU_OPERATORS
from parity.graph.stand_ins.site import STAND_INS

# The runtime inserts the copies itself, and ONNX's checker refuses the other.
NO_VALID_GRAPH = {"MemcpyFromHost", "MemcpyToHost", "SimplifiedLayerNormalization"}
# They rank entries by score, so rounding may rightly change their integers.
NO_REFERENCE = {"com.microsoft.PackedSparseAttentionIndexer", "com.microsoft.SparseAttentionIndexer"}


@pytest.fixture(scope="module")
def provider_0_4():
    return upstream_changes.provider_of("1.32.0+0.4.0")


@pytest.fixture(scope="module")
def provider():
    return upstream_changes.provider_of(f"{version('onnxruntime')}+{version('onnxruntime-ep-webgpu')}")


def test_fuzz_generates_every_operator_that_the_provider_has(provider):
    wanted = {name for name in provider.operators if "internal" not in name} - NO_VALID_GRAPH
    assert len(wanted) > 100
    assert wanted - set(GPU_OPERATORS) == NO_REFERENCE & provider.operators
    assert provider.operators.isdisjoint(CPU_ONLY)


def test_the_reference_has_a_stand_in_for_each_operator_that_the_cpu_lacks(provider):
    lacking = {name for name in provider.operators - provider.cpu_operators if "internal" not in name}
    functions = {"HardSwish"}  # ONNX defines it by other operators, which the runtime puts in its place.
    assert lacking - functions - {f"com.microsoft.{op}" for op in STAND_INS} == NO_REFERENCE & provider.operators


def test_what_a_newer_provider_adds_is_told(provider_0_4):
    operators, options = upstream_changes.provider_changes(provider_0_4, upstream_changes.provider_of("1.32.0+0.5.0"))
    assert operators.startswith("New operators")
    assert options.endswith(": adapterIndex, enableMatmulFp32Accumulation, maxStorageBuffersPerShaderStage.")


@pytest.mark.slow
def test_a_bug_that_a_newer_provider_has_mended_is_told_with_its_report():
    told = list(upstream_changes.verdict_changes("native@1.32.0+0.4.0", "native@1.32.0+0.5.0"))
    assert any("dequant_blocked_1d was `mismatch`" in each and each.endswith("/32730") for each in told), told
