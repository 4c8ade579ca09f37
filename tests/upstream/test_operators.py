"""The operators that a release of the WebGPU provider registers. A newer one may have more."""

import pytest
import upstream_changes

from parity.graph.generate import CPU_ONLY, GPU_OPERATORS

# The runtime inserts the copies itself, and ONNX's checker refuses the other.
NO_VALID_GRAPH = {"MemcpyFromHost", "MemcpyToHost", "SimplifiedLayerNormalization"}


@pytest.fixture(scope="module")
def provider_0_4():
    return upstream_changes.provider_of("1.32.0+0.4.0")


def test_fuzz_generates_every_operator_that_the_provider_and_the_cpu_both_have(provider_0_4):
    both = provider_0_4.operators & provider_0_4.cpu_operators
    wanted = {name for name in both if "internal" not in name} - NO_VALID_GRAPH
    assert len(wanted) > 100
    assert wanted - set(GPU_OPERATORS) == set()
    assert provider_0_4.operators.isdisjoint(CPU_ONLY)


def test_what_a_newer_provider_adds_is_told(provider_0_4):
    operators, options = upstream_changes.provider_changes(provider_0_4, upstream_changes.provider_of("1.32.0+0.5.0"))
    assert operators.startswith("New operators")
    assert options.endswith(": adapterIndex, enableMatmulFp32Accumulation, maxStorageBuffersPerShaderStage.")


@pytest.mark.slow
def test_a_bug_that_a_newer_provider_has_mended_is_told_with_its_report():
    told = list(upstream_changes.verdict_changes("native@1.32.0+0.4.0", "native@1.32.0+0.5.0"))
    assert any("dequant_blocked_1d was `mismatch`" in each and each.endswith("/32730") for each in told), told
