"""Other releases of onnxruntime and its provider: `native@VERSION`, and `bisect` over them."""

import os

import pytest
from support import CASES, CPU_ONLY, NATIVE_0_4, RELU, build, codes, save, statuses, valid_json

import parity
from parity.records.errors import UsageError
from parity.targets.installed import find_swiftshader
from parity.targets.lavapipe import vulkan_variables
from parity.targets.native import releases

NATIVE_0_5 = "native@1.32.0+0.5.0"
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


def test_bisect_walks_the_native_releases_and_skips_those_with_no_provider(tmp_path, cli):
    done = cli(
        "bisect", save(tmp_path / "m.onnx", RELU), "-t", "native", "--from", "1.24.3", "--to", "1.30.0", "--json", "-"
    )
    tried = {each["version"]: each["verdict"] for each in valid_json(done.stdout)["tried"]}
    assert tried == {"1.24.3": None, "1.24.4": "match", "1.30.0": "match"}


def test_bisect_walks_the_providers_releases_to_the_one_that_mended_a_kernel(cli):
    """https://github.com/microsoft/onnxruntime/issues/32730"""
    arguments = ("-t", "native", "--from", "0.4.0", "--to", "0.5.0", "--replay", "never", "--json", "-")
    found = valid_json(cli("bisect", CASES / "dequant_blocked_1d", *arguments).stdout)
    assert [(each["version"], each["verdict"]) for each in found["tried"]] == [
        ("0.4.0", "mismatch"),
        ("0.5.0", "match"),
    ]


def test_bisect_takes_the_settings_but_not_their_targets_and_measures_from_a_reference(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    settings = "targets = ['web', 'cpu']\nas = ['all']\nshapes = { other = '1x2' }\nreference = 'native@0.4.0'"
    (tmp_path / "parity.toml").write_text(settings)
    arguments = ("-t", "native", "--from", "0.4.0", "--to", "0.5.0", "--runs", "1", "--json", "-")
    found = valid_json(cli("bisect", save(tmp_path / "m.onnx", RELU), *arguments).stdout)
    assert [(each["verdict"], each["note"]) for each in found["tried"]] == [
        ("match", "It is the reference."),
        ("match", ""),
    ]


def test_a_spec_names_the_runtime_or_the_provider_or_both_and_latest_is_the_newest_of_each():
    newest = [releases.published(package)[-1] for package in (releases.PACKAGE, releases.PROVIDER_PACKAGE)]
    sources = {"latest": "+".join(newest), "1.30+0.4": "1.30.0+0.4.0", "V0.4.0": "0.4.0", "1.30.0": "1.30.0"}
    assert {source: releases.resolve(source, webgpu=True).name for source in sources} == sources
    assert releases.resolve("latest", webgpu=False).name == newest[0]
    with pytest.raises(UsageError, match="this target has another provider"):
        releases.resolve("0.4.0", webgpu=False)


def test_each_provider_is_told_to_lack_only_the_options_that_it_does(checker):
    options = {"adapterIndex": 0, "maxStorageBuffersPerShaderStage": 8, "enableMatmulFp32Accumulation": True}
    old, new = checker.check(build(RELU), targets=[NATIVE_0_4, NATIVE_0_5], ep_options=options, runs=1).targets
    assert (codes(old).count("ignored-option"), "0.4.0" in old.runtime) == (3, True)
    assert (new.status, [each for each in new.findings if each.severity != "info"]) == ("match", [])


@pytest.mark.parametrize("option", ["adapterIndex=7", "maxStorageBuffersPerShaderStage=9999999"])
def test_a_value_that_no_adapter_fits_is_untestable_and_accuses_no_node(checker, option):
    result = checker.check(build(RELU), targets=NATIVE_0_5, ep_options=option, runs=1)
    assert (result.verdict, result.culprits, codes(result.targets[0])[0]) == ("untestable", (), "no-adapter")
    assert option in result.targets[0].findings[0].message
    assert checker.check(build(RELU), targets=NATIVE_0_5, runs=1).verdict == "match"


def test_the_adapter_that_an_index_picks_is_named(lavapipe, monkeypatch):
    drivers = [str(find_swiftshader(None)), vulkan_variables()["VK_DRIVER_FILES"]]
    monkeypatch.setenv("VK_DRIVER_FILES", os.pathsep.join(drivers))
    with parity.Checker(NATIVE_0_5, runs=1) as own:
        results = [own.check(build(RELU), ep_options={"adapterIndex": index}) for index in (0, 1)]
    assert sorted(each.targets[0].adapter.description.split()[0] for each in results) == ["SwiftShader", "llvmpipe"]


@pytest.mark.parametrize(
    ("release", "message"),
    [
        ("1.23.2", "The oldest is 1.24.4"),
        ("1.30.99", "latest releases"),
        ("1.32.0+0.4.99", "no onnxruntime-ep-webgpu 0.4.99"),
    ],
)
def test_a_release_that_cannot_be_had_is_refused(release, message):
    with pytest.raises(UsageError, match=message):
        parity.check(build(RELU), targets=f"native@{release}")


def test_an_index_that_gives_nothing_is_untestable(monkeypatch, tmp_path):
    monkeypatch.setenv("PARITY_CACHE", str(tmp_path))
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    (target,) = parity.check(build(RELU), targets="native@1.29.0", adapter="swiftshader").targets
    assert (target.status, codes(target)) == ("untestable", ["no-provider"])
