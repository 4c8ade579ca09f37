"""Other releases of onnxruntime: `native@VERSION`, and `bisect` over them."""

import pytest
from support import CPU_ONLY, RELU, build, codes, run_cli, save, statuses, valid_json

import parity
from parity.records.errors import UsageError

ONE_SHAPE_NODE = """g (float[n,4] x) => (float[n,4] y, int64[2] size) {
    [relu] y = Relu(x)
    [shape] size = Shape(y)
}"""


def test_a_release_whose_api_leaves_out_the_providers_nodes_has_the_placement_of_the_newest():
    with parity.Checker(["native@1.30.0", "native"], runs=1) as checker:
        for text, status in ((RELU, "match"), (ONE_SHAPE_NODE, "match"), (CPU_ONLY, "fallback")):
            old, new = checker.check(build(text)).targets
            assert (old.status, old.placement) == (status, new.placement)
    assert (old.id, new.id) == ("native:webgpu@1.30.0", "native:webgpu@pypi")
    assert ["onnxruntime 1.30.0" in target.runtime for target in (old, new)] == [True, False]


@pytest.mark.slow
def test_minilm_has_the_same_verdict_and_cpu_nodes_in_every_release(minilm):
    result = parity.check(minilm, targets=["native@1.24.4", "native@1.30", "native@latest"], runs=1)
    assert statuses(result) == ["match"] * 3
    (cpu_nodes,) = {frozenset(target.placement.cpu_nodes) for target in result.targets}
    assert 0 < len(cpu_nodes) < min(target.placement.on_provider for target in result.targets)


def test_bisect_walks_the_native_releases_and_skips_those_with_no_provider(tmp_path):
    done = run_cli(
        "bisect", save(tmp_path / "m.onnx", RELU), "-t", "native", "--from", "1.24.3", "--to", "1.30.0", "--json", "-"
    )
    tried = {each["version"]: each["verdict"] for each in valid_json(done.stdout)["tried"]}
    assert tried == {"1.24.3": None, "1.24.4": "match", "1.30.0": "match"}


@pytest.mark.parametrize(("release", "message"), [("1.23.2", "The oldest is 1.24.4"), ("1.30.99", "latest releases")])
def test_a_release_that_cannot_be_had_is_refused(release, message):
    with pytest.raises(UsageError, match=message):
        parity.check(build(RELU), targets=f"native@{release}")


def test_an_index_that_gives_nothing_is_untestable(monkeypatch, tmp_path):
    monkeypatch.setenv("PARITY_CACHE", str(tmp_path))
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    (target,) = parity.check(build(RELU), targets="native@1.29.0").targets
    assert (target.status, codes(target)) == ("untestable", ["no-provider"])
