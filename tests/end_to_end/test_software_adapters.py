"""Linux with no GPU: float16 on lavapipe, SwiftShader where that cannot be had, and each as the other's witness."""

import json
import shutil
import socket

import numpy as np
import pytest
from support import CASES, LEAKY, RELU, TESTS, build, codes, normal, run_cli, save, statuses, valid_json
from support.planted import Kernel
from support.planted import targets as planted_targets
from support.watching import app_files, browser, flagged, watched

import parity
from parity.targets import lavapipe
from parity.targets.installed import find_swiftshader
from parity.targets.software import LAVAPIPE, LAVAPIPE_WITHOUT_SUBGROUPS, may_have_gpu

pytestmark = pytest.mark.linux
HALF = "g (float16[8] x) => (float16[8] y) { y = Relu(x) }"
SOFTWARE = {"adapter": "software"} if may_have_gpu() else {}


def adapters(result):
    return [target.adapter.description.split()[0] for target in result.targets]


def note_of(target, code):
    return next(each.message for each in target.findings if each.code == code)


def test_float16_runs_on_every_side_with_no_flag(checker):
    result = checker.check(CASES / "fp16_conv3d", targets=["web", "native", "node"], **SOFTWARE)
    assert (result.ok, adapters(result)) == (True, ["llvmpipe"] * 3)


def test_a_page_sees_only_what_a_released_browser_offers(checker):
    for name in ("lavapipe", "swiftshader"):
        (web,) = checker.check(build(RELU), targets="web", adapter=name, runs=1).targets
        assert "subgroups" in web.adapter.features
        assert [each for each in web.adapter.features if "experimental" in each] == []


def test_a_watched_page_has_float16(checker):
    result = watched(browser(checker), app_files(), **SOFTWARE)
    assert (flagged(result), "shader-f16" in result.adapter.features) == ([], True)


def test_a_tensor_past_lavapipes_binding_runs_on_swiftshader_and_the_next_model_goes_back(checker):
    text = "g (float[1,4096] x) => (float[1,4096] y) { big = Expand(x, size) y = Gather(big, last) }"
    model = build(text, size=[9000, 4096], last=[8999])
    result = checker.check(model, targets="web:jsep", runs=1, **SOFTWARE)
    assert (result.verdict, adapters(result)) == ("match", ["SwiftShader"])
    assert "buffer-limit" in note_of(result.targets[0], "other-adapter")
    assert adapters(checker.check(build(RELU), targets="web:jsep", runs=1, **SOFTWARE)) == ["llvmpipe"]


def test_more_buffers_than_swiftshader_binds_run_on_lavapipe(checker):
    names = [f"y{number}" for number in range(12)]
    outputs = ", ".join(f"float[1] {name}" for name in names)
    model = build(f"g (float[12] x) => ({outputs}) {{ {', '.join(names)} = Split<num_outputs=12>(x) }}")
    result = checker.check(model, targets="native", adapter="swiftshader", runs=1)
    assert (result.verdict, adapters(result)) == ("match", ["llvmpipe"])


def test_what_neither_has_room_for_is_untestable_and_no_node_is_named(checker):
    text = "g (float16[1,4096] x) => (float16[1,4096] y) { big = Expand(x, size) y = Gather(big, last) }"
    result = checker.check(build(text, size=[17000, 4096], last=[16999]), targets="web:jsep", runs=1, **SOFTWARE)
    assert (result.verdict, result.culprits, codes(result.targets[0])[0]) == ("untestable", (), "buffer-limit")


def test_a_culprit_is_run_on_the_other_adapter_too(checker, wrong_kernel):
    (native,) = checker.check(build(LEAKY), targets="native", runs=1, **SOFTWARE).targets
    assert "SwiftShader, 'wrong' failed too" in note_of(native, "software-adapter")


def plant_where(monkeypatch, condition):
    kernels_of = planted_targets._kernels_of

    def only_there(target, model, options):
        return kernels_of(target, model, options) if condition(target.adapter_setup) else []

    monkeypatch.setattr(planted_targets, "_kernels_of", only_there)


def test_a_fault_of_one_adapter_alone_is_told_as_that(checker, wrong_kernel, monkeypatch):
    plant_where(monkeypatch, lambda setup: setup.name == "lavapipe")
    (native,) = checker.check(build(LEAKY), targets="native", runs=1, **SOFTWARE).targets
    assert (native.status, "came out right" in note_of(native, "software-adapter")) == ("mismatch", True)


@pytest.mark.parametrize("replay", ["auto", "never"])
def test_a_fault_of_the_shader_cache_is_no_mismatch(checker, plant, monkeypatch, tmp_path, replay):
    plant(Kernel(dtype="float16"))
    cache = tmp_path / "shaders"
    (spoilt := cache / "spoilt").mkdir(parents=True)
    monkeypatch.setattr(lavapipe, "shader_cache", lambda: cache)
    plant_where(monkeypatch, lambda setup: setup == LAVAPIPE and spoilt.exists())
    model, feeds = build(LEAKY.replace("float", "float16")), {"x": normal(8).astype(np.float16)}
    result = parity.check(model, feeds, targets="native", replay=replay, **SOFTWARE)
    assert (result.verdict, "cache was emptied" in note_of(result.targets[0], "flaky")) == ("match", True)
    assert any(file.is_file() for file in cache.rglob("*"))  # Mesa's own, of the new run.


def test_a_language_models_fault_is_confirmed_without_the_cache_too(plant, monkeypatch, tmp_path):
    plant(Kernel("Sigmoid", dtype="float16"))
    cache = tmp_path / "shaders"
    (spoilt := cache / "spoilt").mkdir(parents=True)
    monkeypatch.setattr(lavapipe, "shader_cache", lambda: cache)
    plant_where(monkeypatch, lambda setup: setup == LAVAPIPE_WITHOUT_SUBGROUPS and spoilt.exists())
    result = parity.check(TESTS / "llm/llama", targets="native", runs=1, **SOFTWARE)
    assert (result.ok, "cache was emptied" in note_of(result.targets[0], "flaky")) == (True, True)


@pytest.fixture
def no_network(tmp_path, monkeypatch):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        monkeypatch.setenv("CONDA_CHANNEL_ALIAS", f"http://127.0.0.1:{deaf.getsockname()[1]}/")
        monkeypatch.setenv("PARITY_CACHE", str(tmp_path / "cache"))
        yield


def test_without_lavapipe_swiftshader_serves_and_says_why_unless_it_was_named(no_network):
    with parity.Checker("native", runs=1, **SOFTWARE) as own:
        result = own.check(build(RELU))
        assert (result.verdict, adapters(result)) == ("match", ["SwiftShader"])
        assert all(
            words in note_of(result.targets[0], "no-lavapipe") for words in ("conda-forge", "float16 is untested")
        )
        assert own.check(build(HALF)).verdict == "untestable"
        named = own.check(build(RELU), adapter="lavapipe")
    assert (named.verdict, codes(named.targets[0])) == ("untestable", ["no-adapter"])
    assert not lavapipe.is_fetched()


def test_a_baseline_records_its_adapter_and_a_run_on_another_says_so_first(cli, tmp_path):
    check = (
        "check",
        save(tmp_path / "m.onnx", RELU),
        "-t",
        "native",
        "--runs=1",
        "--baseline",
        tmp_path / "known.json",
    )
    cli(*check, "--adapter", "lavapipe", "--update-baseline")
    assert json.loads((tmp_path / "known.json").read_text())["adapters"] == {"native": "lavapipe"}
    assert "Another adapter" not in cli(*check, "--adapter", "lavapipe").stdout
    other = cli(*check, "--adapter", "swiftshader", "--json", "-")
    assert valid_json(other.stdout)["notes"][0].startswith("Another adapter: the baseline has native on lavapipe")
    assert "Another adapter" in other.stderr


@pytest.mark.slow
def test_a_restored_cache_serves_a_browser_laid_out_as_playwrights_with_no_network(checker, tmp_path, monkeypatch):
    """The copy has lost its times and modes, and lies elsewhere, under a name with a space."""
    assert checker.check(build(HALF), runs=1, **SOFTWARE).ok
    cache, installed = tmp_path / "restored cache", find_swiftshader(None).parent
    for name in ("lavapipe", "npm/onnxruntime-web@1.31.1"):
        ignored = shutil.ignore_patterns("browser-*")
        shutil.copytree(lavapipe.cache_folder() / name, cache / name, copy_function=shutil.copyfile, ignore=ignored)
    folder = shutil.copytree(installed, tmp_path / "chromium-1/chrome-linux64")
    for executable in folder.glob("chromium"):
        executable.rename(folder / "chrome")
    before = {file: file.stat().st_mtime_ns for file in folder.rglob("*")}
    monkeypatch.setenv("PARITY_CACHE", str(cache))
    monkeypatch.setenv("CONDA_CHANNEL_ALIAS", (tmp_path / "nowhere").as_uri())
    flags = ("--adapter", "lavapipe", "--browser", folder / "chrome")
    done = run_cli("check", save(tmp_path / "half.onnx", HALF), *flags)
    assert done.returncode == 0, done.stdout + done.stderr
    assert {file: file.stat().st_mtime_ns for file in folder.rglob("*")} == before


@pytest.mark.slow
@pytest.mark.parametrize("name", ["fp16_variance_overflow", "fp16_convtranspose_long"])
def test_float16_faults_that_needed_a_gpu_are_found_on_both_sides(checker, name):
    result = checker.check(CASES / name, targets=["web@1.31.1", "native@1.32.0+0.5.0"], **SOFTWARE)
    assert statuses(result) == ["mismatch", "mismatch"]
