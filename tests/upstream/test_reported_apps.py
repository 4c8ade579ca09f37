"""Apps and models that were rebuilt from public reports. Each about.json has the release, and the right answer."""

import json

import pytest
from support import TESTS, codes
from support.browsing import bad_link, static_host
from support.watching import app_files, browser, dist, flagged, watched, write_folder

from parity.records.options import Machine
from parity.targets.web.visit import Plan
from parity.workflows.apps.watch import watch

REPORTS = TESTS / "reports"
ISOLATED = {"Cross-Origin-Opener-Policy": "same-origin", "Cross-Origin-Embedder-Policy": "credentialless"}
APPS = sorted(page.parent.name for page in REPORTS.glob("*/index.html"))

pytestmark = pytest.mark.slow


def about(name):
    return json.loads((REPORTS / name / "about.json").read_text())


def files_of(name, release=None):
    runtime = {f"ort/{path.name}": path for path in dist(release or about(name)["ort"]).iterdir()}
    return runtime | {path.name: path for path in (REPORTS / name).iterdir()}


def edited(files, name, old, new):
    text = files[name].read_text("utf-8")
    assert old in text
    return files | {name: text.replace(old, new).encode()}


@pytest.mark.parametrize("name", APPS)
def test_a_reported_app_gets_its_cause_and_advice_that_can_be_followed(checker, name):
    right = about(name)
    result = watched(browser(checker), files_of(name), headers=ISOLATED)
    assert (result.exit_code, [code for code, _ in flagged(result)]) == (right["exit"], right["expect"])
    assert right.get("fix_mentions", "") in result.findings[0].fix


@pytest.mark.parametrize("name", ["bundled_worker_hang", "cross_origin_threads"])
def test_one_thread_cures_it_as_advised(checker, name):
    files = edited(files_of(name), "index.html", "?? 4", "?? 1")
    result = watched(browser(checker), files, headers=ISOLATED)
    assert (result.exit_code, result.sessions[0].runs) == (0, 1)


def test_the_newer_release_gives_its_memory_back_as_advised(checker):
    result = watched(browser(checker), files_of("release_keeps_memory", "1.31.1"))
    assert (flagged(result), len(result.sessions)) == ([], 8)


NEVER = "new Promise(() => {})"
HANGS = {
    "start-up": f"WebAssembly.instantiateStreaming = () => {NEVER};",
    "proxy worker": """ort.env.wasm.proxy = true;
        const silent = URL.createObjectURL(new Blob([], { type: 'text/javascript' }));
        window.Worker = new Proxy(Worker, { construct: (Made) => new Made(silent) });""",
}


@pytest.mark.parametrize("what", HANGS)
def test_whatever_the_runtime_still_waits_for_fails_the_page_also_with_a_short_wait(checker, what):
    files = edited(files_of("heap_refused"), "index.html", "WebAssembly.Memory = ", f"{HANGS[what]} void ")
    result = watched(browser(checker), files, wait=2, timeout=6)
    assert flagged(result) == [("timeout", "error")]
    assert what in result.findings[0].message


def test_a_model_whose_download_never_ends_fails_the_page(checker, tmp_path):
    site = write_folder(tmp_path, app_files())
    with static_host(site, host=bad_link(stalls=(".onnx",), bytes_per_second=2**30, poor=False)) as url:
        result = watch(browser(checker), url, Machine(), Plan(timeout=8, quiet=0.6))
    assert (result.exit_code, "model.onnx had been under way" in result.findings[0].message) == (1, True)


def test_an_option_that_the_release_drops_is_said_to_be_ignored(checker):
    def check(spec):
        options = {"targets": [spec], "ep_options": {"storageBufferCacheMode": "simple"}}
        return codes(checker.check(REPORTS / "option_too_new", **options).targets[0])

    assert ("ignored-option" in check("web@1.26.0"), "ignored-option" in check("web@1.31.1")) == (True, False)


def test_a_table_of_four_bits_is_mended_for_the_build_that_has_no_cast_from_them(cli, tmp_path):
    right = about("embed_4bit_old_jsep")
    done = cli("fix", REPORTS / "embed_4bit_old_jsep", *right["args"], "--out", tmp_path / "m.onnx", "--json", "-")
    fixed = json.loads(done.stdout)
    assert (fixed["before"], done.returncode) == (right["status"], right["fix_exit"]), fixed["left"]
    assert [each["node"] for each in fixed["rewrites"]] == right["culprits"]


def test_a_table_past_the_guaranteed_binding_warns_and_fails_on_a_device_that_binds_less(cli, tmp_path):
    right = about("table_over_binding")
    (tmp_path / "device.json").write_text(json.dumps({"limits": right["with_limits"]["limits"]}))
    done = cli("check", REPORTS / "table_over_binding", *right["args"], "--as", tmp_path / "device.json", "--json", "-")
    (case,) = json.loads(done.stdout)["cases"]
    own, played = case["targets"]
    assert (own["status"], played["status"]) == (right["status"], right["with_limits"]["status"])
    assert set(right["findings"]) <= {finding["code"] for finding in own["findings"]}
    assert [each["node"] for each in case["culprits"]] == right["with_limits"]["culprits"]
