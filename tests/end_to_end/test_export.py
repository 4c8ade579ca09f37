"""`parity export`: its folder, and the site in a real browser, from a plain host under a sub-path."""

import contextlib
import json
import os
import shutil
import subprocess

import numpy as np
import onnx
import onnxruntime_ep_webgpu
import pytest
import tools
from PIL import Image
from playwright.sync_api import Error
from support import (
    CASES,
    CPU_ONLY,
    MINILM,
    RELU,
    SUPPORT,
    TESTS,
    build,
    judge_samples,
    leaky_case,
    normal,
    run_cli,
    save,
    valid_json,
)
from support.browsing import HOSTILE, PATIENCE_MS, bad_link, chromium, downloaded, opened, static_host, verdict_of
from support.planted import Kernel
from support.watching import wrong_build

from parity.model import session_file
from parity.model.cases import write_data_set
from parity.records.files import data_folder
from parity.records.jobs import SessionOptions
from parity.records.profiles import read_profile
from parity.targets.web import pyodide

SUB_PATH = "some user/checks"


@pytest.fixture(scope="module")
def browser():
    with chromium() as launched:
        yield launched


def exported(path, root, *flags, **options):
    done = run_cli("export", path, "--out", root / SUB_PATH, "--json", "-", *flags, **options)
    assert done.returncode == 0, done.stderr
    return valid_json(done.stdout)


def visited(browser, root):
    """The page's text, and the JSON that it offers."""
    with static_host(root) as origin, opened(browser, f"{origin}/{SUB_PATH.replace(' ', '%20')}/") as page:
        verdict, result = verdict_of(page), valid_json(downloaded(page, root).read_text())
        assert verdict == result["verdict"]
        return page.inner_text("main"), result


def gist(case):
    target = case["targets"][0]
    outputs = [(each["name"], each["status"], each["error"], each["worst_index"]) for each in target["outputs"]]
    return [
        case["name"],
        case["inputs"],
        target["status"],
        target["placement"],
        target["replay"] and target["replay"]["judged"],
        target["way_out"],
        [[each["node"], each["share_off"]] for each in case["culprits"] if each["target"] == target["id"]],
        [*map(list, outputs)],
    ]


def approximately(value):
    """Sums may be taken in another order."""
    if isinstance(value, dict):
        return {key: approximately(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [approximately(item) for item in value]
    return pytest.approx(value, rel=1e-4) if isinstance(value, float) else value


def test_the_site_gives_what_a_check_gives(browser, checker, tmp_path, wrong_kernel):
    cases = tmp_path / "cases"
    leaky_case(cases / "a_wrong_kernel")
    save(cases / "fallback/model.onnx", CPU_ONLY)
    model = build("g (float[batch,64] x) => (float[batch,64] y) { y = MatMul(x, w) }", w=normal(64, 64))
    model.graph.node[0].output[0] = model.graph.output[0].name = HOSTILE
    (cases / "external").mkdir()
    onnx.save(model, cases / "external/model.onnx", save_as_external_data=True, location="weights.bin")
    for number, size in enumerate((1, 1.001)):
        x = normal(number + 1, 64)
        y = x @ normal(64, 64) * np.float32(size)
        write_data_set(cases / "external", number, input={"x": x}, output={HOSTILE: y})

    wrong_build(tmp_path / "dist")
    flags = ("--runs", "1", "-t", "web@./dist", "-t", "native")
    assert exported(cases, tmp_path, *flags, cwd=tmp_path)["cases"] == ["a_wrong_kernel", "external", "fallback"]
    text, result = visited(browser, tmp_path)

    assert [case["verdict"] for case in result["cases"]] == ["mismatch", "match", "rounding", "fallback"]
    here = checker.check(cases, runs=1).to_dict()["cases"]
    assert list(map(gist, result["cases"])) == approximately(list(map(gist, here)))
    assert [case["pairs"][0]["b"] for case in result["cases"]] == [case["pairs"][0]["b"] for case in here]
    assert "gives wrong answers" in text and "LeakyRelu 'wrong'" in text
    assert "forceCpuNodeNames" not in text
    assert result["cases"][0]["targets"][0]["id"] == "web:webgpu@own-build"
    done = run_cli("report", tmp_path / "downloaded.json")
    assert (done.returncode, done.stdout.split()[0]) == (1, "MISMATCH")
    (visit,) = result["visits"]
    assert f"Run on {visit['time'][:10]}" in " ".join(done.stdout.split())
    assert read_profile(tmp_path / "downloaded.json").limits


def test_a_site_holds_no_path_of_this_machine(cli, tmp_path, monkeypatch, wrong_kernel):
    private = tmp_path / "private place"
    model = save(private / "m.onnx", "g (float[1,3,8,8] pixel_values) => (float[1,3,8,8] y) { y = Relu(pixel_values) }")
    processor = {"image_processor_type": "ViTImageProcessor", "size": {"height": 8, "width": 8}}
    (private / "preprocessor_config.json").write_text(json.dumps(processor))
    Image.new("RGB", (8, 8), "white").save(private / "cat.png")
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    build_folder = wrong_build(private / "dist")
    library = shutil.copy(onnxruntime_ep_webgpu.get_library_path(), private)
    specs = (f"web@{build_folder}", "web@../private place/dist", f"native@{library}")
    flags = [word for spec in specs for word in ("-t", spec)]
    done = cli("export", model, "--out", "site", "--image", private / "cat.png", "--reference", specs[-1], *flags)
    assert done.returncode == 0, done.stderr
    files = (path for path in (tmp_path / "work/site").rglob("*") if path.is_file())
    assert [path.name for path in files if b"private place" in path.read_bytes()] == []
    page = (tmp_path / "work/site/index.html").read_text("utf-8")
    assert all(name in page for name in ("web@own-build", "web@own-build-2", "native@own-build-3", "m.onnx", "cat.png"))


PHONE = {
    "viewport": {"width": 390, "height": 844},
    "is_mobile": True,
    "user_agent": "Mozilla/5.0 (iPhone; CPU iPhone OS 26_0 like Mac OS X) Version/26.0 Safari/604.1",
}


def visited_by_phone(browser, root, link):
    with static_host(root / SUB_PATH, host=link) as origin, browser.new_context(**PHONE) as context:
        context.set_default_timeout(PATIENCE_MS)
        page = context.new_page()
        page.goto(origin)
        verdict = verdict_of(page)
        assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["viewport"]["width"]
        page.screenshot(path=root / "phone.png")
        result = valid_json(downloaded(page, root).read_text())
        assert (verdict, result["visits"][0]["device"]) == (result["verdict"], "iPhone")
        return page.inner_text("main"), result


@pytest.mark.slow
@pytest.mark.parametrize("name", ["dequant", "minilm"])
def test_a_phone_on_a_bad_link_names_the_node_and_its_file_leads_to_a_site_that_passes(browser, tmp_path, plant, name):
    if name == "dequant":
        path, target, op = CASES / "dequant_blocked_1d", "web@1.31.1", "DequantizeLinear"
    else:
        plant(Kernel("Softmax", factor=1.5, on=()))  # Only the site's build has it.
        wrong_build(tmp_path / "dist")
        path, target, op = MINILM, "web@./dist", "Softmax"
    invitation = ("--contact", "dev@example.com", "--message", HOSTILE)
    exported(path, tmp_path, "-t", target, "--runs", "1", *invitation, cwd=tmp_path)
    link = bad_link(drops=("pyodide.asm.wasm", ".onnx", "wire.js"))
    text, result = visited_by_phone(browser, tmp_path, link)
    culprits = result["cases"][0]["culprits"]
    assert (result["verdict"], {each["op"] for each in culprits}) == ("mismatch", {op}), result["notes"]
    assert all(words in text for words in (HOSTILE, "dev@example.com", "wrong answers", culprits[0]["node"]))
    assert any(asked_range for _, asked_range in link.asked)

    flags = ("--from", "downloaded.json", "--out", "fixed.onnx", "-t", "native", "--runs", "1", "--json", "-")
    fixed = valid_json(run_cli("fix", path, *flags, cwd=tmp_path).stdout)
    assert {each["node"] for each in fixed["rewrites"]} == {each["node"] for each in culprits}
    exported("fixed.onnx", tmp_path, "-t", target, "--runs", "1", cwd=tmp_path)
    assert visited_by_phone(browser, tmp_path, bad_link())[1]["verdict"] in ("match", "rounding")


@pytest.mark.slow
def test_a_browser_without_jspi_names_the_node_on_a_captures_own_build(browser, tmp_path):
    """The build is wrong on this table of four bits, and the default one is not."""
    case = shutil.copytree(TESTS / "reports/embed_4bit_old_jsep", tmp_path / "case")
    session_file.write(case, "web:jsep@1.22.0-dev.20250409-89f8206ba4", SessionOptions())
    exported(case, tmp_path, "-t", "web")
    judge = tmp_path / SUB_PATH / "scripts/site/judge_worker.js"
    judge.write_text(f"{judge.read_text()}\ndelete WebAssembly.Suspending; delete WebAssembly.promising;")
    _, result = visited(browser, tmp_path)
    assert [each["node"] for each in result["cases"][0]["culprits"]] == ["embed"], result["notes"]


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    root = tmp_path_factory.mktemp("site")
    exported(save(root / "m.onnx", RELU), root, "-t", "web", "--runs", "1")
    return root / SUB_PATH


def untested(browser, folder, script="", host=None):
    """What a visitor reads, and what was downloaded, where the site can give no verdict."""
    with static_host(folder, host=host) as origin, browser.new_context() as context:
        context.set_default_timeout(PATIENCE_MS)
        context.add_init_script(script)
        asked = []
        context.on("request", lambda request: asked.append(request.url))
        page = context.new_page()
        page.goto(origin)
        assert (verdict_of(page), page.title().split(":")[0]) == ("untestable", "untestable")
        text = page.inner_text("main")
        if page.is_visible("#download"):
            result = valid_json(downloaded(page, folder.parent).read_text())
            text += f" In the file: {result['verdict']}, {result['cases'][0]['targets'][0]['findings'][0]['code']}"
    assert not any(word in text for word in ("[object", "Traceback"))
    return text, asked


@pytest.mark.parametrize(
    ("pattern", "cut"),
    [
        ("python-*/pyodide.asm.wasm", False),
        ("python-*/pyodide.asm.wasm", True),
        ("scripts/site/judge_worker.js", False),
        *(
            pytest.param(pattern, cut, marks=pytest.mark.slow)
            for pattern in (
                "python-*/*.zip",
                "python-*/numpy*",
                "python-*/*lock*",
                "data/*.wasm",
                "data/*.onnx",
                "data/*.bin",
            )
            for cut in (False, True)
        ),
    ],
)
def test_a_site_that_lacks_a_file_or_half_of_one_names_it(browser, site, tmp_path, pattern, cut):
    copy = shutil.copytree(site, tmp_path / "copy", copy_function=os.link)
    file = max(copy.glob(pattern), key=os.path.getsize)  # The smaller runtime is the CPU's, which a match never needs.
    content = file.read_bytes()
    file.unlink()
    if cut:
        file.write_bytes(content[: len(content) // 2])
    assert f"{file.name} is {'cut short' if cut else 'missing'}" in untested(browser, copy)[0]


def test_a_site_that_has_lost_its_scripts_says_so(browser, site, tmp_path):
    shutil.copy(site / "index.html", tmp_path)
    assert "scripts/ is missing" in untested(browser, tmp_path)[0]


@pytest.mark.parametrize(
    ("script", "code"),
    [
        ("delete Navigator.prototype.gpu", "no-webgpu"),
        ("GPU.prototype.requestAdapter = async () => null", "no-adapter"),
    ],
)
def test_a_browser_without_webgpu_is_told_before_anything_large_is_downloaded(browser, site, script, code):
    text, asked = untested(browser, site, script)
    assert f"In the file: untestable, {code}" in text
    assert not any("/python-" in url or "/data/" in url for url in asked)


@pytest.mark.slow
def test_a_link_that_stays_down_is_the_networks_fault(browser, site):
    assert "In the file: untestable, network" in untested(browser, site, host=bad_link(dead=(".onnx",)))[0]


@pytest.mark.slow
def test_a_killed_tab_tells_its_step_and_a_stalled_download_costs_the_next_try_nothing(browser, site):
    link = bad_link(stalls=(".onnx",))
    with static_host(site, host=link) as origin, browser.new_context() as context:
        context.set_default_timeout(PATIENCE_MS)
        doomed = context.new_page()
        doomed.goto(origin)
        doomed.wait_for_selector(".meaning:has-text('loading a model')")
        with doomed.expect_event("crash"), contextlib.suppress(Error):
            doomed.goto("chrome://crash")
        page = context.new_page()
        page.goto(origin)
        assert (verdict_of(page), "The tab died while it was" in page.inner_text("#verdict")) == ("untestable", True)
        with page.expect_navigation():
            page.click("#again")
        assert verdict_of(page) == "match"


def test_the_judge_gives_the_same_answers_in_pyodide_as_in_cpython(browser, tmp_path):
    shutil.copytree(pyodide.bundle(), tmp_path / "bundle")
    shutil.copy(data_folder("web") / "python.js", tmp_path)
    shutil.copy(SUPPORT / "judge_samples.html", tmp_path / "index.html")
    shutil.copy(judge_samples.__file__, tmp_path)
    with static_host(tmp_path, poor=False) as origin, opened(browser, f"{origin}/") as page:
        there = json.loads(page.wait_for_selector("output:not(:empty)").text_content())
    here = json.loads(judge_samples.answers())
    assert {status for each in here.values() for status in each["statuses"]} == {
        *("match", "rounding", "mismatch", "untestable")
    }
    assert there == approximately(here)


def test_a_folder_that_export_did_not_make_is_left_alone(tmp_path):
    model, out = save(tmp_path / "m.onnx", RELU), tmp_path / "site"
    out.mkdir()
    (out / "index.html").write_text("mine")
    done = run_cli("export", model, "--out", out)
    assert (done.returncode, "did not make it" in done.stderr) == (2, True)
    assert {file.name: file.read_text() for file in out.iterdir()} == {"index.html": "mine"}


@pytest.fixture(scope="module")
def with_pyodide_build():
    prefix = tools.prefix("python3.14")
    scripts = prefix / ("Scripts" if os.name == "nt" else "bin")
    python = prefix / "python.exe" if os.name == "nt" else scripts / "python"
    subprocess.run([python, "-m", "pip", "install", "--quiet", "pyodide-build"], check=True, capture_output=True)
    return {**os.environ, "PATH": os.pathsep.join([os.environ["PATH"], str(scripts)])}


@pytest.mark.slow
def test_a_precompiled_site_gives_a_verdict(browser, tmp_path, with_pyodide_build):
    made = exported(CASES / "dequant_blocked_1d", tmp_path, "--precompile", env=with_pyodide_build)
    assert made["precompiled"] and any((tmp_path / SUB_PATH).glob("python-*/parity_judge-*-cp314-*.whl"))
    assert visited(browser, tmp_path)[1]["verdict"] == "mismatch"
